"""Selection of the cueing angle, the operating points and the bands on validation cases."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from breastcad.core.algorithm import BandThresholds
from breastcad.core.cases import Outcome
from breastcad.core.categories import OperatingPoint
from breastcad.core.errors import TrainingError
from breastcad.core.geometry import Floats
from breastcad.core.grouping import group_by_key
from breastcad.evaluation.froc import Froc, is_malignant_mass
from breastcad.mammography.cueing import Cueing, compute_final_score
from breastcad.mammography.validation_figures import ScoredCase

MARKS_PER_NORMAL_IMAGE = {
    OperatingPoint.SPECIFIC: 0.05,
    OperatingPoint.BALANCED: 0.1,
    OperatingPoint.SENSITIVE: 0.3,
}
ALPHAS = (0.0, *(math.pi / divisor for divisor in (28, 22, 19, 16, 10, 4)))
MAX_LOW_CANCER_FRACTION = 0.05
ELEVATED_NORMAL_FRACTION = 0.1

_MIN_SAMPLE_SIZE = 20  # With fewer cases or images, one of them is more than 5% of the sample.
_COMPARED_RATES = (0.1, 0.2, 0.35, 0.5, 0.71, 0.89)
_RESAMPLE_COUNT = 100


def fit_cueing(
    cases: Sequence[ScoredCase], case_scores: Mapping[str, float], alpha: float
) -> Cueing:
    """Set the thresholds that give `MARKS_PER_NORMAL_IMAGE` on the normal images of `cases`.

    With few normal images, the false marks of every image with located lesions count too. Exams
    with one of `case_scores`, keyed by patient, get thresholds that give them equally many marks
    after cueing at the angle `alpha`.
    """
    normal_image_count = sum(item.match_normal_images().image_count for item in cases)
    has_enough = normal_image_count >= _MIN_SAMPLE_SIZE
    match = ScoredCase.match_normal_images if has_enough else ScoredCase.match_candidates
    froc = Froc([match(item) for item in cases])
    if not froc.image_count:
        raise TrainingError("thresholds need images that are normal or have every lesion located")
    thresholds = {
        point: froc.find_threshold(rate) for point, rate in MARKS_PER_NORMAL_IMAGE.items()
    }
    paired = [
        item for item in cases if item.case.patient in case_scores and match(item).image_count
    ]
    if alpha == 0 or not paired:
        return Cueing(alpha=0, with_case_score=thresholds, without_case_score=thresholds)
    before = Froc([match(item) for item in paired])
    after = Froc([match(item) for item in apply_cueing(paired, case_scores, alpha)])
    adapted_thresholds = {
        point: after.find_threshold(before.compute_false_mark_rate(threshold))
        for point, threshold in thresholds.items()
    }
    return Cueing(alpha=alpha, with_case_score=adapted_thresholds, without_case_score=thresholds)


def choose_alpha(cases: Sequence[ScoredCase], case_scores: Mapping[str, float]) -> float:
    """Return the angle whose gain in sensitivity most exceeds its standard error, or 0.

    Only the `cases` that have one of `case_scores`, keyed by patient, are used.
    """
    cases = [item for item in cases if item.case.patient in case_scores]
    if not any(is_malignant_mass(lesion) for item in cases for lesion in item.case.lesions):
        return 0.0
    matches_by_alpha = [
        [item.match_candidates() for item in apply_cueing(cases, case_scores, alpha)]
        for alpha in ALPHAS
    ]

    def compute_gains(rows: Sequence[int]) -> Floats:
        curves = [Froc([matches[row] for row in rows]) for matches in matches_by_alpha]
        sensitivities = [
            np.mean([curve.compute_sensitivity_at(rate) for rate in _COMPARED_RATES])
            for curve in curves
        ]
        return np.subtract(sensitivities, sensitivities[0])

    resamples = np.random.default_rng(0).integers(len(cases), size=(_RESAMPLE_COUNT, len(cases)))
    standard_errors = np.nanstd(np.stack([compute_gains(rows) for rows in resamples.tolist()]), 0)
    return ALPHAS[int(np.argmax(compute_gains(range(len(cases))) - standard_errors))]


def apply_cueing(
    cases: Sequence[ScoredCase], case_scores: Mapping[str, float], alpha: float
) -> list[ScoredCase]:
    """Return `cases` with each score adapted to its patient's case score at the angle `alpha`."""
    adapt_scores = np.vectorize(compute_final_score, otypes=[float])
    return [
        replace(item, scores=adapt_scores(item.scores, case_scores[item.case.patient], alpha))
        for item in cases
    ]


def fit_bands(cases: Sequence[ScoredCase], cueing: Cueing) -> BandThresholds:
    """Set the bands on the exam scores of `cases`.

    At most `MAX_LOW_CANCER_FRACTION` of the cancers are low, overall and in each source that has
    enough of them. With too few cancers no score is low. `ELEVATED_NORMAL_FRACTION` of the normal
    exams are elevated; with too few, the most specific threshold of `cueing` is used.
    """
    normal_scores = [item.exam_score for item in cases if item.case.outcome is Outcome.NORMAL]
    elevated_above = cueing.without_case_score[OperatingPoint.SPECIFIC]
    if len(normal_scores) >= _MIN_SAMPLE_SIZE:
        elevated_above = float(np.quantile(normal_scores, 1 - ELEVATED_NORMAL_FRACTION))

    cancers = [
        (item.case.source, item.exam_score)
        for item in cases
        if item.case.outcome is Outcome.MALIGNANT
    ]
    samples = [[score for _, score in cancers], *group_by_key(cancers).values()]
    limits = [
        sorted(scores)[int(MAX_LOW_CANCER_FRACTION * len(scores))]
        for scores in samples
        if len(scores) >= _MIN_SAMPLE_SIZE
    ]
    low_below = min(min(limits, default=0), elevated_above)
    return BandThresholds(low_below=low_below, elevated_above=elevated_above)
