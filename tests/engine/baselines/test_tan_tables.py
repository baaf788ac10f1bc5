import math
from dataclasses import replace

import numpy as np
import pytest

from breastcad.baselines.tan_tables import PairedExam, build_tan_tables
from breastcad.core.images import View
from breastcad.evaluation.froc import MatchResult


def make_paired_exam(index):
    """Half are cancers, whose masses score under the others' false marks until they are cued."""
    cancer, offset = index % 2 == 0, index / 1000
    score = 0.3 + 0.4 * cancer + offset
    return PairedExam(
        patient=str(index),
        cancer=cancer,
        view_scores={View.CC: offset, View.MLO: score},
        fused=score,
        case_score=score,
        matches=MatchResult(
            1, np.array([] if cancer else [0.5 + offset, 0.51 + offset]), np.array([0.45] * cancer)
        ),
    )


def test_the_tables_show_a_case_score_that_separates_and_the_gain_from_cueing():
    auc_table, odds, matrix, cueing, alpha_table = build_tan_tables(
        [*map(make_paired_exam, range(40))], alpha=math.pi / 4
    )
    cc, mlo, fused, _ = auc_table.rows
    assert (cc[2].value, mlo[2].value, fused[2].value) == pytest.approx((0.475, 1, 1))
    assert (cc[4].p < 0.001, mlo[4].p) == (True, 1)
    assert [row[1] for row in odds.rows[:5]] == [0, 0, 4, 8, 8]
    assert [row[1:3] for row in matrix.rows[:2]] == [(20, 0), (0, 20)]
    assert [cell.value for cell in cueing.rows[0][1:]] == [0, 1, 1]
    assert [(row[0], row[1]) for row in alpha_table.rows[::6]] == [("0", 0), ("π/4, chosen", 1)]


def test_one_outcome_gives_dashes_and_no_error():
    auc_table, *_ = build_tan_tables([make_paired_exam(1), make_paired_exam(3)], alpha=0)
    assert auc_table.rows[0][1:5] == [2, None, None, None]


def test_a_bundle_without_view_scores_still_has_its_case_score_tabulated():
    exams = [replace(make_paired_exam(index), view_scores={}, fused=None) for index in range(40)]
    auc_table, *other_tables = build_tan_tables(exams, alpha=0)
    assert [row[1] for row in auc_table.rows] == [0, 0, 0, 40]
    assert (auc_table.rows[3][2].value, len(other_tables)) == (1, 4)
