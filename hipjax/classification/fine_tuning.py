"""The saved classifier that `init` names."""

import os
from collections.abc import Mapping

from hipjax._utils import container
from hipjax._utils.paths import PathLike
from hipjax.classification.predictor import PredictionOptions, Predictor
from hipjax.classification.storage import deserialise_classifier


def load_initial_predictor(path: PathLike | None, kind: str, expected: Mapping[str, object]) -> Predictor | None:
    """Load `path`, if given, and check that it is a classifier of this `kind` with the `expected` parameters."""
    if path is None:
        return None
    if not isinstance(path, str | os.PathLike):
        raise TypeError("init must be the path of a saved classifier; `clone` would discard a fitted one's state")
    contents = container.read_container(path)
    if contents.kind != kind:
        raise ValueError(f"{path} holds a {contents.kind}, not a {kind}")
    parameters, predictor, _ = deserialise_classifier(contents)
    for name, value in expected.items():
        if parameters[name] != value:
            raise ValueError(f"init has {name} {parameters[name]!r}, not {value!r}")
    return predictor.with_options(PredictionOptions(spacing=parameters["spacing"]))
