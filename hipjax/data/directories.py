"""Listing the files under a directory."""

import collections
from pathlib import Path
from typing import NamedTuple

from hipjax._utils.paths import PathLike, get_file_identity
from hipjax.data.files import SUFFIXES_BY_FORMAT, detect_file_format

# Images that `read_image` rejects. They are listed, so that each is reported and not silently left out.
_UNSUPPORTED_SUFFIXES = (
    *(".avif", ".heic", ".jls", ".jxl", ".ljpeg", ".exr", ".fits", ".svs", ".ndpi"),
    *(".czi", ".lif", ".lsm", ".nd2", ".mha", ".mhd", ".nii", ".nii.gz", ".nrrd"),
)
_IMAGE_SUFFIXES = (*(suffix for group in SUFFIXES_BY_FORMAT.values() for suffix in group), *_UNSUPPORTED_SUFFIXES)


class DirectoryListing(NamedTuple):
    """The files under a directory, in order, and the reason for each entry that is left out."""

    files: list[Path]
    skipped: dict[Path, str]


def scan_directory(directory: PathLike) -> DirectoryListing:
    """List files recursively. Symbolic links are followed, and each directory is visited once.

    A broken link is listed as a file, so that reading it reports it. An unreadable directory raises `OSError`.
    """
    files, skipped = [], {}
    visited: dict[object, Path] = {}
    pending = collections.deque([Path(directory)])
    while pending:
        current = pending.popleft()
        if (first := visited.setdefault(get_file_identity(current), current)) != current:
            skipped[current] = f"the same directory as {first}"
            continue
        for path in sorted(current.iterdir()):
            if path.name.startswith((".", "__MACOSX")):
                skipped[path] = "hidden"
            elif path.is_dir():  # links go last, so that a directory is listed under its real name
                (pending.append if path.is_symlink() else pending.appendleft)(path)
            elif path.is_file() or not path.exists():
                files.append(path)
            else:
                skipped[path] = "not a regular file"
    return DirectoryListing(sorted(files), skipped)


def list_visible_files(directory: PathLike) -> list[Path]:
    """The files of `scan_directory`."""
    return scan_directory(directory).files


def is_image_file(path: Path) -> bool:
    """Whether a file has an image's suffix or, like the numbered files that scanners write, an image's content."""
    if path.name.upper() == "DICOMDIR":
        return False
    if path.name.lower().endswith(_IMAGE_SUFFIXES):
        return True
    has_suffix = path.suffix[1:].isalpha()
    try:
        file_format = detect_file_format(path)
    except OSError:
        return not has_suffix
    return file_format == "dicom" or (file_format is not None and not has_suffix)


def image_files(folder: PathLike) -> list[Path]:
    """List the images under a directory, recursively and in order.

    Args:
        folder: The directory. Symbolic links are followed.

    Returns:
        The images' paths, without hidden files and files that are not images. Images in formats that `read_image`
        does not support are included, so that reading them raises an error.

    Raises:
        OSError: If the directory or one below it cannot be listed.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     for name in ("b.png", "a.dcm", "notes.txt", ".hidden.png"):
        ...         Path(directory, name).touch()
        ...     [path.name for path in image_files(directory)]
        ['a.dcm', 'b.png']
    """
    return [path for path in list_visible_files(folder) if is_image_file(path)]


def find_file(directory: Path, name: str) -> Path | None:
    """The file in `directory` called `name`, preferring that exact letter case."""
    matches = [path for path in sorted(directory.iterdir()) if path.name.lower() == name]
    return directory / name if directory / name in matches else next(iter(matches), None)
