"""The `compress` and `decompress` commands."""

import functools
from pathlib import Path
from typing import Annotated

import typer

from hipjax._utils.paths import OutputPaths
from hipjax.cli.files import list_jobs, load_density, run_jobs
from hipjax.cli.options import DensityFile, Overwrite, make_output_option

# A string, because `Path` would drop the trailing slash that marks a directory.
Target = Annotated[str | None, make_output_option("A file, or a directory/. [default: beside each input]")]


def compress(
    sources: Annotated[list[Path], typer.Argument(help="Image files or directories.")],
    output: Target = None,
    model: DensityFile = None,
    max_error: Annotated[int | None, typer.Option(min=0, help="The largest change of any pixel.")] = None,
    rms: Annotated[float | None, typer.Option(min=0, help="The largest root mean square error.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Compress images to .hipz files, by default without loss.

    A lossless stream keeps its file's header and metadata, and so holds any patient details in them.
    """
    from hipjax.codec.files import write_compressed
    from hipjax.data.directories import is_image_file
    from hipjax.data.files import detect_file_format

    density = load_density(model) if model else None

    def compress_source(source: Path, target: str, outputs: OutputPaths) -> str:
        path = write_compressed(source, target, outputs, density, max_error, rms)
        summary = f"{path}: {source.stat().st_size:,} to {path.stat().st_size:,} bytes"
        if detect_file_format(source) != "dicom":
            return summary
        header = "without its DICOM header" if max_error or rms else "with its header and the patient's details"
        return f"{summary}, {header}"

    run_jobs(compress_source, list_jobs(sources, output, is_image_file, "an image"), model, overwrite)


def decompress(
    sources: Annotated[list[Path], typer.Argument(help=".hipz files, or directories of them.")],
    output: Target = None,
    model: Annotated[Path | None, typer.Option(help="The density that compressed them, if one was given.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Restore compressed images."""
    from hipjax.codec.files import SUFFIX, write_decompressed

    density = load_density(model) if model else None
    jobs = list_jobs(sources, output, lambda path: path.suffix.lower() == SUFFIX, f"a {SUFFIX} file")
    run_jobs(functools.partial(write_decompressed, model=density), jobs, model, overwrite)
