"""The settings of the mammographic mass search, as a bundle's manifest stores them."""

import math
from typing import Literal

from breastcad.characterization.characterizer import CharacterizerSpec
from breastcad.core.algorithm import AlgorithmSpec, BandThresholds
from breastcad.core.images import STANDARD_VIEWS
from breastcad.core.labels import scale_score
from breastcad.mammography.case_score import CaseScorerSpec
from breastcad.mammography.cueing import Cueing
from breastcad.mammography.detection.learned import LearnedDetectorSpec
from breastcad.mammography.score_fusion import LesionScorer, LogisticModel


class MammographySpec(AlgorithmSpec, frozen=True):
    """The architectures, fitted weights and thresholds of `MammographyModels`.

    Attributes:
        case_scorer: Tan's bilateral networks.
        case_model: Combines their score with the breast scores into the case score.
    """

    detector: LearnedDetectorSpec | Literal["topographic"]
    characterizer: CharacterizerSpec
    case_scorer: CaseScorerSpec
    lesion_scorer: LesionScorer
    case_model: LogisticModel
    cueing: Cueing
    bands: BandThresholds

    def describe_settings(self) -> list[str]:
        """Return one sentence for each fitted setting, for the model card."""
        alpha, trained_views = self.cueing.alpha, self.case_scorer.trained_views
        angle = f"π/{math.pi / alpha:.0f}" if alpha else "0, so the case score moves no mark"
        low_below, elevated_above = self.bands.low_below, self.bands.elevated_above
        low_band = f"low below {scale_score(low_below)}" if low_below else "never low"
        sentences = [
            f"Detector: {'topographic' if self.detector == 'topographic' else 'learned'}.",
            f"Lesion score weights: {self.lesion_scorer.model.describe_weights()}.",
        ]
        if model := self.lesion_scorer.single_projection_model:
            sentences.append(f"The same, with one projection: {model.describe_weights()}.")
        return [
            *sentences,
            f"Case score weights: {self.case_model.describe_weights()}.",
            f"Cueing angle α: {angle}.",
            f"Bands: {low_band}, elevated above {scale_score(elevated_above)}.",
            *(
                f"The case score had no {view} pairs to learn from. Its {view} network is a copy "
                f"of the {trained_views[0]} network."
                for view in STANDARD_VIEWS
                if view not in trained_views
            ),
        ]
