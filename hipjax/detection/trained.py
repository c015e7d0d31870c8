"""A trained heat-map network with all that it needs to mark a film. It imports no scikit-learn."""

import dataclasses
import functools
from typing import Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import special

from hipjax._utils.container import Contents
from hipjax.detection.backbones.pyramid import Pyramid
from hipjax.detection.backbones.resnet import ResNet
from hipjax.detection.backbones.transformer import Transformer
from hipjax.detection.layers import Weights
from hipjax.detection.network import Network
from hipjax.detection.preparation import prepare_film, resolve_film_spacing
from hipjax.detection.quantisation import dequantise_weights, quantise_weights
from hipjax.detection.search import Search, find_peaks

KIND = "lesion-detector"
# Each backbone's class, and the stored keys of its constructor's arguments, in order.
_BACKBONES = {
    Pyramid.kind: (Pyramid, ("patch_size", "widths", "block_counts", "output_level")),
    ResNet.kind: (ResNet, ("widths", "block_counts")),
    Transformer.kind: (Transformer, ("patch_size", "width", "block_count")),
}


@dataclasses.dataclass(frozen=True, eq=False)
class TrainedDetector:
    """What `LesionDetector.fit` produces.

    Args:
        lesion: "mass" or "calcification".
        label: The training findings' label.
        network: The architecture.
        arrays: The weights as stored, which may be quantised.
        search: The spacing, tiles and views.
        film_length: The training films' median longer side in millimetres, assumed for a film with no spacing.
        calibration: The slope and intercept from a peak's score to the log-odds that it lies on a finding.
    """

    lesion: str
    label: object
    network: Network
    arrays: dict[str, np.ndarray]
    search: Search
    film_length: float
    calibration: tuple[float, float] = (1.0, 0.0)

    @functools.cached_property
    def weights(self) -> Weights:
        return jax.device_put(dequantise_weights(self.arrays))

    def quantise(self) -> Self:
        return dataclasses.replace(self, arrays=quantise_weights(self.weights))

    def find_marks(self, film: np.ndarray, spacing: Float[np.ndarray, "2"]) -> pd.DataFrame:
        """`row`, `col`, `radius`, `score`, `probability` and the `spacing` used, best first. `spacing` may be NaN."""
        spacing = resolve_film_spacing(film.shape, spacing, self.film_length)
        prepared = prepare_film(film, spacing, self.search.spacing)
        peaks = np.zeros((0, 4)) if prepared is None else find_peaks(self.network, self.weights, self.search, prepared)
        rows, columns = np.clip(peaks[:, :2].round(), 0, np.subtract(film.shape, 1)).astype(int).T
        scores = self.calibration[0] * peaks[:, 3] + self.calibration[1]
        marks = {"row": rows, "col": columns, "radius": peaks[:, 2].round(1), "score": scores}
        return pd.DataFrame(marks | {"probability": special.expit(scores), "spacing": np.sqrt(spacing.prod())})

    def to_contents(self) -> Contents:
        backbone = self.network.backbone
        arguments = zip(_BACKBONES[backbone.kind][1], dataclasses.astuple(backbone), strict=True)  # type: ignore[call-overload]
        settings = {
            "lesion": self.lesion,
            "label": self.label,
            "backbone": {"kind": backbone.kind, **dict(arguments)},
            "head_width": self.network.head_width,
            "spacing": self.search.spacing,
            "tile_shape": self.search.tile_shape,
            "view_count": self.search.view_count,
            "film_length": self.film_length,
            "calibration": self.calibration,
        }
        return Contents(KIND, settings, self.arrays)

    @classmethod
    def from_contents(cls, contents: Contents) -> Self:
        settings = contents.settings
        family, keys = _BACKBONES[settings["backbone"]["kind"]]
        arguments = [
            tuple(value) if isinstance(value, list) else value for value in map(settings["backbone"].__getitem__, keys)
        ]
        return cls(
            settings["lesion"],
            settings["label"],
            Network(family(*arguments), settings["head_width"]),
            contents.arrays,
            Search(settings["spacing"], tuple(settings["tile_shape"]), settings["view_count"]),
            settings["film_length"],
            tuple(settings["calibration"]),
        )
