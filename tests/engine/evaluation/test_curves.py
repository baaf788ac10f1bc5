from dataclasses import astuple

import numpy as np
import pytest

from breastcad.evaluation.auc import auc
from breastcad.evaluation.curves import (
    bootstrap_froc,
    compute_roc_curve,
    estimate_auc,
    estimate_proportion,
    make_sensitivity_measure,
)
from breastcad.evaluation.estimates import Interval
from breastcad.evaluation.froc import MatchResult
from breastcad.evaluation.tables import PValue, format_cell


def make_ratings(count=60):
    cancer = np.arange(count) % 3 == 0
    return np.rint(np.random.default_rng(0).normal(1.5 * cancer)), cancer, np.arange(count)


def test_the_roc_curve_encloses_the_auc_and_lies_within_its_band():
    scores, cancer, patients = make_ratings()
    curve = compute_roc_curve("", scores, cancer, patients)
    assert np.trapezoid(curve.y, curve.x) == pytest.approx(auc(scores, cancer), abs=1e-3)
    assert np.all(np.less_equal(curve.low, curve.y) & np.less_equal(curve.y, curve.high))
    assert np.subtract(curve.high, curve.low).max() > 0.1


def test_a_patients_repeated_exams_do_not_narrow_the_limits():
    once = make_ratings()
    assert vars(estimate_auc(*np.repeat(once, 3, axis=1))) == pytest.approx(
        vars(estimate_auc(*once))
    )


def test_two_bundles_are_compared_on_the_same_resamples():
    rng = np.random.default_rng(0)
    matches = [MatchResult(2, rng.random(2), rng.random(1)) for _ in range(20)]
    measure = make_sensitivity_measure(0.5)
    single, difference = bootstrap_froc(
        [matches] * 2,
        range(20),
        lambda first, second: [*measure(first), measure(first)[0] - measure(second)[0]],
    )
    assert single.high - single.low > 0.2
    assert difference == Interval(0, 0, 0)


def test_a_proportion_has_wilson_limits():
    assert format_cell(estimate_proportion([True] * 10)) == "1.00 (0.72–1.00)"
    assert estimate_proportion([]) is None


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (Interval(1, 1, 1), "1.00"),
        (Interval(0.1, -0.2, 0.4), "0.10 (−0.20 to 0.40)"),
        (Interval(np.nan, np.nan, np.nan), "–"),
        (PValue(1e-9), "< 0.001"),
    ],
)
def test_cells_omit_degenerate_limits_and_show_missing_values_as_a_dash(cell, text):
    assert format_cell(cell) == text


@pytest.mark.parametrize(("class_size", "expected_low"), [(3, 0.51), (10, 0.81), (100, 0.98)])
def test_perfect_separation_has_limits_that_reflect_the_patient_count(class_size, expected_low):
    patients = np.arange(2 * class_size).repeat(3)
    cancer = patients >= class_size
    perfect, inverted = (estimate_auc(sign * patients, cancer, patients) for sign in (1, -1))
    assert astuple(perfect) == pytest.approx((1, expected_low, 1), abs=0.01)
    assert astuple(inverted) == pytest.approx((0, 0, 1 - expected_low), abs=0.01)
