"""The one file container: a kind, JSON settings and named arrays, in safetensors. See docs/formats.md."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from hipjax._utils.paths import PathLike, write_atomic

FORMAT_VERSION = 1


class Contents(NamedTuple):
    """What a container file holds. `settings` is any JSON object."""

    kind: str
    settings: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def compute_digest(self) -> str:
        """The SHA-256 of the kind, the settings and the arrays."""
        layout = {name: [array.dtype.name, array.shape] for name, array in self.arrays.items()}
        settings = json.loads(json.dumps(self.settings))  # numeric keys sort differently once they are stored as text
        digest = hashlib.sha256(json.dumps([self.kind, settings, layout], sort_keys=True).encode())
        for name in sorted(self.arrays):
            digest.update(self.arrays[name].tobytes())
        return digest.hexdigest()

    def add_parts(self, parts: Mapping[str, Contents]) -> Contents:
        """A copy with `parts` nested inside; `get_part` extracts them."""
        nested = {name: {"kind": part.kind, "settings": part.settings} for name, part in parts.items()}
        arrays = {f"{name}/{key}": array for name, part in parts.items() for key, array in part.arrays.items()}
        return Contents(self.kind, self.settings | {"parts": nested}, self.arrays | arrays)

    def get_part(self, name: str) -> Contents:
        """The contents that `add_parts` nested under `name`."""
        prefix = f"{name}/"
        arrays = {key.removeprefix(prefix): array for key, array in self.arrays.items() if key.startswith(prefix)}
        return Contents(**self.settings["parts"][name], arrays=arrays)

    def digest(self) -> str:
        return self.compute_digest()


def write_container(path: PathLike, contents: Contents, sources: Iterable[PathLike] = ()) -> None:
    """Write `contents` atomically, no more readable than the files in `sources`."""
    metadata = {
        "format": "hipjax",
        "version": str(FORMAT_VERSION),
        "kind": contents.kind,
        "settings": json.dumps(contents.settings),
        "sha256": contents.compute_digest(),
    }
    # safetensors would scramble an array that is not C-contiguous.
    arrays = {name: np.asarray(array, order="C") for name, array in contents.arrays.items()}
    write_atomic(path, safetensors.numpy.save(arrays, metadata), sources)


def read_container(path: PathLike) -> Contents:
    """Read a container. Raises `ValueError` if the file is damaged, foreign or of a newer version."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"{path}: no such file")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            is_hipjax = metadata.get("format") == "hipjax"
            arrays = {name: file.get_tensor(name) for name in file.keys()} if is_hipjax else {}  # noqa: SIM118
        version = int(metadata["version"])
        if version <= FORMAT_VERSION:
            contents = Contents(metadata["kind"], json.loads(metadata["settings"]), arrays)
            is_intact = is_hipjax and version > 0 and contents.compute_digest() == metadata["sha256"]
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or is not a hipjax file ({error})") from error
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}, newer than {FORMAT_VERSION}: upgrade hipjax")
    if not is_intact:
        raise ValueError(f"{path} is damaged: its checksum does not match")
    return contents
