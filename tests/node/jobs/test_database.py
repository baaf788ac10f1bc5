"""The node sets the database behavior that it depends on."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from breastcad_node.jobs import database as database_module
from breastcad_node.jobs.database import Database, DatabaseError
from breastcad_node.jobs.schema import jobs
from breastcad_node.settings import Settings
from tests.support.job_table import JobTable
from tests.support.listener import on_sqlite


def open_database(url):
    return closing(Database.open(Settings(database_url=url)))


def read_setting(database, name):
    with database.read() as connection:
        return connection.exec_driver_sql(f"SHOW {name}").scalar_one()


@pytest.mark.parametrize(("default", "expected"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_commits_are_synchronous_whatever_the_default(postgres, default, expected):
    url = postgres.create_empty_database("commit_defaults")
    postgres.execute(f"ALTER DATABASE commit_defaults SET synchronous_commit = {default}")
    with open_database(url) as database:
        assert read_setting(database, "synchronous_commit") == expected


def test_concurrent_stores_succeed_whatever_the_defaults(postgres):
    url = postgres.create_empty_database("session_defaults")
    for setting in ("default_transaction_isolation = 'repeatable read'", "DateStyle = 'German'"):
        postgres.execute(f"ALTER DATABASE session_defaults SET {setting}")
    with open_database(url) as database, ThreadPoolExecutor(10) as executor:
        table = JobTable(database)
        [job_id] = set(executor.map(lambda _: table.receive(), range(20)))
        assert (table.get_job(job_id).images, table.get_job(job_id).created_at) == (20, table.now)


@pytest.mark.parametrize("encoding", ["UTF8", "SQL_ASCII"])
def test_any_name_is_stored(postgres, encoding):
    url = postgres.create_empty_database(encoding.lower(), encoding=encoding)
    with open_database(url) as database:
        table = JobTable(database)
        table.receive(patient_name="Wałęsa^山田")
        table.commit_outcome(claim := table.enqueue_complete(0) and table.claim())
        assert table.get_job(claim.job_id).patient_name == "Wałęsa^山田"


def test_an_encoding_that_lacks_characters_is_refused_at_the_start(postgres):
    url = postgres.create_empty_database("latin1", encoding="LATIN1")
    with pytest.raises(DatabaseError, match=r"encoding is LATIN1.*ENCODING 'UTF8'"):
        open_database(url)


def test_a_server_without_fsync_is_named_in_the_log(postgres, caplog):
    with open_database(postgres.create_empty_database("one_test")):
        assert "fsync = off" in caplog.text


def test_the_url_overrides_the_default_timeouts(postgres):
    url = postgres.create_empty_database("one_test")
    with open_database(f"{url}?connect_timeout=60") as database, database.read() as connection:
        parameters = connection.connection.driver_connection.info.get_parameters()
    assert (parameters["connect_timeout"], parameters["keepalives_idle"]) == ("60", "10")


def test_a_table_lock_gives_an_error_and_not_a_hang(postgres, monkeypatch):
    monkeypatch.setattr(database_module, "LOCK_TIMEOUT_SECONDS", 0.1)
    url = postgres.create_empty_database("one_test")
    with open_database(url) as database, database.write() as connection:
        connection.exec_driver_sql("LOCK TABLE jobs")
        with pytest.raises(DatabaseError, match="lock timeout"), database.read() as other:
            other.execute(sa.select(jobs))


@on_sqlite
def test_no_write_overlaps_the_checkpoint_that_follows_a_commit(database, monkeypatch):
    """SQLite's own lock is free by then. Each `Database` stands for a process."""
    monkeypatch.setattr(database_module, "LOCK_TIMEOUT_SECONDS", 0.1)
    has_committed, proceed = threading.Event(), threading.Event()
    commit = database.engine.dialect.do_commit

    def commit_and_pause(connection):
        commit(connection)
        has_committed.set()
        proceed.wait(60)

    def write_nothing(target):
        with target.write():
            pass

    monkeypatch.setattr(database.engine.dialect, "do_commit", commit_and_pause)
    with closing(Database(database.engine.url)) as other, ThreadPoolExecutor() as executor:
        writing = executor.submit(write_nothing, database)
        assert has_committed.wait(60)
        try:
            with pytest.raises(DatabaseError, match="locked"):
                write_nothing(other)
        finally:
            proceed.set()
        writing.result()
        write_nothing(other)


@on_sqlite
def test_a_deleted_or_replaced_file_accepts_no_writes(table, spool):
    (path := spool.root / "jobs.sqlite").unlink()
    with pytest.raises(DatabaseError, match="No such file"):
        table.receive()
    assert not path.exists()
    path.touch()
    with pytest.raises(DatabaseError, match="replaced"):
        table.receive()
