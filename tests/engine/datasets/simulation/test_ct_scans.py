from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from breastcad.core.cases import Outcome
from breastcad.datasets.simulation import cohorts
from breastcad.datasets.simulation.ct_scanner import Scanner, scan_in_place
from breastcad.datasets.simulation.ct_scans import reorient_scan, simulate_scan, varied_scan
from breastcad.datasets.simulation.mass_insertion import FAT_HU, GLAND_HU
from breastcad.datasets.simulation.mass_shapes import MassKind, render_mass
from breastcad.datasets.simulation.phantom import Anatomy, build_phantom
from breastcad.datasets.simulation.random_fields import generate_power_law_noise

SHAPE = (70, 100, 104)


@pytest.fixture(scope="module")
def cancer():
    return simulate_scan(1, outcome=Outcome.MALIGNANT, shape=SHAPE)


def test_a_scan_is_repeatable_and_its_truth_lies_on_dense_tissue(cancer):
    (volume,), (lesion,) = cancer.images, cancer.lesions
    repeated = simulate_scan(1, outcome=Outcome.MALIGNANT, shape=SHAPE)
    assert np.array_equal(volume.hu, repeated.images[0].hu)
    assert (volume.hu.shape, volume.hu.dtype) == (SHAPE, np.int16)
    assert cancer.outcome is lesion.outcome is Outcome.MALIGNANT
    assert 0 < np.median(volume.hu[lesion.region.dense(SHAPE)]) < 110


def test_a_normal_scan_has_no_mass_and_its_nipple_points_forwards():
    case = simulate_scan(1, outcome=Outcome.NORMAL, shape=SHAPE, spacing_mm=(1.0, 0.9, 0.8))
    (volume,) = case.images
    assert (case.outcome, case.lesions) == (Outcome.NORMAL, ())
    assert volume.to_patient.steps == pytest.approx((1.0, 0.9, 0.8))
    assert volume.to_patient(np.argwhere(volume.hu > -500)).mean(axis=0)[1] > 5


@given(axes=st.permutations(range(3)), flips=st.sets(st.integers(0, 2)))
def test_reorienting_preserves_patient_coordinates(cancer, axes, flips):
    def collect_mass_voxels(case):
        (volume,), (lesion,) = case.images, case.lesions
        points = lesion.region.points
        rows = np.column_stack([volume.to_patient(points).round(4), volume.hu[tuple(points.T)]])
        return np.unique(rows, axis=0)

    assert collect_mass_voxels(
        reorient_scan(cancer, axes=tuple(axes), flips=tuple(flips))
    ) == pytest.approx(collect_mass_voxels(cancer))


def test_varied_scan_masses_are_disjoint_and_inside_the_breast():
    case = varied_scan(3, masses=6)
    (volume,) = case.images
    assert len(case.lesions) == 6
    assert (
        sum(lesion.region.dense(volume.hu.shape).view(np.uint8) for lesion in case.lesions).max()
        == 1
    )
    assert all(volume.hu[tuple(lesion.region.points.T)].min() > -500 for lesion in case.lesions)


def test_the_cohorts_share_no_seed():
    for first, second in combinations((cohorts.TRAINING, cohorts.VALIDATION, cohorts.TEST), 2):
        assert set(first.seeds).isdisjoint(second.seeds)


def test_malignant_kinds_have_more_surface_for_their_size():
    def compute_surface_ratio(kind, seed):
        mask = render_mass(np.random.default_rng(seed), kind, 14, np.full(3, 0.4)).filling > 0.5
        return (mask & ~ndimage.binary_erosion(mask)).sum() / mask.sum() ** (2 / 3)

    mean = {
        kind: np.mean([compute_surface_ratio(kind, seed) for seed in range(4)]) for kind in MassKind
    }
    assert mean[MassKind.CYST] < mean[MassKind.LOBULATED] < mean[MassKind.IRREGULAR]
    assert mean[MassKind.IRREGULAR] < mean[MassKind.SPICULATED]


def test_denser_anatomy_has_more_gland():
    def measure_gland_fraction(density):
        anatomy = Anatomy(density=density, fill=0.85, chest_wall=False)
        hu = build_phantom(np.random.default_rng(0), anatomy, SHAPE, np.ones(3)).hu
        return (hu[ndimage.minimum_filter(hu >= FAT_HU, 5)] > (FAT_HU + GLAND_HU) / 2).mean()

    assert [measure_gland_fraction(density) for density in (0.05, 0.4)] == pytest.approx(
        [0.05, 0.4], abs=0.1
    )


@pytest.mark.parametrize("blur_mm", [0.1, 0.45])
def test_the_scanner_gives_its_stated_levels_and_correlated_noise(blur_mm):
    hu = np.full((40, 60, 120), FAT_HU, np.int16)
    hu[..., 60:] = GLAND_HU
    scanner = Scanner(fat_hu=-255, gland_hu=-41, noise_hu=20, cupping_hu=0, blur_mm=blur_mm)
    scan_in_place(np.random.default_rng(0), hu, np.full(3, 0.3), scanner)
    fat, gland = hu[..., :50], hu[..., 70:]
    assert (fat.mean(), gland.mean(), fat.std()) == pytest.approx((-255, -41, 20), abs=2)
    assert np.corrcoef(fat[..., 1:].ravel(), fat[..., :-1].ravel())[0, 1] > 0.05


def test_noise_has_the_requested_spectral_exponent():
    field = generate_power_law_noise(
        np.random.default_rng(0), (512, 512), 1, beta=3, scales_mm=(0, 1e3)
    )
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(512)] * 2))
    band = (frequency > 0.02) & (frequency < 0.3)
    power = np.abs(np.fft.fft2(field)) ** 2
    assert np.polyfit(np.log(frequency[band]), np.log(power[band]), 1)[0] == pytest.approx(
        -3, abs=0.1
    )
