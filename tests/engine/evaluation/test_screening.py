import numpy as np
import pytest

from breastcad.evaluation.curves import compute_roc_curve, count_proportion
from breastcad.evaluation.screening import (
    estimate_matched_sensitivity,
    estimate_weighted_rate,
    find_matched_threshold,
    find_rule_out_threshold,
)
from breastcad.evaluation.tables import format_cell


def test_the_limits_of_a_weighted_rate_cover_the_true_rate():
    rng, positive = np.random.default_rng(0), np.arange(200) < 100
    true_rate, probabilities = 0.01 * 0.8 + 0.99 * 0.1, np.where(positive, 0.8, 0.1)
    intervals = [
        estimate_weighted_rate(rng.random(200) < probabilities, positive, 0.01) for _ in range(200)
    ]
    assert 0.92 <= np.mean([each.low <= true_rate <= each.high for each in intervals]) <= 0.99


def test_tied_scores_never_save_more_reading_or_recall_more_than_stated():
    scores, positive = np.array([0.1, 0.2, 0.2, 0.6, 0.9]), np.arange(5) == 4
    assert find_rule_out_threshold(scores, positive, 0.01, 0.5) == 0.2
    assert find_matched_threshold(scores, positive, np.arange(5) >= 2) == 0.2


def test_finding_every_one_of_few_cancers_still_has_limits():
    positive = np.arange(20) < 7
    sensitivity, lead = estimate_matched_sensitivity(positive * 1.0, positive, positive, range(20))
    assert (sensitivity.value, sensitivity.low, lead.value) == pytest.approx(
        (1, 0.646, 0), abs=1e-3
    )
    assert format_cell(count_proportion([True] * 7)) == "7 of 7 (100%; 65–100%)"


def test_a_large_sample_gives_a_bounded_roc_curve_with_the_same_area():
    rng, positive = np.random.default_rng(0), np.arange(3000) < 1500
    curve = compute_roc_curve("", rng.normal(positive), positive, range(3000))
    assert len(curve.x) <= 1001
    assert np.trapezoid(curve.y, curve.x) == pytest.approx(0.76, abs=0.02)
