"""Reading sets of whole films, whose findings are boxes, circles or masks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import ndimage

from hipjax._utils.paths import PathLike
from hipjax.data.coco import read_coco
from hipjax.data.columns import COMMON_ROLES, Roles, RoleTable
from hipjax.data.cutting import threshold_mask
from hipjax.data.directories import find_file
from hipjax.data.files import ReadOptions
from hipjax.data.films import BOX_COLUMNS, FilmSet
from hipjax.data.images import ImageFiles, check_image, check_item
from hipjax.data.patients import read_pseudonyms
from hipjax.data.tables import normalise_key

FINDINGS_FILE_NAME = "findings.csv"
_CIRCLE_COLUMNS = ["row", "col", "radius"]
_ROLES: Roles = {
    **COMMON_ROLES,
    **{name: (name,) for name in (*BOX_COLUMNS, *_CIRCLE_COLUMNS)},
    "mask": ("mask", "mask_path"),
}
_NORMAL_LABELS = ["", "normal", "negative", "none", "no finding", "0"]
_MASK_GAP = 0.02  # of the film's longer side; parts of a mask that are closer, such as specks, are one finding


def find_findings_table(source: Path) -> Path | None:
    """The `findings.csv` or COCO file that `source` is or holds, if any."""
    if source.is_dir():
        return find_file(source, FINDINGS_FILE_NAME)
    return source if source.suffix.lower() == ".json" or source.name.lower() == FINDINGS_FILE_NAME else None


def _read_number_columns(table: RoleTable, roles: list[str]) -> Float[np.ndarray, "rows roles"]:
    """Columns that a row must fill all or none of."""
    values = np.stack([table.get_numbers(role, allow_empty=True) for role in roles], axis=1)
    for role, is_empty in zip(roles, np.isnan(values.T), strict=True):
        if (is_incomplete := is_empty & ~np.isnan(values).all(1)).any():
            table.get_text(role, allow_empty=table.has_role(role))  # names a column that is absent
            table.reject_rows(is_incomplete, role, f"a finding needs all of {', '.join(roles)}")
    return values


def _read_boxes(table: RoleTable) -> Float[np.ndarray, "rows 4"]:
    """Each row's box, else its circle's bounding box, else NaN."""
    boxes = _read_number_columns(table, BOX_COLUMNS)
    starts: np.ndarray = boxes[:, :2].clip(0)
    is_empty: np.ndarray = boxes[:, 2:] <= starts
    table.reject_rows(is_empty[:, 0], "bottom", "it must exceed top and 0")
    table.reject_rows(is_empty[:, 1], "right", "it must exceed left and 0")
    if not table.has_role("radius"):
        return boxes
    centres, radii = np.split(_read_number_columns(table, _CIRCLE_COLUMNS), [2], axis=1)
    table.reject_rows(radii[:, 0] <= 0, "radius", "it must be positive")
    return np.where(np.isnan(boxes), np.hstack([centres - radii, centres + radii + 1]), boxes)


def _measure_mask(path: Path, film_shape: tuple[int, ...] | None) -> list[list[int]]:
    """The box of each finding in a mask file."""
    mask = threshold_mask(check_image(path, "the mask"))
    if film_shape not in (None, mask.shape):
        raise ValueError(f"the mask {path} has shape {mask.shape}, but its film has {film_shape}")
    findings = ndimage.label(ndimage.maximum_filter(mask, 1 + round(_MASK_GAP * max(mask.shape))))[0] * mask
    return [[rows.start, cols.start, rows.stop, cols.stop] for rows, cols in ndimage.find_objects(findings)]


def read_detection_dataset(
    source: PathLike | pd.DataFrame,
    *,
    root: PathLike | None = None,
    columns: Mapping[str, str] | None = None,
    path_template: str | None = None,
    labels: Mapping[object, object] | None = None,
    spacing: float | None = None,
    missing_ok: bool = False,
    **options: Unpack[ReadOptions],
) -> FilmSet:
    """Read whole films with their findings. The films stay on disk until they are used.

    Args:
        source: A CSV file, a DataFrame, a directory with `findings.csv`, or a COCO `.json` file. A table has a row
            per finding with `path` and one of: a box (`top`, `left`, `bottom`, `right`), a circle (`row`, `col`,
            `radius`), or a `mask` file. A normal film has one row with none. `label`, `patient` and `spacing` are
            optional; in COCO the last two are keys of each image.
        root: The directory that paths are relative to. By default the table's, or for a DataFrame the current one.
        columns: Other headers for those roles, such as `{"top": "ymin"}`.
        path_template: Builds paths from other columns, such as "{film}_{view}.png".
        labels: Renames or merges labels, such as `{"benign": "mass", "malignant": "mass"}`.
        spacing: Millimetres per pixel of the films that have none in the table or in a DICOM header.
        missing_ok: Report a missing film only when it is read.
        **options: Keywords for `read_image`.

    Returns:
        The films, in the order of their first rows.

    Raises:
        FileNotFoundError: If `source` or, without `missing_ok`, any film is missing.
        ValueError: If a cell is invalid, a finding has no position, or the rows of one film disagree.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     np.save(f"{directory}/a.npy", np.eye(64))
        ...     table = pd.DataFrame({"path": ["a.npy"], "label": "mass", "row": 30, "col": 20, "radius": 5})
        ...     read_detection_dataset(table, root=directory).get_boxes()
        [array([[25., 15., 36., 26.]])]
    """
    if isinstance(source, pd.DataFrame):
        directory, origins, table = Path(), [], RoleTable(source, _ROLES, columns, path_template)
    else:
        path = (Path(source).is_dir() and find_findings_table(Path(source))) or Path(source)
        if not path.is_file():
            raise FileNotFoundError(f"{path}: no such file, or directory with {FINDINGS_FILE_NAME}")
        content = read_coco(path) if path.suffix.lower() == ".json" else path
        directory, origins = path.parent, [path.absolute()]
        table = RoleTable(content, _ROLES, columns, path_template, str(path))
    if not any(map(table.has_role, ("top", "radius", "mask"))):
        raise ValueError(
            f"{table.origin} has no column 'top', 'radius' or 'mask' to locate findings by, only "
            f"{list(table.table.columns)}; name other headers with columns= (--column)"
        )
    directory = Path(root or directory)
    paths = table.resolve_paths(directory, missing_ok)
    spacings, patients = table.get_spacings(), table.get_patients()
    film_indices = pd.factorize(np.array([path.resolve() for path in paths]))[0]
    first_rows = np.unique(film_indices, return_index=True)[1]
    if patients is not None:
        keys = np.array([normalise_key(patient) for patient in patients])
        table.reject_rows(keys != keys[first_rows][film_indices], "patient", "an earlier row of this film has another")
    film_spacings = pd.DataFrame(spacings).groupby(film_indices).first().to_numpy()
    spacing_role = "spacing" if table.has_role("spacing") else "row_spacing"
    is_conflict = (np.abs(spacings - film_spacings[film_indices]) > 0).any(1)
    table.reject_rows(is_conflict, spacing_role, "an earlier row of this film has another")
    images = ImageFiles([paths[row] for row in first_rows], film_spacings, spacing, **options)

    row_boxes = [[] if np.isnan(box[0]) else [box.tolist()] for box in _read_boxes(table)]
    for row, name in enumerate(table.get_text("mask", allow_empty=True)):
        if name and not row_boxes[row]:
            origins.append(directory.absolute() / name.replace("\\", "/"))
            film_shape = check_item(images, int(film_indices[row])).shape if paths[row].is_file() else None
            row_boxes[row] = _measure_mask(origins[-1], film_shape)
    is_located, names = np.array(list(map(bool, row_boxes))), table.get_labels(labels, allow_empty=True)
    if table.has_role("label"):
        is_normal = np.isin([normalise_key(name) for name in names], _NORMAL_LABELS)
        table.reject_rows(~is_located & ~is_normal, "label", "a row with no box, circle or mask must be 'normal'")
        table.reject_rows(is_located & is_normal, "label", "a row with a position needs the label of its finding")
    names = np.where(is_located, names if table.has_role("label") else "lesion", "normal")

    rows = np.repeat(np.arange(len(paths)), [max(len(boxes), 1) for boxes in row_boxes])
    boxes = np.concatenate([boxes or [[np.nan] * 4] for boxes in row_boxes])
    parsed = table.make_table({"path": table.get_relative_paths(), "label": names, "patient": patients})
    parsed = parsed.rename(columns={"film": "original_film"}).assign(film=film_indices).iloc[rows]
    parsed = parsed.assign(**dict(zip(BOX_COLUMNS, boxes.T, strict=True)))
    groups = read_pseudonyms(images.paths) if patients is None else patients[first_rows]
    return FilmSet(images, parsed, groups, tuple(origins))
