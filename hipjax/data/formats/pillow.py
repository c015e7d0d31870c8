"""PNG, Netpbm, JPEG, BMP, GIF and WebP through Pillow, and through imagecodecs where Pillow would drop bits."""

import numpy as np
from PIL import ExifTags, Image

from hipjax.data.formats.frame import Frame, Pixels, Selection, Source, apply_orientation, read_bytes
from hipjax.data.limits import check_size

_FORMATS = ("PNG", "PPM", "JPEG", "BMP", "GIF", "WEBP")
_DEEP_PNG_MODES = ("RGB;16B", "RGBA;16B", "LA;16B")
_CONVERSIONS = dict.fromkeys(("P", "CMYK", "YCbCr", "LAB", "HSV", "RGBX"), "RGB") | {"PA": "RGBA"}


def _orient_pixels(pixels: Pixels, image: Image.Image) -> Pixels:
    return apply_orientation(pixels, image.getexif().get(ExifTags.Base.Orientation))


def convert_pillow_image(image: Image.Image) -> Frame:
    """The grey or RGB values that `image` displays: not its palette indices, inks or stored orientation."""
    converted = image.convert(_CONVERSIONS[image.mode]) if image.mode in _CONVERSIONS else image
    return Frame(_orient_pixels(np.asarray(converted), image), converted.mode[-1] in "Aa")


def read_frame(source: Source, selection: Selection) -> Frame:
    with Image.open(source, formats=_FORMATS) as image:
        check_size(image.height, image.width)
        # The further frames of a camera's JPEG are previews or gain maps.
        is_primary = image.format == "MPO" and selection.frame is None
        index = selection.resolve_frame(1 if is_primary else getattr(image, "n_frames", 1))
        decoder, arguments = (image.tile[0].codec_name, image.tile[0].args) if image.tile else ("", None)
        if image.format == "PNG" and arguments in _DEEP_PNG_MODES:
            import imagecodecs

            pixels = imagecodecs.apng_decode(read_bytes(source), index=index)
            return Frame(_orient_pixels(pixels, image), has_alpha=pixels.shape[2] in (2, 4))
        # Pillow stretches a Netpbm file's declared maximum, such as 4095, to that of the pixel type.
        maximum = arguments[1] if decoder.startswith("ppm") and isinstance(arguments, tuple) else None
        if maximum and maximum > 255 and image.mode == "RGB":
            raise ValueError("16-bit colour PPM is not supported; save it as PNG or TIFF")
        image.seek(index)
        pixels, has_alpha = convert_pillow_image(image)
        if image.mode == "I":
            pixels = pixels.astype(np.uint16)
        if maximum:
            pixels = np.round(pixels * (maximum / np.iinfo(pixels.dtype).max)).astype(pixels.dtype)
        return Frame(pixels, has_alpha)
