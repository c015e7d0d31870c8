"""The rows of `hipjax score`, in batches of bounded size. A file that fails gets a row with its error."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float

from hipjax._utils.progress import make_progress_bar
from hipjax.classification.predictor import Predictor, resolve_predictor
from hipjax.cli.novelty_maps import NOVELTY_COLUMNS
from hipjax.data.images import ImageFiles, check_item, read_ahead, resolve_spacings
from hipjax.model.model import Model
from hipjax.model.scoring import score

_BATCH_PIXEL_COUNT, _BATCH_ROW_COUNT = 2**24, 1024
_DENSITY_COLUMNS = ["log_prob", "nats_per_pixel"]

type Centres = Float[np.ndarray, "images 2"]  # NaN where none is given


def _read_image_or_error(files: ImageFiles, channels: int, index: int) -> np.ndarray | str:
    try:
        return check_item(files, index, channels)
    except (ValueError, OSError) as error:
        return str(error)


def _score_images(
    trained: Model | Predictor, files: ImageFiles, images: list[np.ndarray], centres: Centres
) -> pd.DataFrame:
    if not isinstance(trained, Model):
        return trained.assess(images, centres=centres, spacing=resolve_spacings(files))
    shapes = np.array([image.shape[:2] for image in images])
    log_probs = score(trained, images, centres=np.where(np.isnan(centres), (shapes - 1) / 2, centres), progress=False)
    return pd.DataFrame(dict(zip(_DENSITY_COLUMNS, [log_probs, log_probs / shapes.prod(1)], strict=True)))


def _score_batch(
    trained: Model | Predictor, files: ImageFiles, images: dict[int, np.ndarray], centres: Centres
) -> pd.DataFrame:
    """Return a row for each index in `images`. A batch that fails is bisected down to the images at fault."""
    indices = list(images)
    try:
        return _score_images(trained, files[indices], list(images.values()), centres[indices]).set_axis(indices)
    except (ValueError, OSError) as error:
        if len(indices) == 1:
            return pd.DataFrame({"error": str(error)}, indices)
    halves = indices[: len(indices) // 2], indices[len(indices) // 2 :]
    return pd.concat(_score_batch(trained, files, {index: images[index] for index in half}, centres) for half in halves)


def generate_score_tables(
    trained: Model | Predictor,
    files: ImageFiles,
    centres: Centres,
    write_map: Callable[[Path, np.ndarray], dict[str, object]] | None = None,
) -> Iterator[pd.DataFrame]:
    """Yield consecutive parts of a table with one row per file: its path, its results, and its error if any."""
    if isinstance(trained, Model):
        columns, channels = _DENSITY_COLUMNS + NOVELTY_COLUMNS * bool(write_map), trained.graph.channels
    else:
        columns, channels = resolve_predictor(trained).get_assessment_columns(), 1
    images: dict[int, np.ndarray] = {}
    errors: dict[int, str] = {}
    pixel_count = 0
    results = read_ahead(functools.partial(_read_image_or_error, files, channels), len(files))
    for index, result in enumerate(make_progress_bar(results, "scoring", "image", True, like=files)):
        if isinstance(result, str):
            errors[index] = result
        else:
            images[index], pixel_count = result, pixel_count + result.size
        if (
            index == len(files) - 1
            or pixel_count >= _BATCH_PIXEL_COUNT
            or len(images) + len(errors) >= _BATCH_ROW_COUNT
        ):
            parts = [_score_batch(trained, files, images, centres)] if images else []
            if parts and write_map:
                scored = parts[0].reindex(columns=["error"]).error.isna()
                maps = {row: write_map(files.paths[row], images[row]) for row in scored.index[scored]}
                parts[0] = parts[0].join(pd.DataFrame.from_dict(maps, orient="index"))
            parts += [pd.DataFrame({"error": errors})] if errors else []
            table = pd.concat(parts).sort_index().reindex(columns=["path", *columns, "error"])
            yield table.assign(path=[str(files.paths[row]) for row in table.index])
            images, errors, pixel_count = {}, {}, 0
