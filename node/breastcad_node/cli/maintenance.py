"""`breastcad init`, `check` and `status`."""

from pathlib import Path
from typing import Annotated

import typer

from breastcad_node.admin.display import format_count, format_duration, format_gigabytes
from breastcad_node.cli.options import DEFAULT_CONFIG, AsJson, Config
from breastcad_node.cli.terminal import (
    open_admin_service,
    print_health,
    print_json,
    report_write_errors,
)
from breastcad_node.jobs.states import JobState
lazy from breastcad_node.admin.checks import run_checks
lazy from breastcad_node.admin.health import Health
lazy from breastcad_node.admin.status import read_status
lazy from breastcad_node.logs import configure_logging
lazy from breastcad_node.settings import read_settings_template


def write_settings_file(
    file: Annotated[Path, typer.Argument(help="A new file.")] = DEFAULT_CONFIG,
) -> None:
    """Write a settings file that explains every setting."""
    with report_write_errors(file):
        file.touch(mode=0o640, exist_ok=False)  # it may later hold the database's password
        file.write_text(read_settings_template(), encoding="utf-8")
    typer.echo(f"Wrote {file}. Add your PACS to it, then run: breastcad check --config {file}")


def check_node(config: Config = None, as_json: AsJson = False) -> None:
    """Check the settings, disk, database, ports, destinations and bundle, and say what to fix."""
    configure_logging(level="CRITICAL")
    results = []
    for result in run_checks(config):
        results.append(result)
        if not as_json:
            print_health(result.health, result.subject, result.message)
    if as_json:
        print_json(results)
    raise typer.Exit(int(any(result.health is Health.BAD for result in results)))


def show_status(config: Config = None, as_json: AsJson = False) -> None:
    """Say whether the node is working: its processes, queue, disk and destinations."""
    with open_admin_service(config) as admin:
        status = read_status(admin.settings, admin.database)
    queue = format_count(status.jobs[JobState.QUEUED], "job")
    if status.oldest_queued_seconds:
        queue += f", the oldest waiting for {format_duration(status.oldest_queued_seconds)}"
    failures = Health.WARN if status.open_failures else Health.GOOD
    lines = [
        *((Health.BAD, "node", problem) for problem in status.problems),
        *((Health.WARN, "node", warning) for warning in status.warnings),
        *((Health.WARN, "monitoring", warning.message) for warning in status.model_warnings),
        *(
            (Health.GOOD, "models", f"{m.bundle}, {m.operating_point} operating point")
            for m in status.models
        ),
        *((p.health, p.name, f"{', '.join(p.roles)}. {p.summary}") for p in status.processes),
        (Health.WARN if status.paused else Health.GOOD, "queue", f"{queue}. {status.paused or ''}"),
        (
            Health.WARN if status.overdue_jobs else Health.GOOD,
            "receiving",
            format_count(status.jobs[JobState.RECEIVING], "job"),
        ),
        (Health.GOOD, "delivering", format_count(status.jobs[JobState.DELIVERING], "job")),
        (failures, "failures", f"{status.open_failures} unresolved"),
        (status.disk.health, "disk", f"{format_gigabytes(status.disk.free_bytes)} free"),
        *((d.health, f"destination {d.name}", d.summary) for d in status.destinations),
    ]
    if as_json:
        print_json(status)
    else:
        for line in lines:
            print_health(*line)
    raise typer.Exit(int(any(health is Health.BAD for health, _, _ in lines)))
