"""From a set of films to a trained and calibrated detector."""

import dataclasses
import hashlib
import time
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Float

from hipjax._utils.container import Contents, read_container, write_container
from hipjax._utils.paths import PathLike, add_error_context
from hipjax._utils.progress import make_progress_bar
from hipjax._utils.threads import map_in_threads
from hipjax.classification.calibration import Calibration
from hipjax.data.films import FilmSet, match_marks
from hipjax.data.images import check_item, resolve_spacings
from hipjax.detection.augmentation import MAX_TRAINING_PIXELS, Lesions, TrainingFilms
from hipjax.detection.layers import Weights
from hipjax.detection.network import Network
from hipjax.detection.preparation import prepare_film, resolve_film_spacing
from hipjax.detection.recipes import Recipe
from hipjax.detection.trained import TrainedDetector
from hipjax.detection.training import TrainingState, iterate_training, start_training

_USUAL_FILM_LENGTH = 240.0  # millimetres: the long side of the common 18 x 24 cm format
_CHECKPOINT_KIND = "detector-checkpoint"
_CHECKPOINT_SECONDS = 60


def prepare_training_films(
    films: FilmSet, label: object, spacing: float, progress: bool
) -> tuple[TrainingFilms, float]:
    """The films at `spacing` with their findings of this `label`, and their median length in millimetres."""
    names, boxes, spacings = films.names, films.get_boxes(label), resolve_spacings(films.images)

    def prepare(index: int) -> tuple[np.ndarray, Lesions, float]:
        film = check_item(films.images, index)
        starts, stops = boxes[index][:, :2].clip(0), boxes[index][:, 2:].clip(max=film.shape)
        with add_error_context(names[index]):
            for box in boxes[index][(stops <= starts).any(1)][:1]:
                raise ValueError(f"the box {tuple(box.tolist())} lies outside the film, of shape {film.shape}")
            film_spacing = resolve_film_spacing(film.shape, spacings[index], _USUAL_FILM_LENGTH)
            if (prepared := prepare_film(film, film_spacing, spacing)) is None:
                raise ValueError("no breast was found: the film has no broad region brighter than its background")
        radii = np.sqrt(((stops - starts) * film_spacing).prod(1)) / (2 * spacing)
        lesions = np.c_[prepared.map_from_film((starts + stops - 1) / 2), radii]
        return prepared.pixels.astype(np.float16), lesions, (film_spacing * film.shape).max()

    results, pixel_count = [], 0
    for result in make_progress_bar(map_in_threads(prepare, range(len(films))), "preparing", "film", progress, names):
        results.append(result)
        if (pixel_count := pixel_count + result[0].size) > MAX_TRAINING_PIXELS:
            raise ValueError(f"the training films exceed {MAX_TRAINING_PIXELS:,} pixels at {spacing:g} mm; use fewer")
    pixels, lesions, lengths = zip(*results, strict=True)
    return TrainingFilms(pixels, lesions), float(np.median(lengths))


def _read_checkpoint(path: PathLike, task: str, template: TrainingState) -> TrainingState:
    contents = read_container(path)
    if contents.kind != _CHECKPOINT_KIND or contents.settings["task"] != task:
        raise ValueError(f"{path} is not a checkpoint of these films and settings; remove it or choose another path")
    leaves = [contents.arrays[str(index)] for index in range(len(contents.arrays))]
    return TrainingState(contents.settings["step"], *jax.tree.unflatten(jax.tree.structure(template[1:]), leaves))


def _write_checkpoint(path: PathLike, task: str, state: TrainingState) -> None:
    arrays = {str(index): np.asarray(leaf) for index, leaf in enumerate(jax.tree.leaves(state[1:]))}
    write_container(path, Contents(_CHECKPOINT_KIND, {"task": task, "step": state.step}, arrays))


def train_network(
    network: Network,
    weights: Weights,
    films: TrainingFilms,
    recipe: Recipe,
    seed: int,
    checkpoint: PathLike | None,
    progress: bool,
) -> dict[str, np.ndarray]:
    """The trained weights. With a `checkpoint`, the state is saved there every minute and resumed from."""
    state, task = start_training(weights, recipe.schedule), ""
    if checkpoint is not None:
        digest = hashlib.sha256(repr((network, recipe, seed)).encode())
        for array in (films.pixels, films.lesions, *jax.tree.leaves(weights)):
            digest.update(np.ascontiguousarray(array).data)
        task = digest.hexdigest()
        state = _read_checkpoint(checkpoint, task, state) if Path(checkpoint).exists() else state
    steps = iterate_training(network, state, films, recipe.augmentation, recipe.schedule, seed)
    saved_at, previous_loss = -np.inf, 0.0  # the first step is saved, so that a bad path fails at once
    with make_progress_bar(steps, "training", "step", progress, range(state.step, recipe.schedule.step_count)) as bar:
        for state, loss in bar:
            # Reading the previous step's loss keeps the host one step ahead of the device, and no further.
            if not np.isfinite(previous_loss):
                raise ValueError(f"training diverged at step {state.step - 1}; lower learning_rate")
            bar.set_postfix_str(f"loss {float(previous_loss):.2f}", refresh=False)
            previous_loss = loss
            is_due = time.monotonic() > saved_at + _CHECKPOINT_SECONDS or state.step == recipe.schedule.step_count
            if checkpoint is not None and is_due:
                _write_checkpoint(checkpoint, task, state)
                saved_at = time.monotonic()
    return jax.device_get(state.weights)


def calibrate_detector(detector: TrainedDetector, films: FilmSet, progress: bool) -> TrainedDetector:
    """Fit Platt scaling to the marks on held-out films: whether each lies on a finding, given its score."""
    uncalibrated, spacings = dataclasses.replace(detector, calibration=(1.0, 0.0)), resolve_spacings(films.images)
    scores: list[Float[np.ndarray, " marks"]] = []
    hits = []
    for index, boxes in enumerate(make_progress_bar(films.get_boxes(detector.label), "calibrating", "film", progress)):
        marks = uncalibrated.find_marks(check_item(films.images, index), spacings[index])
        scores.append(marks.score.to_numpy())
        hits.append(match_marks(marks[["row", "col"]].to_numpy(), boxes).any(1))
    if not sum(map(len, scores)):
        raise ValueError("no breast was found on the held-out films, so the detector cannot be calibrated")
    calibration = Calibration.fit(np.outer(np.concatenate(scores), [0, 1]), np.concatenate(hits).astype(int))
    return dataclasses.replace(detector, calibration=(float(calibration.slope), float(np.diff(calibration.offsets)[0])))
