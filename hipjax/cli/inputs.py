"""Reading the `DATA` argument of `fit` and `compare`, whose kind decides what they train."""

import enum
from pathlib import Path

import hipjax as hj
from hipjax.cli.options import ReadingOptions

_UNLABELLED_COLUMNS = {"path", "label", "patient", "row", "col", "spacing", "row_spacing", "col_spacing"}


class ModelKind(enum.StrEnum):
    """What a source trains. Each value completes the message "--option does not apply to ..."."""

    DENSITY = "a density"
    CLASSIFIER = "a classifier"
    DETECTOR = "a detector"


def detect_model_kind(source: Path, reading: ReadingOptions) -> ModelKind:
    """Return a detector for films with findings, a classifier for labelled images, and otherwise a density."""
    from hipjax.data.film_sets import find_findings_table
    from hipjax.data.region_sets import find_table, is_labelled
    from hipjax.evaluation.image_sets import has_labels

    if not source.exists():
        raise FileNotFoundError(f"{source}: no such file or directory")
    if find_findings_table(source):
        return ModelKind.DETECTOR
    if not find_table(source):
        return ModelKind.CLASSIFIER if is_labelled(source) else ModelKind.DENSITY
    data = hj.read_dataset(source, missing_ok=True, **reading)
    # An unrecognised column may hold the labels. `read_dataset` then asks for its name.
    has_other_columns = not set(data.table.columns) <= _UNLABELLED_COLUMNS | set(reading["columns"].values())
    return ModelKind.CLASSIFIER if has_labels(data) or has_other_columns else ModelKind.DENSITY


def read_image_set(source: Path, kind: ModelKind, reading: ReadingOptions) -> hj.Dataset | hj.FilmSet:
    """Read `source` to train this kind of model. A density takes any source, and keeps its patient ids."""
    from hipjax.data.film_sets import find_findings_table
    from hipjax.data.region_sets import find_images, find_table

    if kind is ModelKind.DETECTOR or (kind is ModelKind.DENSITY and find_findings_table(source)):
        return hj.read_detection_dataset(source, **reading)
    if kind is ModelKind.CLASSIFIER or find_table(source):
        return hj.read_dataset(source, missing_ok=kind is ModelKind.DENSITY, **reading)
    from hipjax.evaluation.image_sets import make_unlabelled_dataset

    return make_unlabelled_dataset(find_images([source], **reading)[0])
