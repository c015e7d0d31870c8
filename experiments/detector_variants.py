"""Variants of the dense pyramid network that the papers suggest, and the use of a breast's other view."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

import hipjax as hj
from hipjax.detection.backbones.pyramid import Pyramid
from hipjax.detection.breast import compute_breast_mask

_DISTANCE_TOLERANCE = 12.0  # millimetres, between a mass's distances from the nipple in the two views
_OTHER_VIEW_WEIGHT = 1.0


@dataclasses.dataclass(frozen=True)
class CoarseToFine(Pyramid):
    """No level receives the finer level's hidden units, so only the head passes them on, from coarse to fine."""

    def compute_features(self, weights, tiles, key):
        disconnected = {name: 0 * values if "reduce" in name else values for name, values in weights.items()}
        return super().compute_features(disconnected, tiles, key)


@dataclasses.dataclass(frozen=True)
class FineToCoarse(Pyramid):
    """The head reads the coarsest level alone, and only enlarges it."""

    def compute_features(self, weights, tiles, key):
        *finer, coarsest = super().compute_features(weights, tiles, key)
        return [*map(jnp.zeros_like, finer), coarsest]


@dataclasses.dataclass(frozen=True)
class WithHIPInputs(Pyramid):
    """The first level also receives a density's label posteriors, and its log-density as a map of novelty."""

    model: hj.Model | None = None

    def compute_inputs(self, tiles):
        def describe(tile):
            posteriors = self.model.posterior(tile)[1]  # at 4 pixels a node, like the first level
            density = self.model.log_prob_map(tile)[::4, ::4, None]
            return jnp.concatenate([*posteriors.values(), jnp.arcsinh(density - 3)], -1)

        first, *others = super().compute_inputs(tiles)
        return [jnp.concatenate([first, jax.vmap(describe)(tiles.astype("float32")).astype(first.dtype)], -1), *others]


def measure_nipple_distances(film, points, spacing):
    """Millimetres from the nipple, taken as the point of the breast furthest from the chest wall's edge."""
    mask = compute_breast_mask(film)
    is_left = mask[:, : mask.shape[1] // 2].sum() > mask[:, mask.shape[1] // 2 :].sum()
    tissue = np.argwhere(mask)
    tissue = tissue[(tissue[:, 0] > len(mask) / 6) & (tissue[:, 0] < len(mask) * 11 / 12)]  # not the axilla or a border
    depth = tissue[:, 1] * (1 if is_left else -1)
    return np.hypot(*(points - tissue[depth >= depth.max() - 3].mean(0)).T) * spacing


def add_other_view(marks, films, spacing):
    """Raise each mark's log-odds by the best probability at a like distance from the nipple in the other view."""
    breasts = [path.stem.rsplit("_", 1)[0] for path in films.images.paths]
    marks = marks.assign(breast=np.array(breasts)[marks.film], distance=0.0)
    for index, rows in marks.groupby("film"):
        points = rows[["row", "col"]].to_numpy()
        marks.loc[rows.index, "distance"] = measure_nipple_distances(films.images[int(index)], points, spacing)
    pairs = marks.reset_index().merge(marks, on="breast", suffixes=("", "_other")).query("film != film_other")
    closeness = np.exp(-np.square((pairs.distance - pairs.distance_other) / _DISTANCE_TOLERANCE) / 2)
    support = (closeness * pairs.probability_other).groupby(pairs["index"]).max().reindex(marks.index)
    return marks.assign(score=marks.score + _OTHER_VIEW_WEIGHT * support.fillna(support.mean()))
