"""Known outcomes of studies, and the accuracy of the results against them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass
from enum import StrEnum
from itertools import groupby

import sqlalchemy as sa

from breastcad.core.categories import Band
from breastcad_node.admin.admin_tables import study_outcomes
from breastcad_node.admin.monitoring.measures import IS_CURRENT_EXAM
from breastcad_node.jobs.database import Database
from breastcad_node.jobs.schema import challenger_results, jobs, studies
from breastcad_node.jobs.worklist import disable_index
from breastcad_node.spreadsheets.id_index import IdIndex
lazy from breastcad.evaluation.curves import estimate_auc, estimate_proportion

MAX_MONTHS = 6
# The variance of an AUC needs two exams of each class.
_MIN_CLASS_SIZE = 2


class BundleUse(StrEnum):
    """`PAIRED` is the live bundle on only those exams that a challenger also analyzed."""

    LIVE = "live"
    CHALLENGER = "challenger"
    PAIRED = "live, on the challenger's exams"


@dataclass(frozen=True, kw_only=True)
class KnownOutcome:
    """One row of an outcome table. `study` is a Study Instance UID, an accession number or ""."""

    line: int
    patient_id: str
    study: str
    is_malignant: bool


@dataclass(frozen=True, kw_only=True)
class ImportSummary:
    """The number of studies that received an outcome, and why each other row did not match."""

    study_count: int
    cancer_count: int
    unmatched: list[str]


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    """The accuracy of one bundle on all exams that arrived up to the end of `month` (YYYY-MM).

    Each estimate is (value, lower limit, upper limit) at 95%, or None with too few exams.

    Attributes:
        unscored_count: Exams without a score, such as failures. No estimate includes them.
        sensitivity, specificity: Where the elevated band counts as positive.
        low_band_cancers: The fraction of cancers in the low band.
    """

    bundle: str
    use: BundleUse
    month: str
    cancer_count: int
    other_count: int
    unscored_count: int
    sensitivity: tuple[float, float, float] | None
    specificity: tuple[float, float, float] | None
    low_band_cancers: tuple[float, float, float] | None
    auc: tuple[float, float, float] | None


def import_outcomes(database: Database, outcomes: Sequence[KnownOutcome]) -> ImportSummary:
    """Store each of `outcomes` that matches exactly one study, in place of any earlier outcome.

    A study is malignant if any of its rows is, as when a table has a row for each breast.
    """
    by_study, by_patient = _index_exams(database)
    study_index = IdIndex(by_study, (outcome.study for outcome in outcomes))
    patient_index = IdIndex(by_patient, (outcome.patient_id for outcome in outcomes))
    is_malignant: defaultdict[int, bool] = defaultdict(bool)
    unmatched = []
    for outcome in outcomes:
        table_patient_id = patient_index.resolve(outcome.patient_id) or outcome.patient_id
        candidates = by_patient.get(table_patient_id, {})
        if outcome.study:
            candidates = by_study.get(study_index.resolve(outcome.study) or "", {})
        # Retention erases a job's patient ID, and leaves its accession number and UID.
        study_ids = [
            study_id
            for study_id, patient_id in candidates.items()
            if not (patient_id and table_patient_id) or patient_id == table_patient_id
        ]
        if len(study_ids) == 1:
            is_malignant[study_ids[0]] |= outcome.is_malignant
        else:
            unmatched.append(f"line {outcome.line}: {_explain_mismatch(candidates, study_ids)}")
    if rows := [{"study_id": key, "is_malignant": value} for key, value in is_malignant.items()]:
        insert = database.build_insert(study_outcomes)
        update = {"is_malignant": insert.excluded.is_malignant}
        with database.write() as connection:
            connection.execute(
                insert.on_conflict_do_update(index_elements=["study_id"], set_=update), rows
            )
    return ImportSummary(
        study_count=len(rows), cancer_count=sum(is_malignant.values()), unmatched=unmatched
    )


def read_accuracy(database: Database, *, modality: str) -> list[Accuracy]:
    """Return each bundle's cumulative accuracy at its last `MAX_MONTHS` months, latest first."""
    exams = (
        sa.select(jobs.c.created_at, study_outcomes.c.is_malignant)
        .join_from(study_outcomes, jobs, study_outcomes.c.study_id == jobs.c.study_id)
        # Redundant, but without it SQLite scans every job.
        .where(jobs.c.study_id.in_(sa.select(study_outcomes.c.study_id).correlate(None)))
        .where(disable_index(IS_CURRENT_EXAM & (jobs.c.modality == modality)))
    )
    paired = exams.join(challenger_results, challenger_results.c.job_id == jobs.c.id)
    paired = paired.where(challenger_results.c.outcome.is_not(None))
    columns = "bundle", "exam_score", "exam_band"
    queries = {
        BundleUse.LIVE: exams.add_columns(*jobs.c[columns]),
        BundleUse.CHALLENGER: paired.add_columns(*challenger_results.c[columns]),
        BundleUse.PAIRED: paired.add_columns(*jobs.c[columns]),
    }
    with database.read() as connection:
        rows_by_use = {use: connection.execute(query).all() for use, query in queries.items()}
    return [each for use, rows in rows_by_use.items() for each in _accumulate_by_month(use, rows)]


def _accumulate_by_month(use: BundleUse, rows: Sequence[sa.Row]) -> Iterator[Accuracy]:
    ordered = sorted(rows, key=lambda exam: (exam.bundle or "", exam.created_at))
    for bundle, group in groupby(ordered, lambda exam: exam.bundle or ""):
        exams = list(group)
        month_ends = {
            f"{exam.created_at.astimezone():%Y-%m}": count
            for count, exam in enumerate(exams, start=1)
        }
        for month in list(reversed(month_ends))[:MAX_MONTHS]:
            yield _compute_accuracy(bundle, use, month, exams[: month_ends[month]])


type _ExamIndex = defaultdict[str, dict[int, str]]


def _index_exams(database: Database) -> tuple[_ExamIndex, _ExamIndex]:
    """Map each UID and accession number, and each patient ID, to {study ID: its patient ID}."""
    by_study: _ExamIndex = defaultdict(dict)
    by_patient: _ExamIndex = defaultdict(dict)
    query = sa.select(studies.c.uid, *jobs.c["study_id", "patient_id", "accession_number"])
    query = query.join_from(jobs, studies).where(IS_CURRENT_EXAM)
    with database.read() as connection:
        for exam in connection.execute(query.execution_options(yield_per=10_000)):
            for key in filter(None, (exam.uid, exam.accession_number)):
                by_study[key][exam.study_id] = exam.patient_id
            if exam.patient_id:
                by_patient[exam.patient_id][exam.study_id] = exam.patient_id
    return by_study, by_patient


def _explain_mismatch(candidates: Iterable[int], study_ids: Sequence[int]) -> str:
    if study_ids:
        return f"{len(study_ids)} studies match; give an accession number or a study UID"
    return "the study is another patient's" if candidates else "no analysed study matches"


def _compute_accuracy(bundle: str, use: BundleUse, month: str, exams: Sequence[sa.Row]) -> Accuracy:
    scored = [exam for exam in exams if exam.exam_score is not None]
    cancer_bands = [exam.exam_band for exam in scored if exam.is_malignant]
    other_bands = [exam.exam_band for exam in scored if not exam.is_malignant]
    auc = None
    if min(len(cancer_bands), len(other_bands)) >= _MIN_CLASS_SIZE:
        scores, labels = zip(
            *((exam.exam_score, exam.is_malignant) for exam in scored), strict=True
        )
        auc = astuple(estimate_auc(scores, labels, patients=range(len(scored))))
    return Accuracy(
        bundle=bundle,
        use=use,
        month=month,
        cancer_count=len(cancer_bands),
        other_count=len(other_bands),
        unscored_count=len(exams) - len(scored),
        sensitivity=_estimate_fraction([band == Band.ELEVATED for band in cancer_bands]),
        specificity=_estimate_fraction([band != Band.ELEVATED for band in other_bands]),
        low_band_cancers=_estimate_fraction([band == Band.LOW for band in cancer_bands]),
        auc=auc,
    )


def _estimate_fraction(flags: Sequence[bool]) -> tuple[float, float, float] | None:
    interval = estimate_proportion(flags)
    return astuple(interval) if interval else None
