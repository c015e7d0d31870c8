"""Scoring and EM speed against dynamax and scikit-learn, per region of 5,461 nodes, in one run."""

import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
from common import measure_milliseconds, parse_arguments, read_regions, record_rows
from sklearn.mixture import GaussianMixture

import hipjax as hj
from hipjax.learning import steps
from hipjax.learning.training_set import TrainingSet

NODES = 5461


def ours(graph, images):
    """Like the peers below: for each task, a call and the regions that it does."""
    model, _ = hj.fit(graph, images, max_iterations=2, progress=False)
    data = TrainingSet(graph, images)
    state = steps.evaluate(graph, model.parameters, data)
    calls = {"score": lambda: hj.score(model, images, progress=False), "em": lambda: steps.step(state, data)}
    if jax.default_backend() != "cpu":
        stack, function = jnp.asarray(np.stack(images)), jax.jit(jax.vmap(hj.Model.log_prob, (None, 0)))
        calls["score_on_device"] = lambda: function(model, stack)
    return {task: (call, len(images)) for task, call in calls.items()}


def dynamax(count):
    """Both ways of batching: `vmap` is what its `fit_em` does, and `lax.map` suits a CPU's cache better."""
    from dynamax.hidden_markov_model import LinearRegressionHMM

    hmm = LinearRegressionHMM(64, 12, 13)
    parameters, properties = hmm.initialize(jax.random.key(0))
    rng = np.random.default_rng(0)
    batch = tuple(jnp.asarray(rng.normal(size=(count, NODES, size)), jnp.float32) for size in (13, 12))
    mappings = {"vmap": lambda function, batch: jax.vmap(function)(batch), "lax.map": jax.lax.map}
    for name, over in mappings.items():
        if name == "lax.map" and jax.default_backend() != "cpu":
            continue

        @jax.jit
        def score(parameters, batch, over=over):
            return over(lambda pair: hmm.marginal_log_prob(parameters, *pair), batch)

        @jax.jit
        def step(parameters, batch, over=over):
            statistics, _ = over(lambda pair: hmm.e_step(parameters, *pair), batch)
            return hmm.m_step(parameters, properties, statistics, hmm.initialize_m_step_state(parameters, properties))

        calls = {"score": score, "em": step}
        yield f"dynamax, {name}", {task: (lambda f=f: f(parameters, batch), count) for task, f in calls.items()}


def gaussian_mixture(count=4):
    """64 full Gaussians over [g; f], with no tree at all."""
    points = np.random.default_rng(0).normal(size=(count * NODES, 25)).astype(np.float32)
    mixture = GaussianMixture(64, init_params="random", max_iter=5, tol=0, random_state=0).fit(points)
    # `fit` ends with one more E-step, which is counted here as a whole iteration, in the peer's favour.
    passes = (mixture.max_iter + 1) * count
    return {"score": (lambda: mixture.score_samples(points), count), "em": (lambda: mixture.fit(points), passes)}


def main():
    options = parse_arguments(__doc__, regions=36, rounds=9, graphs=["paper_mass", "hip", "hmt"])
    real = list(read_regions(options.data, "mias-mass").images[: options.regions])
    images = [real[index % len(real)] for index in range(options.regions)]
    square = jnp.ones((2048, 2048))
    entrants = {"matmul": {"product": (lambda: jnp.matmul(square, square, precision="highest"), 1)}}
    entrants |= {name: ours(hj.graphs.PRESETS[name](), images) for name in options.graphs}
    if importlib.util.find_spec("dynamax"):
        entrants |= dynamax(options.regions)
    results = measure_milliseconds(entrants | {"GaussianMixture": gaussian_mixture()}, options.rounds)
    rate = 2 * 2048**3 / results.pop("matmul")["product"] / 1e6
    rows, reference = [], results[options.graphs[0]]
    for name, times in results.items():
        rows.append({"model": name} | {f"{task}_ms": value for task, value in times.items()})
        rows[-1] |= {f"{task}_ratio": times[task] / reference[task] for task in ("score", "em")}
        record_rows(rows, options.output / "speed.csv")
    # 0.28 GFLOP is the likelihood's nominal arithmetic for one region at the paper's sizes.
    share = 0.28e3 / results["paper_mass"]["score"] / rate
    print(f"paper_mass scores at {share:.0%} of the matrix-product rate of {rate:.0f} GFLOP/s")


if __name__ == "__main__":
    main()
