"""A segmented mass, with the cached intermediates that its descriptors share."""

from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from breastcad.core.geometry import Floats, Mask
from breastcad.radiomics.contour import Contour, compute_signed_distance
from breastcad.radiomics.gabor import KERNEL_RADIUS, GaborBank
from breastcad.radiomics.matrices import GrayLevels, quantize
from breastcad.radiomics.zones import Zones

MARGIN_HALF_WIDTH = 5  # The margin is a band of ten pixels, centered on the outline.
SECTOR_COUNT = 10
_BORDER = MARGIN_HALF_WIDTH + KERNEL_RADIUS


class MassPatch:
    """A mass and its margin, cropped from a patch. Each intermediate is computed on first use.

    `mask` and `pixels` cover the mass and its margin. `context` extends `KERNEL_RADIUS` further for
    the filters, reflecting the patch at its border. With `inside_only`, the mass is the only zone.
    """

    def __init__(self, patch: Floats, mask: Mask, *, inside_only: bool = False) -> None:
        self._inside_only = inside_only
        mask = np.ascontiguousarray(mask)
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        self.mask = np.pad(mask[top : top + height, left : left + width], MARGIN_HALF_WIDTH)
        reflected = np.pad(patch.astype(np.float32, copy=False), _BORDER, mode="reflect")
        self.context = reflected[
            top : top + height + 2 * _BORDER, left : left + width + 2 * _BORDER
        ]
        self.pixels = self.crop(self.context)

    @staticmethod
    def crop(filtered: NDArray) -> NDArray:
        """Crop `filtered` from the extent of `context` to that of `pixels`."""
        return filtered[KERNEL_RADIUS:-KERNEL_RADIUS, KERNEL_RADIUS:-KERNEL_RADIUS]

    @cached_property
    def moments(self) -> dict[str, float]:
        return cv2.moments(self.mask.view(np.uint8))

    @property
    def centroid(self) -> complex:
        """The centroid of the mask, as column + i × row."""
        return complex(self.moments["m10"], self.moments["m01"]) / self.moments["m00"]

    @cached_property
    def contour(self) -> Contour:
        return Contour.from_mask(self.mask)

    @cached_property
    def margin(self) -> Mask:
        return np.abs(compute_signed_distance(self.mask)) < MARGIN_HALF_WIDTH

    @cached_property
    def zones(self) -> Zones:
        """The mass, its margin, and then each of the margin's sectors that has any pixels."""
        if self._inside_only:
            return Zones([self.mask])
        rows, columns = np.nonzero(self.margin)
        turns = np.arctan2(rows - self.centroid.imag, columns - self.centroid.real) / (2 * np.pi)
        sectors = np.zeros(self.mask.shape, dtype=np.uint8)
        sectors[rows, columns] = 1 + np.floor(turns * SECTOR_COUNT).astype(int) % SECTOR_COUNT
        return Zones([self.mask, self.margin, sectors])

    @cached_property
    def values(self) -> Floats:
        return self.zones.sample(self.pixels)

    @cached_property
    def quantized(self) -> NDArray[np.uint8]:
        """The context, in gray levels that span the values of the mass and its margin."""
        values = self.pixels[self.mask | self.margin]
        return quantize(self.context, values.min(), values.max())

    @cached_property
    def levels(self) -> GrayLevels:
        return GrayLevels(self.crop(self.quantized), self.zones)

    @cached_property
    def gabor(self) -> GaborBank:
        return GaborBank(self.context)
