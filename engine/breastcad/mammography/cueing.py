"""Adaptive cueing (Tan 2017): the case score shifts the threshold of every lesion in its exam."""

import math

from pydantic import BaseModel

from breastcad.core.categories import OperatingPoint

type Thresholds = dict[OperatingPoint, float]


def compute_adapted_score(lesion_score: float, case_score: float, alpha: float) -> float:
    """Compute eq. 6 of Tan 2017 with the angle `alpha` in radians. The result can exceed 1."""
    return math.cos(alpha) * (math.cos(alpha) * lesion_score + math.sin(alpha) * case_score)


def compute_final_score(lesion_score: float, case_score: float | None, alpha: float) -> float:
    """Return the adapted score scaled to 0–1, or `lesion_score` if `case_score` is None."""
    if case_score is None:
        return float(lesion_score)
    maximum = compute_adapted_score(1, 1, alpha)
    return float(compute_adapted_score(lesion_score, case_score, alpha) / maximum)


class Cueing(BaseModel, frozen=True, extra="forbid"):
    """The angle of eq. 6, and the thresholds for exams with a case score and without one."""

    alpha: float
    with_case_score: Thresholds
    without_case_score: Thresholds

    def find_operating_point(
        self, lesion_score: float, case_score: float | None
    ) -> OperatingPoint | None:
        """Return the lowest operating point that cues `lesion_score`, or None if none does."""
        score = compute_final_score(lesion_score, case_score, self.alpha)
        thresholds = self.without_case_score if case_score is None else self.with_case_score
        return next((point for point in OperatingPoint if score > thresholds[point]), None)
