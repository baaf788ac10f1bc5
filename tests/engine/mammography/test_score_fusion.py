from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from breastcad.core.categories import Side, View
from breastcad.mammography.score_fusion import LesionScorer, LogisticModel, compute_breast_scores
from tests.support.synthetic_mammograms import make_candidate

SUPPORT_FLOOR = 0.3
SCORER = LesionScorer(
    model=LogisticModel(
        bias=-1, weights={"detection": 2, "agreement": 2, "other_view": 1, "asymmetry": 2}
    ),
    support_floor=SUPPORT_FLOOR,
)


def generate_candidates(sides, views, detections):
    candidates = st.builds(
        make_candidate,
        st.sampled_from(sides),
        st.sampled_from(views),
        detection=st.floats(*detections),
        depth_mm=st.floats(5, 100),
        across_mm=st.floats(-50, 50),
    )
    return st.lists(candidates, min_size=1, max_size=8)


def score_breasts(candidates):
    return compute_breast_scores(candidates, SCORER.score_candidates(candidates), Side)


@given(generate_candidates(Side, View, (0.01, 0.99)), st.sets(st.sampled_from(View)))
def test_repeating_views_changes_no_breast_score(candidates, repeated_views):
    copies = [
        replace(candidate, image_id=f"{candidate.image_id} repeated")
        for candidate in candidates
        if candidate.position.view in repeated_views
    ]
    assert score_breasts(candidates + copies) == pytest.approx(score_breasts(candidates))


@given(
    generate_candidates([Side.LEFT], [View.CC], (SUPPORT_FLOOR, 0.99)),
    generate_candidates([Side.LEFT], [View.MLO, View.ML], (0.01, 0.1)),
    generate_candidates([Side.RIGHT], View, (0.01, SUPPORT_FLOOR)),
)
def test_adding_unremarkable_views_changes_no_breast_score(single_view, same_side, other_side):
    expected = score_breasts(single_view)[Side.LEFT]
    for added in same_side, other_side, same_side + other_side:
        assert score_breasts(single_view + added)[Side.LEFT] == pytest.approx(expected)


def test_a_partner_on_the_other_view_raises_a_score_and_a_mirror_image_lowers_it():
    mass = make_candidate(detection=0.7)
    alone, with_partner, with_mirror_image = (
        SCORER.score_candidates([mass, *others])[0]
        for others in (
            [],
            [make_candidate(view=View.MLO, detection=0.7)],
            [make_candidate(Side.RIGHT, detection=0.7)],
        )
    )
    assert with_mirror_image < alone < with_partner


def test_a_breast_without_candidates_scores_zero():
    assert score_breasts([]) == {Side.LEFT: 0, Side.RIGHT: 0}
