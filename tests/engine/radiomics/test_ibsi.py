"""The IBSI digital phantom (Zwanenburg 2020), against its published reference values."""

import csv

import numpy as np
import pytest
from SimpleITK import GetArrayFromImage, ReadImage

from breastcad.radiomics.matrices import COOCCURRENCE, RUN_LENGTH, GrayLevels
from breastcad.radiomics.registry import describe
from breastcad.radiomics.zones import Zones

COOCCURRENCE_TAGS = {
    "energy": "energy",
    "contrast": "contrast",
    "correlation": "corr",
    "variance": "joint_var",
    "inverse_difference_moment": "inv_diff_mom",
    "sum_average": "sum_avg",
    "sum_variance": "sum_var",
    "sum_entropy": "sum_entr",
    "entropy": "joint_entr",
    "difference_variance": "diff_var",
    "difference_entropy": "diff_entr",
    "information_correlation_1": "info_corr1",
    "information_correlation_2": "info_corr2",
    "maximum_probability": "joint_max",
    "inverse_difference": "inv_diff",
    "normalised_inverse_difference": "inv_diff_norm",
    "normalised_inverse_difference_moment": "inv_diff_mom_norm",
}
RUN_LENGTH_TAGS = {
    "short_run_emphasis": "sre",
    "long_run_emphasis": "lre",
    "low_grey_emphasis": "lgre",
    "high_grey_emphasis": "hgre",
    "short_run_low_grey_emphasis": "srlge",
    "short_run_high_grey_emphasis": "srhge",
    "long_run_low_grey_emphasis": "lrlge",
    "long_run_high_grey_emphasis": "lrhge",
    "grey_non_uniformity": "glnu",
    "length_non_uniformity": "rlnu",
    "run_percentage": "r_perc",
}
INTENSITY_TAGS = {
    "mean": "stat_mean",
    "sd": "stat_var",
    "skewness": "stat_skew",
    "kurtosis": "stat_kurt",
    "minimum": "stat_min",
    "median": "stat_median",
    "maximum": "stat_max",
    "range": "stat_range",
    "interquartile_range": "stat_iqr",
    "energy": "stat_energy",
    "entropy": "ih_entropy",
}


def round_to_published_digits(value):
    return float(f"{value:.3g}")


@pytest.fixture(scope="module")
def reference(shared_data):
    with (shared_data / "ibsi/reference_values.csv").open() as table:
        rows = csv.DictReader(table, delimiter=";")
        return {row["tag"]: float(row["reference value"]) for row in rows if row["reference value"]}


@pytest.fixture(scope="module")
def phantom(shared_data):
    image, mask = (
        GetArrayFromImage(ReadImage(shared_data / f"ibsi/{name}.nii.gz"))
        for name in ("phantom", "mask")
    )
    return image.astype(np.uint8), mask > 0


@pytest.fixture(scope="module")
def slices(phantom):
    """The slices side by side, each one a zone, so only the zones' edges keep them apart."""
    image, mask = phantom
    labels = (mask * np.arange(1, len(mask) + 1)[:, None, None]).astype(np.uint8)
    return GrayLevels(np.hstack(image) - 1, Zones([np.hstack(labels)]), level_count=6)


@pytest.mark.parametrize("name", COOCCURRENCE)
def test_cooccurrence(name, slices, reference):
    value = COOCCURRENCE[name](slices.cooccurrence).mean()
    assert round_to_published_digits(value) == reference[f"cm_{COOCCURRENCE_TAGS[name]}_2D_avg"]


@pytest.mark.parametrize("name", RUN_LENGTH)
def test_run_length(name, slices, reference):
    value = RUN_LENGTH[name](slices.runs).mean()
    assert round_to_published_digits(value) == reference[f"rlm_{RUN_LENGTH_TAGS[name]}_2D_avg"]


@pytest.mark.parametrize("name", INTENSITY_TAGS)
def test_intensity(name, phantom, reference):
    image, mask = map(np.hstack, phantom)
    # A power of two brings the phantom's levels below 1 without rounding.
    [scaled] = describe(image.astype(np.float32) / 16, mask, [f"mass.intensity.{name}"])
    value = scaled * 16 ** {"skewness": 0, "kurtosis": 0, "entropy": 0, "energy": 2}.get(name, 1)
    assert (
        round_to_published_digits(value**2 if name == "sd" else value)
        == reference[INTENSITY_TAGS[name]]
    )
