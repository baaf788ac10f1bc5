import csv
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from breastcad.core.categories import OperatingPoint
from breastcad.mammography.cueing import Cueing, compute_adapted_score, compute_final_score

scores = st.floats(0, 1)


def test_the_papers_worked_example():
    assert compute_adapted_score(0.51, 0.71, math.pi / 4) == pytest.approx(0.61)
    assert compute_adapted_score(0.56, 0.38, math.pi / 4) == pytest.approx(0.47)


def test_derived_reference_values(shared_data):
    with (shared_data / "statistics" / "cueing_derived.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert rows
    for row in rows:
        alpha = math.pi / float(row["pi_over"])
        assert compute_adapted_score(1, 1, alpha) == pytest.approx(float(row["max_score"]))
        assert compute_adapted_score(0.55, 0.5, alpha) == pytest.approx(
            float(row["new_at_org055_case05"])
        )


@given(scores, scores, scores, st.floats(0, math.pi / 4))
def test_final_scores_stay_on_the_scale_and_in_order(one, other, case, alpha):
    low, high = (compute_final_score(score, case, alpha) for score in sorted([one, other]))
    assert 0 <= low <= high <= 1


def test_an_exam_without_a_case_score_has_thresholds_of_its_own():
    cueing = Cueing(
        alpha=math.pi / 10,
        with_case_score={1: 0.8, 2: 0.6, 3: 0.4},
        without_case_score={1: 0.7, 2: 0.5, 3: 0.3},
    )
    assert compute_final_score(0.55, None, cueing.alpha) == 0.55
    assert cueing.find_operating_point(0.55, None) is OperatingPoint.BALANCED
    assert cueing.find_operating_point(0.55, 0.55) is OperatingPoint.SENSITIVE
    assert cueing.find_operating_point(0.35, 0.35) is None
    assert cueing.find_operating_point(0.55, 0.9) is OperatingPoint.BALANCED
