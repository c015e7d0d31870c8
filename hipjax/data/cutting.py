"""Labelled regions, cut from whole films."""

import dataclasses
import numbers
from collections.abc import Iterable

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from scipy import ndimage

from hipjax.data.dataset import Dataset
from hipjax.data.images import (
    ImageLike,
    SpacedImages,
    Spacing,
    check_image,
    check_item,
    compute_window_indices,
    convert_coordinates,
    get_image_paths,
    make_sequence,
    resolve_spacings,
)

_MAX_SIZE = 4096
_MAX_MASK_LABELS = 8  # a mask with more distinct values is taken to be soft or lossily compressed
_MIN_COMPONENT_SHARE = 0.01  # of the mask's area; smaller components are stray pixels
_SPECK_SIDE_SHARE = 1 / 16  # of the region's side; a cluster of components this small is one finding
_MIN_SPECK_COUNT = 3


def threshold_mask(mask: np.ndarray) -> Bool[np.ndarray, "rows cols"]:
    """The marked pixels of a binary, labelled, soft or lossily compressed mask."""
    is_foreground = mask > mask.min()
    if not is_foreground.any():
        return mask > 0
    is_label_image = mask.dtype.kind != "f" and len(np.unique(mask[is_foreground])) <= _MAX_MASK_LABELS
    return is_foreground if is_label_image else mask > mask.max() / 2


def _compute_mask_centre(mask: np.ndarray, size: int, name: str) -> Float[np.ndarray, "2"]:
    """The centre of mass of a mask that marks one finding."""
    components, component_count = ndimage.label(threshold_mask(mask), np.ones((3, 3)))
    if not component_count:
        raise ValueError(f"the mask of {name} is empty")
    coordinates = np.argwhere(components)
    component_indices = components[tuple(coordinates.T)]
    areas = np.bincount(component_indices)
    centre = coordinates.mean(axis=0)
    has_only_specks = component_count >= _MIN_SPECK_COUNT and areas.max() <= (_SPECK_SIDE_SHARE * size) ** 2
    if has_only_specks and np.abs(coordinates - centre).max() < size / 2:
        return centre
    is_finding = areas >= min(_MIN_COMPONENT_SHARE * areas.sum(), areas.max())
    if is_finding.sum() > 1:
        raise ValueError(
            f"the mask of {name} marks {is_finding.sum()} separate findings; give each its own mask "
            "(see scipy.ndimage.label), and repeat the film"
        )
    return coordinates[is_finding[component_indices]].mean(axis=0)


def _convert_to_centres(centres: ArrayLike | None, boxes: ArrayLike | None) -> Float[np.ndarray, "regions 2"]:
    names = ("row", "col") if boxes is None else ("top", "left", "bottom", "right")
    values = convert_coordinates(centres if boxes is None else boxes, names)  # type: ignore[arg-type]
    if values.shape[1:] != (len(names),):
        raise ValueError(f"each region needs ({', '.join(names)}), but the coordinates have shape {values.shape}")
    if boxes is None:
        return values
    for index in np.flatnonzero((values[:, 2:] <= values[:, :2]).any(axis=1))[:1]:
        raise ValueError(f"region {index} needs ({', '.join(names)}), not {tuple(values[index].tolist())}")
    return (values[:, :2] + values[:, 2:] - 1) / 2


def cut_regions(
    films: Iterable[ImageLike],
    labels: ArrayLike,
    *,
    centres: ArrayLike | None = None,
    boxes: ArrayLike | None = None,
    masks: Iterable[ImageLike] | None = None,
    groups: ArrayLike | None = None,
    size: int = 256,
    spacing: Spacing | None = None,
    channels: int = 1,
) -> Dataset:
    """Cut a square region about each mark, mirrored at the film's edges.

    The films, labels, marks and groups each have one entry per region. Give one of `centres`, `boxes` and `masks`.

    Args:
        films: Arrays or paths. Repeat a film that has several marks.
        labels: Each region's class.
        centres: Each mark's (row, column).
        boxes: Each mark's (top, left, bottom, right), as in a slice.
        masks: Arrays or paths of the film's size. Each marks one finding: one area, or one cluster of specks.
        groups: Each region's patient identifier.
        size: The regions' side, in the films' own pixels.
        spacing: Millimetres per pixel, where DICOM headers do not give it.
        channels: The films' number of channels.

    Returns:
        The regions. Their table has each centre as `film_row` and `film_col`, and each film's path as `film`.

    Raises:
        ValueError: If a mark lies outside its film, or a mask is empty, has another shape or marks several findings.

    Example:
        >>> cut_regions([np.eye(100)], ["mass"], boxes=[(10, 20, 31, 41)], size=32).table[["film_row", "film_col"]]
           film_row  film_col
        0        20        30
    """
    if sum(marks is not None for marks in (centres, boxes, masks)) != 1:
        raise ValueError("give exactly one of centres, boxes and masks")
    if not isinstance(size, numbers.Integral) or not 1 <= size <= _MAX_SIZE:
        raise ValueError(f"size must be an integer from 1 to {_MAX_SIZE}, got {size!r}")
    films = make_sequence(films, channels)
    marks = _convert_to_centres(centres, boxes) if masks is None else make_sequence(masks)
    if len(marks) != len(films):
        raise ValueError(f"there are {len(films)} films but {len(marks)} centres, boxes or masks")
    paths, regions, positions = get_image_paths(films), [], np.zeros((len(films), 2), int)
    for index, path in enumerate(paths):
        if not (index and path and path == paths[index - 1]):
            film = check_item(films, index, channels)
        name, shape = f"region {index}", film.shape[:2]
        if masks is None:
            centre = np.asarray(marks[index])
        else:
            mask = check_image(marks[index], f"the mask of {name}")
            if mask.shape != shape:
                raise ValueError(f"the mask of {name} has shape {mask.shape}, but its film has {shape}")
            centre = _compute_mask_centre(mask, size, name)
        if not ((centre >= -0.5) & (centre < np.array(shape) - 0.5)).all():
            raise ValueError(f"{name} is centred at {tuple(centre.tolist())}, outside its film of shape {shape}")
        positions[index] = np.rint(centre)
        regions.append(film[compute_window_indices(shape, positions[index], (size, size))])
    images = SpacedImages(regions, resolve_spacings(films, spacing))
    origins = tuple(path.absolute() for path in dict.fromkeys(paths) if path)
    data = Dataset(images, np.asarray(labels), None if groups is None else np.asarray(groups), origins=origins)
    film_names = [str(path or "") for path in paths]
    table = data.table.assign(film_row=positions[:, 0], film_col=positions[:, 1], film=film_names)
    return dataclasses.replace(data, table=table)
