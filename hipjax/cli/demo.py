"""The `demo` command: a short run on synthetic regions."""

from pathlib import Path
from typing import Annotated

import hipjax as hj
from hipjax._utils.paths import check_output_path
from hipjax.cli import options

_SHAPE, _EXAMPLE_COUNT = (64, 64), 5


def demo(
    output: Annotated[Path, options.make_output_option("A directory for the figures.")] = Path("demo"),
    overwrite: options.Overwrite = False,
) -> None:
    """Train on synthetic regions, compare HIP with HMT, and write figures."""
    import jax

    check_output_path(output, overwrite).mkdir(parents=True, exist_ok=True)
    data = hj.phantoms.dataset(60, _SHAPE)
    print(f"Synthetic phantoms, not real tissue. {data}\nComparing HIP with HMT ...", flush=True)
    graph = hj.graphs.for_detection(8, 2, 2)
    result = hj.compare({"hip": graph, "hmt": hj.graphs.hmt(transform=graph.transform)}, data, splits=1)
    result.save(output)
    print(result, "\nFitting a density to the masses ...", sep="\n", flush=True)

    masses = data[data.labels == "mass"].images
    model, report = hj.fit(graph, masses, warn=False)
    print(model, report, sep="\n")
    rows = {
        "mass phantoms": masses[:_EXAMPLE_COUNT],
        "normal phantoms": data[data.labels == "normal"].images[:_EXAMPLE_COUNT],
        "samples": [model.sample(key, _SHAPE) for key in jax.random.split(jax.random.key(0), _EXAMPLE_COUNT)],
    }
    hj.plots.gallery(rows).savefig(output / "samples.png")
    hj.plots.labels(model, masses[0]).savefig(output / "labels.png")
    result.plot().savefig(output / "roc.png")
    print(f"\nWrote samples.png, labels.png, roc.png and report.html to {output}")
