from dataclasses import replace

import numpy as np
import pytest

from breastcad.core.cases import LabeledCase, Lesion, Outcome
from breastcad.core.categories import Band, OperatingPoint, Side
from breastcad.core.geometry import Region
from breastcad.evaluation.auc import auc
from breastcad.evaluation.froc import Froc
from breastcad.mammography.training.candidate_cache import CaseCandidates
from breastcad.mammography.training.cueing_calibration import (
    apply_cueing,
    choose_alpha,
    fit_bands,
    fit_cueing,
)
from breastcad.mammography.training.fusion_fitting import fit_case_model, fit_lesion_scorer
from breastcad.mammography.training.logistic_fitting import fit_logistic_model
from breastcad.mammography.validation_figures import ScoredBreast, estimate_breast_auc
from tests.support.synthetic_mammograms import make_candidate, make_mammogram

IMAGE = replace(make_mammogram(0), id="LCC")
MASS = Lesion("LCC", Region((0, 0), np.ones((5, 5), bool)), Outcome.MALIGNANT)


@pytest.fixture(scope="module")
def cases():
    """Every third patient has a cancer. Only `detection` separates it from other candidates."""
    rng = np.random.default_rng(0)
    cases = []
    for number in range(150):
        is_cancer = number % 3 == 0
        outcome = Outcome.MALIGNANT if is_cancer else Outcome.NORMAL
        case = LabeledCase(
            str(number), "synthetic", outcome, (IMAGE,), (MASS,) if is_cancer else ()
        )
        candidates = [
            replace(
                make_candidate(detection=rng.uniform(0.1, 0.6), depth_mm=2, across_mm=20 * index),
                suspicion=rng.uniform(0.2, 0.8),
                malignancy=rng.uniform(0.2, 0.8),
            )
            for index in range(3)
        ]
        if is_cancer:
            candidates[0] = replace(candidates[0], detection=candidates[0].detection + 0.25)
        cases.append(CaseCandidates(case, candidates))
    return cases


@pytest.fixture(scope="module")
def scored_cases(cases):
    return fit_lesion_scorer(cases)[1]


def remove_lesion_positions(item):
    case = replace(
        item.case,
        lesions=(),
        unlocated=frozenset(lesion.image_id for lesion in item.case.lesions),
        breast_outcomes={Side.LEFT: item.case.outcome},
    )
    return replace(item, case=case)


@pytest.mark.parametrize("prepare", [lambda item: item, remove_lesion_positions])
def test_the_informative_stage_gets_the_weight(cases, prepare):
    weights = fit_lesion_scorer(list(map(prepare, cases)))[0].model.weights
    assert weights["detection"] > 3 * max(weights["suspicion"], weights["malignancy"])


def test_a_feature_that_falls_with_cancer_gets_no_weight():
    labels = np.arange(200) % 2 == 0
    noise = np.random.default_rng(0).normal(size=(2, 200))
    features = {"rising": noise[0] + labels, "falling": noise[1] - labels}
    weights = fit_logistic_model(features, labels, np.ones(200)).weights
    assert weights == {"rising": pytest.approx(1, abs=0.3), "falling": 0}


def test_a_prior_dominates_a_small_sample_but_not_a_large_one():
    def fit_weight(row_count):
        values = np.random.default_rng(0).normal(size=row_count)
        labels, prior_scores = np.arange(row_count) % 2 == 0, 1 / (1 + np.exp(-2 * values))
        model = fit_logistic_model({"x": values}, labels, np.ones(row_count), prior_scores)
        return model.weights["x"]

    assert fit_weight(10) > 1.3
    assert fit_weight(10_000) < 0.1


def test_thresholds_are_set_on_normal_images_alone(scored_cases):
    inflated = [
        replace(item, scores=np.ones(3)) if item.case.lesions else item for item in scored_cases
    ]
    thresholds = fit_cueing(inflated, {}, alpha=0).without_case_score
    normal = Froc([item.match_normal_images() for item in scored_cases])
    rates = [normal.compute_false_mark_rate(thresholds[point]) for point in OperatingPoint]
    assert rates == pytest.approx([0.05, 0.1, 0.3], abs=0.01)


def test_an_uninformative_case_score_moves_no_mark(scored_cases):
    noise = np.random.default_rng(1).random(len(scored_cases))
    assert choose_alpha(scored_cases, {str(n): score for n, score in enumerate(noise)}) == 0


def test_an_informative_case_score_raises_sensitivity_at_the_same_false_mark_rate(scored_cases):
    case_scores = {item.case.patient: 0.7 if item.case.lesions else 0.3 for item in scored_cases}
    cueing = fit_cueing(scored_cases, case_scores, choose_alpha(scored_cases, case_scores))
    sensitivities = []
    for alpha, thresholds in (0, cueing.without_case_score), (cueing.alpha, cueing.with_case_score):
        adapted = apply_cueing(scored_cases, case_scores, alpha)
        threshold = thresholds[OperatingPoint.BALANCED]
        normal = Froc([item.match_normal_images() for item in adapted])
        assert normal.compute_false_mark_rate(threshold) == pytest.approx(0.1, abs=0.011)
        froc = Froc([item.match_candidates() for item in adapted])
        sensitivities.append(froc.compute_sensitivity(threshold))
    assert sensitivities[1] > sensitivities[0]


def test_the_case_score_relies_on_masses_where_texture_is_uninformative(scored_cases):
    noise = np.random.default_rng(1).uniform(0.1, 0.9, len(scored_cases))
    texture_scores = {str(number): score for number, score in enumerate(noise)}
    model, scores = fit_case_model(scored_cases, texture_scores)
    assert model.weights["bilateral_texture"] < 0.3
    assert auc(list(scores.values()), [bool(item.case.lesions) for item in scored_cases]) > 0.65


def test_the_bands_hold_their_fractions_even_beside_a_source_of_obvious_cancers(scored_cases):
    obvious = [
        replace(item, case=replace(item.case, source="referred"), scores=np.ones(3))
        for item in scored_cases
        if item.case.lesions
    ]
    bands = fit_bands(scored_cases + obvious, fit_cueing(scored_cases, {}, alpha=0))
    cancers, normals = (
        [bands.classify(item.exam_score) for item in scored_cases if item.case.outcome is outcome]
        for outcome in (Outcome.MALIGNANT, Outcome.NORMAL)
    )
    assert 0 < cancers.count(Band.LOW) / len(cancers) <= 0.05
    assert normals.count(Band.ELEVATED) / len(normals) == pytest.approx(0.1, abs=0.01)


def test_a_few_cancers_give_no_low_band(scored_cases):
    bands = fit_bands(scored_cases[:30], fit_cueing(scored_cases, {}, alpha=0))
    assert bands.classify(0) is Band.INTERMEDIATE


def test_recognizing_the_scanner_earns_no_breast_auc():
    breasts = [
        ScoredBreast(
            patient=f"{scanner}{n}", scanner=scanner, score=score, is_malignant=n < cancer_count
        )
        for scanner, score, cancer_count in (("a", 0.9, 8), ("b", 0.1, 2))
        for n in range(10)
    ]
    assert estimate_breast_auc(breasts).value == 0.5
