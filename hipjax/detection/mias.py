"""Regions from a user's own copy of mini-MIAS."""

import re
import warnings
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from hipjax._utils.paths import PathLike
from hipjax.data.cutting import cut_regions
from hipjax.data.dataset import Dataset
from hipjax.data.directories import image_files, list_visible_files
from hipjax.data.files import read_image
from hipjax.detection.breast import compute_breast_mask
from hipjax.detection.candidates import find_candidates

SPACING, _SIDE = 0.2, 1024
KINDS = {"CIRC": "mass", "SPIC": "mass", "MISC": "mass", "CALC": "calc", "ARCH": "distortion", "ASYM": "asymmetry"}
_LINE = re.compile(
    r"^\s*(?P<film>mdb\d{3})\s+(?P<tissue>[FGD])\s+(?P<kind>[A-Z]{4})"
    r"(?:[ \t]+(?P<severity>[BM]))?(?:[ \t]+(?P<col>\d+)[ \t]+(?P<y>\d+)[ \t]+(?P<radius>\d+))?",
    re.MULTILINE,
)


def mias_truth(folder: PathLike) -> pd.DataFrame:
    """Read mini-MIAS's truth file.

    Args:
        folder: The directory that holds `Info.txt`.

    Returns:
        A row per finding or normal film. `row` counts from the top, and is NaN where the file gives no position.

    Raises:
        FileNotFoundError: If there is no `Info.txt`.
        ValueError: If it lists no films.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     _ = Path(directory, "Info.txt").write_text("mdb002 G CIRC B 500 300 40")
        ...     mias_truth(directory)[["film", "patient", "row", "col"]]
             film patient    row    col
        0  mdb002    p001  724.0  500.0
    """
    path = next((path for path in list_visible_files(folder) if path.name.lower() == "info.txt"), None)
    if path is None:
        raise FileNotFoundError(f"{folder} holds no Info.txt")
    table = pd.DataFrame([match.groupdict() for match in _LINE.finditer(path.read_text(encoding="latin-1"))])
    if table.empty:
        raise ValueError(f"{path} lists no films such as 'mdb001 G CIRC B 535 425 197'")
    table = table.astype({"col": float, "y": float, "radius": float})
    patients = [f"p{(int(film[3:]) + 1) // 2:03d}" for film in table.film]  # a left and a right film each
    return table.assign(patient=patients, row=_SIDE - table.pop("y"))


def read_mias(
    folder: PathLike, findings: str | Collection[str] = "mass", *, size: int = 256, normals: int = 1
) -> Dataset:
    """A region about each located finding, and about the strongest blobs on the normal films.

    Args:
        folder: The directory that holds `Info.txt` and films such as `mdb001.pgm`.
        findings: Which of "mass", "calc", "distortion" and "asymmetry" to cut. These are the labels.
        size: The regions' side in pixels, of 0.2 mm.
        normals: How many regions, labelled "normal", to take from each normal film. They are machine-picked.

    Returns:
        The regions, with the truth file's columns in their table.

    Raises:
        ValueError: If a film is not 1024 x 1024, or none has such a finding.

    Example:
        >>> import tempfile, numpy as np
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     _ = Path(directory, "Info.txt").write_text("mdb002 G CIRC B 500 300 40")
        ...     np.save(Path(directory, "mdb002.npy"), np.eye(1024, dtype="uint8"))
        ...     read_mias(directory, size=64)
        Dataset: 1 images (1 mass), 1 patients
    """
    labels = {findings} if isinstance(findings, str) else set(findings)
    if not labels <= set(KINDS.values()):
        raise ValueError(f"findings must be among {sorted(set(KINDS.values()))}, not {findings!r}")
    truth, paths = mias_truth(folder), {path.name[:6].lower(): path for path in image_files(Path(folder))}
    truth = truth.assign(label=truth.kind.map(KINDS).fillna("normal"))
    truth = truth[truth.label.isin(labels | ({"normal"} if normals else set()))]
    absent, unlocated = ~truth.film.isin(list(paths)), truth.row.isna() & (truth.label != "normal")
    if absent.any() or unlocated.any():
        counts = (
            f"{truth.film[absent].nunique()} films that are not in the directory, and {(unlocated & ~absent).sum()}"
        )
        warnings.warn(f"left out {counts} findings that have no coordinates", stacklevel=2)
    rows = []
    for row in truth[~absent & ~unlocated].to_dict("records"):
        film = read_image(paths[row["film"]])
        if film.shape != (_SIDE, _SIDE):
            raise ValueError(f"{paths[row['film']]} has shape {film.shape}, but Info.txt describes films of {_SIDE}²")
        normal = row["label"] == "normal"
        blobs = find_candidates(film, compute_breast_mask(film), size, normals).to_dict("records") if normal else [{}]
        rows += [row | blob for blob in blobs]
    if not rows:
        raise ValueError(f"{folder} holds no film with such a finding")
    table = pd.DataFrame(rows)
    films, centres = [paths[name] for name in table.film], table[["row", "col"]].clip(0, _SIDE - 1)
    data = cut_regions(films, table.label, centres=centres, groups=table.patient, size=size, spacing=SPACING)
    described = data.table.assign(**table[["film", "tissue", "kind", "severity", "radius"]])
    return Dataset(data.images, data.labels, data.groups, table=described)
