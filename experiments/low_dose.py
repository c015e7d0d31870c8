"""Denoising of `ddsm-12bit`'s test tiles under simulated dose reduction, and what it does to simulated specks.

The reference is the real tile, its own grain included. BM3D gets the true noise, through the same Anscombe transform.
"""

import bm3d
import numpy as np
from common import compute_rms_error, format_interval, load_or_fit, parse_arguments, read_training_and_test
from scipy import ndimage, stats

import hipjax as hj
from hipjax.restoration.noise import make_stabiliser

NOISE = hj.PoissonGaussian(gain=4.0, sigma=10.0)
SPECK_WIDTH, SPECK_CONTRASTS, SPECK_PITCH = 1.5, (150, 225, 300), 64  # pixels, grey levels and pixels


def denoise_by_bm3d(noisy):
    stabiliser = make_stabiliser(noisy, NOISE)
    return stabiliser.invert(bm3d.bm3d(stabiliser.stabilise(noisy), stabiliser.deviation))


def filter_specks(image):
    """The response of a difference of Gaussians, in units of a speck's contrast."""

    def respond(values):
        return ndimage.gaussian_filter(values, SPECK_WIDTH) - ndimage.gaussian_filter(values, 3 * SPECK_WIDTH)

    return respond(np.asarray(image, float)) / respond(draw_specks((33, 33), ([16], [16]), 1))[16, 16]


def draw_specks(shape, positions, contrasts):
    impulses = np.zeros(shape)
    impulses[positions] = contrasts
    return ndimage.gaussian_filter(impulses, SPECK_WIDTH) * 2 * np.pi * SPECK_WIDTH**2


options = parse_arguments(__doc__)
training, test = read_training_and_test(options.data, "ddsm-12bit")
path = options.output / "ddsm-12bit-for_restoration.hip"
model, rng = load_or_fit(path, hj.graphs.for_restoration(), training, max_iterations=10), np.random.default_rng(0)
methods = {
    "no denoising": lambda noisy: noisy,
    "noise given": lambda noisy: hj.denoise(model, noisy, noise=NOISE),
    "noise estimated": lambda noisy: hj.denoise(model, noisy, noise=hj.PoissonGaussian()),
    "taken as white, estimated": lambda noisy: hj.denoise(model, noisy),
    "BM3D": denoise_by_bm3d,
}
psnrs, kept, invented = ({name: [] for name in methods} for _ in range(3))
for tile in test:
    grid = np.mgrid[SPECK_PITCH // 2 : len(tile) : SPECK_PITCH, SPECK_PITCH // 2 : len(tile) : SPECK_PITCH]
    positions = tuple(grid.reshape(2, -1) + rng.integers(-16, 16, (2, grid[0].size)))
    contrasts = np.resize(SPECK_CONTRASTS, grid[0].size)
    clean = tile + draw_specks(tile.shape, positions, contrasts)
    noisy = NOISE.gain * rng.poisson(clean / NOISE.gain) + rng.normal(0, NOISE.sigma, clean.shape)
    truth, threshold = filter_specks(clean), min(SPECK_CONTRASTS) / 2
    for name, denoise in methods.items():
        response = filter_specks(denoised := denoise(noisy))
        psnrs[name].append(20 * np.log10(4095 / compute_rms_error(denoised, clean)))
        # A speck is kept if half its contrast remains, and invented if the real tile has under half of the response.
        kept[name].append(ndimage.maximum_filter(response, 3)[positions] >= contrasts / 2)
        is_peak = (response == ndimage.maximum_filter(response, 7)) & (response >= threshold)
        invented[name].append(np.sum(is_peak & (ndimage.maximum_filter(truth, 5) < response / 2)))
for name in methods:
    difference = format_interval(np.subtract(psnrs[name], psnrs["BM3D"]), 2)
    print(f"{name}: {np.mean(psnrs[name]):.2f} dB, less BM3D {difference}; {sum(invented[name])} specks invented")
    for contrast in SPECK_CONTRASTS:
        is_kept = np.array(kept[name])[:, contrasts == contrast]
        low, high = stats.binomtest(is_kept.sum(), is_kept.size).proportion_ci()
        print(f"  contrast {contrast}: kept {is_kept.mean():.2f} ({low:.2f} to {high:.2f}) of {is_kept.size}")
