"""Synthetic data and fitted classifiers that the classification tests share."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from scipy import ndimage
from sklearn.utils import estimator_checks

import hipjax as hj
from tests.variants import TINY

TRAIN, TEST = (hj.phantoms.dataset(40, (48, 48), seed=seed) for seed in (0, 1))
RULES = ["posterior", "likelihood_ratio"]
# scikit-learn's remaining checks generate tables of features, which are not images.
DATA_FREE_CHECKS = [
    estimator_checks.check_estimator_cloneable,
    estimator_checks.check_estimator_repr,
    estimator_checks.check_estimator_tags_renamed,
    estimator_checks.check_valid_tag_types,
    estimator_checks.check_no_attributes_set_in_init,
    estimator_checks.check_do_not_raise_errors_in_init_or_set_params,
    estimator_checks.check_parameters_default_constructible,
    estimator_checks.check_get_params_invariance,
    estimator_checks.check_set_params,
    estimator_checks.check_mixin_order,
    estimator_checks.check_estimators_unfitted,
]


@dataclasses.dataclass(frozen=True)
class CentralContrast(hj.Rule):
    """A user's rule, written with public names only: the nearest class mean of the brightness near the centre."""

    radius: int = 4

    def compute_features(self, regions):
        row, col = np.array(regions[0].shape) // 2
        window = np.s_[row - self.radius : row + self.radius, col - self.radius : col + self.radius]
        return np.array([region[window].mean() for region in regions])

    def fit(self, data):
        return {"means": np.array([self.compute_features(regions).mean() for regions in data.split_by_class()])}, None

    def compute_scores(self, parameters, regions):
        return -np.square(self.compute_features(regions)[:, None] - parameters["means"])


@dataclasses.dataclass(frozen=True)
class Logistic(hj.Emission):
    def initialise_parameters(self, shape, summary, rng):
        return {"log_width": np.log(summary.band_std) + rng.normal(size=(shape.component_count, 1))}

    def compute_log_evidence(self, parameters, g, f):
        return jax.scipy.stats.logistic.logpdf(g, 0, jnp.exp(parameters["log_width"])).sum(-1)

    def sample(self, parameters, key, f, scale, component):
        width = jnp.exp(parameters["log_width"][component])
        return width * jax.random.logistic(key, width.shape)


def make_classifier(rule="posterior", **options):
    return hj.HIPClassifier(TINY, rule, **{"max_iterations": 4} | options)


def make_cheap_classifier(**options):
    return make_classifier(CentralContrast(), max_iterations=1, **options)


@functools.cache
def get_fitted(rule="posterior"):
    """Tests must copy the result before they change it."""
    return make_classifier(rule, spacing=0.2).fit(TRAIN.images, TRAIN.labels, groups=TRAIN.groups)


def make_textures(labels, shape=(48, 48), blur_step=0.3, seed=0):
    """Stationary Gaussian textures whose blur width is `0.7 + blur_step * label`."""
    rng = np.random.default_rng(seed)
    return [
        100 + 30 * ndimage.gaussian_filter(rng.normal(size=shape), 0.7 + blur_step * label, mode="wrap")
        for label in labels
    ]


def magnify(images, factor):
    return [ndimage.zoom(image.astype(float), factor, order=1, grid_mode=True, mode="reflect") for image in images]
