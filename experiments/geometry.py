"""How a classifier treats images of other sizes and resolutions: the share rejected, and the share flagged as novel.

It trains small graphs on part of the first split of cbis-mass, and tests on the other half's patients.
"""

import numpy as np
import pandas as pd
from common import parse_arguments, read_regions, record_rows, split_halves
from scipy import stats

import hipjax as hj
from hipjax.classification.candidates import Candidates
from hipjax.classification.resampling import resample_image


def is_rejected(classifier, image, centre):
    candidate = Candidates.from_image(image, centre).read(0, None)
    try:
        classifier.view_.check_for_probabilities(candidate)
    except ValueError:
        return True
    return False


def summarise(flags, **description):
    interval = stats.binomtest(int(np.sum(flags)), len(flags)).proportion_ci()
    return description | {"count": len(flags), "share": np.mean(flags), "low": interval.low, "high": interval.high}


def make_cases(images, findings, directory):
    """Return, by description, pairs of an image and its centre or None."""
    films = [hj.read_image(directory / path) for path in findings.path]
    centres = (findings[["top", "left"]].to_numpy() + findings[["bottom", "right"]].to_numpy()) / 2
    fields = hj.cut_regions(films, findings.label, centres=centres, size=256).images
    cases = {
        "training size": [(image, None) for image in images],
        "64 x 64 crop": [(image[32:96, 32:96], None) for image in images],
        "film": [(film, None) for film in films],
        "film with centre": list(zip(films, centres, strict=True)),
        "256 x 256 field with centre": [(field, (128, 128)) for field in fields],
    }
    for zoom in 0.5, 2, 3:
        resized = [resample_image(image, np.full(2, zoom)).round() for image in images]
        cases[f"resolution x {zoom}"] = [(image, None) for image in resized]
        cases[f"resolution x {zoom} with centre"] = [(image, (64 * zoom,) * 2) for image in resized]
    return cases


options, rows = parse_arguments(__doc__, count=300), []
train, test = (
    x[np.random.default_rng(0).permutation(len(x))[: options.count]]
    for x in split_halves(read_regions(options.data, "cbis-mass"))
)
findings = pd.read_csv(options.data / "cbis-films/findings.csv")
images = list(test.images)
cases = make_cases(images, findings[findings.patient.isin(test.groups)][: options.count], options.data / "cbis-films")
for rule in "posterior", "likelihood_ratio":
    classifier = hj.HIPClassifier(hj.graphs.for_detection(4, 2, 1), rule, max_iterations=5, progress=False)
    classifier.fit(list(train.images), train.labels, groups=train.groups)
    for name, pairs in cases.items():
        rows.append(summarise([is_rejected(classifier, *x) for x in pairs], rule=rule, input=name, outcome="rejected"))
        record_rows(rows, options.output / "geometry.csv")
fields = [field for field, _ in cases["256 x 256 field with centre"]]
for source, sources, sides in ("region", images, (16, 32, 50, 64, 100, 128)), ("film", fields, (128, 192, 256)):
    for side in sides:
        start = (len(sources[0]) - side) // 2
        flags = classifier.is_novel([image[start : start + side, start : start + side] for image in sources])
        rows.append(summarise(flags, rule=rule, input=f"{side} x {side} of a {source}", outcome="novel"))
        record_rows(rows, options.output / "geometry.csv")
