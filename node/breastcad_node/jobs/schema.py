"""The tables, and the invariants that the database itself enforces."""

from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy import CheckConstraint, Column, ForeignKey, Index, Integer, Table, Text

from breastcad_node.jobs.states import DeliveryState, JobState, Priority
from breastcad_node.reporting.outcome import Status


class UtcDateTime(sa.TypeDecorator[datetime]):
    """A UTC timestamp. SQLite stores no time zone, and Postgres returns the server's."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)


class SpoolPath(sa.TypeDecorator[Path]):
    """A path relative to the spool's root."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Path | None, dialect: sa.Dialect) -> str | None:
        return value.as_posix() if value else None

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Path | None:
        return Path(value) if value else None


RowId = sa.BigInteger().with_variant(Integer, "sqlite")

metadata = sa.MetaData(
    naming_convention={
        "pk": "%(table_name)s_pk",
        "fk": "%(table_name)s_%(column_0_name)s_fk",
        "uq": "%(table_name)s_%(column_0_N_name)s_unique",
        "ck": "%(table_name)s_%(constraint_name)s",
        "ix": "%(table_name)s_by_%(column_0_N_name)s",
    }
)


def _create_foreign_key(name: str, target: str) -> Column[int]:
    return Column(name, RowId, ForeignKey(target, ondelete="CASCADE"), nullable=False)


def _create_enum_check(column: str, values: type[StrEnum]) -> CheckConstraint:
    literals = ", ".join(f"'{value}'" for value in values)
    return CheckConstraint(f"{column} IN ({literals})", name=f"known_{column}")


def _create_flag(name: str) -> Column[bool]:
    return Column(name, sa.Boolean, nullable=False, server_default=sa.false())


def _create_text(name: str) -> Column[str]:
    return Column(name, Text, nullable=False, server_default="")


# A study's row is also the lock that orders changes to its jobs.
studies = Table(
    "studies",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("uid", Text, nullable=False, unique=True),
)

_IS_WAITING = sa.text("state IN ('receiving', 'queued')")
_IS_RUNNING = sa.text("state = 'running'")

jobs = Table(
    "jobs",
    metadata,
    Column("id", RowId, primary_key=True),
    _create_foreign_key("study_id", "studies.id"),
    Column("state", Text, nullable=False),
    Column("reason", Text),
    Column("modality", Text, nullable=False),
    Column("sender", Text, nullable=False),
    Column("priority", Integer, nullable=False, default=Priority.CURRENT),
    # An admin requested this analysis, so the window, age limit and report limit do not apply.
    Column("forced", sa.Boolean, nullable=False, default=False),
    # No transfer of this job's CT slices has yet ended normally.
    Column("cut_short", sa.Boolean, nullable=False, default=False),
    # When the first object arrived and the last, and when the quiet period last began.
    Column("created_at", UtcDateTime, nullable=False),
    Column("received_at", UtcDateTime, nullable=False),
    Column("quiet_since", UtcDateTime, nullable=False),
    # The end of the quiet period, the earliest time for a claim, or the end of the lease.
    Column("due_at", UtcDateTime),
    Column("finished_at", UtcDateTime),
    # When the job's images and results were deleted, by retention or by an admin.
    Column("removed_at", UtcDateTime),
    # Each claim increments `tries`, which is also the lease's fencing token.
    Column("tries", Integer, nullable=False, default=0),
    Column("crashes", Integer, nullable=False, default=0),
    Column("stalls", Integer, nullable=False, default=0),
    Column("worker", Text),
    Column("bundle", Text),
    # The analysis's status, independent of delivery. `given_up` means that it never finished.
    Column("outcome", Text),
    Column("outcome_reason", Text),
    Column("given_up", sa.Boolean, nullable=False, default=False),
    Column("cued", Integer),
    Column("case_score", sa.Double),
    Column("folder", SpoolPath),
    # The duration of each stage of the analysis in seconds, by name.
    Column("stages", sa.JSON(none_as_null=True)),
    # The identity that this job's images state. An earlier job of the study keeps its own.
    _create_text("patient_id"),
    _create_text("patient_name"),
    _create_text("accession_number"),
    _create_text("study_date"),
    _create_text("search_text"),
    _create_text("scanner"),
    _create_text("software_version"),
    # The report's summary, for the worklist.
    Column("headline", Text),
    Column("partial", sa.Boolean),
    Column("lesion_count", Integer),
    Column("exam_score", sa.Double),
    Column("exam_band", Text),
    Column("exam_side", Text),
    Column("density", Text),
    # The IDs in `instances` that the analysis was given, and its report's number in the study.
    Column("input_ids", sa.JSON(none_as_null=True)),
    Column("version", Integer),
    # The job may change the study's report, so earlier undelivered results wait for it.
    _create_flag("may_supersede"),
    Column("superseded_by", RowId),
    # `due_at` is the start of the batch window, which follows the wall clock.
    _create_flag("awaits_window"),
    Column("origin", Text, nullable=False, server_default="c-store"),
    # An admin requested a new report, even if an earlier job had the same inputs and status.
    _create_flag("reanalysis"),
    # Shadow mode or the routing rules kept the results from every destination.
    _create_flag("withheld"),
    _create_enum_check("state", JobState),
    _create_enum_check("outcome", Status),
    CheckConstraint(
        "state NOT IN ('skipped', 'failed', 'cancelled') OR reason IS NOT NULL",
        name="ends_with_a_reason",
    ),
    CheckConstraint(
        "(state IN ('done', 'skipped', 'failed', 'cancelled')) = (finished_at IS NOT NULL)",
        name="finished_when_ended",
    ),
    CheckConstraint(
        "state NOT IN ('queued', 'running') OR due_at IS NOT NULL", name="cannot_wait_for_ever"
    ),
    CheckConstraint(
        "state != 'running' OR (worker IS NOT NULL AND bundle IS NOT NULL)", name="run_by_a_worker"
    ),
    CheckConstraint(
        "state NOT IN ('delivering', 'done') OR coalesce(outcome, '') = 'analyzed'",
        name="done_means_analysed",
    ),
    CheckConstraint("removed_at IS NULL OR finished_at IS NOT NULL", name="removed_once_ended"),
    Index(
        "jobs_one_waiting",
        "study_id",
        unique=True,
        sqlite_where=_IS_WAITING,
        postgresql_where=_IS_WAITING,
    ),
    Index(
        "jobs_one_running",
        "study_id",
        unique=True,
        sqlite_where=_IS_RUNNING,
        postgresql_where=_IS_RUNNING,
    ),
    Index(None, "study_id", "id"),
    Index(None, "state", "priority", "due_at", "id"),
    Index(None, "state", "id"),
    Index(None, "state", "finished_at"),
    Index(None, "removed_at", "finished_at"),
    Index(None, "sender", "id"),
    Index(None, "modality", "id"),
    Index(None, "created_at"),
    sqlite_autoincrement=True,
)

events = Table(
    "events",
    metadata,
    Column("id", RowId, primary_key=True),
    _create_foreign_key("job_id", "jobs.id"),
    Column("at", UtcDateTime, nullable=False),
    Column("state", Text, nullable=False),
    Column("detail", Text),
    _create_enum_check("state", JobState),
    Index(None, "job_id"),
)

# One row for each version of a SOP instance received. A job's inputs are the latest versions that
# came with it or with an earlier job of its study, less those rejected or excluded. Retention
# keeps the rows, so that a study that is sent again a year later is still recognized.
instances = Table(
    "instances",
    metadata,
    Column("id", RowId, primary_key=True),
    _create_foreign_key("study_id", "studies.id"),
    _create_foreign_key("job_id", "jobs.id"),
    Column("sop_instance_uid", Text, nullable=False),
    Column("path", SpoolPath, nullable=False, unique=True),
    Column("arrival", Text),
    Column("received_at", UtcDateTime, nullable=False),
    # An `InstanceIdentity`. Retention erases it and sets `removed`.
    Column("identity", sa.JSON(none_as_null=True)),
    _create_flag("removed"),
    # Of the bytes as acknowledged. The two digests need decoding, and are computed on demand.
    Column("checksum", Text),
    Column("fingerprint", Text),
    Column("pixel_digest", Text),
    # The transfer that brought it. If that had brought the previous version too, they conflict,
    # and both are inputs.
    Column("transfer", Text),
    _create_flag("conflicting"),
    # The last job in which this instance came again, and the last transfer of an exact copy.
    Column("resent_job_id", RowId),
    Column("resent_transfer", Text),
    # From this job on it is not an input, by an admin's decision or a sender's correction.
    Column("excluded_job_id", RowId),
    Column("exclusion_reason", Text),
    Index(None, "study_id", "sop_instance_uid"),
    Index(None, "sop_instance_uid"),
    Index(None, "job_id"),
)

# A transfer that is still open, and the job that must wait for it.
transfers = Table(
    "transfers",
    metadata,
    _create_foreign_key("job_id", "jobs.id"),
    Column("association", Text, nullable=False),
    Column("expires_at", UtcDateTime, nullable=False),
    sa.PrimaryKeyConstraint("job_id", "association"),
)

skipped_instances = Table(
    "left_out",
    metadata,
    Column("id", RowId, primary_key=True),
    _create_foreign_key("job_id", "jobs.id"),
    Column("sop_instance_uid", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Index(None, "job_id"),
)

results = Table(
    "results",
    metadata,
    Column("id", RowId, primary_key=True),
    _create_foreign_key("job_id", "jobs.id"),
    Column("formats", sa.JSON, nullable=False),
    Column("sop_class_uid", Text, nullable=False),
    Column("sop_instance_uid", Text, nullable=False, unique=True),
    Column("series_instance_uid", Text, nullable=False),
    Column("path", SpoolPath, nullable=False),
    Index(None, "job_id"),
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("id", RowId, primary_key=True),
    _create_foreign_key("result_id", "results.id"),
    Column("destination", Text, nullable=False),
    Column("state", Text, nullable=False),
    # The next attempt, or the end of the lease of an attempt in progress.
    Column("due_at", UtcDateTime),
    Column("finished_at", UtcDateTime),
    Column("tries", Integer, nullable=False, default=0),
    Column("refusals", Integer, nullable=False, default=0),
    Column("detail", Text),
    # A sender has claimed it at least once, so the destination may hold the result.
    _create_flag("attempted"),
    # While storage commitment is awaited: when to ask next, and the last Transaction UID.
    Column("commitment_due_at", UtcDateTime),
    Column("commitment_uid", Text),
    Column("commitment_failures", Integer, nullable=False, server_default="0"),
    _create_enum_check("state", DeliveryState),
    CheckConstraint("(state = 'pending') = (due_at IS NOT NULL)", name="due_while_pending"),
    CheckConstraint("(state = 'pending') = (finished_at IS NULL)", name="finished_when_ended"),
    sa.UniqueConstraint("result_id", "destination"),
    Index(None, "state", "destination", "due_at"),
    Index(None, "state", "destination", "finished_at"),
    Index(None, "commitment_due_at"),
)

# The storage commitment requests of other systems that have not been answered yet.
commitment_requests = Table(
    "commitment_requests",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("ae_title", Text, nullable=False),
    Column("transaction_uid", Text, nullable=False),
    # Pairs of SOP Class UID and SOP Instance UID.
    Column("instances", sa.JSON, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    Column("due_at", UtcDateTime, nullable=False),
    Column("tries", Integer, nullable=False, default=0),
)

# The studies that `pull` has requested. Until `move_expires_at`, their C-STOREs are its doing.
pulled_studies = Table(
    "pulled_studies",
    metadata,
    Column("study_uid", Text, primary_key=True),
    _create_flag("is_complete"),
    Column("move_expires_at", UtcDateTime),
)

# The challenger bundle's result on a job's inputs. Its columns mean what they do in `jobs`.
challenger_results = Table(
    "challenger_results",
    metadata,
    _create_foreign_key("job_id", "jobs.id"),
    # The earliest time for a claim, or the end of the lease. NULL once there is an outcome.
    Column("due_at", UtcDateTime),
    Column("tries", Integer, nullable=False, default=0),
    Column("bundle", Text),
    Column("outcome", Text),
    Column("reason", Text),
    Column("partial", sa.Boolean),
    Column("lesion_count", Integer),
    Column("exam_score", sa.Double),
    Column("exam_band", Text),
    Column("exam_side", Text),
    Column("density", Text),
    sa.PrimaryKeyConstraint("job_id"),
    Index(None, "due_at"),
)

# The heartbeat of each role of each running process. `failing` names its failing tasks.
processes = Table(
    "processes",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text, primary_key=True),
    Column("host", Text, nullable=False),
    Column("started_at", UtcDateTime, nullable=False),
    Column("seen_at", UtcDateTime, nullable=False),
    Column("failing", sa.JSON, nullable=False),
)

# While this holds its one row, no job is claimed.
pauses = Table(
    "pauses",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("since", UtcDateTime, nullable=False),
    Column("admin", Text, nullable=False),
    CheckConstraint("id = 1", name="at_most_one"),
)
