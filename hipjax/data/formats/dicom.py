"""Pixels and pixel spacing from DICOM. Section numbers refer to PS3.3."""

import io
import itertools
import zlib
from pathlib import Path

import numpy as np
import pydicom
from pydicom import filereader, uid
from pydicom import pixels as dicom_pixels

from hipjax.data.formats import jpeg
from hipjax.data.formats.dicom_greyscale import FrameAttributes, transform_greyscale
from hipjax.data.formats.frame import Frame, Pixels, Selection, Source
from hipjax.data.limits import MAX_SAMPLES, check_size

_PLUGIN_NAME = "hipjax-imagecodecs"
_PLUGIN_SYNTAXES = (
    uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    *uid.JPEGLSTransferSyntaxes,
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.HTJ2K,
)
_COLOUR_SPACES = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")  # pydicom returns these as RGB
_PIXEL_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_INFLATE_STEP_BYTES = 2**14
_CENTIMETRES = 3  # Physical Units X and Y Direction, C.8.5.5.1.15

# pydicom tries plugins in order of registration, so this changes nothing that a user's program could already decode.
for _decoder in map(dicom_pixels.get_decoder, _PLUGIN_SYNTAXES):
    if _PLUGIN_NAME not in _decoder.available_plugins:
        _decoder.add_plugin(_PLUGIN_NAME, (jpeg.__name__, jpeg.decode_dicom_frame.__name__))


def _check_inflated_size(source: Source) -> None:
    """pydicom inflates a deflated file whole, even to read its header, so measure the result first."""
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source.getvalue()) as file:
        if filereader.read_preamble(file, force=True) is None:
            return
        meta = filereader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
        if meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
            return
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        sizes = (len(inflater.decompress(block)) for block in iter(lambda: file.read(_INFLATE_STEP_BYTES), b""))
        if any(total > MAX_SAMPLES for total in itertools.accumulate(sizes)):
            raise ValueError(f"its inflated size is over the limit of {MAX_SAMPLES:,} bytes")


def read_file(source: Source, header_only: bool = False) -> pydicom.FileDataset:
    """Parse a DICOM image, with or without a preamble, and check its size. Pixels are not decoded."""
    _check_inflated_size(source)
    file = pydicom.dcmread(source, stop_before_pixels=header_only, force=True)
    if not (file.get("Rows") and file.get("Columns")):
        raise ValueError("this DICOM file holds no image")
    check_size(file.Rows, file.Columns, file.get("SamplesPerPixel") or 1)
    if not (header_only or any(keyword in file for keyword in _PIXEL_KEYWORDS)):
        raise ValueError("it has no pixel data, and may be truncated")
    if not file.file_meta.get("TransferSyntaxUID"):
        is_implicit, is_little_endian = file.original_encoding
        explicit = uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
        file.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else explicit
    return file


def get_frame_count(file: pydicom.Dataset) -> int:
    return int(file.get("NumberOfFrames") or 1)


def get_plugin_name(file: pydicom.Dataset) -> str:
    """The decoder plugin for `file`. It is fixed, so that pixels do not depend on which other plugins are installed."""
    return _PLUGIN_NAME if file.file_meta.TransferSyntaxUID in _PLUGIN_SYNTAXES else ""


def _decode_stored_values(file: pydicom.Dataset, index: int) -> Pixels:
    file.NumberOfFrames = get_frame_count(file)
    shift = 0
    if "PixelData" in file:
        file.BitsStored = file.get("BitsStored") or file.BitsAllocated
        file.PixelRepresentation = file.get("PixelRepresentation") or 0
        # Older files may store their bits above the lowest ones (PS3.5 8.1.1); pydicom ignores High Bit.
        high_bit = file.get("HighBit") or 0
        if file.BitsStored <= high_bit < file.BitsAllocated and not file.file_meta.TransferSyntaxUID.is_compressed:
            shift = high_bit + 1 - file.BitsStored
    bit_count = (file.get("BitsStored") or 0) + shift
    stored = dicom_pixels.pixel_array(file, index=index, decoding_plugin=get_plugin_name(file), bits_stored=bit_count)
    return stored >> shift if shift else stored


def read_frame(source: Source, selection: Selection) -> Frame:
    file = read_file(source)
    index = selection.resolve_frame(get_frame_count(file))
    photometric = file.get("PhotometricInterpretation")
    if photometric in ("MONOCHROME1", "MONOCHROME2"):
        stored = _decode_stored_values(file, index)
        return Frame(transform_greyscale(stored, FrameAttributes(file, index), selection.window))
    if photometric == "PALETTE COLOR":
        colours = dicom_pixels.apply_color_lut(_decode_stored_values(file, index), file)
        return Frame(colours, has_alpha=colours.shape[2] == 4)
    if photometric not in _COLOUR_SPACES:
        raise ValueError(f"its Photometric Interpretation {photometric!r} is not supported")
    return Frame(_decode_stored_values(file, index))


def _get_spacing_pair(attributes: FrameAttributes, keyword: str) -> np.ndarray | None:
    """A (row, column) spacing attribute. Zero, which writers use for an unknown spacing, counts as absent."""
    values = attributes.get_numbers(keyword)
    return np.resize(values, 2) if values.size and (values > 0).all() and np.isfinite(values).all() else None


def _get_magnification(attributes: FrameAttributes) -> float:
    """The ratio of sizes at the detector to sizes in the patient (C.8.11.5)."""
    detector_distance = attributes.get_number("DistanceSourceToDetector", 0)
    patient_distance = attributes.get_number("DistanceSourceToPatient", 0)
    ratio = detector_distance / patient_distance if 0 < patient_distance <= detector_distance else 1
    factor = attributes.get_number("EstimatedRadiographicMagnificationFactor", 0)
    return factor if factor >= 1 else ratio


def _get_ultrasound_spacing(attributes: FrameAttributes) -> np.ndarray | None:
    """The spacing on which all spatial regions of an ultrasound image agree (C.8.5.5)."""
    spacings = {
        (10 * abs(region.PhysicalDeltaY), 10 * abs(region.PhysicalDeltaX))
        for region in attributes.get_items("SequenceOfUltrasoundRegions")
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES
        and region.get("PhysicalDeltaY")
        and region.get("PhysicalDeltaX")
    }
    return np.array(spacings.pop()) if len(spacings) == 1 else None


def read_spacing(path: Path, frame: int | None = None) -> np.ndarray | None:
    """The millimetres in the patient between rows and between columns, if the header gives them.

    Pixel Spacing is calibrated unless it only repeats the spacing at the detector or on the scanned film (10.7.1.1).
    Those are divided by the radiographic magnification.
    """
    attributes = FrameAttributes(read_file(path, header_only=True), frame or 0)
    spacing = _get_spacing_pair(attributes, "PixelSpacing")
    keywords = ("ImagerPixelSpacing", "NominalScannedPixelSpacing", "ImagePlanePixelSpacing")
    detector = next((pair for key in keywords if (pair := _get_spacing_pair(attributes, key)) is not None), None)
    if detector is None:
        return _get_ultrasound_spacing(attributes) if spacing is None else spacing
    is_calibrated = spacing is not None and (
        attributes.get_text("PixelSpacingCalibrationType") or not np.allclose(spacing, detector, rtol=1e-3)
    )
    return spacing if is_calibrated else detector / _get_magnification(attributes)


def read_patient(path: Path) -> tuple[str, str]:
    """Patient ID and Patient's Name, for `hipjax.data.patients`."""
    header = read_file(path, header_only=True)
    return str(header.get("PatientID") or ""), str(header.get("PatientName") or "")
