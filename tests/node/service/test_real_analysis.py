"""Corrections and coverage through the real reader, models and writers."""

from functools import cache

import pytest
from pydicom import uid

from breastcad_node.analysis.tasks import load_analyzer
from breastcad_node.settings import AnalysisSettings
from tests.support.dicom_studies import make_rejection_note, make_view
from tests.support.listener import list_stored_paths
from tests.support.scanner import modify_header, modify_pixels

load_default_analyzer = cache(lambda: load_analyzer(AnalysisSettings()))


@pytest.fixture
def node(create_node):
    return create_node(load=load_default_analyzer)


def list_referenced_uids(report, keyword):
    return {
        reference.ReferencedSOPInstanceUID
        for study in report.get(keyword, [])
        for series in study.ReferencedSeriesSequence
        for reference in series.ReferencedSOPSequence
    }


def assert_replaces(report, old_reports, *, version):
    old_uids = {old.SOPInstanceUID for old in old_reports}
    predecessor_uids = list_referenced_uids(report, "PredecessorDocumentsSequence")
    assert predecessor_uids
    assert predecessor_uids <= old_uids
    assert f"v{version}" in report.SeriesDescription


def test_a_correction_a_rejection_and_a_withdrawal(node):
    left, right = make_view("LCC"), make_view("RCC")
    first = node.process([left, right])
    job = node.list_jobs()[0]
    assert (job.state, job.partial) == ("done", False)
    assert job.exam_band.capitalize() in first[0].SeriesDescription
    assert 0 <= job.exam_score <= 1

    corrected = [modify_header(image, new_uid=True, PatientID="SIM-9") for image in (left, right)]
    second = node.process(corrected)
    assert {report.PatientID for report in second} == {"SIM-9"}
    assert_replaces(second[0], first, version=2)

    third = node.process([make_rejection_note(corrected[0])])
    assert_replaces(third[0], second, version=3)
    evidence = list_referenced_uids(third[0], "CurrentRequestedProcedureEvidenceSequence")
    assert evidence & {image.SOPInstanceUID for image in corrected} == {corrected[1].SOPInstanceUID}

    [withdrawal] = node.process([make_rejection_note(*corrected[1:])])
    assert_replaces(withdrawal, third, version=4)
    assert any("withdrawn" in e.value for e in withdrawal.iterall() if e.keyword == "TextValue")
    assert node.list_jobs()[-1].exam_score is None


def test_a_rejection_after_retention_withdraws_the_result(node):
    first = node.process([image := make_view("LCC")])
    node.apply_retention()
    [withdrawal] = node.process([make_rejection_note(image)])
    assert withdrawal.PatientID == image.PatientID
    assert_replaces(withdrawal, first, version=2)


def test_a_breast_that_was_not_searched_makes_the_job_partial(node):
    node.process([make_view("LCC"), make_view("RCC", PixelData=bytes(10))])
    [job] = node.list_jobs()
    assert (job.state, job.partial) == ("done", True)
    assert job.exam_band != "low"
    assert "right" in job.headline.lower()


def test_a_study_that_was_not_searched_says_so_at_the_pacs(node):
    sop_class = uid.DigitalMammographyXRayImageStorageForProcessing
    raw = make_view("LCC", SOPClassUID=sop_class, PresentationIntentType="FOR PROCESSING")
    [report] = node.process([raw])
    [job] = node.list_jobs()
    assert (job.state, job.exam_band) == ("skipped", None)
    assert "NOT SEARCHED" in report.SeriesDescription.upper()


def test_two_images_under_one_uid_fail(node):
    node.process([image := make_view("LCC"), modify_pixels(image)])
    [job] = node.list_jobs()
    assert job.state == "failed"
    assert "SOP Instance UID" in job.reason


@pytest.mark.parametrize("kept_fraction", [0, 0.5])
def test_a_zeroed_file_gives_a_failure_report(node, kept_fraction):
    node.receive([make_view("LCC"), make_view("RCC")])
    path = list_stored_paths(node.spool, node.database)[0]
    content = path.read_bytes()
    path.write_bytes(content[: int(kept_fraction * len(content))].ljust(len(content), b"\0"))
    [report] = node.process([])
    assert node.list_states() == ["failed"]
    assert "FAILED" in report.SeriesDescription.upper()
