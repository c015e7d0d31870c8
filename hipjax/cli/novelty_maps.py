"""The files and columns that `hipjax score --novelty-maps` adds."""

import io
from pathlib import Path

import numpy as np

from hipjax._utils.paths import OutputPaths, write_atomic
from hipjax.data.files import write_image
from hipjax.model.model import Model
from hipjax.model.novelty import DEFAULT_THRESHOLD

NOVELTY_COLUMNS = ["novelty_max", "novelty_share", "novelty_map"]
_SUFFIX = "-novelty"


def is_novelty_output(path: Path, output_directory: Path) -> bool:
    return _SUFFIX in path.stem and path.parent.resolve() == output_directory.resolve()


def write_novelty_map(
    model: Model, output_directory: Path, outputs: OutputPaths, source: Path, image: np.ndarray
) -> dict[str, object]:
    """Write an image's map and its overlay, and return its `NOVELTY_COLUMNS`."""
    from hipjax.evaluation.figures.images import plot_novelty

    novelty = model.compute_novelty_map(image)
    map_path = outputs.claim_unique(output_directory / f"{source.stem}{_SUFFIX}.tif")
    write_image(map_path, novelty, [source])
    plot_novelty(model, image, novelty=novelty).savefig(overlay := io.BytesIO(), format="png", dpi=128)
    write_atomic(outputs.claim_unique(map_path.with_suffix(".png")), overlay.getvalue(), [source])
    values = float(novelty.max()), float(np.mean(novelty > DEFAULT_THRESHOLD)), map_path.name
    return dict(zip(NOVELTY_COLUMNS, values, strict=True))
