"""Figures that show images: galleries, evidence maps, novelty maps and marked films."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.patches import Circle
from numpy.typing import ArrayLike
from scipy import ndimage

from hipjax.data.images import (
    ImageLike,
    Spacing,
    check_centres,
    check_image,
    get_image_paths,
    load_images,
    make_sequence,
    resolve_spacings,
)
from hipjax.evaluation.figures.base import Figure, make_panels
from hipjax.model.model import Model
from hipjax.model.novelty import DEFAULT_THRESHOLD

_MAX_DRAWN_SIDE = 1600  # Matplotlib takes a gigabyte to shrink a whole film
_FILM_INCHES = 8
_MIN_FILM_INCHES, _MIN_NOVELTY_INCHES = 0.5, 2.0


class _Explainer(Protocol):
    def evidence_map(
        self, image: ImageLike, centres: ArrayLike | None = ..., spacing: Spacing | None = ...
    ) -> Float[np.ndarray, "rows cols"]: ...


def draw_image(axis: Axes, pixels: np.ndarray, **options: object) -> None:
    """Show an image in pixel coordinates, stretched to its own range unless `options` for `imshow` set one.

    Three channels are shown as RGB, and any other number as their mean.
    """
    row_count, column_count = pixels.shape[:2]
    row_stride, column_stride = (max(1, side // _MAX_DRAWN_SIDE) for side in (row_count, column_count))
    drawn = pixels[::row_stride, ::column_stride].astype(float)
    if drawn.shape[2:] == (3,):
        drawn = (drawn - drawn.min()) / (np.ptp(drawn) or 1)
    elif drawn.ndim == 3:
        drawn = drawn.mean(2)
    options = {"cmap": "gray", "extent": (-0.5, column_count - 0.5, row_count - 0.5, -0.5), **options}
    axis.imshow(drawn, **options)  # type: ignore[arg-type]


def record_sources(figure: Figure, *collections: Sequence[ImageLike]) -> Figure:
    """Add the files among these images to `figure.source_paths`, and return the figure."""
    figure.source_paths = [path for images in collections for path in get_image_paths(images) if path]
    return figure


def gallery(rows: Mapping[str, Iterable[ImageLike]], captions: Mapping[str, Sequence[str]] | None = None) -> Figure:
    """Show named rows of images, each image stretched to its own range.

    Args:
        rows: The arrays or paths of each row, by the row's name.
        captions: For any of those names, a caption for each image.

    Returns:
        The figure.

    Raises:
        ValueError: If there are no images, or more than 1,024 panels.

    Example:
        >>> import hipjax as hj
        >>> len(hj.plots.gallery({"phantoms": hj.phantoms.dataset(2, (16, 16)).images}).axes)
        4
    """
    sequences = {name: make_sequence(images, channels=None) for name, images in rows.items()}
    figure, axes = make_panels(len(rows), max(map(len, sequences.values()), default=0))
    for row_axes, (name, images) in zip(axes, sequences.items(), strict=True):
        row_axes[0].set_ylabel(name)
        for index, pixels in enumerate(load_images(images, channels=None) if images else ()):
            draw_image(row_axes[index], pixels)
            if captions and name in captions:
                row_axes[index].set_title(list(captions[name])[index], fontsize=7)
    return record_sources(figure, *sequences.values()).disable_text_markup()


def panels(images: Mapping[str, ImageLike], title: str = "") -> Figure:
    """Show one row of images under their names.

    Args:
        images: Arrays or paths, by name.
        title: The label of the row.

    Returns:
        The figure.

    Example:
        >>> import hipjax as hj
        >>> hj.plots.panels({"mass": hj.phantoms.phantom("mass", (16, 16))}).axes[0].get_title()
        'mass'
    """
    return gallery({title: list(images.values())}, {title: list(images)})


def evidence(
    classifier: _Explainer,
    images: Iterable[ImageLike],
    centres: ArrayLike | None = None,
    spacing: Spacing | None = None,
) -> Figure:
    """Show regions above their evidence maps, on one colour scale: red favours the finding, and blue opposes it.

    Args:
        classifier: A fitted classifier.
        images: Arrays or paths.
        centres: Each candidate's (row, column).
        spacing: Millimetres per pixel, for images whose data set or file has none.

    Returns:
        The figure.

    Example:
        >>> import hipjax as hj
        >>> data = hj.phantoms.dataset(4, (16, 16))
        >>> graph = hj.graphs.hmt(transform=hj.Packet("haar", depth=1))
        >>> classifier = hj.HIPClassifier(graph, "likelihood_ratio", max_iterations=1).fit(data.images, data.labels)
        >>> len(hj.plots.evidence(classifier, data.images[:2]).axes)
        4
    """
    images = make_sequence(images)
    figure, axes = make_panels(2, len(images))
    checked_centres, spacings = check_centres(centres, len(images)), resolve_spacings(images, spacing)
    maps = []
    for index, pixels in enumerate(load_images(images)):
        draw_image(axes[0, index], pixels)
        centre = None if checked_centres is None else checked_centres[index]
        maps.append(classifier.evidence_map(pixels, centres=centre, spacing=spacings[[index]]))
    limit = max(np.percentile(np.abs(values), 99.5) for values in maps)
    for axis, values in zip(axes[1], maps, strict=True):
        draw_image(axis, values, cmap="RdBu_r", vmin=-limit, vmax=limit)
        axis.set_title(f"total {values.sum():+.1f}", fontsize=8)
    return record_sources(figure, images)


def plot_novelty(
    model: Model, image: ImageLike, threshold: float = DEFAULT_THRESHOLD, novelty: ArrayLike | None = None
) -> Figure:
    """Show an image with its unfamiliar pixels coloured, and a scale of their novelty.

    Args:
        model: A density.
        image: An array or a path.
        threshold: The least novelty to colour. A share `10^−threshold` of the training pixels exceeds it.
        novelty: `model.compute_novelty_map(image)`, if it is at hand.

    Returns:
        The figure.

    Example:
        >>> import hipjax as hj
        >>> images = np.random.default_rng(0).normal(size=(4, 32, 32))
        >>> model, _ = hj.fit(hj.Graph(hj.Packet("haar", depth=1)), images)
        >>> len(hj.plots.plot_novelty(model, images[0]).axes[0].images)
        2
    """
    if not 0 < threshold < np.inf:
        raise ValueError(f"threshold must be a finite number > 0, got {threshold!r}")
    pixels = check_image(image, channels=model.graph.channels)
    values = model.compute_novelty_map(pixels) if novelty is None else np.asarray(novelty)
    height, width = np.maximum(_FILM_INCHES * np.array(values.shape) / max(values.shape), _MIN_NOVELTY_INCHES)
    figure = Figure((width + 1, height), layout="constrained")
    axis = figure.add_subplot(xticks=[], yticks=[])
    draw_image(axis, pixels)
    # A film is drawn at every few pixels, which would skip a thin scratch.
    values = ndimage.maximum_filter(values, [max(1, side // _MAX_DRAWN_SIDE) for side in values.shape])
    scale = LogNorm(threshold, 10 * threshold)
    draw_image(axis, np.where(values >= threshold, values, np.nan), cmap="autumn_r", norm=scale, alpha=0.6)
    ticks = threshold * np.array([1, 2, 4, 10])
    bar = figure.colorbar(axis.images[-1], label="Novelty", extend="max", ticks=ticks, format="%g", shrink=0.6)
    bar.minorticks_off()
    return record_sources(figure, [image])


def marks(film: ImageLike, table: pd.DataFrame) -> Figure:
    """Show a film with its marks, each labelled with its rank and probability.

    Args:
        film: An array or a path.
        table: The result of `detect` on that film.

    Returns:
        The figure.

    Example:
        >>> import hipjax as hj
        >>> table = pd.DataFrame([{"rank": 1, "row": 32, "col": 32, "radius": 10, "probability": 0.9}])
        >>> hj.plots.marks(hj.phantoms.phantom("mass", (64, 64)), table).axes[0].texts[0].get_text()
        '1: 0.90'
    """
    pixels = check_image(film)
    height, width = np.maximum(_FILM_INCHES * np.array(pixels.shape) / max(pixels.shape), _MIN_FILM_INCHES)
    figure = Figure((width, height))
    axis = figure.add_axes((0, 0, 1, 1), xticks=[], yticks=[])
    draw_image(axis, pixels)
    for mark in table.to_dict("records"):
        colour = "gold" if mark["rank"] == 1 else "deepskyblue"
        axis.add_patch(Circle((mark["col"], mark["row"]), mark["radius"], fill=False, color=colour))
        text = f"{mark['rank']}: {mark['probability']:.2f}"
        axis.text(mark["col"], mark["row"] - mark["radius"], text, color=colour, ha="center", va="bottom", fontsize=9)
    return record_sources(figure, [film])
