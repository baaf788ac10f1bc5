from pathlib import Path

import pytest
import sqlalchemy as sa

from breastcad_node.admin import audit, erasure
from breastcad_node.admin.audit import AuditAction, AuditFilter
from breastcad_node.jobs.actions import ActionError, JobAction
from breastcad_node.jobs.worklist import JobFilter


def list_actions(job_table, **criteria):
    entries = audit.list_entries(job_table.database, AuditFilter(**criteria), limit=100)
    return [(entry.act, entry.job_id) for entry in reversed(entries)]


def read_database_files(database):
    """Return the bytes of SQLite's files, or of every table and index of a Postgres database."""
    if database.engine.name == "sqlite":
        path = Path(database.engine.url.database)
        return b"".join(file.read_bytes() for file in path.parent.glob(f"{path.name}*"))
    query = sa.text(
        "SELECT pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class"
        " WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'i')"
    )
    with database.read() as connection:
        connection.exec_driver_sql("CHECKPOINT")
        return b"".join(connection.scalars(query))


def test_views_are_deduplicated_refusals_are_marked_and_no_patient_is_named(job_table):
    admin = job_table.create_service()
    failed = job_table.finish_analysis(name="SAMPLE^Private")
    for name in ("OTHER", "SAMPLE^Private", "SAMPLE^Private"):
        job_table.add_study(name=name)
    for seconds in (0, 60, 600):
        job_table.advance_clock(seconds)
        admin.list_jobs(JobFilter(search="private"), limit=10)
    admin.get_job(failed)
    with pytest.raises(ActionError):
        admin.apply_action(JobAction.DELETE, 2)
    admin.apply_action(JobAction.DELETE, failed)

    entries = audit.list_entries(job_table.database, AuditFilter(user="tester"), limit=100)[::-1]
    assert [(entry.act, entry.study_uid, entry.detail) for entry in entries] == [
        *[("list jobs", None, "a search: 1, 3-4")] * 2,
        ("view job", "1.2.1", None),
        ("refused", "1.2.2", "delete: job 2 cannot be deleted: its state is receiving"),
        ("delete", "1.2.1", None),
    ]
    assert list_actions(job_table, without_looks=True, before=entries[-1].id) == [("refused", 2)]


def test_the_trail_of_a_job_covers_its_whole_study_even_after_deletion(job_table):
    admin = job_table.create_service()
    admin.export_jobs(JobFilter())
    job_table.advance_clock(1)
    for study_uid in ("1.2.1", "1.2.1", "1.2.2"):
        job_table.commit_outcome(job_table.start_job(study_uid))
        job_table.deliver()
    for job_id in (1, 2, 3):
        admin.get_job(job_id)
    admin.export_jobs(JobFilter())
    admin.apply_action(JobAction.DELETE, 2)
    expected = [("view job", 1), ("view job", 2), ("export", None), ("delete", 2)]
    assert list_actions(job_table, job=1) == list_actions(job_table, study="1.2.1") == expected
    assert list_actions(job_table, act=AuditAction.DELETE) == [("delete", 2)]
    assert list_actions(job_table, job=99) == []


def test_deletion_removes_the_patient_from_the_database_files(job_table):
    job_table.finish_analysis(name="KEPT^Patient")
    job_id = job_table.finish_analysis(patient_id="ERASED-17", name="ERASED^Patient")
    assert b"ERASED^Patient" in read_database_files(job_table.database)
    result = job_table.create_service().apply_action(JobAction.DELETE, job_id)
    assert result.message == "The images, results and patient of job 2 were deleted."
    content = read_database_files(job_table.database).upper()
    assert b"ERASED" not in content
    assert b"KEPT^PATIENT" in content


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_large_postgres_table_is_not_rewritten_and_the_admin_is_told(job_table, monkeypatch):
    monkeypatch.setattr(erasure, "MAX_REWRITE_BYTES", 0)
    result = job_table.create_service().apply_action(JobAction.DELETE, job_table.finish_analysis())
    assert "VACUUM (FULL, ANALYZE) instances, jobs" in result.message
