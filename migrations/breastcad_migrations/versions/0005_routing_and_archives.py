"""The origin of jobs, storage commitment, pulled studies and the challenger's results."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_ROW_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_TIMESTAMP = sa.DateTime(timezone=True)
_INDEXES = (
    ("instances", "sop_instance_uid"),
    ("deliveries", "commitment_due_at"),
    ("challenger_results", "due_at"),
)


def upgrade() -> None:
    op.add_column("jobs", sa.Column("origin", sa.Text(), nullable=False, server_default="c-store"))
    op.add_column("jobs", _create_flag("reanalysis"))
    op.add_column("jobs", _create_flag("withheld"))
    op.add_column("deliveries", sa.Column("commitment_due_at", _TIMESTAMP))
    op.add_column("deliveries", sa.Column("commitment_uid", sa.Text()))
    op.add_column(
        "deliveries",
        sa.Column("commitment_failures", sa.Integer(), nullable=False, server_default="0"),
    )
    op.create_table(
        "commitment_requests",
        sa.Column("id", _ROW_ID),
        sa.Column("ae_title", sa.Text(), nullable=False),
        sa.Column("transaction_uid", sa.Text(), nullable=False),
        sa.Column("instances", sa.JSON(), nullable=False),
        sa.Column("created_at", _TIMESTAMP, nullable=False),
        sa.Column("due_at", _TIMESTAMP, nullable=False),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="commitment_requests_pk"),
    )
    op.create_table(
        "pulled_studies",
        sa.Column("study_uid", sa.Text()),
        _create_flag("is_complete"),
        sa.Column("move_expires_at", _TIMESTAMP),
        sa.PrimaryKeyConstraint("study_uid", name="pulled_studies_pk"),
    )
    op.create_table(
        "challenger_results",
        sa.Column("job_id", _ROW_ID, autoincrement=False),
        sa.Column("due_at", _TIMESTAMP),
        sa.Column("tries", sa.Integer(), nullable=False),
        *(sa.Column(name, sa.Text()) for name in ("bundle", "outcome", "reason")),
        sa.Column("partial", sa.Boolean()),
        sa.Column("lesion_count", sa.Integer()),
        sa.Column("exam_score", sa.Double()),
        *(sa.Column(name, sa.Text()) for name in ("exam_band", "exam_side", "density")),
        sa.PrimaryKeyConstraint("job_id", name="challenger_results_pk"),
        sa.ForeignKeyConstraint(
            ["job_id"], ["jobs.id"], name="challenger_results_job_id_fk", ondelete="CASCADE"
        ),
    )
    for table, column in _INDEXES:
        op.create_index(f"{table}_by_{column}", table, [column])


def _create_flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())
