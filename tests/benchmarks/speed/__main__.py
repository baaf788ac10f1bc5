"""breastcad and its peers side by side, as the Markdown tables of docs/performance.md.

    python -m tests.benchmarks.speed [--small] [--only PART]... [--backlog EXAMS]

A full run takes a few minutes on an idle machine. With --small it only shows that all still works.
"""

import argparse
import os
import platform
import re
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from tests.benchmarks.speed import commands, descriptors, growth, service, training
from tests.benchmarks.speed.harness import Benchmark, Comparison, Measurement

PARTS = {
    "exam": service.measure_exam,
    "receiving": service.measure_receiving,
    "ct": service.measure_ct,
    "radiomics": descriptors.compare_with_pyradiomics,
    "compressed": service.measure_compressed_exams,
    "backlog": service.measure_backlog,
    "commands": commands.measure_cold_starts,
    "training": training.measure_epoch,
    "growth": growth.measure_scaling,
}


def describe_machine():
    cpuinfo = Path("/proc/cpuinfo")
    model_name = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    return (
        f"{model_name[1] if model_name else platform.processor()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, Python {platform.python_version()}"
    )


def print_table(rows, row_type):
    if lines := [row.format_cells() for row in rows if isinstance(row, row_type)]:
        for cells in (row_type.HEADINGS, ["---"] * len(row_type.HEADINGS), *lines):
            print(f"| {' | '.join(cells)} |")
        print()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--small", action="store_true", help="small images, timed once")
    parser.add_argument("--only", action="append", choices=PARTS, help="run this part")
    parser.add_argument("--backlog", type=int, help="exams in the backlog (100; with --small, 3)")
    options = parser.parse_args()

    size = "small" if options.small else "full-size"
    print(f"{describe_machine()}; load {os.getloadavg()[0]:.1f} at the start; {size} images\n")
    rows, has_failed = [], False
    with tempfile.TemporaryDirectory() as work_directory:
        benchmark = Benchmark(
            Path(work_directory), options.small, options.backlog or (3 if options.small else 100)
        )
        for name in options.only or PARTS:
            start_time = time.perf_counter()
            try:
                rows += PARTS[name](benchmark)
            except (Exception, pytest.skip.Exception) as error:  # A missing peer is a skip.
                has_failed = True
                print(f"{name} was not measured: {error!r}", file=sys.stderr)
            print(f"{name}: {time.perf_counter() - start_time:.0f} s", file=sys.stderr)
    print_table(rows, Comparison)
    print_table(rows, Measurement)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
