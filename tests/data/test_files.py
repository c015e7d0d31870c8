import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps

import hipjax as hj
from tests.data.builders import COLOUR, DEEP, SHALLOW, limit_file_size, repeat_as_rgb, write_dicom

INVERSE_PALETTE = np.tile(np.arange(255, -1, -1, dtype=np.uint16) * 257, (3, 1))
BLACK_INK = np.dstack([0 * SHALLOW] * 3 + [255 - SHALLOW])


def write_palette_png(path):
    image = Image.fromarray(255 - SHALLOW)
    image.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
    image.save(path, "PNG")


def write_tiff_with_thumbnail(path):
    with tifffile.TiffWriter(path) as writer:
        writer.write(DEEP[::4, ::4], subfiletype=1)
        writer.write(DEEP)


def make_writer(data):
    return lambda path: path.write_bytes(data)


def make_tiff_writer(pixels, **options):
    return lambda path: tifffile.imwrite(path, pixels, **options)


def make_pillow_writer(pixels, file_format, **options):
    return lambda path: Image.fromarray(pixels).save(path, file_format, **options)


ENCODINGS = {
    "png": (DEEP, make_pillow_writer(DEEP, "PNG")),
    "12-bit pgm": (DEEP, make_writer(b"P5\n# note\n36 40\n4095\n" + DEEP.astype(">u2").tobytes())),
    "16-bit pgm": (DEEP, make_writer(b"P5 36 40 65535 " + DEEP.astype(">u2").tobytes())),
    "text pgm": (SHALLOW, make_writer(("P2 36 40 250 " + " ".join(map(str, SHALLOW.ravel()))).encode())),
    "rgb": (SHALLOW, make_pillow_writer(repeat_as_rgb(SHALLOW), "PNG")),
    "rgba": (SHALLOW, make_pillow_writer(repeat_as_rgb(SHALLOW, 255), "PNG")),
    "grey and alpha": (SHALLOW, make_pillow_writer(COLOUR[:, :, :2], "PNG")),
    "16-bit rgb": (DEEP, make_writer(imagecodecs.png_encode(repeat_as_rgb(DEEP)))),
    "palette": (SHALLOW, write_palette_png),
    "bmp": (SHALLOW[:, 1:], make_pillow_writer(SHALLOW[:, 1:], "BMP")),
    "gif": (SHALLOW, make_pillow_writer(SHALLOW, "GIF")),
    "webp": (SHALLOW, make_pillow_writer(SHALLOW, "WEBP", lossless=True)),
    "12-bit jpeg 2000": (DEEP, make_writer(imagecodecs.jpeg2k_encode(DEEP, bitspersample=12))),
    "lossless jpeg": (DEEP, make_writer(imagecodecs.jpeg8_encode(DEEP, lossless=True, bitspersample=12))),
    "big-endian tiff": (DEEP, make_tiff_writer(DEEP, byteorder=">")),
    "lzw tiff": (DEEP, make_tiff_writer(DEEP, compression="lzw", predictor=True, rowsperstrip=7)),
    "libtiff tiff": (DEEP, make_pillow_writer(DEEP, "TIFF", compression="tiff_lzw")),
    "tiled bigtiff": (DEEP, make_tiff_writer(DEEP, tile=(16, 16), compression="zlib", bigtiff=True, byteorder=">")),
    "white-is-zero tiff": (DEEP, make_tiff_writer(65535 - DEEP, photometric="miniswhite")),
    "palette tiff": (SHALLOW, make_tiff_writer(255 - SHALLOW, colormap=INVERSE_PALETTE)),
    "planar tiff": (DEEP, make_tiff_writer(np.stack([DEEP] * 3), photometric="rgb", planarconfig=2)),
    "cmyk tiff": (SHALLOW, make_tiff_writer(BLACK_INK, photometric="separated")),
    "tiff with thumbnail": (DEEP, write_tiff_with_thumbnail),
    "npy": (DEEP, make_writer(imagecodecs.numpy_encode(np.asfortranarray(DEEP.astype(">u2"))))),
    "rgba npy": (SHALLOW, make_writer(imagecodecs.numpy_encode(repeat_as_rgb(SHALLOW, 255)))),
    "dicom": (DEEP, write_dicom),
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_every_encoding_gives_the_same_pixels(name, tmp_path):
    expected, write = ENCODINGS[name]
    write(tmp_path / "IMAGE")
    np.testing.assert_array_equal(hj.read_image(tmp_path / "IMAGE"), expected, strict=True)


@pytest.mark.parametrize(
    ("suffix", "image"),
    [(suffix, DEEP.astype(">u2")) for suffix in (".png", ".PGM", ".tif", ".npy")]
    + [(suffix, COLOUR * np.uint16(200)) for suffix in (".png", ".tif", ".npy")]
    + [
        (suffix, np.dstack([DEEP / n for n in range(1, count + 1)]))
        for suffix in (".tif", ".npy")
        for count in (2, 4, 5)
    ],
)
def test_written_image_is_read_back(suffix, image, tmp_path):
    hj.write_image(path := tmp_path / f"image{suffix}", image)
    np.testing.assert_array_equal(hj.read_image(path, channels=np.atleast_3d(image).shape[2]), image)


@pytest.mark.parametrize("suffix", [".png", ".pgm", ".tif", ".npy"])
def test_failed_write_keeps_existing_image(suffix, tmp_path):
    hj.write_image(path := tmp_path / f"image{suffix}", SHALLOW)
    with limit_file_size(1024), pytest.raises(OSError):
        hj.write_image(path, DEEP)
    np.testing.assert_array_equal(hj.read_image(path), SHALLOW)


@pytest.mark.parametrize(
    ("image", "message"),
    [(DEEP / 2, "need .tif"), (COLOUR[:, :, :2], "need .tif"), (DEEP[0], "shape"), (DEEP * 1j, "not real")],
)
def test_write_rejects_what_png_cannot_store(image, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        hj.write_image(tmp_path / "a.png", image)


def test_channels_are_selected_or_counted(tmp_path):
    Image.fromarray(np.dstack([COLOUR, SHALLOW])).save(path := tmp_path / "colour.png")
    with pytest.raises(ValueError, match=r"colour\.png.*channel="):
        hj.read_image(path)
    with pytest.raises(ValueError, match="expected 2 channels, but it has 3"):
        hj.read_image(path, channels=2)
    np.testing.assert_array_equal(hj.read_image(path, channel=1), COLOUR[:, :, 1])
    np.testing.assert_array_equal(hj.read_image(path, channels=3), COLOUR)
    np.testing.assert_array_equal(hj.read_image(path, channels=4)[:, :, 3], SHALLOW)


@pytest.mark.parametrize(
    "write",
    [
        make_writer(imagecodecs.numpy_encode(COLOUR[:, :, :2])),
        make_tiff_writer(COLOUR[:, :, :2], photometric="minisblack", planarconfig="contig"),
        make_tiff_writer(np.dstack([repeat_as_rgb(SHALLOW), COLOUR]), photometric="minisblack", planarconfig="contig"),
        make_pillow_writer(np.dstack([0 * COLOUR, SHALLOW]), "PNG"),
    ],
)
def test_no_informative_channel_is_dropped(write, tmp_path):
    write(tmp_path / "a")
    with pytest.raises(ValueError, match="channel="):
        hj.read_image(tmp_path / "a")


@pytest.mark.parametrize("flavour", ["imagej", "ome"])
def test_microscopy_stack_has_channels_and_frames(flavour, tmp_path):
    stack = np.arange(2 * 3 * 5 * 6, dtype=np.uint16).reshape(2, 3, 5, 6)
    options = {flavour: True, "metadata": {"axes": "ZCYX"}, "photometric": "minisblack"}
    tifffile.imwrite(path := tmp_path / "stack.tif", stack, **options)
    np.testing.assert_array_equal(hj.read_image(path, frame=1, channels=3), np.dstack(list(stack[1])))
    np.testing.assert_array_equal(hj.read_image(path, frame=1, channel=2), stack[1, 2])


FRAMES = np.stack([DEEP, DEEP // 2])


@pytest.mark.parametrize(
    "write",
    [
        make_tiff_writer(FRAMES, photometric="minisblack"),
        make_tiff_writer(FRAMES, imagej=True, truncate=True, metadata={"axes": "ZYX"}, byteorder=">"),
        make_tiff_writer(FRAMES, photometric="minisblack", volumetric=True, tile=(2, 16, 16)),
        make_writer(imagecodecs.numpy_encode(FRAMES)),
        make_writer(imagecodecs.apng_encode(np.stack([FRAMES] * 3, -1))),
        lambda path: write_dicom(path, FRAMES),
    ],
)
def test_multi_frame_file_needs_a_frame(write, tmp_path):
    write(path := tmp_path / "frames")
    with pytest.raises(ValueError, match="2 frames"):
        hj.read_image(path)
    with pytest.raises(ValueError, match="no frame 2"):
        hj.read_image(path, frame=2)
    np.testing.assert_array_equal(hj.read_image(path, frame=1), FRAMES[1])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("file_format", ["PNG", "JPEG", "TIFF"])
def test_orientation_matches_pillow(file_format, orientation, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(SHALLOW).save(path := tmp_path / "a", file_format, exif=exif)
    with path.open("rb") as file:
        np.testing.assert_array_equal(hj.read_image(path), ImageOps.exif_transpose(Image.open(file)))


def test_colour_spaces_are_converted_or_rejected(tmp_path):
    flat = np.full((16, 16, 3), [200, 100, 30], np.uint8)
    tifffile.imwrite(tmp_path / "ycbcr.tif", flat, compression="jpeg")
    Image.fromarray(flat).convert("CMYK").save(tmp_path / "cmyk.jpg")
    Image.fromarray(flat).save(tmp_path / "camera.jpg", "MPO", save_all=True, append_images=[Image.new("RGB", (4, 4))])
    for name in ("ycbcr.tif", "cmyk.jpg", "camera.jpg"):
        np.testing.assert_allclose(hj.read_image(tmp_path / name, channels=3), flat, atol=2)
    tifffile.imwrite(tmp_path / "lab.tif", flat, photometric="cielab")
    with pytest.raises(ValueError, match="CIELAB"):
        hj.read_image(tmp_path / "lab.tif", channels=3)


def write_huge_png(path):
    bodies = b"IHDR" + struct.pack(">IIBBBBB", 9000, 9000, 8, 0, 0, 0, 0), b"IDAT"
    chunks = [struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body)) for body in bodies]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))


def write_huge_tiff(path, shape, tile):
    options = {"compression": "zlib", "photometric": "minisblack", "planarconfig": "contig", "dtype": "u1"}
    tifffile.imwrite(path, iter([b"invalid"]), shape=shape, tile=tile, **options)


@pytest.mark.parametrize(
    "write",
    [
        write_huge_png,
        make_writer(b"P5 100000 100000 255 "),
        lambda path: write_huge_tiff(path, (4096, 4096, 40), (4096, 4096)),
        lambda path: write_huge_tiff(path, (16, 16, 2), (2**15, 2**15)),
        lambda path: write_dicom(path, Rows=60000, Columns=60000),
    ],
)
def test_size_limit_is_checked_from_header(write, tmp_path):
    write(tmp_path / "huge")
    with pytest.raises(ValueError, match=r"over the limit|exceeds limit"):
        hj.read_image(tmp_path / "huge")


@pytest.mark.parametrize("name", ["png", "lzw tiff", "dicom", "npy", "16-bit pgm", "lossless jpeg", "12-bit jpeg 2000"])
def test_truncated_file_is_named(name, tmp_path):
    ENCODINGS[name][1](path := tmp_path / "truncated")
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(ValueError, match=r"cannot read .*truncated"):
        hj.read_image(path)


def test_listing_follows_links_once_and_keeps_unreadable_images(tmp_path):
    for name in ("input/a.png", "input/real/b.png", "outside/c.png", "input/.cache/d.png"):
        hj.write_image(tmp_path / name, SHALLOW)
    write_dicom(tmp_path / "input/1.2.840.5")
    for name, target in {"alias": "real", "loop": ".", "linked": "../outside", "broken.png": "missing"}.items():
        (tmp_path / "input" / name).symlink_to(target)
    for name in ("volume.nii.gz", "notes.txt", "README"):
        (tmp_path / "input" / name).write_text("text")
    names = [path.relative_to(tmp_path / "input").as_posix() for path in hj.image_files(tmp_path / "input")]
    assert names == ["1.2.840.5", "a.png", "broken.png", "linked/c.png", "real/b.png", "volume.nii.gz"]
