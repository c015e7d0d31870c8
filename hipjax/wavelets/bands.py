"""Names of packet bands, their shapes, and how a quarter turn maps them.

A band is named by the filters that made it, such as "LL.LH": one step per depth, each giving the filter down the rows
and then across the columns. The image itself is "". In a graph with channels, "LL.LH:2" is that band of channel 2.
"""

from collections.abc import Sequence

STEPS = ("LL", "LH", "HL", "HH")


def list_children(band: str) -> tuple[str, ...]:
    return tuple(f"{band}.{step}".lstrip(".") for step in STEPS)


def remove_channel(band: str) -> str:
    return band.partition(":")[0]


def list_channel_suffixes(channel_count: int) -> list[str]:
    return [f":{channel}" for channel in range(channel_count)] if channel_count > 1 else [""]


def get_orientation(band: str) -> str:
    """Return the first step with a high-pass filter, or "LL" if there is none."""
    return next((step for step in remove_channel(band).split(".") if step != "LL"), "LL")


def get_axis_filters(band: str, axis: int) -> str:
    """Return the filters that were applied along one axis: "LH" for the band "LL.HL" and axis 0."""
    return remove_channel(band)[axis::3]


def compute_band_length(filters: str, length: int) -> int:
    """Return the length of a signal after `filters`. Of an odd length, the low-pass half takes the extra sample."""
    for name in filters:
        length = (length + (name == "L")) // 2
    return length


def compute_band_shape(band: str, image_shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(compute_band_length(get_axis_filters(band, axis), side) for axis, side in enumerate(image_shape))


def transpose_band(band: str) -> str:
    steps, separator, channel = band.partition(":")
    return ".".join(step[::-1] for step in steps.split(".")) + separator + channel


def rotate_band(band: str) -> tuple[str, int]:
    """Return `source, sign` such that this band of `rot90(image)` is `sign · rot90(source band of image)`."""
    return transpose_band(band), (-1) ** get_axis_filters(band, 0).count("H")
