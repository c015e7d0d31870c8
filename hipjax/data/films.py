"""Whole films with the boxes of their findings."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from hipjax.data.images import ImageLike, Index, get_image_paths, make_sequence, select_images
from hipjax.data.splits import assign_cases, compute_fingerprints
from hipjax.data.tables import normalise_key

BOX_COLUMNS = ["top", "left", "bottom", "right"]


def match_marks(
    points: Float[np.ndarray, "marks 2"], boxes: Float[np.ndarray, "findings 4"]
) -> Bool[np.ndarray, "marks findings"]:
    """Whether each (row, column) lies in each box, whose bottom and right are excluded as in a slice."""
    return ((points[:, None] >= boxes[:, :2]) & (points[:, None] < boxes[:, 2:])).all(2)


@dataclasses.dataclass(frozen=True, eq=False)
class FilmSet:
    """Whole films with their findings. Indexing with a mask, a slice or positions of films gives a subset.

    Args:
        images: One array or path per film.
        table: A row per finding, with `film` (its position in `images`), `label`, and the box in pixels as `top`,
            `left`, `bottom` and `right`. A normal film has no row, or one whose box is NaN. Other columns are kept.
        groups: Each film's patient identifier.
        origins: The tables that the set was read from.

    Raises:
        ValueError: If a column is missing, a box is empty, or the lengths disagree.

    Example:
        >>> table = pd.DataFrame({"film": [1], "label": "mass", "top": 2, "left": 2, "bottom": 6, "right": 8})
        >>> films = FilmSet([np.zeros((9, 9)), np.eye(9)], table, groups=["a", "b"])
        >>> films[films.groups == "b"]
        FilmSet: 1 films, 1 findings (1 mass), 1 patients
    """

    images: Sequence[ImageLike]
    table: pd.DataFrame
    groups: np.ndarray | None = None
    origins: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "images", make_sequence(self.images))
        object.__setattr__(self, "groups", None if self.groups is None else np.asarray(self.groups))
        if self.groups is not None and self.groups.shape != (len(self),):
            raise ValueError(f"there are {len(self)} films, but groups has shape {self.groups.shape}")
        if missing := [name for name in ("film", "label", *BOX_COLUMNS) if name not in self.table]:
            raise ValueError(f"table lacks the columns {missing}")
        if not self.table.film.isin(range(len(self))).all():
            raise ValueError(f"the film column must hold positions from 0 to {len(self) - 1}")
        table = self.table.reset_index(drop=True).astype({"film": int} | dict.fromkeys(BOX_COLUMNS, float))
        object.__setattr__(self, "table", table)
        findings = self.findings
        for row in findings.index[~((findings.bottom > findings.top) & (findings.right > findings.left))][:1]:
            raise ValueError(f"row {row} of table needs top < bottom and left < right")

    def __len__(self) -> int:
        return len(self.images)

    @property
    def findings(self) -> pd.DataFrame:
        """The rows of `table` that have a box."""
        return self.table.dropna(subset=BOX_COLUMNS, how="all")

    @property
    def names(self) -> list[str]:
        """Each film's name in messages: its path if it has one."""
        return [str(path or f"film {index}") for index, path in enumerate(get_image_paths(self.images))]

    @property
    def source_paths(self) -> list[Path]:
        """Every file that the set reads."""
        return [*self.origins, *filter(None, get_image_paths(self.images))]

    def __getitem__(self, key: int | Index) -> FilmSet:
        indices = np.atleast_1d(np.arange(len(self))[key])
        positions = pd.DataFrame({"film": indices, "new film": np.arange(len(indices))})
        table = positions.merge(self.table, on="film").drop(columns="film").rename(columns={"new film": "film"})
        groups = None if self.groups is None else self.groups[indices]
        return FilmSet(select_images(self.images, indices), table, groups, self.origins)

    def resolve_label(self, positive: object = None, default: object = None) -> object:
        """The findings' label that is meant: `positive`, else `default` if it occurs, else the only one."""
        labels = {normalise_key(label): label for label in self.findings.label.tolist()}
        if (key := normalise_key(default if positive is None else positive)) in labels:
            return labels[key]
        if not labels:
            raise ValueError("the films have no finding with a box")
        if positive is None and len(labels) == 1:
            return next(iter(labels.values()))
        raise ValueError(
            f"the findings have the labels {sorted(map(str, labels.values()))}; choose one with positive= "
            f"(--positive){'' if positive is None else f', not {positive!r}'}, or merge them with labels="
        )

    def get_boxes(self, label: object = None) -> list[Float[np.ndarray, "findings 4"]]:
        """Each film's boxes: of the findings with this `label`, or of all."""
        findings = self.findings if label is None else self.findings[self.findings.label == label]
        boxes, rows = findings[BOX_COLUMNS].to_numpy(float), findings.groupby("film").indices
        return [boxes[rows.get(index, [])] for index in range(len(self))]

    def assign_cases(self) -> np.ndarray:
        """Number the sets of films that share a patient or are copies of each other."""
        return assign_cases(compute_fingerprints(self.images), self.groups)

    def split(self, test_fraction: float = 0.2, seed: int = 0) -> tuple[FilmSet, FilmSet]:
        """Split at random into training and test films, with each patient and each copied film on one side.

        Both sides get at least one finding.

        Raises:
            ValueError: If `test_fraction` is not between 0 and 1, or fewer than two patients have a finding.
        """
        if not 0 < test_fraction < 1:
            raise ValueError(f"the held-out fraction must be between 0 and 1, got {test_fraction!r}")
        cases, rng = self.assign_cases(), np.random.default_rng(seed)
        abnormal = rng.permutation(np.unique(cases[self.findings.film]))
        normal = rng.permutation(np.setdiff1d(cases, abnormal))
        if len(abnormal) < 2:
            raise ValueError("at least two patients with distinct films need a finding, so that one can be held out")
        abnormal_count = np.clip(round(test_fraction * len(abnormal)), 1, len(abnormal) - 1)
        is_test = np.isin(cases, [*abnormal[:abnormal_count], *normal[: round(test_fraction * len(normal))]])
        return self[~is_test], self[is_test]

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {label}" for label, count in self.findings.label.value_counts().items())
        patients = "no patient ids" if self.groups is None else f"{len(set(self.groups))} patients"
        return f"FilmSet: {len(self)} films, {len(self.findings)} findings ({counts}), {patients}"
