"""The progress of a long `fit` or `select`, in a file.

Training is deterministic, so a search is resumed by replaying it with the stored runs in place of EM.
"""

import hashlib
import json
import time
from pathlib import Path

import jax
import numpy as np
from jaxtyping import PyTree

from hipjax._utils import container
from hipjax._utils.container import Contents
from hipjax._utils.numerics import AnyArray
from hipjax._utils.paths import PathLike
from hipjax.learning.runs import Run, StoppingRule
from hipjax.learning.steps import State
from hipjax.learning.training_set import TrainingSet
from hipjax.model.emissions.base import name_leaves
from hipjax.model.emissions.gaussian_learning import GaussianStatistics
from hipjax.model.model import Model

_WORK_PER_WRITE = 10  # so that writing takes at most a tenth of the time
_OBJECTIVE_TOLERANCE = 1e-4  # nats per pixel; far above the rounding differences between machines
_GAUSSIAN_KEYS = ("moments", "occupancy", "distance", "alignment")  # in the order of `GaussianStatistics`


def _export_statistics(statistics: PyTree) -> dict[str, AnyArray]:
    """Return every leaf, in the order of `jax.tree.leaves`, under its stored key."""
    if not isinstance(statistics, list):
        return name_leaves("optimiser", statistics)
    arrays: dict[str, AnyArray] = {}
    for index, layer in enumerate(statistics):
        is_gaussian = isinstance(layer.emission, GaussianStatistics)
        named = (
            dict(zip(_GAUSSIAN_KEYS, layer.emission, strict=True))
            if is_gaussian
            else name_leaves("emission", layer.emission)
        )
        named |= name_leaves("counts", layer.counts) | name_leaves("context", layer.context)
        arrays |= {f"{index}/{key}": array for key, array in named.items()}
    return arrays


def _export_run(run: Run) -> Contents:
    arrays = {key: np.asarray(x) for key, x in _export_statistics(run.state.statistics).items()}
    arrays["objectives"], parts = np.array(run.objectives), {"model": run.state.model.to_contents()}
    if run.validation:
        arrays["validation"], parts["best_model"] = np.array(run.validation), run.best_model.to_contents()
    return Contents("run", {}, arrays).add_parts(parts)


def _import_run(contents: Contents, template: PyTree) -> Run:
    model, objectives = Model.from_contents(contents.get_part("model")), contents.arrays["objectives"].tolist()
    leaves = [contents.arrays[key] for key in _export_statistics(template)]
    state = State(model, objectives[-1], jax.tree.unflatten(jax.tree.structure(template), leaves))
    if "validation" not in contents.arrays:
        return Run(state, objectives, [], model)
    return Run(
        state, objectives, contents.arrays["validation"].tolist(), Model.from_contents(contents.get_part("best_model"))
    )


class Checkpoint:
    """The latest state of each run of EM, in the order that they began. With no `path` it stores nothing."""

    def __init__(self, path: PathLike | None, data: TrainingSet, settings: object) -> None:
        self._path, self._is_writer, self._sources = Path(path) if path else None, data.cluster.is_leader, data.paths
        self._runs: dict[str, Contents] = {}
        self._run_index, self._next_write_time, self._is_dirty = -1, 0.0, False
        if self._path:
            checksum, digest = data.compute_fingerprints()
            task = hashlib.sha256(json.dumps([settings, checksum], default=int).encode()).hexdigest()
            self._settings = {"task": task, "images": digest}
            if contents := self._read_own_file(self._path):
                self._runs = {name: contents.get_part(name) for name in contents.settings["parts"]}

    def _make_mismatch_error(self, reason: str = "is not a checkpoint of these images and settings") -> ValueError:
        return ValueError(f"{self._path} {reason}; remove it or choose another checkpoint path")

    def _read_own_file(self, path: Path) -> Contents | None:
        """Return the file's contents, or None if there is no file. Refuse any file but this task's checkpoint."""
        if not path.exists():
            return None
        try:
            contents = container.read_container(path)
        except (OSError, ValueError) as error:
            raise self._make_mismatch_error(f"exists, and cannot be read as a checkpoint ({error})") from error
        stored = {"images": self._settings["images"]} | contents.settings  # the first files had no such digest
        if contents.kind != "checkpoint" or any(stored.get(key) != value for key, value in self._settings.items()):
            raise self._make_mismatch_error()
        return contents

    def start_run(self, state: State, rule: StoppingRule) -> Run:
        """Return the next stored run, which must have begun at `state`, or else a new run that begins there."""
        self._run_index += 1
        if not (contents := self._runs.get(str(self._run_index))):
            return Run(state, [state.objective], [], state.model)
        # This also detects a change to the code of a user's part, which no setting records.
        if not abs(contents.arrays["objectives"][0] - state.objective) < _OBJECTIVE_TOLERANCE:
            raise self._make_mismatch_error("began at another objective, so the graph's parts have changed")
        run = _import_run(contents, state.statistics)
        if any(rule.should_stop(run, count) for count in range(run.iteration_count)):
            raise self._make_mismatch_error(f"has {run.iteration_count} iterations, more than these settings would run")
        return run

    def record(self, run: Run) -> None:
        if self._path and self._is_writer:
            self._runs[str(self._run_index)], self._is_dirty = _export_run(run), True
            if time.monotonic() >= self._next_write_time:
                self.flush()

    def flush(self) -> None:
        if self._path and self._is_dirty:
            start_time = time.monotonic()
            self._read_own_file(self._path)  # another program may have written there since
            contents = Contents("checkpoint", self._settings, {}).add_parts(self._runs)
            container.write_container(self._path, contents, [path for path in self._sources if path.exists()])
            self._next_write_time, self._is_dirty = (
                start_time + _WORK_PER_WRITE * (time.monotonic() - start_time),
                False,
            )
