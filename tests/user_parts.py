"""An emission, contexts and a transform as a user would write them: in JAX, with public names only."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

import hipjax as hj
from hipjax.model.engine.parameters import LayerParameters
from hipjax.model.units import Units


@dataclasses.dataclass(frozen=True)
class Laplace(hj.Emission):
    """Independent Laplace bands about a regression on the context. It has the required methods only."""

    def initialise_parameters(self, shape, summary, rng):
        return {
            "log_width": np.log(summary.band_std) + np.linspace(-0.7, 0, shape.component_count)[:, None],
            "mean": summary.band_mean,
            "regression": np.zeros((shape.band_count, shape.context_count)),
        }

    def compute_band_terms(self, parameters, g, f):
        location = parameters["mean"] + parameters["regression"] @ f
        return jax.scipy.stats.laplace.logpdf(g, location, jnp.exp(parameters["log_width"]))

    def compute_log_evidence(self, parameters, g, f):
        return self.compute_band_terms(parameters, g, f).sum(-1)

    def sample(self, parameters, key, f, scale, component):
        width = jnp.exp(parameters["log_width"][component])
        return parameters["mean"] + parameters["regression"] @ f + width * jax.random.laplace(key, width.shape)


@dataclasses.dataclass(frozen=True)
class AnySizeLaplace(Laplace):
    def compute_marginal_log_evidence(self, parameters, g, f, present):
        return (self.compute_band_terms(parameters, g, f) * present).sum(-1)


@dataclasses.dataclass(frozen=True)
class Magnitude(hj.Context):
    """A nonlinear context: each branch's value, and its absolute difference from the sample to the left."""

    exponent: float = 1.0

    def count_features(self, branch_count):
        return 2 * branch_count

    def get_radius(self, transform):
        return 1

    def compute_features(self, transform, padded):
        difference = jnp.abs(padded - jnp.roll(padded, 1, -1)) ** self.exponent
        return jnp.concatenate([padded, difference])[..., 1:-1, 1:-1]


@dataclasses.dataclass(frozen=True)
class LearnedPatch(hj.Patch):
    """One hidden unit over a patch."""

    def initialise_parameters(self, features, rng):
        return {"weights": rng.normal(0, 0.1, (1, len(features)))}

    def apply_parameters(self, parameters, features):
        return jnp.tanh(parameters["weights"] @ features)


@dataclasses.dataclass(frozen=True)
class ScaledHaar(hj.Transform):
    """Haar's step with an amplified high-pass band, so that its determinant is not one."""

    depth: int = 2
    gain: float = 1.5

    def split_signal(self, signal):
        return (signal[::2] + signal[1::2]) / 2**0.5, self.gain * (signal[::2] - signal[1::2]) / 2**0.5

    def merge_signal(self, low, high):
        pairs = jnp.stack([low + high / self.gain, low - high / self.gain], axis=1)
        return pairs.reshape(-1, *low.shape[1:]) / 2**0.5

    def compute_log_determinant(self, length):
        return length / 2 * np.log(self.gain)


LABELS = [hj.Label("m", 2, [hj.parent("m")])]
USER_GRAPH = hj.Graph(ScaledHaar(), Magnitude(), LABELS, AnySizeLaplace("m"))
LEARNED_GRAPH = hj.Graph(hj.Packet("haar", depth=2), LearnedPatch(), LABELS, AnySizeLaplace("m"))


def make_untrained_model(graph):
    """A model with each part's starting parameters for white noise, randomly perturbed."""
    rng = np.random.default_rng(0)
    parameters = tuple(
        LayerParameters(
            layer.emission.make_template(layer.shape),
            {label.name: np.zeros(layer.table_shape(label)) for label in layer.tree.labels},
            layer.initialise_context(rng),
        )
        for layer in graph.layers
    )
    parameters = jax.tree.map(lambda x: x + rng.normal(0, 0.2, x.shape), parameters)
    return jax.tree.map(jnp.float32, hj.Model(graph, parameters, Units(100.0, 4.0, 80.0, 120.0, 0.01)))
