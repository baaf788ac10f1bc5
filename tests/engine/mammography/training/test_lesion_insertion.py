import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from breastcad.core.cases import Outcome
from breastcad.mammography.training.lesion_insertion import LesionDonor, insert_donor

SPACING_MM = 0.4
DISK = (np.hypot(*np.mgrid[-80:81, -80:81]) < 50).astype(np.float32)
DONOR = LesionDonor(patient="", pixels=0.3 + 0.4 * DISK, mask=DISK, outcome=Outcome.MALIGNANT)


def build_host(rng):
    host = rng.normal(0.4, 0.02, (240, 200)).astype(np.float32)
    host[:, 170:] = 0
    return host


@given(st.integers(0, 1000), st.floats(0.4, 1.1), st.integers(0, 239), st.integers(0, 169))
def test_an_insertion_changes_only_tissue_near_its_center(seed, scale, row, column):
    rng = np.random.default_rng(seed)
    host = build_host(rng)
    pixels = host.copy()
    mask = insert_donor(pixels, np.array([row, column], float), SPACING_MM, DONOR, scale, rng)
    distances_mm = np.hypot(*(np.argwhere(pixels != host) - (row, column)).T) * SPACING_MM
    assert distances_mm.max() < scale * DONOR.diameter_mm + 4
    assert np.array_equal(pixels > 0, host > 0)
    assert 0.08 < np.average(pixels - host, weights=mask) < 0.32


@given(st.integers(0, 1000), st.floats(0.4, 1.1))
def test_the_mask_has_the_requested_size(seed, scale):
    rng = np.random.default_rng(seed)
    mask = insert_donor(build_host(rng), np.array([120.0, 90]), SPACING_MM, DONOR, scale, rng)
    diameter_mm = 2 * np.sqrt(mask.sum() / np.pi) * SPACING_MM
    np.testing.assert_allclose(diameter_mm, scale * DONOR.diameter_mm, rtol=0.1)


def test_normal_tissue_is_blended_in_without_a_mass():
    rng = np.random.default_rng(0)
    host = build_host(rng)
    pixels, center = host.copy(), np.array([120.0, 90])
    tissue = DONOR.with_normal_tissue(build_host(rng), center, SPACING_MM)
    mask = insert_donor(pixels, center, SPACING_MM, tissue, 1, rng)
    assert np.abs(pixels - host)[mask > 0.5].mean() > 0.005
    assert abs(np.average(pixels - host, weights=mask)) < 0.01
