"""FROC on whole films. Detectors are trained on four fifths of `cbis-films`' patients and tested on the rest.

Each variant's marks are kept, so several runs with other `--variants` can share the work and a last one collect it.
The pyramid's variants are trained for `--steps` and compared with "short", the default network after as many.
`--variants` with `none` only measures the shipped detectors on the MIAS films.
"""

import time

import numpy as np
import pandas as pd
from common import parse_arguments, read_regions
from detector_variants import CoarseToFine, FineToCoarse, WithHIPInputs, add_other_view
from train_detectors import split_patients

import hipjax as hj
from hipjax.detection.fitting import prepare_training_films
from hipjax.detection.recipes import PYRAMIDS


def fit_tissue_density(films):
    prepared = prepare_training_films(films[::20], "mass", 0.6, False)[0]
    images = [
        prepared.pixels[start:][: shape.prod()].reshape(shape)
        for start, shape in zip(prepared.starts, prepared.shapes, strict=True)
    ]
    crops = [image[32:160, :64].astype("f") for image in images if image.shape >= (160, 64) and image.shape[1] >= 64]
    return hj.fit(hj.graphs.for_detection(8, 4, 2), crops, max_iterations=15)[0].unchecked()


def fit_variant(name, films, options):
    if name == "region-classifier":
        data = read_regions(options.data, "cbis-mass")
        data = data[np.isin(data.groups, films.groups)]
        return hj.HIPClassifier().fit(data.images, data.labels, groups=data.groups, centres=data.centres)
    if name == "shipped":
        return hj.pretrained("masses")
    backbones = {
        "default": None,
        "short": None,
        "short-seed-1": None,
        "resnet18": "timm/resnet18.a1_in1k",
        "coarse-to-fine": CoarseToFine(**vars(PYRAMIDS["mass"])),
        "fine-to-coarse": FineToCoarse(**vars(PYRAMIDS["mass"])),
    }
    backbone = (
        WithHIPInputs(**vars(PYRAMIDS["mass"]), model=fit_tissue_density(films))
        if name == "hip-inputs"
        else backbones[name]
    )
    steps = None if name in ("default", "resnet18") else options.steps
    return hj.LesionDetector(backbone=backbone, steps=steps, seed=int(name.endswith("seed-1"))).fit(films)


def read_mias_masses(directory):
    truth = hj.mias_truth(directory)
    truth = truth[truth.film.isin([path.stem for path in directory.glob("*.pgm")])]
    truth = truth[truth.row.notna() | (truth.kind == "NORM")]
    labels = dict.fromkeys(("CIRC", "SPIC", "MISC"), "mass") | {"NORM": "normal"}
    options = {"path_template": "{film}.pgm", "columns": {"label": "kind"}, "labels": labels, "spacing": 0.2}
    return hj.read_detection_dataset(truth, root=directory, **options)


VARIANTS = [
    "default",
    "short",
    "short-seed-1",
    "shipped",
    "resnet18",
    "coarse-to-fine",
    "fine-to-coarse",
    "hip-inputs",
    "region-classifier",
]

if __name__ == "__main__":
    options = parse_arguments(__doc__, variants=VARIANTS, steps=1500)
    if options.variants == ["none"]:
        print(hj.compute_froc(hj.pretrained("masses"), read_mias_masses(options.data / "mias-films")))
        print(
            hj.compute_froc(
                hj.pretrained("calcifications"), hj.read_detection_dataset(options.data / "mias-calc-films")
            )
        )
        raise SystemExit
    training, test = split_patients(hj.read_detection_dataset(options.data / "cbis-films"))
    curves = {}
    for name in options.variants:
        if not (path := options.output / f"marks-{name}.csv").exists():
            started = time.perf_counter()
            detector = fit_variant(name, training, options)
            print(f"{name} was fitted in {time.perf_counter() - started:.0f} s", flush=True)
            hj.compute_froc(detector, test).marks.to_csv(path, index=False)
        curves[name] = hj.compute_froc(marks := pd.read_csv(path), test)
        if name in ("default", "shipped"):
            curves[f"{name} with the other view"] = hj.compute_froc(add_other_view(marks, test, 0.3), test)
    for name, curve in curves.items():
        reference = curves.get(name.split(" ")[0] if " " in name else "short", curve)
        difference = np.percentile(curve.resample_sensitivity() - reference.resample_sensitivity(), [2.5, 97.5])
        print(name, curve, f"paired difference at one false positive per film: {difference.round(3)}", sep="\n")
    shown = {name: curves[name] for name in ("shipped", "resnet18", "default", "region-classifier") if name in curves}
    hj.plots.froc(shown or curves).savefig(options.output / "froc.png")
