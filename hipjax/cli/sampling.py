"""The `sample` command."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import hipjax as hj
from hipjax._utils.paths import OutputPaths, check_output_path
from hipjax.cli import options

if TYPE_CHECKING:
    import numpy as np

_MAX_SAMPLE_COUNT = 100_000
_MAX_NAME_LENGTH = 48  # at four bytes a character, a file name still fits in 255 bytes


def _convert_to_training_type(model: hj.Model, image: np.ndarray) -> np.ndarray:
    """Round a sample to 8 or 16 bits if the model was trained on such integers."""
    from hipjax.data.files import round_to_dtype

    low, high, step = model.units.low, model.units.high, model.units.step
    if low < 0 or high > 65535 or step < 1:
        return image
    return round_to_dtype(image, "uint8" if high < 256 else "uint16")


def sample(
    model: options.ModelFile,
    output: Annotated[Path, options.make_output_option("A directory for the images.")],
    count: Annotated[int, typer.Option(min=1, max=_MAX_SAMPLE_COUNT, help="How many images.")] = 4,
    size: Annotated[tuple[int, int], typer.Option(help="Rows and columns.")] = (256, 256),
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
) -> None:
    """Write synthetic images drawn from a density, or from each density of a classifier."""
    import jax
    import numpy as np

    from hipjax.data.arrays import get_channel_count
    from hipjax.data.files import make_writable_name
    from hipjax.data.limits import check_size

    check_output_path(output, overwrite, model)
    check_size(*size)
    trained = hj.load(model)
    trained = getattr(trained, "model_", trained)
    if not isinstance(trained, hj.Model) and not hasattr(trained, "get_densities"):
        raise ValueError(f"{model} holds a {type(trained).__name__}, which has no density to sample")
    outputs = OutputPaths([model], overwrite)
    for name, density in ({"": trained} if isinstance(trained, hj.Model) else trained.get_densities()).items():
        for index, key in enumerate(jax.random.split(jax.random.key(seed), count)):
            image = _convert_to_training_type(density, np.asarray(density.sample(key, size)))
            stem = re.sub(r"\W+", "-", f"synthetic {name[:_MAX_NAME_LENGTH]} {index}")
            # Class names that differ only in punctuation give the same stem.
            path = outputs.claim_unique(output / make_writable_name(stem, image.dtype, get_channel_count(image)))
            hj.write_image(path, image, sources=[model])
            print(path, flush=True)
