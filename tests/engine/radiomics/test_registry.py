import hashlib
from collections import Counter

import cv2
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import signal, stats
from skimage.feature import graycomatrix, graycoprops

from breastcad.core.errors import BundleError, UnusableImageError
from breastcad.radiomics.mass_patch import MassPatch
from breastcad.radiomics.registry import NAMES, describe

pytestmark = pytest.mark.filterwarnings("error")

ROWS, COLUMNS = np.mgrid[-64:64, -64:64]
RADIUS, ANGLE = np.hypot(ROWS, COLUMNS), np.arctan2(ROWS, COLUMNS)
DISK = RADIUS < 25
NOISE = cv2.GaussianBlur(np.random.default_rng(0).random((128, 128), dtype=np.float32), (0, 0), 1)
DEGENERATE_MASKS = {
    "one pixel": RADIUS == 0,
    "corner pixel": (ROWS == -64) & (COLUMNS == 63),
    "whole patch": RADIUS >= 0,
    "line": ROWS == 0,
    "diagonal": ROWS == COLUMNS,
    "ring": abs(RADIUS - 40) < 2,
    "crescent": (abs(RADIUS - 50) < 2) & (COLUMNS > 0),
    "two far pixels": (ROWS == 0) & (abs(COLUMNS) == 60),
    "checkerboard": (ROWS + COLUMNS) % 2 == 0,
}


def describe_by_name(patch, mask):
    return dict(zip(NAMES, describe(patch, mask), strict=True))


def blur_mask(mask, sigma):
    return cv2.GaussianBlur(mask.astype(np.float32), (0, 0), sigma)


def test_the_families_have_the_published_sizes():
    assert Counter(name.split(".")[0] for name in NAMES) == {
        "shape": 28,
        "radial_mean": 9,
        "radial_sd": 9,
        **dict.fromkeys(["mass", "margin", "sector_mean", "sector_sd"], 327),
    }


def test_the_names_that_bundles_store_do_not_change():
    assert hashlib.sha256(" ".join(NAMES).encode()).hexdigest()[:16] == "e19725bd43b1e8b1"


@given(st.lists(st.sampled_from(NAMES), max_size=36))
@example([name for name in NAMES if name.startswith("mass.")])
def test_a_subset_of_descriptors_equals_the_full_computation(names):
    all_values = describe_by_name(NOISE, DISK)
    expected = [all_values[name] for name in names]
    assert describe(NOISE, DISK, names).tolist() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("mask", DEGENERATE_MASKS)
@pytest.mark.parametrize("patch", [NOISE, NOISE * 0, NOISE * 0 + 0.3], ids=["noise", "0", "gray"])
def test_degenerate_input_gives_finite_values(mask, patch):
    assert np.isfinite(describe(patch, DEGENERATE_MASKS[mask])).all()


@given(seed=st.integers(0, 1000), quantile=st.floats(0, 1), sigma=st.floats(0.3, 10))
def test_any_mask_gives_finite_values(seed, quantile, sigma):
    field = blur_mask(np.random.default_rng(seed).random((128, 128)), sigma)
    assert np.isfinite(describe(NOISE, field >= np.quantile(field, quantile))).all()


@given(st.tuples(st.integers(-12, 12), st.integers(-12, 12)))
def test_descriptors_are_translation_invariant(shift):
    moved = describe(np.roll(NOISE, shift, (0, 1)), np.roll(DISK, shift, (0, 1)))
    np.testing.assert_array_equal(moved, describe(NOISE, DISK))


def test_an_empty_mask_and_an_unknown_name_are_rejected():
    with pytest.raises(UnusableImageError, match="empty"):
        describe(NOISE, RADIUS < 0)
    with pytest.raises(BundleError, match="roundness"):
        describe(NOISE, DISK, ["roundness"])


def test_margin_and_sector_statistics_agree_with_direct_ones():
    actual = describe_by_name(NOISE, DISK)
    band = abs(RADIUS - 25) < 5
    means = [NOISE[band & (ANGLE // (np.pi / 5) % 10 == sector)].mean() for sector in range(10)]
    assert actual["margin.intensity.mean"] == pytest.approx(NOISE[band].mean(), rel=0.01)
    assert actual["sector_sd.intensity.mean"] == pytest.approx(np.std(means), rel=0.1)
    assert actual["mass.intensity.p95"] == pytest.approx(np.percentile(NOISE[DISK], 95))


def test_gabor_descriptors_agree_with_direct_convolution():
    y, x = np.mgrid[-19:20, -19:20]
    f, angle = 0.25 / 2 ** (1 / 2), 3 * np.pi / 8
    wave = np.exp(2j * np.pi * f * (x * np.cos(angle) + y * np.sin(angle)))
    kernel = f**2 / (2 * np.pi) * np.exp(-(f**2) * (x**2 + y**2) / 2) * wave
    magnitude = abs(signal.convolve(NOISE, kernel, "same"))[DISK]
    names = [f"mass.gabor.scale1.orientation3.{name}" for name in ("mean", "sd", "kurtosis")]
    expected = [magnitude.mean(), magnitude.std(), stats.kurtosis(magnitude)]
    np.testing.assert_allclose(describe(NOISE, DISK, names), expected, rtol=1e-3)


@pytest.mark.parametrize("degrees", [0, 45, 90, 135])
def test_each_direction_agrees_with_scikit_image(degrees):
    square = (abs(ROWS) < 20) & (abs(COLUMNS) < 20)
    mass = MassPatch(NOISE, square)
    levels = mass.crop(mass.quantized)[mass.mask].reshape(39, 39)
    # scikit-image turns clockwise.
    matrix = graycomatrix(levels, [1], [-np.radians(degrees)], levels=32, symmetric=True)
    [value] = describe(NOISE, square, [f"mass.cooccurrence.contrast.{degrees}deg"])
    assert value == pytest.approx(graycoprops(matrix, "contrast").item())


def test_an_ellipse_has_its_analytic_shape():
    actual = describe_by_name(NOISE, np.hypot(ROWS / 20, COLUMNS / 40) < 1)
    expected = {"area": 2513, "perimeter": 193.8, "axis_ratio": 0.5, "solidity": 1, "extent": 0.8}
    assert {k: actual[f"shape.geometry.{k}"] for k in expected} == pytest.approx(expected, rel=0.03)
    assert actual["shape.fourier.centroid_distance.low"] > 0.9
    assert actual["shape.spicules.count"] == actual["shape.lobes.count"] == 0


def test_lobes_and_spicules_are_counted_and_measured():
    lobed = describe_by_name(NOISE, 30 + 6 * np.cos(5 * ANGLE) > RADIUS)
    assert (lobed["shape.lobes.count"], lobed["shape.spicules.count"]) == (5, 0)
    assert lobed["shape.fourier.centroid_distance.middle"] > 0.9
    spiked = describe_by_name(
        NOISE, DISK | (RADIUS < 40) & (np.minimum(abs(ROWS), abs(COLUMNS)) <= 1)
    )
    assert spiked["shape.spicules.count"] == 4
    assert spiked["shape.spicules.mean_depth"] == pytest.approx(15, abs=2)


def test_radial_gradients_tell_sharp_blurred_and_uneven_margins_apart():
    sharp, smooth = blur_mask(DISK, 0.7), blur_mask(DISK, 3)
    uneven = np.where(ROWS > 0, sharp, smooth)
    sharp, smooth, uneven = (describe_by_name(patch, DISK) for patch in (sharp, smooth, uneven))
    assert sharp["radial_mean.gradient.mean"] == pytest.approx(1 / 10, rel=0.01)
    assert smooth["radial_mean.gradient.half_maximum_width"] == pytest.approx(2.355 * 3, abs=1)
    assert sharp["radial_mean.gradient.half_maximum_width"] < 3
    assert uneven["radial_sd.gradient.maximum"] > 3 * sharp["radial_sd.gradient.maximum"]


def test_filters_give_their_analytic_values_on_a_paraboloid():
    actual = describe_by_name((1 - (ROWS**2 + 2 * COLUMNS**2) / 20000).astype(np.float32), DISK)
    assert actual["mass.hessian.sigma2.lower.median"] == pytest.approx(-4 * 4 / 20000, rel=0.01)
    assert actual["mass.hessian.sigma2.upper.median"] == pytest.approx(-4 * 2 / 20000, rel=0.01)
    assert actual["mass.laws.level_spot"] == pytest.approx(4 * 4 / 16 / 20000, rel=0.01)
    assert actual["mass.binary_pattern.uniform_4"] > 0.8
    assert actual["mass.fractal.dimension"] == pytest.approx(2, abs=0.05)
