"""Reading labelled sets of images from a table or from one directory per class."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd
from jaxtyping import Float

from hipjax._utils.paths import PathLike
from hipjax.data.columns import COMMON_ROLES, Roles, RoleTable
from hipjax.data.dataset import LABELS_FILE_NAME, SPLITS_FILE_NAME, Dataset
from hipjax.data.directories import find_file, image_files
from hipjax.data.files import ReadOptions
from hipjax.data.images import ImageFiles
from hipjax.data.patients import find_patient_directory, read_pseudonyms
from hipjax.data.tables import normalise_text, read_table

_ROLES: Roles = {**COMMON_ROLES, "row": ("row",), "col": ("col",)}
_SIDES = ("train", "test")
_SPLIT_NAMES = frozenset({"train", "training", "val", "valid", "validation", "test", "testing"})


def _list_class_directories(directory: Path) -> pd.DataFrame:
    """A table of each image's relative `path` and, as its `label`, the name of its top sub-directory.

    Raises:
        ValueError: If the sub-directories are not classes. Class names are stored in a classifier's file, so a
            patient's name must not become one.
    """
    paths = [path.relative_to(directory) for path in image_files(directory)]
    if not paths or any(len(path.parts) < 2 for path in paths):
        raise ValueError(f"{directory} needs a labels.csv, or all its images in one sub-directory per class")
    paths_by_class: dict[str, list[Path]] = {}
    for path in paths:
        paths_by_class.setdefault(path.parts[0], []).append(directory / path)
    if set(map(normalise_text, paths_by_class)) <= _SPLIT_NAMES:
        raise ValueError(f"the sub-directories of {directory} are splits, not classes; read one of them")
    if name := find_patient_directory(paths_by_class):
        raise ValueError(
            f"{directory / name} seems to hold one patient, not a class. List the images in a labels.csv with path, "
            "label and patient columns, or fit a density (--density), which needs no labels"
        )
    return pd.DataFrame([(path.as_posix(), path.parts[0]) for path in paths], columns=["path", "label"], dtype=object)


def read_splits(path: Path, patient_headers: Sequence[str] = ()) -> pd.DataFrame:
    """A `splits.csv` as a table of "train" or "test", indexed by patient, with a column per split."""
    headers = [*patient_headers, *COMMON_ROLES["patient"]]
    table = read_table(path, headers)
    names = {normalise_text(name): name for name in table.columns}
    patient_header = next(names[key] for key in map(normalise_text, headers) if key in names)
    cells = table.drop(columns=patient_header).map(normalise_text)
    sides = cells.loc[:, cells.isin(_SIDES).any()]  # other columns are notes
    if sides.empty:
        raise ValueError(f"{path} has no column of 'train' and 'test' entries")
    for row, column in np.argwhere(~sides.isin(_SIDES).to_numpy(bool))[:1]:
        entry = sides.iat[row, column]
        raise ValueError(f"{path}, line {sides.index[row]}: the entry {entry!r} must be 'train' or 'test'")
    return sides.set_index(table[patient_header].rename("patient"))


def find_table(source: Path) -> Path | None:
    """`source` if it is a table, the `labels.csv` in it if it is a directory, or None."""
    if source.is_dir():
        return find_file(source, LABELS_FILE_NAME)
    return source if source.suffix.lower() in (".csv", ".tsv") else None


def read_dataset(
    source: PathLike | pd.DataFrame,
    *,
    root: PathLike | None = None,
    columns: Mapping[str, str] | None = None,
    path_template: str | None = None,
    labels: Mapping[object, object] | None = None,
    spacing: float | None = None,
    missing_ok: bool = False,
    **options: Unpack[ReadOptions],
) -> Dataset:
    """Read a labelled set of images. The images stay on disk until they are used.

    Args:
        source: A CSV file, a DataFrame, a directory with `labels.csv`, or one with a sub-directory per class. A table
            needs `path` and `label`, and may have `patient`, `row`, `col`, `spacing`, `row_spacing` and `col_spacing`.
        root: The directory that paths are relative to. By default the table's, or for a DataFrame the current one.
        columns: Other headers for those roles, such as `{"patient": "case"}`.
        path_template: Builds paths from other columns, such as "{film}_{view}.png".
        labels: Renames or merges labels, such as `{"B": "mass", "M": "mass"}` or `{0: "normal", 1: "mass"}`.
        spacing: Millimetres per pixel of the images that have none in the table or in a DICOM header.
        missing_ok: Accept a table with no labels, and report a missing file only when it is read.
        **options: Keywords for `read_image`: `channel`, `frame`, `window` and `channels`.

    Returns:
        The data set, with the splits of a `splits.csv` beside the table if there is one. Without a patient column, the
        `groups` of DICOM files are hashes of their Patient IDs.

    Raises:
        FileNotFoundError: If `source` or any listed image is missing. All missing images are named.
        ValueError: If a column is missing or a cell is invalid, or if sub-directories are patients and not classes.

    Example:
        >>> import tempfile
        >>> from hipjax import phantoms
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     phantoms.dataset(2, (8, 8)).save(directory)
        ...     read_dataset(directory, labels={"mass": "lesion"})
        Dataset: 4 images (2 lesion, 2 normal), 2 patients
    """
    directory, table_path, splits_path = Path(), None, None
    if isinstance(source, pd.DataFrame):
        table = RoleTable(source, _ROLES, columns, path_template)
    else:
        path = Path(source)
        if not path.exists():
            raise FileNotFoundError(f"{path}: no such file or directory")
        directory, table_path = (path, find_table(path)) if path.is_dir() else (path.parent, path)
        table = RoleTable(table_path or _list_class_directories(path), _ROLES, columns, path_template, str(path))
        splits_path = find_file(directory, SPLITS_FILE_NAME)
    classes, groups = table.get_labels(labels, allow_empty=missing_ok), table.get_patients()
    centres = None
    if table.has_role("row") or table.has_role("col"):
        centres = np.stack([table.get_numbers("row"), table.get_numbers("col")], axis=1)
    images = ImageFiles(table.resolve_paths(root or directory, missing_ok), table.get_spacings(), spacing, **options)
    rows, cols = (None, None) if centres is None else centres.T
    paths = pd.Series(table.get_relative_paths(), dtype=object)  # Arrow's strings reject names that are not UTF-8
    parsed = {"path": paths, "label": classes, "patient": groups, "row": rows, "col": cols}
    if groups is None:
        groups = read_pseudonyms(images.paths)
    splits = None
    if splits_path and splits_path != table_path:
        splits = read_splits(splits_path, table.roles["patient"])
    origins = tuple(path.absolute() for path in (table_path, splits_path) if path)
    return Dataset(images, classes, groups, centres, table.make_table(parsed), splits, origins)


def is_labelled(source: Path) -> bool:
    """Whether `source` is a table, a directory with one, or a directory with images in several sub-directories."""
    if find_table(source):
        return True
    paths = image_files(source) if source.is_dir() else []
    return len({path.relative_to(source).parts[0] for path in paths if path.parent != source}) > 1


def find_images(
    sources: Sequence[Path],
    spacing: float | None = None,
    columns: Mapping[str, str] | None = None,
    **options: Unpack[ReadOptions],
) -> tuple[ImageFiles, Float[np.ndarray, "images 2"]]:
    """The images in any mix of files, directories and data sets, and their centres (NaN where none is listed)."""
    paths, spacings, centres = [], [], []
    for source in sources:
        data = read_dataset(source, columns=columns, missing_ok=True) if find_table(source) else None
        files = data.images if data else ImageFiles(image_files(source) if source.is_dir() else [source])
        assert isinstance(files, ImageFiles)
        if not files:
            raise ValueError(f"no image files in {source}")
        paths += files.paths
        spacings.append(files.spacings)
        centres.append(np.full((len(files), 2), np.nan) if data is None or data.centres is None else data.centres)
    return ImageFiles(paths, np.concatenate(spacings), spacing, **options), np.concatenate(centres)
