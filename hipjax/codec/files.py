"""Compressing and restoring image files."""

from pathlib import Path

import numpy as np

from hipjax._utils.paths import OutputPaths, PathLike, add_error_context, resolve_target, write_atomic
from hipjax.codec import attachments, images, splitters, stream
from hipjax.data.files import (
    SUFFIXES_BY_FORMAT,
    WRITABLE_SUFFIXES,
    decode_image,
    detect_file_format,
    make_writable_name,
    serialise_image,
)
from hipjax.data.formats.frame import AmbiguousSelectionError, Selection
from hipjax.model.model import Model

SUFFIX = ".hipz"


def _split_file(source: Path, file_format: str | None, is_lossless: bool) -> tuple[bytes, np.ndarray]:
    """The stream's attachment, and the values to encode."""
    if is_lossless and file_format == "dicom":
        from hipjax.codec.dicom import split_dicom_file

        file = split_dicom_file(source.read_bytes())
        return attachments.pack_attachment(file), file.values
    try:
        image = decode_image(source, file_format, Selection())
    except AmbiguousSelectionError as error:
        raise ValueError(f"{error.content}, but only one grey frame can be compressed") from None
    if not is_lossless or file_format is None or image.dtype.kind == "f":  # the encoder rejects floats
        return b"", image
    content = source.read_bytes()
    if file_format == "png" and source.suffix.lower() == ".png" and splitters.is_plain_png(content):
        return b"", image
    file = splitters.split_image_file(content, file_format, image)
    return attachments.pack_attachment(file), file.values


def write_compressed(
    source: Path,
    target: PathLike | None,
    outputs: OutputPaths,
    model: Model | None,
    max_error: int | None,
    rms: float | None,
) -> Path:
    """`compress_file` as one step of a run, whose inputs and earlier outputs `outputs` protects."""
    file_format = detect_file_format(source)
    path = outputs.claim(resolve_target(source, target, source.name + SUFFIX))
    with add_error_context(f"cannot compress {source}"):
        attachment, values = _split_file(source, file_format, is_lossless=not max_error and not rms)
        blob = images.encode_stream(values, model, max_error, rms)._replace(attachment=attachment).to_bytes()
    write_atomic(path, blob, [source])
    return path


def compress_file(
    source: PathLike,
    target: PathLike | None = None,
    model: Model | None = None,
    *,
    max_error: int | None = None,
    rms: float | None = None,
    overwrite: bool = False,
) -> Path:
    """Compress an image file of one grey frame.

    A lossless stream keeps all of the file's content, and so **holds any patient details in its header**. A lossy
    stream holds only the pixels that `read_image` gives. The stream is no more readable than `source`.

    Args:
        source: The image file.
        target: The output file, or a directory that exists or ends with a slash. By default beside `source`.
        model: A density, which decompression then needs too. By default the shipped one.
        max_error: The largest change of any pixel, in grey levels.
        rms: The largest root mean square error, in grey levels.
        overwrite: Replace an existing output. `source` is never replaced.

    Returns:
        The path of the stream.

    Raises:
        FileExistsError: If the output is `source` or a special file, or exists and `overwrite` is not set.
        ValueError: If the file is damaged, or holds colour, several frames or floats.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     _ = (source := Path(directory, "tiny.pgm")).write_bytes(b"P5 2 1 100 AB")
        ...     compress_file(source).name
        'tiny.pgm.hipz'
    """
    return write_compressed(Path(source), target, OutputPaths([source], overwrite), model, max_error, rms)


def _get_restored_name(source: Path, file_format: str) -> str:
    """The name from before compression, with the format's suffix if it has none. DICOM files often have none."""
    name = source.name.removesuffix(SUFFIX)
    needs_suffix = name == source.name or (file_format != "dicom" and not Path(name).suffix)
    return name + SUFFIXES_BY_FORMAT[file_format][0] if needs_suffix else name


def write_decompressed(source: Path, target: PathLike | None, outputs: OutputPaths, model: Model | None) -> Path:
    """`decompress_file` as one step of a run, whose inputs and earlier outputs `outputs` protects."""
    blob, context = source.read_bytes(), f"cannot decompress {source}"
    with add_error_context(context):
        parsed = stream.parse_stream(blob)
        file_format = attachments.detect_attached_format(parsed.attachment) if parsed.attachment else None
    if file_format is None:
        name = make_writable_name(source.name.removesuffix(SUFFIX), parsed.dtype)
    else:
        name = _get_restored_name(source, file_format)
    path = outputs.claim(resolve_target(source, target, name))
    suffix = path.suffix.lower()
    keeps_format = file_format is not None and (
        path.name == name
        or suffix in SUFFIXES_BY_FORMAT[file_format]
        or (file_format == "dicom" and suffix not in WRITABLE_SUFFIXES)
    )
    with add_error_context(context):
        if keeps_format:
            content = attachments.restore_file(parsed.attachment, images.decode_stream(parsed, model))
        else:
            content = serialise_image(images.decompress(blob, model), suffix)
    write_atomic(path, content, [source])
    return path


def decompress_file(
    source: PathLike, target: PathLike | None = None, model: Model | None = None, *, overwrite: bool = False
) -> Path:
    """Restore a compressed file.

    A lossless stream from `compress_file` becomes the original file, unless the suffix of `target` names another
    format. Any other stream becomes a PNG, PGM, TIFF or NPY file.

    Args:
        source: The stream.
        target: The output file, or a directory that exists or ends with a slash. By default beside `source`.
        model: The density that compressed it, if one was given.
        overwrite: Replace an existing output. `source` is never replaced.

    Returns:
        The path of the image file.

    Raises:
        FileExistsError: If the output is `source` or a special file, or exists and `overwrite` is not set.
        ValueError: If the stream is damaged or needs another model.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     _ = (source := Path(directory, "tiny.pgm")).write_bytes(b"P5 2 1 100 AB")
        ...     decompress_file(compress_file(source), f"{directory}/restored/").read_bytes()
        b'P5 2 1 100 AB'
    """
    return write_decompressed(Path(source), target, OutputPaths([source], overwrite), model)
