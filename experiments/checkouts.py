"""Scoring and EM time of this checkout against another, such as a release, measured in alternation.

Each checkout runs in a process of its own, through the public interface only. Usage:

    python experiments/checkouts.py OTHER_CHECKOUT
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

EM_ITERATIONS = 4


def serve(graph_name, side, image_count):
    """Run each task named on standard input, and print its wall time, CPU time and minor page faults."""
    import hipjax as hj

    images = [hj.phantoms.phantom("normal", (side, side), seed) for seed in range(image_count)]
    graph, options = hj.graphs.PRESETS[graph_name](), {"tolerance": 0, "progress": False}
    model, _ = hj.fit(graph, images, max_iterations=1, **options)
    tasks = {
        "score": lambda: hj.score(model, images, progress=False),
        "em": lambda: hj.fit(graph, images, init=model, max_iterations=EM_ITERATIONS, **options),
    }

    def read_counters():
        return np.array([time.perf_counter(), time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_minflt])

    for line in sys.stdin:
        start = read_counters()
        tasks[line.strip()]()
        print(json.dumps((read_counters() - start).tolist()), flush=True)


def measure_in_alternation(workers, task, round_count):
    """Return an array (rounds, workers, counters), without the first round, which compiles."""

    def run_task(worker):
        time.sleep(0.3)  # BLAS threads spin for a while after their work
        print(task, file=worker.stdin, flush=True)
        return json.loads(worker.stdout.readline())

    return np.array([[run_task(worker) for worker in workers] for _ in range(1 + round_count)])[1:]


def start_worker(checkout, *arguments):
    command = [sys.executable, __file__, "--serve", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)


def summarise_ratio(counters):
    """Return the first worker's median time, and its geometric mean ratio to the second's with a 95% interval."""
    log_ratios = np.log(counters[:, 0] / counters[:, 1])
    low, high = np.exp(stats.ttest_1samp(log_ratios[:, 0], 0).confidence_interval())
    ratio, cpu_ratio = np.exp(log_ratios[:, :2].mean(0))
    (seconds, _, faults), (_, _, other_faults) = np.median(counters, axis=0)
    times = {"seconds": seconds, "ratio": ratio, "ratio_low": low, "ratio_high": high, "cpu_ratio": cpu_ratio}
    return times | {"page_faults": faults, "other_page_faults": other_faults}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the directory that holds the other checkout's hipjax/")
    parser.add_argument("--graphs", nargs="+", default=["hip", "paper_mass", "hmt"])
    parser.add_argument("--tasks", nargs="+", default=["score", "em"])
    parser.add_argument("--side", type=int, default=256)
    parser.add_argument("--images", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--output", type=Path, default=Path("results"))
    options, rows = parser.parse_args(), []
    for name in options.graphs:
        arguments = name, options.side, options.images
        with (
            start_worker(Path(__file__).parents[1], *arguments) as this,
            start_worker(options.other, *arguments) as other,
        ):
            for task in options.tasks:
                counters = measure_in_alternation([this, other], task, options.rounds)
                rows.append({"graph": name, "task": task} | summarise_ratio(counters))
    options.output.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(rows).to_csv(options.output / "checkouts.csv", index=False)
    print(pd.DataFrame(rows).round(3).to_string(index=False))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(sys.argv[2], *map(int, sys.argv[3:]))
    else:
        main()
