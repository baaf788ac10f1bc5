import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve

from breastcad.evaluation.auc import auc, delong, obuchowski
from breastcad.evaluation.binormal import fit_binormal
from breastcad.evaluation.bootstrap import bootstrap
from breastcad.evaluation.confusion import confusion, false_positive_rate_at
from breastcad.evaluation.odds import odds_by_quintile
from breastcad.evaluation.sample import StatisticsError

pytestmark = pytest.mark.filterwarnings("error")


def make_sample(seed=0, size=200, shift=1.0):
    """Scores with ties, of which two in five are positive."""
    positive = np.arange(size) % 5 < 2
    return (np.random.default_rng(seed).normal(size=size) + shift * positive).round(1), positive


@given(st.integers(0, 1000), st.sampled_from([0.5, 0.9, 0.95, 1]))
def test_auc_and_false_positive_rate_agree_with_scikit_learn(seed, sensitivity):
    scores, positive = make_sample(seed)
    false_rates, true_rates, _ = roc_curve(positive, scores, drop_intermediate=False)
    assert auc(scores, positive) == pytest.approx(roc_auc_score(positive, scores))
    rate = false_positive_rate_at(scores, positive, sensitivity=sensitivity)
    assert rate == pytest.approx(false_rates[true_rates >= sensitivity].min())


def test_duplicating_each_patient_leaves_the_covariance_unchanged():
    scores, positive = make_sample()
    copied = obuchowski(scores.repeat(9), positive.repeat(9), clusters=np.arange(200).repeat(9))
    assert copied.covariance == pytest.approx(delong(scores, positive).covariance)


@pytest.mark.parametrize("copies", [1, 9])
def test_the_bootstrap_resamples_patients_and_agrees_with_delong(copies):
    expected = delong(*make_sample()).of().interval
    scores, positive, patients = (
        values.repeat(copies) for values in (*make_sample(), np.arange(200).astype(str))
    )
    actual = bootstrap(
        lambda rows: auc(scores[rows], positive[rows]), patients=patients, positive=positive
    )
    assert vars(actual) == pytest.approx(vars(expected), abs=0.01)


def test_every_resample_keeps_a_rare_class():
    positive = np.arange(20) == 0
    actual = bootstrap(
        lambda rows: positive[rows].sum(), patients=np.arange(20) // 2, positive=positive
    )
    assert (actual.low, actual.high) == (1, 1)


def test_a_model_does_not_differ_from_itself():
    scores, positive = make_sample()
    assert delong([scores, scores], positive).difference(0, 1).p == 1


def test_the_binormal_fit_recovers_a_curve_from_continuous_scores():
    positive = np.arange(20000) % 2 == 0
    latent = np.random.default_rng(0).normal(3 * positive, 1 + positive)
    curve = fit_binormal(np.exp(latent), positive)
    assert (curve.a, curve.b) == pytest.approx((1.5, 0.5), abs=0.04)
    assert curve.compute_sensitivity(0.5) == pytest.approx((latent[positive] > 0).mean(), abs=0.01)


@given(st.integers(0, 1000))
def test_the_binormal_area_is_near_the_empirical_one_on_small_samples(seed):
    scores, positive = make_sample(seed, size=60)
    assert fit_binormal(scores, positive).auc == pytest.approx(auc(scores, positive), abs=0.04)


def test_the_trend_is_a_logistic_regression_on_the_quintile():
    scores, positive = make_sample()
    positive = positive[scores.argsort()]
    actual = odds_by_quintile(np.arange(200), positive)
    quintile = np.arange(200)[:, None] // 40
    regression = LogisticRegression(alpha=0, tol=1e-9).fit(quintile, positive)
    assert np.add(actual.positives, actual.negatives).tolist() == [40] * 5
    assert actual.trend.value == pytest.approx(regression.coef_.item(), rel=1e-4)
    assert actual.trend.p < 0.001


def test_the_standard_error_without_a_trend_is_the_analytic_one():
    trend = odds_by_quintile(np.arange(200), np.arange(200) % 2).trend
    assert trend.standard_error == pytest.approx((200 * 0.25 * 2) ** -0.5)
    assert trend.p == pytest.approx(1)


def test_perfect_separation():
    scores, positive = make_sample(shift=100)
    assert delong(scores, positive).of().interval.low == 1
    assert 1 < odds_by_quintile(scores, positive).odds_ratios[-1].high < math.inf
    assert math.isnan(confusion(scores, positive, threshold=1000).positive_predictive_value)
    with pytest.raises(StatisticsError, match="overlap too little"):
        fit_binormal(scores, positive)


@pytest.mark.parametrize(
    "statistic", [auc, delong, fit_binormal, odds_by_quintile, partial(confusion, threshold=0)]
)
@pytest.mark.parametrize(
    ("scores", "positive", "message"),
    [
        ([1, 2], [1, 1], "expected both classes"),
        ([], [], "expected both classes"),
        ([1, math.nan], [0, 1], "NaN in 1 of 2"),
        ([1, 2, 3], [0, 1], "one label per score"),
        ([1, 2], [1, 2], "holds 2; expected booleans"),
    ],
)
def test_invalid_samples_are_rejected(statistic, scores, positive, message):
    with pytest.raises(StatisticsError, match=message):
        statistic(scores, positive)
