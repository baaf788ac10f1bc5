"""Per-job identity, report summaries, instance checksums and superseded results."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_ROW_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_MOVED_COLUMNS = ("patient_id", "patient_name", "accession_number", "study_date", "search_text")
_FLAGS = {
    "jobs": ("may_supersede", "awaits_window"),
    "instances": ("removed", "conflicting"),
    "deliveries": ("attempted",),
}
_NULLABLE_COLUMNS: dict[str, dict[str, sa.types.TypeEngine]] = {
    "jobs": {
        **dict.fromkeys(("headline", "exam_band", "exam_side", "density"), sa.Text()),
        **dict.fromkeys(("lesion_count", "version"), sa.Integer()),
        "partial": sa.Boolean(),
        "exam_score": sa.Double(),
        "input_ids": sa.JSON(),
        "superseded_by": _ROW_ID,
    },
    "instances": {
        **dict.fromkeys(("checksum", "fingerprint", "pixel_digest"), sa.Text()),
        **dict.fromkeys(("transfer", "resent_transfer", "exclusion_reason"), sa.Text()),
        **dict.fromkeys(("resent_job_id", "excluded_job_id"), _ROW_ID),
        "identity": sa.JSON(),
    },
}
_MOVED = ", ".join(_MOVED_COLUMNS)
_REPORTED_JOBS = """
    FROM jobs AS other WHERE other.study_id = jobs.study_id
    AND EXISTS (SELECT 1 FROM results WHERE results.job_id = other.id)
"""
_SUPERSEDED_REASON = "'Superseded by job ' || CAST(superseded_by AS TEXT) || '.'"
_IS_OBSOLETE = "state = 'delivering' AND superseded_by IS NOT NULL"
_BACKFILLS = (
    f"UPDATE jobs SET ({_MOVED}) = (SELECT {_MOVED} FROM studies WHERE studies.id = jobs.study_id)",
    """UPDATE jobs SET may_supersede = true, awaits_window = (state = 'queued')
       WHERE state IN ('receiving', 'queued', 'running')""",
    "UPDATE jobs SET partial = (outcome_reason IS NOT NULL) WHERE outcome = 'analyzed'",
    f"""UPDATE jobs SET version = (SELECT count(*) {_REPORTED_JOBS} AND other.id <= jobs.id)
        WHERE id IN (SELECT job_id FROM results)""",
    # A report that was written after retention may only add to the earlier one.
    f"""UPDATE jobs
        SET superseded_by = (SELECT min(other.id) {_REPORTED_JOBS} AND other.id > jobs.id)
        WHERE outcome IS NOT NULL AND removed_at IS NULL""",
    """UPDATE instances SET removed = true
       WHERE job_id IN (SELECT id FROM jobs WHERE removed_at IS NOT NULL)""",
    "UPDATE deliveries SET attempted = true",
    # Release 0.1.0 would still have sent a superseded result.
    """UPDATE deliveries SET state = 'cancelled', due_at = NULL, finished_at = CURRENT_TIMESTAMP
       WHERE state = 'pending' AND result_id IN (
           SELECT results.id FROM results JOIN jobs ON jobs.id = results.job_id
           WHERE superseded_by IS NOT NULL)""",
    f"""INSERT INTO events (job_id, at, state, detail)
        SELECT id, CURRENT_TIMESTAMP, 'skipped', {_SUPERSEDED_REASON} FROM jobs
        WHERE {_IS_OBSOLETE}""",
    f"""UPDATE jobs SET state = 'skipped', reason = {_SUPERSEDED_REASON},
        finished_at = CURRENT_TIMESTAMP WHERE {_IS_OBSOLETE}""",
)


def upgrade() -> None:
    for name in (*_MOVED_COLUMNS, "scanner", "software_version"):
        op.add_column("jobs", sa.Column(name, sa.Text(), nullable=False, server_default=""))
    for table, names in _FLAGS.items():
        for name in names:
            flag: sa.Column[bool] = sa.Column(
                name, sa.Boolean(), nullable=False, server_default=sa.false()
            )
            op.add_column(table, flag)
    for table, types in _NULLABLE_COLUMNS.items():
        for name, column_type in types.items():
            op.add_column(table, sa.Column(name, column_type))
    for statement in _BACKFILLS:
        op.execute(statement)
    for name in _MOVED_COLUMNS:
        op.drop_column("studies", name)
