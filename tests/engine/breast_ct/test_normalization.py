from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from breastcad.breast_ct.glandularity import classify_density, measure_glandular_fraction
from breastcad.breast_ct.normalization import calibrate_gland_level, find_breast
from breastcad.core.errors import UnusableImageError
from breastcad.core.geometry import Affine
from breastcad.core.images import Volume
from breastcad.core.volumetric import VoxelBlock
from breastcad.datasets.simulation.ct_scanner import Scanner, scan_in_place
from breastcad.datasets.simulation.mass_insertion import FAT_HU, GLAND_HU
from breastcad.datasets.simulation.phantom import Anatomy, build_phantom
from tests.support.breast_ct.ellipsoids import make_ellipsoid_scan

SHAPE, SPACING_MM = (110, 150, 150), np.full(3, 0.8)
TO_PATIENT = Affine.of(np.diag(SPACING_MM), np.zeros(3))
SCANNERS = [
    Scanner(fat_hu=-255, gland_hu=-41, noise_hu=25, cupping_hu=0, blur_mm=0.3),
    Scanner(fat_hu=-64, gland_hu=199, noise_hu=16, cupping_hu=60, blur_mm=0.3),
    Scanner(fat_hu=-150, gland_hu=-12, noise_hu=20, cupping_hu=30, blur_mm=0.3),
]


def simulate_volume(anatomy, scanner):
    ideal_hu = build_phantom(np.random.default_rng(2), anatomy, SHAPE, SPACING_MM).hu
    hu = ideal_hu.copy()
    scan_in_place(np.random.default_rng(0), hu, SPACING_MM, scanner)
    return Volume("scan", None, hu, TO_PATIENT), ideal_hu


@pytest.mark.parametrize("scanner", SCANNERS)
@pytest.mark.parametrize("implant", [False, True])
def test_fat_maps_to_0_and_gland_to_1_on_every_scanner(scanner, implant):
    volume, ideal_hu = simulate_volume(Anatomy(density=0.3, fill=0.85, implant=implant), scanner)
    breast = find_breast(volume)
    true_hu = VoxelBlock(ideal_hu, TO_PATIENT, -1000).resample(breast.grid)
    fat, gland = (breast.tissue[np.abs(true_hu - hu) < 2] for hu in (FAT_HU, GLAND_HU))
    assert np.median(fat) == pytest.approx(0, abs=0.06)
    assert np.median(gland) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("silicone_hu", [500, 900])
def test_silicone_at_the_edge_of_the_field_leaves_the_gland_level_unchanged(silicone_hu):
    volume, _ = simulate_volume(Anatomy(density=0.08, fill=0.85, chest_wall=False), SCANNERS[2])
    slices, rows, columns = np.ogrid[-SHAPE[0] : 0, -75:75, -75:75]
    implant = (slices / 22.5) ** 2 + (rows / 50) ** 2 + (columns / 50) ** 2 < 1  # 18 mm deep.
    expected = find_breast(volume)
    breast = find_breast(replace(volume, hu=np.where(implant, np.int16(silicone_hu), volume.hu)))
    assert breast.contrast_hu == pytest.approx(expected.contrast_hu, rel=0.08)
    assert breast.hu[breast.interior].max() < 400
    assert breast.is_silicone(TO_PATIENT([100, 75, 75]))


def test_pure_gland_level_ignores_partial_volume_noise_and_a_tumor():
    rng = np.random.default_rng(0)
    radius = np.linalg.norm(np.indices((96,) * 3) - 47.5, axis=0)
    gland = ndimage.gaussian_filter(rng.normal(size=radius.shape), 2) > 0.02
    hu = np.select([radius > 45, radius < 12, gland & (radius < 40)], [-1000, 90, 25], -110)
    hu = ndimage.gaussian_filter(hu.astype(float), 0.5) + rng.normal(0, 20, hu.shape)
    volume = Volume("scan", None, hu.astype(np.int16), Affine.of(np.eye(3), np.zeros(3)))
    assert calibrate_gland_level(find_breast(volume)).contrast_hu == pytest.approx(135, abs=6)


@pytest.mark.parametrize(("fraction", "density"), [(0.04, "a"), (0.22, "c"), (0.45, "d")])
def test_glandular_fraction_excludes_skin_and_muscle(fraction, density):
    volume, _ = simulate_volume(Anatomy(density=fraction, fill=0.85), SCANNERS[2])
    measured = measure_glandular_fraction(find_breast(volume))
    assert measured == pytest.approx(fraction, abs=0.06)
    assert classify_density(measured) == density


def test_table_is_excluded_from_the_breast():
    anatomy = Anatomy(density=0.2, fill=0.8, chest_wall=False)
    without_table, with_table = (
        find_breast(simulate_volume(replace(anatomy, table=table), SCANNERS[0])[0])
        for table in (False, True)
    )
    assert with_table.interior.sum() == pytest.approx(without_table.interior.sum(), rel=0.01)


def test_padding_below_air_has_no_effect():
    volume, _ = make_ellipsoid_scan(np.eye(3) * 0.6)
    outside = ~ndimage.maximum_filter(volume.hu > -1000, 3)
    padded = replace(volume, hu=np.where(outside, np.int16(-32768), volume.hu))
    assert np.allclose(find_breast(padded).tissue, find_breast(volume).tissue, atol=1e-5)


def test_both_breasts_in_one_series_are_searched():
    volume, _ = make_ellipsoid_scan(np.eye(3))
    both = replace(volume, hu=np.concatenate([volume.hu, volume.hu]))
    assert find_breast(both).interior.sum() == 2 * find_breast(volume).interior.sum()


@pytest.mark.parametrize(
    ("core_hu", "body_hu", "air_hu", "reason"),
    [
        (-1000, -1000, -1000, "no breast was found"),
        (0, 0, -1000, "no fat"),
        (900, -100, -1000, "bone"),
        (-850, -100, -1000, "lung"),
        (40, -100, -100, "no air"),
    ],
)
def test_non_breast_anatomy_is_rejected_with_the_reason(core_hu, body_hu, air_hu, reason):
    radius = np.hypot(*(np.indices((100, 100)) - 50))
    plane = np.select([radius < 15, radius < 40], [core_hu, body_hu], air_hu).astype(np.int16)
    axial = Affine.of(np.eye(3)[::-1], np.zeros(3))
    with pytest.raises(UnusableImageError, match=reason):
        find_breast(Volume("other", None, np.stack([plane] * 60), axial))


@pytest.mark.parametrize(
    ("shape", "spacing_mm", "reason"),
    [
        ((60, 512, 512), (5, 0.7, 0.7), "voxels are up to 5 mm"),
        ((3, 512, 512), (0.3, 0.3, 0.3), "covers 1 × 154 × 154 mm"),
        ((900, 512, 512), (1, 0.9, 0.9), "covers 900 ×"),
    ],
)
def test_unsupported_geometry_is_rejected(shape, spacing_mm, reason):
    hu = np.broadcast_to(np.int16(0), shape)
    with pytest.raises(UnusableImageError, match=reason):
        find_breast(Volume("other", None, hu, Affine.of(np.diag(spacing_mm), np.zeros(3))))
