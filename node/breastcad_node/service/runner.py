"""The node's process: any of the listener, worker, sender and web roles, on one job table."""

import logging
import os
import signal
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from breastcad.core.errors import BreastcadError
from breastcad_node.admin.destination_status import DestinationMonitor
from breastcad_node.admin.health import probe_storage
from breastcad_node.admin.loaded_settings import record_loaded_settings
from breastcad_node.analysis.process import LoadedAnalyzer, StoppedError
from breastcad_node.analysis.tasks import load_analyzer
from breastcad_node.jobs.clock import ClockStepDetector, correct_future_times
from breastcad_node.jobs.commitments import cancel_commitments
from breastcad_node.jobs.completion import enqueue_complete_studies, find_next_completion
from breastcad_node.jobs.database import LEASE_DURATION, Database, DatabaseError
from breastcad_node.jobs.heartbeat import delete_heartbeat, record_heartbeat
from breastcad_node.jobs.intake import restart_quiet_periods
from breastcad_node.jobs.outbox import count_pending_deliveries
from breastcad_node.jobs.queue import recover_stalled_jobs
from breastcad_node.jobs.states import ProcessRole
from breastcad_node.jobs.triage import reschedule_for_window
from breastcad_node.logs import configure_logging, describe_error
from breastcad_node.service.challenger import Challenger
from breastcad_node.service.scheduler import Scheduler
from breastcad_node.service.worker import Worker
from breastcad_node.settings import AnalysisSettings, Settings
from breastcad_node.storage.spool import Spool
from breastcad_node.transport.dimse.commitment import CommitmentRequestor, CommitmentResponder
from breastcad_node.transport.dimse.listener import Listener
from breastcad_node.transport.sender import Sender, abort_on_shutdown
lazy from breastcad_node.admin.accounts import warn_if_no_users
lazy from breastcad_node.web.app import create_app
lazy from breastcad_node.web.http_server import run_web_server

log = logging.getLogger(__name__)

ALL_ROLES = frozenset(ProcessRole)
# Tasks in one process trigger each other. Work from other processes is found by polling.
POLL_SECONDS = 0.25
HEARTBEAT_SECONDS = LEASE_DURATION.total_seconds() / 5

type BundleLoader = Callable[[AnalysisSettings], LoadedAnalyzer]


class StartupError(BreastcadError):
    """The node cannot use its data directory or one of its ports."""


def serve_until_signaled(
    settings: Settings,
    load: Callable[[], LoadedAnalyzer],
    roles: Collection[ProcessRole] = ALL_ROLES,
    load_challenger: BundleLoader = load_analyzer,
) -> None:
    """Configure this process's logging, umask and signals, and serve until SIGTERM or SIGINT."""
    configure_logging()
    os.umask(0o077)
    stopping = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        # In a thread, because a handler may interrupt `wait` while that holds the event's lock.
        signal.signal(signal_number, lambda *_: threading.Thread(target=stopping.set).start())
    run_node(settings, load, stopping, roles, load_challenger)


def run_node(
    settings: Settings,
    load: Callable[[], LoadedAnalyzer],
    stopping: threading.Event,
    roles: Collection[ProcessRole] = ALL_ROLES,
    load_challenger: BundleLoader = load_analyzer,
) -> None:
    """Serve in `roles` until `stopping` is set. Each loader is called in an analysis process."""
    with ExitStack() as stack, suppress(StoppedError):
        spool = Spool(settings.data_dir)
        with _translate_startup_errors(f"use the data directory {settings.data_dir}"):
            spool.create()
            database = Database.open(settings)
        stack.callback(database.close)
        node = _Node(settings, spool, database, Scheduler(), stack, stopping)
        # The worker starts first, so that no port opens on a node whose bundle is damaged.
        for role, start_role in (
            (ProcessRole.WORKER, partial(node.start_worker, load)),
            (ProcessRole.WORKER, partial(node.start_challenger, load_challenger)),
            (ProcessRole.SENDER, node.start_senders),
            (ProcessRole.SENDER, node.start_commitment_requests),
            (ProcessRole.LISTENER, node.start_listener),
            (ProcessRole.WEB, node.start_web_server),
        ):
            if role in roles:
                start_role()
        node.run_tasks(roles)


@dataclass(frozen=True)
class _Node:
    """Each `start_*` method adds its role's tasks to `scheduler` and its cleanup to `stack`."""

    settings: Settings
    spool: Spool
    database: Database
    scheduler: Scheduler
    stack: ExitStack
    stopping: threading.Event

    def start_listener(self) -> None:
        address = self.settings.listener
        on_idle = partial(self.scheduler.trigger_task, "completion")
        listener = Listener(self.settings, self.spool, self.database, on_idle=on_idle)
        reschedule_for_window(self.database, self.settings.schedule.window)
        with _translate_startup_errors(f"listen for DICOM on {address.host} port {address.port}"):
            listener.start()
        self.stack.callback(listener.stop)
        add_task = partial(self.scheduler.add_task, role=ProcessRole.LISTENER)
        enqueue_studies = partial(self._enqueue_complete_studies, ClockStepDetector(self.database))
        add_task("completion", enqueue_studies, interval_seconds=1)
        add_task("transfers", listener.renew_transfers, interval_seconds=HEARTBEAT_SECONDS)
        add_task("storage", partial(probe_storage, self.settings), interval_seconds=1)
        add_task("cleanup", self.spool.remove_abandoned_files, interval_seconds=3600)
        for peer in address.commitment_peers:
            responder = CommitmentResponder(
                peer, self.spool, self.database, ae_title=address.ae_title
            )
            abort_on_shutdown(self.stopping, responder.requestor.abort)
            name = f"commitment for {peer.ae_title}"
            add_task(name, responder.send_due_verdicts, interval_seconds=POLL_SECONDS)
        log.info("listening as %s on %s port %d", address.ae_title, address.host, address.port)

    def start_worker(self, load: Callable[[], LoadedAnalyzer]) -> None:
        worker = Worker(self.settings, self.spool, self.database, load=load, stopping=self.stopping)
        self.stack.callback(worker.close)
        log.info("loaded the bundle %s", bundle := worker.load_bundle())
        record_loaded_settings(self.database, self.settings, bundle)

        def drain_queue() -> None:
            with suppress(StoppedError):
                while worker.run_next_job():
                    for destination in self.settings.recipients:
                        self.scheduler.trigger_task(f"sender to {destination.name}")

        add_task = partial(self.scheduler.add_task, role=ProcessRole.WORKER)
        add_task("worker", drain_queue, interval_seconds=POLL_SECONDS)
        add_task("lease", worker.renew_lease, interval_seconds=HEARTBEAT_SECONDS)
        add_task("recovery", partial(recover_stalled_jobs, self.database), interval_seconds=1)
        if (days := self.settings.storage.retention_days) != "forever":
            seconds = min(max(days * 86_400 / 10, 1), 3600)
            add_task("retention", partial(worker.apply_retention, days), interval_seconds=seconds)

    def start_challenger(self, load: BundleLoader) -> None:
        analysis = self.settings.analysis
        if not analysis.challenger:
            return
        load_bundle = partial(load, analysis.model_copy(update={"bundle": analysis.challenger}))
        challenger = Challenger(
            analysis, self.spool, self.database, load=load_bundle, stopping=self.stopping
        )
        self.stack.callback(challenger.close)
        log.info("loaded the challenger %s", challenger.load_bundle())
        add_task = partial(self.scheduler.add_task, role=ProcessRole.WORKER)
        add_task("challenger", challenger.run_due_jobs, interval_seconds=1)
        add_task("challenger's lease", challenger.renew_lease, interval_seconds=HEARTBEAT_SECONDS)

    def start_senders(self) -> None:
        add_task = partial(self.scheduler.add_task, role=ProcessRole.SENDER)
        orphaned_counts = count_pending_deliveries(self.database)
        for destination in self.settings.recipients:
            orphaned_counts.pop(name := destination.name, None)
            sender = Sender(
                destination,
                self.spool,
                self.database,
                ae_title=self.settings.listener.ae_title,
                stopping=self.stopping,
            )
            monitor = DestinationMonitor(self.database, name, sender.check_connection)
            deliver: Callable[[], None] = partial(_deliver_and_check, sender, monitor)
            if self.settings.shadow_mode:
                deliver = monitor.check_if_due
            add_task(f"sender to {name}", deliver, interval_seconds=POLL_SECONDS)
            add_task(
                f"deliveries to {name}", sender.renew_leases, interval_seconds=HEARTBEAT_SECONDS
            )
        if self.settings.shadow_mode:
            log.warning("shadow mode is on, so results are kept here and sent nowhere")
        elif not self.settings.recipients:
            log.warning("no destination is set, so results are kept here and sent nowhere")
        for name, count in orphaned_counts.items():
            log.warning("%d results wait for %s, which is no longer a destination", count, name)

    def start_commitment_requests(self) -> None:
        committing = [each for each in self.settings.destinations if each.commitment]
        cancel_commitments(self.database, except_destinations=[each.name for each in committing])
        ae_title = self.settings.listener.ae_title
        add_task = partial(self.scheduler.add_task, role=ProcessRole.SENDER, interval_seconds=1)
        for destination in () if self.settings.shadow_mode else committing:
            client = CommitmentRequestor(destination, self.database, ae_title=ae_title)
            abort_on_shutdown(self.stopping, client.requestor.abort)
            add_task(f"commitment by {destination.name}", client.send_due_request)

    def start_web_server(self) -> None:
        web = self.settings.web
        app = create_app(self.settings, self.database, self.scheduler.list_failing_tasks)
        with _translate_startup_errors(f"serve the web on {web.host} port {web.port}"):
            self.stack.enter_context(run_web_server(web, app))
        log.info("dashboard at %s", web.url)
        warn_if_no_users(self.database)

    def run_tasks(self, roles: Collection[ProcessRole]) -> None:
        started_at = self.database.now()
        if ProcessRole.WORKER not in roles:
            record_loaded_settings(self.database, self.settings, bundle=None)

        def send_heartbeat() -> None:
            self.database.synchronize_clock()
            failing_tasks = {role: self.scheduler.list_failing_tasks(role) for role in roles}
            record_heartbeat(self.database, failing_tasks, started_at)
            correct_future_times(self.database)

        self.scheduler.add_task(
            "heartbeat", send_heartbeat, role=None, interval_seconds=HEARTBEAT_SECONDS
        )
        self.scheduler.start()
        log.info("ready as %s", ", ".join(role for role in ProcessRole if role in roles))
        try:
            # The timeout also lets Python run the handler of a signal that another thread received.
            while not self.stopping.wait(0.5):
                self.scheduler.correct_run_times()
            log.info("stopping")
        finally:
            self.stopping.set()
            self.scheduler.stop()
            with suppress(DatabaseError):
                delete_heartbeat(self.database)

    def _enqueue_complete_studies(self, clock: ClockStepDetector) -> None:
        database, quiet_seconds = self.database, self.settings.listener.quiet_seconds
        # Neither a step of the clock nor an outage, in which senders were refused, is quiet time.
        if clock.detect_step() or "completion" in self.scheduler.list_failing_tasks():
            restart_quiet_periods(database)
        if enqueue_complete_studies(database, self.settings.schedule, quiet_seconds=quiet_seconds):
            self.scheduler.trigger_task("worker")
        if due_at := find_next_completion(database, quiet_seconds=quiet_seconds):
            self.scheduler.trigger_task("completion", delay=due_at - database.now())


def _deliver_and_check(sender: Sender, monitor: DestinationMonitor) -> None:
    """One task does both, since they share the sender's transport."""
    sender.send_due_deliveries()
    monitor.check_if_due()


@contextmanager
def _translate_startup_errors(operation: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StartupError(f"cannot {operation}: {describe_error(error)}") from error
