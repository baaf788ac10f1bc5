"""The dashboard and the admin commands over a full job table.

    python -m tests.benchmarks.dashboard [--jobs 1000000] [--postgres]

Each figure is the fastest of three runs.
"""

import argparse
import os
import subprocess
import tempfile
import time
from contextlib import ExitStack
from datetime import date, timedelta
from pathlib import Path

from breastcad_node.jobs.database import Database
from breastcad_node.settings import Settings
from tests.benchmarks.populate_job_table import populate_job_table
from tests.peers.postgres import run_postgres
from tests.support.environment import BREASTCAD
from tests.support.job_table import PACS
from tests.support.web_client import open_logged_in_client

RUNS = 3


def list_addresses(count):
    midway = date.today() - timedelta(minutes=count)
    return {
        "First page": "/",
        "Last page": "/?before=51",
        "By state": "/?state=failed",
        "By a state that no job has": "/?state=cancelled&sender=MAMMO1&modality=MG",
        "By state, modality and sender": "/?state=failed&modality=CT&sender=MAMMO3",
        "By a past day": f"/?since={midway}&until={midway}",
        "From a past day on": f"/?since={midway}",
        "Up to a past day": f"/?until={midway}",
        "Search, one old match": "/?search=A17Z",
        "Search, no match": "/?search=nobody",
        "Search, every job matches": "/?search=simulated",
        "By score": "/?sort=score",
        "By score, a middle page": f"/?sort=score&before={count // 2 + 1}",
        "By band, one scanner": "/?sort=band&scanner=ROOM3",
        "By study date, one band": "/?sort=study_date&band=elevated",
        "By scanner, a score range": "/?sort=scanner&min_score=90&side=L",
        "By score, failed jobs": "/?sort=score&state=failed",
        "Monitoring, 30 days": "/monitoring",
        "Monitoring, a year": "/monitoring?days=365",
        "One job": f"/jobs/{count // 2}",
        "Metrics": "/metrics",
    }


def print_timing(name, function):
    """Processor time leaves out Postgres's own."""
    runs = []
    for _ in range(RUNS):
        start, used = time.perf_counter(), sum(os.times()[:4])
        function()
        runs.append((time.perf_counter() - start, sum(os.times()[:4]) - used))
    wall, processor = map(min, zip(*runs, strict=True))
    print(f"{name:32} {1000 * wall:6.0f} ms, processor {1000 * processor:4.0f} ms", flush=True)


def measure_pages(settings, database, count):
    with open_logged_in_client(settings, database) as browser:
        for name, address in list_addresses(count).items():
            print_timing(name, lambda address=address: browser.get(address).raise_for_status())
    variables = {"BREASTCAD_DATA_DIR": str(settings.data_dir)}
    variables |= {"BREASTCAD_DATABASE_URL": settings.database_url} if settings.database_url else {}
    options = {"env": os.environ | variables, "check": True, "stdout": subprocess.DEVNULL}
    for arguments in (["--help"], ["jobs", "list"]):
        print_timing(
            " ".join(arguments),
            lambda arguments=arguments: subprocess.run([BREASTCAD, *arguments], **options),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--postgres", action="store_true")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        directory, url = Path(stack.enter_context(tempfile.TemporaryDirectory())), None
        if arguments.postgres:
            url = stack.enter_context(run_postgres()).empty_database("filled")
        settings = Settings(data_dir=directory, database_url=url, destinations=[PACS])
        database = Database.open(settings)
        stack.callback(database.close)
        populate_job_table(database, arguments.jobs)
        measure_pages(settings, database, arguments.jobs)
