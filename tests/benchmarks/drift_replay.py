"""How soon monitoring flags a changed scanner, and how often it flags an unchanged one.

    python -m tests.benchmarks.drift_replay [--streams 20]

Each stream of simulated results runs unchanged, and then with each shift of its suspicion.
"""

import argparse
import statistics
import tempfile
from contextlib import closing
from pathlib import Path

from breastcad_node.admin.monitoring.drift import WINDOW_EXAMS, find_model_warnings
from breastcad_node.jobs.database import Database
from breastcad_node.settings import Settings
from tests.support.exam_stream import ExamStream
from tests.support.job_table import JobTable

UNCHANGED_EXAMS = 5000
SHIFTS = (0.25, 0.5, 1.0)


def count_exams_until_warning(job_table, stream, max_count, *, step, shift=0.0):
    """Return the number of exams added before the first warning, or None if there is none."""
    for count in range(step, max_count + 1, step):
        stream.add_exams(step, shift=shift)
        with job_table.database.read() as connection:
            if find_model_warnings(connection, job_table.now):
                return count
    return None


def replay_stream(database, seed):
    """Return whether the unchanged exams raised a warning, and the delay for each of `SHIFTS`."""
    job_table = JobTable(database)
    stream = ExamStream(job_table, seed)
    false_alarm = count_exams_until_warning(job_table, stream, UNCHANGED_EXAMS, step=50)
    stream.add_exams(UNCHANGED_EXAMS - (false_alarm or UNCHANGED_EXAMS) + WINDOW_EXAMS)
    delays = []
    for shift in SHIFTS:
        delays.append(
            count_exams_until_warning(job_table, stream, WINDOW_EXAMS, step=10, shift=shift)
        )
        stream.add_exams(WINDOW_EXAMS)
    return bool(false_alarm), delays


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=20)
    stream_count, results = parser.parse_args().streams, []
    for seed in range(stream_count):
        with (
            tempfile.TemporaryDirectory() as directory,
            closing(Database.open(Settings(data_dir=Path(directory)))) as database,
        ):
            results.append(replay_stream(database, seed))
    print(f"Unchanged: {sum(alarm for alarm, _ in results)} of {stream_count} streams warned")
    for index, shift in enumerate(SHIFTS):
        caught = [delays[index] for _, delays in results if delays[index]]
        median = f", median {statistics.median(caught):g} exams" if caught else ""
        print(f"Shift of {shift} SD: {len(caught)} of {stream_count} within {WINDOW_EXAMS}{median}")
