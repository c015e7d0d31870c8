"""Held-out bits per pixel on colour photographs: one joint model against three grey models of the principal axes.

The photographs are scikit-image's, in folds by photograph. Both sides see the same dithered pixels, and the rotation
to the training set's principal axes has determinant one, so the figures are comparable.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from skimage import data

import hipjax as hj

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--folds", type=int, default=3)
parser.add_argument("--iterations", type=int, default=20)
parser.add_argument("--output", type=Path, default=Path("results"))
options, rng = parser.parse_args(), np.random.default_rng(0)

names = ["astronaut", "chelsea", "coffee", "immunohistochemistry", "rocket"]
originals = {name: getattr(data, name)() for name in names} | {"motorcycle": data.stereo_motorcycle()[0]}
photographs = {name: image + rng.uniform(-0.5, 0.5, image.shape) for name, image in originals.items()}


def compute_held_out_bits(graph, training, test):
    model, _ = hj.fit(graph, training, max_iterations=options.iterations, warn=False, check_units=False, progress=False)
    return hj.bits_per_pixel(model.unchecked(), test, progress=False)


rows = []
for fold in range(options.folds):
    test_names = list(photographs)[fold :: options.folds]
    training = [image for name, image in photographs.items() if name not in test_names]
    test = [photographs[name] for name in test_names]
    _, axes = np.linalg.eigh(np.cov(np.concatenate([image.reshape(-1, 3) for image in training]).T))
    joint = compute_held_out_bits(hj.graphs.hip(channels=3), training, test)
    separate = sum(
        compute_held_out_bits(hj.graphs.hip(), [x @ axis for x in training], [x @ axis for x in test])
        for axis in axes.T
    )
    rows += zip(test_names, joint, separate, strict=True)
    print(rows[-len(test) :], flush=True)

table = pd.DataFrame(rows, columns=["photograph", "joint", "separate"]).eval("gain = separate - joint")
options.output.mkdir(parents=True, exist_ok=True)
table.to_csv(options.output / "colour.csv", index=False)
low, high = stats.ttest_1samp(table.gain, 0).confidence_interval()
print(table.round(3).to_string(index=False))
print(f"mean gain {table.gain.mean():.3f} bits per pixel; 95% interval over photographs {low:.3f} to {high:.3f}")
