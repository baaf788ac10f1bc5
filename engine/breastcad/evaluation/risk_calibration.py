"""The logistic curve from an exam score to a probability of cancer, as a bundle stores it."""

from pydantic import BaseModel
from scipy.special import expit

from breastcad.evaluation.estimates import Interval

# With fewer, the confidence limits of a risk group are too wide to detect miscalibration.
MIN_PATIENTS_PER_CLASS = 100


class CalibrationCheck(BaseModel, frozen=True, extra="forbid"):
    """The calibration of out-of-fold probabilities, in cross-validation by patient.

    Attributes:
        cancer_patient_count: Patients with at least one malignant exam.
        other_patient_count: All other patients.
        brier_skill: One minus the ratio of the Brier score to that of predicting the prevalence.
        miscalibrated_group_count: Risk groups whose mean probability lies outside the confidence
            limits of their observed cancer rate.
    """

    cancer_patient_count: int
    other_patient_count: int
    brier_skill: Interval
    miscalibrated_group_count: int


class RiskCalibration(BaseModel, frozen=True, extra="forbid"):
    """A logistic curve fitted to one site's exams (Platt 1999).

    Attributes:
        intercept: The log odds of cancer at a score of 0.
        slope: The rise in log odds from a score of 0 to a score of 1.
        cancers: The number of malignant exams in the fit.
        others: The number of other exams in the fit.
        simulated: Whether any of those exams was simulated.
        check: The test of its calibration. Bundles of release 0.1.0 have none.
    """

    intercept: float
    slope: float
    cancers: int
    others: int
    simulated: bool = False
    check: CalibrationCheck | None = None

    def __call__(self, exam_score: float) -> float:
        """Return the curve's value at `exam_score`. Report it only if `is_demonstrated`."""
        return float(expit(self.intercept + self.slope * exam_score))

    @property
    def rejection_reason(self) -> str | None:
        """Why the curve's values may not be called probabilities, or None if they may."""
        check = self.check
        if self.simulated:
            return "the exams were simulated"
        if check is None:
            return "calibration was not tested"
        if min(check.cancer_patient_count, check.other_patient_count) < MIN_PATIENTS_PER_CLASS:
            return (
                f"testing calibration needs {MIN_PATIENTS_PER_CLASS} validation patients with "
                f"cancer and {MIN_PATIENTS_PER_CLASS} without, and there were "
                f"{check.cancer_patient_count} and {check.other_patient_count}"
            )
        if not check.brier_skill.low > 0:
            return "in cross-validation it predicted no better than the prevalence alone"
        if check.miscalibrated_group_count:
            return (
                "in cross-validation the predicted and observed cancer rates disagreed in "
                f"{check.miscalibrated_group_count} of the risk groups"
            )
        return None

    @property
    def is_demonstrated(self) -> bool:
        """Whether calibration was shown on real exams, so that reports may give a probability."""
        return self.rejection_reason is None

    @property
    def basis(self) -> str:
        """A sentence for reports: what the probability rests on, or why there is none."""
        if reason := self.rejection_reason:
            return f"No probability of cancer is given: {reason}."
        exam_count = self.cancers + self.others
        return (
            f"The probability of cancer was calibrated and cross-validated on {exam_count} of the "
            f"site's own exams, {self.cancers} of them with cancer, and holds only where cancer is "
            "about as common."
        )
