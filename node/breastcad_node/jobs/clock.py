"""Recovery from steps of the clock by which leases, retries and quiet periods are measured."""

import logging
import time
from datetime import timedelta

import sqlalchemy as sa

from breastcad_node.jobs.database import LEASE_DURATION, Database
from breastcad_node.jobs.schema import deliveries, jobs, processes, transfers
from breastcad_node.jobs.states import DeliveryState, JobState

log = logging.getLogger(__name__)

# A smaller difference is drift between hosts, or the duration of a transaction.
CLOCK_TOLERANCE = timedelta(seconds=10)
# No delivery is scheduled further ahead than this.
MAX_DELIVERY_DELAY = timedelta(minutes=5)


class ClockStepDetector:
    """Compares `database.now()` with the monotonic clock."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._offset_seconds = self._measure_offset()

    def detect_step(self) -> bool:
        """Return whether the clock has stepped, in either direction, since the last call."""
        previous_seconds, self._offset_seconds = self._offset_seconds, self._measure_offset()
        return abs(self._offset_seconds - previous_seconds) > CLOCK_TOLERANCE.total_seconds()

    def _measure_offset(self) -> float:
        return self._database.now().timestamp() - time.monotonic()


def correct_future_times(database: Database) -> None:
    """Reset each stored time that is further ahead than any code sets it.

    Such a time was written before the clock was set back. The check keeps no state, so it is
    idempotent across processes, and covers a step that happened while the node was down.
    """
    now = database.now()
    latest_time, lease_end = now + CLOCK_TOLERANCE, now + LEASE_DURATION
    latest_lease_end = latest_time + LEASE_DURATION
    corrections: list[tuple[sa.Table, sa.ColumnElement[bool], dict[str, object]]] = [
        (
            jobs,
            (jobs.c.state == JobState.RECEIVING) & (jobs.c.quiet_since > latest_time),
            {"quiet_since": now, "due_at": None},
        ),
        (
            jobs,
            (jobs.c.state == JobState.QUEUED)
            & ~jobs.c.awaits_window
            & (jobs.c.due_at > latest_lease_end),
            {"due_at": now},
        ),
        (
            jobs,
            (jobs.c.state == JobState.RUNNING) & (jobs.c.due_at > latest_lease_end),
            {"due_at": lease_end},
        ),
        (
            deliveries,
            (deliveries.c.state == DeliveryState.PENDING)
            & (deliveries.c.due_at > latest_time + MAX_DELIVERY_DELAY),
            {"due_at": now},
        ),
        (transfers, transfers.c.expires_at > latest_lease_end, {"expires_at": lease_end}),
        (processes, processes.c.seen_at > latest_time, {"seen_at": now}),
    ]
    with database.read() as connection:
        found = connection.execute(sa.select(*(sa.exists().where(c[1]) for c in corrections))).one()
    for (table, condition, values), is_needed in zip(corrections, found, strict=True):
        if is_needed:
            log.warning("the clock was set back, so times in the table %s were reset", table.name)
            with database.write() as connection:
                connection.execute(table.update().where(condition).values(values))
