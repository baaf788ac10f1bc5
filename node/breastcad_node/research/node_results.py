"""The results that the node has stored beside a study's files in its data directory."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from breastcad.core.categories import OperatingPoint
from breastcad_node.dicom.readers.study_reader import LoadedStudy
from breastcad_node.reporting.labels import SOFTWARE_VERSION
from breastcad_node.reporting.outcome import RESULT_JSON
from breastcad_node.reporting.report import Report
from breastcad_node.reporting.result_json import load_report
from breastcad_node.research.exam_loading import get_images
from breastcad_node.research.exam_record import ExamRecord


def find_reusable_report(exam: ExamRecord, study: LoadedStudy, bundle_label: str) -> Report | None:
    """Return a stored report that equals what analyzing `study` without its marks would give.

    It must be complete, newer than every input file, and by this release and bundle at the default
    operating point, on exactly these images and with no radiologist's mark.
    """
    image_ids = {image.id for image in get_images(study)}
    for path in _list_newer_results(exam.dicom_paths):
        with suppress(ValueError):  # A damaged result is computed again.
            if (
                (report := load_report(path.parent))
                and (report.bundle, report.software_version) == (bundle_label, SOFTWARE_VERSION)
                and report.operating_point in (None, OperatingPoint.BALANCED.name.lower())
                and report.image_names.keys() == image_ids
                and report.exam_score is not None
                and not (report.partial or any(finding.marked for finding in report.findings))
            ):
                return report
    return None


def _list_newer_results(input_paths: Sequence[Path]) -> list[Path]:
    directories = {path.parent for path in input_paths}
    if len(directories) != 1:
        return []
    input_time_ns = max(path.stat().st_mtime_ns for path in input_paths)
    paths = directories.pop().glob(f"results-*/{RESULT_JSON}")
    return sorted(path for path in paths if path.stat().st_mtime_ns >= input_time_ns)
