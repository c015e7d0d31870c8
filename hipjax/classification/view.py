"""The part of an image that a classifier reads: its spacing, window and grey normalisation."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self, override

import numpy as np
from jaxtyping import Real

from hipjax.classification.candidates import Candidate, Candidates
from hipjax.classification.geometry import Geometry, Shape, make_shape
from hipjax.classification.resampling import compute_zoom
from hipjax.data.images import compute_window_indices, load_images

Region = Real[np.ndarray, "rows cols"]

NORMALISATIONS = ("standardise", "none")
MIN_WINDOW_SIDE, MAX_WINDOW_PIXELS = 8, 2048**2

_MAX_CENTRED_OFFSET = 1 / 16  # from the middle, as a fraction of a side
_SIGNIFICANT_ZOOM, _RESAMPLED_SHARE = 0.1, 0.1
_DETAIL_SAMPLE_COUNT = 128
_MIN_TILE_SIDE = 4


@dataclasses.dataclass(frozen=True)
class View(abc.ABC):
    """How images become regions."""

    spacing: float | None  # millimetres per pixel
    window: Shape  # the training images' median size
    normalisation: str
    geometry: Geometry

    default_normalisation: ClassVar[str]

    def __post_init__(self) -> None:
        if self.normalisation not in NORMALISATIONS:
            raise ValueError(f"normalisation must be one of {NORMALISATIONS}, got {self.normalisation!r}")

    @classmethod
    def fit(
        cls, candidates: Candidates, spacing: float | None, normalisation: str | None, initial: View | None
    ) -> Self:
        """Measure the training images. `spacing` defaults to their median.

        The spacing, window and normalisation of an `initial` view are kept if both spacings are known. Otherwise the
        scales cannot be matched, and the regions are assumed to show the same field of view.
        """
        has_spacing = ~np.isnan(candidates.spacings[:, 0])
        if spacing is None and has_spacing.any():
            spacing = float(np.nanquantile(candidates.spacings, 0.5, method="higher"))
        window = None
        if initial and initial.spacing and spacing:
            spacing, window, normalisation = initial.spacing, initial.window, initial.normalisation
        zooms = compute_zoom(candidates.spacings, spacing)
        source_shapes = np.array([image.shape for image in load_images(candidates.images)])
        shapes = np.maximum(source_shapes * zooms, 1)
        window = window or make_shape(np.quantile(shapes, 0.5, axis=0, method="lower"))
        offsets = np.abs(candidates.centres - source_shapes // 2) / source_shapes
        trusted_shapes = shapes[has_spacing] if has_spacing.any() else shapes
        geometry = Geometry(
            make_shape(trusted_shapes.min(0)),
            make_shape(trusted_shapes.max(0)),
            needs_centres=bool((offsets > _MAX_CENTRED_OFFSET).any(1).mean() > 0.5),
            needs_spacing=bool((np.abs(np.log(zooms)) > _SIGNIFICANT_ZOOM).any(1).mean() > _RESAMPLED_SHARE),
        )
        view = cls(spacing and float(spacing), window, normalisation or cls.default_normalisation, geometry)
        sample = candidates.select(np.s_[:_DETAIL_SAMPLE_COUNT])
        regions = (view.cut_region(sample.read(position, spacing)) for position in range(len(sample)))
        return dataclasses.replace(view, geometry=geometry.with_detail_moments(regions))

    @abc.abstractmethod
    def uses_window(self, candidate: Candidate) -> bool:
        """Return whether the region is the window about the centre, as opposed to the whole image."""

    @abc.abstractmethod
    def check_for_scores(self, candidate: Candidate) -> None:
        """Raise `ValueError` if the candidate's uncalibrated scores or novelty would be misleading."""

    @abc.abstractmethod
    def may_have_other_resolution(self, candidate: Candidate) -> bool:
        """Return whether a candidate of unknown spacing shows signs of another resolution."""

    @abc.abstractmethod
    def get_tile_shapes(self) -> list[Shape]:
        """Return the shapes at which novelty is calibrated, largest first."""

    def index_region(self, candidate: Candidate) -> tuple[np.ndarray | slice, ...]:
        """Return the index of the candidate's region in its image."""
        if self.uses_window(candidate):
            return compute_window_indices(candidate.image.shape, candidate.centre, self.window)
        return np.s_[:, :]

    def cut_region(self, candidate: Candidate) -> Region:
        return candidate.image[self.index_region(candidate)]

    def normalise(self, region: Region) -> tuple[Region, float]:
        """Return the region on this view's grey scale, and its divisor."""
        if self.normalisation == "none":
            return region, 1.0
        centred = region - region.mean(dtype=float)
        std = centred.std() if region.min() < region.max() else np.inf
        return (centred / std).astype(np.float32), float(std)

    def is_oversized(self, candidate: Candidate) -> bool:
        """Return whether a side exceeds twice the largest training image's, or four times the window's."""
        limit = np.array([min(2 * self.geometry.max_shape[axis], 4 * self.window[axis]) for axis in (0, 1)])
        return bool((candidate.image.shape > np.maximum(limit, self.window)).any())

    def seems_magnified(self, candidate: Candidate) -> bool:
        """Return whether an image is large, centred like a training region, and has atypical detail.

        A centre away from the middle identifies a film, whose size says nothing about its resolution.
        """
        shape = candidate.image.shape
        is_centred = (np.abs(candidate.centre / shape - 0.5) <= _MAX_CENTRED_OFFSET).all()
        if not (is_centred and self.geometry.is_larger(shape)):
            return False
        window = compute_window_indices(shape, candidate.centre, self.window)
        return self.geometry.has_atypical_detail(candidate.image[window])

    def check_spacing(self, candidate: Candidate) -> None:
        """Raise `ValueError` if it is ambiguous how to bring the candidate to the training resolution."""
        if candidate.has_spacing and self.spacing is None:
            raise ValueError(
                f"image {candidate.source_index} has a pixel spacing, but the classifier's is unknown: give its "
                "training images' mm per pixel with set_params(spacing=...), or fit it with spacing= (--spacing)"
            )
        if not candidate.has_spacing and self.geometry.needs_spacing:
            raise ValueError(
                f"image {candidate.source_index} has no pixel spacing, and the training images had to be resampled to "
                f"{self.spacing:g} mm per pixel: pass spacing= (--spacing), or a table with a spacing column"
            )

    def check_required_arguments(self, candidate: Candidate) -> None:
        """Raise `ValueError` if the candidate lacks a spacing or a centre that mattered in training."""
        self.check_spacing(candidate)
        if not candidate.has_centre and self.geometry.needs_centres:
            raise ValueError(
                f"image {candidate.source_index} has no centre, and most training candidates were away from the "
                "middles of their images: pass centres=, or a table with the columns image, row and col"
            )

    def check_for_probabilities(self, candidate: Candidate) -> None:
        """Raise `ValueError` unless the candidate's position and scale are unambiguous."""
        self.check_required_arguments(candidate)
        name, shape = f"image {candidate.source_index}", candidate.image.shape
        if not candidate.has_centre and self.is_oversized(candidate):
            raise ValueError(
                f"{name} has shape {shape}, but the classifier reads regions of {self.window}: pass centres= to choose "
                "the candidate, or spacing= if the resolution differs, or search a whole film with hipjax.detect"
            )
        if not candidate.has_spacing and self.may_have_other_resolution(candidate):
            raise ValueError(
                f"{name} has shape {shape} and no pixel spacing, but the training regions had {self.window}, so its "
                "resolution may differ: give the classifier and the image a spacing= (--spacing)"
            )

    def to_settings(self) -> dict[str, Any]:
        return {
            "spacing": self.spacing,
            "window": self.window,
            "whole": isinstance(self, WholeImageView),
            "normalisation": self.normalisation,
            "geometry": self.geometry.to_settings(),
        }

    @staticmethod
    def from_settings(settings: Mapping[str, Any]) -> View:
        window = make_shape(settings["window"])
        geometry = Geometry.from_settings(settings["geometry"]) if "geometry" in settings else Geometry(window, window)
        view_type = WholeImageView if settings["whole"] else WindowView
        return view_type(settings["spacing"], window, settings["normalisation"], geometry)


class WindowView(View):
    """Cuts the window about each centre, mirrored where it leaves the image."""

    default_normalisation = "standardise"

    def __post_init__(self) -> None:
        super().__post_init__()
        row_count, column_count = self.window
        if min(self.window) < MIN_WINDOW_SIDE or row_count * column_count > MAX_WINDOW_PIXELS:
            raise ValueError(
                f"regions of {row_count} x {column_count} pixels are outside the limits: sides of at least "
                f"{MIN_WINDOW_SIDE}, and at most {MAX_WINDOW_PIXELS:,} pixels; see hipjax.cut_regions and spacing="
            )

    @override
    def uses_window(self, candidate: Candidate) -> bool:
        return True

    @override
    def check_for_scores(self, candidate: Candidate) -> None:
        self.check_for_probabilities(candidate)

    @override
    def may_have_other_resolution(self, candidate: Candidate) -> bool:
        shape, geometry = candidate.image.shape, self.geometry
        if candidate.has_centre:
            return geometry.is_smaller(shape) or self.seems_magnified(candidate)
        return geometry.is_smaller(shape) or geometry.is_larger(shape)

    @override
    def get_tile_shapes(self) -> list[Shape]:
        return [self.window]


class WholeImageView(View):
    """Takes each image whole. From an oversized image with a given centre, it cuts the window."""

    default_normalisation = "none"

    @override
    def uses_window(self, candidate: Candidate) -> bool:
        return candidate.has_centre and self.is_oversized(candidate)

    @override
    def check_for_scores(self, candidate: Candidate) -> None:
        self.check_required_arguments(candidate)

    @override
    def may_have_other_resolution(self, candidate: Candidate) -> bool:
        return self.seems_magnified(candidate)

    @override
    def get_tile_shapes(self) -> list[Shape]:
        halving_count = max(1, (min(self.window) // _MIN_TILE_SIDE).bit_length())
        return [(self.window[0] >> halvings, self.window[1] >> halvings) for halvings in range(halving_count)]
