"""Per-pixel area under the ROC curve of novelty maps, for synthetic defects in the test tiles of `ddsm-12bit`.

The baseline is a Gaussian mixture on 6 x 6 patches less their means, scored by the distance of its local mean
log-density from the training median.
"""

import numpy as np
from common import cut_film_crop, load_or_fit, parse_arguments, read_training_and_test
from scipy import ndimage
from sklearn.metrics import roc_auc_score
from sklearn.mixture import GaussianMixture

import hipjax as hj

PATCH_SIDE, STRIDE, DEFECT_SIDE = 6, 2, 64
DEFECTS = [("blur", 0.7), ("blur", 1.5), ("noise", 20), ("noise", 40), ("scratch", 100), ("scratch", 200)]


def add_defect(image, kind, strength, rng):
    """Blur by `strength` pixels, or add noise or a one-pixel line of `strength` grey levels. Also return the mask."""
    image = image.astype(float)
    mask, (top, left) = np.zeros(image.shape, bool), rng.integers(100, np.subtract(image.shape, 100))
    if kind == "scratch":
        angle, distances = rng.uniform(0, np.pi), np.arange(-90, 90, 0.5)
        mask[(top + distances * np.sin(angle)).astype(int), (left + distances * np.cos(angle)).astype(int)] = True
        return image + strength * mask, mask
    mask[top : top + DEFECT_SIDE, left : left + DEFECT_SIDE] = True
    changed = ndimage.gaussian_filter(image, strength) if kind == "blur" else rng.normal(image, strength)
    return np.where(mask, changed, image).round(), mask


def cut_patches(image, stride):
    patches = np.lib.stride_tricks.sliding_window_view(image, (PATCH_SIDE, PATCH_SIDE))[::stride, ::stride]
    return (patches - patches.mean((2, 3), keepdims=True)).reshape(*patches.shape[:2], -1)[..., 1:].astype("f")


def fit_baseline(images):
    patches = np.concatenate([cut_patches(image, 12).reshape(-1, PATCH_SIDE**2 - 1) for image in images])
    mixture = GaussianMixture(8, random_state=0, max_iter=30).fit(patches)
    median = np.median(mixture.score_samples(patches))

    def compute_map(image):
        grid = cut_patches(np.pad(image, PATCH_SIDE // 2 - 1, "reflect"), STRIDE)
        log_densities = mixture.score_samples(grid.reshape(-1, grid.shape[2])).reshape(grid.shape[:2])
        return np.abs(ndimage.uniform_filter(log_densities, 3) - median).repeat(STRIDE, 0).repeat(STRIDE, 1)

    return compute_map


options = parse_arguments(__doc__)
training, test = read_training_and_test(options.data, "ddsm-12bit")
model = load_or_fit(options.output / "ddsm-12bit-hip.hip", hj.graphs.hip(), training)
methods = {"hip": model.compute_novelty_map, "Gaussian mixture": fit_baseline(training)}
for kind, strength in DEFECTS:
    rng = np.random.default_rng(0)
    cases = [add_defect(image, kind, strength, rng) for image in test]
    used = np.array([mask | (rng.random(mask.shape) < 0.05) for _, mask in cases])  # a sample of the normal pixels
    for name, compute_map in methods.items():
        maps, masks = np.array([compute_map(image) for image, _ in cases]), np.array([mask for _, mask in cases])
        per_tile = [roc_auc_score(mask[x], values[x]) for mask, values, x in zip(masks, maps, used, strict=True)]
        pooled = roc_auc_score(masks[used], maps[used])
        print(f"{kind} {strength}, {name}: pooled {pooled:.4f}; by tile {min(per_tile):.4f} to {max(per_tile):.4f}")
for side in (64, 128, 512):
    crops = (np.array(part).reshape(len(part), 512 // side, side, -1, side).swapaxes(2, 3) for part in (training, test))
    shares = [np.mean([model.compute_novelty_map(x) > 2 for x in part.reshape(-1, side, side)]) for part in crops]
    print(f"Cut to {side}: share over 2 is {shares[0]:.3f} on the training patient and {shares[1]:.3f} on the other")
image = cut_film_crop("train", 512)
for defect in DEFECTS[1::2]:
    image = add_defect(image, *defect, rng)[0]
hj.plots.plot_novelty(model, image).savefig(options.output / "novelty.jpg", dpi=60)
