"""Reading and writing image files at their full depth."""

import importlib
import io
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hipjax._utils.paths import PathLike, add_error_context, write_atomic
from hipjax.data.arrays import convert_to_array, get_channel_count
from hipjax.data.formats.frame import Pixels, Selection, Source

SUFFIXES_BY_FORMAT = {
    "png": (".png",),
    "netpbm": (".pgm", ".ppm", ".pbm", ".pnm"),
    "tiff": (".tif", ".tiff"),
    "npy": (".npy",),
    "dicom": (".dcm", ".dicom"),
    "jpeg": (".jpg", ".jpeg"),
    "jpeg2000": (".jp2", ".j2k", ".j2c"),
    "bmp": (".bmp",),
    "gif": (".gif",),
    "webp": (".webp",),
}
WRITABLE_SUFFIXES = (".png", ".pgm", ".tif", ".tiff", ".npy")
HEADER_BYTES = 132
_SIGNATURES = {
    "png": (b"\x89PNG",),
    "netpbm": tuple(f"P{digit}{space}".encode() for digit in range(1, 7) for space in " \t\r\n"),
    "tiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "npy": (b"\x93NUMPY",),
    "dicom": (b"\x08\0", b"\0\x08\0", b"\x02\0\0\0", b"\x02\0\x01\0"),  # the first tag, where there is no preamble
    "jpeg": (b"\xff\xd8\xff",),
    "jpeg2000": (b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51"),
    "bmp": (b"BM",),
    "gif": (b"GIF8",),
}
_READER_MODULES = {"tiff": "tiff", "npy": "npy", "dicom": "dicom", "jpeg": "jpeg", "jpeg2000": "jpeg"}


class ReadOptions(TypedDict, total=False):
    """The keywords of `read_image`."""

    channel: int | None
    frame: int | None
    window: bool
    channels: int | None


def detect_format(data: bytes) -> str | None:
    """The key of `SUFFIXES_BY_FORMAT` that the first `HEADER_BYTES` bytes of a file declare."""
    if data[128:HEADER_BYTES] == b"DICM":
        return "dicom"
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return "webp"
    return next((name for name, signatures in _SIGNATURES.items() if data.startswith(signatures)), None)


def detect_file_format(path: PathLike) -> str | None:
    """A file's format by its content, since scanners often write no suffix."""
    if Path(path).exists() and not Path(path).is_file():  # opening a pipe would block
        raise ValueError(f"{path} is not a regular file")
    with Path(path).open("rb") as file:
        return detect_format(file.read(HEADER_BYTES))


def decode_image(source: Source, file_format: str | None, selection: Selection) -> Pixels:
    """`read_image` for a path or a buffer whose format is known."""
    if file_format is None:
        raise ValueError("it is not a PNG, PGM, TIFF, JPEG, JPEG 2000, BMP, GIF, WebP, NPY or DICOM file")
    # Each reader imports its own library, and only when it is needed.
    reader = importlib.import_module(f"hipjax.data.formats.{_READER_MODULES.get(file_format, 'pillow')}")
    pixels = reader.read_frame(source, selection).select_channels(selection)
    dtype = np.uint8 if pixels.dtype == bool else pixels.dtype.newbyteorder("=")
    return np.require(pixels, dtype, ["C", "W"])


def read_image(
    path: PathLike,
    *,
    channel: int | None = None,
    frame: int | None = None,
    window: bool = False,
    channels: int | None = 1,
) -> Pixels:
    """Read an image at its full depth, upright, with larger values brighter.

    Args:
        path: A PNG, PGM, TIFF, JPEG, JPEG 2000, BMP, GIF, WebP, NPY or DICOM file, whatever its suffix.
        channel: The one channel to take from a colour image. Grey saved as colour needs none.
        frame: The frame to take from a multi-frame file.
        window: For DICOM, apply the file's window or VOI lookup table, and make its padding black.
        channels: The expected number of channels, or None to accept any. Alpha is dropped unless it is needed to
            reach this number.

    Returns:
        An array of shape (rows, columns) for one channel, and otherwise (rows, columns, channels).

    Raises:
        FileNotFoundError: If there is no such file.
        ValueError: If the file is damaged, unsupported or over the size limit, or needs `channel` or `frame`.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     write_image(path := f"{directory}/colour.png", np.full((4, 6, 3), [10, 20, 30], np.uint8))
        ...     print(read_image(path, channels=3).shape, read_image(path, channel=1)[0, 0])
        (4, 6, 3) 20
    """
    file_format = detect_file_format(path)
    with add_error_context(f"cannot read {path}"):
        return decode_image(Path(path), file_format, Selection(channel, frame, window, channels))


def _can_store(suffix: str, dtype: np.dtype, channel_count: int) -> bool:
    # PNG would declare a second or fourth channel to be alpha.
    channel_counts = {".png": (1, 3), ".pgm": (1,)}.get(suffix)
    if channel_counts is None:
        return suffix in WRITABLE_SUFFIXES
    return dtype.kind in "bu" and dtype.itemsize <= 2 and channel_count in channel_counts


def make_writable_name(name: str, dtype: np.dtype, channel_count: int = 1) -> str:
    """`name`, with ".png" or ".tif" appended if `write_image` cannot store such pixels under its own suffix."""
    if _can_store(Path(name).suffix.lower(), dtype, channel_count):
        return name
    return name + (".png" if _can_store(".png", dtype, channel_count) else ".tif")


def round_to_dtype(image: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """The nearest values that `dtype` can hold."""
    if not np.issubdtype(dtype, np.integer):
        return image.astype(dtype)
    limits = np.iinfo(np.dtype(dtype).name)
    return np.clip(np.rint(image, dtype=float), limits.min, limits.max).astype(dtype)


def check_writable(image: Pixels, suffix: str) -> None:
    """Raise `ValueError` unless the format of a lower-case `suffix` can store `image`."""
    if suffix not in WRITABLE_SUFFIXES:
        raise ValueError(f"the output's suffix must be one of {', '.join(WRITABLE_SUFFIXES)}, got {suffix!r}")
    if image.ndim not in (2, 3) or not image.size:
        raise ValueError(f"expected shape (rows, columns) or (rows, columns, channels), got {image.shape}")
    if not _can_store(suffix, image.dtype, get_channel_count(image)):
        raise ValueError(f"{image.dtype} pixels of shape {image.shape} need .tif or .npy")


def serialise_image(image: Pixels, suffix: str) -> bytes:
    """The content of an image file with a lower-case `suffix`, one of `WRITABLE_SUFFIXES`."""
    check_writable(image, suffix)
    channel_count = get_channel_count(image)
    buffer = io.BytesIO()
    if suffix == ".npy":
        np.save(buffer, image)
        return buffer.getvalue()
    dtype = np.uint8 if image.dtype == bool else image.dtype.newbyteorder("=")
    pixels = np.ascontiguousarray(image.reshape(image.shape[:2]) if channel_count == 1 else image, dtype)
    if suffix == ".png" and channel_count > 1:
        import imagecodecs  # Pillow has no 16-bit colour

        return bytes(imagecodecs.png_encode(pixels))
    if suffix in (".png", ".pgm"):
        from PIL import Image

        Image.fromarray(pixels).save(buffer, "PNG" if suffix == ".png" else "PPM")
    else:
        import tifffile

        photometric = "rgb" if channel_count == 3 else "minisblack"
        tifffile.imwrite(buffer, pixels, photometric=photometric, planarconfig="contig" if pixels.ndim == 3 else None)
    return buffer.getvalue()


def write_image(path: PathLike, image: ArrayLike, sources: Iterable[PathLike] = ()) -> None:
    """Write an image atomically and without loss, in the format that the suffix of `path` names.

    Args:
        path: A ".tif", ".tiff" or ".npy" file for any real type; ".png" (grey or RGB) or ".pgm" (grey) for unsigned
            integers of up to 16 bits. An existing file is replaced.
        image: An array of shape (rows, columns) or (rows, columns, channels).
        sources: Files that the image derives from. The output is no more readable than any of them.

    Raises:
        ValueError: If the format cannot store the image.
        OSError: If the write fails, which leaves an existing file unchanged.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     write_image(path := f"{directory}/signed.tif", np.array([[-1, 300]], np.int16))
        ...     read_image(path)
        array([[ -1, 300]], dtype=int16)
    """
    with add_error_context(f"cannot write {path}"):
        data = serialise_image(convert_to_array(image, "the image"), Path(path).suffix.lower())
    write_atomic(path, data, sources)
