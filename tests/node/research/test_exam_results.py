import numpy as np

from breastcad.breast_ct.scan_scoring import compute_scan_froc, score_scan
from breastcad.core.cases import LabeledCase, Lesion, Outcome
from breastcad.core.categories import OperatingPoint
from breastcad.core.geometry import Affine, Region
from breastcad.core.images import Mammogram, Volume
from breastcad_node.research.exam_results import build_exam_result
from tests.support.light_reports import build_light_report, build_reported_finding


def test_a_mammogram_is_flagged_only_at_the_operating_points_that_cue_a_finding():
    findings = [
        build_reported_finding(
            sop_instance_uid="a",
            center=center,
            score=score,
            cued=False,
            operating_point=OperatingPoint.SENSITIVE,
        )
        for center, score in (((2, 2), 0.6), ((50, 50), 0.2))
    ]
    masses = tuple(
        Lesion("a", Region((offset, offset), np.ones((5, 5), bool)), Outcome.MALIGNANT)
        for offset in (0, 20)
    )
    image = Mammogram("a", *[None] * 4, Affine.of(np.eye(2), [0, 0]), None)
    case = LabeledCase("1", "", Outcome.MALIGNANT, (image,), masses)
    result = build_exam_result(case, build_light_report(findings=findings))
    assert result.matches.lesion_scores.tolist() == [0.6, -np.inf]
    assert result.matches.false_scores.tolist() == [0.2]
    assert result.cued_matches["Default"].lesion_scores.tolist() == [-np.inf, -np.inf]
    assert result.flagged == {"Specific": False, "Default": False, "Sensitive": True}


def test_an_unsegmented_ct_finding_is_matched_by_its_patient_coordinates():
    volume = Volume("scan", None, None, Affine.of(2 * np.eye(3), [100, 0, 0]))
    mass = Lesion("scan", Region((10, 10, 10), np.ones((3, 3, 3), bool)), Outcome.MALIGNANT)
    findings = [
        build_reported_finding(series_instance_uid="scan", center_mm=center_mm, score=score)
        for center_mm, score in (((11, 11, 11), 0.9), ((122, 22, 22), 0.7))
    ]
    case = LabeledCase("1", "", Outcome.MALIGNANT, (volume,), (mass,))
    matches = build_exam_result(case, build_light_report(findings=findings)).matches
    assert (matches.lesion_scores.tolist(), matches.false_scores.tolist()) == ([0.7], [0.9])


def test_ct_masses_are_also_counted_by_the_model_cards_rule():
    volume = Volume("scan", None, None, Affine.of(np.eye(3), [0, 0, 0]))
    masses = tuple(
        Lesion("scan", Region((offset,) * 3, np.ones((size_mm,) * 3, bool)), outcome)
        for offset, size_mm, outcome in ((0, 9, Outcome.BENIGN), (30, 2, Outcome.MALIGNANT))
    )
    finding = build_reported_finding(series_instance_uid="scan", center_mm=(4, 4, 4))
    case = LabeledCase("1", "", Outcome.MALIGNANT, (volume,), masses)
    result = build_exam_result(case, build_light_report(findings=[finding]))
    card = compute_scan_froc([score_scan([], masses, volume)])
    assert (result.masses_cued, card.lesion_scores.size) == ([True], 1)
