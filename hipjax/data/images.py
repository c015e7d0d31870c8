"""Collections of images, and the checks that every image passes on its way in.

`channels` is the expected number of channels: 1 for 2-D arrays, n for arrays of shape (rows, columns, n), or None
for either.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self, Unpack, overload

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from hipjax._utils.paths import PathLike, add_error_context
from hipjax._utils.threads import map_in_threads
from hipjax.data.arrays import Shaped, check_real_dtype, convert_to_array, find_channel_dimension
from hipjax.data.files import ReadOptions, detect_file_format, read_image
from hipjax.data.formats.frame import Pixels, Selection
from hipjax.data.limits import check_size

ImageLike = ArrayLike | PathLike  # an array, or the path of an image file
Index = slice | Sequence[int] | Sequence[bool] | np.ndarray
Spacing = ArrayLike  # millimetres per pixel: one number, one per image, or a (row, column) pair per image
Spacings = Float[np.ndarray, "images 2"]  # millimetres between rows and between columns; NaN where unknown

_READ_AHEAD_PIXELS = 2**23
_MAX_MAGNITUDE = 1e18  # its square is finite in float32
_MAX_COLOUR_CHANNELS, _MAX_LIKELY_CHANNELS = 4, 16


def _check_spacings(spacing: Spacing | None, image_count: int) -> Spacings:
    values = np.asarray(np.nan if spacing is None else spacing, float)
    if values.shape not in ((), (image_count,), (1, 2), (image_count, 2)):
        raise ValueError(
            f"spacing must be one number, or a number or a (row, column) pair for each of {image_count} images; "
            f"got shape {values.shape}"
        )
    if (invalid := values[(values <= 0) | np.isinf(values)]).size:
        raise ValueError(f"spacing must be a positive number of millimetres, got {invalid[0]:g}")
    return np.broadcast_to(values[:, None] if values.ndim == 1 else values, (image_count, 2))


class ImageFiles(Sequence[np.ndarray]):
    """Image files that are read on access. Slices, masks and index arrays give another lazy collection.

    Args:
        paths: The files.
        spacings: Millimetres per pixel, in place of the files' headers. NaN defers to the header.
        default_spacings: The same, for files that have a spacing from neither source.
        **options: Keywords for `read_image`. Without `channels`, the model that reads the files supplies it.
    """

    def __init__(
        self,
        paths: Iterable[PathLike],
        spacings: Spacing | None = None,
        default_spacings: Spacing | None = None,
        **options: Unpack[ReadOptions],
    ) -> None:
        for name in options.keys() - Selection._fields:
            raise TypeError(f"unexpected keyword {name!r}; read_image takes {', '.join(Selection._fields)}")
        self.paths = [Path(path) for path in paths]
        self.spacings = _check_spacings(spacings, len(self.paths))
        self.default_spacings = _check_spacings(default_spacings, len(self.paths))
        self.options = options

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def shape(self) -> tuple[int]:
        """With a shape, scikit-learn takes subsets by index and does not read every image."""
        return (len(self),)

    def read_item(self, index: int, channels: int | None = 1) -> Pixels:
        """Read one file, with `channels` unless the collection has its own."""
        return read_image(self.paths[index], **self.options | {"channels": self.options.get("channels") or channels})

    @overload
    def __getitem__(self, key: int) -> np.ndarray: ...
    @overload
    def __getitem__(self, key: Index) -> Self: ...
    def __getitem__(self, key: int | Index) -> np.ndarray | Self:
        if isinstance(key, int | np.integer):
            return self.read_item(key, self.options.get("channels", 1))
        indices = np.arange(len(self))[key]
        paths = [self.paths[index] for index in indices]
        return type(self)(paths, self.spacings[indices], self.default_spacings[indices], **self.options)

    def __repr__(self) -> str:
        return f"ImageFiles({len(self)} files)"


class SpacedImages(list[np.ndarray]):
    """Arrays with their spacings, which subsets keep."""

    def __init__(self, images: Iterable[np.ndarray], spacings: Spacings) -> None:
        super().__init__(images)
        self.spacings = spacings

    @property
    def shape(self) -> tuple[int]:
        """See `ImageFiles.shape`."""
        return (len(self),)

    @overload  # type: ignore[override]
    def __getitem__(self, key: int) -> np.ndarray: ...
    @overload
    def __getitem__(self, key: Index) -> Self: ...
    def __getitem__(self, key: int | Index) -> np.ndarray | Self:
        if isinstance(key, int | np.integer):
            return super().__getitem__(key)
        indices = np.arange(len(self))[key]
        return type(self)([self[index] for index in indices], self.spacings[indices])


def check_layout(image: Shaped, name: str, channels: int | None = 1) -> None:
    """Check the shape, type and size of an array or a tracer; no pixel values are needed."""
    shape = image.shape
    channel_shape = shape[2:3] if channels is None else () if channels == 1 else (channels,)
    if len(shape) < 2 or shape[2:] != channel_shape or 0 in shape:
        expected = f"an array of shape (rows, columns, {channels})" if channels != 1 else "a 2-D array of grey values"
        raise ValueError(f"{name} has shape {shape}, but an image is {expected if channels else 'a 2-D or 3-D array'}")
    check_real_dtype(image.dtype, name)
    with add_error_context(name):
        check_size(*shape)


def check_image(image: ImageLike, name: str = "the image", channels: int | None = 1) -> Pixels:
    """The image as a plain array of finite numbers, read first if it is a path. Errors start with `name`."""
    if isinstance(image, str | os.PathLike):
        name, image = f"{name} ({image})", read_image(image, channels=channels)
    array = convert_to_array(image, name, channels)
    check_layout(array, name, channels)
    if array.dtype.kind == "f" and not -_MAX_MAGNITUDE < array.min() <= array.max() < _MAX_MAGNITUDE:
        raise ValueError(f"{name} has NaN or infinite values, or ones beyond {_MAX_MAGNITUDE:g}")
    return array.astype(np.uint8) if array.dtype == bool else array


def _check_collection(images: object, channels: int | None) -> None:
    shape = tuple(getattr(images, "shape", ()))
    if isinstance(images, list) and images and isinstance(images[0], list):  # nested lists of numbers
        shape = (len(images), *np.shape(images[0]))
    is_one_colour_image = len(shape) == 3 and (channels not in (1, None) or find_channel_dimension(images))
    if isinstance(images, str | os.PathLike) or len(shape) == 2 or is_one_colour_image:
        raise ValueError("expected a collection of images, not one array or path: put it in a list")
    if not isinstance(images, Iterable) or isinstance(images, Mapping):
        raise TypeError(f"expected a collection of images (a data set's are its .images), not {type(images).__name__}")
    if len(shape) == 3:
        has_few_channels = shape[2] <= _MAX_COLOUR_CHANNELS < shape[1]
        if has_few_channels or (shape[2] <= _MAX_LIKELY_CHANNELS and 4 * shape[2] < min(shape[:2])):
            raise ValueError(
                f"an array of shape {shape} is ambiguous: pass [array] for one image of {shape[2]} channels, "
                f"or list(array) for {shape[0]} grey images"
            )


def make_sequence(images: Iterable[ImageLike], channels: int | None = 1) -> Sequence[ImageLike]:
    """The images as a sequence, indexed by position and readable many times. Paths become lazy `ImageFiles`."""
    _check_collection(images, channels)
    if isinstance(images, Iterator):  # a generator may fill the same buffer again
        images = [image.copy() if isinstance(image, np.ndarray) else image for image in images]
    sequence = _wrap_paths(images if isinstance(images, Sequence) else list(images))
    if isinstance(sequence, ImageFiles) and channels not in (1, None) and not sequence.options.get("channels"):
        options = sequence.options | {"channels": channels}
        return ImageFiles(sequence.paths, sequence.spacings, sequence.default_spacings, **options)
    return sequence


def _wrap_paths[Images: Iterable[ImageLike]](images: Images) -> Images | ImageFiles:
    """A list of paths as `ImageFiles`; any other collection unchanged."""
    if isinstance(images, list | tuple) and images and all(isinstance(item, str | os.PathLike) for item in images):
        return ImageFiles(images)
    return images


def get_image_paths(images: Sequence[ImageLike]) -> list[Path | None]:
    """The file of each image, or None for an array. No file is read."""
    if isinstance(images, ImageFiles):
        return list(images.paths)
    return [Path(image) if isinstance(image, str | os.PathLike) else None for image in images]


def _format_name(images: object, index: int) -> str:
    return f"image {index}" + (f" ({images.paths[index]})" if isinstance(images, ImageFiles) else "")


def check_item(images: Sequence[ImageLike], index: int, channels: int | None = 1) -> Pixels:
    """`check_image` for one image of a sequence."""
    image = images.read_item(index, channels) if isinstance(images, ImageFiles) else images[index]
    return check_image(image, _format_name(images, index), channels)


def read_ahead[Item](read: Callable[[int], Item], count: int) -> Iterator[Item]:
    """Yield `read(0)`, `read(1)`, ... from threads: many regions ahead but, if the first is a whole film, only one."""
    if count:
        yield (first := read(0))
        buffer_size = 1 + _READ_AHEAD_PIXELS // max(getattr(first, "size", _READ_AHEAD_PIXELS), 1)
        del first
        yield from map_in_threads(read, range(1, count), buffer_size=buffer_size)


def load_images(
    images: Iterable[ImageLike], check: Callable[[np.ndarray, str], None] | None = None, channels: int | None = 1
) -> Iterator[Pixels]:
    """Yield each image as a checked array; files are decoded ahead in threads.

    `check(array, name)` is a further check, which receives the name to use in its error.
    """
    _check_collection(images, channels)
    index, collection = -1, _wrap_paths(images)
    items: Iterable[ImageLike] = collection
    if isinstance(collection, ImageFiles):
        items = read_ahead(lambda index: collection.read_item(index, channels), len(collection))
    for index, image in enumerate(items):
        name = _format_name(collection, index)
        array = check_image(image, name, channels)
        if check:
            check(array, f"{name} ({image})" if isinstance(image, str | os.PathLike) else name)
        yield array
    if index < 0:
        raise ValueError("the set of images is empty")


def select_images(images: Sequence[ImageLike], indices: Iterable[int]) -> Sequence[ImageLike]:
    """A subset by position, which keeps spacings and reads no file."""
    if isinstance(images, ImageFiles | SpacedImages):
        return images[np.fromiter(indices, int)]
    return [images[index] for index in indices]


def compute_window_indices(shape: Sequence[int], centre: np.ndarray, window: Sequence[int]) -> tuple[np.ndarray, ...]:
    """Indices of the `window` about `centre` in an image of `shape`, mirrored at the image's edges."""
    indices = []
    for side, position, size in zip(shape[:2], centre, window, strict=True):
        periodic = (np.arange(size) + round(position) - size // 2) % (2 * side)
        indices.append(np.minimum(periodic, 2 * side - 1 - periodic))
    return np.ix_(*indices)


def convert_coordinates(values: ArrayLike, column_names: Sequence[str]) -> np.ndarray:
    """Rows of coordinates as floats, NaN where masked. A table that has all of `column_names` is read by name."""
    if set(column_names) <= set(getattr(values, "columns", ())):
        values = values[list(column_names)]  # type: ignore[index, call-overload]
    if getattr(values, "ndim", None) == 1 or isinstance(values, Iterator):  # such as a Series of tuples
        values = list(values)  # type: ignore[arg-type, assignment]
    return np.asarray(np.ma.asarray(values, float).filled(np.nan))


def check_centres(centres: ArrayLike | None, count: int | None = None) -> Float[np.ndarray, "images 2"] | None:
    """One finite (row, column) for each of `count` images, or None."""
    if centres is None:
        return None
    array = convert_coordinates(centres, ("row", "col"))
    if array.ndim != 2 or array.shape[1] != 2 or count not in (None, len(array)):
        raise ValueError(f"centres must be one (row, column) per image, but have shape {array.shape}")
    for index in np.flatnonzero(~np.isfinite(array).all(axis=1))[:1]:
        raise ValueError(f"centres must be finite, but that of image {index} is {tuple(array[index].tolist())}")
    return array


def resolve_spacings(images: Sequence[ImageLike], given: Spacing | None = None) -> Spacings:
    """Each image's spacing from the first source that has one: the collection, a DICOM header, then `given`."""
    fallbacks = [_check_spacings(given, len(images))]
    spacings = np.array(_check_spacings(getattr(images, "spacings", None), len(images)))
    frame = None
    if isinstance(images, ImageFiles):
        fallbacks, frame = [images.default_spacings, *fallbacks], images.options.get("frame")
    for index, path in enumerate(get_image_paths(images)):
        if path and np.isnan(spacings[index, 0]) and detect_file_format(path) == "dicom":
            from hipjax.data.formats.dicom import read_spacing

            with add_error_context(f"cannot read the spacing of {path}"):
                spacings[index] = read_spacing(path, frame)  # None is stored as NaN
    for fallback in fallbacks:
        spacings = np.where(np.isnan(spacings), fallback, spacings)
    return spacings
