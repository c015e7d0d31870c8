"""Images whose sides are not multiples of the block: normalisation, scoring time and the number of programs."""

import argparse
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy import stats

import hipjax as hj

NOISE_SHAPES = [(8, 8), (33, 33), (99, 99), (4, 256), (1, 1024)]


def measure_noise_excess(shape, rng):
    """Return the bits per pixel that unseen white noise costs beyond its true density, with a 95% interval."""
    training, test = (list(x) for x in rng.normal(size=(2, 400_000 // np.prod(shape), *shape)))
    model, _ = hj.fit(hj.graphs.hip(2, 2, 2), training, max_iterations=10, tolerance=0, progress=False)
    excess = hj.bits_per_pixel(model, test, progress=False) + stats.norm.logpdf(test).mean((1, 2)) / np.log(2)
    return excess.mean(), *stats.ttest_1samp(excess, 0).confidence_interval()


def measure_time_ratio(model, round_count, rng):
    """Return the time to score 99 x 99 regions over that for as many of 128 x 128, with a 95% interval."""
    sets = [list(rng.normal(size=(256, side, side))) for side in (99, 128)]

    def time_scoring(images):
        start = time.perf_counter()
        hj.score(model, images, progress=False)
        return time.perf_counter() - start

    log_ratios = [np.log(np.divide(*map(time_scoring, sets))) for _ in range(1 + round_count)][1:]
    return np.exp([np.mean(log_ratios), *stats.ttest_1samp(log_ratios, 0).confidence_interval()])


def count_programs(model, rng):
    """Return how many programs 100 random sizes compile, scored both together and singly."""
    images, events = [rng.normal(size=rng.integers(1, 300, 2)) for _ in range(100)], []
    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
    hj.score(model, images, progress=False)
    for image in images:
        model.log_prob(image)
    return sum(event.endswith("jaxpr_to_mlir_module_duration") for event in events)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--output", type=Path, default=Path("results"))
    options, rng = parser.parse_args(), np.random.default_rng(0)
    rows = [(f"excess bits per pixel at {shape}", *measure_noise_excess(shape, rng)) for shape in NOISE_SHAPES]
    model, _ = hj.fit(hj.graphs.hip(), rng.normal(size=(4, 256, 256)), max_iterations=1, tolerance=0, progress=False)
    rows.append(("time at 99 x 99 over time at 128 x 128", *measure_time_ratio(model, options.rounds, rng)))
    rows.append(("programs for 100 sizes", count_programs(model, rng), np.nan, np.nan))
    table = pd.DataFrame(rows, columns=["quantity", "value", "low", "high"])
    options.output.mkdir(parents=True, exist_ok=True)
    table.to_csv(options.output / "sizes.csv", index=False)
    print(table.round(4).to_string(index=False))


if __name__ == "__main__":
    main()
