from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from breastcad.breast_ct.candidate_search import CandidateSearch, find_peaks
from breastcad.breast_ct.mass_segmentation import MassSegment, Sphere, segment_mass
from breastcad.breast_ct.nine_views import (
    VIEW_SPACING_MM,
    extract_view_masks,
    extract_view_patches,
    make_view_grids,
)
from breastcad.breast_ct.normalization import find_breast
from breastcad.breast_ct.scan_scoring import compute_region_dice
from breastcad.core.geometry import Affine, Region
from breastcad.core.volumetric import VoxelBlock, VoxelGrid
from tests.support.breast_ct.ellipsoids import (
    BREAST_CENTER_MM,
    ThresholdSegmenter,
    make_ellipsoid_scan,
)

# Any rotation or reflection, with unequal spacings.
orientations = st.builds(
    lambda angles, steps, handedness: (
        Rotation.from_euler("xyz", angles).as_matrix() * steps * handedness
    ),
    st.tuples(*[st.floats(-3, 3)] * 3),
    st.tuples(*[st.floats(0.5, 0.8)] * 3),
    st.sampled_from([-1, 1]),
)


@given(linear=orientations, spacing_mm=st.floats(0.3, 2))
def test_resampling_preserves_patient_coordinates(linear, spacing_mm):
    def compute_ramp(grid):
        return 500 + grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1)) @ (1, -2, 3)

    stored = VoxelGrid.from_center(np.zeros(3), linear, (50, 56, 61))
    target = VoxelGrid.from_center(np.array([1.0, -2, 0.5]), np.eye(3) * spacing_mm, (4, 5, 3))
    resampled = VoxelBlock(compute_ramp(stored), stored.to_patient).resample(target)
    assert resampled == pytest.approx(compute_ramp(target), abs=0.5)


@given(
    axes=st.permutations(range(3)), steps=st.tuples(*[st.sampled_from([-0.9, -0.4, 0.3, 1])] * 3)
)
def test_separable_interpolation_matches_the_general_path(axes, steps):
    stored = VoxelGrid.from_center(np.zeros(3), np.eye(3)[:, axes] * steps, (20, 24, 27))
    block = VoxelBlock(np.random.default_rng(0).random(stored.shape), stored.to_patient, -1)
    rotation = Rotation.from_rotvec([1e-6] * 3).as_matrix()
    first, second = (
        VoxelGrid.from_center(np.ones(3), 0.7 * axes, (30, 9, 14)) for axes in (np.eye(3), rotation)
    )
    cropped = block.crop_and_downsample(first.corners_mm, 0.7)
    assert cropped.interpolate(first) == pytest.approx(cropped.interpolate(second), abs=1e-3)


def test_downsampling_averages_noise_without_aliasing():
    noise = np.random.default_rng(0).normal(100, 20, (80, 80, 80))
    coarse = VoxelGrid.from_center(np.full(3, 10), np.eye(3), (12, 12, 12))
    assert VoxelBlock(noise, Affine.of(np.eye(3) / 4, np.zeros(3))).resample(coarse).std() < 20 / 7


@settings(max_examples=8)
@given(linear=orientations)
def test_any_slice_orientation_recovers_the_same_mass(linear):
    volume, mass_mask = make_ellipsoid_scan(linear)
    breast = find_breast(volume)
    best = (
        CandidateSearch.from_breast(breast, ThresholdSegmenter())
        .find_candidates(ThresholdSegmenter())[0]
        .sphere
    )
    segment = segment_mass(breast, ThresholdSegmenter(), Sphere(best.center_mm + 2, 9))
    assert best.center_mm == pytest.approx(BREAST_CENTER_MM + np.array([5, -3, 2]), abs=0.3)
    assert segment.center_mm == pytest.approx(BREAST_CENTER_MM + np.array([5, -3, 2]), abs=0.15)
    assert compute_region_dice(segment.region, Region.from_mask(mass_mask)) > 0.97
    assert segment.volume_mm3 == pytest.approx(4 / 3 * np.pi * 7 * 5 * 6, rel=0.05)
    assert segment.long_axis_mm == pytest.approx(14, abs=0.7)


def test_nine_planes_are_the_symmetry_planes_of_a_cube():
    center = np.array([3.0, -40, 7])
    normals = set()
    for grid in make_view_grids(center, long_axis_mm=12):
        axes = grid.to_patient.linear / VIEW_SPACING_MM
        assert axes.T @ axes == pytest.approx(np.eye(3))
        assert grid.to_patient([0, 63.5, 63.5]) == pytest.approx(center)
        normals |= {tuple(sign * np.sign(axes[:, 0].round(6))) for sign in (-1, 1)}
    assert normals == {n for n in product((-1, 0, 1), repeat=3) if 1 <= np.abs(n).sum() <= 2}


@settings(max_examples=5)
@given(linear=orientations)
def test_each_view_shows_the_true_section_of_an_ellipsoid(linear):
    volume, mass_mask = make_ellipsoid_scan(linear, offset_mm=(0, 0, 0), radii_mm=(10, 5, 7))
    grids = make_view_grids(BREAST_CENTER_MM, long_axis_mm=20)
    patches = extract_view_patches(find_breast(volume), grids)
    masks = (
        extract_view_masks(
            VoxelBlock.from_region(Region.from_mask(mass_mask), volume.to_patient), grids
        )
        >= 0.5
    )
    assert (patches.shape, patches.dtype) == ((9, 128, 128), np.float32)
    for grid, patch, mask in zip(grids, patches, masks, strict=True):
        normal = grid.to_patient.linear[:, 0] / VIEW_SPACING_MM
        area_mm2 = np.pi * 10 * 5 * 7 / np.linalg.norm(normal * (10, 5, 7))
        assert mask.sum() * VIEW_SPACING_MM**2 == pytest.approx(area_mm2, rel=0.05)
        assert ((patch > 0.4) != mask).sum() < 0.02 * mask.sum()


def test_mass_larger_than_a_patch_is_fully_segmented_and_fits_its_views():
    volume, mass_mask = make_ellipsoid_scan(
        np.eye(3), offset_mm=(0, 0, 0), radii_mm=(27, 20, 22), breast_mm=45
    )
    breast = find_breast(volume)
    segment = segment_mass(breast, ThresholdSegmenter(), Sphere(BREAST_CENTER_MM, 8))
    assert compute_region_dice(segment.region, Region.from_mask(mass_mask)) > 0.97
    bright = (
        extract_view_patches(breast, make_view_grids(segment.center_mm, segment.long_axis_mm)) > 0.4
    )
    assert bright[:, 10:-10, 10:-10].sum() == bright.sum() > 0


def test_segment_is_non_empty_and_inside_the_scan():
    volume, _ = make_ellipsoid_scan(np.eye(3))
    corner_mm = volume.to_patient([0, 0, 0])
    segment = segment_mass(find_breast(volume), ThresholdSegmenter(), Sphere(corner_mm, 5))
    assert segment.region.dense(volume.hu.shape).any()


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 60, 60)])
def test_flat_region_can_be_measured(shape):
    segment = MassSegment.from_region(
        Region((0, 0, 0), np.ones(shape, bool)), Affine.of(np.eye(3), np.zeros(3))
    )
    assert segment.volume_mm3 == pytest.approx(np.prod(shape))
    assert segment.long_axis_mm == pytest.approx(max(1, np.linalg.norm(np.subtract(shape, 1))))


@pytest.mark.parametrize(
    ("positive_count", "negative_count", "expected_count"), [(9, 0, 9), (2, 3, 5), (9, 9, 15)]
)
def test_all_positive_peaks_and_six_negative_ones_are_kept(
    positive_count, negative_count, expected_count
):
    logits = np.full((40, 40, 40), -20.0)
    peaks = [*np.linspace(9, 1, positive_count), *np.linspace(-1, -8, negative_count)]
    for (z, y, x), peak in zip(product((5, 15, 25), repeat=3), peaks[::-1], strict=False):
        logits[z : z + 5, y : y + 5, x : x + 5] = peak
    assert [peak.logit for peak in find_peaks(logits)] == pytest.approx(peaks[:expected_count])
