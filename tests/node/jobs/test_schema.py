import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import breastcad_node.admin.admin_tables  # noqa: F401
from breastcad_node.jobs.database import Database, DatabaseError
from breastcad_node.jobs.schema import deliveries, jobs, metadata
from breastcad_node.settings import Settings, SettingsError


def read_constraints(connection):
    """Return what Alembic's comparison omits: checks, and the conditions of partial indexes."""
    inspector = sa.inspect(connection)
    constraints = {}
    for name in metadata.tables:
        constraints |= {
            check["name"]: check["sqltext"] for check in inspector.get_check_constraints(name)
        }
        for index in inspector.get_indexes(name):
            constraints[index["name"]] = [*map(str, index.get("dialect_options", {}).values())]
    return constraints


def test_the_migrations_produce_the_schema(database):
    with database.write() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        migrated = read_constraints(connection)
        metadata.drop_all(connection)
        metadata.create_all(connection)
        assert migrated == read_constraints(connection)
    assert "running" in str(migrated["jobs_one_running"])


def test_migrating_again_keeps_the_jobs(table):
    job_id = table.receive()
    table.database.migrate()
    assert table.get_job(job_id).state == "receiving"


def test_a_table_from_a_later_version_is_refused(database):
    with database.write() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(DatabaseError, match="later breastcad"):
        database.migrate()


def test_the_constraints_refuse_invalid_rows(table):
    running = table.start_job().job_id
    waiting = table.receive()
    lease = {"due_at": table.now, "worker": "w", "bundle": "b"}
    table.commit_outcome(table.start_job("other"))
    invalid_rows = [
        (waiting, {"state": "lost"}),
        (waiting, {"state": "running", **lease}),
        (running, {"state": "queued"}),
        (running, {"due_at": None}),
        (running, {"bundle": None}),
        (running, {"state": "failed", "finished_at": table.now}),
        (running, {"state": "skipped", "reason": "why"}),
        (running, {"state": "done", "finished_at": table.now}),
        (running, {"study_id": 99}),
    ]
    statements = [
        jobs.update().where(jobs.c.id == job_id).values(row) for job_id, row in invalid_rows
    ]
    statements += [deliveries.update().values(due_at=None), deliveries.update().values(result_id=1)]
    for statement in statements:
        with pytest.raises(sa.exc.IntegrityError), table.database.write() as connection:
            connection.execute(statement)


def test_a_failed_transaction_leaves_nothing(table):
    job_id = table.receive()
    with pytest.raises(ZeroDivisionError), table.database.write() as connection:
        connection.execute(jobs.delete()).rowcount / 0
    assert table.get_job(job_id)


@pytest.mark.parametrize("url", ["not a url", "mysql://user:secret@127.0.0.1/x", "sqlite://"])
def test_an_unusable_url_is_named_without_its_password(url):
    with pytest.raises(SettingsError, match="database_url") as raised:
        Database.open(Settings(database_url=url))
    assert "secret" not in str(raised.value)
