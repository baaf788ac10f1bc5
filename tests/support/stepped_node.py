"""A node in the test's own process, whose ingest, worker and sender the test runs step by step."""

import threading
from contextlib import closing, nullcontext
from datetime import timedelta
from io import BytesIO
from unittest import mock

from breastcad_node.jobs import queries, queue
from breastcad_node.jobs.completion import enqueue_complete_studies
from breastcad_node.jobs.database import LEASE_DURATION
from breastcad_node.jobs.intake import restart_quiet_periods
from breastcad_node.jobs.outbox import MAX_RETRY_DELAY_SECONDS
from breastcad_node.service import worker as worker_module
from breastcad_node.settings import Settings
from breastcad_node.transport.ingest import Ingest
from breastcad_node.transport.sender import Sender
from tests.support import stub_analyzer


class InlineProcess:
    """An `AnalysisProcess` that runs tasks in the caller, which saves starting an interpreter."""

    def __init__(self, load, **_options):
        self._analyzer = load()

    def ensure_started(self):
        return self._analyzer.bundle

    def run_task(self, task, *, timeout_seconds):
        return task(self._analyzer)

    def close(self):
        pass


class SteppedNode:
    """Sends its results to `pacs`, a started `Pacs`. `settings` are further sections."""

    def __init__(
        self, spool, database, pacs, *, load=stub_analyzer.load_analyzer, inline=True, **settings
    ):
        self.spool, self.database, self.pacs = spool, database, pacs
        defaults = {"listener": {"quiet_seconds": 0}, "destinations": [pacs.build_destination()]}
        self.settings = Settings(data_dir=spool.root, **defaults | settings)
        self._stopping, self._clock_offset, clock = threading.Event(), timedelta(), database.now
        database.now = lambda: clock() + self._clock_offset
        self._ingest = Ingest(self.settings, spool, database)
        self._sender = Sender(
            self.settings.destinations[0], spool, database, ae_title="CAD", stopping=self._stopping
        )
        inline_patch = mock.patch.object(worker_module, "AnalysisProcess", InlineProcess)
        with inline_patch if inline else nullcontext():
            self.worker = worker_module.Worker(
                self.settings, spool, database, load=load, stopping=self._stopping
            )

    def close(self):
        self._stopping.set()
        self.worker.close()

    def advance_clock(self, seconds):
        self._clock_offset += timedelta(seconds=seconds)

    def receive(self, datasets):
        """Store `datasets` in one transfer."""
        transfer = self._ingest.open_transfer(sender="SCANNER", address="127.0.0.1")
        for dataset in datasets:
            dataset.save_as(stream := BytesIO(), enforce_file_format=True)
            with closing(transfer.open_object()) as incoming:
                incoming.write(stream.getvalue())
                incoming.commit()
        self._ingest.close_transfer(transfer, is_complete=True)

    def enqueue_complete(self):
        quiet_seconds = self.settings.listener.quiet_seconds
        return enqueue_complete_studies(
            self.database, self.settings.schedule, quiet_seconds=quiet_seconds
        )

    def run_jobs(self):
        """Run every job that is due, with its retries after crashes."""
        self.enqueue_complete()
        while self.worker.run_next_job():
            self.advance_clock(queue.RETRY_DELAY.total_seconds())

    def deliver(self, *, skip_delays=True):
        """Attempt each pending delivery once, and return what the PACS stored meanwhile."""
        self.advance_clock(MAX_RETRY_DELAY_SECONDS if skip_delays else 0)
        stored_count = len(self.pacs.stored)
        self._sender.send_due_deliveries()
        return self.pacs.stored[stored_count:]

    def deliver_to(self, name):
        """Attempt each pending delivery to the recipient `name` once."""
        self.advance_clock(MAX_RETRY_DELAY_SECONDS)
        recipient = next(each for each in self.settings.recipients if each.name == name)
        Sender(
            recipient, self.spool, self.database, ae_title="BREASTCAD", stopping=self._stopping
        ).send_due_deliveries()

    def process(self, datasets):
        """Receive, analyze and deliver, and return what the PACS stored meanwhile."""
        self.receive(datasets)
        self.run_jobs()
        return self.deliver()

    def restart(self):
        """Recover as after a kill: every lease expires."""
        self.advance_clock(LEASE_DURATION.total_seconds())
        restart_quiet_periods(self.database)
        queue.recover_stalled_jobs(self.database)

    def apply_retention(self):
        self.worker.apply_retention(0)
        assert not list(self.spool.root.glob("studies/*"))

    def list_jobs(self):
        """Return every job in full, oldest first."""
        summaries = reversed(queries.list_jobs(self.database, limit=1000))
        return [queries.get_job_detail(self.database, job.id) for job in summaries]

    def list_states(self):
        return [job.state for job in self.list_jobs()]
