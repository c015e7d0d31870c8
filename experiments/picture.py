"""The README's picture: restoration and compression of real tissue, by a density of another patient's films."""

import sys

import numpy as np
from common import list_films

import hipjax as hj


def read_crop(path, side):
    """The square of a 12-bit film, reduced to about 0.2 mm, whose darkest pixel is brightest: dense tissue."""
    film = hj.read_image(path) / 16
    reduced = film[: len(film) // 4 * 4, : film.shape[1] // 4 * 4].reshape(len(film) // 4, 4, -1, 4).mean((1, 3))
    crops = np.lib.stride_tricks.sliding_window_view(reduced, (side, side))[::32, ::32].reshape(-1, side, side)
    return max(crops, key=np.min).round().astype(np.uint16)


rng = np.random.default_rng(0)
model, _ = hj.fit(hj.graphs.hip(8, 4, 2), [read_crop(path, 256) for path in list_films("train")], warn=False)
clean = read_crop(list_films("test")[0], 160)
noisy, missing, blob = (
    clean + rng.normal(0, 100, clean.shape),
    rng.random(clean.shape) < 0.8,
    hj.compress(clean, rms=25),
)
panels = {
    "original": clean,
    "with noise added": noisy,
    "denoised": hj.denoise(model, noisy),
    "80% missing": np.where(missing, clean.min(), clean),
    "inpainted": hj.inpaint(model, clean, missing),
    f"compressed to {len(blob):,} bytes": hj.decompress(blob),
}
hj.plots.panels(panels, "CBIS-DDSM").savefig(sys.argv[1], dpi=100)
