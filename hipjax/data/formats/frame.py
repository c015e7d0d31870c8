"""What the readers take and return, and the steps that several of them share."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Real

Source = Path | io.BytesIO
Pixels = Real[np.ndarray, "rows cols *channels"]


class AmbiguousSelectionError(ValueError):
    """A file has several frames or channels, and none was selected."""

    def __init__(self, content: str, advice: str) -> None:
        super().__init__(content, advice)
        self.content = content

    def __str__(self) -> str:
        return "; ".join(self.args)


class Selection(NamedTuple):
    """The keywords of `read_image`."""

    channel: int | None = None
    frame: int | None = None
    window: bool = False
    channels: int | None = 1

    def resolve_frame(self, frame_count: int) -> int:
        """The index of the frame to read from a file of `frame_count` frames."""
        if self.frame is None and frame_count > 1:
            raise AmbiguousSelectionError(f"it holds {frame_count} frames", "select one with frame= (--frame)")
        if not 0 <= (self.frame or 0) < frame_count:
            raise ValueError(f"it has no frame {self.frame or 0}, only {frame_count} numbered from 0")
        return self.frame or 0


class Frame(NamedTuple):
    """One decoded frame. With `has_alpha`, its last channel is opacity."""

    pixels: Pixels
    has_alpha: bool = False

    def select_channels(self, selection: Selection) -> Pixels:
        """The channels that `selection` asks for; one channel is returned as a 2-D array."""
        pixels, expected_count = np.atleast_3d(self.pixels), selection.channels
        if selection.channel is not None and pixels.shape[2] > 1:
            if not 0 <= selection.channel < pixels.shape[2]:
                raise ValueError(f"it has no channel {selection.channel}, only {pixels.shape[2]} numbered from 0")
            pixels = pixels[:, :, selection.channel, None]
        elif self.has_alpha and pixels.shape[2] != expected_count:
            pixels, alpha = pixels[:, :, :-1], pixels[:, :, -1]
            if not is_constant(alpha):
                if is_constant(pixels):
                    raise ValueError(f"only its alpha channel varies; select it with channel={pixels.shape[2]}")
                if expected_count is None and not is_grey(pixels):
                    pixels = self.pixels  # writers mark any fourth channel as alpha
        if expected_count == 1 and not is_grey(pixels):
            raise AmbiguousSelectionError(
                f"it is a colour image of {pixels.shape[2]} channels",
                f"select one with channel= (--channel), or use channels={pixels.shape[2]}",
            )
        if expected_count not in (None, 1, pixels.shape[2]):
            raise ValueError(f"expected {expected_count} channels, but it has {pixels.shape[2]}")
        return pixels[:, :, 0] if 1 in (expected_count, pixels.shape[2]) else pixels


def is_constant(pixels: Pixels) -> bool:
    """Whether all pixels equal the first."""
    return bool((pixels == pixels[:1, :1]).all())


def is_grey(pixels: Pixels) -> bool:
    """Whether all channels of a 3-D array are equal."""
    return all(np.array_equal(pixels[:, :, 0], pixels[:, :, index]) for index in range(1, pixels.shape[2]))


def read_bytes(source: Source) -> bytes:
    """The whole content of a file or buffer."""
    return source.read_bytes() if isinstance(source, Path) else source.getvalue()


def apply_orientation(pixels: Pixels, orientation: object) -> Pixels:
    """Make `pixels` upright, given the value of the TIFF and Exif Orientation tag. Viewers ignore invalid values."""
    transposed = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    return transposed[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
