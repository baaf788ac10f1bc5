"""The command line, from a cold start to its exit."""

import subprocess
from functools import partial

from tests.benchmarks.speed.harness import Measurement, format_seconds, measure_seconds
from tests.support.environment import BREASTCAD
from tests.support.node_process import NodeProcess


def measure_cold_starts(benchmark):
    def measure_command(*arguments):
        run = partial(subprocess.run, [BREASTCAD, *arguments], check=True, capture_output=True)
        return benchmark.measure_median(lambda: measure_seconds(run))

    with NodeProcess(benchmark.work_directory / "idle", [], roles=["listener"]) as node:
        seconds_by_command = {"--help": measure_command("--help")}
        seconds_by_command["jobs list"] = measure_command("jobs", "list", "--config", node.config)
    for name, seconds in seconds_by_command.items():
        yield Measurement(f"`breastcad {name}`", format_seconds(seconds), "0.5 s", seconds <= 0.5)
    seconds = measure_command(
        "analyze", benchmark.exam_directory, "--out", benchmark.work_directory / "results"
    )
    yield Measurement("`breastcad analyze` on one exam, from a cold start", format_seconds(seconds))
