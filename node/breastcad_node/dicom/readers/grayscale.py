"""The grayscale pipeline of PS3.4 N.2, composed into one lookup table over the stored values.

A table has an entry for each possible stored value, so no image is ever converted to floats.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from breastcad.core.errors import UnusableImageError
from breastcad.core.geometry import Floats, Mask, Region
from breastcad_node.dicom.attributes import (
    AttributeParseError,
    get_items,
    get_number,
    get_numbers,
    get_term,
    get_uint16_array,
)

AIR_HU = -1000

_HU_RANGE = (-1024, 32767)
_WHITE = 65535
_SAMPLE_STRIDE = 8  # Every eighth row and column represents an image's histogram well enough.

# PS3.3 C.11.2.1.2 and C.11.2.1.3: (value - center, width) to the range 0 to 1.
_WINDOW_FUNCTIONS: dict[str, Callable[[Floats, float], Floats]] = {
    "LINEAR": lambda offset, width: (offset + 0.5) / max(width - 1, 1e-6) + 0.5,
    "LINEAR_EXACT": lambda offset, width: offset / width + 0.5,
    "SIGMOID": lambda offset, width: 0.5 + 0.5 * np.tanh(2 * offset / width),
}


@dataclass(frozen=True)
class Rescale:
    """The linear Modality LUT, and the limits of the stored values that are padding."""

    slope: float
    intercept: float
    padding: tuple[float, ...]


def get_rescale(header: Dataset) -> Rescale:
    """Return the rescale of a frame's header. An absent or zero slope is 1."""
    padding = get_numbers(header, "PixelPaddingValue")
    return Rescale(
        get_number(header, "RescaleSlope") or 1,
        get_number(header, "RescaleIntercept"),
        padding and padding + get_numbers(header, "PixelPaddingRangeLimit"),
    )


def convert_to_hounsfield(
    stored: NDArray[np.integer], rescale: Rescale, out: NDArray[np.int16] | None = None
) -> NDArray[np.int16]:
    """Convert a CT slice to Hounsfield units, with padding as air, into `out` if it is given."""
    return _apply_table(_build_hounsfield_table(stored.dtype, rescale), stored, out)


def render_for_display(stored: NDArray[np.integer], header: Dataset) -> NDArray[np.uint16]:
    """Render a mammogram as a viewer first shows it, with padding as background."""
    sample = stored[::_SAMPLE_STRIDE, ::_SAMPLE_STRIDE]
    is_inverted = get_term(header, "PhotometricInterpretation") == "MONOCHROME1"
    # MONOCHROME2 with an inverse shape contradicts itself, so the pixels decide.
    if not is_inverted and get_term(header, "PresentationLUTShape") == "INVERSE":
        table = _build_display_table(sample, header, is_inverted=True)
        is_inverted = not _has_bright_air(_apply_table(table, sample))
    return _apply_table(_build_display_table(sample, header, is_inverted=is_inverted), stored)


def is_negative(displayed: NDArray[np.uint16]) -> bool:
    """Whether the output of `render_for_display` has air that is brighter than tissue."""
    return _has_bright_air(displayed[::_SAMPLE_STRIDE, ::_SAMPLE_STRIDE])


def _build_display_table(
    sample: NDArray[np.integer], header: Dataset, *, is_inverted: bool
) -> NDArray[np.uint16]:
    # Viewers apply no grayscale transform to an image in a color encoding.
    if not get_term(header, "PhotometricInterpretation").startswith("MONOCHROME"):
        header = Dataset()
    rescale = get_rescale(header)
    is_padding = _build_padding_table(sample.dtype, rescale)
    is_content = ~_apply_table(is_padding, sample)
    if not is_content.any():
        raise UnusableImageError("every pixel has the Pixel Padding Value")
    content = sample[is_content]

    values = _list_stored_values(sample.dtype) * rescale.slope + rescale.intercept
    for item in get_items(header, "ModalityLUTSequence")[:1]:
        if output := _apply_lut_item(_list_stored_values(sample.dtype), item):
            values = output[0]

    # Without a window, or with one made for other pixels, the range of the pixels is used.
    windowed = _apply_voi(values, header)
    table = None if windowed is None else _quantize_levels(windowed, is_inverted=is_inverted)
    if table is None or not _has_tissue_contrast(_apply_table(table, content)):
        content_values = _apply_table(values, content)
        levels = (values - content_values.min()) / (np.ptp(content_values) or 1)
        table = _quantize_levels(levels, is_inverted=is_inverted)

    # Padding is either a border around an image that has its own air, or replaces the air.
    is_border = Region.from_mask(is_content).mask.mean() > 0.95
    table[is_padding] = np.percentile(_apply_table(table, content), 5) if is_border else 0
    return table


def _apply_table(
    table: NDArray, stored: NDArray[np.integer], out: NDArray | None = None
) -> NDArray:
    indices = stored.view(f"u{stored.itemsize}")
    return cv2.LUT(indices, table, out) if table.dtype.kind in "iu" else table[indices]


def _list_stored_values(dtype: np.dtype) -> Floats:
    """Return every value of `dtype`, in the order of its unsigned bit pattern."""
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(float)


def _build_padding_table(dtype: np.dtype, rescale: Rescale) -> Mask:
    values = _list_stored_values(dtype)
    # Wrapping corrects a signed limit that was written as unsigned.
    limits = np.array(rescale.padding, dtype=np.int64).astype(f"{dtype.kind}2")
    if not limits.size:
        return np.zeros(values.shape, bool)
    return (values >= limits.min()) & (values <= limits.max())


@lru_cache(maxsize=4)
def _build_hounsfield_table(dtype: np.dtype, rescale: Rescale) -> NDArray[np.int16]:
    hu = np.rint(_list_stored_values(dtype) * rescale.slope + rescale.intercept).clip(*_HU_RANGE)
    return np.where(_build_padding_table(dtype, rescale), AIR_HU, hu).astype(np.int16)


def _apply_voi(values: Floats, header: Dataset) -> Floats | None:
    """Map `values` to the range 0 to 1 by the first VOI LUT, or else by the first window."""
    for item in get_items(header, "VOILUTSequence")[:1]:
        if output := _apply_lut_item(values, item):
            return output[0] / output[1]
    centers, width = get_numbers(header, "WindowCenter"), get_number(header, "WindowWidth")
    if not centers or width <= 0:
        return None
    function_name = get_term(header, "VOILUTFunction").replace(" ", "_") or "LINEAR"
    if function_name not in _WINDOW_FUNCTIONS:
        raise AttributeParseError.for_keyword(
            "VOILUTFunction", f"is none of {', '.join(_WINDOW_FUNCTIONS)}"
        )
    return _WINDOW_FUNCTIONS[function_name](values - centers[0], width)


def _apply_lut_item(values: Floats, item: Dataset) -> tuple[Floats, float] | None:
    """Return a LUT's output (PS3.3 C.11.1.1) and its maximum, or None for an empty item.

    pydicom's `apply_voi` is not used because it wraps the index of a long table of 8-bit entries.
    """
    descriptor, entries = get_numbers(item, "LUTDescriptor"), get_uint16_array(item, "LUTData")
    if not entries.size:
        return None
    if len(descriptor) != 3:
        raise AttributeParseError.for_keyword(
            "LUTDescriptor", f"has {len(descriptor)} values, but must have 3"
        )
    entry_count, first_value, bit_count = descriptor
    if entries.size * 2 in (entry_count, entry_count + 1):  # Two 8-bit entries share each word.
        entries = entries.astype("<u2").view(np.uint8)[: int(entry_count)].astype(np.uint16)
    if first_value >= 2**15 and values.min() < 0:
        first_value -= 2**16
    indices = np.clip(np.rint(values - first_value), 0, entries.size - 1).astype(int)
    return entries[indices].astype(float), max(2 ** min(bit_count, 16) - 1, int(entries.max()), 1)


def _quantize_levels(levels: Floats, *, is_inverted: bool) -> NDArray[np.uint16]:
    levels = np.clip(levels, 0, 1)
    return np.rint((1 - levels if is_inverted else levels) * _WHITE).astype(np.uint16)


def _has_tissue_contrast(levels: NDArray[np.uint16]) -> bool:
    """False if nearly all pixels are black, or most of the others are saturated."""
    foreground = levels[levels > levels.min()]
    return bool(foreground.size > 0.01 * levels.size and np.mean(foreground >= 0.99 * _WHITE) < 0.5)


def _has_bright_air(levels: NDArray[np.uint16]) -> bool:
    """Air has the lowest local variance in a mammogram, and must be darker than the highest."""
    rows, columns = np.array(levels.shape) // 4
    if not rows or not columns:
        return False
    blocks = levels[: 4 * rows, : 4 * columns].reshape(rows, 4, columns, 4).astype(np.float32)
    means, deviations = blocks.mean(axis=(1, 3)), blocks.std(axis=(1, 3))
    low_deviation, high_deviation = np.percentile(deviations, [20, 70])
    if not (deviations > high_deviation).any():
        return False
    excess = means[deviations <= low_deviation].mean() - means[deviations > high_deviation].mean()
    return bool(excess > 0.2 * np.ptp(means))
