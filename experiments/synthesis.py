"""Samples of each variant beside real masses, with their power spectra (the paper's Figure 10)."""

import jax
import numpy as np
from common import compute_spectrum, parse_arguments, read_regions

import hipjax as hj
from hipjax.evaluation.plots import Figure

options = parse_arguments(__doc__)
data = read_regions(options.data, "mias-mass")
real = list(data[data.labels == "mass"].images[::2])
whole = hj.Packet(depth=8)  # one tree per region, so that a sample has large-scale structure
graphs = {
    "HIP": hj.graphs.hip(transform=hj.Packet(depth=8, splits=hj.graphs.PACKET.splits)),
    "single label": hj.graphs.single_label(transform=hj.Packet(depth=8, splits=hj.graphs.PACKET.splits)),
    "HMT": hj.graphs.hmt(transform=whole),
}
rows = {"real masses": real}
for name, graph in graphs.items():
    model, _ = hj.fit(graph, real)
    rows[f"synthetic: {name}"] = [np.asarray(model.sample(jax.random.key(i), (256, 256))) for i in range(len(real))]
hj.plots.gallery({name: images[:5] for name, images in rows.items()}).savefig(options.output / "masses.jpg", dpi=80)

figure = Figure((5.5, 3.6), layout="constrained")
axis = figure.subplots()
for name, images in rows.items():
    axis.loglog(np.arange(1, 256) / 512, compute_spectrum(images), label=name)
    decibels = 10 * np.log10(compute_spectrum(images) / compute_spectrum(real))
    print(f"{name}: RMS error of the spectrum {np.sqrt(np.mean(decibels**2)):.2f} dB")
axis.set(xlabel="Cycles per pixel", ylabel="Power")
axis.legend()
figure.savefig(options.output / "spectra.png")
