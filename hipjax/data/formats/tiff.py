"""TIFF through tifffile: pages, ImageJ and OME channel stacks, colour spaces and orientation."""

import math

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from hipjax.data.formats.frame import Frame, Pixels, Selection, Source, apply_orientation
from hipjax.data.limits import check_size

_JPEG_COMPRESSIONS = (COMPRESSION.JPEG, COMPRESSION.OJPEG)  # these decode YCbCr to RGB


def read_samples(page: tifffile.TiffPage) -> np.ndarray:
    """A page's stored values, of shape (depth, rows, columns, samples)."""
    sample_count = page.samplesperpixel
    check_size(page.imagelength, page.imagewidth, page.imagedepth * sample_count)
    check_size(page.tilelength, page.tilewidth, page.tiledepth * sample_count)
    if np.add(page.dataoffsets, page.databytecounts).max() > page.parent.filehandle.size:
        raise ValueError("it is truncated")  # some decoders would fill in the rest
    planes = page.asarray().reshape(page.shaped)
    return np.moveaxis(planes, 0, -1).reshape(*page.shaped[1:4], sample_count)


def _convert_colours(samples: Pixels, page: tifffile.TiffPage) -> Pixels:
    """Grey or RGB channels in which larger is brighter, followed by any extra samples."""
    maximum = 2**page.bitspersample - 1 if samples.dtype.kind == "u" else 1
    match page.photometric:
        case PHOTOMETRIC.MINISBLACK | PHOTOMETRIC.RGB:
            return samples
        case PHOTOMETRIC.YCBCR if page.compression in _JPEG_COMPRESSIONS and page.planarconfig == 1:
            return samples
        case PHOTOMETRIC.MINISWHITE:
            grey, extra = samples[:, :, :1], samples[:, :, 1:]
            colours = maximum - grey if grey.dtype.kind == "u" else -grey if grey.dtype.kind == "f" else ~grey
        case PHOTOMETRIC.PALETTE if page.colormap is not None:
            palette, extra = page.colormap.T, samples[:, :, 1:]
            # A palette has 16 bits a channel, into which writers stretch or shift 8.
            has_eight_bits = palette.max() > 255 and not ((palette % 257).any() and (palette % 256).any())
            colours = ((palette >> 8).astype(np.uint8) if has_eight_bits else palette)[samples[:, :, 0].astype(int)]
        case PHOTOMETRIC.SEPARATED if samples.shape[2] >= 4 and samples.dtype.kind == "u":
            reflected, extra = maximum - samples[:, :, :4], samples[:, :, 4:]
            colours = np.rint(reflected[:, :, :3] * (reflected[:, :, 3:] / maximum)).astype(samples.dtype)
        case _:
            name = getattr(page.photometric, "name", page.photometric)
            raise ValueError(f"its colour space {name} is not supported; save it as grey or RGB")
    return np.dstack([colours, extra]) if extra.size else colours


def _read_channel_pages(series: tifffile.TiffPageSeries, selection: Selection) -> Pixels:
    """One frame of a stack that stores each channel as a page."""
    page_count_by_axis = series.shape[: series.axes.index("Y")]
    indices = np.moveaxis(np.arange(len(series)).reshape(page_count_by_axis), series.axes.index("C"), -1)
    indices = indices.reshape(-1, indices.shape[-1])
    check_size(series.keyframe.imagelength, series.keyframe.imagewidth, indices.shape[1])
    pages = [series[int(index)] for index in indices[selection.resolve_frame(len(indices))]]
    if None in pages:
        raise ValueError("some of its channels are stored in other files")
    return np.dstack([read_samples(page.aspage())[0] for page in pages if page is not None])


def _read_contiguous_frame(series: tifffile.TiffPageSeries, selection: Selection) -> Pixels:
    """One frame of a stack that has a single page header, as ImageJ writes large stacks."""
    page, file = series.keyframe, series.keyframe.parent
    check_size(page.imagelength, page.imagewidth, page.samplesperpixel)
    offset = page.dataoffsets[0] + selection.resolve_frame(math.prod(series.shape) // page.size) * page.nbytes
    samples = file.filehandle.read_array(series.dtype.newbyteorder(file.byteorder), page.size, offset)
    return np.moveaxis(samples.reshape(page.shaped)[:, 0], 0, -1).reshape(page.imagelength, page.imagewidth, -1)


def read_frame(source: Source, selection: Selection) -> Frame:
    with tifffile.TiffFile(source, _multifile=False) as file:
        all_pages = [page.aspage() for page in file.pages]
        pages = [page for page in all_pages if not (page.is_reduced or page.is_mask)] or all_pages
        page, is_stack = pages[0], file.is_imagej or file.is_ome or file.is_shaped
        series = file.series[0] if is_stack and len(file.series) == 1 else None
        # Unless channels are asked for, `frame` counts pages.
        uses_channels = len(pages) > 1 and (selection.channel is not None or selection.channels != 1)
        if series is not None and series.is_truncated:
            samples = _read_contiguous_frame(series, selection)
        elif series is not None and uses_channels and "C" in series.axes.partition("Y")[0]:
            samples = _read_channel_pages(series, selection)
        else:
            page_index, depth_index = divmod(selection.resolve_frame(len(pages) * page.imagedepth), page.imagedepth)
            page = pages[page_index]
            samples = read_samples(page)[depth_index]
        has_alpha = page.extrasamples[-1:] in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
        return Frame(apply_orientation(_convert_colours(samples, page), page.tags.valueof("Orientation")), has_alpha)
