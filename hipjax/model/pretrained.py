"""The density that ships in the package. Streams name it by hash, so its file must never change."""

import functools
from pathlib import Path

import jax

from hipjax._utils import container
from hipjax.model.model import Model

_DIRECTORY = Path(__file__).parent / "shipped"


@functools.cache
def load_shipped_density() -> Model:
    """Return a small density of digitised film mammograms, in 12-bit grey levels. docs/codec.md describes it."""
    density, calibration = (container.read_container(_DIRECTORY / f"mammogram{x}.hip") for x in ("", "-novelty"))
    with jax.ensure_compile_time_eval():
        return Model.from_contents(density._replace(arrays=density.arrays | calibration.arrays))
