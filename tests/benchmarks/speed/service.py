"""A real node with default settings: DCMTK's storescu sends, and a PACS times the results."""

import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from pydicom import dcmread, uid

from breastcad_node.jobs.queries import list_jobs
from tests.benchmarks.receiving import measure_receiving_seconds
from tests.benchmarks.speed.detector import measure_detector_seconds
from tests.benchmarks.speed.harness import Comparison, Measurement, format_seconds, measure_seconds
from tests.peers.pacs import Pacs
from tests.support.environment import find_program, wait_until
from tests.support.node_process import SERVE_COMMAND, NodeProcess
from tests.support.scanner import run_storescu

RESULT_CLASSES = (uid.ComprehensiveSRStorage, uid.MammographyCADSRStorage, uid.SegmentationStorage)
NEW_STUDY_OPTIONS = ("--invent-instance", "--invent-series", "10000")
TIMEOUT_SECONDS = 900


class Deployment:
    """`stored` maps each study, and each modality of its results, to the first arrival time."""

    def __init__(self, node, pacs):
        self.node, self.stored = node, defaultdict(dict)
        pacs.get_status = self._record_result

    def measure_send_seconds(self, directory, *options):
        options = (*options, *NEW_STUDY_OPTIONS, "--scan-directories")
        return measure_seconds(lambda: run_storescu(self.node.port, directory, options=options))

    def measure_report_seconds(self, directory, *options, modalities=("SR",)):
        """From the answer to the last image until the PACS has a result of each modality."""
        self.stored.clear()
        self.measure_send_seconds(directory, *options)
        received = time.perf_counter()
        return self.wait_for_results(1, modalities) - received

    def wait_for_results(self, study_count, modalities=("SR",)):
        """Wait for `study_count` studies' results and an idle node. Return the last one's time."""

        def find_last_time():
            times = [
                [each.get(modality) for modality in modalities]
                for each in list(self.stored.values())
            ]
            return len(times) == study_count and all(map(all, times)) and max(map(max, times))

        last = wait_until(find_last_time, TIMEOUT_SECONDS)
        wait_until(lambda: {job.state for job in list_jobs(self.node.database)} == {"done"})
        return last

    def read_peak_bytes(self):
        """Return the peak resident memory of the node's largest process. Linux only."""
        service = psutil.Process(self.node.process.pid)
        states = (
            Path(f"/proc/{each.pid}/status").read_text()
            for each in (service, *service.children(recursive=True))
        )
        return max(1024 * int(state.split("VmHWM:")[1].split()[0]) for state in states)

    def _record_result(self, result):
        self.stored[result.StudyInstanceUID].setdefault(result.Modality, time.perf_counter())
        return 0


@contextmanager
def run_deployment(benchmark, quiet_seconds=None):
    pacs = Pacs(RESULT_CLASSES).start()
    try:
        with (
            tempfile.TemporaryDirectory(dir=benchmark.work_directory) as directory,
            NodeProcess(
                Path(directory),
                [pacs.destination()],
                command=SERVE_COMMAND,
                quiet_seconds=quiet_seconds,
            ) as node,
        ):
            yield Deployment(node, pacs)
    finally:
        pacs.stop()


def measure_exam(benchmark):
    with run_deployment(benchmark) as deployment:
        first = deployment.measure_report_seconds(benchmark.exam_directory)
        seconds = benchmark.measure_median(
            lambda: deployment.measure_report_seconds(benchmark.exam_directory)
        )
    peer_seconds = (
        measure_detector_seconds(256, 200) if benchmark.is_small else measure_detector_seconds()
    )
    work = f"Four views of {benchmark.exam_name}, from last image received to SR stored"
    yield Comparison(work, seconds, "RetinaNet-ResNet50, random weights", peer_seconds, 20)
    yield Measurement("The first exam after the node starts, to SR stored", format_seconds(first))


def measure_receiving(benchmark):
    studies = {
        "those four views": benchmark.exam_directory,
        f"a CT of {benchmark.scan_name}": benchmark.scan_directory,
    }
    for name, directory in studies.items():
        repeat_count = benchmark.repeat_count if directory is benchmark.exam_directory else 1
        times = measure_receiving_seconds(directory, benchmark.work_directory, repeat_count)
        node_seconds, orthanc = times.pop("breastcad"), times.pop("orthanc")
        others = ", ".join(
            f"{receiver} {format_seconds(seconds)}" for receiver, seconds in times.items()
        )
        work = f"Receiving {name}, durably"
        yield Comparison(work, node_seconds, "Orthanc", orthanc, 2, f" (without syncing: {others})")


def measure_ct(benchmark):
    def read_volume():
        return np.stack(
            [dcmread(path).pixel_array for path in sorted(benchmark.scan_directory.iterdir())]
        )

    with run_deployment(benchmark, quiet_seconds=0) as deployment:
        seconds = benchmark.measure_median(
            lambda: deployment.measure_report_seconds(
                benchmark.scan_directory, modalities=("SR", "SEG")
            )
        )
        peak = deployment.read_peak_bytes()
    work = "That CT, from last slice to SR and SEG stored"
    reading = benchmark.measure_median(lambda: measure_seconds(read_volume))
    yield Comparison(work, seconds, "Only reading it with pydicom", reading, 1 / 4)
    yield Measurement("Peak memory for that CT", f"{peak / 1e9:.1f} GB", "2 GB", peak <= 2e9)


def measure_compressed_exams(benchmark):
    def encode_jpeg_2000(path):
        image = dcmread(path)
        image.compress(uid.JPEG2000Lossless, generate_instance_uid=False)
        return image

    def encode_jpeg_lossless(path):
        subprocess.run(
            [find_program("dcmcjpeg"), path, benchmark.work_directory / "lossless.dcm"], check=True
        )
        return dcmread(benchmark.work_directory / "lossless.dcm")

    encodings = {
        "JPEG 2000": (encode_jpeg_2000, "-xv"),
        "JPEG lossless": (encode_jpeg_lossless, "-xs"),
    }
    with run_deployment(benchmark) as deployment:
        deployment.measure_report_seconds(benchmark.exam_directory)
        for name, (encode, proposal) in encodings.items():
            directory = benchmark.save_study(
                name, map(encode, sorted(benchmark.exam_directory.iterdir()))
            )
            seconds = deployment.measure_report_seconds(directory, proposal)
            yield Measurement(f"Four views in {name}, to SR stored", format_seconds(seconds))


def measure_backlog(benchmark):
    with run_deployment(benchmark) as deployment:
        idle = deployment.measure_send_seconds(benchmark.exam_directory)
        deployment.wait_for_results(1)
        deployment.stored.clear()
        start_time = time.perf_counter()
        busy = [
            deployment.measure_send_seconds(benchmark.exam_directory)
            for _ in range(benchmark.backlog_size)
        ]
        hourly = (
            3600
            * benchmark.backlog_size
            / (deployment.wait_for_results(benchmark.backlog_size) - start_time)
        )
    work = f"A backlog of {benchmark.backlog_size} exams, from first image to last SR"
    yield Measurement(work, f"{hourly:,.0f} an hour", "1,500", hourly >= 1500)
    median, worst, unloaded = map(format_seconds, (statistics.median(busy), max(busy), idle))
    yield Measurement(
        "Receiving one exam during that backlog", f"{median}, at worst {worst} (idle: {unloaded})"
    )
