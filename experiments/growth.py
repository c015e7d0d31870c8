"""How much longer ten times the pixels or the files take, warm, on the inputs of scaling.py."""

import functools

import numpy as np
from common import measure_milliseconds, parse_arguments, record_rows
from scaling import get_input_directory

import hipjax as hj

options, rows = parse_arguments(__doc__, rounds=3, kinds=["pixels", "files"]), []
directory = get_input_directory(options)
model, classifier, network = (hj.load(directory / f"{name}.hip") for name in ("model", "classifier", "hpnn"))
film, files = np.load(directory / "film.npy"), hj.read_dataset(directory / "10000.csv").images
steps = {"pixels": [film[:540, :500], film[:1728, :1563], film], "files": [files[:100], files[:1000], files]}
tasks = {
    ("score", "pixels"): lambda x: hj.score(model, [x]),
    ("fit, 3 iterations", "pixels"): lambda x: hj.fit(model.graph, [x], max_iterations=3, tolerance=0),
    ("Model.posterior", "pixels"): model.posterior,
    ("Model.compute_novelty_map", "pixels"): model.compute_novelty_map,
    ("compress", "pixels"): hj.compress,
    ("denoise, 2 shifts", "pixels"): lambda x: hj.denoise(model, x, 50.0, shifts=2),
    ("score", "files"): lambda x: hj.score(model, x),
    ("fit, 3 iterations", "files"): lambda x: hj.fit(model.graph, x, max_iterations=3, tolerance=0),
    ("HIPClassifier.assess", "files"): classifier.assess,
    ("HPNNClassifier.assess", "files"): network.assess,
}
for (task, kind), function in tasks.items():
    if kind not in options.kinds:
        continue
    calls = {index: (functools.partial(function, x), 1) for index, x in enumerate(steps[kind])}
    small, middle, large = measure_milliseconds({task: calls}, options.rounds)[task].values()
    rows.append({"task": task, "of": kind, "first_step": middle / small, "second_step": large / middle, "ms": large})
    record_rows(rows, options.output / "growth.csv")
