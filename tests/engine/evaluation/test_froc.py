from types import SimpleNamespace

import numpy as np
import pytest

from breastcad.core.cases import LabeledCase, Lesion, Outcome
from breastcad.core.geometry import Region
from breastcad.evaluation.froc import (
    Assignment,
    Detection,
    Froc,
    MatchResult,
    assign_detections,
    is_hit,
    match_detections,
)

DIAGONAL = np.eye(10, dtype=bool)


def test_detections_are_classified_by_the_lesion_that_they_hit():
    case = LabeledCase(
        patient="1",
        source="drawn",
        outcome=Outcome.MALIGNANT,
        images=tuple(SimpleNamespace(id=name) for name in "abc"),
        lesions=(
            Lesion("a", Region((0, 0), DIAGONAL), Outcome.MALIGNANT),
            Lesion("a", Region((50, 50), DIAGONAL), Outcome.BENIGN),
            Lesion("b", Region((0, 0), DIAGONAL), Outcome.MALIGNANT, traced=False),
        ),
        unlocated=frozenset("c"),
    )
    detections = [
        Detection("a", np.array([1, 8]), 0.9),  # In the traced cancer's box.
        Detection("a", np.array([5, 5]), 0.6),  # On it again: neither a hit nor false.
        Detection("a", np.array([55, 55]), 0.8),  # On the benign mass.
        Detection("b", np.array([1, 8]), 0.7),  # Beside the untraced cancer.
        Detection("c", np.array([1, 1]), 0.5),  # On an image whose lesion could be anywhere.
    ]
    matches = match_detections(case, detections)
    assert matches.image_count == 2
    assert matches.false_scores.tolist() == [0.7]
    assert matches.lesion_scores.tolist() == [0.9, -np.inf]


def test_the_curve_counts_every_image_and_every_missed_mass():
    froc = Froc(
        [
            MatchResult(2, false_scores=np.array([0.8, 0.3]), lesion_scores=np.array([0.9, 0.4])),
            MatchResult(2, false_scores=np.array([0.5]), lesion_scores=np.array([-np.inf])),
            MatchResult(4, false_scores=np.array([]), lesion_scores=np.array([])),
        ]
    )
    sensitivities = [froc.compute_sensitivity_at(rate) for rate in (0, 1 / 8, 2 / 8, 5)]
    assert sensitivities == pytest.approx([1 / 3, 1 / 3, 2 / 3, 2 / 3])
    assert froc.compute_sensitivity_at(0, by_case=True) == 0.5
    assert froc.compute_false_mark_rate(froc.find_threshold(0.25)) == 0.25


@pytest.mark.parametrize(("axis_count", "expected"), [(2, True), (3, False)])
def test_the_bounding_box_counts_as_a_hit_in_two_dimensions_only(axis_count, expected):
    mask = np.ones((5,) * axis_count, bool)
    corner = (0,) * axis_count
    mask[corner] = False
    lesion = Lesion("a", Region(corner, mask), Outcome.MALIGNANT)
    assert is_hit(lesion, np.array(corner)) is expected
    assert is_hit(lesion, np.full(axis_count, 2))
    assert not is_hit(lesion, np.full(axis_count, 5))


def test_each_lesion_is_assigned_its_highest_scoring_hit_in_any_order():
    lesions = [Lesion(image_id, Region((0, 0), DIAGONAL), Outcome.BENIGN) for image_id in "ab"]
    detections = [
        Detection("a", np.array([2, 2]), 0.2),
        Detection("a", np.array([30, 30]), 0.9),
        Detection("a", np.array([3, 3]), 0.6),
    ]
    assert assign_detections(lesions, detections) == Assignment((2, None), (1,))
    case = LabeledCase("1", "", Outcome.BENIGN, (None, None), tuple(lesions))
    matches = match_detections(case, detections, is_target=lambda lesion: True)
    assert matches.lesion_scores.tolist() == [0.6, -np.inf]
