"""The `fit` command."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

import typer

import hipjax as hj
from hipjax._utils.paths import check_output_path, open_atomic
from hipjax.cli import options, recipes
from hipjax.cli.inputs import ModelKind, detect_model_kind, read_image_set

_DENSITY_PRESETS = ("for_codec", "for_density", "for_restoration")


def _get_only_model[Model](models: Mapping[str, Model], specification: str) -> Model:
    if len(models) > 1:
        raise ValueError(f"{specification} defines the graphs {', '.join(models)}; choose one as {specification}:NAME")
    return next(iter(models.values()))


def fit(
    data: options.DatasetPath,
    output: Annotated[str, options.make_output_option("The file to write.")],
    model: Annotated[
        str | None, typer.Option("--model", "--graph", help=options.MODEL_HELP + " [default: hip]")
    ] = None,
    rule: options.Rule = "posterior",
    density: Annotated[bool, typer.Option("--density", help="Fit one density to all images, ignoring labels.")] = False,
    select: Annotated[bool, typer.Option("--select", help="Fit a density, choosing its label sizes by MDL.")] = False,
    minibatch: Annotated[int | None, typer.Option(min=1, help="Fit a density by stepwise EM, in such batches.")] = None,
    validation: Annotated[
        Path | None, typer.Option(help="Stop a density's fit early on these held-out images.")
    ] = None,
    restarts: options.Restarts = None,
    max_iterations: options.MaxIterations = None,
    checkpoint: Annotated[Path | None, typer.Option(help="Keep the progress in this file, and resume from it.")] = None,
    backbone: options.Backbone = None,
    init: options.Init = None,
    steps: options.Steps = None,
    positive: options.Positive = None,
    spacing: options.Spacing = None,
    column: options.Columns = None,
    channel: options.Channel = None,
    channels: options.Channels = None,
    frame: options.Frame = None,
    window: options.Window = False,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a density on plain images, a classifier on a labelled set, or a detector on a film set."""
    from hipjax.evaluation.image_sets import detect_channel_count

    options.check_output_file(output, overwrite)
    if checkpoint and checkpoint.resolve() == Path(output).resolve():
        raise ValueError(f"--checkpoint and --output are both {output}; give each its own file")
    reading = options.parse_reading_options(column, spacing=spacing, channel=channel, frame=frame, window=window)
    kind = ModelKind.DENSITY if density or select or model in _DENSITY_PRESETS else detect_model_kind(data, reading)
    model = model or ("detector" if kind is ModelKind.DETECTOR else "hip")
    em_options = options.drop_unset(minibatch=minibatch, validation=validation, restarts=restarts)
    detector_options = options.drop_unset(backbone=backbone, init=init, steps=steps)
    if select:
        options.reject_options("--select", **em_options)
    if kind is not ModelKind.DENSITY:
        options.reject_options(f"{kind}; add --density", channels=channels, **em_options)
    if kind is not ModelKind.DETECTOR:
        options.reject_options(kind, **detector_options)

    dataset = read_image_set(data, kind, reading)
    sources = [*dataset.source_paths, *recipes.list_graph_files([model]), *([Path(init)] if init else [])]
    if validation:
        from hipjax.evaluation.partitions import pair_datasets

        held_out = read_image_set(validation, kind, reading)
        pair_datasets(dataset, held_out, "--validation")
        sources, em_options["validation"] = sources + held_out.source_paths, held_out.images
    check_output_path(output, overwrite, *sources)

    if kind is ModelKind.DENSITY:
        graph = _get_only_model(recipes.make_graphs(model, channels or detect_channel_count(dataset.images)), model)
        centres = None if graph.zones is None else getattr(dataset, "centres", None)
        em_options |= options.drop_unset(max_iterations=max_iterations, checkpoint=checkpoint, centres=centres)
        if validation and graph.zones is not None:
            em_options["validation_centres"] = getattr(held_out, "centres", None)
        train: Callable[..., tuple[hj.Model, object]] = hj.select if select else hj.fit
        trained, report = train(graph, dataset.images, seed=seed, **em_options)
        print(trained, report, sep="\n")
    elif isinstance(dataset, hj.FilmSet):
        options.reject_options(kind, max_iterations=max_iterations, model=None if model == "detector" else model)
        print(dataset, flush=True)
        detector = hj.LesionDetector(positive=positive, seed=seed).set_params(**detector_options)
        trained = detector.fit(dataset, checkpoint=checkpoint)
    else:
        options.reject_options(f"{kind}; add --density", checkpoint=checkpoint)
        print(dataset, flush=True)
        trained = _get_only_model(recipes.make_classifiers(model, rule, seed, max_iterations), model)
        trained.set_params(positive=positive)
        trained.fit(dataset.images, dataset.labels, groups=dataset.groups, centres=dataset.centres)
    with open_atomic(output, sources) as temporary_path:
        trained.save(temporary_path)
    print(f"Saved {output}")
