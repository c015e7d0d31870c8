"""Each classifier's time to fit half of cbis-mass and to score a region, beside the DINOv2 probe in the same run.

`--models` takes the names in `detection.py`, or saved classifiers, which are only scored.
"""

import time

import numpy as np
from common import get_peak_gigabytes, measure_seconds, parse_arguments, read_regions, record_rows, split_halves
from detection import MODELS
from peers import dinov2_features

import hipjax as hj

options, rows = parse_arguments(__doc__, models=["hip"]), []
train, test = split_halves(read_regions(options.data, "cbis-mass"))
images = np.stack(list(test.images[:128]))
peer = measure_seconds(lambda: dinov2_features(images[:48]), 2) / 48
for name in options.models:
    started = time.perf_counter()
    if name.endswith(".hip"):
        classifier, fit_seconds = hj.load(name), np.nan
    else:
        classifier = MODELS[name].fit(train.images, train.labels, groups=train.groups, centres=train.centres)
        fit_seconds = time.perf_counter() - started
    rows.append({"model": name, "fit_seconds": fit_seconds})
    for title, method in {"score": classifier.decision_function, "assess": classifier.assess}.items():
        rows[-1][f"{title}_ms"] = 1e3 * measure_seconds(lambda method=method: method(images), 3) / len(images)
    rows[-1] |= {"dinov2_ms": 1e3 * peer, "ratio": 1e3 * peer / rows[-1]["score_ms"], "peak_gb": get_peak_gigabytes()}
    record_rows(rows, options.output / "classifier-speed.csv")
