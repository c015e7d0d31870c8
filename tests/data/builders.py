"""Synthetic pixels and files for the tests of readers and of the codec."""

import contextlib
import resource
import signal

import numpy as np
import pydicom
from pydicom import uid

DEEP = np.random.default_rng(0).integers(5, 4000, (40, 36)).astype(np.uint16)
SHALLOW = (DEEP // 16).astype(np.uint8)
COLOUR = np.dstack([SHALLOW, SHALLOW[::-1], SHALLOW[:, ::-1]])


def make_item(**attributes):
    item = pydicom.Dataset()
    for keyword, value in attributes.items():
        if isinstance(value, pydicom.DataElement):
            item.add(value)
        else:
            setattr(item, keyword, value)
    return item


def write_dicom(path, pixels=DEEP, photometric="MONOCHROME2", syntax=None, codestream=None, **attributes):
    """Write `pixels` with 8 or 12 (signed: 13) stored bits, or `codestream` in their place."""
    file = make_item(SOPClassUID=uid.SecondaryCaptureImageStorage, PatientName="Synthetic^Phantom")
    file.set_pixel_data(pixels, photometric, 8 if pixels.itemsize == 1 else 13 if pixels.dtype.kind == "i" else 12)
    if syntax == uid.RLELossless:
        file.compress(syntax)
    elif syntax:
        file.file_meta.TransferSyntaxUID = syntax
    if codestream:
        file.PixelData = pydicom.encaps.encapsulate([bytes(codestream)])
    file.update(make_item(**attributes))
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path


def repeat_as_rgb(pixels, alpha=None):
    return np.dstack([pixels] * 3 + ([] if alpha is None else [np.full_like(pixels, alpha)]))


def get_mode(path):
    return path.stat().st_mode & 0o777


@contextlib.contextmanager
def limit_file_size(byte_count):
    """Make longer writes fail, as on a full disk."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
