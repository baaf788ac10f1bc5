"""A job table and spool that release 0.1.0 wrote from simulated images.

Job 1 is done, job 2 has four undelivered results for the destination `pacs`, and job 3 is queued
behind a pause. There is one user, with a token, and there are four audit entries.
"""

import sqlite3
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path
from shutil import copytree

import psycopg

from tests.support.environment import ROOT

FIXTURE_DIRECTORY = ROOT / "tests" / "node" / "jobs" / "release_0_1_0"
USER_NAME, PASSWORD = "radiographer", "fixture-password"
TOKENS = {
    "sqlite": "jhOzOBGhnNGhITxa7tFy8c5ad5z9qhwp_tKqC0tpIHQ",
    "postgres": "AMbFHIqPTxqlGyIxYDaGPnbKDom5BEVZLF2TcAfjFTw",
}


def restore_release_data(data_directory, database_url, *, extra_sql=""):
    """Restore the spool and the unmigrated database, and return the user's token.

    `database_url` is an empty Postgres database, or None for SQLite. `extra_sql` runs afterwards.
    """
    kind = "postgres" if database_url else "sqlite"
    archive_path = FIXTURE_DIRECTORY / "spool.tar.xz"
    with tarfile.open(archive_path) as archive, tempfile.TemporaryDirectory() as scratch:
        archive.extractall(scratch)
        copytree(Path(scratch, kind), data_directory, dirs_exist_ok=True)
    dump = (FIXTURE_DIRECTORY / f"{kind}.sql").read_text()
    if database_url:
        with psycopg.connect(database_url, autocommit=True) as connection:
            connection.execute(f"{dump} SET search_path = public; {extra_sql}")
    else:
        with closing(sqlite3.connect(data_directory / "jobs.sqlite")) as connection:
            connection.executescript(dump + extra_sql)
    return TOKENS[kind]
