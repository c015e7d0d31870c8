"""Graphs and classifiers from the values of `--model`: a preset's name, or a file."""

import json
import re
import runpy
from pathlib import Path
from typing import TYPE_CHECKING

import hipjax as hj
from hipjax._utils.paths import add_error_context

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

_NETWORKS = {
    "hpnn": ("HPNNClassifier", "fine_to_coarse"),
    "hpnn-calc": ("HPNNClassifier", "coarse_to_fine"),
    "hpnn-combined": ("HPNNClassifier", "combined"),
    "hybrid": ("HybridClassifier", "fine_to_coarse"),
    "hybrid-calc": ("HybridClassifier", "coarse_to_fine"),
}
_GRAPH_FILE = re.compile(r"(?P<path>.+\.(?:py|json|hip))(?::(?P<variable>\w+))?", re.IGNORECASE | re.DOTALL)


def run_python_file(path: Path) -> dict[str, object]:
    """Run a user's Python file, which also registers the parts that it defines, and return its variables."""
    with add_error_context(f"cannot run {path}"):
        return runpy.run_path(str(path))


def list_graph_files(specifications: list[str]) -> list[Path]:
    """Return the files that these values of `--model` name."""
    return [Path(match["path"]) for match in map(_GRAPH_FILE.fullmatch, specifications) if match]


def _read_graphs(path: Path, variable: str | None) -> dict[str, hj.Graph]:
    if path.suffix.lower() == ".py":
        graphs = {
            name: value
            for name, value in run_python_file(path).items()
            if isinstance(value, hj.Graph) and (name == variable if variable else not name.startswith("_"))
        }
        if not graphs:
            raise ValueError(f"{path} defines no top-level Graph" + (f" named {variable!r}" if variable else ""))
        return graphs
    if variable:
        raise ValueError(f"{path} holds one graph, so it takes no variable name such as {variable!r}")
    if path.suffix.lower() == ".json":
        with add_error_context(f"cannot read a graph from {path}"):
            return {path.stem: hj.Graph.from_settings(json.loads(path.read_bytes()))}
    if not isinstance(graph := getattr(hj.load(path), "graph", None), hj.Graph):
        raise ValueError(f"{path} holds no graph; give a density from `hipjax fit --density`")
    return {path.stem: graph}


def make_graphs(specification: str, channels: int = 1) -> dict[str, hj.Graph]:
    """Return, by name, a preset with this many channels, or the graphs in a file as they are declared."""
    if match := _GRAPH_FILE.fullmatch(specification):
        return _read_graphs(Path(match["path"]), match["variable"])
    if specification not in hj.graphs.PRESETS:
        raise ValueError(
            f"{specification!r} is not one of the graphs {', '.join(hj.graphs.PRESETS)}, nor a .py, .json or .hip "
            f"file; a classifier may also be {', '.join(_NETWORKS)}"
        )
    graph = hj.graphs.PRESETS[specification]()
    return {specification: graph if channels == 1 else graph.replace(channels=channels)}


def make_classifiers(specification: str, rule: str, seed: int, max_iterations: int | None) -> dict[str, BaseEstimator]:
    """Return unfitted classifiers by name. `rule` and `max_iterations` apply to those that are built on a graph."""
    if specification in _NETWORKS:
        class_name, direction = _NETWORKS[specification]
        return {specification: getattr(hj, class_name)(direction=direction, seed=seed)}
    # Each rule does best with different sizes of the full model, and the classifier's default has those.
    graphs = {"hip": None} if specification == "hip" else make_graphs(specification)
    options = {} if max_iterations is None else {"max_iterations": max_iterations}
    return {name: hj.HIPClassifier(graph, rule, seed=seed).set_params(**options) for name, graph in graphs.items()}


def make_detectors(specification: str, seed: int, options: dict[str, object]) -> dict[str, object]:
    """Return, by name, a new `LesionDetector` with these options, a shipped one, or the fitted model in a file."""
    from hipjax.detection.shipped import DETECTOR_FILES

    if specification == "detector":
        return {specification: hj.LesionDetector(seed=seed).set_params(**options)}
    if not (path := DETECTOR_FILES.get(specification, Path(specification))).is_file():
        names = ", ".join(["detector", *DETECTOR_FILES])
        raise ValueError(f"for a film set, --model must be one of {names} or a model file, got {specification!r}")
    return {Path(specification).stem: hj.load(path)}
