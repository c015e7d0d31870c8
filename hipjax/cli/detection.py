"""The `detect` command."""

from pathlib import Path
from typing import Annotated

import typer

from hipjax.cli.options import (
    Channel,
    Columns,
    Frame,
    Overwrite,
    Positive,
    Spacing,
    Window,
    make_output_option,
    parse_reading_options,
)


def _is_model_file(path: Path) -> bool:
    """Whether `path` has our suffix or starts like a safetensors file: an 8-byte length, then JSON."""
    if path.suffix == ".hip" or not path.is_file():
        return path.suffix == ".hip"
    with path.open("rb") as file:
        return file.read(10)[4:] == b'\0\0\0\0{"'


def detect(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="[MODEL] FILMS...",
            help="Whole mammograms, directories of them or film sets, after an optional file from `hipjax fit`.",
        ),
    ],
    model: Annotated[
        str | None, typer.Option(help="masses, calcifications, or a file from `hipjax fit`. [default: masses]")
    ] = None,
    output: Annotated[Path, make_output_option("A directory for marks.csv, marks.json and overlays.")] = Path("marks"),
    marks: Annotated[int, typer.Option(min=1, help="The most marks per film.")] = 10,
    overlays: Annotated[bool, typer.Option(help="Draw each film with its marks.")] = True,
    positive: Positive = None,
    spacing: Spacing = None,
    column: Columns = None,
    channel: Channel = None,
    frame: Frame = None,
    window: Window = False,
    overwrite: Overwrite = False,
) -> None:
    """Mark lesions on whole films, by default with the shipped mass detector."""
    from hipjax._utils.paths import OutputPaths
    from hipjax.cli.marks import list_films, write_marks
    from hipjax.detection.marks import get_detected_label, resolve_detector
    from hipjax.detection.shipped import DETECTOR_FILES
    from hipjax.loading import load_predictor

    if _is_model_file(paths[0]):
        if model is not None:
            raise ValueError(f"two models were given, {paths[0]} and --model {model}")
        model_path, *paths = paths
    else:
        model_path = DETECTOR_FILES.get(model or "masses") or Path(model or "")
    if not paths:
        raise ValueError(f"no films were given after the model {model_path}")
    OutputPaths(overwrite=overwrite).claim(output)
    detector = resolve_detector(load_predictor(model_path))
    label = get_detected_label(detector, positive)
    reading = parse_reading_options(column, spacing=spacing, channel=channel, frame=frame, window=window)
    films = list_films(paths, output, str(label), reading)
    outputs = OutputPaths([model_path, *paths, *(film.path for film in films)], overwrite)
    failure_count = write_marks(detector, films, output, outputs, label, marks, overlays)
    print(f"Wrote {output / 'marks.csv'}, COCO results{' and overlays' * overlays} for {len(films)} films.")
    if failure_count:
        raise ValueError(f"{failure_count} films could not be searched; see the error column")
