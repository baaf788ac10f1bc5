"""Fitting of the weight that each stage has in the lesion score and in the case score."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from breastcad.core.cases import LabeledCase, Outcome
from breastcad.core.errors import TrainingError
from breastcad.core.geometry import Floats, Mask
from breastcad.core.grouping import group_by_key
from breastcad.core.images import Mammogram
from breastcad.evaluation.froc import find_hit_lesions, is_malignant_mass
from breastcad.mammography.score_fusion import (
    CASE_FEATURES,
    FeatureColumns,
    LesionScorer,
    LogisticModel,
    compute_case_features,
    compute_lesion_features,
)
from breastcad.mammography.training.candidate_cache import CaseCandidates
from breastcad.mammography.training.logistic_fitting import fit_logistic_model
from breastcad.mammography.validation_figures import ScoredCase, find_normal_image_ids
from breastcad.mammography.view_candidates import ViewCandidate

FUSION_FOLD_COUNT = 10
_BENIGN_WEIGHT = 0.25  # A mark on a benign mass costs less than a mark on normal tissue.
_SUPPORT_FLOOR_QUANTILE = 0.75


def fit_lesion_scorer(
    cases: Sequence[CaseCandidates],
    feature_names: Collection[str] | None = None,
    prior: LesionScorer | None = None,
) -> tuple[LesionScorer, list[ScoredCase]]:
    """Fit the lesion score to whether each candidate of `cases` is a malignant mass.

    In a malignant breast without located lesions, the highest-scoring candidate is the positive
    example and the others are ignored.

    Args:
        cases: Patients on whom the networks were not trained.
        feature_names: The features to use, or None for all.
        prior: A scorer to regularize towards. It is returned if `cases` have no positive example.

    Returns:
        The scorer, and each case with scores from a scorer that was fitted without it.
    """
    support_floor = _find_support_floor(cases)
    all_features = _concatenate_features(
        [
            compute_lesion_features(item.candidates, support_floor)
            for item in cases
            if item.candidates
        ]
    )
    features = {
        name: column
        for name, column in all_features.items()
        if feature_names is None or name in feature_names
    }
    rows = [(item.case, candidate) for item in cases for candidate in item.candidates]
    labels, sample_weights = map(
        np.array, zip(*(_label_candidate(*row) for row in rows), strict=True)
    )
    bags = group_by_key(
        ((case, candidate.position.side), row)
        for row, (case, candidate) in enumerate(rows)
        if _is_unlocated_cancer(case, candidate)
    ).values()
    prior_scores = None
    if prior:
        prior_scores = np.concatenate([prior.score_candidates(item.candidates) for item in cases])

    def fit_rows(is_included: Mask) -> tuple[LesionScorer, Floats]:
        """Fit on the rows that are included; return the scorer and its score for every row."""
        model = fit_logistic_model(features, labels, sample_weights * is_included, prior_scores)
        if bags:
            ranking = model.predict_scores(features) if model else all_features["detection"]
            is_selected = np.isin(
                np.arange(len(rows)), [bag[ranking[bag].argmax()] for bag in bags]
            )
            weights = np.where(is_selected, 1, sample_weights) * is_included
            model = fit_logistic_model(features, labels | is_selected, weights, prior_scores)
        if model:
            scorer = LesionScorer(model=model, support_floor=support_floor)
            return scorer, model.predict_scores(features)
        if prior is None or prior_scores is None:
            raise TrainingError("the detector found no malignant mass in the validation cases")
        return prior, prior_scores

    case_indices = np.repeat(np.arange(len(cases)), [len(item.candidates) for item in cases])
    folds = case_indices % FUSION_FOLD_COUNT
    scores = np.empty(len(rows))
    for fold in np.unique(folds):
        scores[folds == fold] = fit_rows(folds != fold)[1][folds == fold]
    scorer, _ = fit_rows(np.ones(len(rows), dtype=bool))
    return scorer, [
        ScoredCase(item.case, item.candidates, scores[case_indices == index])
        for index, item in enumerate(cases)
    ]


def fit_case_model(
    cases: Sequence[ScoredCase],
    texture_scores: Mapping[str, float],
    feature_names: Collection[str] = CASE_FEATURES,
    prior: LogisticModel | None = None,
) -> tuple[LogisticModel, dict[str, float]]:
    """Fit the case score on the `cases` that have one of `texture_scores`, keyed by patient.

    Cancers and other cases have equal total weight within each source, so that the model cannot
    learn the source. Returns the model, and the out-of-fold case score of each patient.
    """
    cases = [item for item in cases if item.case.patient in texture_scores]
    if prior and not cases:
        return prior, {}
    all_features = _concatenate_features(
        [
            compute_case_features(texture_scores[item.case.patient], item.candidates, item.scores)
            for item in cases
        ]
    )
    features = {name: all_features[name] for name in feature_names}
    labels = np.array([item.case.outcome is Outcome.MALIGNANT for item in cases])
    sample_weights = _balance_classes([item.case for item in cases])
    prior_scores = prior.predict_scores(all_features) if prior else None

    def fit_rows(is_included: Mask) -> LogisticModel:
        model = fit_logistic_model(features, labels, sample_weights * is_included, prior_scores)
        if model := model or prior:
            return model
        raise TrainingError(
            "the case score needs more validation patients with a left–right pair: "
            f"{labels.sum()} have cancer and {(~labels).sum()} do not"
        )

    folds = np.lexsort([labels, sample_weights > 0]).argsort() % FUSION_FOLD_COUNT
    scores = np.empty(len(cases))
    for fold in np.unique(folds):
        scores[folds == fold] = fit_rows(folds != fold).predict_scores(all_features)[folds == fold]
    patients = [item.case.patient for item in cases]
    return fit_rows(np.ones_like(labels)), dict(zip(patients, scores.tolist(), strict=True))


def _find_support_floor(cases: Sequence[CaseCandidates]) -> float:
    """Return a detection that most normal images do not reach, or 0 without normal images."""
    highest_detections = [
        max((c.detection for c in item.candidates if c.image_id == image_id), default=0)
        for item in cases
        for image_id in find_normal_image_ids(item.case)
    ]
    return float(np.quantile(highest_detections or [0], _SUPPORT_FLOOR_QUANTILE))


def _balance_classes(cases: Sequence[LabeledCase[Mammogram]]) -> Floats:
    """Weight the larger class of each source down to the smaller. Calcifications have weight 0."""
    keys = [
        None if case.calcifications_only else (case.source, case.outcome is Outcome.MALIGNANT)
        for case in cases
    ]
    counts = Counter(keys)
    return np.array(
        [min(1, counts[key[0], not key[1]] / counts[key]) if key else 0 for key in keys], float
    )


def _concatenate_features(parts: Sequence[FeatureColumns]) -> FeatureColumns:
    if not parts:
        raise TrainingError("the validation cases have no candidates or no left–right pairs")
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _label_candidate(case: LabeledCase[Mammogram], candidate: ViewCandidate) -> tuple[bool, float]:
    """Return whether `candidate` is a malignant mass, and its sample weight."""
    hit_lesions = find_hit_lesions(case, candidate.image_id, candidate.center)
    if any(map(is_malignant_mass, hit_lesions)):
        return True, 1.0
    if hit_lesions:
        is_benign = all(lesion.outcome is Outcome.BENIGN for lesion in hit_lesions)
        return False, _BENIGN_WEIGHT if is_benign else 0.0
    return False, 0.0 if candidate.image_id in case.unlocated else 1.0


def _is_unlocated_cancer(case: LabeledCase[Mammogram], candidate: ViewCandidate) -> bool:
    side = candidate.position.side
    return (
        case.breast_outcomes.get(side) is Outcome.MALIGNANT
        and not case.calcifications_only
        and all(image.id in case.unlocated for image in case.images if image.side is side)
    )
