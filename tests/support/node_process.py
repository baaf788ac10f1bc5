"""A node in its own process, observed through its job table."""

import json
import signal
import subprocess
import sys
from dataclasses import asdict

import httpx

from breastcad_node.jobs import queries
from breastcad_node.jobs.database import Database, resolve_database_url
from breastcad_node.jobs.states import TERMINAL_STATES
from breastcad_node.settings import load_settings
from tests.support import scanner
from tests.support.environment import BREASTCAD, ROOT, find_free_port, wait_until

STUB_COMMAND = (sys.executable, "-m", "tests.support.stub_analyzer")
SERVE_COMMAND = (BREASTCAD, "serve", "--config")


class NodeProcess:
    """A context manager that starts the process, and kills it on exit.

    `settings` are further lines of TOML. Nodes may share a `data_directory` and a database.
    """

    def __init__(
        self,
        directory,
        destinations,
        *,
        command=STUB_COMMAND,
        database_url=None,
        quiet_seconds=0,
        roles=(),
        data_directory=None,
        settings=(),
    ):
        self.port, web_port = find_free_port(), find_free_port()
        directory.mkdir(parents=True, exist_ok=True)
        self.config, self.log = directory / "node.toml", directory / "node.log"
        self.data = data_directory or directory / "data"
        self.web = httpx.Client(
            base_url=f"http://127.0.0.1:{web_port}", trust_env=False, timeout=60
        )
        self.command = [
            *command,
            self.config,
            *(word for role in roles for word in ("--role", role)),
        ]
        lines = [
            f"data_dir = '{self.data}'",
            f"listener.port = {self.port}",
            f"web.port = {web_port}",
        ]
        lines += [f"database_url = '{database_url}'"] if database_url else []
        lines += [f"listener.quiet_seconds = {quiet_seconds}"] if quiet_seconds is not None else []
        lines += settings
        for destination in destinations:
            values = destination.model_dump(mode="json", exclude_defaults=True)
            values |= {f"tls.{key}": path for key, path in values.pop("tls", {}).items()}
            lines += ["[[destinations]]", *(f"{k} = {json.dumps(v)}" for k, v in values.items())]
        self.config.write_text("\n".join(lines))
        self.settings = load_settings(self.config)
        self.database = Database(resolve_database_url(self.settings))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)
        self.web.close()
        self.database.close()

    def launch(self):
        with self.log.open("ab") as log:
            self._log_offset = log.tell()
            self.process = subprocess.Popen(self.command, cwd=ROOT, stderr=log)

    def start(self):
        self.launch()
        try:
            wait_until(self._check_started, timeout_seconds=200)
        except BaseException:
            self.stop(signal.SIGKILL)
            raise

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        return self.process.wait(60)

    def is_ready(self):
        return b"INFO ready" in self.log.read_bytes()[self._log_offset :]

    def push(self, datasets):
        scanner.push(self.port, datasets)

    def list_jobs(self, datasets):
        """Return the jobs of the datasets' study, oldest first."""
        summaries = queries.list_jobs(self.database, limit=100)[::-1]
        return [
            asdict(j) for j in summaries if j.study_instance_uid == datasets[0].StudyInstanceUID
        ]

    def get_job(self, job):
        return asdict(queries.get_job_detail(self.database, job["id"]))

    def wait_until_finished(self, datasets):
        """Wait until a study's jobs have all ended, and return them."""

        def list_finished_jobs():
            jobs = self.list_jobs(datasets)
            return all(job["state"] in TERMINAL_STATES for job in jobs) and jobs

        return wait_until(list_finished_jobs, timeout_seconds=200)

    def _check_started(self):
        assert self.process.poll() is None, self.log.read_text()
        return self.is_ready()
