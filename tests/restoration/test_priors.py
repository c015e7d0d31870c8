"""`sample_parameters`, on an image that is drawn from a synthetic model with known parameters."""

import functools

import jax
import numpy as np
import numpyro
import optax
import pytest
from numpyro import distributions, handlers, infer

import hipjax as hj
from tests.variants import random_model

pytestmark = pytest.mark.xdist_group("numpyro")

TEMPLATE = random_model(hj.graphs.single_label(2, transform=hj.Packet("haar", depth=1), context=None))
PROBABILITIES, MEANS = np.array([0.8, 0.2]), np.array([[0.5, -0.5, 0.0, 1.0], [-1.0, 1.0, 2.0, -2.0]])
PRIOR = {"*/log_tables/a": distributions.Normal(0, 2), "0/emission/mean": distributions.Normal(0, 2)}
INITIAL = infer.init_to_value(
    values={"hip/0/log_tables/a": 0 * TEMPLATE.parameters[0].log_tables["a"], "hip/0/emission/mean": MEANS / 2}
)


@functools.cache
def draw_image():
    log_table = np.log(PROBABILITIES).reshape(TEMPLATE.parameters[0].log_tables["a"].shape)
    truth = hj.replace_parameters(TEMPLATE, {"0/log_tables/a": log_table, "0/emission/mean": MEANS})
    return truth.sample(jax.random.key(0), (48, 48))


def bayesian_model(image):
    numpyro.sample("image", hj.HIPDistribution(hj.sample_parameters("hip", TEMPLATE, PRIOR), image.shape), obs=image)


def assert_truth_is_recovered(samples):
    probabilities = jax.nn.softmax(samples["hip/0/log_tables/a"]).reshape(-1, 2)
    for draws, expected, max_std in [
        (probabilities, PROBABILITIES, 0.04),
        (samples["hip/0/emission/mean"], MEANS, 0.2),
    ]:
        assert draws.std(0).max() < max_std
        assert (np.abs(draws.mean(0) - expected) < 4 * draws.std(0)).all()


def test_svi_recovers_parameters():
    guide = infer.autoguide.AutoNormal(bayesian_model, init_loc_fn=INITIAL)
    svi = infer.SVI(bayesian_model, guide, optax.adam(optax.cosine_decay_schedule(0.1, 400)), infer.Trace_ELBO())
    result = svi.run(jax.random.key(1), 400, draw_image(), progress_bar=False)
    assert_truth_is_recovered(guide.sample_posterior(jax.random.key(2), result.params, sample_shape=(200,)))


def test_nuts_recovers_parameters():
    kernel = infer.NUTS(bayesian_model, init_strategy=INITIAL, max_tree_depth=4)
    mcmc = infer.MCMC(kernel, num_warmup=60, num_samples=60, progress_bar=False)
    mcmc.run(jax.random.key(1), draw_image())
    assert_truth_is_recovered(mcmc.get_samples())


def trace_sites(prior):
    trace = handlers.trace(handlers.seed(hj.sample_parameters, 0)).get_trace("hip", TEMPLATE, prior)
    return {name.removeprefix("hip/0/"): site["value"] for name, site in trace.items()}


def test_each_form_of_prior_selects_its_sites():
    zero, one = distributions.Delta(0.0), distributions.Delta(1.0)
    assert len(trace_sites(zero)) == len(hj.get_parameters(TEMPLATE))
    assert list(trace_sites(lambda name, shape: one if shape == (2, 4) else None)) == ["emission/mean"]
    sites = trace_sites({"*/mean": one, "*/emission/*": zero})
    assert {name: float(value.max()) for name, value in sites.items()} == {
        "emission/mean": 1,
        "emission/whitening": 0,
        "emission/log_scales": 0,
    }


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"means": distributions.Normal()}, "matches no parameter"),
        ({"*/mean": distributions.Normal(np.zeros(3))}, "does not broadcast to"),
        ({"*/mean": distributions.Normal(np.zeros(3)).to_event()}, "does not broadcast to"),
    ],
)
def test_invalid_prior_is_rejected(prior, message):
    with pytest.raises(ValueError, match=message):
        trace_sites(prior)
