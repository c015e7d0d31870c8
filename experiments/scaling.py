"""Most public functions and commands: first call, warm call and peak memory, by image size and by number of regions.

Each row runs in a fresh process, so a first call includes compilation, and imports other than JAX's. A command's
second run has the compilation cache. Images are mirrored out of one tissue tile of `ddsm-12bit`, so a film has no blank
area. A run takes about half an hour; --tasks and --sizes measure some cells again, and keep the others.
"""

import itertools
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
from common import parse_arguments, read_images, record_rows
from interfaces import BY_COUNT, BY_SIZE, COUNTS, ONCE, REFUSED, SETUP, SHAPES

import hipjax as hj

REGION = 64
PROGRAM = """
import functools, json, time
from pathlib import Path
import jax, numpy as np
import hipjax as hj
size, films = {size!r}, {films!r}
{setup}
times = []
while not times or (len(times) < 4 and sum(times[1:]) < 1 and times[0] < {timeout}):
    started = time.perf_counter()
    jax.block_until_ready({call})
    times.append(time.perf_counter() - started)
print(json.dumps(times))
"""
# A child inherits its parent's peak memory, so a small process starts the one that is measured.
LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print([time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6])
"""


def get_input_directory(options):
    """The directory of inputs, which is filled the first time."""
    directory = (options.output / "scaling").absolute()
    if not (directory / "classifier.hip").exists():
        directory.mkdir(exist_ok=True)
        prepare(options.data, directory)
    return directory


def prepare(data, directory):
    tiles, rng = read_images(data / "ddsm-12bit/train"), np.random.default_rng(0)
    for name, shape in SHAPES.items():
        image = np.pad(tiles[0], [(0, max(side - 512, 0)) for side in shape], "reflect")[: shape[0], : shape[1]]
        np.save(directory / f"{name}.npy", image)
        np.save(directory / f"noisy-{name}.npy", image + 50 * rng.standard_normal(shape, np.float32))
        hj.write_image(directory / f"{name}.png", image)
        (directory / f"{name}.hipz").write_bytes(hj.compress(image))
    corners = enumerate(rng.integers(512 - REGION, size=(10000, 2)))
    regions = [tiles[k % len(tiles)][y : y + REGION, x : x + REGION] for k, (y, x) in corners]
    for count in COUNTS:
        (directory / f"regions-{count}").mkdir(exist_ok=True)
        paths = [f"regions-{count}/{index}.pgm" for index in range(int(count))]
        for path, region in zip(paths, regions, strict=False):
            (directory / path).write_bytes(b"P5 %d %d 65535\n" % region.shape + region.astype(">u2").tobytes())
        pd.DataFrame({"path": paths, "label": np.resize(["a", "b"], len(paths))}).to_csv(
            directory / f"{count}.csv", index=False
        )
    large = [tile[:256, :256] for tile in tiles[:20]]
    for index, region in enumerate(large[:4]):
        hj.write_image(directory / f"large/{index}.png", region)
    hj.fit(hj.graphs.hip(), tiles[:6], max_iterations=10)[0].save(directory / "model.hip")
    # The labels mean nothing, and little training is done: neither changes what a prediction costs.
    for name in ("for_density", "for_restoration"):
        hj.fit(hj.graphs.PRESETS[name](), large[:2], max_iterations=1, warn=False)[0].save(directory / f"{name}.hip")
    quick = {"positive": "a", "max_iterations": 5, "spacing": 0.2}
    hj.HIPClassifier(**quick).fit(large, ["a", "b"] * 10).save(directory / "large.hip")
    blank = {"hpnn": hj.HPNNClassifier(steps=2), "hybrid": hj.HybridClassifier(steps=2, **quick)}
    for name, classifier in (blank | {"classifier": hj.HIPClassifier(**quick)}).items():
        classifier.fit(regions[:200], ["a", "b"] * 100).save(directory / f"{name}.hip")


def spawn(command, directory, cache):
    """A process's seconds, peak gigabytes and output."""
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"} | {"XDG_CACHE_HOME": cache}
    line = [sys.executable, "-c", LAUNCHER, sys.executable, *command]
    *output, last = subprocess.check_output(line, cwd=directory, env=environment, text=True).splitlines()
    return *json.loads(last), "".join(output)


def measure(task, call, size, directory, options):
    """A call that takes longer than `timeout` is not repeated, since compilation is then a small part of it."""
    with tempfile.TemporaryDirectory() as cache:
        if task.startswith(("hipjax", "import")):
            times, peaks, (rows, cols) = [], [], SHAPES.get(size, (0, 0))
            while len(times) < 2 + 2 * (not size) and sum(times[:1]) < options.timeout:
                line = shlex.split(
                    call.format(
                        size=size, rows=rows, cols=cols, cache=cache, run=len(times), shifts=2 if size == "film" else 32
                    )
                )
                command = ["-m", "hipjax.cli", *line] if task.startswith("hipjax") else ["-c", call]
                seconds, peak, _ = spawn(command, directory, cache)
                times.append(seconds)
                peaks.append(peak)
            peak = max(peaks)
        else:
            setup = "\n".join(line for name, line in SETUP.items() if re.search(rf"\b{name}\b", call))
            films = str((options.data / "mias-films").absolute())
            program = PROGRAM.format(size=size, films=films, setup=setup, call=call, timeout=options.timeout)
            _, peak, output = spawn(["-c", program], directory, cache)
            times = json.loads(output)
    return {"task": task, "size": size, "first": times[0], "warm": min(times[1:], default=np.nan), "peak_gb": peak}


def print_table(calls, sizes, results):
    """As docs/results.md has it."""
    for task in calls:
        rows = [results.get((task, size)) for size in sizes]
        times = [[row[key] for key in ("first", "warm") if not np.isnan(row[key])] if row else [] for row in rows]
        cells = [
            ", ".join(f"{x:.0f}" if x >= 10 else f"{x:.2g}" if x >= 0.001 else "0" for x in values) for values in times
        ]
        print(f"| {task} | {' | '.join(cells)} | {', '.join(format(row['peak_gb'], '.1f') for row in rows if row)} |")
    print()


def main():
    groups = [(ONCE, [""]), (BY_SIZE, SHAPES), (BY_COUNT, COUNTS)]
    options = parse_arguments(
        __doc__, tasks=list(ONCE | BY_SIZE | BY_COUNT), sizes=["", *SHAPES, *COUNTS], timeout=15.0
    )
    directory, path = get_input_directory(options), options.output / "scaling.csv"
    earlier = pd.read_csv(path, dtype={"size": str}).fillna({"size": ""}).to_dict("records") if path.exists() else []
    results = {(row["task"], row["size"]): row for row in earlier}
    for calls, sizes in groups:
        for task, size in itertools.product(calls, sizes):
            if task in options.tasks and size in options.sizes and (task, size) not in REFUSED:
                results.pop((task, size), None)
                results[task, size] = measure(task, calls[task], size, directory, options)
                record_rows(list(results.values()), path)
    for calls, sizes in groups:
        print_table(calls, sizes, results)


if __name__ == "__main__":
    main()
