"""The result of one model on one split, and a directory of them from which a comparison resumes."""

import contextlib
import dataclasses
import hashlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from pickle import PicklingError
from typing import Self

import numpy as np
from jaxtyping import Shaped

from hipjax._utils.container import Contents, read_container, write_container
from hipjax._utils.paths import write_atomic
from hipjax.evaluation.hashing import compute_content_hash
from hipjax.model.model import Model


@dataclasses.dataclass(frozen=True)
class Trial:
    """One model, trained on one set of images and tested on another.

    Attributes:
        metrics: The trial's row of `Comparison.trials`.
        predictions: Its columns of `Comparison.predictions`. The column "image" holds indices into the test set.
        arrays: Any other results that the task keeps.
        model: The trained density, if the task keeps it.
    """

    metrics: dict[str, float]
    predictions: dict[str, Shaped[np.ndarray, " rows"]]
    arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    model: Model | None = None

    def to_contents(self) -> Contents:
        settings = {"metrics": self.metrics, "columns": list(self.predictions)}
        parts = {"arrays": Contents("arrays", {}, self.arrays)}
        parts |= {} if self.model is None else {"model": self.model.to_contents()}
        return Contents("trial", settings, self.predictions).add_parts(parts)

    @classmethod
    def from_contents(cls, contents: Contents) -> Self:
        predictions = {name: contents.arrays[name] for name in contents.settings["columns"]}
        model = Model.from_contents(contents.get_part("model")) if "model" in contents.settings["parts"] else None
        return cls(contents.settings["metrics"], predictions, contents.get_part("arrays").arrays, model)


@dataclasses.dataclass(frozen=True)
class TrialCache:
    """Finished trials, each in a file named by a hash of everything that determines its result.

    Attributes:
        directory: Where the files are.
        source_paths: The image files, whose permissions limit those of the cache.
    """

    directory: Path
    source_paths: Sequence[Path]

    def _get_alias_path(self, model_hash: str) -> Path:
        return self.directory / f"{model_hash}.alias"

    @contextlib.contextmanager
    def track_model(self, name: str, model: object) -> Iterator[str | None]:
        """Yield the cache key of `model`, or None with a warning if it has none.

        The user's code may update its own global state as it runs, such as a memo or a counter. That is not an edit,
        so on exit the model's new hash is recorded as an alias of its key.
        """
        initial_hash = _hash_model(name, model)
        if initial_hash is None:
            yield None
            return
        alias_path = self._get_alias_path(initial_hash)
        key = alias_path.read_bytes().hex() if alias_path.exists() else initial_hash
        try:
            yield key
        finally:
            if (final_hash := _hash_model(name, model)) not in (None, initial_hash, key):
                write_atomic(self._get_alias_path(final_hash), bytes.fromhex(key))

    def load_or_run(self, keys: Sequence[str], run_trial: Callable[[], Trial]) -> Trial:
        """Return the trial stored under `keys`, running and storing it first if there is none."""
        path = self.directory / f"{hashlib.sha256(' '.join(keys).encode()).hexdigest()}.trial"
        if path.exists():
            return Trial.from_contents(read_container(path))
        trial = run_trial()
        write_container(path, trial.to_contents(), sources=self.source_paths)
        return trial


def _hash_model(name: str, model: object) -> str | None:
    try:
        return compute_content_hash(model)
    except (TypeError, OSError, PicklingError, RecursionError) as error:
        message = f"resume= cannot detect changes to the model {name!r} ({error}), so its trials are run every time"
        warnings.warn(message, stacklevel=2)
        return None
