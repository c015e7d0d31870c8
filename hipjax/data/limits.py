"""Size limits of images. Readers check them from a file's header, before pixels are allocated."""

MAX_PIXELS = 80_000_000  # three times a whole film
MAX_SAMPLES = 4 * MAX_PIXELS  # pixels times channels


def check_size(rows: int, cols: int, channels: int = 1) -> None:
    """Raise `ValueError` if an image of this shape exceeds `MAX_PIXELS` or `MAX_SAMPLES`."""
    if rows * cols > MAX_PIXELS:
        raise ValueError(f"{rows} x {cols} is over the limit of {MAX_PIXELS:,} pixels")
    if rows * cols * channels > MAX_SAMPLES:
        raise ValueError(f"{rows} x {cols} x {channels} channels is over the limit of {MAX_SAMPLES:,} samples")
