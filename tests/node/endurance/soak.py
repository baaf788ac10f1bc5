"""Twenty senders and malformed connections at one node, whose memory must stay flat.

python -m tests.node.endurance.soak [IMAGES]
"""

import socket
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import psutil
import sqlalchemy as sa

from breastcad_node.jobs.schema import instances, jobs
from tests.peers.pacs import Pacs
from tests.support import scanner, stub_analyzer
from tests.support.environment import wait_until
from tests.support.node_process import NodeProcess

SENDERS, ROUNDS, STUDY_IMAGES = 20, 4, 10
PROBES = (b"", b"GET / HTTP/1.1\r\n\r\n", b"\x16\x03\x01\x02\x00", b"\x01\x00\xff\xff\xff\xff")


@dataclass(frozen=True)
class Footprint:
    """The resources of the idle node and its child process together."""

    image_count: int
    resident_mb: float
    thread_count: int
    file_count: int


def run_soak(directory, *, image_count):
    """Return the footprint after each quarter of the images. The first quarter is the warm-up."""
    scanner.create_exam(["LCC"])[0].save_as(
        file := directory / "image.dcm", enforce_file_format=True
    )
    study_count = image_count // STUDY_IMAGES // ROUNDS
    pacs, footprints = Pacs(stub_analyzer.SOP_CLASSES.values()).start(), []
    try:
        with NodeProcess(directory, [pacs.build_destination(formats=["tid1500"])]) as node:
            for sent_count in range(study_count, study_count * ROUNDS + 1, study_count):
                _send_round(node, file, study_count)
                wait_until(
                    lambda sent_count=sent_count: len(pacs.stored) >= sent_count,
                    timeout_seconds=200 + study_count,
                )
                footprints.append(_measure_footprint(node, sent_count * STUDY_IMAGES))
            assert node.stop() == 0
            with node.database.read() as connection:
                count = sa.select(sa.func.count())
                assert connection.scalar(count.select_from(instances)) == sent_count * STUDY_IMAGES
                assert connection.scalars(sa.select(jobs.c.state)).all() == ["done"] * sent_count
            assert "ERROR" not in node.log.read_text()
    finally:
        pacs.stop()
    assert [len(report.ImageComments.split()) for report in pacs.stored] == [
        STUDY_IMAGES
    ] * sent_count
    return footprints


def _send_round(node, file, study_count):
    finished = threading.Event()

    def probe_port():
        for payload in cycle(PROBES):
            with (
                suppress(ConnectionError),
                socket.create_connection(("127.0.0.1", node.port)) as port,
            ):
                port.sendall(payload)
            if finished.wait(0.1):
                return

    def send_study(_):  # DCMTK invents the UIDs of a new study, and of each image in it
        scanner.run_storescu(node.port, file, options=["-q", "+II", "--repeat", str(STUDY_IMAGES)])

    with ThreadPoolExecutor(SENDERS + 1) as executor:
        probing = executor.submit(probe_port)
        try:
            list(executor.map(send_study, range(study_count)))
        finally:
            finished.set()
        probing.result()


def _measure_footprint(node, image_count):
    parent = psutil.Process(node.process.pid)

    def is_idle():
        return not any(c.raddr and c.laddr.port == node.port for c in parent.net_connections())

    wait_until(is_idle)
    processes = [parent, *parent.children()]
    return Footprint(
        image_count=image_count,
        resident_mb=round(sum(process.memory_info().rss for process in processes) / 1e6, 1),
        thread_count=sum(process.num_threads() for process in processes),
        file_count=sum(process.num_fds() for process in processes),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(
            *run_soak(Path(scratch), image_count=int(sys.argv[1]) if sys.argv[1:] else 20_000),
            sep="\n",
        )
