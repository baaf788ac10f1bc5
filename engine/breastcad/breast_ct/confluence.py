"""Assembly of a confluent tumor from the segments that show its parts."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from breastcad.breast_ct.anatomy_check import MIN_TISSUE_HU
from breastcad.breast_ct.mass_segmentation import (
    MassSegment,
    get_surface_points,
    resample_to_region,
)
from breastcad.breast_ct.normalization import NormalizedBreast
from breastcad.core.geometry import Affine, Floats, Region
from breastcad.core.volumetric import VoxelBlock, dilate_mask, erode_mask

# The widest gap within one tumor grows with its size, up to the 5 mm that separate two foci.
_GAP_PER_LONG_AXIS = 0.15
_GAP_RANGE_MM = (1.5, 5)
_MAX_BRIDGED_GAP_MM = 15
_MIN_BRIDGE_EXCESS_HU = 20  # Above pure gland.
_MAX_SURFACE_POINTS = 20_000
_GROWTH_MARGIN_VOXELS = 55
_SKIN_VOXELS = 2
_MIN_GROWTH_FACTOR = 1.5  # For less, the segmenter's outline is the more accurate.


def are_confluent(first: MassSegment, second: MassSegment, breast: NormalizedBreast) -> bool:
    """Return whether two segments touch, nearly touch, or are joined by enhancing tissue."""
    long_axis_mm = max(first.long_axis_mm, second.long_axis_mm)
    if np.linalg.norm(first.center_mm - second.center_mm) > 2 * long_axis_mm + _MAX_BRIDGED_GAP_MM:
        return False
    first_mm, second_mm = (
        breast.scan.to_patient(points[:: len(points) // _MAX_SURFACE_POINTS + 1])
        for points in (get_surface_points(first.region), get_surface_points(second.region))
    )
    gaps_mm, _ = KDTree(first_mm).query(second_mm, distance_upper_bound=_MAX_BRIDGED_GAP_MM)
    if gaps_mm.min() <= np.clip(_GAP_PER_LONG_AXIS * long_axis_mm, *_GAP_RANGE_MM):
        return True
    return bool(np.isfinite(gaps_mm.min())) and _are_bridged(first, second, breast)


def _are_bridged(first: MassSegment, second: MassSegment, breast: NormalizedBreast) -> bool:
    """Return whether tissue with at least half of their excess over gland connects two segments."""
    union = merge_segments(first, second, breast.scan.to_patient)
    box, mask = breast.rasterize_region(union.region, margin_voxels=3)
    excess_hu = _get_excess_hu(breast, box)
    if not mask.any() or (threshold_hu := np.median(excess_hu[mask]) / 2) < _MIN_BRIDGE_EXCESS_HU:
        return False
    # Smoothing keeps noise and thin vessels from forming a bridge.
    labels, _ = ndimage.label(mask | (ndimage.uniform_filter(excess_hu, 3) > threshold_hu))
    to_index = breast.grid.crop(box).to_patient.inverse
    centers = to_index([first.center_mm, second.center_mm]).T
    first_label, second_label = ndimage.map_coordinates(labels, centers, order=0)
    return bool(first_label and first_label == second_label)


def grow_enhancing_segment(segment: MassSegment, breast: NormalizedBreast) -> MassSegment | None:
    """Extend `segment` over the enhancing body that it is part of, including a necrotic core.

    Returns `segment` itself if it does not enhance, or already is most of that body. Returns None
    if the body has no end within reach, as muscle has not.
    """
    box, seed = breast.rasterize_region(segment.region, _GROWTH_MARGIN_VOXELS)
    excess_hu = _get_excess_hu(breast, box)
    if not seed.any() or (threshold_hu := np.median(excess_hu[seed]) / 2) < _MIN_BRIDGE_EXCESS_HU:
        return segment
    below_skin = erode_mask(breast.hu[box] > MIN_TISSUE_HU, _SKIN_VOXELS + 1, border=True)
    enhancing = (ndimage.uniform_filter(excess_hu, 3) > threshold_hu) & below_skin
    # Opening removes vessels, and closing bridges the gaps of a patchy rim.
    enhancing = dilate_mask(erode_mask(enhancing & ~breast.silicone[box], 1), 1)
    labels, _ = ndimage.label(erode_mask(dilate_mask(enhancing, 1), 1, border=True) | seed)
    body = np.isin(labels, np.unique(labels[seed]))
    if (body & ~seed & ~erode_mask(np.ones_like(body), 2)).any():
        return None
    region = Region.from_mask(dilate_mask(body, 2))
    body, excess_hu = body[region.box], excess_hu[region.box]
    planes = (np.expand_dims(np.ones((3, 3), bool), axis) for axis in range(3))
    body = np.sum([ndimage.binary_fill_holes(body, plane) for plane in planes], axis=0) >= 2
    # Against fat, the threshold lies about one voxel inside the true edge.
    body |= ndimage.binary_dilation(body) & (excess_hu > -breast.pure_contrast_hu / 3)
    if body.sum() < _MIN_GROWTH_FACTOR * seed.sum():
        return segment
    membership = VoxelBlock(body, breast.grid.crop(box).crop(region.box).to_patient)
    grown = resample_to_region(membership, breast.scan.grid)
    return MassSegment.from_region(grown, breast.scan.to_patient)


def _get_excess_hu(breast: NormalizedBreast, box: tuple[slice, ...]) -> Floats:
    """Return the attenuation above pure gland within `box` of the search grid."""
    return breast.hu[box] - breast.fat_hu[box] - breast.pure_contrast_hu


def merge_segments(first: MassSegment, second: MassSegment, to_patient: Affine) -> MassSegment:
    """Return the union of two segments of one scan."""
    regions = first.region, second.region
    origin = np.min([region.origin for region in regions], axis=0)
    stop = np.max([np.add(region.origin, region.mask.shape) for region in regions], axis=0)
    mask = np.zeros(stop - origin, bool)
    for region in regions:
        mask[Region(tuple(region.origin - origin), region.mask).box] |= region.mask
    return MassSegment.from_region(Region(tuple(origin.tolist()), mask), to_patient)
