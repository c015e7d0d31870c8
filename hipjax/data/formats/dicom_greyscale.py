"""DICOM's greyscale pipeline (PS3.3 C.11): modality LUT, then VOI LUT or window, then presentation.

pydicom's own functions read no functional groups, fail on empty attributes, and scale by the image's own range.
"""

import contextlib
from typing import NamedTuple

import numpy as np
import pydicom
from scipy import special

from hipjax.data.formats.frame import Pixels

_FUNCTIONAL_GROUPS = (
    "PixelMeasuresSequence",
    "FramePixelDataPropertiesSequence",
    "XRayGeometrySequence",
    "PixelValueTransformationSequence",
    "FrameVOILUTSequence",
)


class FrameAttributes:
    """The attributes of one frame: per-frame functional groups, then shared ones, then the top level (C.7.6.16).

    An empty attribute counts as absent.
    """

    def __init__(self, file: pydicom.Dataset, index: int) -> None:
        per_frame = (file.get("PerFrameFunctionalGroupsSequence") or [])[index : index + 1]
        groups = [*per_frame, *(file.get("SharedFunctionalGroupsSequence") or [])]
        items = [item for group in groups for keyword in _FUNCTIONAL_GROUPS for item in group.get(keyword) or []]
        self._datasets = [*items, file]
        self.byte_order = ">" if file.original_encoding[1] is False else "<"

    def _find_element(self, keyword: str) -> pydicom.DataElement | None:
        return next((item[keyword] for item in self._datasets if keyword in item and not item[keyword].is_empty), None)

    def get_text(self, keyword: str) -> str:
        element = self._find_element(keyword)
        return "" if element is None else str(element.value).strip().upper()

    def get_numbers(self, keyword: str) -> np.ndarray:
        element = self._find_element(keyword)
        values = [] if element is None else element.value if element.VM > 1 else [element.value]
        return np.array([value for value in values if value not in (None, "")], float)

    def get_number(self, keyword: str, default: float) -> float:
        """The attribute's first value."""
        return float(next(iter(self.get_numbers(keyword)), default))

    def get_items(self, keyword: str) -> list[pydicom.Dataset]:
        element = self._find_element(keyword)
        return [] if element is None else list(element.value)


class _RangedValues(NamedTuple):
    """Pixel values with the limits of their range. The image's own extremes would shift each film differently."""

    values: Pixels
    low: float
    high: float


class _LookupTable(NamedTuple):
    entries: np.ndarray
    first_input: int
    maximum: int

    def map_values(self, values: Pixels) -> _RangedValues:
        """Inputs beyond the table take its first or last entry (C.11.1.1.1)."""
        indices = np.clip(np.rint(values.astype(float)) - self.first_input, 0, len(self.entries) - 1)
        return _RangedValues(self.entries[indices.astype(np.intp)], 0, self.maximum)


def _read_lookup_table(attributes: FrameAttributes, keyword: str, is_input_signed: bool) -> _LookupTable | None:
    item = next((item for item in attributes.get_items(keyword) if item.get("LUTData") not in (None, b"")), None)
    if item is None:
        return None
    # Files often declare the wrong one of US and SS for the descriptor.
    entry_count, first_input, bit_depth = (value % 2**16 for value in item.LUTDescriptor)
    entry_count = entry_count or 2**16
    if is_input_signed and first_input >= 2**15:
        first_input -= 2**16
    if isinstance(item.LUTData, bytes):
        is_packed = bit_depth <= 8 and len(item.LUTData) < 2 * entry_count
        entries = np.frombuffer(item.LUTData, "u1" if is_packed else f"{attributes.byte_order}u2")
    else:
        entries = np.atleast_1d(item.LUTData)
    if len(entries) < entry_count:
        raise ValueError(f"its {keyword} has {len(entries)} entries, but declares {entry_count}")
    return _LookupTable(entries[:entry_count].astype(np.int32), first_input, 2**bit_depth - 1)


def _get_stored_range(stored: Pixels, attributes: FrameAttributes) -> _RangedValues:
    """Floats have no declared range, so inverting them negates them."""
    if stored.dtype.kind == "f":
        return _RangedValues(stored, 0, 0)
    level_count = 2 ** int(attributes.get_number("BitsStored", 8 * stored.itemsize))
    low = -level_count // 2 if stored.dtype.kind == "i" else 0
    return _RangedValues(stored, low, low + level_count - 1)


def _apply_modality_lut(stored: _RangedValues, attributes: FrameAttributes) -> _RangedValues:
    """C.11.1: a lookup table, or `slope * stored + intercept`."""
    if table := _read_lookup_table(attributes, "ModalityLUTSequence", stored.low < 0):
        return table.map_values(stored.values)
    slope, intercept = attributes.get_number("RescaleSlope", 1), attributes.get_number("RescaleIntercept", 0)
    if slope == 0:
        raise ValueError("its Rescale Slope is 0, which would make all pixels equal")
    if (slope, intercept) == (1, 0):
        return stored
    limits = sorted(slope * limit + intercept for limit in (stored.low, stored.high))
    return _RangedValues(slope * stored.values.astype(float) + intercept, *limits)


def _apply_voi(image: _RangedValues, attributes: FrameAttributes) -> _RangedValues:
    """C.11.2: the first lookup table or, failing that, the first window, which maps onto the range of its input."""
    if table := _read_lookup_table(attributes, "VOILUTSequence", image.low < 0):
        return table.map_values(image.values)
    centre, width = attributes.get_number("WindowCenter", np.nan), attributes.get_number("WindowWidth", np.nan)
    if np.isnan(centre + width):
        raise ValueError("window=True (--window) was given, but the file has neither a window nor a VOI lookup table")
    function = attributes.get_text("VOILUTFunction") or "LINEAR"
    if function not in ("LINEAR", "LINEAR_EXACT", "SIGMOID") or width <= 0 or (function == "LINEAR" and width < 1):
        raise ValueError(f"its window is invalid: function {function}, width {width:g}")
    offsets = image.values.astype(float) - centre
    if function == "SIGMOID":  # C.11.2.1.3.1
        fractions = special.expit(4 * offsets / width)
    elif function == "LINEAR_EXACT":  # C.11.2.1.3.2
        fractions = np.clip(offsets / width + 0.5, 0, 1)
    else:  # C.11.2.1.2.1; a width of 1 is a threshold
        fractions = np.clip((offsets + 0.5) / (width - 1) + 0.5, 0, 1) if width > 1 else 1.0 * (offsets > -0.5)
    low, high = (image.low, image.high) if image.low < image.high else (centre - width / 2, centre + width / 2)
    return _RangedValues(low + fractions * (high - low), low, high)


def _find_padding(stored: Pixels, attributes: FrameAttributes) -> np.ndarray:
    """C.7.5.1.1.2: padding is defined on stored values."""
    prefix = {"f4": "Float", "f8": "DoubleFloat"}.get(stored.dtype.str[1:], "")
    limits = np.concatenate([attributes.get_numbers(f"{prefix}PixelPadding{end}") for end in ("Value", "RangeLimit")])
    if stored.dtype.kind == "i":  # the value may be declared US, like the descriptors
        limits = limits.astype(np.int64).astype(np.int16)
    return (stored >= limits.min()) & (stored <= limits.max()) if limits.size else np.zeros(stored.shape, bool)


def _narrow_dtype(values: Pixels, stored_dtype: np.dtype) -> Pixels:
    """Whole numbers in the first integer type that holds them; other values unchanged."""
    if stored_dtype.kind == "f" or values.dtype == stored_dtype:
        return values
    for dtype in (stored_dtype, np.int16, np.uint16, np.int32):
        with contextlib.suppress(ValueError):
            return values.astype(dtype, casting="same_value")
    return values


def transform_greyscale(stored: Pixels, attributes: FrameAttributes, window: bool) -> Pixels:
    """Map stored values to modality values or, with `window`, to displayed ones. Larger is brighter."""
    stored_range = _get_stored_range(stored, attributes)
    image = _apply_modality_lut(stored_range, attributes)
    presentation = _read_lookup_table(attributes, "PresentationLUTSequence", is_input_signed=False)
    # MONOCHROME1 and INVERSE describe one inversion, not two (C.7.6.1, C.8.11.3).
    is_inverted = attributes.get_text("PhotometricInterpretation") == "MONOCHROME1"
    is_inverted |= attributes.get_text("PresentationLUTShape") == "INVERSE"
    if presentation:
        is_inverted = presentation.entries[0] > presentation.entries[-1]
    if window:
        # Rounding must not merge levels, as it would after a Rescale Slope below 1.
        keeps_levels = image.high - image.low >= min(stored_range.high - stored_range.low, 2**16 - 1) > 0
        image = _apply_voi(image, attributes)
        if presentation:  # C.11.6.1: the table spans the range of its input, and does its own inversion
            fractions = (image.values - image.low) / (image.high - image.low)
            image, is_inverted = presentation.map_values(fractions * (len(presentation.entries) - 1)), False
        elif keeps_levels:
            image = _RangedValues(np.rint(image.values), round(image.low), round(image.high))
    values = image.low + image.high - image.values if is_inverted else image.values
    if window:
        values[_find_padding(stored, attributes)] = image.low
    return _narrow_dtype(values, stored.dtype)
