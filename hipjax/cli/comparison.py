"""The `compare` command."""

import functools
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

import hipjax as hj
from hipjax._utils.paths import check_output_path, find_unused_path
from hipjax.cli import options, recipes
from hipjax.cli.inputs import ModelKind, detect_model_kind, read_image_set

_DEFAULT_GRAPHS = ("hip", "hmt")
_MODEL_HELP = (
    f"{options.MODEL_HELP} A film set also takes masses, calcifications or a fitted model's file. Repeat it. "
    "[default: hip and hmt, or masses]"
)


def _collect_models(specifications: Sequence[str], make: Callable[[str], Mapping[str, object]]) -> dict[str, object]:
    """Return the models by name. A name that is taken already is qualified with its file."""
    models: dict[str, object] = {}
    for specification in dict.fromkeys(specifications):
        for name, model in make(specification).items():
            models[f"{name} ({specification})" if name in models else name] = model
    return models


def _prompt_for_positive_class(data: hj.Dataset) -> str | None:
    """Ask which class is the finding if that is ambiguous and a terminal is attached."""
    from hipjax.classification.classes import resolve_positive_class

    classes = sorted(set(map(str, data.labels)))
    try:
        resolve_positive_class(classes)
    except ValueError:
        if sys.stdin.isatty() and len(classes) > 1:
            return typer.prompt(f"Which of {', '.join(classes)} is the finding?")
    return None


def compare(
    data: options.DatasetPath,
    model: Annotated[
        list[str] | None,
        typer.Option("--model", "--graph", help=_MODEL_HELP),
    ] = None,
    rule: options.Rule = "posterior",
    positive: options.Positive = None,
    density: Annotated[bool, typer.Option("--density", help="Compare by bits per pixel, ignoring labels.")] = False,
    test: Annotated[Path | None, typer.Option(help="Train on all of DATA and test on this set.")] = None,
    splits: Annotated[
        int | None, typer.Option(min=1, help="How many splits. [default: 10; densities 3; detectors 1]")
    ] = None,
    restarts: options.Restarts = None,
    max_iterations: options.MaxIterations = None,
    backbone: options.Backbone = None,
    init: options.Init = None,
    steps: options.Steps = None,
    spacing: options.Spacing = None,
    test_spacing: Annotated[float | None, typer.Option(help="The same for the test set.")] = None,
    column: options.Columns = None,
    channel: options.Channel = None,
    channels: options.Channels = None,
    frame: options.Frame = None,
    window: options.Window = False,
    output: Annotated[
        Path | None,
        options.make_output_option("A directory for the results. [default: comparison, or the next unused name]"),
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in the output directory.")] = False,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
) -> None:
    """Compare densities, classifiers or detectors on the same splits; write CSV tables and an HTML report."""
    from hipjax.evaluation.image_sets import detect_channel_count
    from hipjax.evaluation.tasks.density import DensityComparison

    output = output or (Path("comparison") if resume or overwrite else find_unused_path("comparison"))
    if check_output_path(output, overwrite or resume).is_file():
        raise NotADirectoryError(f"{output} is a file, but --output must be a directory")
    reading = options.parse_reading_options(column, spacing=spacing, channel=channel, frame=frame, window=window)
    kind = ModelKind.DENSITY if density else detect_model_kind(data, reading)
    detector_options = options.drop_unset(backbone=backbone, init=init, steps=steps)
    if kind is not ModelKind.DENSITY:
        options.reject_options(f"{kind}; add --density", restarts=restarts, channels=channels)
    if kind is not ModelKind.DETECTOR:
        options.reject_options(kind, **detector_options)
    dataset = read_image_set(data, kind, reading)
    test_dataset = read_image_set(test, kind, reading | {"spacing": test_spacing}) if test else None
    sources = dataset.source_paths + (test_dataset.source_paths if test_dataset else [])
    DensityComparison.check_output_paths(output, sources)  # its files include those of the other kinds

    print(f"{len(dataset)} images" if kind is ModelKind.DENSITY else dataset)
    if kind is ModelKind.DENSITY:
        make_graphs = functools.partial(recipes.make_graphs, channels=channels or detect_channel_count(dataset.images))
        models = _collect_models(model or _DEFAULT_GRAPHS, make_graphs)
    elif isinstance(dataset, hj.FilmSet):
        options.reject_options(kind, max_iterations=max_iterations)
        make_detectors = functools.partial(recipes.make_detectors, seed=seed, options=detector_options)
        models = _collect_models(model or (["masses", "detector"] if detector_options else ["masses"]), make_detectors)
    else:
        positive = positive or _prompt_for_positive_class(dataset)
        make_classifiers = functools.partial(
            recipes.make_classifiers, rule=rule, seed=seed, max_iterations=max_iterations
        )
        models = _collect_models(model or _DEFAULT_GRAPHS, make_classifiers)
    print(f"If this run stops, continue it by adding: --resume --output {shlex.quote(str(output))}", flush=True)
    result = hj.compare(
        models,
        dataset,
        positive=positive,
        test=test_dataset,
        density=kind is ModelKind.DENSITY,
        splits=splits,
        fit_options=options.drop_unset(restarts=restarts, max_iterations=max_iterations),
        seed=seed,
        resume=output / "trials",
    )
    print(result, flush=True)
    result.save(output)
    print(f"\nWrote {output / 'report.html'} and the tables beside it.")
