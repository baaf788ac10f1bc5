"""Assembly of trained stages into `MammographyModels`, with fitted weights and thresholds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from breastcad.characterization.characterizer import Characterizer
from breastcad.core.cases import Outcome
from breastcad.core.errors import TrainingError
from breastcad.evaluation.figures import Figure
from breastcad.mammography.case_score import find_bilateral_pairs
from breastcad.mammography.detection.learned import LearnedDetector
from breastcad.mammography.pipeline import MammographyModels
from breastcad.mammography.score_fusion import CASE_FEATURES
from breastcad.mammography.spec import MammographySpec
from breastcad.mammography.training.candidate_cache import CaseCandidates
from breastcad.mammography.training.case_score_training import TrainedCaseScorer
from breastcad.mammography.training.cueing_calibration import choose_alpha, fit_bands, fit_cueing
from breastcad.mammography.training.fusion_fitting import fit_case_model, fit_lesion_scorer
from breastcad.mammography.validation_figures import (
    ScoredCase,
    compute_exam_auc_figure,
    compute_mammography_figures,
    compute_monitoring_figures,
)
from breastcad.mammography.view_candidates import Detector


@dataclass(frozen=True, eq=False)
class TrainedStages:
    """The trained networks, whose outputs `fit_scores` combines."""

    detector: Detector
    characterizer: Characterizer
    texture: TrainedCaseScorer


def fit_scores(
    stages: TrainedStages,
    cases: Sequence[CaseCandidates],
    *,
    evidence: str,
    prior: MammographySpec | None = None,
) -> tuple[MammographyModels, list[Figure]]:
    """Fit the fusion weights, the cueing angle, the thresholds and the bands.

    The detector and the characterizer do not run. With the published detector, only its output
    scores a lesion and only the bilateral networks score a case.

    Args:
        stages: The trained networks.
        cases: Their candidates on patients that they were not trained on.
        evidence: The statement that every report will carry.
        prior: Earlier settings to regularize the weights towards.

    Returns:
        The models, and figures measured on out-of-fold scores of `cases`.
    """
    if len(cases) < 2:
        raise TrainingError(f"weights and thresholds need 2 or more patients, got {len(cases)}")
    detector = stages.detector
    is_learned = isinstance(detector, LearnedDetector)
    lesion_scorer, scored_cases = fit_lesion_scorer(
        cases, None if is_learned else ["detection"], prior.lesion_scorer if prior else None
    )
    texture_scores = compute_held_out_texture_scores(cases, stages.texture)
    case_model, case_scores = fit_case_model(
        scored_cases,
        texture_scores,
        CASE_FEATURES if is_learned else ["bilateral_texture"],
        prior.case_model if prior else None,
    )
    sources = stages.texture.sources
    bilateral_cases = [item for item in scored_cases if not sources or item.case.source in sources]
    cueing = fit_cueing(scored_cases, case_scores, choose_alpha(bilateral_cases, case_scores))
    spec = MammographySpec(
        detector=detector.spec if isinstance(detector, LearnedDetector) else "topographic",
        characterizer=stages.characterizer.spec,
        case_scorer=stages.texture.scorer.spec,
        lesion_scorer=lesion_scorer,
        case_model=case_model,
        cueing=cueing,
        bands=fit_bands(scored_cases, cueing),
        evidence=evidence,
    )
    models = MammographyModels(spec)
    models.detector, models.characterizer = detector, stages.characterizer
    models.case_scorer = stages.texture.scorer
    return models.eval(), [
        *compute_mammography_figures(scored_cases, cueing.without_case_score, spec.bands),
        *compute_monitoring_figures(scored_cases, cueing.without_case_score, spec.bands),
        *_compute_case_score_figures(bilateral_cases, case_scores, texture_scores),
    ]


def compute_held_out_texture_scores(
    cases: Sequence[CaseCandidates], texture: TrainedCaseScorer
) -> dict[str, float]:
    """Return each paired patient's bilateral score, from networks that were not trained on her."""
    scores = {}
    for item in cases:
        score = texture.out_of_fold.get(item.case.patient)
        if score is None:
            pairs = find_bilateral_pairs(item.case.images)
            score, _ = texture.scorer.score_pairs(pairs, item.candidates)
        if score is not None:
            scores[item.case.patient] = score
    return scores


def _compute_case_score_figures(
    scored_cases: Sequence[ScoredCase],
    case_scores: Mapping[str, float],
    texture_scores: Mapping[str, float],
) -> list[Figure]:
    cases = [item.case for item in scored_cases if item.case.patient in case_scores]
    cancer_count = sum(case.outcome is Outcome.MALIGNANT for case in cases)
    if min(cancer_count, len(cases) - cancer_count) < 2:
        return []
    exam_scores = {item.case.patient: item.exam_score for item in scored_cases}
    return [
        compute_exam_auc_figure("Exam score: AUC", cases, exam_scores),
        compute_exam_auc_figure("Case score: AUC", cases, case_scores),
        compute_exam_auc_figure("Bilateral networks alone: AUC", cases, texture_scores),
    ]
