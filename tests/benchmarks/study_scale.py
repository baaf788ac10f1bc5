"""The CPU time and memory of a study by its size, and its results on a cluster that loses a worker.

    python -m tests.benchmarks.study_scale DIRECTORY 300 3000

Each exam is one small view. A stored report stands in for its analysis, so no network runs.
"""

import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from breastcad.bundle.provenance import Modality
from breastcad_node.research.exam_record import ExamRecord
from breastcad_node.research.export import match_rows
from breastcad_node.spreadsheets.outcome_table import read_outcomes
from tests.support.dask_cluster import start_cluster
from tests.support.environment import wait_until
from tests.support.node_archive import save_analyzed_exam
from tests.support.site_exports import write_outcomes


def measure_matching(directory, row_count):
    """Half of the rows match after their zeros are restored, and half match nothing."""
    lines = (f"{number},normal" for number in range(1, row_count + 1))
    path = write_outcomes(directory, "patient_id,outcome", *lines)
    patients = (f"{2 * number:08}" for number in range(1, row_count + 1))
    studies = {name: [ExamRecord(patient=name, modality=Modality.MAMMOGRAPHY)] for name in patients}
    start = time.process_time()
    exams = match_rows(read_outcomes(path).rows, [], studies, directory, [])
    print(f"{row_count} rows: {len(exams)} matched in {time.process_time() - start:.2f} CPU s")


def build_archive(directory, exam_count):
    rng, lines = np.random.default_rng(0), ["accession,outcome,reader 1"]
    for number in range(1, exam_count + 1):
        is_cancer = number % 10 == 0
        score = float(rng.beta(*((4, 2) if is_cancer else (2, 5))))
        save_analyzed_exam(directory, number, score, marked_side="R" if score > 0.6 else None)
        recalled = int(rng.random() < (0.8 if is_cancer else 0.05))
        lines.append(f"A{number},{'malignant' if is_cancer else 'normal'},{recalled}")
    write_outcomes(directory, *lines)


def run_evaluate(directory, output_directory, *options):
    """Return the content of scores.csv, and the command's CPU seconds and peak resident bytes.

    Both are sampled, because `ru_maxrss` would include the peak of this process.
    """
    paths = (directory, "--outcomes", directory / "outcomes.csv", "--out", output_directory)
    command = [Path(sys.executable).with_name("breastcad"), "evaluate", *paths, *options]
    seconds = peak_bytes = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                seconds = sum(process.cpu_times()[:2])
                peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(0.05)
    assert process.returncode == 0
    return (output_directory / "scores.csv").read_bytes(), seconds, peak_bytes


def measure_study(directory, exam_count):
    if not (archive := directory / f"archive-{exam_count}").exists():
        build_archive(archive, exam_count)
    shutil.rmtree(output_directory := directory / f"report-{exam_count}", ignore_errors=True)
    for name in ("exams", "exams, resumed"):
        scores, seconds, peak_bytes = run_evaluate(archive, output_directory, "--workers", "0")
        print(f"{exam_count} {name}: {seconds:.0f} CPU s, {peak_bytes / 2**20:.0f} MiB", flush=True)
    return archive, scores


def compare_cluster(directory, archive, expected_scores):
    shutil.rmtree(output_directory := directory / "report-cluster", ignore_errors=True)
    with start_cluster(directory / "dask") as (address, workers):

        def kill_worker():
            wait_until(lambda: len(list(output_directory.glob("work/exams/*"))) > 50, 300)
            workers[0].kill()

        threading.Thread(target=kill_worker).start()
        scores, _, _ = run_evaluate(archive, output_directory, "--cluster", address)
        print(f"Worker exit codes: {[worker.poll() for worker in workers]}")
    print(f"The cluster's scores.csv equals one process's: {scores == expected_scores}")


def main():
    directory = Path(sys.argv[1])
    studies = [measure_study(directory, int(count)) for count in sys.argv[2:]]
    compare_cluster(directory, *studies[0])
    for row_count in (10_000, 100_000):
        measure_matching(directory / "rows", row_count)


if __name__ == "__main__":
    main()
