"""Loading of any file that hipjax saved."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from hipjax._utils import container
from hipjax._utils.paths import PathLike
from hipjax.detection.shipped import DETECTOR_FILES

# By the file's kind. The functions are imported on demand, since most need scikit-learn, which is slow to import.
_DESERIALISERS = {
    "model": "hipjax.model.model:Model.from_contents",
    "hip-classifier": "hipjax.classification.classifier:HIPClassifier.from_contents",
    "hpnn-classifier": "hipjax.classification.hpnn:HPNNClassifier.from_contents",
    "hybrid-classifier": "hipjax.classification.hybrid:HybridClassifier.from_contents",
    "hip-density": "hipjax.learning.estimator:HIPDensity.from_contents",
    "lesion-detector": "hipjax.detection.detector:LesionDetector.from_contents",
}
_PREDICTOR_DESERIALISERS = _DESERIALISERS | {
    kind: "hipjax.classification.storage:deserialise_predictor"
    for kind in _DESERIALISERS
    if kind.endswith("classifier")
}
_PREDICTOR_DESERIALISERS["lesion-detector"] = "hipjax.detection.trained:TrainedDetector.from_contents"


def _load_with(deserialisers: Mapping[str, str], path: PathLike) -> Any:
    contents = container.read_container(path)
    if contents.kind not in deserialisers:
        raise ValueError(f"{path} holds a {contents.kind!r}, which this version of hipjax cannot open")
    try:
        return pkgutil.resolve_name(deserialisers[contents.kind])(contents)
    except (KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or from a newer hipjax: {error!r}") from error
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from error


def load(path: PathLike) -> Any:
    """Load a model or an estimator. No code from the file is run.

    Args:
        path: A file that a `save` method wrote.

    Returns:
        An object of the class that was saved.

    Raises:
        FileNotFoundError: If `path` does not exist.
        ValueError: If the file is damaged, has a newer format, or names a user's class that is not defined.

    Example:
        >>> import tempfile, hipjax as hj
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     hj.pretrained().save(f"{directory}/density.hip")
        ...     hj.load(f"{directory}/density.hip").graph == hj.pretrained().graph
        True
    """
    return _load_with(_DESERIALISERS, path)


def pretrained(name: str = "mammogram") -> Any:
    """Load a model that ships in the package. Nothing is downloaded; see the model cards for their training.

    Args:
        name: "mammogram", a small density of digitised film in 12-bit grey levels; or "masses" or
            "calcifications", each a fitted `LesionDetector`.

    Returns:
        The `Model` or the `LesionDetector`.

    Raises:
        ValueError: If there is no model of that name.

    Example:
        >>> pretrained("mammogram").graph.transform.depth
        5
    """
    if name in DETECTOR_FILES:
        return load(DETECTOR_FILES[name])
    if name != "mammogram":
        raise ValueError(f"there is no pretrained model {name!r}; choose from {['mammogram', *DETECTOR_FILES]}")
    from hipjax.model.pretrained import load_shipped_density

    return load_shipped_density()


def load_predictor(path: PathLike) -> Any:
    """Like `load`, but return the trained part of a classifier or detector, which avoids the import of scikit-learn."""
    return _load_with(_PREDICTOR_DESERIALISERS, path)
