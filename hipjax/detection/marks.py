"""`detect`: the marks of a detector or of a region classifier on whole films."""

import numbers
from collections.abc import Iterator, Sequence
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd

from hipjax._utils.progress import make_progress_bar
from hipjax.classification.classes import resolve_positive_class
from hipjax.classification.predictor import Predictor, resolve_predictor
from hipjax.data.images import ImageLike, Spacing, check_image, check_item, resolve_spacings, select_images
from hipjax.data.tables import normalise_key
from hipjax.detection.candidates import rank_candidates
from hipjax.detection.trained import TrainedDetector


@runtime_checkable
class _DetectorEstimator(Protocol):
    def get_trained(self) -> TrainedDetector: ...


def resolve_detector(detector: object) -> TrainedDetector | Predictor:
    """The trained part of a `LesionDetector` or of a region classifier."""
    if isinstance(detector, _DetectorEstimator):
        return detector.get_trained()
    return detector if isinstance(detector, TrainedDetector) else resolve_predictor(detector)


def get_detected_label(detector: TrainedDetector | Predictor, positive: object = None) -> object:
    """The label of the findings that `detector` marks; `positive` chooses among a classifier's classes."""
    if isinstance(detector, Predictor):
        return resolve_positive_class(detector.classes, detector.positive if positive is None else positive)
    if positive is not None and normalise_key(positive) not in map(normalise_key, (detector.label, detector.lesion)):
        raise ValueError(f"positive is {positive!r}, but the detector finds only {detector.label!r}")
    return detector.label


def detect(
    classifier: object,
    film: ImageLike,
    *,
    positive: object = None,
    spacing: Spacing | None = None,
    candidates: int = 20,
    max_marks: int | None = None,
) -> pd.DataFrame:
    """Mark the lesions on a whole film. Text, labels and borders outside the breast get no marks.

    Args:
        classifier: A `LesionDetector`, such as `hipjax.pretrained("masses")`. A region classifier serves too: it
            ranks the film's bright blobs, and misses far more masses.
        film: An array or a path, at any bit depth and in any orientation.
        positive: The label of the finding, if a region classifier does not know it.
        spacing: The film's millimetres per pixel, if its header lacks them. With neither, a `LesionDetector` takes
            the image for a whole film as long as its training films.
        candidates: How many of the strongest blobs a region classifier scores.
        max_marks: The most marks to return. By default all.

    Returns:
        A row per mark, best first: `rank`; `row`, `col` and `radius` in the film's own pixels; the `score` that
        ranks them; and `probability`. A `LesionDetector` adds the `spacing` that it used. A region classifier adds
        the blob's `strength`, and `novelty` and `novel` if it has them.

    Raises:
        ValueError: If `classifier` is a density or is not fitted, or the spacing cannot be that of a film.

    Example:
        >>> import hipjax as hj
        >>> detect(hj.pretrained("calcifications"), np.zeros((600, 400))).columns.tolist()
        ['rank', 'row', 'col', 'radius', 'score', 'probability', 'spacing']
    """
    detector = resolve_detector(classifier)
    for name, value in {"candidates": candidates, "max_marks": 1 if max_marks is None else max_marks}.items():
        if not isinstance(value, numbers.Integral) or value < 1:
            raise ValueError(f"{name} must be an integer >= 1, got {value!r}")
    label, pixels = get_detected_label(detector, positive), check_image(film, "the film")
    spacings = resolve_spacings([film], np.reshape(spacing, (1, 2)) if np.shape(spacing) == (2,) else spacing)  # type: ignore[arg-type]
    if isinstance(detector, TrainedDetector):
        marks = detector.find_marks(pixels, spacings[0])
    else:
        marks = rank_candidates(detector, label, pixels, spacings, candidates)
    marks = marks[:max_marks]
    marks.insert(0, "rank", np.arange(1, len(marks) + 1))
    return marks


def iterate_marks(
    detector: object, films: Sequence[ImageLike], positive: object = None, progress: bool = True
) -> Iterator[pd.DataFrame]:
    """`detect` on each film, with its position in a `film` column."""
    for index in make_progress_bar(range(len(films)), "searching", "film", progress):
        spacing = resolve_spacings(select_images(films, [index]))
        marks = detect(detector, check_item(films, index), positive=positive, spacing=spacing)
        marks.insert(0, "film", index)
        yield marks
