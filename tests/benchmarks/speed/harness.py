"""What the parts of the benchmark share: the simulated studies, the clock and the table rows."""

import statistics
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from breastcad.core.cases import Outcome
from breastcad.datasets.simulation.ct_scans import simulate_scan
from breastcad.datasets.simulation.mammography_exams import simulate_exam
from breastcad_node.dicom.writers.simulated_images import build_exam_datasets, build_scan_datasets


@dataclass
class Benchmark:
    work_directory: Path
    is_small: bool
    backlog_size: int

    @property
    def repeat_count(self):
        return 1 if self.is_small else 3

    @property
    def exam_name(self):
        return "{1}×{0}".format(*self.exam_shape)

    @property
    def exam_shape(self):
        return (750, 600) if self.is_small else (3584, 2816)

    @property
    def scan_name(self):
        return "{2}×{1}×{0}".format(*self.scan_shape)

    @property
    def scan_shape(self):
        return (64, 96, 96) if self.is_small else (500, 700, 700)

    @cached_property
    def exam_directory(self):
        """A directory with four views, in two of which there is a mass."""
        exam = simulate_exam(3, outcome=Outcome.MALIGNANT, shape=self.exam_shape)
        return self.save_study("exam", build_exam_datasets(exam))

    @cached_property
    def scan_directory(self):
        case = simulate_scan(1, outcome=Outcome.MALIGNANT, shape=self.scan_shape)
        return self.save_study("scan", build_scan_datasets(case))

    def save_study(self, name, datasets):
        directory = self.work_directory / name
        directory.mkdir()
        for index, dataset in enumerate(datasets):
            dataset.save_as(directory / f"{index:04}.dcm", enforce_file_format=True)
        return directory

    def measure_median(self, measure):
        return statistics.median(measure() for _ in range(self.repeat_count))


def measure_seconds(function):
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def format_seconds(seconds):
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{1000 * seconds:.1f} ms"


def _format_target(target, is_met):
    return f"{target}: {'met' if is_met else 'missed'}"


@dataclass(frozen=True)
class Comparison:
    """The target is a `target_speedup` over the peer; below 1, it allows us to be slower."""

    HEADINGS = ("Work", "breastcad", "Peer", "Ratio", "Target")

    work: str
    seconds: float
    peer: str
    peer_seconds: float
    target_speedup: float
    peer_note: str = ""

    def format_cells(self):
        ratio = self.peer_seconds / self.seconds
        target = f"{self.target_speedup:g}× faster" if self.target_speedup > 1 else "Less time"
        return [
            self.work,
            format_seconds(self.seconds),
            f"{self.peer}: {format_seconds(self.peer_seconds)}{self.peer_note}",
            f"{ratio:.1f}× faster" if ratio >= 1 else f"{1 / ratio:.1f}× as long",
            _format_target(
                target if self.target_speedup >= 1 else f"Within {1 / self.target_speedup:g}×",
                ratio >= self.target_speedup,
            ),
        ]


@dataclass(frozen=True)
class Measurement:
    HEADINGS = ("Work", "Measured", "Target")

    work: str
    value: str
    target: str = ""
    is_met: bool = True

    def format_cells(self):
        return [self.work, self.value, self.target and _format_target(self.target, self.is_met)]
