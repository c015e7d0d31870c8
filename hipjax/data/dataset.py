"""A labelled set of images, and how it is saved."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float

from hipjax._utils.paths import PathLike, check_output_path, get_file_identity, open_atomic
from hipjax.data.arrays import get_channel_count
from hipjax.data.columns import set_columns
from hipjax.data.directories import find_file
from hipjax.data.files import make_writable_name, write_image
from hipjax.data.images import (
    ImageLike,
    Index,
    check_centres,
    check_item,
    get_image_paths,
    make_sequence,
    resolve_spacings,
    select_images,
)
from hipjax.data.tables import check_column_names, format_cell, format_csv, normalise_key, read_table

LABELS_FILE_NAME, SPLITS_FILE_NAME = "labels.csv", "splits.csv"
_SAVED_IMAGE_NAME = re.compile(r"(\d{6,})\.(png|tif)")


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Images with their labels. Indexing with a mask, a slice or positions gives a subset.

    Every argument is taken by position, so the index of a pandas value is ignored.

    Args:
        images: Arrays or paths. Files are read on access.
        labels: Each image's class.
        groups: Each image's patient identifier.
        centres: Each candidate's (row, column).
        table: Any further columns, with a row per image.
        splits: "train" or "test", indexed by patient, with a column per split.
        origins: Files other than the images that the set derives from, such as its table or its films.

    Raises:
        ValueError: If the arguments differ in length.

    Example:
        >>> data = Dataset(np.zeros((3, 8, 8)), ["mass", "mass", "normal"], groups=["a", "b", "b"])
        >>> data[data.groups == "b"]
        Dataset: 2 images (1 mass, 1 normal), 1 patients
    """

    images: Sequence[ImageLike]
    labels: np.ndarray
    groups: np.ndarray | None = None
    centres: Float[np.ndarray, "images 2"] | None = None
    table: pd.DataFrame = dataclasses.field(default_factory=pd.DataFrame)
    splits: pd.DataFrame | None = None
    origins: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        images = make_sequence(self.images, channels=None)
        given = {"label": self.labels} | ({} if self.groups is None else {"patient": self.groups})
        columns = {name: np.asarray(values) for name, values in given.items()}
        for name, values in columns.items():
            if values.shape != (len(images),):
                raise ValueError(f"there are {len(images)} images, but the {name}s have shape {values.shape}")
        table = self.table.reset_index(drop=True) if self.table.columns.size else pd.DataFrame(columns)
        if len(table) != len(images):
            raise ValueError(f"there are {len(images)} images, but the table has {len(table)} rows")
        fields = {"images": images, "labels": columns["label"], "groups": columns.get("patient"), "table": table}
        for name, value in (fields | {"centres": check_centres(self.centres, len(images))}).items():
            object.__setattr__(self, name, value)

    def __len__(self) -> int:
        return len(self.images)

    @property
    def names(self) -> list[str]:
        """Each image's name in messages and reports: its path if it has one."""
        if "path" in self.table:
            return list(map(str, self.table["path"]))
        return [str(path or f"image {index}") for index, path in enumerate(get_image_paths(self.images))]

    @property
    def source_paths(self) -> list[Path]:
        """Every file that the set derives from."""
        return [*self.origins, *filter(None, get_image_paths(self.images))]

    def __getitem__(self, key: int | Index) -> Dataset:
        indices = np.atleast_1d(np.arange(len(self))[key])
        return dataclasses.replace(
            self,
            images=select_images(self.images, indices),
            labels=self.labels[indices],
            groups=None if self.groups is None else self.groups[indices],
            centres=None if self.centres is None else self.centres[indices],
            table=self.table.iloc[indices],
        )

    def save(self, folder: PathLike, overwrite: bool = False) -> None:
        """Write the images, a `labels.csv` and any `splits.csv`, which `read_dataset` and the commands read.

        No image file is replaced, and the tables are replaced last, so a failed save leaves an earlier set whole. A
        set can be saved in the directory that it was read from; no image is deleted then.

        Args:
            folder: The output directory.
            overwrite: Allow a directory that is not empty, and replace the set that it holds.

        Raises:
            FileExistsError: If the directory is not empty and `overwrite` is not set.
            ValueError: If the set is empty, an image is invalid, or its table would not read back the same.

        Example:
            >>> import tempfile
            >>> with tempfile.TemporaryDirectory() as directory:
            ...     Dataset([np.eye(8, dtype=np.uint8)], ["mass"]).save(directory)
            ...     sorted(path.name for path in Path(directory).iterdir())
            ['000000.png', 'labels.csv']
        """
        directory = check_output_path(folder, overwrite)
        table = _make_saved_table(self)
        directory.mkdir(parents=True, exist_ok=True)
        labels_path, splits_path = (
            find_file(directory, name) or directory / name for name in (LABELS_FILE_NAME, SPLITS_FILE_NAME)
        )
        is_in_place = any(path.resolve().is_relative_to(directory.resolve()) for path in self.source_paths)
        superseded_paths = [] if is_in_place else _list_saved_images(labels_path)
        tables = {} if self.splits is None else {splits_path: self.splits.reset_index(names="patient")}
        with _write_images(self, directory) as names, contextlib.ExitStack() as replacements:
            # Both tables are written in full before either replaces its predecessor.
            for path, content in (tables | {labels_path: table.assign(path=names)}).items():
                temporary_path = replacements.enter_context(open_atomic(path, self.source_paths))
                temporary_path.write_bytes(format_csv(content).encode())
        for path in superseded_paths + [splits_path] * (self.splits is None and not is_in_place):
            path.unlink(missing_ok=True)

    def __repr__(self) -> str:
        names, counts = np.unique(self.labels.astype(str), return_counts=True)
        classes = ", ".join(f"{count} {name}" for name, count in zip(names, counts, strict=True))
        patients = "no patient ids" if self.groups is None else f"{len(set(map(normalise_key, self.groups)))} patients"
        return f"Dataset: {len(self)} images ({classes}), {patients}"


def _make_saved_table(data: Dataset) -> pd.DataFrame:
    """The content of `labels.csv`, with its paths left empty."""
    if not len(data):
        raise ValueError("the set of images is empty")
    spellings: dict[str, str] = {}
    for label in map(format_cell, data.labels):
        if (other := spellings.setdefault(normalise_key(label), label)) != label:
            raise ValueError(f"the labels {other!r} and {label!r} would be read back as one class; rename one")
    check_column_names(data.table, "the table")
    rows, cols = (None, None) if data.centres is None else data.centres.T
    columns = {"path": "", "label": data.labels, "patient": data.groups, "row": rows, "col": cols}
    row_spacings, col_spacings = resolve_spacings(data.images).T
    is_square = np.isclose(row_spacings, col_spacings, rtol=1e-9, atol=0, equal_nan=True)
    # Arrays carry no spacing, so a table's own spacing columns stay unless the images have some.
    has_own_spacings = np.isnan(row_spacings).all() and "spacing" in map(normalise_key, data.table.columns)
    if not has_own_spacings:
        columns["spacing"] = np.where(is_square, row_spacings, np.nan)
    if not is_square.all():
        columns |= {"row_spacing": row_spacings, "col_spacing": col_spacings}
    return set_columns(data.table, columns)


def _list_saved_images(labels_path: Path) -> list[Path]:
    """The images that an earlier `Dataset.save` wrote with this table."""
    try:
        names = read_table(labels_path, ["path"]).get("path", [])
    except OSError, ValueError:
        return []
    return [labels_path.with_name(name) for name in names if _SAVED_IMAGE_NAME.fullmatch(name)]


@contextlib.contextmanager
def _write_images(data: Dataset, directory: Path) -> Iterator[list[str]]:
    """Yield each image's file name in `directory`. New files get unused numbers, and are removed on an error."""
    listable_paths = [path for path in directory.iterdir() if path.name.isprintable() and "\\" not in path.name]
    existing = {get_file_identity(path): path.name for path in listable_paths}
    numbers = [int(match[1]) for path in directory.iterdir() if (match := _SAVED_IMAGE_NAME.match(path.name.lower()))]
    unused_numbers = itertools.count(max(numbers, default=-1) + 1)
    options = getattr(data.images, "options", {})
    selects_part = options.get("window") or options.get("channel") is not None or options.get("frame") is not None
    # One origin for each directory, mode and group restricts an output's permissions as all of them would.
    statuses = {path: path.stat() for path in data.origins if path.exists()}
    origins = {(path.parent, status.st_mode, status.st_gid): path for path, status in statuses.items()}.values()
    names, new_paths = [], []
    try:
        for index, source in enumerate(get_image_paths(data.images)):
            if source and not selects_part and (name := existing.get(get_file_identity(source))):
                names.append(name)
                continue
            image = check_item(data.images, index, channels=None)
            names.append(make_writable_name(f"{next(unused_numbers):06d}", image.dtype, get_channel_count(image)))
            new_paths.append(directory / names[-1])
            write_image(new_paths[-1], image, [source] if source else origins)
        yield names
    except BaseException:
        for path in new_paths:
            path.unlink(missing_ok=True)
        raise
