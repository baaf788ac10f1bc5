import numpy as np
import pytest
from scipy.special import expit

from breastcad.evaluation.risk_calibration import RiskCalibration
from breastcad.evaluation.risk_fitting import fit_risk_calibration


def compute_logistic_risk(scores):
    return expit(6 * scores - 4)


def fit_sample(exam_count, true_risk=compute_logistic_risk, *, copies=1, simulated=False):
    rng = np.random.default_rng(0)
    scores = rng.random(exam_count)
    cancer = rng.random(exam_count) < true_risk(scores)
    scores, cancer, patients = (
        values.repeat(copies) for values in (scores, cancer, np.arange(exam_count))
    )
    return fit_risk_calibration(scores, cancer, patients=patients, simulated=simulated)


def test_a_large_sample_recovers_the_curve_and_demonstrates_calibration():
    risk = fit_sample(5000)
    assert (risk.intercept, risk.slope) == pytest.approx((-4, 6), abs=0.3)
    assert risk.is_demonstrated
    assert f"5000 of the site's own exams, {risk.cancers} of them with cancer" in risk.basis
    assert RiskCalibration.model_validate_json(risk.model_dump_json()) == risk


def test_calibration_can_be_demonstrated_at_screening_prevalence():
    risk = fit_sample(20_000, lambda scores: expit(6 * scores - 9))
    assert risk.cancers < 0.01 * risk.others
    assert risk.is_demonstrated


def test_ten_cancers_give_no_probability_even_when_perfectly_separated():
    cancer = np.arange(20) >= 10
    risk = fit_risk_calibration(cancer * 1.0, cancer, patients=range(20), simulated=False)
    assert (risk(0), risk(1)) == pytest.approx((1 / 12, 11 / 12), abs=1e-3)
    assert not risk.is_demonstrated
    assert "there were 10 and 10" in risk.basis


@pytest.mark.parametrize(
    ("true_risk", "reason"),
    [
        (lambda scores: 0.4, "no better than the prevalence"),
        (lambda scores: 1 - scores, "no better than the prevalence"),
        (lambda scores: np.where(scores > 0.85, 0.95, 0.2), "rates disagreed"),
    ],
    ids=["uninformative", "inverted", "not logistic"],
)
def test_a_large_sample_gives_no_probability_if_the_curve_fails(true_risk, reason):
    risk = fit_sample(2000, true_risk)
    assert risk.slope >= 0
    assert not risk.is_demonstrated
    assert reason in risk.basis


def test_repeated_exams_of_few_patients_do_not_count_as_more_patients():
    risk = fit_sample(60, copies=20)
    assert min(risk.cancers, risk.others) > 100
    assert "needs 100 validation patients" in risk.rejection_reason


def test_simulated_exams_and_untested_curves_give_no_probability():
    assert fit_sample(1000, simulated=True).rejection_reason == "the exams were simulated"
    stored = '{"intercept": -2, "slope": 3, "cancers": 500, "others": 500, "simulated": false}'
    assert not RiskCalibration.model_validate_json(stored).is_demonstrated
