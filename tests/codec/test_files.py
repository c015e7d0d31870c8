from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import ExifTags, Image, PngImagePlugin
from pydicom import uid

import hipjax as hj
from tests.data.builders import COLOUR, DEEP, SHALLOW, get_mode, repeat_as_rgb, write_dicom
from tests.data.test_dicom import LOSSLESS_ENCODERS
from tests.data.test_files import ENCODINGS

IMAGE = hj.phantoms.phantom("mass", (41, 37))
CODESTREAMS = {
    None: None,
    uid.ImplicitVRLittleEndian: None,
    uid.RLELossless: None,
    uid.DeflatedExplicitVRLittleEndian: None,
    uid.JPEGLSLossless: imagecodecs.jpegls_encode(IMAGE, bitspersample=12),
    uid.JPEG2000Lossless: imagecodecs.jpeg2k_encode(IMAGE, codecformat="j2k", bitspersample=12),
}
REENCODED = {"png", "rgb", "rgba", "16-bit rgb", "palette", "lzw tiff", "libtiff tiff", "tiled bigtiff"}


def round_trip(source):
    return hj.decompress_file(hj.compress_file(source), f"{source.parent}/restored/")


@pytest.mark.parametrize("syntax", CODESTREAMS)
def test_dicom_file_keeps_its_header_and_stored_values(syntax, tmp_path):
    rescale = {"RescaleSlope": 2, "RescaleIntercept": -5}
    source = write_dicom(tmp_path / "film", IMAGE, "MONOCHROME1", syntax, CODESTREAMS[syntax], **rescale)
    restored = round_trip(source)
    before, after = map(pydicom.dcmread, (source, restored))
    np.testing.assert_array_equal(after.pixel_array, IMAGE)
    np.testing.assert_array_equal(hj.decompress((tmp_path / "film.hipz").read_bytes()), hj.read_image(source))
    assert list(before)[:-1] == list(after)[:-1]
    assert (restored.read_bytes() == source.read_bytes()) == (syntax in (None, uid.ImplicitVRLittleEndian))


def test_signed_compressed_dicom_keeps_its_values(tmp_path):
    pixels, syntax = IMAGE.astype(np.int16) - 2000, uid.JPEGLSLossless
    source = write_dicom(tmp_path / "a", pixels, syntax=syntax, codestream=LOSSLESS_ENCODERS[syntax](pixels, 13))
    np.testing.assert_array_equal(pydicom.dcmread(round_trip(source)).pixel_array, pixels, strict=True)


@pytest.mark.parametrize("declared", [{}, {"LossyImageCompression": "00"}])
def test_decompressed_dicom_records_earlier_lossy_compression(declared, tmp_path):
    codestream = imagecodecs.jpeg8_encode(IMAGE, bitspersample=12)
    offsets = {"ExtendedOffsetTable": bytes(8), "ExtendedOffsetTableLengths": len(codestream).to_bytes(8, "little")}
    source = write_dicom(
        tmp_path / "a", IMAGE, syntax=uid.JPEGExtended12Bit, codestream=codestream, **declared | offsets
    )
    restored = pydicom.dcmread(round_trip(source))
    assert (restored.LossyImageCompression, restored.LossyImageCompressionMethod) == ("01", "ISO_10918_1")
    assert restored.LossyImageCompressionRatio == pytest.approx(IMAGE.nbytes / len(codestream), rel=0.05)
    assert "ExtendedOffsetTable" not in restored


@pytest.mark.parametrize("name", ENCODINGS)
def test_every_encoding_is_restored_in_its_own_format(name, tmp_path):
    expected, write = ENCODINGS[name]
    write(source := tmp_path / "image")
    restored = round_trip(source)
    np.testing.assert_array_equal(hj.read_image(restored), expected, strict=True)
    np.testing.assert_array_equal(hj.decompress((tmp_path / "image.hipz").read_bytes()), expected, strict=True)
    if name in REENCODED:
        np.testing.assert_array_equal(imagecodecs.imread(restored), imagecodecs.imread(source), strict=True)
    else:
        assert restored.read_bytes() == source.read_bytes()


@pytest.mark.parametrize("name", ["rgba.png", "12-bit.pgm", "verbatim.gif"])
def test_stored_attachment_gives_the_file_that_it_gave(name, tmp_path):
    golden = Path(__file__).parents[1] / "golden/attachments"
    restored = hj.decompress_file(golden / f"{name}.hipz", tmp_path)
    if name.endswith(".png"):  # its bytes depend on the version of zlib
        with Image.open(restored) as actual, Image.open(golden / name) as expected:
            assert (actual.mode, actual.info, actual.tobytes()) == (expected.mode, expected.info, expected.tobytes())
    else:
        assert restored.read_bytes() == (golden / name).read_bytes()


def test_png_keeps_its_chunks(tmp_path):
    text, exif = PngImagePlugin.PngInfo(), Image.Exif()
    text.add_text("Comment", "synthetic")
    exif[ExifTags.Base.Orientation] = 6
    options = {"pnginfo": text, "exif": exif, "dpi": (508, 254), "transparency": (9, 9, 9)}
    Image.fromarray(repeat_as_rgb(SHALLOW)).save(source := tmp_path / "a.png", **options)
    with Image.open(source) as before, Image.open(round_trip(source)) as after:
        assert after.info == before.info
        np.testing.assert_array_equal(after, before)


def test_compressed_tiff_keeps_its_tags_and_is_modelled(tmp_path):
    image = hj.phantoms.phantom("mass", (128, 128))
    options = {"description": "synthetic", "resolution": (200, 100), "extratags": [(65000, "s", 0, "private", True)]}
    tifffile.imwrite(source := tmp_path / "a.tif", image, compression="lzw", rowsperstrip=9, **options)
    with Image.open(source) as before, Image.open(round_trip(source)) as after:
        layout = {259, 273, 278, 279}  # Compression, and the strips' offsets, heights and byte counts
        assert {tag for tag in before.tag_v2 if before.tag_v2[tag] != after.tag_v2[tag]} == layout
        np.testing.assert_array_equal(after, image)
    assert (tmp_path / "a.tif.hipz").stat().st_size < len(hj.compress(image)) + 400


@pytest.mark.parametrize(
    ("array", "message"), [(COLOUR[:, :, :2], "2 channels"), (np.stack([DEEP, DEEP]), "2 frames"), (DEEP / 2, "float")]
)
def test_content_that_cannot_be_kept_is_rejected_by_name(array, message, tmp_path):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(ValueError, match=rf"a\.npy.*{message}"):
        hj.compress_file(tmp_path / "a.npy")


def test_only_a_lossless_stream_of_the_file_holds_the_header(tmp_path):
    source = write_dicom(tmp_path / "film.dcm", IMAGE)
    restored = hj.decompress_file(hj.compress_file(source, max_error=2))
    assert restored.name == "film.dcm.png"
    assert np.abs(hj.read_image(restored).astype(int) - hj.read_image(source)).max() == 2
    assert hj.compress(source) == hj.compress(hj.read_image(source))


def test_target_suffix_converts_the_format_and_mode_stays_private(tmp_path):
    (source := write_dicom(tmp_path / "film.dcm", IMAGE)).chmod(0o600)
    converted = hj.decompress_file(compressed := hj.compress_file(source), tmp_path / "film.npy")
    np.testing.assert_array_equal(np.load(converted), IMAGE)
    assert get_mode(compressed) == get_mode(converted) == 0o600


def test_outputs_need_overwrite_and_never_replace_the_input(tmp_path):
    hj.write_image(source := tmp_path / "a.png", IMAGE)
    compressed = hj.compress_file(source)
    assert compressed.read_bytes() == hj.compress(IMAGE)
    for call in (
        lambda: hj.compress_file(source),
        lambda: hj.decompress_file(compressed),
        lambda: hj.compress_file(source, source, overwrite=True),
        lambda: hj.decompress_file(compressed, compressed, overwrite=True),
    ):
        with pytest.raises(FileExistsError):
            call()
    np.testing.assert_array_equal(hj.read_image(hj.decompress_file(compressed, overwrite=True)), IMAGE)
