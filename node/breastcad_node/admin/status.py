"""A snapshot of the whole node's health. It holds no patient data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import ceil

import sqlalchemy as sa

from breastcad_node.admin.destination_status import DestinationStatus, read_destinations
from breastcad_node.admin.display import format_age, format_count, format_local_time
from breastcad_node.admin.health import DiskStatus, Health, StorageError, probe_storage, read_disk
from breastcad_node.admin.loaded_settings import (
    DESTINATION_PREFIX,
    find_unloaded_keys,
    read_loaded_settings,
)
from breastcad_node.admin.monitoring.drift import ModelWarning, find_model_warnings
from breastcad_node.jobs.database import LEASE_DURATION, Database
from breastcad_node.jobs.queries import LATER_JOB
from breastcad_node.jobs.schema import events, jobs, pauses, processes
from breastcad_node.jobs.states import TERMINAL_STATES, JobState, ProcessRole
from breastcad_node.settings import Settings

FAILURE_DAYS = 7
LATENCY_SAMPLE_SIZE = 200
# Six times the longest default quiet period.
OVERDUE_MINUTES = 30

_MAX_LISTED_JOBS = 10
_MISSING_ROLE_PROBLEMS = {
    ProcessRole.LISTENER: "No listener is running, so no study can arrive.",
    ProcessRole.WORKER: "No worker is running, so no study is analysed.",
    ProcessRole.SENDER: "No sender is running, so no result is delivered.",
}


@dataclass(frozen=True, kw_only=True)
class ProcessStatus:
    name: str
    roles: list[ProcessRole]
    alive: bool
    health: Health
    summary: str


@dataclass(frozen=True, kw_only=True)
class LoadedModel:
    bundle: str
    operating_point: str


@dataclass(frozen=True, kw_only=True)
class NodeStatus:
    """The JSON of `breastcad status`.

    Attributes:
        problems: Sentences on what stops the node from working.
        warnings: Sentences on what needs attention while it works.
        model_warnings: Scanners that are new, or whose results have changed.
        jobs: The number of jobs in each state that is not terminal.
        held: The number of queued jobs that wait for the batch window or for another try.
        overdue_jobs: The IDs of jobs that have been receiving for over `OVERDUE_MINUTES`.
        alive: The number of live processes in each role.
        models: What the live workers have loaded.
        unloaded_settings: The keys whose current value no live process has loaded.
    """

    problems: list[str]
    warnings: list[str]
    model_warnings: list[ModelWarning]
    paused: str | None
    jobs: Mapping[JobState, int]
    held: int
    overdue_jobs: list[int]
    oldest_queued_seconds: float
    median_report_seconds: float | None
    p95_report_seconds: float | None
    open_failures: int
    can_store: bool
    disk: DiskStatus
    alive: Mapping[ProcessRole, int]
    processes: list[ProcessStatus]
    destinations: list[DestinationStatus]
    models: list[LoadedModel]
    unloaded_settings: list[str]


def read_status(settings: Settings, database: Database) -> NodeStatus:
    """Probe the storage, and read the state of every process and destination of the node."""
    now, storage_problem = database.now(), find_storage_problem(settings)
    is_queued = jobs.c.state == JobState.QUEUED
    first_due = sa.select(sa.func.min(jobs.c.due_at)).where(is_queued, jobs.c.due_at <= now)
    is_open_failure = sa.and_(
        jobs.c.state == JobState.FAILED,
        jobs.c.finished_at > now - timedelta(days=FAILURE_DAYS),
        jobs.c.removed_at.is_(None),
        jobs.c.superseded_by.is_(None),
        LATER_JOB.is_(None),
    )
    with database.read() as connection:
        pause = connection.execute(sa.select(pauses)).first()
        all_processes = list(_read_processes(connection, now))
        roles = {process.name: process.roles for process in all_processes if process.alive}
        alive = {role: sum(role in each for each in roles.values()) for role in ProcessRole}
        loaded = read_loaded_settings(connection, roles)
        senders = [each for name, each in loaded.items() if ProcessRole.SENDER in roles[name]]
        unloaded_names = {
            key.removeprefix(DESTINATION_PREFIX)
            for key in find_unloaded_keys(settings, senders)
            if key.startswith(DESTINATION_PREFIX)
        }
        unloaded_keys = find_unloaded_keys(settings, list(loaded.values()))
        models = {(each.bundle, each.operating_point) for each in loaded.values() if each.bundle}
        overdue_jobs = _list_overdue_jobs(connection, now)
        latencies = _read_report_latencies(connection)
        missing_roles = [text for role, text in _MISSING_ROLE_PROBLEMS.items() if not alive[role]]
        return NodeStatus(
            problems=[*missing_roles, *filter(None, [storage_problem])],
            warnings=list(_describe_warnings(settings, overdue_jobs, unloaded_keys)),
            model_warnings=find_model_warnings(connection, now),
            paused=f"Paused by {pause.admin} at {format_local_time(pause.since)}."
            if pause
            else None,
            jobs=count_jobs_by_state(connection, [s for s in JobState if s not in TERMINAL_STATES]),
            held=_count_jobs(connection, is_queued & (jobs.c.due_at > now)),
            overdue_jobs=overdue_jobs,
            oldest_queued_seconds=(now - (connection.scalar(first_due) or now)).total_seconds(),
            median_report_seconds=_get_quantile(latencies, 0.5),
            p95_report_seconds=_get_quantile(latencies, 0.95),
            open_failures=_count_jobs(connection, is_open_failure),
            can_store=storage_problem is None,
            disk=read_disk(settings),
            alive=alive,
            processes=all_processes,
            destinations=list(
                read_destinations(connection, settings, now, unloaded_names=unloaded_names)
            ),
            models=[
                LoadedModel(bundle=bundle, operating_point=point)
                for bundle, point in sorted(models)
            ],
            unloaded_settings=unloaded_keys,
        )


def find_storage_problem(settings: Settings) -> str | None:
    """Return why the data directory cannot take an image, or None if it can."""
    try:
        probe_storage(settings)
    except StorageError as error:
        return str(error)
    return None


def find_queue_blocker(database: Database) -> str | None:
    """Return a clause that says why no analysis can start, or None if one can."""
    has_worker = sa.exists().where(
        processes.c.role == ProcessRole.WORKER,
        processes.c.seen_at > database.now() - LEASE_DURATION,
    )
    with database.read() as connection:
        if connection.scalar(sa.select(pauses.c.id)):
            return "the queue is paused"
        return None if connection.scalar(sa.select(has_worker)) else "no worker is running"


def count_jobs_by_state(
    connection: sa.Connection, states: Sequence[JobState]
) -> dict[JobState, int]:
    """Return the number of jobs in each of `states`."""
    return {state: _count_jobs(connection, jobs.c.state == state) for state in states}


def _count_jobs(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> int:
    query = sa.select(sa.func.count()).select_from(jobs).where(condition)
    return connection.execute(query).scalar_one()


def _list_overdue_jobs(connection: sa.Connection, now: datetime) -> list[int]:
    # Filtered here, so that the query uses the index on the state and not that on the time.
    query = sa.select(jobs.c.id, jobs.c.created_at).where(jobs.c.state == JobState.RECEIVING)
    cutoff = now - timedelta(minutes=OVERDUE_MINUTES)
    return sorted(row.id for row in connection.execute(query) if row.created_at < cutoff)


def _describe_warnings(
    settings: Settings, overdue_jobs: Sequence[int], unloaded_keys: Sequence[str]
) -> Iterator[str]:
    if overdue_jobs:
        job_ids = ", ".join(map(str, overdue_jobs[:_MAX_LISTED_JOBS]))
        yield (
            f"{format_count(len(overdue_jobs), 'job')} still receiving after {OVERDUE_MINUTES} "
            f"minutes ({job_ids}). Check the sender, or use analyse-now."
        )
    if unloaded_keys:
        yield f"The running node has other values for {', '.join(unloaded_keys)}. Restart it."
    if settings.shadow_mode:
        yield "Shadow mode is on: studies are analysed and recorded, and no result is sent."
    elif not settings.recipients:
        yield "No destination is set, so results stay on this node."


def _read_report_latencies(connection: sa.Connection) -> list[float]:
    """Sorted seconds from a job's last image until it was first done, which ignores a resend."""
    first_done_at = sa.select(sa.func.min(events.c.at)).where(
        events.c.job_id == jobs.c.id, events.c.state == JobState.DONE
    )
    query = sa.select(jobs.c.received_at, first_done_at.scalar_subquery())
    query = query.where(jobs.c.state == JobState.DONE).order_by(jobs.c.id.desc())
    rows = connection.execute(query.limit(LATENCY_SAMPLE_SIZE))
    return sorted((end - start).total_seconds() for start, end in rows)


def _get_quantile(sorted_values: Sequence[float], fraction: float) -> float | None:
    return sorted_values[ceil(fraction * len(sorted_values)) - 1] if sorted_values else None


def _read_processes(connection: sa.Connection, now: datetime) -> Iterator[ProcessStatus]:
    heartbeats = connection.execute(sa.select(processes).order_by(processes.c.started_at)).all()
    running = sa.select(jobs.c.worker, jobs.c.id).where(jobs.c.state == JobState.RUNNING)
    job_ids_by_worker = dict(connection.execute(running).all())
    for name, heartbeat in {row.name: row for row in heartbeats}.items():
        failing_by_role = {row.role: row.failing for row in heartbeats if row.name == name}
        failing_tasks = sorted({task for tasks in failing_by_role.values() for task in tasks})
        health, summary = Health.GOOD, f"Up for {format_age(heartbeat.started_at, now)}"
        if not (alive := now - heartbeat.seen_at < LEASE_DURATION):
            health, summary = Health.WARN, f"Silent for {format_age(heartbeat.seen_at, now)}"
        elif failing_tasks:
            health, summary = Health.BAD, f"Failing: {', '.join(failing_tasks)}. See its log"
        elif name in job_ids_by_worker:
            summary = f"Analysing job {job_ids_by_worker[name]}"
        roles = [role for role in ProcessRole if role in failing_by_role]
        yield ProcessStatus(name=name, roles=roles, alive=alive, health=health, summary=summary)
