"""User roles, destination checks, loaded settings, monitoring, and the worklist's indexes."""

import sqlalchemy as sa
from alembic import op

from breastcad_node.jobs.text import normalize_search_text

revision = "0004"
down_revision = "0003"

_ROW_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_TIMESTAMP = sa.DateTime(timezone=True)
_BATCH_SIZE = 10_000
_IS_EXAM = sa.text("outcome IN ('analyzed', 'failed')")
_WORKLIST_INDEXES = (
    ("exam_score", "id"),
    ("exam_band", "exam_score", "id"),
    ("exam_side", "id"),
    ("study_date", "id"),
    ("scanner", "id"),
    ("search_text",),
)
_EXAM_INDEXES = (("scanner",), ("scanner", "bundle"), ("scanner", "software_version"))


def upgrade() -> None:
    # Until now every user could do everything.
    op.add_column("users", sa.Column("role", sa.Text(), nullable=False, server_default="admin"))
    op.create_index("audit_by_study_uid_id", "audit", ["study_uid", "id"])
    op.create_index("audit_by_act_id", "audit", ["act", "id"])
    op.create_table(
        "destination_checks",
        sa.Column("destination", sa.Text()),
        sa.Column("checked_at", _TIMESTAMP, nullable=False),
        sa.Column("error", sa.Text()),
        sa.PrimaryKeyConstraint("destination", name="destination_checks_pk"),
    )
    op.create_table(
        "loaded_settings",
        sa.Column("process", sa.Text()),
        sa.Column("loaded_at", _TIMESTAMP, nullable=False),
        sa.Column("bundle", sa.Text()),
        sa.Column("operating_point", sa.Text(), nullable=False),
        sa.Column("digests", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("process", name="loaded_settings_pk"),
    )
    op.create_table(
        "scanner_baselines",
        sa.Column("scanner", sa.Text()),
        sa.Column("first_job_id", _ROW_ID, nullable=False),
        sa.PrimaryKeyConstraint("scanner", name="scanner_baselines_pk"),
    )
    op.create_table(
        "study_outcomes",
        sa.Column("study_id", _ROW_ID, autoincrement=False),
        sa.Column("is_malignant", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("study_id", name="study_outcomes_pk"),
        sa.ForeignKeyConstraint(
            ["study_id"], ["studies.id"], name="study_outcomes_study_id_fk", ondelete="CASCADE"
        ),
    )
    _recompute_search_text(op.get_bind())
    for columns in _WORKLIST_INDEXES:
        op.create_index(f"jobs_by_{'_'.join(columns)}", "jobs", list(columns))
    for columns in _EXAM_INDEXES:
        op.create_index(
            f"exams_by_{'_'.join(columns)}",
            "jobs",
            [*columns, "id"],
            sqlite_where=_IS_EXAM,
            postgresql_where=_IS_EXAM,
        )


def _recompute_search_text(connection: sa.Connection) -> None:
    """`search_text` is derived data, which must match the normalization of the running code."""
    select = sa.text(
        "SELECT id, patient_id || ' ' || patient_name || ' ' || accession_number AS words"
        " FROM jobs WHERE id > :last_id ORDER BY id LIMIT :batch_size"
    ).bindparams(batch_size=_BATCH_SIZE)
    update = sa.text("UPDATE jobs SET search_text = :search_text WHERE id = :id")
    last_id = 0
    while rows := connection.execute(select, {"last_id": last_id}).all():
        values = [{"id": row.id, "search_text": normalize_search_text(row.words)} for row in rows]
        connection.execute(update, values)
        last_id = rows[-1].id
