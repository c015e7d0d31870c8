"""The `hipjax` command's entry point.

Command modules import JAX, NumPy and pandas only inside functions, so that `hipjax --help` starts quickly.
"""

import atexit
import gc
import io
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from hipjax._utils.paths import get_cache_directory
from hipjax.cli.comparison import compare
from hipjax.cli.compression import compress, decompress
from hipjax.cli.demo import demo
from hipjax.cli.detection import detect
from hipjax.cli.fitting import fit
from hipjax.cli.recipes import run_python_file
from hipjax.cli.restoration import denoise
from hipjax.cli.sampling import sample
from hipjax.cli.scoring import score

app = typer.Typer(
    help="Exact-likelihood, multi-scale image models. Research software, not a medical device.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, fit, score, sample, compare, detect, compress, decompress, denoise):
    app.command()(command)


@app.callback()
def include_files(
    include: Annotated[
        list[Path] | None, typer.Option(help="Run this Python file first, to define the parts that a model file names.")
    ] = None,
) -> None:
    for path in include or ():
        run_python_file(path)


def main() -> None:
    """Run the command. Only this function changes process-wide settings."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file name need not be valid in the terminal's encoding
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    # JAX reads these as it is imported. Its cache holds programs that it will run, so nobody else may write there.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (cache := get_cache_directory()):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # Imports and tracing make a great many objects that stay. Searching them for cycles, on the way and again at
    # exit, would take much of a short command's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app()
    except (ValueError, TypeError, OSError) as error:
        sys.exit(f"error: {error}")
