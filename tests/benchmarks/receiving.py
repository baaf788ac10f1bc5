"""How long DCMTK's storescu takes to send a directory of DICOM files to us, and to our peers.

    python -m tests.benchmarks.receiving DIRECTORY...

breastcad and Orthanc sync each object before they answer. Stock pynetdicom and DCMTK's storescp
sync nothing, and show what the library and the sender cost. Each timing has a fresh receiver, and
the receivers are interleaved, so that a load spike affects all of them.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from tests.peers.orthanc import run_orthanc
from tests.support import scanner
from tests.support.environment import find_free_port, find_program, is_port_open, wait_until
from tests.support.node_process import NodeProcess

NO_DELAY = os.environ | {"TCP_NODELAY": "1"}

STOCK_PYNETDICOM = """
import sys, uuid, pathlib
from pynetdicom import AE, AllStoragePresentationContexts, evt

def store(event):
    pathlib.Path(uuid.uuid4().hex).write_bytes(event.encoded_dataset())
    return 0

ae = AE()
ae.supported_contexts = AllStoragePresentationContexts
ae.start_server(("127.0.0.1", int(sys.argv[1])), evt_handlers=[(evt.EVT_C_STORE, store)])
"""


@contextmanager
def run_node_receiver(directory):
    with NodeProcess(directory, [], roles=["listener"]) as node:
        yield "BREASTCAD", node.port


@contextmanager
def run_orthanc_receiver(directory):
    with run_orthanc(directory, senders=["STORESCU"], sync=True) as server:
        yield server.ae_title, server.dicom_port


@contextmanager
def run_receiver(directory, *command):
    port = find_free_port()

    options = {"stderr": subprocess.DEVNULL, "env": NO_DELAY}
    with subprocess.Popen([*command, str(port)], cwd=directory, **options) as process:
        try:
            wait_until(lambda: is_port_open(port))
            yield "ANY", port
        finally:
            process.kill()


RECEIVERS = {
    "breastcad": run_node_receiver,
    "orthanc": run_orthanc_receiver,
    "pynetdicom": lambda directory: run_receiver(directory, sys.executable, "-c", STOCK_PYNETDICOM),
    "storescp": lambda directory: run_receiver(
        directory, find_program("storescp"), "--max-pdu", "131072"
    ),
}


def measure_receiving_seconds(
    study_directory, work_directory, repeat_count=3, receivers=tuple(RECEIVERS)
):
    """The median of storescu's whole run, for each receiver."""
    seconds = defaultdict(list)
    for _ in range(repeat_count):
        for name in receivers:
            with tempfile.TemporaryDirectory(dir=work_directory) as directory:
                first = Path(directory) / "first.dcm"
                scanner.create_exam(["LCC"])[0].save_as(first, enforce_file_format=True)
                with RECEIVERS[name](Path(directory)) as (title, port):
                    _measure_storescu(title, port, first)
                    seconds[name].append(
                        _measure_storescu(title, port, "+sd", "+r", study_directory)
                    )
    return {name: statistics.median(times) for name, times in seconds.items()}


def _measure_storescu(title, port, *files):
    command = [find_program("storescu"), "-R", "-aec", title, "127.0.0.1", str(port), *files]
    start_time = time.perf_counter()
    subprocess.run(command, check=True, env=NO_DELAY)
    return time.perf_counter() - start_time


if __name__ == "__main__":
    for exam in sys.argv[1:]:
        medians = measure_receiving_seconds(exam, None)
        print(exam, *(f"{name} {value:.2f} s" for name, value in medians.items()), sep="  ")
