"""The Compose stack's upgrade script, from the system's Postgres to Postgres 18."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

from breastcad_node.jobs.database import Database
from breastcad_node.jobs.queries import list_jobs
from breastcad_node.settings import Settings
from tests.support.environment import ROOT, find_free_port, find_program, wait_until
from tests.support.job_table import JobTable

# Postgres refuses to run as root.
SERVER_USER = "postgres" if os.geteuid() == 0 else None
PASSWORD = "secret"


@pytest.fixture
def old_bin():
    directories = sorted(Path("/usr/lib/postgresql").glob("1[5-7]/bin"))
    return Path(find_program("pg_ctl", *directories)).parent


@pytest.fixture
def new_bin():
    directories = ("/usr/lib/postgresql/18/bin", "/opt/postgresql-18/bin")
    return Path(find_program("pg_ctl", *directories)).parent


@pytest.fixture
def directory():
    with tempfile.TemporaryDirectory() as name:
        shutil.copy(ROOT / "deploy" / "compose" / "postgres" / "upgrade.sh", name)
        Path(name, "password").write_text(PASSWORD)
        if SERVER_USER:
            for path in (name, *Path(name).iterdir()):
                shutil.chown(path, SERVER_USER)
        yield Path(name)


@pytest.fixture
def run_upgrade(directory, old_bin, new_bin):
    def run(old_bin=old_bin):
        environment = {
            "PATH": f"{new_bin}:/usr/bin:/bin",
            "PGDATA": str(directory / "18" / "docker"),
            "POSTGRES_USER": "breastcad",
        }
        command = ["bash", "upgrade.sh", old_bin, directory / "old"]
        return subprocess.run(command, cwd=directory, env=environment, user=SERVER_USER).returncode

    return run


@contextmanager
def run_server(bin_directory, data_directory):
    """Yield the server's URL without a database name. The server is stopped as in a crash."""
    port = find_free_port()
    url = f"postgresql://breastcad:{PASSWORD}@127.0.0.1:{port}"

    def is_ready():
        assert process.poll() is None
        with suppress(psycopg.OperationalError), psycopg.connect(f"{url}/postgres"):
            return True

    options = ["-D", data_directory, "-p", str(port), "-h", "127.0.0.1", "-k", ""]
    command = [bin_directory / "postgres", *options]
    with subprocess.Popen(command, cwd=data_directory.parent, user=SERVER_USER) as process:
        try:
            wait_until(is_ready)
            yield url
        finally:
            process.send_signal(signal.SIGQUIT)


def add_job(server_url, study_uid):
    """Add a job through the node's own code, and return every job."""
    with closing(Database.open(Settings(database_url=f"{server_url}/breastcad"))) as database:
        JobTable(database).receive(study_uid)
        return list_jobs(database)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_jobs_and_password_survive_a_failed_and_a_repeated_upgrade(
    directory, old_bin, new_bin, run_upgrade
):
    old_data, new_data = directory / "old", directory / "18" / "docker"
    options = ["-U", "breastcad", "--pwfile=password", "--auth=scram-sha-256", "--no-sync"]
    command = [old_bin / "initdb", *options, "--encoding=UTF8", "--no-locale", old_data]
    subprocess.run(command, cwd=directory, user=SERVER_USER, check=True)
    with run_server(old_bin, old_data) as url:
        with psycopg.connect(f"{url}/postgres", autocommit=True) as connection:
            connection.execute("CREATE DATABASE breastcad")
        [old_job] = add_job(url, "1")
    old_files = read_files(old_data)

    assert run_upgrade(old_bin=directory / "absent") != 0
    assert not new_data.exists()
    assert run_upgrade() == 0
    assert (new_data / "PG_VERSION").read_text() == "18\n"
    assert read_files(old_data) == old_files
    with run_server(new_bin, new_data) as url:
        assert add_job(url, "2")[1:] == [old_job]
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            psycopg.connect(f"{url}/breastcad", password="wrong")

    assert run_upgrade() == 0
    with run_server(new_bin, new_data) as url:
        assert len(add_job(url, "3")) == 3


def test_new_installation_is_left_to_the_image(directory, run_upgrade):
    (directory / "old").mkdir()
    assert run_upgrade() == 0
    assert not (directory / "18").exists()
