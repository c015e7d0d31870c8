"""The most regions a second that the host can feed an accelerator, measured without one.

Chunks have an accelerator's size, and each compiled program runs once and then returns its first result at no cost.
Transfers are not included, so the figures are upper bounds.
"""

import functools
from unittest import mock

from common import measure_seconds, parse_arguments, read_regions, record_rows

import hipjax as hj
from hipjax._utils.numerics import compile_kernel
from hipjax.learning import pooling, statistics, steps, training_set
from hipjax.model import scoring
from hipjax.model.batching import chunks


@functools.cache
def memoise_kernel(kernel):
    results = {}

    def call(graph, *arguments):
        if graph not in results:
            results[graph] = compile_kernel(kernel)(graph, *arguments)
        return results[graph]

    return call


def measure_rates(graph, images):
    model, _ = hj.fit(graph, images, max_iterations=1, tolerance=0)
    data = training_set.TrainingSet(graph, images)
    state = steps.evaluate(graph, model.parameters, data)
    fit_seconds = measure_seconds(lambda: hj.fit(graph, images, max_iterations=1, tolerance=0)[0])
    return {
        "score_per_second": len(images) / measure_seconds(lambda: hj.score(model, images), 15),
        "em_per_second": len(images) / measure_seconds(lambda: steps.step(state, data), 15),
        "m_step_ms": 1e3 * measure_seconds(lambda: steps.maximise(graph, state.statistics, model.parameters), 15),
        "fit_seconds": fit_seconds,
    }


options, rows = parse_arguments(__doc__, chunks=16, graphs=["paper_mass", "hip"]), []
for module in (chunks, pooling, scoring, statistics):
    mock.patch.object(module, "compile_kernel", memoise_kernel).start()
for module in (chunks, pooling):
    mock.patch.object(module, "has_accelerator", lambda: True).start()
mock.patch.object(training_set, "_CHUNK_CACHE_RATIO", 2**10).start()  # the chunks share one forest
images = list(read_regions(options.data, "mias-mass").images[:64]) * options.chunks
for name in options.graphs:
    rows.append({"model": name} | measure_rates(hj.graphs.PRESETS[name](), images))
    record_rows(rows, options.output / "host-limit.csv")
