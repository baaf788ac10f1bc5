"""The audit trail. Entries identify jobs and study UIDs, never a patient."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

import sqlalchemy as sa

from breastcad_node.admin.admin_tables import audit_entries
from breastcad_node.jobs.database import Database
from breastcad_node.jobs.schema import jobs, studies
from breastcad_node.jobs.text import sanitize_text

# Pages poll every few seconds, so identical views within this window share one entry.
VIEW_DEDUPLICATION_WINDOW = timedelta(minutes=10)


class AuditAction(StrEnum):
    LOG_IN = "log in"
    FAILED_LOGIN = "failed login"
    LOG_OUT = "log out"
    LIST = "list jobs"
    VIEW = "view job"
    VIEW_AUDIT = "view audit trail"
    EXPORT = "export"
    DOWNLOAD = "download"
    RETRY = "retry"
    REANALYZE = "reanalyze"
    STORE = "store"
    PULL = "pull"
    RESEND = "resend"
    ANALYZE_NOW = "analyse now"
    CANCEL = "cancel"
    EXCLUDE = "leave out"
    DELETE = "delete"
    PAUSE = "pause"
    RESUME = "resume"
    ECHO = "echo"
    SEND_NOW = "send now"
    RESET_BASELINE = "reset baseline"
    IMPORT_OUTCOMES = "import outcomes"
    REFUSED = "refused"
    ADD_USER = "add user"
    REMOVE_USER = "remove user"
    SET_PASSWORD = "set password"
    SET_ROLE = "set role"
    NEW_TOKEN = "new token"


VIEW_ACTIONS = (AuditAction.LIST, AuditAction.VIEW, AuditAction.VIEW_AUDIT)


@dataclass(frozen=True)
class Actor:
    """Who performs an action. `origin` is a client's IP address, or names a terminal's host."""

    name: str
    origin: str


@dataclass(frozen=True, kw_only=True)
class AuditEntry:
    id: int
    at: datetime
    user_name: str
    origin: str
    act: str
    job_id: int | None
    study_uid: str | None
    detail: str | None


@dataclass(frozen=True, kw_only=True)
class AuditFilter:
    """Criteria for `list_entries`. The field names are the API's query parameters.

    `job` (a job ID) and `study` (a Study Instance UID) both select the whole study: the entries of
    all its jobs, and every export since it arrived. `without_looks` excludes `VIEW_ACTIONS`.
    `before` is an entry ID, for paging.
    """

    user: str | None = None
    job: int | None = None
    study: str | None = None
    act: AuditAction | None = None
    without_looks: bool = False
    before: int | None = None


def record_action(
    database: Database,
    actor: Actor,
    action: AuditAction,
    *,
    job_id: int | None = None,
    detail: str | None = None,
) -> int | None:
    """Append an entry and return its ID, or None if it repeats a recent view."""
    row = {
        "user_name": sanitize_text(actor.name),
        "origin": sanitize_text(actor.origin),
        "act": action,
        "job_id": job_id,
        "detail": detail and sanitize_text(detail, max_length=len(detail)),
    }
    if action in VIEW_ACTIONS and count_recent_entries(database, row, VIEW_DEDUPLICATION_WINDOW):
        return None
    insert = audit_entries.insert().values(
        at=database.now(), study_uid=_select_study_uid(job_id), **row
    )
    with database.write() as connection:
        return connection.scalar(insert.returning(audit_entries.c.id))


def mark_refused(database: Database, entry_id: int, reason: str) -> None:
    """Turn the entry of an attempted action into a refusal, whose detail names the action."""
    detail = audit_entries.c.act + f": {sanitize_text(reason)}"
    update = audit_entries.update().values(act=AuditAction.REFUSED, detail=detail)
    with database.write() as connection:
        connection.execute(update.where(audit_entries.c.id == entry_id))


def count_recent_entries(
    database: Database, column_values: Mapping[str, object], window: timedelta
) -> int:
    """Count the entries of the last `window` whose columns equal `column_values`."""
    # OFFSET 0 stops the planner from flattening the subquery, so it uses the index on `at`.
    is_recent = audit_entries.c.at > database.now() - window
    recent = sa.select(audit_entries).where(is_recent).offset(0).subquery()
    conditions = (recent.c[name] == value for name, value in column_values.items())
    with database.read() as connection:
        return connection.execute(sa.select(sa.func.count()).where(*conditions)).scalar_one()


def list_entries(database: Database, audit_filter: AuditFilter, *, limit: int) -> list[AuditEntry]:
    """Return up to `limit` entries that match `audit_filter`, newest first."""
    query = sa.select(audit_entries).where(*_build_conditions(audit_filter))
    with database.read() as connection:
        rows = connection.execute(query.order_by(audit_entries.c.id.desc()).limit(limit))
        return [AuditEntry(**row) for row in rows.mappings()]


def _build_conditions(audit_filter: AuditFilter) -> Iterator[sa.ColumnElement[bool]]:
    if audit_filter.user:
        yield audit_entries.c.user_name == sanitize_text(audit_filter.user)
    if audit_filter.job:
        yield _concerns_study(_select_study_uid(audit_filter.job))
    if audit_filter.study:
        yield _concerns_study(sanitize_text(audit_filter.study.strip()))
    if audit_filter.act:
        yield audit_entries.c.act == audit_filter.act
    if audit_filter.without_looks:
        yield audit_entries.c.act.not_in(VIEW_ACTIONS)
    if audit_filter.before:
        yield audit_entries.c.id < audit_filter.before


def _concerns_study(study_uid: str | sa.ScalarSelect[str]) -> sa.ColumnElement[bool]:
    first_arrival = (
        sa.select(sa.func.min(jobs.c.created_at))
        .join_from(jobs, studies, jobs.c.study_id == studies.c.id)
        .where(studies.c.uid == study_uid)
        .scalar_subquery()
    )
    is_export = audit_entries.c.act == AuditAction.EXPORT
    return (audit_entries.c.study_uid == study_uid) | (
        is_export & (audit_entries.c.at >= first_arrival)
    )


def _select_study_uid(job_id: int | None) -> sa.ScalarSelect[str]:
    query = sa.select(studies.c.uid).join(jobs, jobs.c.study_id == studies.c.id)
    return query.where(jobs.c.id == job_id).correlate(None).scalar_subquery()
