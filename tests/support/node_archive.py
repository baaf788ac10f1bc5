"""A node's data directory of small exams, whose stored reports stand in for the analysis."""

from functools import cache

from breastcad.bundle.model_bundle import Bundle
from breastcad.core.cases import Outcome
from breastcad.core.categories import Band
from breastcad_node.dicom.writers.simulated_images import build_exam_datasets
from breastcad_node.reporting.report import SearchedMammogram
from breastcad_node.reporting.result_json import save_report
from tests.support.dicom_studies import set_attributes
from tests.support.light_reports import build_light_report, build_reported_finding
from tests.support.site_exports import get_simulated_exam


@cache
def get_default_bundle_label():
    return Bundle.load().label


@cache
def _get_views():
    images = build_exam_datasets(get_simulated_exam(4, Outcome.NORMAL))
    return {image.ImageLaterality: image for image in images if image.ViewPosition == "CC"}


def save_analyzed_exam(
    directory, number, score, *, sides="R", marked_side=None, report_fields=None, **attributes
):
    """Save a study with one CC view for each of `sides`, and a report with the exam `score`.

    Its patient ID is `number` in six digits, and its accession number is A and `number`.
    """
    study_directory = directory / "studies" / str(number)
    study_directory.mkdir(parents=True)
    identity = {"PatientID": f"{number:06}", "AccessionNumber": f"A{number}"} | attributes
    images = {}
    for side in sides:
        uid = f"2.25.{number}.{ord(side)}"
        view = set_attributes(
            _get_views()[side], StudyInstanceUID=f"2.25.{number}", SOPInstanceUID=uid, **identity
        )
        view.save_as(study_directory / f"{side}.dcm", enforce_file_format=True)
        images[side] = SearchedMammogram(sop_instance_uid=uid, side=side, view="CC")
    findings = [
        build_reported_finding(
            sop_instance_uid=images[side].sop_instance_uid,
            side=side,
            score=score,
            operating_point=1,
            center=(200, 240),
            outline=(),
        )
        for side in marked_side or ""
    ]
    fields = {
        "bundle": get_default_bundle_label(),
        "exam_score": score,
        "exam_band": Band.LOW if score < 0.2 else Band.ELEVATED if score > 0.7 else "intermediate",
        "findings": findings,
    }
    report = build_light_report((), images=tuple(images.values()), **fields | (report_fields or {}))
    save_report(report, study_directory / f"results-{number}-1")
    return study_directory
