"""Overlap measures between segmentation masks."""

from dataclasses import dataclass

import numpy as np

from breastcad.core.geometry import Floats, Mask


@dataclass(frozen=True, eq=False)
class Overlap:
    """One value per pair of masks, which is NaN where its denominator is zero."""

    dice: Floats
    sensitivity: Floats
    precision: Floats


def compute_overlap(predicted: Mask, reference: Mask) -> Overlap:
    """Compare `predicted` with `reference` over the last two axes, rows and columns."""
    intersection, predicted_area, reference_area = (
        mask.sum(axis=(-2, -1)) for mask in (predicted & reference, predicted, reference)
    )
    with np.errstate(invalid="ignore"):
        return Overlap(
            2 * intersection / (predicted_area + reference_area),
            intersection / reference_area,
            intersection / predicted_area,
        )
