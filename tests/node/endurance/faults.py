"""A seeded run of kills and outages, after which nothing may be lost or duplicated.

    python -m tests.node.endurance.faults postgres|sqlite [FAULTS [STUDIES [SEED]]]
        [--real] [--roles ROLE ...]

On Postgres there are two listeners, four workers and two senders. On SQLite there is one of each.
`--roles` replaces that list, with one process for each role named.
Studies keep arriving during the faults, and scanners resend what was not acknowledged.
`--real` runs the default bundle on simulated four-view exams, in place of the stub.
"""

import argparse
import random
import signal
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle
from pathlib import Path

import psutil
import sqlalchemy as sa
from pydicom import dcmread, uid

from breastcad_node.jobs.database import LEASE_DURATION, LOCK_TIMEOUT_SECONDS
from breastcad_node.jobs.schema import instances, jobs, results
from breastcad_node.jobs.states import TERMINAL_STATES
from tests.peers.pacs import Pacs
from tests.peers.postgres import run_postgres
from tests.support import scanner, stub_analyzer
from tests.support.environment import wait_until
from tests.support.node_process import SERVE_COMMAND, STUB_COMMAND, NodeProcess
lazy from tests.support.dicom_studies import make_four_views

MULTI_HOST_ROLES = ["listener"] * 2 + ["worker"] * 4 + ["sender"] * 2
SINGLE_HOST_ROLES = ["listener", "worker", "sender"]


class Cluster:
    """The node's processes, their PACS, and the faults. Each fault lasts for its `with` block."""

    def __init__(self, directory, stack, *, roles, command, postgres, seed):
        self.random, self.postgres, self.stopping = random.Random(seed), postgres, threading.Event()
        self.url = postgres and postgres.create_empty_database("faults")
        self.pacs = Pacs(stub_analyzer.SOP_CLASSES.values()).start()
        stack.callback(self.pacs.stop)
        self.nodes, self.nodes_by_role = [], defaultdict(list)
        for index, role in enumerate(roles):
            node = NodeProcess(
                directory / f"{role}-{index}",
                [self.pacs.build_destination()],
                command=command,
                roles=[role],
                database_url=self.url,
                data_directory=directory / "data",
                quiet_seconds=None,
            )
            self.nodes.append(stack.enter_context(node))
            self.nodes_by_role[role].append(node)
        self.database = self.nodes[0].database

    def restart_dead_processes(self):
        """Act as a supervisor, and return whether every role has a process that is ready."""
        for node in self.nodes:
            if node.process.poll() is not None:
                node.launch()
        return all(any(n.is_ready() for n in nodes) for nodes in self.nodes_by_role.values())

    def send_exam(self, images):
        unacknowledged = list(images)
        direction = 1 if int(images[0].StudyInstanceUID[-1]) % 2 else -1
        for listener in cycle(self.nodes_by_role["listener"][::direction]):
            with scanner.open_association(listener.port, images) as link, suppress(RuntimeError):
                while unacknowledged and link.send_c_store(unacknowledged[0]).get("Status") == 0:
                    del unacknowledged[0]
            if not unacknowledged or self.stopping.wait(0.5):
                return

    def choose_node(self, role=None):
        nodes = self.nodes_by_role[role or self.random.choice(SINGLE_HOST_ROLES)]
        node = self.random.choice(nodes)
        return node if node.is_ready() else next(n for n in nodes if n.is_ready())

    @contextmanager
    def kill_process(self):
        self.choose_node().stop(signal.SIGKILL)
        yield

    @contextmanager
    def terminate_process(self):
        assert self.choose_node().stop() == 0
        yield

    @contextmanager
    def kill_analysis(self):
        for child in psutil.Process(self.choose_node("worker").process.pid).children():
            if "--multiprocessing-fork" in child.cmdline():
                child.kill()
        yield

    @contextmanager
    def freeze_process(self):
        process = self.choose_node().process
        process.send_signal(signal.SIGSTOP)
        yield
        time.sleep(LEASE_DURATION.total_seconds())
        process.send_signal(signal.SIGCONT)

    @contextmanager
    def fill_disk(self):
        ready = [psutil.Process(node.process.pid) for node in self.nodes if node.is_ready()]
        self._limit_file_size(ready, 0)
        yield
        self._limit_file_size(ready, psutil.RLIM_INFINITY)

    @contextmanager
    def stop_database(self):
        """SQLite cannot go down, but another program can hold its lock past the timeout."""
        with self.postgres.simulate_outage(self.url) if self.postgres else self.database.write():
            yield
            time.sleep(0 if self.postgres else LOCK_TIMEOUT_SECONDS)

    @contextmanager
    def stop_pacs(self):
        self.pacs.stop()
        yield
        self.pacs.start()

    @contextmanager
    def fill_pacs(self):
        self.pacs.get_status = lambda _: 0xA700
        yield
        self.pacs.get_status = lambda _: 0

    @staticmethod
    def _limit_file_size(processes, max_bytes):
        for parent in processes:
            for process in (parent, *parent.children()):
                with suppress(psutil.NoSuchProcess):
                    process.rlimit(psutil.RLIMIT_FSIZE, (max_bytes, psutil.RLIM_INFINITY))


_KILL = Cluster.kill_process
FAULTS = (
    *(_KILL, Cluster.stop_database, _KILL, Cluster.fill_disk, _KILL),
    *(Cluster.stop_pacs, Cluster.kill_analysis, Cluster.terminate_process, _KILL),
    *(Cluster.fill_pacs, _KILL, _KILL, Cluster.freeze_process),
    *[_KILL] * 7,
)


def run_faults(directory, *, postgres, fault_count, study_count, seed, roles=None, real=False):
    """Return counts of what happened. Raises AssertionError if anything was lost or duplicated."""
    exams = [_create_exam(real=real) for _ in range(study_count)]
    with ExitStack() as stack:
        cluster = Cluster(
            directory,
            stack,
            roles=roles or (MULTI_HOST_ROLES if postgres else SINGLE_HOST_ROLES),
            command=SERVE_COMMAND if real else STUB_COMMAND,
            postgres=postgres,
            seed=seed,
        )
        scanners = stack.enter_context(ThreadPoolExecutor(3))
        stack.callback(scanners.shutdown, cancel_futures=True)
        stack.callback(cluster.stopping.set)
        plan = [FAULTS[index % len(FAULTS)] for index in range(fault_count)]
        cluster.random.shuffle(plan)
        futures = []
        for index, fault in enumerate(plan):
            wait_until(cluster.restart_dead_processes, timeout_seconds=200)
            futures += [scanners.submit(cluster.send_exam, e) for e in exams[index::fault_count]]
            time.sleep(cluster.random.uniform(0, 1))
            with fault(cluster):
                time.sleep(cluster.random.uniform(0, 1))

        def is_finished():
            time.sleep(0.5)
            if not (cluster.restart_dead_processes() and all(f.done() for f in futures)):
                return False
            unfinished = sa.select(jobs.c.id).where(jobs.c.state.not_in(TERMINAL_STATES))
            with cluster.database.read() as connection:
                return not connection.scalar(unfinished)

        wait_until(is_finished, timeout_seconds=240 + study_count * (20 if real else 1))
        for future in futures:
            future.result()
        fault_counts = Counter(fault.__name__ for fault in plan)
        return {**fault_counts, **_verify_outcome(cluster, exams, real=real)}


def _create_exam(*, real):
    if not real:
        return scanner.create_exam(behavior="slow")
    images = make_four_views(StudyInstanceUID=uid.generate_uid())
    return [scanner.modify_header(image, new_uid=True) for image in images]


def _list_input_uids(result, *, real):
    if not real:
        return set(result.ImageComments.split())
    return {e.value for e in result.iterall() if e.keyword == "ReferencedSOPInstanceUID"}


def _verify_outcome(cluster, exams, *, real):
    with cluster.database.read() as connection:
        job_rows = connection.execute(sa.select(jobs)).all()
        paths = connection.scalars(sa.select(instances.c.path)).all()
        written_uids = set(connection.scalars(sa.select(results.c.sop_instance_uid)))
    sent = {image.SOPInstanceUID: image for images in exams for image in images}
    stored_images = [dcmread(cluster.nodes[0].data / path) for path in paths]
    assert len(stored_images) == len(sent)
    assert {image.SOPInstanceUID: image for image in stored_images} == sent
    assert Counter(job.state for job in job_rows) == {"done": len(exams)}
    # All exams have the same findings, so a fault that changed an outcome would show here.
    assert {(job.reason, job.headline) for job in job_rows} == {(None, job_rows[0].headline)}

    by_study = defaultdict(dict)
    for result in cluster.pacs.stored:
        assert by_study[result.StudyInstanceUID].setdefault(result.SOPInstanceUID, result) == result
    assert {result.SOPInstanceUID for result in cluster.pacs.stored} == written_uids
    assert len({len(study_results) for study_results in by_study.values()}) == 1
    for images in exams:
        [cad_report] = [
            result
            for result in by_study[images[0].StudyInstanceUID].values()
            if result.SOPClassUID == uid.MammographyCADSRStorage
        ]
        assert _list_input_uids(cad_report, real=real) == {i.SOPInstanceUID for i in images}
    return {
        "studies": len(exams),
        "jobs that took another try": sum(job.tries > 1 for job in job_rows),
        "objects": len(written_uids),
        "objects sent again under the same UID": len(cluster.pacs.stored) - len(written_uids),
    }


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("database", choices=["postgres", "sqlite"])
    for name, default in {"faults": 200, "studies": 500, "seed": 1}.items():
        parser.add_argument(name, type=int, nargs="?", default=default)
    parser.add_argument("--real", action="store_true")
    parser.add_argument("--roles", nargs="+", choices=SINGLE_HOST_ROLES)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        counts = run_faults(
            Path(scratch),
            postgres=stack.enter_context(run_postgres())
            if arguments.database == "postgres"
            else None,
            fault_count=arguments.faults,
            study_count=arguments.studies,
            seed=arguments.seed,
            roles=arguments.roles,
            real=arguments.real,
        )
    print(counts)


if __name__ == "__main__":
    main()
