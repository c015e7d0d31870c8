"""The whole MDL search on 36 masses, with the paper's transform, context and tied rotations."""

from common import get_peak_gigabytes, parse_arguments, read_regions

import hipjax as hj

options = parse_arguments(__doc__, graph="paper_mass")
data = read_regions(options.data, "mias-mass")
model, report = hj.select(hj.graphs.PRESETS[options.graph](), data[data.labels == "mass"].images[:36], progress=False)
report.trace.to_csv(options.output / f"mdl-{options.graph}.csv")
print(report, model, f"peak memory {get_peak_gigabytes():.2f} GB", sep="\n")
