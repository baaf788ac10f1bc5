"""Distinguishing breast CT from other CT, whose header often names no body part."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from breastcad.breast_ct.anatomy_check import (
    MIN_TISSUE_HU,
    NotBreastAnatomyError,
    check_breast_anatomy,
)
from breastcad.core.errors import BreastcadError, UnusableImageError
from breastcad.core.geometry import Floats, Mask
from breastcad.core.images import Volume
from breastcad_node.reporting.outcome import ImageRole

_MAX_VOXEL_MM = 2.0
_MAX_ANISOTROPY = 4.0
_SAMPLE_SPACING_MM = 2.0
_MAX_DIFFERENCE_MEDIAN_HU = 30
# The area of the tissue's last section along an axis, as a fraction of its largest section.
_MIN_CHEST_WALL_FRACTION, _MIN_CUT_FRACTION = 0.5, 0.2
_MAX_BLANK_LENGTH_MM = 15
_MIN_BREAST_LENGTH_MM = 40  # From the nipple to the chest wall.


class NotBreastError(BreastcadError):
    """A CT series is not a dedicated breast scan, so it is skipped.

    Attributes:
        role: The effect on coverage. It is not `OTHER` if the series does show a breast.
    """

    def __init__(self, message: str, role: ImageRole = ImageRole.OTHER) -> None:
        super().__init__(message)
        self.role = role


class DifferenceImageError(UnusableImageError):
    """A series is labeled as the breast, and its values center on zero as a subtraction's do."""


def check_voxel_size(spacing_mm: Sequence[float], *, is_labeled_breast: bool) -> None:
    """Raise `NotBreastError` unless voxels are small and nearly cubic, as breast CT's are."""
    longest_mm = round(max(spacing_mm), 2)
    if longest_mm > _MAX_VOXEL_MM or longest_mm > _MAX_ANISOTROPY * min(spacing_mm):
        size = " × ".join(f"{side_mm:.2g}" for side_mm in spacing_mm)
        raise NotBreastError(
            f"not breast CT: its voxels of {size} mm are too coarse or too long",
            ImageRole.SUPPLEMENTARY if is_labeled_breast else ImageRole.OTHER,
        )


def check_anatomy(
    slices_hu: Sequence[NDArray[np.int16]], spacing_mm: Sequence[float], *, is_labeled_breast: bool
) -> None:
    """Apply `check_breast_anatomy` to its arguments, and choose the consequence of a rejection.

    Raises:
        NotBreastError: The series names no body part, or is a whole chest, and is skipped.
        UnusableImageError: The series is labeled as the breast, and fails.
    """
    try:
        check_breast_anatomy(slices_hu, spacing_mm, is_labeled_breast=is_labeled_breast)
    except NotBreastAnatomyError as error:
        if error.shows_lungs or not is_labeled_breast:
            raise NotBreastError(f"not breast CT: {error}") from error
        tissue_hu = np.concatenate([each[each > MIN_TISSUE_HU] for each in slices_hu])
        if tissue_hu.size and abs(np.median(tissue_hu)) < _MAX_DIFFERENCE_MEDIAN_HU:
            raise DifferenceImageError(str(error)) from error
        raise


def describe_truncation(volume: Volume, is_blank: Mask) -> str | None:
    """Return why the stack ends within the breast, or None if it appears complete.

    A complete breast has one cut surface, the chest wall, and tapers in every other direction.

    Args:
        is_blank: Whether each slice had one constant value.
    """
    steps_mm = volume.to_patient.steps
    strides = np.maximum(np.rint(_SAMPLE_SPACING_MM / steps_mm), 1).astype(int)
    sample_hu = volume.hu[:: strides[0], :: strides[1], :: strides[2]]
    # Erosion removes the table and the breast holder.
    tissue = ndimage.minimum_filter(sample_hu > MIN_TISSUE_HU, (1, 3, 3), mode="nearest")
    if not tissue.any():
        return None
    end_fractions = _measure_end_fractions(tissue, axis=0)

    blank_counts = np.argmin(is_blank), np.argmin(is_blank[::-1])
    for blank_count, fraction in zip(blank_counts, end_fractions, strict=True):
        if blank_count * steps_mm[0] > _MAX_BLANK_LENGTH_MM and fraction > _MIN_CUT_FRACTION:
            return f"the breast ends in {blank_count} blank CT slices; send the whole series again"

    is_cut = (
        max(end_fractions) > _MIN_CHEST_WALL_FRACTION and min(end_fractions) > _MIN_CUT_FRACTION
    )
    posterior = volume.to_patient.linear[1] / steps_mm
    if axis := int(np.abs(posterior).argmax()):  # The chest wall lies within each slice.
        tissue = np.moveaxis(tissue if posterior[axis] > 0 else np.flip(tissue, axis), axis, 1)
        has_chest_wall = _measure_end_fractions(tissue, axis=1)[1] > _MIN_CHEST_WALL_FRACTION
        # The chest wall itself may span the whole stack, so only the anterior tissue counts.
        first, last = np.flatnonzero(tissue.any(axis=(0, 2)))[[0, -1]]
        anterior = tissue[:, : first + 1 + int(0.6 * (last - first))]
        end_fractions = _measure_end_fractions(anterior, axis=0)
        is_cut = (max if has_chest_wall else min)(end_fractions) > _MIN_CUT_FRACTION
    if is_cut:
        return (
            f"the CT series ends within the breast after {len(volume.hu)} slices; "
            "send the whole series again"
        )
    # From the nipple, part of a breast has the shape of a small one, so only its length differs.
    length_mm = np.count_nonzero(tissue.any(axis=(1, 2))) * strides[0] * steps_mm[0]
    if length_mm < _MIN_BREAST_LENGTH_MM and max(end_fractions) > _MIN_CHEST_WALL_FRACTION:
        return (
            f"the CT series ends in a wide section after only {length_mm:.0f} mm of breast, "
            "so it may be incomplete; check that every slice was sent"
        )
    return None


def _measure_end_fractions(tissue: Mask, axis: int) -> Floats:
    """Return the areas of the first and last sections along `axis`, relative to the largest."""
    areas = np.trim_zeros(np.moveaxis(tissue, axis, 0).sum(axis=(1, 2)))
    return areas[[0, -1]] / areas.max()
