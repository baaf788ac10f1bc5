"""Training and cross-validation of the bilateral networks (Tan 2017).

Features are selected inside every fold, including the inner ones, so that no patient's outcome
affects her own score.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import binary_cross_entropy_with_logits

from breastcad.core.cases import LabeledCase, Outcome
from breastcad.core.categories import View
from breastcad.core.errors import TrainingError
from breastcad.core.geometry import Floats, Mask
from breastcad.core.images import STANDARD_VIEWS, Mammogram
from breastcad.evaluation.auc import delong
from breastcad.mammography.bilateral.features import BILATERAL_FEATURE_NAMES
from breastcad.mammography.bilateral.sffs import FAST, SffsVariant, select_features
from breastcad.mammography.case_score import (
    FUSION_UNITS,
    LEARNED_FEATURE_NAMES,
    VIEW_UNITS,
    CaseScorer,
    CaseScorerSpec,
    ScoreNetwork,
    compute_pair_features,
    find_bilateral_pairs,
)
from breastcad.mammography.view_candidates import ViewCandidate
from breastcad.training.run import Arrays, TrainingRun

FEATURE_NAMES = (*BILATERAL_FEATURE_NAMES, *LEARNED_FEATURE_NAMES)
CASE_SCORE_FOLD_COUNT = 10
_INNER_FOLD_COUNT = 5
_MIN_PATIENTS_PER_CLASS = 4  # Each level of folds removes one, and selection needs two.
_EPOCH_COUNT = 500


@dataclass(frozen=True, eq=False)
class TrainedCaseScorer:
    """A scorer that was fitted to every patient with a pair, and its cross-validation results.

    The other attributes are empty for a scorer that was trained elsewhere.

    Attributes:
        sources: The sources of the training cases.
        out_of_fold, out_of_fold_views: By patient, the scores of models that excluded her.
        folds: The fold of each patient.
        figures: The AUCs of the out-of-fold scores, with their limits.
    """

    scorer: CaseScorer
    sources: frozenset[str] = frozenset()
    out_of_fold: dict[str, float] = field(default_factory=dict)
    out_of_fold_views: dict[str, dict[View, float]] = field(default_factory=dict)
    folds: dict[str, int] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class _BilateralCohort:
    """Features indexed (patient, view, feature), which are NaN for a view without a pair."""

    features: Floats
    malignant: Mask

    def __getitem__(self, rows: Mask) -> Self:
        return type(self)(self.features[rows], self.malignant[rows])

    def get_view_features(self, view: View) -> Floats:
        return self.features[:, STANDARD_VIEWS.index(view)]

    def has_pair(self, view: View) -> Mask:
        return ~np.isnan(self.get_view_features(view)[:, 0])

    def assign_folds(self, fold_count: int, seed: int) -> NDArray[np.intp]:
        """A fold for each patient, spreading each class of each view's pairs evenly."""
        random_keys = np.random.default_rng(seed).random(len(self.malignant))
        views = self.has_pair(View.CC).astype(int) - self.has_pair(View.MLO)
        return np.lexsort([random_keys, views, self.malignant]).argsort() % fold_count


@dataclass(frozen=True, kw_only=True)
class _Trainer:
    views: tuple[View, ...]
    variant: SffsVariant
    seed: int

    def fit(self, cohort: _BilateralCohort) -> CaseScorer:
        """Fit all three networks. The third learns from view scores that are out of fold."""
        scores = np.empty((len(cohort.malignant), len(STANDARD_VIEWS)))
        for held_out in _build_fold_masks(cohort.assign_folds(_INNER_FOLD_COUNT, self.seed)):
            scores[held_out] = _predict_view_scores(
                self._fit_views(cohort[~held_out]), cohort[held_out]
            )
        # A view without a pair takes the other's score.
        scores = np.where(np.isnan(scores), scores[:, ::-1], scores)
        scorer = self._fit_views(cohort)
        scorer.fusion = self._fit_network(scores, cohort.malignant, FUSION_UNITS, is_fusion=True)
        return scorer.eval()

    def _fit_views(self, cohort: _BilateralCohort) -> CaseScorer:
        names, networks = {}, {}
        for view in self.views:
            paired = cohort[cohort.has_pair(view)]
            values, malignant = paired.get_view_features(view), paired.malignant
            selected = select_features(values, malignant, variant=self.variant, seed=self.seed)
            names[view] = tuple(FEATURE_NAMES[column] for column in selected)
            networks[view] = self._fit_network(values[:, selected], malignant, VIEW_UNITS)
        sources = {view: view if view in self.views else self.views[0] for view in STANDARD_VIEWS}
        features = {view: names[source] for view, source in sources.items()}
        scorer = CaseScorer(CaseScorerSpec(features=features, trained_views=self.views))
        for view, source in sources.items():
            scorer.networks[view].load_state_dict(networks[source].state_dict())
        return scorer

    def _fit_network(
        self, values: Floats, malignant: Mask, unit_count: int, *, is_fusion: bool = False
    ) -> ScoreNetwork:
        """Train by full-batch backpropagation with momentum, with equal class weights.

        A fusion network is initialized symmetrically in the views, and stays so if they are always
        equal. Its weights are clamped at zero, so its output is monotonic in each view score.
        """
        torch.manual_seed(self.seed)
        network = ScoreNetwork(values.shape[1], unit_count)
        inputs, targets = (torch.tensor(a, dtype=torch.float32) for a in (values, malignant))
        sd = inputs.std(dim=0)
        network.mean, network.sd = inputs.mean(dim=0), torch.where(sd > 0, sd, 1)
        weights = 0.5 / torch.where(targets > 0, targets.mean(), 1 - targets.mean())
        constrained = [network.hidden.weight.data, network.output.weight.data] if is_fusion else []
        if is_fusion:
            constrained[0][:] = constrained[0].abs().mean(dim=1, keepdim=True)
            constrained[1].abs_()
        optimizer = torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.9)
        for _ in range(_EPOCH_COUNT):
            optimizer.zero_grad()
            binary_cross_entropy_with_logits(network(inputs), targets, weights).backward()
            optimizer.step()
            for weight in constrained:
                weight.clamp_(min=0)
        return network


def train_case_scorer(
    cases: Sequence[LabeledCase[Mammogram]],
    run: TrainingRun,
    *,
    variant: SffsVariant = FAST,
    candidates_by_patient: Mapping[str, Sequence[ViewCandidate]] | None = None,
) -> TrainedCaseScorer:
    """Train the networks to separate cancers from the other `cases` with a left–right pair.

    `variant` configures the feature selection. With `candidates_by_patient`, the detector's
    `LEARNED_FEATURE_NAMES` compete with Tan's 158 features; without it they are constant.
    """
    arrays = run.load_or_compute(
        "bilateral_features",
        lambda: _compute_cohort_features(cases, candidates_by_patient or {}, run),
    )
    patients = arrays["patients"].tolist()
    cohort = _BilateralCohort(arrays["features"], arrays["malignant"])
    if len(set(patients)) < len(patients):
        raise TrainingError("the case score needs each patient's images in a single case")
    views = tuple(
        view
        for view in STANDARD_VIEWS
        if np.bincount(cohort.malignant[cohort.has_pair(view)], minlength=2).min()
        >= _MIN_PATIENTS_PER_CLASS
    )
    if not views:
        raise TrainingError(
            "the case score needs left–right pairs of one view from at least "
            f"{_MIN_PATIENTS_PER_CLASS} patients with cancer and as many without, "
            f"got {cohort.malignant.sum()} and {(~cohort.malignant).sum()}"
        )

    trainer = _Trainer(views=views, variant=variant, seed=run.seed)
    folds = cohort.assign_folds(CASE_SCORE_FOLD_COUNT, run.seed)
    view_scores, case_scores = np.empty((len(folds), len(STANDARD_VIEWS))), np.empty(len(folds))
    for held_out in run.track(_build_fold_masks(folds), "Cross-validating the case score"):
        scorer = trainer.fit(cohort[~held_out])
        view_scores[held_out] = _predict_view_scores(scorer, cohort[held_out])
        case_scores[held_out] = [
            scorer.fuse_view_scores(_index_by_view(row)) for row in view_scores[held_out]
        ]

    figures: dict[str, float] = {"patients": len(folds), "cancers": int(cohort.malignant.sum())}
    figures |= _compute_auc_figures("auc", case_scores, cohort.malignant)
    for view in views:
        paired, scores = cohort.has_pair(view), view_scores[:, STANDARD_VIEWS.index(view)]
        figures |= _compute_auc_figures(
            f"{view.lower()}_auc", scores[paired], cohort.malignant[paired]
        )
    scorer = trainer.fit(cohort)
    validated_views = tuple(view for view in views if figures[f"{view.lower()}_auc_low"] > 0.5)
    scorer.spec = scorer.spec.model_copy(update={"validated_views": validated_views})
    return TrainedCaseScorer(
        scorer=scorer,
        sources=frozenset(case.source for case in cases),
        out_of_fold=dict(zip(patients, case_scores.tolist(), strict=True)),
        out_of_fold_views=dict(zip(patients, map(_index_by_view, view_scores), strict=True)),
        folds=dict(zip(patients, folds.tolist(), strict=True)),
        figures=figures,
    )


def _compute_cohort_features(
    cases: Sequence[LabeledCase[Mammogram]],
    candidates_by_patient: Mapping[str, Sequence[ViewCandidate]],
    run: TrainingRun,
) -> Arrays:
    paired = [case for case in cases if find_bilateral_pairs(case.images)]
    by_index = run.map_items(
        "pairs",
        _compute_case_features,
        [(case, candidates_by_patient.get(case.patient, ())) for case in paired],
        "Describing left–right pairs",
        [f"patient {case.patient!r}" for case in paired],
    )
    patients = [paired[index].patient for index in by_index]
    malignant = [paired[index].outcome is Outcome.MALIGNANT for index in by_index]
    features = list(by_index.values())
    return {
        "patients": np.array(patients, dtype=str),
        "malignant": np.array(malignant, dtype=bool),
        "features": np.reshape(features, (-1, len(STANDARD_VIEWS), len(FEATURE_NAMES))),
    }


def _compute_case_features(item: tuple[LabeledCase[Mammogram], Sequence[ViewCandidate]]) -> Floats:
    """Return features indexed (view, feature), which are NaN for a view without a pair."""
    case, candidates = item
    pairs, missing = find_bilateral_pairs(case.images), np.full(len(FEATURE_NAMES), np.nan)
    return np.array(
        [
            compute_pair_features(pairs[view], candidates, FEATURE_NAMES)
            if view in pairs
            else missing
            for view in STANDARD_VIEWS
        ]
    )


def _build_fold_masks(folds: NDArray[np.intp]) -> list[Mask]:
    return [folds == fold for fold in np.unique(folds)]


def _predict_view_scores(scorer: CaseScorer, cohort: _BilateralCohort) -> Floats:
    """Return scores indexed (patient, view), which are NaN for a view without a pair."""
    return np.column_stack(
        [
            network.predict_scores(
                cohort.get_view_features(view)[
                    :, [FEATURE_NAMES.index(n) for n in scorer.spec.features[view]]
                ]
            )
            for view, network in scorer.networks.items()
        ]
    )


def _index_by_view(scores: Floats) -> dict[View, float]:
    return {v: float(s) for v, s in zip(STANDARD_VIEWS, scores, strict=True) if not np.isnan(s)}


def _compute_auc_figures(name: str, scores: Floats, malignant: Mask) -> dict[str, float]:
    """Return the AUC as `name`, with DeLong's 95% limits."""
    interval = delong(scores, malignant).of().interval
    return {
        name: interval.value,
        f"{name}_low": max(interval.low, 0),
        f"{name}_high": min(interval.high, 1),
    }
