"""Detection of candidate masses in the whole breast, and verification of each."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage
from skimage.segmentation import flood

from breastcad.breast_ct.anatomy_check import MIN_DENSE_HU
from breastcad.breast_ct.mass_segmentation import Sphere, make_cube_grid, refine_sphere, sample_cube
from breastcad.breast_ct.normalization import SEARCH_SPACING_MM, NormalizedBreast
from breastcad.core.geometry import Floats, Mask, Region
from breastcad.core.parallel import map_in_threads
from breastcad.core.volumetric import filter_maximum
from breastcad.networks.unet_3d import UNet3d

DetectionWeights = tuple[float, ...]
"""The logistic model's coefficients for `VolumeCandidate.compute_features`."""

_MAX_NEGATIVE_PEAKS = 6  # Peaks with a logit below 0, which follow all the others.
_MAX_PEAKS = 30
_MIN_PEAK_LOGIT = -9
_MAX_PEAK_RADIUS_MM = 60
_MIN_DIAMETER_MM = 5
_CORE_RADIUS_FRACTION = 0.35  # Of the diameter.
_HYPERDENSITY_UNIT_HU = 25
_HYPERDENSITY_RANGE = (-1.0, 3.0)
_CORE_START_FRACTION = 0.4  # The central fifth of a cube lies inside any mass that it is scaled to.


@dataclass(frozen=True, eq=False)
class Peak:
    """A connected component of high detector logits. `center` is an index of the search grid."""

    center: Floats
    logit: float
    diameter_mm: float


@dataclass(frozen=True, eq=False)
class VolumeCandidate:
    """A possible mass, with the detector's `logit` for it."""

    sphere: Sphere
    logit: float

    def compute_features(
        self, breast: NormalizedBreast, verifier: UNet3d, cube_voxels: int
    ) -> Floats:
        """Return the detector's logit, the log diameter, 1, the verifier's logit and the density.

        The last is the result of `measure_hyperdensity`.
        """
        tissue = sample_cube(make_cube_grid(self.sphere, cube_voxels), breast)
        start = round(_CORE_START_FRACTION * cube_voxels)
        verifier_logit = verifier.predict_logits(tissue)[(slice(start, -start),) * 3].mean()
        hyperdensity = measure_hyperdensity(breast, self.sphere)
        return np.array(
            [self.logit, np.log(self.sphere.diameter_mm), 1, verifier_logit, hyperdensity]
        )


@dataclass(frozen=True, eq=False)
class CandidateSearch:
    """The detector's smoothed `logits` on the search grid of `breast`."""

    breast: NormalizedBreast
    logits: Floats

    @classmethod
    def from_breast(cls, breast: NormalizedBreast, detector: UNet3d) -> Self:
        """Run `detector` on the whole of `breast`."""
        return cls(breast, smooth_logits(detector.predict_logits(breast.tissue), breast.interior))

    def find_candidates(self, segmenter: UNet3d) -> list[VolumeCandidate]:
        """Return the highest peaks, each refined once with `segmenter`, without duplicates."""
        candidates: list[VolumeCandidate] = []
        peaks = find_peaks(self.logits)
        for candidate in map_in_threads(lambda peak: self.refine_peak(peak, segmenter), peaks):
            if not any(other.sphere.contains(candidate.sphere.center_mm) for other in candidates):
                candidates.append(candidate)
        return candidates

    def refine_peak(self, peak: Peak, segmenter: UNet3d) -> VolumeCandidate:
        """Return the candidate that one pass of `segmenter` finds at `peak`."""
        center_mm = self.breast.grid.to_patient(peak.center)
        sphere = Sphere(center_mm, max(peak.diameter_mm, _MIN_DIAMETER_MM))
        return VolumeCandidate(refine_sphere(self.breast, segmenter, sphere).sphere, peak.logit)

    def make_candidate(self, sphere: Sphere) -> VolumeCandidate:
        """Return a candidate at `sphere`, which need not be at a peak."""
        index = self.breast.grid.to_patient.inverse(sphere.center_mm)
        logit = ndimage.map_coordinates(self.logits, index[:, None], order=0, mode="nearest")[0]
        return VolumeCandidate(sphere, max(float(logit), _MIN_PEAK_LOGIT))


def measure_hyperdensity(breast: NormalizedBreast, sphere: Sphere) -> float:
    """Return how far the soft tissue in the core of `sphere` exceeds gland, in units of 25 HU.

    The result is within `_HYPERDENSITY_RANGE`. An enhancing tumor is near its top even if the
    networks have never seen one.
    """
    radius_mm = max(_CORE_RADIUS_FRACTION * sphere.diameter_mm, 1.5 * SEARCH_SPACING_MM)
    box = breast.grid.find_bounding_box(sphere.center_mm + np.array([[-radius_mm], [radius_mm]]))
    core = breast.grid.crop(box)
    offsets_mm = core.to_patient(np.moveaxis(np.indices(core.shape), 0, -1)) - sphere.center_mm
    hu = breast.hu[box]
    excess_hu = hu - breast.fat_hu[box] - breast.pure_contrast_hu
    is_soft_tissue = (excess_hu > -breast.pure_contrast_hu / 2) & (hu < MIN_DENSE_HU)
    sample_hu = excess_hu[is_soft_tissue & (np.linalg.norm(offsets_mm, axis=-1) <= radius_mm)]
    if not sample_hu.size:
        return _HYPERDENSITY_RANGE[0]
    return float(np.clip(sample_hu.mean() / _HYPERDENSITY_UNIT_HU, *_HYPERDENSITY_RANGE))


def smooth_logits(logits: Floats, interior: Mask) -> Floats:
    """Apply a 3-voxel box filter to `logits`, and set them to minus infinity outside `interior`."""
    return np.where(interior, ndimage.uniform_filter(logits, 3), -np.inf)


def find_peaks(logits: Floats) -> list[Peak]:
    """Return the peaks of `logits` in descending order, by non-maximum suppression.

    Each peak claims the connected voxels whose logit is positive or within 1 of its own.
    """
    is_maximum = (logits == filter_maximum(logits, 2)) & (logits > _MIN_PEAK_LOGIT)
    maxima = np.transpose(np.unravel_index(np.flatnonzero(is_maximum), logits.shape))
    claimed = np.zeros(logits.shape, bool)
    radius = round(_MAX_PEAK_RADIUS_MM / SEARCH_SPACING_MM)

    peaks: list[Peak] = []
    negative_count = 0
    for index in maxima[np.argsort(-logits[tuple(maxima.T)], kind="stable")]:
        logit = float(logits[tuple(index)])
        if negative_count == _MAX_NEGATIVE_PEAKS or len(peaks) == _MAX_PEAKS:
            break
        if claimed[tuple(index)]:
            continue
        corner = np.maximum(index - radius, 0)
        box = tuple(map(slice, corner, index + radius))
        component = flood(logits[box] >= min(0, logit - 1), tuple(index - corner), connectivity=1)
        overlaps_higher_peak = claimed[box][component].any()
        claimed[box] |= component
        if not overlaps_higher_peak:
            region = Region.from_mask(component, tuple(corner))
            sphere = Sphere.from_volume(region.center, region.size * SEARCH_SPACING_MM**3)
            peaks.append(Peak(region.center, logit, sphere.diameter_mm))
            negative_count += logit < 0
    return peaks
