"""Queries of the job table: a filtered list of jobs, or one job in full."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import sqlalchemy as sa

from breastcad_node.jobs.database import Database
from breastcad_node.jobs.schema import (
    deliveries,
    events,
    instances,
    jobs,
    results,
    skipped_instances,
    studies,
)
from breastcad_node.jobs.states import JobState
from breastcad_node.jobs.worklist import JobFilter, find_page_ids

_BATCH_SIZE = 1000

ALL_JOBS = JobFilter()


@dataclass(frozen=True, kw_only=True)
class JobSummary:
    """One row of the worklist. The field names are the keys of its JSON and CSV.

    Attributes:
        cued: The number of findings shown, which counts a lesion once for each view. It is None
            unless the study was analyzed.
        later_job: The latest job of the study, if that is another and was not skipped or cancelled.
        software_version: That of the scanner.
        headline: The first line of the report.
        exam_score: From 0 to 1.
        version: The number of the job's report among those of its study.
        superseded_by: The job whose report replaced this one's.
    """

    id: int
    patient_id: str
    patient_name: str
    accession_number: str
    study_date: str
    study_instance_uid: str
    state: str
    reason: str | None
    modality: str
    sender: str
    images: int
    cued: int | None
    case_score: float | None
    bundle: str | None
    tries: int
    later_job: int | None
    created_at: datetime
    received_at: datetime
    due_at: datetime | None
    finished_at: datetime | None
    removed_at: datetime | None
    scanner: str
    software_version: str
    headline: str | None
    partial: bool | None
    lesion_count: int | None
    exam_score: float | None
    exam_band: str | None
    exam_side: str | None
    density: str | None
    version: int | None
    superseded_by: int | None
    origin: str


@dataclass(frozen=True, kw_only=True)
class JobEvent:
    at: datetime
    state: str
    detail: str | None


@dataclass(frozen=True, kw_only=True)
class UnusedObject:
    sop_instance_uid: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class DeliverySummary:
    destination: str
    formats: list[str]
    sop_instance_uid: str
    state: str
    tries: int
    finished_at: datetime | None
    detail: str | None


@dataclass(frozen=True, kw_only=True)
class StoredResult:
    """`path` is relative to the data directory, as a job's `folder` is."""

    id: int
    formats: list[str]
    sop_instance_uid: str
    path: Path


@dataclass(frozen=True, kw_only=True)
class JobDetail(JobSummary):
    folder: Path | None
    stages: dict[str, float] | None
    events: list[JobEvent]
    left_out: list[UnusedObject]
    results: list[StoredResult]
    deliveries: list[DeliverySummary]


_later = jobs.alias("later")
LATER_JOB = (
    sa.select(sa.func.max(_later.c.id))
    .where(_later.c.study_id == jobs.c.study_id, _later.c.id > jobs.c.id)
    .where(_later.c.state.not_in((JobState.SKIPPED, JobState.CANCELLED)))
    .scalar_subquery()
)
_IMAGES = sa.select(sa.func.count(instances.c.sop_instance_uid.distinct())).where(
    instances.c.study_id == jobs.c.study_id, instances.c.job_id <= jobs.c.id
)
_SUMMARIES = sa.select(
    *(column for column in jobs.c if column.name in JobSummary.__annotations__),
    studies.c.uid.label("study_instance_uid"),
    _IMAGES.scalar_subquery().label("images"),
    LATER_JOB.label("later_job"),
).join_from(jobs, studies)


def list_jobs(
    database: Database, job_filter: JobFilter = ALL_JOBS, *, limit: int = 100
) -> list[JobSummary]:
    """Return up to `limit` jobs that match `job_filter`, in its order: by default newest first."""
    with database.read() as connection:
        job_ids = find_page_ids(connection, job_filter, limit)
        rows = connection.execute(
            _SUMMARIES.where(jobs.c.id.in_(sa.bindparam("ids", job_ids, literal_execute=True)))
        ).mappings()
        summaries = {row["id"]: JobSummary(**row) for row in rows}
    return [summaries[job_id] for job_id in job_ids if job_id in summaries]


def iterate_job_batches(database: Database, job_filter: JobFilter) -> Iterator[list[JobSummary]]:
    """Yield every job that matches `job_filter`, whatever its paging, in batches."""
    job_filter = replace(job_filter, before=None, after=None)
    while batch := list_jobs(database, job_filter, limit=_BATCH_SIZE):
        yield batch
        job_filter = replace(job_filter, before=batch[-1].id)


def get_job_detail(database: Database, job_id: int) -> JobDetail | None:
    """Return the job `job_id` with its timeline, results and deliveries, or None."""
    timeline = sa.select(*events.c["at", "state", "detail"]).where(events.c.job_id == job_id)
    unused = sa.select(*skipped_instances.c["sop_instance_uid", "reason"]).where(
        skipped_instances.c.job_id == job_id
    )
    objects = sa.select(*results.c["formats", "sop_instance_uid"]).where(results.c.job_id == job_id)
    # A notification is in no series, and is not listed with the DICOM results.
    stored = objects.add_columns(results.c.id, results.c.path).where(
        results.c.series_instance_uid != ""
    )
    sent = objects.join(deliveries).add_columns(
        *deliveries.c["destination", "state", "tries", "finished_at", "detail"]
    )
    this = _SUMMARIES.add_columns(jobs.c.folder, jobs.c.stages).where(jobs.c.id == job_id)
    with database.read() as connection:

        def read_rows(query: sa.Select, order: sa.Column) -> sa.MappingResult:
            return connection.execute(query.order_by(order)).mappings()

        if not (job := read_rows(this, jobs.c.id).first()):
            return None
        return JobDetail(
            **job,
            events=[JobEvent(**row) for row in read_rows(timeline, events.c.id)],
            left_out=[UnusedObject(**row) for row in read_rows(unused, skipped_instances.c.id)],
            results=[StoredResult(**row) for row in read_rows(stored, results.c.id)],
            deliveries=[DeliverySummary(**row) for row in read_rows(sent, deliveries.c.id)],
        )


def describe_result(job: JobSummary) -> str | None:
    """Return the first line of the job's report, or None if it has no report."""
    if job.headline or job.cued is None:
        return job.headline
    # Release 0.1.0 stored only the number of findings, which counts a mass once for each view.
    return "At least one mass marked." if job.cued else "No mass marked."


def list_distinct_values(database: Database, column_name: str) -> list[str]:
    """Return each non-empty value of the indexed text column `column_name` of `jobs`, sorted."""
    with database.read() as connection:
        return list(iterate_distinct_values(connection, jobs.c[column_name], sa.true()))


def iterate_distinct_values(
    connection: sa.Connection, column: sa.Column[str], condition: sa.ColumnElement[bool]
) -> Iterator[str]:
    """Yield each non-empty value of `column` where `condition` holds, by one index seek each.

    DISTINCT would read the whole index.
    """
    value: str | None = ""
    while value := connection.scalar(
        sa.select(column).where(column > value, condition).order_by(column).limit(1)
    ):
        yield value
