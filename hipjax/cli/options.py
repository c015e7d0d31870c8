"""Arguments and options that several commands share."""

import os
from pathlib import Path
from typing import Annotated, TypedDict

import typer
from typer.models import OptionInfo

from hipjax._utils.paths import check_output_path, is_directory_path

DatasetPath = Annotated[Path, typer.Argument(help="A labelled set, a film set, or a directory of images.")]
ModelFile = Annotated[Path, typer.Argument(help="A file from `hipjax fit`.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an output that exists.")]
Seed = Annotated[int, typer.Option(help="Seeds everything random.")]
Spacing = Annotated[float | None, typer.Option(help="Millimetres per pixel, if the files or the table lack it.")]
Positive = Annotated[str | None, typer.Option(help="The label of the finding.")]
Rule = Annotated[str, typer.Option(help="How a graph classifies: posterior, or likelihood_ratio as in the paper.")]
Columns = Annotated[list[str] | None, typer.Option(help="A table's own header for a role: patient=case. Repeat it.")]
Channel = Annotated[int | None, typer.Option(help="The channel to take from colour images.")]
Channels = Annotated[int | None, typer.Option(min=1, help="A preset density's channels. [default: the images']")]
Restarts = Annotated[int | None, typer.Option(min=1, help="Fit a density from this many starts, and keep the best.")]
MaxIterations = Annotated[int | None, typer.Option(min=1, help="The most EM iterations for each fit of a graph.")]
Backbone = Annotated[
    str | None, typer.Option(help="A detector's pretrained network: a Hugging Face name or directory.")
]
Init = Annotated[str | None, typer.Option(help="A detector to fine-tune: masses, calcifications or a file.")]
Steps = Annotated[int | None, typer.Option(min=1, help="A detector's optimiser steps.")]
Frame = Annotated[int | None, typer.Option(help="The frame to take from multi-frame files.")]
Window = Annotated[bool, typer.Option("--window", help="Apply DICOM files' windows, and make their padding black.")]
DensityFile = Annotated[Path | None, typer.Option(help="A density from `hipjax fit`. [default: the shipped one]")]
MODEL_HELP = (
    "A preset graph such as hip, hmt or for_codec; your own, from FILE.py[:NAME], FILE.json or FILE.hip; "
    "hpnn[-calc|-combined] or hybrid[-calc]; or, on a film set, detector."
)


class ReadingOptions(TypedDict):
    """Keywords for `read_dataset` and `find_images`."""

    columns: dict[str, str]
    spacing: float | None
    channel: int | None
    frame: int | None
    window: bool


def make_output_option(help_text: str) -> OptionInfo:
    return typer.Option("--output", "-o", help=help_text)


def parse_reading_options(
    column: list[str] | None, *, spacing: float | None, channel: int | None, frame: int | None, window: bool
) -> ReadingOptions:
    pairs = [text.partition("=") for text in column or ()]
    if not all(header for _, _, header in pairs):
        raise ValueError("--column takes ROLE=HEADER, such as --column patient=case")
    columns = {role: header for role, _, header in pairs}
    return ReadingOptions(columns=columns, spacing=spacing, channel=channel, frame=frame, window=window)


def check_output_file(output: str, overwrite: bool) -> None:
    """Refuse an output that could not be written as one file, before any long work."""
    if is_directory_path(output):
        raise IsADirectoryError(f"{output} names a directory, but --output must be a file")
    parent = next(path for path in check_output_path(output, overwrite).absolute().parents if path.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise PermissionError(f"cannot write {output}: {parent} is not a writable directory")


def drop_unset(**options: object) -> dict[str, object]:
    """Return the options that were given, so that the others keep the defaults of the function that takes them."""
    return {name: value for name, value in options.items() if value is not None}


def reject_options(context: str, **options: object) -> None:
    """Raise `ValueError` if any of `options` was given, since it would have no effect in `context`."""
    for name in drop_unset(**options):
        raise ValueError(f"--{name.replace('_', '-')} does not apply to {context}")
