from dataclasses import replace

import pytest
from pydicom import Dataset

from breastcad.core.assessments import Assessment
from breastcad.core.categories import Band, Side
from breastcad.core.findings import AlgorithmResult, UnsearchedImage
from breastcad.evaluation.estimates import Interval
from breastcad.evaluation.risk_calibration import CalibrationCheck, RiskCalibration
from breastcad_node.analysis.report_builder import AlgorithmRun
from breastcad_node.dicom.study import FailedImage
from breastcad_node.reporting.outcome import ImageRole, SkippedInstance, Status
from breastcad_node.reporting.statements import Topic, build_headline, build_statements
from tests.support import reports

UNTESTED_RISK = RiskCalibration(intercept=-2, slope=3, cancers=100, others=300)
DEMONSTRATED_RISK = UNTESTED_RISK.model_copy(
    update={
        "check": CalibrationCheck(
            cancer_patient_count=100,
            other_patient_count=300,
            brier_skill=Interval(0.3, 0.2, 0.4),
            miscalibrated_group_count=0,
        )
    }
)


def build_exam_with_skipped(side, role):
    skipped = SkippedInstance("2.25.9", "a reason", side, "CC", role)
    return reports.replace_study(reports.build_right_breast_exam(), skipped=(skipped,))


def build_exam_with_damaged_file():
    failed = FailedImage(Dataset(), "a damaged file")
    return reports.replace_study(reports.build_normal_exam(), failed=(failed,))


def build_exam_with_rejected_view():
    """The reader accepts four views, and the algorithm rejects one."""
    return reports.replace_result(
        reports.build_normal_exam(),
        searched_image_ids=("2.25.100", "2.25.101", "2.25.102"),
        unsearched=(UnsearchedImage(image_id="2.25.103", reason="no breast was found"),),
    )


def build_exam_with_unsupported_scan():
    return reports.replace_study(
        reports.build_normal_exam(), volumes=reports.build_normal_scan().study.volumes
    )


@pytest.mark.parametrize(
    ("build", "expected_gap"),
    [
        (reports.build_partial_exam, "the left breast was"),
        (lambda: build_exam_with_skipped("L", ImageRole.ALTERNATIVE), "the left breast was"),
        (lambda: build_exam_with_skipped("R", ImageRole.PRIMARY), "part of the right breast (RCC)"),
        (build_exam_with_damaged_file, "1 image of unknown side"),
        (build_exam_with_rejected_view, "part of the left breast (LMLO)"),
        (build_exam_with_unsupported_scan, "part of the left breast was"),
        (reports.build_truncated_scan, "part of the left breast (CT)"),
    ],
)
def test_exam_with_anything_unsearched_is_partial_and_never_low(build, expected_gap):
    report = reports.build_report(build())
    assert (report.status, report.partial) == (Status.ANALYZED, True)
    assert report.exam_band is Band.INTERMEDIATE
    assert expected_gap.lower() in build_headline(report).lower()
    assert report.reason.startswith(f"partial result: {expected_gap}")
    assert report.reason.endswith(report.not_searched[0].reason)


@pytest.mark.parametrize(
    "build",
    [
        reports.build_normal_exam,
        reports.build_right_breast_exam,
        lambda: build_exam_with_skipped("R", ImageRole.ALTERNATIVE),
        lambda: build_exam_with_skipped("L", ImageRole.OTHER),
    ],
)
def test_fully_searched_exam_keeps_the_band_low(build):
    report = reports.build_report(build())
    assert (report.partial, report.reason, report.exam_band) == (False, None, Band.LOW)


def test_exam_with_a_cued_finding_is_never_low():
    assessments = reports.build_assessments(Band.LOW, R=0.1, L=0.1)
    inputs = reports.replace_result(reports.build_positive_exam(), assessments=assessments)
    report = reports.build_report(inputs)
    assert (report.exam_band, report.exam_side) == (Band.INTERMEDIATE, None)


def test_algorithms_share_one_numbering_and_the_highest_scores():
    report = reports.build_report(reports.build_calcification_exam())
    assert [lesion.best.name for lesion in report.lesions] == ["Calcifications 1", "Mass 2"]
    assert [finding.lesion for finding in report.findings] == [1, 2, 2, 3, 4]
    assert (report.exam_score, report.exam_side, report.density) == (0.93, Side.LEFT, "c")
    assert [report.breasts[side].score for side in "LR"] == [0.93, 0.866]
    assert build_headline(report) == "1 mass and 1 calcification cluster marked."
    assert not report.partial
    assert [item.images for item in report.not_looked_for] == [("LMLO",)]
    assert report.evidence == f"{reports.EVIDENCE} Clusters were simulated."


def test_cued_lesions_are_numbered_before_higher_scoring_uncued_ones():
    inputs = reports.build_positive_exam()
    *_, uncued, weakest = inputs.runs[0].result.findings
    findings = (uncued, replace(weakest, marked=True, cued=True))
    report = reports.build_report(reports.replace_result(inputs, findings=findings))
    assert [(item.lesion, item.cued) for item in report.findings] == [(2, False), (1, True)]


def add_density_run(inputs, **result_fields):
    result = AlgorithmResult(findings=(), evidence="Density was simulated.", **result_fields)
    return replace(inputs, runs=(*inputs.runs, AlgorithmRun("density", frozenset(), result)))


def test_algorithm_without_finding_kinds_assesses_but_never_searches():
    image_ids = tuple(f"2.25.10{index}" for index in range(4))
    density = {"assessments": (Assessment(density="d"),), "searched_image_ids": image_ids}
    report = reports.build_report(add_density_run(build_exam_with_rejected_view(), **density))
    assert (report.density, report.partial) == ("d", True)
    assert report.breasts[Side.LEFT].searched == ("LCC",)
    assert report.evidence.endswith("Density was simulated.")

    unsearched = reports.replace_result(
        reports.build_normal_exam(), findings=(), assessments=(), searched_image_ids=()
    )
    report = reports.build_report(add_density_run(unsearched, **density))
    assert (report.status, report.density, report.evidence) == (Status.FAILED, None, None)


def test_failure_of_an_algorithm_without_finding_kinds_is_not_a_gap():
    unsearched = (UnsearchedImage(image_id="2.25.100", reason="a reason"),)
    report = reports.build_report(
        add_density_run(reports.build_normal_exam(), unsearched=unsearched)
    )
    assert (report.partial, report.exam_band) == (False, Band.LOW)


def mark_first_finding(inputs):
    first, *others = inputs.runs[0].result.findings
    return reports.replace_result(inputs, findings=(replace(first, marked=True), *others))


@pytest.mark.parametrize(
    ("build", "risk", "has_probability"),
    [
        (reports.build_normal_exam, DEMONSTRATED_RISK, True),
        (reports.build_normal_exam, UNTESTED_RISK, False),
        (reports.build_normal_exam, None, False),
        (reports.build_partial_exam, DEMONSTRATED_RISK, False),
        (lambda: mark_first_finding(reports.build_normal_exam()), DEMONSTRATED_RISK, False),
    ],
)
def test_probability_needs_demonstrated_calibration_and_a_whole_unaided_exam(
    build, risk, has_probability
):
    inputs = build()
    report = reports.build_report(replace(inputs, runs=(replace(inputs.runs[0], risk=risk),)))
    texts = [item.text for item in build_statements(report) if item.topic is Topic.PROBABILITY]
    if has_probability:
        assert report.cancer_probability == {"mammography": pytest.approx(risk(0.1))}
        assert texts == [f"Probability of cancer in this exam, by mammography: 15%. {risk.basis}"]
    else:
        assert (report.cancer_probability, texts) == (None, [])


def test_probability_follows_a_cluster_that_outscores_every_mass():
    inputs = reports.build_calcification_exam()
    masses, clusters = inputs.runs
    runs = (replace(masses, risk=DEMONSTRATED_RISK), clusters)
    report = reports.build_report(replace(inputs, runs=runs))
    assert report.cancer_probability == {"mammography": pytest.approx(DEMONSTRATED_RISK(0.93))}
