"""The `score` command."""

import contextlib
import functools
import sys
from pathlib import Path
from typing import Annotated

import typer

from hipjax._utils.paths import OutputPaths, check_output_path, open_atomic
from hipjax.cli import options


def score(
    model: options.ModelFile,
    images: Annotated[list[Path], typer.Argument(help="Image files, directories or data sets.")],
    output: Annotated[str | None, options.make_output_option("A CSV file, in place of standard output.")] = None,
    novelty_maps: Annotated[
        Path | None, typer.Option(help="A directory for a density's map of what is unfamiliar in each image.")
    ] = None,
    spacing: options.Spacing = None,
    column: options.Columns = None,
    channel: options.Channel = None,
    frame: options.Frame = None,
    window: options.Window = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a CSV row per image: its log-density, or its class, probabilities and novelty."""
    from hipjax.cli.novelty_maps import is_novelty_output, write_novelty_map
    from hipjax.cli.score_tables import generate_score_tables
    from hipjax.data.region_sets import find_images, find_table
    from hipjax.data.tables import format_csv
    from hipjax.loading import load_predictor

    if output:
        options.check_output_file(output, overwrite)
    loaded = load_predictor(model)
    trained = getattr(loaded, "model_", loaded)
    reading = options.parse_reading_options(column, spacing=spacing, channel=channel, frame=frame, window=window)
    files, centres = find_images(images, **reading)
    failure_count, write_map = 0, None
    if novelty_maps:
        if getattr(trained, "novelty_calibration", None) is None:
            raise ValueError(f"--novelty-maps needs a density with a novelty calibration, which {model} is not")
        OutputPaths(overwrite=overwrite).claim(novelty_maps)
        kept = [index for index, path in enumerate(files.paths) if not is_novelty_output(path, novelty_maps)]
        files, centres = files[kept], centres[kept]
        outputs = OutputPaths([model, *files.paths], overwrite)
        write_map = functools.partial(write_novelty_map, trained, novelty_maps, outputs)
    with contextlib.ExitStack() as stack:
        stream = sys.stdout
        if output:
            sources = [*files.paths, *filter(None, map(find_table, images))]
            check_output_path(output, overwrite, model, *sources)
            stream = stack.enter_context(stack.enter_context(open_atomic(output, sources)).open("w", encoding="utf-8"))
        for index, table in enumerate(generate_score_tables(trained, files, centres, write_map)):
            print(format_csv(table, header=index == 0), end="", file=stream, flush=True)
            failure_count += table.error.count()
    if failure_count:
        raise ValueError(f"{failure_count} images could not be scored; see the error column")
