"""Loading models and iterating over input files, for commands that write one output per input."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import hipjax as hj
from hipjax._utils.paths import OutputPaths, get_file_identity, is_directory_path

if TYPE_CHECKING:
    from hipjax.model.model import Model

Job = tuple[Path, str]  # an input file, and its output file or, with a trailing separator, its output directory


def load_density(path: Path) -> Model:
    if not isinstance(model := hj.load(path), hj.Model):
        raise ValueError(f"{path} holds a classifier, not a density; make one with `hipjax fit --density`")
    return model


def _print_line(text: str, stream: TextIO) -> None:
    """A file name need not be valid in the stream's encoding."""
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def _list_inputs(directory: Path, output: str | None, accepts: Callable[[Path], bool], kind: str) -> list[Path]:
    """The input files under `directory`. Every other entry is reported."""
    from hipjax.data.directories import scan_directory

    files, skipped = scan_directory(directory)
    output_directory = Path(output or directory).resolve()
    has_nested_output = directory.resolve() in output_directory.parents
    for path in files:
        if has_nested_output and path.parent.resolve().is_relative_to(output_directory):
            skipped[path] = "in the output directory"
        elif not accepts(path):
            skipped[path] = f"not {kind}"
    for path, reason in sorted(skipped.items()):
        _print_line(f"skipped {path}: {reason}", sys.stderr)
    if not (inputs := [path for path in files if path not in skipped]):
        raise ValueError(f"no file in {directory} is {kind}")
    return inputs


def list_jobs(sources: Sequence[Path], output: str | None, accepts: Callable[[Path], bool], kind: str) -> list[Job]:
    """Each input file with its target.

    Outputs go beside their inputs, or under `output` in the inputs' own sub-directories. For a single file, `output`
    is the output file unless it names a directory. In a directory, a file that `accepts` rejects is reported as not
    being of `kind`.
    """
    if len(sources) == 1 and not sources[0].is_dir() and output and not is_directory_path(output):
        return [(sources[0], output)]
    jobs = {}
    for source in sources:
        root = source if source.is_dir() else source.parent
        for path in _list_inputs(source, output, accepts, kind) if source.is_dir() else [source]:
            directory = Path(output or root) / path.parent.relative_to(root)
            # A file that two arguments name is processed once.
            jobs[get_file_identity(path), directory.resolve(), path.name] = path, f"{directory}{os.sep}"
    return list(jobs.values())


def run_jobs(
    run: Callable[[Path, str, OutputPaths], object], jobs: Sequence[Job], model: Path | None, overwrite: bool
) -> None:
    """Print `run(source, target, outputs)` for each job. A job that fails is reported, and the others go on."""
    outputs = OutputPaths([*(source for source, _ in jobs), *filter(None, [model])], overwrite)
    failure_count = 0
    for source, target in jobs:
        try:
            _print_line(str(run(source, target, outputs)), sys.stdout)
        except (ValueError, OSError) as error:
            if len(jobs) == 1:
                raise
            failure_count += 1
            _print_line(f"error: {error}" if str(source) in str(error) else f"error: {source}: {error}", sys.stderr)
    if failure_count:
        raise ValueError(f"{failure_count} of {len(jobs)} files failed")
