"""Create the job table."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
MOMENT = sa.DateTime(timezone=True)
ENDED = "'done', 'skipped', 'failed', 'cancelled'"
KNOWN_STATE = f"state IN ('receiving', 'queued', 'running', 'delivering', {ENDED})"


def upgrade() -> None:
    op.create_table(
        "studies",
        sa.Column("id", ID, nullable=False),
        sa.Column("uid", sa.Text(), nullable=False),
        sa.Column("patient_id", sa.Text(), nullable=False),
        sa.Column("patient_name", sa.Text(), nullable=False),
        sa.Column("accession_number", sa.Text(), nullable=False),
        sa.Column("study_date", sa.Text(), nullable=False),
        sa.Column("search_text", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="studies_pk"),
        sa.UniqueConstraint("uid", name="studies_uid_unique"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", ID, nullable=False),
        sa.Column("study_id", ID, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("modality", sa.Text(), nullable=False),
        sa.Column("sender", sa.Text(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("forced", sa.Boolean(), nullable=False),
        sa.Column("cut_short", sa.Boolean(), nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("received_at", MOMENT, nullable=False),
        sa.Column("quiet_since", MOMENT, nullable=False),
        sa.Column("due_at", MOMENT, nullable=True),
        sa.Column("finished_at", MOMENT, nullable=True),
        sa.Column("removed_at", MOMENT, nullable=True),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("crashes", sa.Integer(), nullable=False),
        sa.Column("stalls", sa.Integer(), nullable=False),
        sa.Column("worker", sa.Text(), nullable=True),
        sa.Column("bundle", sa.Text(), nullable=True),
        sa.Column("outcome", sa.Text(), nullable=True),
        sa.Column("outcome_reason", sa.Text(), nullable=True),
        sa.Column("given_up", sa.Boolean(), nullable=False),
        sa.Column("cued", sa.Integer(), nullable=True),
        sa.Column("case_score", sa.Double(), nullable=True),
        sa.Column("folder", sa.Text(), nullable=True),
        sa.Column("stages", sa.JSON(), nullable=True),
        sa.CheckConstraint(
            "removed_at IS NULL OR finished_at IS NOT NULL", name="jobs_removed_once_ended"
        ),
        sa.CheckConstraint(
            f"(state IN ({ENDED})) = (finished_at IS NOT NULL)",
            name="jobs_finished_when_ended",
        ),
        sa.CheckConstraint(
            "outcome IN ('analyzed', 'skipped', 'failed')", name="jobs_known_outcome"
        ),
        sa.CheckConstraint(
            "state != 'running' OR (worker IS NOT NULL AND bundle IS NOT NULL)",
            name="jobs_run_by_a_worker",
        ),
        sa.CheckConstraint(
            KNOWN_STATE,
            name="jobs_known_state",
        ),
        sa.CheckConstraint(
            "state NOT IN ('delivering', 'done') OR coalesce(outcome, '') = 'analyzed'",
            name="jobs_done_means_analysed",
        ),
        sa.CheckConstraint(
            "state NOT IN ('queued', 'running') OR due_at IS NOT NULL",
            name="jobs_cannot_wait_for_ever",
        ),
        sa.CheckConstraint(
            "state NOT IN ('skipped', 'failed', 'cancelled') OR reason IS NOT NULL",
            name="jobs_ends_with_a_reason",
        ),
        sa.ForeignKeyConstraint(
            ["study_id"], ["studies.id"], name="jobs_study_id_fk", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="jobs_pk"),
        sqlite_autoincrement=True,
    )
    for columns in (
        ["study_id", "id"],
        ["state", "priority", "due_at", "id"],
        ["state", "id"],
        ["state", "finished_at"],
        ["removed_at", "finished_at"],
        ["sender", "id"],
        ["modality", "id"],
        ["created_at"],
    ):
        op.create_index(f"jobs_by_{'_'.join(columns)}", "jobs", columns)
    op.create_index(
        "jobs_one_running",
        "jobs",
        ["study_id"],
        unique=True,
        sqlite_where=sa.text("state = 'running'"),
        postgresql_where=sa.text("state = 'running'"),
    )
    op.create_index(
        "jobs_one_waiting",
        "jobs",
        ["study_id"],
        unique=True,
        sqlite_where=sa.text("state IN ('receiving', 'queued')"),
        postgresql_where=sa.text("state IN ('receiving', 'queued')"),
    )
    op.create_table(
        "events",
        sa.Column("id", ID, nullable=False),
        sa.Column("job_id", ID, nullable=False),
        sa.Column("at", MOMENT, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=True),
        sa.CheckConstraint(
            KNOWN_STATE,
            name="events_known_state",
        ),
        sa.ForeignKeyConstraint(
            ["job_id"], ["jobs.id"], name="events_job_id_fk", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="events_pk"),
    )
    op.create_index("events_by_job_id", "events", ["job_id"])
    op.create_table(
        "instances",
        sa.Column("id", ID, nullable=False),
        sa.Column("study_id", ID, nullable=False),
        sa.Column("job_id", ID, nullable=False),
        sa.Column("sop_instance_uid", sa.Text(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("arrival", sa.Text(), nullable=True),
        sa.Column("received_at", MOMENT, nullable=False),
        sa.ForeignKeyConstraint(
            ["job_id"], ["jobs.id"], name="instances_job_id_fk", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["study_id"], ["studies.id"], name="instances_study_id_fk", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="instances_pk"),
        sa.UniqueConstraint("path", name="instances_path_unique"),
    )
    op.create_index("instances_by_job_id", "instances", ["job_id"])
    op.create_index(
        "instances_by_study_id_sop_instance_uid",
        "instances",
        ["study_id", "sop_instance_uid"],
        unique=False,
    )
    op.create_table(
        "left_out",
        sa.Column("id", ID, nullable=False),
        sa.Column("job_id", ID, nullable=False),
        sa.Column("sop_instance_uid", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["job_id"], ["jobs.id"], name="left_out_job_id_fk", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="left_out_pk"),
    )
    op.create_index("left_out_by_job_id", "left_out", ["job_id"])
    op.create_table(
        "results",
        sa.Column("id", ID, nullable=False),
        sa.Column("job_id", ID, nullable=False),
        sa.Column("formats", sa.JSON(), nullable=False),
        sa.Column("sop_class_uid", sa.Text(), nullable=False),
        sa.Column("sop_instance_uid", sa.Text(), nullable=False),
        sa.Column("series_instance_uid", sa.Text(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["job_id"], ["jobs.id"], name="results_job_id_fk", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="results_pk"),
        sa.UniqueConstraint("sop_instance_uid", name="results_sop_instance_uid_unique"),
    )
    op.create_index("results_by_job_id", "results", ["job_id"])
    op.create_table(
        "transfers",
        sa.Column("job_id", ID, nullable=False),
        sa.Column("association", sa.Text(), nullable=False),
        sa.Column("expires_at", MOMENT, nullable=False),
        sa.ForeignKeyConstraint(
            ["job_id"], ["jobs.id"], name="transfers_job_id_fk", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("job_id", "association", name="transfers_pk"),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", ID, nullable=False),
        sa.Column("result_id", ID, nullable=False),
        sa.Column("destination", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("due_at", MOMENT, nullable=True),
        sa.Column("finished_at", MOMENT, nullable=True),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("refusals", sa.Integer(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=True),
        sa.CheckConstraint(
            "(state = 'pending') = (due_at IS NOT NULL)", name="deliveries_due_while_pending"
        ),
        sa.CheckConstraint(
            "(state = 'pending') = (finished_at IS NULL)", name="deliveries_finished_when_ended"
        ),
        sa.CheckConstraint(
            "state IN ('pending', 'delivered', 'refused', 'cancelled')",
            name="deliveries_known_state",
        ),
        sa.ForeignKeyConstraint(
            ["result_id"], ["results.id"], name="deliveries_result_id_fk", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="deliveries_pk"),
        sa.UniqueConstraint(
            "result_id", "destination", name="deliveries_result_id_destination_unique"
        ),
    )
    for moment in ("due_at", "finished_at"):
        columns = ["state", "destination", moment]
        op.create_index(f"deliveries_by_{'_'.join(columns)}", "deliveries", columns)
    op.create_table(
        "processes",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("started_at", MOMENT, nullable=False),
        sa.Column("seen_at", MOMENT, nullable=False),
        sa.Column("failing", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("name", "role", name="processes_pk"),
    )
    op.create_table(
        "pauses",
        sa.Column("id", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("since", MOMENT, nullable=False),
        sa.Column("admin", sa.Text(), nullable=False),
        sa.CheckConstraint("id = 1", name="pauses_at_most_one"),
        sa.PrimaryKeyConstraint("id", name="pauses_pk"),
    )
