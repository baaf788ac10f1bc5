"""A Postgres server for the tests, on a free loopback port and in a temporary directory."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from tests.support.environment import find_free_port, find_program, wait_until


class Postgres:
    def __init__(self, port):
        self.address = f"postgresql://tester@127.0.0.1:{port}"

    def execute(self, statement, *, database="postgres"):
        with psycopg.connect(f"{self.address}/{database}", autocommit=True) as connection:
            connection.execute(statement)

    def is_ready(self):
        with suppress(psycopg.OperationalError):
            self.execute("SELECT 1")
            return True
        return False

    @contextmanager
    def simulate_outage(self, url):
        """Drop every connection to the database at `url`, and refuse new ones inside the block."""
        name = str(url).rpartition("/")[2]
        self.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        sessions = f"pg_stat_activity WHERE datname = '{name}'"
        self.execute(f"SELECT pg_terminate_backend(pid, 30000) FROM {sessions}")
        try:
            yield
        finally:
            self.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")

    def create_empty_database(self, name, *, encoding="UTF8"):
        """Return the URL of a database without tables. An existing one is emptied and reused."""
        with suppress(psycopg.errors.DuplicateDatabase):
            self.execute(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
        self.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public", database=name)
        return f"{self.address}/{name}"


@contextmanager
def run_postgres():
    """Yield a running server. Postgres refuses to run as root, so root runs it as `postgres`."""
    search_path = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    initdb, server = find_program("initdb", *search_path), find_program("postgres", *search_path)
    with tempfile.TemporaryDirectory() as directory:
        options = {"cwd": directory, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:
            shutil.chown(directory, "postgres")
            options["user"] = "postgres"
        arguments = ["--username=tester", "--auth=trust", "--encoding=UTF8", "--no-locale"]
        subprocess.run([initdb, *arguments, "--no-sync", directory], check=True, **options)
        port = find_free_port()
        # A time zone other than UTC exposes any timestamp that is read or written without one.
        arguments = [f"--port={port}", "--fsync=off", "--timezone=Asia/Tokyo", "-h", "127.0.0.1"]
        with subprocess.Popen(
            [server, "-D", directory, *arguments, "-k", ""], **options
        ) as process:
            try:
                postgres = Postgres(port)
                wait_until(postgres.is_ready)
                yield postgres
            finally:
                process.send_signal(signal.SIGQUIT)  # immediate shutdown, without a checkpoint
