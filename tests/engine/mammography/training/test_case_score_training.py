from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from safetensors.torch import load, save

from breastcad.core.cases import LabeledCase, Outcome
from breastcad.core.categories import Side, View
from breastcad.core.errors import TrainingError
from breastcad.core.images import STANDARD_VIEWS
from breastcad.mammography.case_score import CaseScorer, CaseScorerSpec, find_bilateral_pairs
from breastcad.mammography.training import case_score_training
from breastcad.mammography.training.case_score_training import train_case_scorer
from breastcad.training.run import TrainingRun
from tests.support.synthetic_mammograms import make_candidate, make_mammogram


def make_case(number, views=STANDARD_VIEWS):
    """Odd-numbered patients have a cancer in the left breast."""
    cancer = number % 2 == 1
    images = tuple(
        make_mammogram([number, index], side=side, view=view, has_mass=cancer and side is Side.LEFT)
        for index, (view, side) in enumerate(product(views, Side))
    )
    outcome = Outcome.MALIGNANT if cancer else Outcome.NORMAL
    return LabeledCase(f"SIMULATED^{number:04}", "test", outcome, images)


def train_on_features(features, malignant, directory):
    """Train from the cache that an interrupted run leaves behind."""
    run, patients = TrainingRun(directory), np.arange(len(features)).astype(str)
    arrays = {"patients": patients, "malignant": malignant, "features": features}
    run.load_or_compute("bilateral_features", lambda: arrays)
    return train_case_scorer([], run)


@pytest.fixture(scope="module", autouse=True)
def _short_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(case_score_training, "_EPOCH_COUNT", 40)
        patch.setattr(case_score_training, "_INNER_FOLD_COUNT", 3)
        patch.setattr(case_score_training, "CASE_SCORE_FOLD_COUNT", 4)
        yield


@pytest.fixture(scope="module")
def trained(tmp_path_factory, _short_training):
    cases = [make_case(number) for number in range(16)]
    unpaired = replace(make_case(16), images=make_case(16).images[::2])
    cases += [unpaired, make_case(17, [View.CC]), make_case(18, [View.MLO])]
    return train_case_scorer(cases, TrainingRun(tmp_path_factory.mktemp("run")))


def test_every_patient_with_a_pair_gets_an_out_of_fold_score(trained):
    assert trained.out_of_fold.keys() == {make_case(n).patient for n in range(19) if n != 16}
    assert trained.out_of_fold_views[make_case(17).patient] == {
        View.CC: trained.out_of_fold[make_case(17).patient]
    }
    assert min(trained.figures[name] for name in ("auc", "cc_auc", "mlo_auc")) > 0.9
    spec = trained.scorer.spec
    assert spec.trained_views == spec.validated_views == STANDARD_VIEWS


def test_a_saved_scorer_ranks_unseen_patients(trained):
    scorer = CaseScorer(CaseScorerSpec.model_validate_json(trained.scorer.spec.model_dump_json()))
    scorer.load_state_dict(load(save(trained.scorer.state_dict())))
    normal, cancer = (find_bilateral_pairs(make_case(number).images) for number in (100, 101))
    assert scorer.score_pairs(cancer) == trained.scorer.score_pairs(cancer)
    assert 0 < scorer.score_pairs(normal)[0] < 0.5 < scorer.score_pairs(cancer)[0] < 1


def test_one_pair_gives_its_own_score_and_none_gives_none(trained):
    score, by_view = trained.scorer.score_pairs(
        find_bilateral_pairs(make_case(101, [View.MLO]).images)
    )
    assert by_view == {View.MLO: score}
    assert trained.scorer.score_pairs(find_bilateral_pairs(make_case(101, [View.ML]).images)) == (
        None,
        {},
    )


def test_the_last_of_a_repeated_view_is_paired():
    left, right = make_case(0, [View.CC]).images
    retake = make_mammogram(9)
    assert find_bilateral_pairs([right, left, retake]) == {View.CC: (retake, right)}


def test_with_only_oblique_pairs_the_other_network_is_a_copy_and_fusion_is_even(tmp_path):
    scorer = train_case_scorer(
        [make_case(n, [View.MLO]) for n in range(8)], TrainingRun(tmp_path)
    ).scorer
    assert scorer.spec.trained_views == (View.MLO,)
    pair = make_case(101, [View.MLO]).images
    _, by_view = scorer.score_pairs({View.CC: pair, View.MLO: pair})
    assert by_view[View.CC] == by_view[View.MLO]
    grid = np.linspace(0, 1, 5)
    fused = np.array(
        [[scorer.fuse_view_scores({View.CC: a, View.MLO: b}) for a in grid] for b in grid]
    )
    assert fused == pytest.approx(fused.T, abs=1e-6)
    assert (np.diff(fused) >= 0).all()
    assert fused[0, 0] < fused[-1, -1]


def test_noise_earns_no_auc_because_selection_stays_inside_the_folds(tmp_path):
    features = np.random.default_rng(0).normal(size=(60, 2, len(case_score_training.FEATURE_NAMES)))
    trained = train_on_features(features, np.arange(60) % 2 == 0, tmp_path)
    assert trained.figures["auc_low"] < 0.5
    assert trained.scorer.spec.validated_views == ()


def test_a_learned_feature_is_selected_where_texture_has_no_signal(tmp_path):
    def make_identical_case(number):
        images = tuple(make_mammogram(0, side=side) for side in Side)
        return replace(make_case(number, []), images=images)

    def make_candidates(case, detection):
        return [replace(make_candidate(detection=detection), image_id=case.images[0].id)]

    cases = [make_identical_case(number) for number in range(12)]
    candidates = {
        case.patient: make_candidates(case, 0.2 + 0.5 * (number % 2) + 0.01 * number)
        for number, case in enumerate(cases)
    }
    scorer = train_case_scorer(
        cases, TrainingRun(tmp_path), candidates_by_patient=candidates
    ).scorer
    assert scorer.spec.features[View.CC][0].startswith("learned.")
    pairs = find_bilateral_pairs(cases[0].images)
    low, high = (scorer.score_pairs(pairs, make_candidates(cases[0], x))[0] for x in (0.2, 0.8))
    assert low < 0.5 < high


def test_fusion_beats_either_view_when_they_are_independent(tmp_path):
    malignant = np.arange(200) % 2 == 0
    features = np.zeros((200, 2, len(case_score_training.FEATURE_NAMES)))
    features[..., 7] = np.random.default_rng(0).normal(size=(200, 2)) + malignant[:, None]
    figures = train_on_features(features, malignant, tmp_path).figures
    assert figures["auc"] > max(figures["cc_auc"], figures["mlo_auc"]) + 0.03


@pytest.mark.parametrize(
    ("numbers", "message"), [([], "at least 4"), ([0, 1, 2], "at least 4"), ([0, 0], "single case")]
)
def test_unusable_cohorts_are_refused(numbers, message, tmp_path):
    with pytest.raises(TrainingError, match=message):
        train_case_scorer([make_case(number) for number in numbers], TrainingRun(tmp_path))
