"""Free-response ROC (FROC) analysis: sensitivity per finding against false positives per film."""

import dataclasses

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from hipjax.data.films import FilmSet, match_marks
from hipjax.detection.marks import get_detected_label, iterate_marks, resolve_detector

STANDARD_RATES = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0)
_RESAMPLE_COUNT = 2000


@dataclasses.dataclass(frozen=True, eq=False)
class FrocCurve:
    """The result of `compute_froc`. `hipjax.plots.froc` draws it.

    Args:
        marks: Every mark, with its `film`, `score` and whether it is a `false_positive`.
        findings: Every finding, with the `score` of the best mark in its box, or minus infinity.
        cases: The number of each film's patient, which is the unit of resampling.

    Example:
        >>> marks = pd.DataFrame({"film": [0, 1], "score": [2.0, 1.0], "false_positive": [True, False]})
        >>> curve = FrocCurve(marks, pd.DataFrame({"film": [1], "score": [1.0]}), np.arange(2))
        >>> curve.get_sensitivity(0.25), curve.get_sensitivity(0.5)
        (0.0, 1.0)
    """

    marks: pd.DataFrame
    findings: pd.DataFrame
    cases: Int[np.ndarray, " films"]

    def compute_sensitivities(self, rate: float, film_weights: Float[np.ndarray, "draws films"]) -> np.ndarray:
        """The share of findings that score above the first false positive beyond the allowance."""
        if not rate >= 0:
            raise ValueError(f"the number of false positives per film must be >= 0, got {rate!r}")
        false_positives = self.marks[self.marks.false_positive].sort_values("score", ascending=False)
        films, scores = false_positives.film.to_numpy(int), np.append(false_positives.score.to_numpy(float), -np.inf)
        counts = [
            weights[films].cumsum().searchsorted(rate * weights.sum() + 1e-9, "right") for weights in film_weights
        ]
        is_detected = self.findings.score.to_numpy() > scores[counts][:, None]
        finding_weights = film_weights[:, self.findings.film.to_numpy(int)]
        with np.errstate(invalid="ignore"):  # a resample may have no finding
            return (is_detected * finding_weights).sum(1) / finding_weights.sum(1)

    def get_sensitivity(self, false_positives_per_film: float = 1.0) -> float:
        """The share of findings detected at the lowest threshold that gives at most this many false positives."""
        return float(self.compute_sensitivities(false_positives_per_film, np.ones((1, len(self.cases))))[0])

    def resample_sensitivity(self, false_positives_per_film: float = 1.0, seed: int = 0) -> Float[np.ndarray, " draws"]:
        """The sensitivity in bootstrap resamples of the patients. Curves of the same films share their draws."""
        distinct, case_indices = np.unique(self.cases, return_inverse=True)
        shares = np.full(len(distinct), 1 / len(distinct))
        draws = np.random.default_rng(seed).multinomial(len(distinct), shares, _RESAMPLE_COUNT)
        return self.compute_sensitivities(false_positives_per_film, draws[:, case_indices])

    def compute_interval(self, false_positives_per_film: float = 1.0, seed: int = 0) -> tuple[float, float]:
        """The 95% bootstrap interval of `get_sensitivity`, over patients."""
        low, high = np.nanpercentile(self.resample_sensitivity(false_positives_per_film, seed), [2.5, 97.5])
        return float(low), float(high)

    def summarise(self, rates: tuple[float, ...] = STANDARD_RATES) -> pd.DataFrame:
        """The `sensitivity` with its interval (`low`, `high`) at each number of false positives per film."""
        rows = [(self.get_sensitivity(rate), *self.compute_interval(rate)) for rate in rates]
        return pd.DataFrame(rows, pd.Index(rates, name="false_positives_per_film"), ["sensitivity", "low", "high"])

    def __repr__(self) -> str:
        title = f"FROC of {len(self.findings)} findings on {len(self.cases)} films, with 95% intervals over patients"
        return f"{title}\n{self.summarise().round(3).to_string()}"


def compute_froc(detector: object, films: FilmSet, *, positive: object = None, progress: bool = True) -> FrocCurve:
    """Measure a detector on films that it was not trained on.

    A mark inside a finding's box detects that finding and is never a false positive. Every other mark is one.

    Args:
        detector: What `hipjax.detect` takes, or any detector's marks as a table with `film` (a position in
            `films`), `row`, `col` and `score`.
        films: From `read_detection_dataset`, normal films included.
        positive: The label of the findings to count, if the films have several and none is the detector's.
        progress: Show a progress bar.

    Returns:
        The curve.

    Raises:
        ValueError: If the films have no finding, or the label to count is ambiguous.

    Example:
        >>> table = pd.DataFrame({"film": [0], "label": "mass", "top": 2, "left": 2, "bottom": 6, "right": 6})
        >>> marks = pd.DataFrame({"film": 0, "row": [8, 3], "col": [8, 3], "score": [0.9, 0.8]})
        >>> compute_froc(marks, FilmSet([np.eye(9)], table)).get_sensitivity(1.0)
        1.0
    """
    if not isinstance(films, FilmSet):
        raise TypeError(f"films must come from hipjax.read_detection_dataset, got {type(films).__name__}")
    if isinstance(detector, pd.DataFrame):
        label, marks = films.resolve_label(positive), detector.reset_index(drop=True)
        if missing := [name for name in ("film", "row", "col", "score") if name not in marks]:
            raise ValueError(f"the table of marks lacks the columns {missing}")
        if not (marks.film.isin(range(len(films))).all() and marks[["row", "col", "score"]].notna().all(axis=None)):
            raise ValueError(f"every mark needs a film from 0 to {len(films) - 1}, a row, a col and a score")
    else:
        trained = resolve_detector(detector)
        detected_class = positive if positive in list(getattr(trained, "classes", ())) else None
        label = films.resolve_label(positive, get_detected_label(trained, detected_class))
        marks = pd.concat(iterate_marks(trained, films.images, detected_class, progress), ignore_index=True)
    points, scores = marks[["row", "col"]].to_numpy(float), marks.score.to_numpy(float)
    mark_rows, is_false_positive, finding_scores = marks.groupby("film").indices, np.ones(len(marks), bool), []
    for index, boxes in enumerate(films.get_boxes()):
        rows = mark_rows.get(index, [])
        hits = match_marks(points[rows], boxes)
        is_false_positive[rows] = ~hits.any(1)
        finding_scores += np.where(hits, scores[rows][:, None], -np.inf).max(0, initial=-np.inf).tolist()
    findings = films.findings.sort_values("film", kind="stable").assign(score=finding_scores)
    findings = findings[findings.label == label].reset_index(drop=True)
    return FrocCurve(marks.assign(false_positive=is_false_positive), findings, films.assign_cases())
