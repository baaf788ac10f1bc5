"""Writing a study's report as DICOM files, so that one format's failure loses no other."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path

import highdicom as hd
from pydicom import Dataset
from pydicom.uid import SegmentationStorage

from breastcad_node.dicom.attributes import get_text
from breastcad_node.dicom.study import AnalyzedStudy
from breastcad_node.dicom.uids import generate_uid
from breastcad_node.dicom.writers.cad_report import build_cad_reports
from breastcad_node.dicom.writers.instance import build_instance_arguments
from breastcad_node.dicom.writers.measurement_report import (
    build_marks_reports,
    build_summary_report,
)
from breastcad_node.dicom.writers.presentation_state import build_presentation_states
from breastcad_node.dicom.writers.secondary_capture import build_summary_capture
from breastcad_node.dicom.writers.segmentation import (
    build_mammogram_segmentations,
    build_volume_segmentations,
)
from breastcad_node.reporting.errors import log_unexpected_error
from breastcad_node.reporting.outcome import ResultFormat, ResultObject
from breastcad_node.reporting.report import Report, ResultFile


@dataclass(frozen=True)
class _Writer:
    """A source of objects for `formats`, whose first member is the prefix of their file names.

    Attributes:
        build: Receives the study, and the CT segmentations that have been written.
    """

    formats: tuple[ResultFormat, ...]
    build: Callable[[AnalyzedStudy, Sequence[Dataset]], Iterable[Dataset]]


_VOLUME_SEG_WRITER = _Writer(
    (ResultFormat.SEG, ResultFormat.SEG_OHIF), lambda study, _: build_volume_segmentations(study)
)
_WRITERS = (
    _VOLUME_SEG_WRITER,
    _Writer((ResultFormat.SEG,), lambda s, _: build_mammogram_segmentations(s, for_ohif=False)),
    _Writer((ResultFormat.SEG_OHIF,), lambda s, _: build_mammogram_segmentations(s, for_ohif=True)),
    _Writer((ResultFormat.TID1500,), lambda study, _: [build_summary_report(study)]),
    _Writer((ResultFormat.TID1500,), lambda study, segs: build_marks_reports(study, segs)),
    _Writer((ResultFormat.CAD_SR,), lambda study, _: build_cad_reports(study)),
    _Writer((ResultFormat.GSPS,), lambda study, _: build_presentation_states(study)),
    _Writer((ResultFormat.PICTURE,), lambda study, _: [build_summary_capture(study)]),
)


def write_results(
    study: AnalyzedStudy, output_directory: Path, formats: frozenset[ResultFormat]
) -> tuple[Report, tuple[ResultObject, ...]]:
    """Write the objects of `formats` into `output_directory`.

    Nothing is written for a study that has no single patient or no image to reference.

    Returns:
        The report, with the files and any format that failed added; and the objects, each after
        those that it references.
    """
    if not (study.identity and get_text(study.identity, "StudyInstanceUID") and study.headers):
        return study.report, ()
    output_directory.mkdir(parents=True, exist_ok=True)
    objects: list[ResultObject] = []
    volume_segmentations: list[Dataset] = []
    for writer in _WRITERS:
        if not (requested := formats.intersection(writer.formats)):
            continue
        try:
            datasets = list(writer.build(study, volume_segmentations))
            contents = [_encode_dataset(dataset) for dataset in datasets]
        except MemoryError:
            raise
        except Exception as error:
            reason = log_unexpected_error(error)
            study = replace(study, report=_record_failure(study.report, requested, reason))
            continue
        if writer is _VOLUME_SEG_WRITER:
            volume_segmentations = datasets
        for dataset, file_content in zip(datasets, contents, strict=True):
            path = output_directory / f"{writer.formats[0]}-{dataset.SeriesNumber}.dcm"
            path.write_bytes(file_content)
            uids = dataset.SOPClassUID, dataset.SOPInstanceUID, dataset.SeriesInstanceUID
            objects.append(ResultObject(frozenset(writer.formats), *uids, path))
    files = tuple(
        ResultFile(
            file=item.path.name,
            formats=tuple(sorted(item.formats)),
            sop_instance_uid=item.sop_instance_uid,
        )
        for item in objects
    )
    return study.report.model_copy(update={"objects": files}), tuple(objects)


def preload_standard_tables() -> None:
    """Make highdicom load its tables of the standard, which takes half a second on first use."""
    blank = hd.SOPClass(
        study_instance_uid=generate_uid(),
        sop_class_uid=SegmentationStorage,
        modality="SEG",
        **build_instance_arguments(series_number=1),
    )
    blank.copy_patient_and_study_information(blank)


def _encode_dataset(dataset: Dataset) -> bytes:
    """Encode in memory, because pydicom raises OSError for a bad value as well as a full disk."""
    buffer = BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def _record_failure(report: Report, formats: frozenset[ResultFormat], reason: str) -> Report:
    clause = f"the format {' and '.join(sorted(formats))} could not be written: {reason}"
    return report.model_copy(
        update={
            "failed_formats": report.failed_formats | dict.fromkeys(sorted(formats), reason),
            "reason": " | ".join(filter(None, (report.reason, clause))),
        }
    )
