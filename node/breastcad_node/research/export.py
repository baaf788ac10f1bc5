"""Matching a directory's exams with the outcome table, from headers and file names alone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from breastcad.bundle.provenance import Modality
from breastcad.core.cases import Outcome
from breastcad.core.errors import BreastcadError
from breastcad.core.grouping import group_by_key
from breastcad.datasets.image_files import is_blank
from breastcad_node.dicom.attributes import get_text
from breastcad_node.dicom.classification import InstanceKind
from breastcad_node.dicom.files import read_file
from breastcad_node.dicom.marks.recognition import SEGMENTATION_CLASSES
from breastcad_node.dicom.marks.segments import read_lesion_sections
from breastcad_node.dicom.readers.discovery import (
    FileSummarizer,
    HeaderSummary,
    find_studies,
    summarize_files,
)
from breastcad_node.research.errors import ExportError
from breastcad_node.research.exam_record import ExamRecord
from breastcad_node.research.file_exams import FileExamIndex
from breastcad_node.research.public_collections import NamedDicomIndex
from breastcad_node.spreadsheets.id_index import IdIndex
from breastcad_node.spreadsheets.outcome_table import (
    OutcomeRow,
    OutcomeTable,
    RowKey,
    TableProblem,
    read_outcomes,
)
from breastcad_node.spreadsheets.terms import parse_age

_INVALID_ROW_REASON = "another row of this patient has no valid outcome"
# A study of raw mammograms is an exam too, so that its failure is reported with the reason.
_KINDS = {
    Modality.MAMMOGRAPHY: (InstanceKind.MAMMOGRAM, InstanceKind.RAW_MAMMOGRAM),
    Modality.CT: (InstanceKind.CT,),
}


@dataclass(frozen=True)
class Export:
    """The exams that have an outcome, and a problem for each excluded row, study or file."""

    exams: list[ExamRecord]
    problems: list[TableProblem]
    table: OutcomeTable

    @property
    def patients(self) -> set[str]:
        return {exam.patient for exam in self.exams}


def read_export(
    directory: Path, *outcomes: Path, summarizer: FileSummarizer = summarize_files
) -> Export:
    """Match the exams under `directory` with the rows of the xlsx or CSV files `outcomes`.

    `summarizer` reads the DICOM headers.
    """
    directory, table = directory.absolute(), read_outcomes(*outcomes)
    named_files = NamedDicomIndex(directory, table.rows)
    exams, problems = build_named_exams(table, named_files)
    paths = [directory]
    if named_files.claimed_paths:
        paths = sorted({*filter(Path.is_file, directory.rglob("*"))} - named_files.claimed_paths)
    studies = _find_dicom_exams(paths, summarizer, problems)
    other_rows = [row for row in table.rows if not named_files.names_file(row)]
    exams += match_rows(other_rows, table.invalid_rows, studies, directory, problems)
    problems += table.problems
    problems.sort(key=lambda problem: (problem.line is None, problem.sheet, problem.line))
    return Export(sorted(exams, key=lambda exam: (exam.patient, exam.date)), problems, table)


def match_rows(
    rows: Sequence[OutcomeRow],
    invalid_rows: Sequence[RowKey],
    studies: Mapping[str, Sequence[ExamRecord]],
    directory: Path,
    problems: list[TableProblem],
) -> list[ExamRecord]:
    """Return the exams that `rows` apply to, in linear time, and append to `problems`.

    Args:
        invalid_rows: The rows without a valid outcome, whose patients are excluded.
        studies: The DICOM exams, by patient.
        directory: Searched for the NIfTI and raster files of the other patients.
    """
    resolver = _PatientResolver(studies, [*rows, *invalid_rows])
    rows_by_patient = group_by_key((resolver.resolve_patient(row), row) for row in rows)
    problems += [
        row.make_exclusion(resolver.explain_mismatch(row)) for row in rows_by_patient.pop("", ())
    ]
    invalid_patients = set(map(resolver.resolve_patient, invalid_rows)) - {""}
    files = FileExamIndex(directory, {*rows_by_patient, *invalid_patients})
    exams = []
    for patient, patient_rows in rows_by_patient.items():
        try:
            if patient in invalid_patients:
                raise ExportError(_INVALID_ROW_REASON)
            if patient in studies:
                found = _attach_rows(studies[patient], patient_rows, problems)
            elif not (found := files.build_exams(patient, patient_rows)):
                raise ExportError(resolver.explain_mismatch(patient_rows[0]))
            for exam in found:
                _check_consistency(exam)
        except BreastcadError as error:
            problems += [row.make_exclusion(error) for row in patient_rows]
        else:
            exams += found

    for patient in sorted(studies.keys() - rows_by_patient.keys() - invalid_patients):
        problems.append(TableProblem(f"patient {patient!r} is in the directory but has no row"))
    if unmatched_files := files.list_unmatched():
        problems.append(
            TableProblem(
                f"image files with no row: {len(unmatched_files)}, such as {unmatched_files[0]!r}"
            )
        )
    return exams


class _PatientResolver:
    """Finds the patient of a row, by its patient ID or else by its study."""

    def __init__(self, studies: Mapping[str, Sequence[ExamRecord]], keys: Sequence[RowKey]) -> None:
        self._patients_by_study = group_by_key(
            (name, patient)
            for patient, exams in studies.items()
            for name in _list_study_names(exams)
        )
        self._patient_index = IdIndex(studies, (key.patient for key in keys))
        self._study_index = IdIndex(self._patients_by_study, (key.study for key in keys))

    def resolve_patient(self, key: RowKey) -> str:
        """Return the patient of `key`, or "" if it names only a study and that is not unique."""
        if key.patient:
            return self._patient_index.resolve(key.patient) or key.patient
        patients = self._patients_by_study.get(self._study_index.resolve(key.study) or "", ())
        return patients[0] if len(patients) == 1 else ""

    def explain_mismatch(self, key: RowKey) -> str:
        """Return why `key` matches no exam."""
        if not key.patient and (patients := self._patients_by_study.get(key.study)):
            return f"{len(patients)} patients have a study with this ID; add a patient_id column"
        index = self._patient_index if key.patient else self._study_index
        reason = "the directory has no mammogram or CT with this ID"
        if similar := ", ".join(map(repr, index.list_similar(key.patient or key.study))):
            return f"{reason}; it has {similar}, so a spreadsheet may have lost leading zeros"
        return reason


def build_named_exams(
    table: OutcomeTable, named_files: NamedDicomIndex
) -> tuple[list[ExamRecord], list[TableProblem]]:
    """Return the exams of the rows of `table` that name a DICOM file, and their problems."""
    exams, problems = [], list[TableProblem]()
    invalid_patients = {row.patient for row in table.invalid_rows}
    named_rows = filter(named_files.names_file, table.rows)
    for (patient, _), rows in group_by_key(((r.patient, r.study), r) for r in named_rows).items():
        try:
            exam = named_files.build_exam(rows, problems)
            if patient in invalid_patients:
                raise ExportError(_INVALID_ROW_REASON)
            exams.append(exam)
        except BreastcadError as error:
            problems += [row.make_exclusion(error) for row in rows]
    return exams, problems


def _list_study_names(exams: Sequence[ExamRecord]) -> set[str]:
    return {name for exam in exams for name in (exam.study_uid, exam.accession) if name}


def _compute_age(header: HeaderSummary) -> float | None:
    """Return the age in years from Patient's Age, or else from the birth and study dates."""
    with suppress(ValueError):
        return parse_age(header.age)
    with suppress(ValueError):
        birth_date, study_date = map(date.fromisoformat, (header.birth_date, header.study_date))
        return (int(f"{study_date:%Y%m%d}") - int(f"{birth_date:%Y%m%d}")) // 10_000
    return None


def _find_dicom_exams(
    search_paths: Sequence[Path], summarizer: FileSummarizer, problems: list[TableProblem]
) -> dict[str, list[ExamRecord]]:
    """Return exams by patient. A damaged file joins the study in its directory, which fails."""
    found = find_studies(search_paths, summarizer)
    studies_by_directory = group_by_key(
        (parent, study)
        for study, paths in found.studies.items()
        for parent in {path.parent for path in paths}
    )
    damaged_paths = group_by_key(
        (neighbors[0], path)
        for path in found.unreadable
        if len(neighbors := studies_by_directory.get(path.parent, [])) == 1
    )
    problems += [
        TableProblem(f"{str(path)!r}: {reason}") for path, reason in found.unreadable.items()
    ]

    exams = defaultdict(list)
    for study_uid, paths in found.studies.items():
        paths_by_kind = group_by_key(
            (found.headers[path].kind, path) for path in paths if path in found.headers
        )
        own_paths = set(paths_by_kind.get(InstanceKind.OWN_RESULT, ()))
        input_paths = [path for path in paths if path not in own_paths]
        for modality, kinds in _KINDS.items():
            headers = [
                found.headers[path] for kind in kinds for path in paths_by_kind.get(kind, ())
            ]
            if not headers:
                continue
            first = max(headers, key=lambda header: header.patient)
            exam = ExamRecord(
                patient=first.patient or study_uid,
                modality=modality,
                study_uid=study_uid,
                accession=first.accession,
                date=first.study_date,
                scanner=first.scanner,
                header_age=_compute_age(first),
                dicom_paths=tuple(dict.fromkeys([*input_paths, *damaged_paths.get(study_uid, ())])),
                mark_paths=tuple(paths_by_kind.get(InstanceKind.MARK, ())),
            )
            exams[exam.patient].append(exam)
    return exams


def _attach_rows(
    exams: Sequence[ExamRecord], rows: Sequence[OutcomeRow], problems: list[TableProblem]
) -> list[ExamRecord]:
    """Return one patient's `exams`, each with the `rows` that apply to it."""
    study_index = IdIndex(_list_study_names(exams), (row.study for row in rows))
    study_by_row = {row: study_index.resolve(row.study) for row in rows if row.study}
    for row, study in study_by_row.items():
        if study is None:
            raise ExportError(f"the directory has no study {row.study!r} of this patient")
    rows_by_study = group_by_key((study, row) for row, study in study_by_row.items())
    matched, dates = [], set()
    for exam in exams:
        study_rows = [
            row for name in sorted(_list_study_names([exam])) for row in rows_by_study.get(name, ())
        ]
        if exam_rows := study_rows or [row for row in rows if not row.study]:
            matched.append(replace(exam, rows=tuple(exam_rows)))
            if not study_rows and matched[-1].outcome is not Outcome.NORMAL:
                dates.add(exam.date)
        else:
            problems.append(
                TableProblem(f"study {exam.study_uid!r} of {exam.patient!r} has no row")
            )
    if len(dates) > 1:
        raise ExportError(
            f"the patient has studies of {len(dates)} dates; name the one with this outcome in a "
            "study_uid or accession_number column"
        )
    return matched


def _check_consistency(exam: ExamRecord) -> None:
    exam_level_rows = [row for row in exam.rows if not (row.side or row.file)]
    groups = group_by_key(((row.side, row.file, row.mask), row) for row in exam.rows).values()
    inconsistent = (
        [exam.rows] if exam_level_rows and exam_level_rows[0].outcome is not exam.outcome else []
    )
    for rows in (*groups, *inconsistent):
        if len({row.outcome for row in rows}) > 1:
            statements = ", ".join(f"{row.outcome} on line {row.line}" for row in rows)
            raise ExportError(f"the rows contradict each other ({statements})")
    if exam.outcome is Outcome.NORMAL:
        masks = [mask for file in exam.files for mask, _ in file.masks]
        if any(map(_has_segments, exam.mark_paths)) or not all(map(is_blank, masks)):
            raise ExportError("the outcome normal contradicts the outline that is in the directory")


def _has_segments(path: Path) -> bool:
    file = read_file(path)
    return get_text(file.header, "SOPClassUID") in SEGMENTATION_CLASSES and bool(
        read_lesion_sections(file)
    )
