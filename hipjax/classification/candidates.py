"""The `images`, `centres` and `spacing` arguments of a classifier, validated and indexed by position."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Real
from numpy.typing import ArrayLike

from hipjax.classification.resampling import compute_zoom, resample_image
from hipjax.data.images import (
    ImageLike,
    check_centres,
    check_item,
    convert_coordinates,
    make_sequence,
    resolve_spacings,
)

type Images = Iterable[ImageLike] | pd.DataFrame
type Centres = ArrayLike | None
type Spacing = ArrayLike | None

_CENTRE_COLUMNS = ["row", "col"]


class Candidate(NamedTuple):
    """One image after resampling to a classifier's spacing."""

    source_index: int  # in the caller's `images`
    source_shape: tuple[int, ...]
    image: Real[np.ndarray, "rows cols"]
    centre: Float[np.ndarray, "2"]  # the image's middle if none was given
    has_centre: bool
    has_spacing: bool


def _resolve_centres(centres: Centres, image_count: int) -> Float[np.ndarray, "images 2"]:
    if centres is None:
        return np.full((image_count, 2), np.nan)
    array = convert_coordinates(centres, _CENTRE_COLUMNS)
    check_centres(np.where(np.isnan(array).all(-1, keepdims=True), 0, array), image_count)
    return array


@dataclasses.dataclass(frozen=True)
class Candidates:
    """A selection of images with their centres and spacings, which are NaN where unknown. Files are read on demand."""

    images: Sequence[ImageLike]
    centres: Float[np.ndarray, "images 2"]
    spacings: Float[np.ndarray, "images 2"]
    indices: Int[np.ndarray, " selected"]

    @classmethod
    def from_arguments(cls, images: Images, centres: Centres = None, spacing: Spacing = None) -> Self:
        """`images` may be a table with the column `image` and, optionally, `row`, `col` and `spacing`."""
        if isinstance(images, pd.DataFrame) and "image" in images:
            if centres is None and set(_CENTRE_COLUMNS) & set(images):
                centres = images.filter(_CENTRE_COLUMNS).astype(float)
            if "spacing" in images:
                column = images["spacing"].to_numpy(float, na_value=np.nan)
                spacing = column if spacing is None else np.where(np.isnan(column), spacing, column)
            images = images["image"]
        sequence = make_sequence(images)
        if not len(sequence):
            raise ValueError("the set of images is empty")
        count = len(sequence)
        return cls(sequence, _resolve_centres(centres, count), resolve_spacings(sequence, spacing), np.arange(count))

    @classmethod
    def from_image(cls, image: ImageLike, centre: Centres = None, spacing: Spacing = None) -> Self:
        return cls.from_arguments([image], None if centre is None else np.reshape(centre, (1, -1)), spacing)

    def __len__(self) -> int:
        return len(self.indices)

    def select(self, key: slice | np.ndarray) -> Self:
        return dataclasses.replace(self, indices=self.indices[key])

    def read(self, position: int, spacing: float | None) -> Candidate:
        """Read one image, and resample it to `spacing`."""
        index = int(self.indices[position])
        source, centre = check_item(self.images, index), self.centres[index]
        if ((centre < -0.5) | (centre > source.shape)).any():
            raise ValueError(
                f"image {index} has shape {source.shape}, so its centre cannot be {tuple(centre.tolist())}"
            )
        has_centre, has_spacing = not np.isnan(centre[0]), not np.isnan(self.spacings[index, 0])
        image = resample_image(source, compute_zoom(self.spacings[index], spacing))
        centre = (centre if has_centre else np.array(source.shape) // 2) * np.divide(image.shape, source.shape)
        return Candidate(index, source.shape, image, centre, has_centre, has_spacing)
