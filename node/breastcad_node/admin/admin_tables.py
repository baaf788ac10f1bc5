"""The tables of users, the audit trail, health and monitoring, and the worklist's indexes."""

import sqlalchemy as sa
from sqlalchemy import Column, ForeignKey, Index, Table, Text

from breastcad_node.jobs.schema import RowId, UtcDateTime, jobs, metadata

users = Table(
    "users",
    metadata,
    Column("name", Text, primary_key=True),
    Column("password_hash", Text, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    Column("role", Text, nullable=False, server_default="admin"),
)

# The SHA-256 digest of a session secret, or of an API token, whose `expires_at` is null.
credentials = Table(
    "credentials",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("user_name", Text, ForeignKey("users.name", ondelete="CASCADE"), nullable=False),
    Column("expires_at", UtcDateTime),
)

# No foreign keys: entries outlive the users and jobs that they refer to.
audit_entries = Table(
    "audit",
    metadata,
    Column("id", RowId, primary_key=True),
    Column("at", UtcDateTime, nullable=False),
    Column("user_name", Text, nullable=False),
    Column("origin", Text, nullable=False),
    Column("act", Text, nullable=False),
    Column("job_id", RowId),
    Column("study_uid", Text),
    Column("detail", Text),
    Index(None, "at"),
    Index(None, "job_id", "id"),
    Index(None, "user_name", "id"),
    Index(None, "study_uid", "id"),
    Index(None, "act", "id"),
    sqlite_autoincrement=True,
)

# The latest connection check of each destination. `error` is null if it succeeded.
destination_checks = Table(
    "destination_checks",
    metadata,
    Column("destination", Text, primary_key=True),
    Column("checked_at", UtcDateTime, nullable=False),
    Column("error", Text),
)

# What each process loaded when it started. `process` is its name in `processes`.
loaded_settings = Table(
    "loaded_settings",
    metadata,
    Column("process", Text, primary_key=True),
    Column("loaded_at", UtcDateTime, nullable=False),
    Column("bundle", Text),
    Column("operating_point", Text, nullable=False),
    Column("digests", sa.JSON, nullable=False),
)

# Where an admin restarted a scanner's baseline. Without a row it starts at the first exam.
scanner_baselines = Table(
    "scanner_baselines",
    metadata,
    Column("scanner", Text, primary_key=True),
    Column("first_job_id", RowId, nullable=False),
)

study_outcomes = Table(
    "study_outcomes",
    metadata,
    Column(
        "study_id",
        RowId,
        ForeignKey("studies.id", ondelete="CASCADE"),
        primary_key=True,
        autoincrement=False,
    ),
    Column("is_malignant", sa.Boolean, nullable=False),
)

# A job whose analysis was attempted. SQLite uses a partial index only for literal values.
IS_EXAM: sa.ColumnElement[bool] = jobs.c.outcome.in_(
    [sa.literal_column("'analyzed'"), sa.literal_column("'failed'")]
)

for _columns in (
    ("exam_score", "id"),
    ("exam_band", "exam_score", "id"),
    ("exam_side", "id"),
    ("study_date", "id"),
    ("scanner", "id"),
    ("search_text",),  # A search scans this index, which is far smaller than the table.
):
    Index(None, *jobs.c[_columns])

for _columns in (("scanner",), ("scanner", "bundle"), ("scanner", "software_version")):
    Index(
        f"exams_by_{'_'.join(_columns)}",
        *jobs.c[*_columns, "id"],
        sqlite_where=IS_EXAM,
        postgresql_where=IS_EXAM,
    )
