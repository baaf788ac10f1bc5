"""Prometheus metrics. They come from the database, so one port reports on every process."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from prometheus_client.core import GaugeMetricFamily

from breastcad.core.categories import Band
from breastcad_node.admin.health import Health
from breastcad_node.admin.monitoring.drift import WarningKind
from breastcad_node.admin.status import (
    FAILURE_DAYS,
    LATENCY_SAMPLE_SIZE,
    OVERDUE_MINUTES,
    count_jobs_by_state,
    read_status,
)
from breastcad_node.jobs.database import Database
from breastcad_node.jobs.schema import jobs
from breastcad_node.jobs.states import JobState
from breastcad_node.settings import Settings

_LATENCY = f"time from last image to delivery, of the last {LATENCY_SAMPLE_SIZE} jobs done."
_DESCRIPTIONS = {
    "jobs": "Jobs in each state.",
    "exams": "Analysed jobs in each band.",
    "model_warnings": "Scanners that are new, have new software, or left their control limits.",
    "processes": "Live processes in each role.",
    "pending_deliveries": "Results not yet stored.",
    "destination_up": "0 while results cannot be stored there.",
    "storage_up": "0 while the data directory cannot take an image.",
    "failing_processes": "Live processes with a task that is failing.",
    "paused": "1 while the queue is paused.",
    "overdue_jobs": f"Jobs that have been receiving for over {OVERDUE_MINUTES} minutes.",
    "oldest_queued_seconds": "The longest wait for a worker.",
    "open_failures": f"Unresolved, within {FAILURE_DAYS} days.",
    "report_median_seconds": f"Median {_LATENCY}",
    "report_p95_seconds": f"95th percentile {_LATENCY}",
    "disk_free_bytes": "Free space for the data directory.",
    "disk_size_bytes": "The size of its disk.",
    "disk_reserve_bytes": "With less free, images are refused.",
}


@dataclass(frozen=True)
class NodeCollector:
    """A collector for prometheus_client, which reads the node's status on each scrape."""

    settings: Settings
    database: Database

    def collect(self) -> Iterator[GaugeMetricFamily]:
        status = read_status(self.settings, self.database)
        with self.database.read() as connection:
            job_counts = count_jobs_by_state(connection, list(JobState))
            band_counts = {band: _count_band(connection, band) for band in Band}
        pending_counts = {each.name: each.pending for each in status.destinations}
        is_up = {each.name: each.health is not Health.BAD for each in status.destinations}
        yield _build_labeled_gauge("jobs", "state", job_counts)
        yield _build_labeled_gauge("exams", "band", band_counts)
        yield _build_labeled_gauge("processes", "role", status.alive)
        yield _build_labeled_gauge("pending_deliveries", "destination", pending_counts)
        yield _build_labeled_gauge("destination_up", "destination", is_up)
        kinds = [warning.kind for warning in status.model_warnings]
        warning_counts = {kind: kinds.count(kind) for kind in WarningKind}
        yield _build_labeled_gauge("model_warnings", "kind", warning_counts)
        values = {
            "storage_up": status.can_store,
            "failing_processes": sum(each.health is Health.BAD for each in status.processes),
            "paused": bool(status.paused),
            "overdue_jobs": len(status.overdue_jobs),
            "oldest_queued_seconds": status.oldest_queued_seconds,
            "open_failures": status.open_failures,
            "report_median_seconds": status.median_report_seconds,
            "report_p95_seconds": status.p95_report_seconds,
            "disk_free_bytes": status.disk.free_bytes,
            "disk_size_bytes": status.disk.total_bytes,
            "disk_reserve_bytes": status.disk.reserve_bytes,
        }
        for name, value in values.items():
            yield GaugeMetricFamily(f"breastcad_{name}", _DESCRIPTIONS[name], value=value)


def _count_band(connection: sa.Connection, band: Band) -> int:
    query = sa.select(sa.func.count()).where(jobs.c.exam_band == band)
    return connection.execute(query).scalar_one()


def _build_labeled_gauge(name: str, label: str, values: Mapping[Any, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"breastcad_{name}", _DESCRIPTIONS[name], labels=[label])
    for label_value, value in values.items():
        family.add_metric([label_value], value)
    return family
