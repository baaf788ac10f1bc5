"""The tissue regions of one view, and the intermediates that its features share."""

from functools import cached_property

import cv2
import numpy as np

from breastcad.core.geometry import Floats, Mask
from breastcad.core.images import Mammogram
from breastcad.mammography.anatomy import segment_pectoral_muscle
from breastcad.radiomics.gabor import KERNEL_RADIUS, ORIENTATION_COUNT, GaborBank
from breastcad.radiomics.matrices import GrayLevels, quantize
from breastcad.radiomics.zones import Zones

REGIONS = ("whole", "dense")

_WEBER_EPSILON = 0.01  # Keeps Weber's ratio finite on black pixels.


def find_largest_rectangle(mask: Mask) -> tuple[slice, slice]:
    """Return the slices of the largest axis-aligned rectangle inside a non-empty `mask`.

    Each pixel defines a candidate that extends up to the edge of the mask, and then sideways.
    """
    width = mask.shape[1]
    rows, columns = np.ogrid[: mask.shape[0], :width]
    tops = np.maximum.accumulate(np.where(mask, 0, rows + 1), axis=0)
    # Offsetting each vertical run above the previous one resets the running maximum.
    run_offsets = tops * (width + 1)
    margins = []
    for flip in slice(None), slice(None, None, -1):
        in_row = np.maximum.accumulate(np.where(mask[:, flip], 0, columns + 1), axis=1)[:, flip]
        margins.append(np.maximum.accumulate(in_row * mask + run_offsets, axis=0) - run_offsets)
    lefts, rights = margins[0], width - margins[1]
    best = np.unravel_index(np.argmax((rows + 1 - tops) * (rights - lefts)), mask.shape)
    return slice(tops[best], best[0] + 1), slice(lefts[best], rights[best])


class BreastTissue:
    """A view without its pectoral muscle. Each intermediate is computed on first use."""

    def __init__(self, image: Mammogram) -> None:
        self.pixels, self.spacing_mm = image.pixels, image.spacing_mm
        whole = image.breast & ~segment_pectoral_muscle(image)
        dense = whole & (image.pixels >= np.median(image.pixels[whole]))
        self.masks = dict(zip(REGIONS, (whole, dense), strict=True))
        self._strongest: dict[int, np.ndarray] = {}

    @cached_property
    def zones(self) -> Zones:
        """The whole and dense regions."""
        return Zones(list(self.masks.values()))

    @cached_property
    def levels(self) -> GrayLevels:
        """The quantized pixels of both regions."""
        return GrayLevels(quantize(self.pixels, 0, 1), self.zones)

    def extract_region(self, *, name: str) -> Floats:
        """Return the pixels with zeros outside the region `name`, one of `REGIONS`."""
        return self.pixels * self.masks[name]

    def compute_weber_excitation(self, *, radius: int) -> Floats:
        """Compute differential excitation (Chen 2010) on a ring of `radius` pixels, in 0–1."""
        ring = np.ones((2 * radius + 1,) * 2, dtype=np.float32)
        ring[1:-1, 1:-1] = 0
        excess = cv2.filter2D(self._central_region, -1, ring) - 8 * radius * self._central_region
        return np.arctan(excess / (self._central_region + _WEBER_EPSILON)) / np.pi + 0.5

    def compute_weber_orientation(self, *, radius: int) -> Floats:
        """Compute gradient orientation (Chen 2010) at `radius` pixels, in 0–1."""
        padded, span = np.pad(self._central_region, radius, mode="reflect"), 2 * radius
        down = (padded[span:] - padded[:-span])[:, radius:-radius]
        across = (padded[:, span:] - padded[:, :-span])[radius:-radius]
        return np.arctan2(down, across) / (2 * np.pi) + 0.5

    def compute_gabor_magnitude(self, *, scale: int) -> Floats:
        """Compute the magnitude of the strongest Gabor response at `scale`."""
        return np.abs(self._get_strongest_response(scale))

    def compute_gabor_phase(self, *, scale: int) -> Floats:
        """Compute the phase of the strongest Gabor response at `scale`, in 0–1."""
        return np.angle(self._get_strongest_response(scale)) / (2 * np.pi) + 0.5

    @cached_property
    def _central_region(self) -> Floats:
        return self.pixels[find_largest_rectangle(self.masks["whole"])]

    @cached_property
    def _gabor(self) -> GaborBank:
        return GaborBank(np.pad(self._central_region, KERNEL_RADIUS, mode="reflect"))

    def _get_strongest_response(self, scale: int) -> np.ndarray:
        """Return, per pixel of the central region, the response with the largest magnitude."""
        if scale not in self._strongest:
            responses = np.array(
                [self._gabor.compute_response(scale, k) for k in range(ORIENTATION_COUNT)]
            )
            self._strongest[scale] = np.choose(np.abs(responses).argmax(axis=0), responses)
        return self._strongest[scale]
