"""What each step of a job costs when the table holds a hundred, and a million, finished jobs.

python -m tests.benchmarks.job_queries sqlite|postgres
"""

import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

from breastcad_node.jobs import queries, queue
from breastcad_node.jobs.database import Database
from breastcad_node.settings import Settings
from tests.benchmarks.populate_job_table import populate_job_table
from tests.peers.postgres import run_postgres
from tests.support.job_table import JobTable


def measure_step_milliseconds(database, repeat_count=50):
    table, seconds = JobTable(database), defaultdict(list)

    def time_step(name, step, *arguments):
        start_time = time.perf_counter()
        result = step(*arguments)
        seconds[name].append(time.perf_counter() - start_time)
        return result

    for index in range(repeat_count):
        time_step("receive", table.receive, f"new {index}")
        time_step("queue", table.enqueue_complete, 0)
        claim = time_step("claim", table.claim)
        time_step("recover", queue.recover_stalled_jobs, database)
        time_step("commit", table.commit_outcome, claim)
        time_step("deliver", table.deliver)
        time_step("list", queries.list_jobs, database)
    return {name: round(1000 * statistics.median(times), 1) for name, times in seconds.items()}


if __name__ == "__main__":
    with ExitStack() as stack:
        server = stack.enter_context(run_postgres()) if sys.argv[1] == "postgres" else None
        for count in (100, 1_000_000):
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            settings = Settings(
                data_dir=directory, database_url=server and server.create_empty_database("filled")
            )
            with closing(Database.open(settings)) as database:
                populate_job_table(database, count)
                print(f"{count:,} jobs, ms:", measure_step_milliseconds(database))
