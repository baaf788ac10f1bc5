"""Fitting a `RiskCalibration` to a site's exams, and testing it on held-out patients."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logit
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold

from breastcad.core.geometry import Floats, Mask
from breastcad.evaluation.bootstrap import bootstrap
from breastcad.evaluation.risk_calibration import CalibrationCheck, RiskCalibration
from breastcad.evaluation.sample import validate_sample

_FOLD_COUNT = 5
_RISK_GROUP_COUNT = 5
_GROUP_CONFIDENCE = 1 - 0.05 / _RISK_GROUP_COUNT  # Bonferroni correction over the groups.


def fit_risk_calibration(
    exam_scores: ArrayLike, cancer: ArrayLike, *, patients: ArrayLike, simulated: bool
) -> RiskCalibration:
    """Fit the curve to all exams, and test its calibration by cross-validation.

    Args:
        exam_scores: Each exam's score, from 0 to 1.
        cancer: Whether each exam is malignant.
        patients: Each exam's patient. All exams of a patient fall in one fold.
        simulated: Whether any exam was simulated.
    """
    scores, cancer = validate_sample(exam_scores, cancer)
    intercept, slope = _fit_platt_curve(scores, cancer)
    return RiskCalibration(
        intercept=intercept,
        slope=slope,
        cancers=int(cancer.sum()),
        others=int((~cancer).sum()),
        simulated=simulated,
        check=_check_calibration(scores, cancer, np.asarray(patients)),
    )


def _fit_platt_curve(scores: Floats, cancer: Mask) -> tuple[float, float]:
    """Return the intercept and non-negative slope that fit Platt's smoothed labels."""
    cancer_count, other_count = cancer.sum(), (~cancer).sum()
    targets = np.where(cancer, (cancer_count + 1) / (cancer_count + 2), 1 / (other_count + 2))
    # A fractional label is one weighted sample of each class.
    model = LogisticRegression(alpha=0, tol=1e-8).fit(
        np.tile(scores, 2)[:, None],
        np.repeat([1, 0], scores.size),
        sample_weight=np.concatenate([targets, 1 - targets]),
    )
    if model.coef_.item() < 0:
        return float(logit(targets.mean())), 0.0
    return model.intercept_.item(), model.coef_.item()


def _check_calibration(scores: Floats, cancer: Mask, patients: NDArray) -> CalibrationCheck:
    patient_count, cancer_patient_count = np.unique(patients).size, np.unique(patients[cancer]).size
    folds = GroupKFold(min(_FOLD_COUNT, patient_count), shuffle=True, random_state=0)
    probabilities = np.empty(scores.size)
    for training, test in folds.split(scores, groups=patients):
        intercept, slope = _fit_platt_curve(scores[training], cancer[training])
        probabilities[test] = expit(intercept + slope * scores[test])

    def compute_brier_skill(rows: NDArray[np.intp]) -> float:
        return 1 - np.mean((probabilities[rows] - cancer[rows]) ** 2) / np.var(cancer[rows])

    return CalibrationCheck(
        cancer_patient_count=cancer_patient_count,
        other_patient_count=patient_count - cancer_patient_count,
        brier_skill=bootstrap(compute_brier_skill, patients=patients, positive=cancer),
        miscalibrated_group_count=_count_miscalibrated_groups(probabilities, cancer),
    )


def _count_miscalibrated_groups(probabilities: Floats, cancer: Mask) -> int:
    """Count the risk groups whose mean probability is outside their cancer rate's Wilson limits.

    Groups have equal expected numbers of cancers, so that high risks are tested at any prevalence.
    """
    quantiles = np.arange(1, _RISK_GROUP_COUNT) / _RISK_GROUP_COUNT
    edges = np.quantile(probabilities, quantiles, weights=probabilities, method="inverted_cdf")
    groups = np.digitize(probabilities, edges)

    def is_miscalibrated(rows: Mask) -> bool:
        observed = binomtest(int(cancer[rows].sum()), int(rows.sum()))
        low, high = observed.proportion_ci(_GROUP_CONFIDENCE, method="wilson")
        return not low <= probabilities[rows].mean() <= high

    return sum(is_miscalibrated(groups == group) for group in np.unique(groups))
