"""Checks that an image is a whole breast, since the networks give a low score to anything else.

The limits were chosen on the training patients of the public collections.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from breastcad.core.errors import UnusableImageError
from breastcad.core.geometry import Mask
from breastcad.core.images import Mammogram

_SAMPLE_SPACING_MM = 1
_MIN_BLANK_MM = 10
# A cut's minimum length, and the minimum ratio of that to the tissue's length 10 mm further in.
# Keyed by whether the cut is parallel to the chest wall, as the skin at the nipple also is.
_CUT_THRESHOLDS = {False: (20, 0.65), True: (40, 0.75)}
_MIN_DEEP_ASPECT_RATIO = 0.45
_MAX_PADDING_FRACTION = 0.45  # Of the image's width, behind the chest wall.
_EDGE_DEPTH_MM = 10
_SKIN_MARGIN_MM = 6


@dataclass(frozen=True)
class _Limit:
    """The range of one measurement in real mammograms, and the meaning of a value outside it."""

    defect: str
    minimum: float = -math.inf
    maximum: float = math.inf


_LIMITS = {
    "structure-to-noise ratio": _Limit("it has noise but no tissue structure", minimum=0.6),
    "texture contrast": _Limit("it is uniform", minimum=0.0005),
    "bounding box fill": _Limit("it has no curved skin line", maximum=0.955),
    "taper": _Limit("it does not narrow towards a nipple", minimum=0.1),
    "top depth": _Limit("it is deepest at its top edge", maximum=0.99),
    "chest wall contact": _Limit("it has no chest wall edge", minimum=0.62),
    "aspect ratio": _Limit("it is deeper than its chest wall edge is long", maximum=1.1),
    "solidity": _Limit("its outline has deep concavities", minimum=0.65),
    "orientation coherence": _Limit("its structures are parallel, like long bones", maximum=0.5),
}


def check_completeness(
    stored: NDArray, spacing_mm: tuple[float, float], *, transposed: bool = False
) -> None:
    """Raise `UnusableImageError` if a band of one constant value cuts through the breast.

    The arguments are those of `canonical_mammogram`. Padding behind the chest wall is accepted.
    """
    strides = np.maximum(np.rint(_SAMPLE_SPACING_MM / np.array(spacing_mm)), 1).astype(int)
    sample = stored[:: strides[0], :: strides[1]].astype(np.float32)
    row_mm, column_mm = strides * spacing_mm
    if transposed:
        sample, row_mm, column_mm = sample.T, column_mm, row_mm
    if not np.ptp(sample):
        raise UnusableImageError("the image is not a breast: all of its pixels are equal")
    for lines, line_mm, pixel_mm, is_parallel_to_chest_wall in (
        (sample, row_mm, column_mm, False),
        (sample.T, column_mm, row_mm, True),
    ):
        for ordered_lines in (lines, lines[::-1]):
            blank_fraction = _find_cut(ordered_lines, line_mm, pixel_mm, is_parallel_to_chest_wall)
            if blank_fraction:
                raise UnusableImageError(
                    f"part of the breast is missing: a blank band, {blank_fraction:.0%} of the "
                    "image, cuts through it; send the image again"
                )


def check_breast(image: Mammogram) -> None:
    """Raise `UnusableImageError` unless `image` has the outline and the texture of a breast."""
    for name, value in measure_breast(image).items():
        limit = _LIMITS[name]
        if not limit.minimum <= value <= limit.maximum:
            bound = limit.minimum if value < limit.minimum else limit.maximum
            raise UnusableImageError(
                f"the image is not a whole breast: {limit.defect} "
                f"({name} is {value:.2g}, and the limit is {bound:g})"
            )


def measure_breast(image: Mammogram) -> dict[str, float]:
    """Return the dimensionless measurements that `check_breast` limits, by name."""
    return _measure_texture(image) | _measure_outline(image.breast, image.spacing_mm)


def _find_cut(
    lines: NDArray[np.float32], line_mm: float, pixel_mm: float, is_parallel_to_chest_wall: bool
) -> float:
    """Return the fraction of `lines` in a blank band that follows a section of tissue, or 0."""
    is_blank = np.ptp(lines, axis=1) <= 0.002 * np.ptp(lines)
    if is_blank.all():
        return 0
    low, high = np.percentile(lines[~is_blank], [1, 97])
    tissue_mm = np.count_nonzero(lines > low + 0.08 * (high - low), axis=1) * pixel_mm * ~is_blank
    inset = round(_EDGE_DEPTH_MM / line_mm)
    min_cut_mm, min_ratio = _CUT_THRESHOLDS[is_parallel_to_chest_wall]
    boundaries = np.flatnonzero(np.diff(is_blank, prepend=False, append=False))
    for start, stop in boundaries.reshape(-1, 2):
        if start < inset or (stop - start) * line_mm < _MIN_BLANK_MM:
            continue
        # The last line is ignored, as the band may start in the middle of it.
        sections_mm = tissue_mm[start - inset : start - 1]
        cut_mm, fraction = sections_mm.min(), (stop - start) / len(lines)
        # Sections shorten quickly towards a skin line, and slowly towards a cut.
        if cut_mm < max(min_cut_mm, min_ratio * sections_mm.max()):
            continue
        # A cut parallel to the chest wall is the chest wall, unless that is at an image border.
        border_mm = max(tissue_mm[:inset].min(), tissue_mm[-inset:].min())
        if not is_parallel_to_chest_wall or border_mm > cut_mm or fraction > _MAX_PADDING_FRACTION:
            return fraction
    return 0


def _measure_outline(breast: Mask, spacing_mm: float) -> dict[str, float]:
    height, depth = breast.shape
    edge_px = max(round(_EDGE_DEPTH_MM / spacing_mm), depth // 10)
    chest_wall_contact = breast[:, :edge_px].any(axis=1).mean()
    contours, _ = cv2.findContours(breast.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    contour = max(contours, key=len)
    # A shallow breast may be no deeper than its pectoral muscle.
    top_depth = breast[height // 12].mean() if depth / height > _MIN_DEEP_ASPECT_RATIO else 0
    return {
        "bounding box fill": float(breast.mean()),
        "taper": float(chest_wall_contact - breast[:, -edge_px:].any(axis=1).mean()),
        "top depth": float(top_depth),
        "chest wall contact": float(chest_wall_contact),
        "aspect ratio": depth / height,
        "solidity": cv2.contourArea(contour) / cv2.contourArea(cv2.convexHull(contour)),
    }


def _measure_texture(image: Mammogram) -> dict[str, float]:
    """Measure the interior, without the skin line and without saturated pixels (an implant)."""

    def make_kernel_size(width_mm: float) -> tuple[int, int]:
        return (2 * int(width_mm / image.spacing_mm / 2) + 1,) * 2

    kernel = np.ones(make_kernel_size(2 * _SKIN_MARGIN_MM), np.uint8)
    interior = cv2.erode(image.breast.view(np.uint8), kernel, borderValue=0).astype(bool)
    interior = interior if interior.any() else image.breast
    unsaturated = interior & (image.pixels < 1)
    interior = unsaturated if unsaturated.any() else interior
    smoothed = cv2.blur(image.pixels, make_kernel_size(3))
    noise, structure = (
        float(np.percentile(np.abs(band[interior]), 60))
        for band in (
            image.pixels - cv2.blur(image.pixels, make_kernel_size(1.3)),
            smoothed - cv2.blur(smoothed, make_kernel_size(6.1)),
        )
    )
    row_gradient, column_gradient = (gradient[interior] for gradient in np.gradient(smoothed))
    directions = (column_gradient + 1j * row_gradient) / (
        np.hypot(row_gradient, column_gradient) + 1e-4
    )
    return {
        "texture contrast": structure,
        "structure-to-noise ratio": structure / (noise + 1e-4),
        "orientation coherence": float(abs(np.mean(directions**2))),
    }
