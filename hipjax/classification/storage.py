"""A trained classifier as file contents. See docs/formats.md."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hipjax._utils.container import Contents
from hipjax.classification.novelty import NoveltyModel
from hipjax.classification.predictor import PredictionOptions, Predictor
from hipjax.classification.rules.base import FittedRule, Rule, build_rule
from hipjax.classification.view import View
from hipjax.model.graph import Graph
from hipjax.model.model import Model

# The constructor arguments that a file holds. `init` is omitted: a path can identify a person or a site.
_OPTION_KEYS = (
    *("graph", "rule", "direction", "paper", "levels", "width", "steps", "members", "cluster", "max_iterations"),
    *("normalisation", "spacing", "prevalence", "positive", "novel_share", "seed", "progress"),
)


def _encode_option(value: object) -> object:
    match value:
        case Graph():
            return {"graph": value.to_settings()}
        case Rule():
            return {"rule": value.to_settings()}
        case Mapping() | pd.Series():  # JSON would convert the keys to strings
            return {"pairs": [list(map(_encode_option, pair)) for pair in value.items()]}
        case np.generic():
            return value.item()
    return value


def _decode_option(value: object) -> object:
    match value:
        case {"graph": settings}:
            return Graph.from_settings(settings)
        case {"rule": settings}:
            return build_rule(settings)
        case {"pairs": pairs}:
            return dict(pairs)
    return value


def serialise_classifier(
    kind: str, parameters: Mapping[str, object], predictor: Predictor, statistics: dict[str, float]
) -> Contents:
    settings = {
        "options": {key: _encode_option(parameters[key]) for key in _OPTION_KEYS if key in parameters},
        "classes": predictor.classes.tolist(),
        "view": predictor.view.to_settings(),
    }
    arrays = {
        "calibration": np.r_[predictor.calibration.slope, predictor.calibration.offsets],
        "class_shares": predictor.class_shares,
    }
    parts = {"rule": predictor.fitted_rule.to_contents(), "figures": Contents("figures", statistics, {})}
    if predictor.novelty_model:
        parts["confidence"] = predictor.novelty_model.to_contents()
    return Contents(kind, settings, arrays).add_parts(parts)


def _restore_reflected_padding(contents: Contents) -> Contents:
    """Convert every nested model to the edge rule under which hipjax 0.1 measured its calibration and novelty."""
    if contents.kind == "model":
        return Model.from_contents(contents).with_reflected_padding().to_contents()
    if not (names := contents.settings.get("parts")):
        return contents
    return contents.add_parts({name: _restore_reflected_padding(contents.get_part(name)) for name in names})


def deserialise_classifier(contents: Contents) -> tuple[dict[str, Any], Predictor, dict[str, float]]:
    """Return the constructor arguments, the predictor as it was fitted, and the statistics of the training set."""
    if "geometry" not in contents.settings["view"]:  # written by hipjax 0.1
        contents = _restore_reflected_padding(contents)
    settings, calibration = contents.settings, contents.arrays["calibration"]
    fitted_rule: FittedRule = FittedRule.from_contents(contents.get_part("rule"))
    predictor = Predictor(
        np.array(settings["classes"]),
        contents.arrays["class_shares"],
        View.from_settings(settings["view"]),
        fitted_rule,
        fitted_rule.rule.calibration_type(calibration[0], calibration[1:]),
        NoveltyModel.from_contents(contents.get_part("confidence")) if "confidence" in settings["parts"] else None,
    )
    options = settings["options"]
    statistics = contents.get_part("figures").settings if "figures" in settings["parts"] else {}
    return {key: _decode_option(options[key]) for key in _OPTION_KEYS if key in options}, predictor, statistics


def deserialise_predictor(contents: Contents) -> Predictor:
    """Return any classifier's predictor, with its stored options applied."""
    parameters, predictor, _ = deserialise_classifier(contents)
    return predictor.with_options(PredictionOptions.from_parameters(parameters))
