"""The first `fit` and `score` of `hip()` in a new process with no compilation cache, against another checkout.

Usage: python experiments/first_calls.py OTHER_CHECKOUT
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROUND_COUNT = 3
SHAPES = (256, 256), (250, 243)
PROGRAM = """
import time, jax, hipjax as hj
images = [hj.phantoms.phantom("normal", {shape}, seed) for seed in range(16)]
jax.numpy.zeros(1).block_until_ready()
start_time = time.perf_counter()
result = {call}
print(time.perf_counter() - start_time)
{finish}
"""
TASKS = {
    "fit": {
        "call": "hj.fit(hj.graphs.hip(), images, max_iterations=3, tolerance=0)",
        "finish": "result[0].save('m.hip')",
    },
    "score": {"call": "hj.score(hj.load('m.hip'), images)", "finish": ""},
}


def time_tasks(checkout, shape):
    environment = {key: x for key, x in os.environ.items() if key != "JAX_COMPILATION_CACHE_DIR"}
    with tempfile.TemporaryDirectory() as directory:
        options = {"cwd": directory, "env": environment | {"PYTHONPATH": str(checkout.resolve())}}
        commands = ([sys.executable, "-c", PROGRAM.format(shape=shape, **task)] for task in TASKS.values())
        return [float(subprocess.check_output(command, **options)) for command in commands]


checkouts = Path(__file__).parents[1], Path(sys.argv[1])
for shape in SHAPES:
    seconds = np.array([[time_tasks(checkout, shape) for checkout in checkouts] for _ in range(ROUND_COUNT)])
    for task, (this, other) in zip(TASKS, seconds.T, strict=True):
        ratios = np.sort(this / other).round(2)
        print(f"{task}, {shape}: {np.median(this):.2f} s against {np.median(other):.2f} s; ratios {ratios}")
