"""Atomic writes, and checks that an output replaces no input, special file or other output."""

import contextlib
import itertools
import os
import stat
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import platformdirs

PathLike = str | os.PathLike[str]


def is_directory_path(path: PathLike) -> bool:
    """Whether `path` is a directory, or names one with a trailing separator (which `Path` discards)."""
    return os.fspath(path).endswith(("/", os.sep)) or Path(path).is_dir()


def resolve_target(source: Path, target: PathLike | None, default_name: str) -> Path:
    """The output file: `target` itself, or `default_name` in the directory `target` or else beside `source`."""
    if target and not is_directory_path(target):
        return Path(target)
    return Path(target or source.parent) / default_name


def _reject_special_file(path: Path) -> None:
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise FileExistsError(f"{path} is a device, pipe or socket, not a regular file; choose another output")


def _compute_output_mode(target: Path, default_mode: int, group_id: int, sources: Iterable[PathLike]) -> int:
    """The permission bits of `target` if it exists, else `default_mode`, less any access that a source denies."""
    mode = stat.S_IMODE(target.stat().st_mode if target.exists() else default_mode)
    files = {Path(source).resolve() for source in sources if Path(source).is_file()}
    # A private directory protects its files too, unless it also contains the target.
    directories = {parent for file in files for parent in file.parents} - set(target.parents)
    for path in files | directories:
        status = path.stat()
        access = stat.S_IROTH if path in files else stat.S_IXOTH
        if not status.st_mode & access:
            mode &= ~stat.S_IRWXO
        if not status.st_mode & (access << 3 if status.st_gid == group_id else access):
            mode &= ~stat.S_IRWXG
    return mode


@contextlib.contextmanager
def open_atomic(path: PathLike, sources: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Yield a temporary file that replaces `path` when the block succeeds. Prefer `write_atomic`.

    Args:
        path: The output file. Its parent directories are created, and a symbolic link is followed.
        sources: The files that the content derives from. The output is no more readable than any of them.

    Raises:
        OSError: If `path` is a directory, a special file or write-protected, or if the write fails.
    """
    if is_directory_path(path):
        raise IsADirectoryError(f"{os.fspath(path)} names a directory, but the output is one file")
    _reject_special_file(Path(path))
    target = Path(path).resolve()
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"{path} is write-protected")
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{uuid.uuid4().hex}{target.suffix[:16]}")
    try:
        # Only a new file shows the umask and the inherited group. A descriptor opened on it would outlive a chmod,
        # so the content goes into a second file that is private from its creation.
        temporary_path.touch(exist_ok=False)
        defaults = temporary_path.stat()
        temporary_path.unlink()
        temporary_path.touch(0o600, exist_ok=False)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        with contextlib.suppress(PermissionError):  # FAT and some network file systems have no permission bits
            temporary_path.chmod(_compute_output_mode(target, defaults.st_mode, defaults.st_gid, sources))
        temporary_path.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary_path)):
            error.filename = os.fspath(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomic(path: PathLike, data: bytes, sources: Iterable[PathLike] = ()) -> None:
    """Write all of `data` to `path`, or raise and leave `path` unchanged. See `open_atomic`.

    Encode in memory and call this: some writers, such as `np.save`, do not report a short write to a file.
    """
    with open_atomic(path, sources) as temporary_path:
        temporary_path.write_bytes(data)


def _generate_numbered_paths(path: Path, suffix: str) -> Iterator[Path]:
    yield path
    for number in itertools.count(2):
        yield path.with_name(f"{path.name.removesuffix(suffix)}-{number}{suffix}")


def find_unused_path(stem: str) -> Path:
    """`stem`, or the first of `stem-2`, `stem-3`, ... that does not exist."""
    return next(path for path in _generate_numbered_paths(Path(stem), "") if not path.exists(follow_symlinks=False))


def get_file_identity(path: PathLike) -> tuple[int, int] | Path:
    """A key that all names of a file share: through links and, where the file system ignores it, letter case."""
    try:
        status = Path(path).stat()
    except OSError:
        return Path(path).resolve()
    return status.st_dev, status.st_ino


class OutputPaths:
    """The outputs of one run. Claim each just before it is written.

    Args:
        inputs: Every file that the run reads. None of them can be claimed, even with `overwrite`.
        overwrite: Whether files from before the run may be replaced.
    """

    def __init__(self, inputs: Iterable[PathLike] = (), overwrite: bool = False) -> None:
        self._inputs = {get_file_identity(path) for path in inputs if Path(path).is_file()}
        self._overwrite = overwrite
        self._outputs: set[tuple[int, int] | Path] = set()
        self._last_output: Path | None = None

    def _describe_collision(self, path: Path) -> str | None:
        if self._last_output:  # it has been written since it was claimed, and so has a new inode
            self._outputs.add(get_file_identity(self._last_output))
        identity = get_file_identity(path)
        if identity in self._outputs or path.resolve() in self._outputs:
            return "is the output of another input"
        return "is also an input" if identity in self._inputs else None

    def claim(self, path: PathLike) -> Path:
        """Reserve `path` as an output, and return it.

        Raises:
            FileExistsError: If `path` is an input, an earlier output or a special file or, without `overwrite`, an
                existing file or a non-empty directory.
        """
        path = Path(path)
        _reject_special_file(path)
        if collision := self._describe_collision(path):
            raise FileExistsError(f"{path} {collision}; choose another output")
        if not self._overwrite and (path.is_file() or (path.is_dir() and any(path.iterdir()))):
            raise FileExistsError(f"{path} exists; pass --overwrite (in Python, overwrite=True) to replace it")
        self._outputs.add(path.resolve())
        self._last_output = path
        return path

    def claim_unique(self, path: PathLike) -> Path:
        """Claim `path` or, if it is an input or an earlier output, the first free one of `stem-2.suffix`, ..."""
        candidates = _generate_numbered_paths(Path(path), Path(path).suffix)
        return self.claim(next(candidate for candidate in candidates if not self._describe_collision(candidate)))


def check_output_path(path: PathLike, overwrite: bool, *inputs: PathLike) -> Path:
    """Return the only output of a run as a `Path`, after the checks of `OutputPaths.claim`."""
    return OutputPaths(inputs, overwrite).claim(path)


@contextlib.contextmanager
def add_error_context(context: str) -> Iterator[None]:
    """Re-raise any exception as a `ValueError` prefixed with `context`: decoders' errors do not name the file."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"{context}: {str(error) or type(error).__name__}") from error


def get_cache_directory() -> Path | None:
    """A cache directory that only this user can access, or None if there is none."""
    directory = platformdirs.user_cache_path("hipjax")
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        status = directory.stat()
    except OSError:
        return None
    is_private = os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o077)
    return directory if is_private and os.access(directory, os.W_OK) else None
