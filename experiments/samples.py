"""Samples of tissue and of textures beside real ones, with their spectra and the kurtosis of their wavelet bands.

The tissue models are those that `learned_density.py` leaves in `--output`. The textures are scikit-image's.
"""

import jax
import numpy as np
import pywt
import skimage.data
from common import compute_spectrum, cut_film_crop, load_or_fit, parse_arguments, read_training_and_test
from scipy import stats

import hipjax as hj

SIDE, SAMPLE_COUNT = 256, 8


def compute_kurtoses(images):
    """Of the horizontal and vertical bands at the three finest levels. A Gaussian has 3."""
    levels = pywt.wavedec2(np.asarray(images, float), "db4", "symmetric", level=3)[:0:-1]
    return np.array([stats.kurtosis(np.array(bands[:2])[..., 4:-4, 4:-4], None, fisher=False) for bands in levels])


options = parse_arguments(__doc__)
sets = {"ddsm-12bit": read_training_and_test(options.data, "ddsm-12bit")[0]}
sets |= {name: [getattr(skimage.data, name)()] for name in ("gravel", "brick")}
rows = {"real": [], "synthetic: hip": [], "synthetic: for_density": []}
for name, images in sets.items():
    real = [x[top : top + SIDE, left : left + SIDE] for x in images for top in (0, SIDE) for left in (0, SIDE)]
    print(f"{name}: real kurtoses {compute_kurtoses(real).round(1)}")
    rows["real"].append(cut_film_crop("train", SIDE) if name == "ddsm-12bit" else real[len(real) // 2])
    for preset in ("hip", "for_density"):
        model = load_or_fit(options.output / f"{name}-{preset}.hip", hj.graphs.PRESETS[preset](), images)
        samples = [np.asarray(model.sample(jax.random.key(seed), (SIDE, SIDE))) for seed in range(SAMPLE_COUNT)]
        decibels = 10 * np.log10(compute_spectrum(samples) / compute_spectrum(real))
        error, kurtoses = np.sqrt(np.mean(decibels**2)), compute_kurtoses(samples).round(1)
        print(f"  {preset}: RMS error of the spectrum {error:.2f} dB, kurtoses {kurtoses}", flush=True)
        rows[f"synthetic: {preset}"].append(samples[0])
columns = dict(zip(sets, zip(*rows.values(), strict=True), strict=True))
figure = hj.plots.gallery(columns, {name: list(rows) for name in list(sets)[:1]})
figure.savefig(options.output / "samples.jpg", dpi=140)
