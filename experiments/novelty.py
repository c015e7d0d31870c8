"""How well novelty separates held-out regions from images that are not such regions."""

import io

import numpy as np
from common import parse_arguments, read_images, read_regions, record_rows, split_halves
from PIL import Image
from scipy import ndimage

import hipjax as hj
from hipjax.evaluation import roc


def compress_jpeg(image, quality):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


def make_outliers(directory, ordinary, split):
    rng = np.random.default_rng(0)
    photographs = read_images(directory / "natural/set12") + read_images(directory / "natural/train")[split::10]
    return {
        "photographs": [
            np.asarray(Image.fromarray(x).resize((256, 256), Image.LANCZOS)) if len(x) != 256 else x
            for x in photographs
        ],
        "white noise": rng.integers(0, 256, (20, 256, 256)),
        "blank": [np.full((256, 256), value) for value in range(0, 256, 15)],
        "blurred, width 1": [ndimage.gaussian_filter(x, 1.0) for x in ordinary],
        "blurred, width 2": [ndimage.gaussian_filter(x, 2.0) for x in ordinary],
        "JPEG quality 10": [compress_jpeg(x, 10) for x in ordinary],
        "JPEG quality 30": [compress_jpeg(x, 30) for x in ordinary],
    }


if __name__ == "__main__":
    options, rows = parse_arguments(__doc__, splits=3), []
    for split in range(options.splits):
        train, test = split_halves(read_regions(options.data, "mias-mass"), f"split{split}")
        classifier = hj.HIPClassifier().fit(train.images, train.labels, groups=train.groups)
        test_novelty = classifier.novelty(test.images)
        rows.append({"split": split, "ordinary flagged": float(np.mean(test_novelty > classifier.novelty_threshold_))})
        for name, images in make_outliers(options.data, list(test.images), split).items():
            scores = np.concatenate([test_novelty, classifier.novelty(images)])
            rows[-1][name] = float(roc.compute_auc(np.arange(len(scores)) >= len(test_novelty), scores))
        record_rows(rows, options.output / "novelty.csv")
