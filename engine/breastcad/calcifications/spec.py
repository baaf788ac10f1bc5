"""The settings of the calcification search, and the map of its scores to the mass scale."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, PositiveInt
from scipy.special import expit

from breastcad.core.algorithm import AlgorithmSpec, BandThresholds
from breastcad.core.categories import OperatingPoint
from breastcad.core.geometry import Floats
from breastcad.mammography.cueing import Thresholds
from breastcad.mammography.score_fusion import FeatureColumns, LogisticModel, compute_logits

MAX_SPACING_MM = 0.15
"""The coarsest stored pixels that are searched. Most fine calcifications are under 0.5 mm."""

_MALIGNANCY_WEIGHT = 2
# By feature, the limit below which a window resembles an artery or another mimic, and the slope of
# its penalty. A logistic fit weights them too little: its real data have few such windows.
_MIMIC_PENALTIES = {"isotropy": (-0.2, 20), "morphology_network": (-0.2, 12)}
_LOW_MARGIN = 0.1  # How far below the most sensitive threshold a cluster leaves an exam low.


@dataclass(frozen=True, eq=False, kw_only=True)
class WindowScores:
    """One value per window. `suspicion` sums the others' logits, and ranks and cues clusters."""

    detection: Floats
    malignancy: Floats
    suspicion: Floats


class WindowScorer(BaseModel, frozen=True, extra="forbid"):
    """Logistic models over each window's counts and network outputs.

    Attributes:
        detection: A cluster of fine calcifications, against everything else.
        malignancy: Malignant calcifications, against benign ones.
    """

    detection: LogisticModel
    malignancy: LogisticModel

    def score_windows(self, features: FeatureColumns) -> WindowScores:
        """Return the scores of the windows that are the rows of `features`."""
        detection, malignancy = (
            model.bias + sum(weight * features[name] for name, weight in model.weights.items())
            for model in (self.detection, self.malignancy)
        )
        penalty = sum(
            slope * np.maximum(limit - features[name], 0)
            for name, (limit, slope) in _MIMIC_PENALTIES.items()
        )
        return WindowScores(
            detection=expit(detection),
            malignancy=expit(malignancy),
            suspicion=np.asarray(detection + _MALIGNANCY_WEIGHT * malignancy - penalty),
        )


class CalcificationSpec(AlgorithmSpec, frozen=True):
    """The fitted weights and thresholds of `CalcificationModels`.

    Attributes:
        window_network_count: The size of the ensemble, which has one network per fold of patients.
        thresholds: The `WindowScores.suspicion` above which each operating point cues a cluster.
    """

    window_network_count: PositiveInt
    scorer: WindowScorer
    thresholds: Thresholds

    def find_operating_point(self, suspicion: float) -> OperatingPoint | None:
        """Return the lowest operating point that cues `suspicion`, or None if none does."""
        return next((point for point in OperatingPoint if suspicion > self.thresholds[point]), None)

    def describe_settings(self) -> list[str]:
        """Return one sentence for each fitted setting, for the model card."""
        return [
            f"Detection weights: {self.scorer.detection.describe_weights()}.",
            f"Malignancy weights: {self.scorer.malignancy.describe_weights()}.",
            "Scores and bands: those of a mass at the same operating point's threshold.",
        ]


@dataclass(frozen=True, kw_only=True)
class ScoreScale:
    """The mass search's thresholds and bands, which define the scale that all findings share."""

    thresholds: Thresholds
    bands: BandThresholds

    def convert_suspicion(self, suspicion: float, own_thresholds: Thresholds) -> float:
        """Return the score, from 0 to 1, of a cluster's `suspicion`.

        At each of `own_thresholds` it is the mass threshold of the same operating point. A cluster
        that no point cues scores below the limit of the low band. In between and beyond, the map
        is linear in logits.
        """
        points = sorted(OperatingPoint, reverse=True)
        inputs = [own_thresholds[point] for point in points]
        scores = [self.thresholds[point] for point in points]
        inputs.insert(0, inputs[0] - _LOW_MARGIN)
        scores.insert(0, min(self.bands.low_below or 1, scores[0]))
        logit = np.interp(suspicion, inputs, np.maximum.accumulate(compute_logits(scores)))
        return float(expit(logit + suspicion - np.clip(suspicion, inputs[0], inputs[-1])))


DEFAULT_SCORE_SCALE = ScoreScale(
    thresholds=dict(zip(OperatingPoint, (0.6, 0.4, 0.2), strict=True)),
    bands=BandThresholds(low_below=0.1, elevated_above=0.6),
)
"""The scale of models that are not part of a bundle."""
