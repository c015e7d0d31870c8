import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import DataElement, uid

import hipjax as hj
from hipjax.data.images import ImageFiles, resolve_spacings
from tests.data.builders import COLOUR, DEEP, SHALLOW, make_item, write_dicom

SIGNED = DEEP.astype(np.int16) - 2000
ROW = np.array([[0, 1000, 1500, 2000, 4095]], np.uint16)


def make_table(entries, first_input=0, bit_depth=16, dtype="<u2"):
    descriptor = DataElement("LUTDescriptor", "US", [len(entries), first_input, bit_depth])
    data = DataElement("LUTData", "OW", np.asarray(entries, dtype).tobytes())
    return [make_item(LUTDescriptor=descriptor, LUTData=data)]


def convert_to_unsigned(pixels):
    """JPEG and JPEG-LS hold signed pixels as their stored bits."""
    return (pixels & 2**13 - 1).astype(np.uint16) if pixels.dtype.kind == "i" else pixels


LOSSLESS_ENCODERS = {
    uid.JPEGLosslessSV1: lambda x, bits: imagecodecs.jpeg8_encode(
        convert_to_unsigned(x), lossless=True, bitspersample=bits
    ),
    uid.JPEGLSLossless: lambda x, bits: imagecodecs.jpegls_encode(
        convert_to_unsigned(x), bitspersample=bits, spiff=False
    ),
    uid.JPEG2000Lossless: lambda x, bits: imagecodecs.jpeg2k_encode(
        x, codecformat="j2k", bitspersample=bits, mct=False
    ),
    uid.HTJ2KLossless: lambda x, bits: imagecodecs.htj2k_encode(x, bitspersample=bits, rgb=False),
    uid.RLELossless: lambda x, bits: None,
    uid.DeflatedExplicitVRLittleEndian: lambda x, bits: None,
}


@pytest.mark.parametrize("syntax", LOSSLESS_ENCODERS, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize(("pixels", "bits"), [(SHALLOW, 8), (DEEP, 12), (SIGNED, 13), (COLOUR, 8)])
def test_lossless_syntax_gives_the_stored_values(syntax, pixels, bits, tmp_path):
    photometric = "RGB" if pixels.ndim == 3 else "MONOCHROME2"
    path = write_dicom(tmp_path / "a", pixels, photometric, syntax, LOSSLESS_ENCODERS[syntax](pixels, bits))
    np.testing.assert_array_equal(hj.read_image(path, channels=None), pixels, strict=True)


def test_lossy_jpeg_is_decoded_in_its_declared_colour_space(tmp_path):
    codestream = imagecodecs.jpeg8_encode(DEEP, level=100, bitspersample=12)
    path = write_dicom(tmp_path / "a", DEEP, syntax=uid.JPEGExtended12Bit, codestream=codestream)
    np.testing.assert_allclose(hj.read_image(path), DEEP, atol=2)
    flat = np.full((16, 16, 3), [200, 100, 30], np.uint8)
    write_dicom(path, flat, "YBR_FULL", uid.JPEGBaseline8Bit, imagecodecs.jpeg8_encode(flat, level=100))
    np.testing.assert_allclose(hj.read_image(path, channels=3), flat, atol=2)


@pytest.mark.parametrize(("rows", "length", "message"), [(20, None, "header declares"), (40, 900, "truncated")])
def test_codestream_must_be_complete_and_match_header(rows, length, message, tmp_path):
    codestream = imagecodecs.jpeg8_encode(DEEP, bitspersample=12)[:length]
    with pytest.raises(ValueError, match=message):
        hj.read_image(write_dicom(tmp_path / "a", DEEP[:rows], syntax=uid.JPEGExtended12Bit, codestream=codestream))


def test_inflated_size_is_checked_before_parsing(tmp_path, monkeypatch):
    monkeypatch.setattr("hipjax.data.formats.dicom.MAX_SAMPLES", 1000)
    with pytest.raises(ValueError, match="inflated size"):
        hj.read_image(write_dicom(tmp_path / "a", syntax=uid.DeflatedExplicitVRLittleEndian))


SQUARES = make_table(np.arange(4096) ** 2 // 4096, bit_depth=12)
EMPTY_ATTRIBUTES = dict.fromkeys(
    [
        "RescaleSlope",
        "RescaleIntercept",
        "NumberOfFrames",
        "PresentationLUTShape",
        "PixelPaddingValue",
        "VOILUTFunction",
    ]
) | {"ModalityLUTSequence": [], "VOILUTSequence": [], "PixelPaddingValue": DataElement("PixelPaddingValue", "US", None)}


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        (EMPTY_ATTRIBUTES, [0, 1000, 1500, 2000, 4095]),
        ({"photometric": "MONOCHROME1"}, [4095, 3095, 2595, 2095, 0]),
        ({"PresentationLUTShape": "INVERSE"}, [4095, 3095, 2595, 2095, 0]),
        ({"photometric": "MONOCHROME1", "PresentationLUTShape": "INVERSE"}, [4095, 3095, 2595, 2095, 0]),
        ({"PresentationLUTSequence": make_table([9, 5, 0])}, [4095, 3095, 2595, 2095, 0]),
        ({"RescaleSlope": 2, "RescaleIntercept": -99}, [-99, 1901, 2901, 3901, 8091]),
        ({"RescaleIntercept": -1}, [-1, 999, 1499, 1999, 4094]),
        ({"RescaleSlope": 0.5, "photometric": "MONOCHROME1"}, [2047.5, 1547.5, 1297.5, 1047.5, 0]),
        ({"ModalityLUTSequence": SQUARES, "photometric": "MONOCHROME1"}, [4095, 3851, 3546, 3119, 1]),
        ({"ModalityLUTSequence": make_table([7, 8, 9, 10], 1499, 8, "u1")}, [7, 7, 8, 10, 10]),
        ({"BitsStored": 10, "HighBit": 11}, [0, 250, 375, 500, 1023]),
    ],
)
def test_modality_values(attributes, expected, tmp_path):
    assert hj.read_image(write_dicom(tmp_path / "a", ROW, **attributes)).tolist() == [expected]


def test_signed_inversion_and_table_offset(tmp_path):
    pixels = np.array([[-4096, -1, 0, 4095]], np.int16)
    assert hj.read_image(write_dicom(tmp_path / "a", pixels, "MONOCHROME1")).tolist() == [[4095, 0, -1, -4096]]
    path = write_dicom(tmp_path / "b", pixels, ModalityLUTSequence=make_table([1, 2, 3, 4], 2**16 - 2))
    assert hj.read_image(path).tolist() == [[1, 2, 3, 4]]


WINDOW = {"WindowCenter": 1500.5, "WindowWidth": 1001}
PADDING = {"PixelPaddingValue": DataElement("PixelPaddingValue", "US", 0)}


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        (EMPTY_ATTRIBUTES | WINDOW, [0, 0, 2048, 4095, 4095]),
        ({"WindowCenter": [1500.5, 9], "WindowWidth": [1001, 9]}, [0, 0, 2048, 4095, 4095]),
        (WINDOW | PADDING | {"photometric": "MONOCHROME1"}, [0, 4095, 2047, 0, 0]),
        ({"WindowCenter": 1500, "WindowWidth": 1}, [0, 0, 4095, 4095, 4095]),
        ({"WindowCenter": -1499.5, "WindowWidth": 1001, "RescaleSlope": -1}, [0, 0, -2048, -4095, -4095]),
        (WINDOW | {"VOILUTSequence": make_table(np.arange(4096) // 16, bit_depth=8)}, [0, 62, 93, 125, 255]),
        (WINDOW | {"PresentationLUTSequence": make_table([9, 5, 0])}, [9, 9, 5, 0, 0]),
    ],
)
def test_windowed_values(attributes, expected, tmp_path):
    assert hj.read_image(write_dicom(tmp_path / "a", ROW, **attributes), window=True).tolist() == [expected]


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
@pytest.mark.parametrize(("slope", "tolerance"), [(1, 0.5), (0.001, 1e-9)])
def test_window_matches_pydicom_and_keeps_levels(function, slope, tolerance, tmp_path):
    window = {"WindowCenter": 2000 * slope, "WindowWidth": 3000 * slope, "VOILUTFunction": function}
    file = pydicom.dcmread(path := write_dicom(tmp_path / "a", RescaleSlope=slope, RescaleIntercept=0, **window))
    expected = pydicom.pixels.apply_windowing(pydicom.pixels.apply_rescale(file.pixel_array, file), file)
    np.testing.assert_allclose(hj.read_image(path, window=True), expected, rtol=0, atol=tolerance + 1e-9)


def test_missing_window_is_an_error(tmp_path):
    with pytest.raises(ValueError, match="neither a window"):
        hj.read_image(write_dicom(tmp_path / "a", WindowCenter=None, WindowWidth=None), window=True)


def test_functional_groups_apply_per_frame(tmp_path):
    shared = make_item(PixelValueTransformationSequence=[make_item(RescaleSlope=1, RescaleIntercept=-1000)])
    frames = [make_item(PixelMeasuresSequence=[make_item(PixelSpacing=[size, size])]) for size in (0.1, 0.3)]
    groups = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": frames}
    files = ImageFiles([write_dicom(tmp_path / "a", np.stack([ROW, ROW]), **groups)], frame=1)
    assert files[0].tolist() == [[-1000, 0, 500, 1000, 3095]]
    assert resolve_spacings(files).tolist() == [[0.3, 0.3]]


MAGNIFIED = {"ImagerPixelSpacing": [0.09, 0.18], "EstimatedRadiographicMagnificationFactor": 1.8}
ULTRASOUND = make_item(PhysicalUnitsXDirection=3, PhysicalUnitsYDirection=3, PhysicalDeltaX=0.02, PhysicalDeltaY=0.01)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, [np.nan, np.nan]),
        ({"PixelSpacing": [0.1, 0.2]}, [0.1, 0.2]),
        ({"PixelSpacing": [0, 0], "ImagerPixelSpacing": [0.1, 0.2]}, [0.1, 0.2]),
        ({"PixelSpacing": None, "NominalScannedPixelSpacing": [0.05, 0.05]}, [0.05, 0.05]),
        (MAGNIFIED, [0.05, 0.1]),
        (MAGNIFIED | {"PixelSpacing": [0.09, 0.18]}, [0.05, 0.1]),
        (MAGNIFIED | {"PixelSpacing": [0.06, 0.12]}, [0.06, 0.12]),
        (MAGNIFIED | {"PixelSpacing": [0.09, 0.18], "PixelSpacingCalibrationType": "FIDUCIAL"}, [0.09, 0.18]),
        ({"ImagerPixelSpacing": [0.1, 0.1], "DistanceSourceToDetector": 600, "DistanceSourceToPatient": 300}, 0.05),
        ({"SequenceOfUltrasoundRegions": [ULTRASOUND]}, [0.1, 0.2]),
    ],
)
def test_spacing_sources(attributes, expected, tmp_path):
    np.testing.assert_allclose(resolve_spacings([write_dicom(tmp_path / "a", **attributes)])[0], expected)
