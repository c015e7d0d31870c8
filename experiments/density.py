"""Held-out bits per pixel of each variant, context and basis."""

from common import parse_arguments, read_images, read_regions, record_rows, split_halves

import hipjax as hj
from hipjax import graphs

options = parse_arguments(__doc__, sets=["ddsm-12bit", "mias-mass"])
for name in options.sets:
    if name == "ddsm-12bit":
        train, test = (read_images(options.data / name / part) for part in ("train", "test"))
    else:
        train, test = (list(half.images) for half in split_halves(read_regions(options.data, name)))
        train = train[::3]
    pyramid, best = hj.Packet(), hj.best_basis(train)
    print(f"best basis: {best}")
    variants = {
        "hip": graphs.hip(),
        "single_label": graphs.single_label(),
        "emission_label": graphs.emission_label(),
        "hmt": graphs.hmt(),
        "hip, undecimated context": graphs.hip(context=hj.Undecimated()),
        "hip, plain pyramid": graphs.hip(transform=pyramid),
        "hip, best basis": graphs.hip(transform=best),
        "hip, all rotations tied": graphs.hip(rotations="all"),
        "paper_mass": graphs.paper_mass(),
    }
    rows = []
    for title, graph in variants.items():
        model, report = hj.fit(graph, train, progress=False)
        bits = hj.bits_per_pixel(model, test, progress=False).mean()
        rows.append(
            {
                "set": name,
                "graph": title,
                "bits_per_pixel": f"{bits:.3f}",
                "parameters": model.parameter_count(),
            }
        )
        record_rows(rows, options.output / f"density-{name}.csv")
