"""The health of each destination, from its deliveries and from connection checks."""

import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from breastcad_node.admin.admin_tables import destination_checks
from breastcad_node.admin.display import format_age, format_count, format_local_time
from breastcad_node.admin.health import Health
from breastcad_node.jobs.database import Database
from breastcad_node.jobs.outbox import IS_HELD, expedite_deliveries
from breastcad_node.jobs.schema import deliveries
from breastcad_node.jobs.states import DeliveryState
from breastcad_node.jobs.text import sanitize_text
from breastcad_node.settings import Settings

CHECK_INTERVAL_SECONDS = 30
# An older success says nothing about the present.
_MAX_SUCCESS_AGE = timedelta(minutes=5)


@dataclass(frozen=True, kw_only=True)
class DestinationStatus:
    """`address` is None if results are pending for a name that the settings no longer have.

    `next_attempt_at` is when the first pending delivery that has failed is tried again.
    """

    name: str
    address: str | None
    health: Health
    summary: str
    pending: int
    next_attempt_at: datetime | None


@dataclass(frozen=True, kw_only=True)
class _History:
    """The latest event of each kind at one destination."""

    pending_count: int
    delivery_error: str | None
    next_attempt_at: datetime | None
    stored_at: datetime | None
    refused_at: datetime | None
    checked_at: datetime | None
    check_error: str | None


class DestinationMonitor:
    """Checks the connection to the destination `name` every `CHECK_INTERVAL_SECONDS`."""

    def __init__(
        self, database: Database, name: str, check_connection: Callable[[], str | None]
    ) -> None:
        self._database, self._name, self._check_connection = database, name, check_connection
        self._next_check_time = time.monotonic()
        self._last_error: str | None = None

    def check_if_due(self) -> None:
        """Record one check. After an outage, pending deliveries skip the rest of their backoff."""
        if time.monotonic() < self._next_check_time:
            return
        error = self._check_connection()
        self._next_check_time = time.monotonic() + CHECK_INTERVAL_SECONDS
        record_check(self._database, self._name, error)
        if self._last_error and not error:
            expedite_deliveries(self._database, self._name)
        self._last_error = error


def record_check(database: Database, name: str, error: str | None) -> None:
    """Store the result of a connection check of the destination `name`: an `error`, or None."""
    result = {"checked_at": database.now(), "error": error and sanitize_text(error)}
    insert = database.build_insert(destination_checks).values(destination=name, **result)
    with database.write() as connection:
        connection.execute(
            insert.on_conflict_do_update(index_elements=["destination"], set_=result)
        )


def read_destinations(
    connection: sa.Connection,
    settings: Settings,
    now: datetime,
    *,
    unloaded_names: Collection[str] = (),
) -> Iterator[DestinationStatus]:
    """Yield the status of each destination that is in `settings` or has pending deliveries.

    `unloaded_names` are those that no running sender has loaded as `settings` defines them.
    """
    addresses = {each.name: each.address for each in settings.recipients}
    pending_names = sa.select(deliveries.c.destination).distinct()
    pending_names = pending_names.where(deliveries.c.state == DeliveryState.PENDING)
    for name in dict.fromkeys((*addresses, *connection.scalars(pending_names))):
        history = _read_history(connection, name)
        if name not in addresses:
            waiting = format_count(history.pending_count, "result")
            health, summary = Health.BAD, f"{waiting} waiting: it is no longer in the settings"
        elif name in unloaded_names:
            health, summary = Health.BAD, "No running sender has loaded it. Restart the node"
        else:
            health, summary = _assess_history(history, now)
        yield DestinationStatus(
            name=name,
            address=addresses.get(name),
            health=health,
            summary=summary,
            pending=history.pending_count,
            next_attempt_at=history.next_attempt_at,
        )


def _read_history(connection: sa.Connection, name: str) -> _History:
    def select_deliveries(state: DeliveryState, *columns: sa.ColumnElement) -> sa.Select:
        return sa.select(*columns).where(
            deliveries.c.state == state, deliveries.c.destination == name
        )

    failed_attempt = connection.execute(
        select_deliveries(DeliveryState.PENDING, deliveries.c.detail, deliveries.c.due_at)
        .where(deliveries.c.detail.is_not(None), ~IS_HELD)
        .order_by(deliveries.c.due_at)
        .limit(1)
    ).first()
    check = connection.execute(
        sa.select(destination_checks).where(destination_checks.c.destination == name)
    ).first()
    count, last_time = sa.func.count(), sa.func.max(deliveries.c.finished_at)
    return _History(
        pending_count=connection.scalar(select_deliveries(DeliveryState.PENDING, count)) or 0,
        delivery_error=failed_attempt.detail if failed_attempt else None,
        next_attempt_at=failed_attempt.due_at if failed_attempt else None,
        stored_at=connection.scalar(select_deliveries(DeliveryState.DELIVERED, last_time)),
        refused_at=connection.scalar(select_deliveries(DeliveryState.REFUSED, last_time)),
        checked_at=check.checked_at if check else None,
        check_error=check.error if check else None,
    )


def _assess_history(history: _History, now: datetime) -> tuple[Health, str]:
    stored_at, checked_at = history.stored_at, history.checked_at
    if history.next_attempt_at:
        waiting = format_count(history.pending_count, "result")
        is_due = history.next_attempt_at <= now
        next_attempt = "now" if is_due else f"at {format_local_time(history.next_attempt_at)}"
        return Health.BAD, f"{waiting} waiting: {history.delivery_error}. Next try {next_attempt}"
    if checked_at and history.check_error and not (stored_at and stored_at > checked_at):
        return Health.BAD, f"Echo failed {format_age(checked_at, now)} ago: {history.check_error}"
    if history.refused_at and not (stored_at and stored_at > history.refused_at):
        return Health.WARN, f"Refused a result {format_age(history.refused_at, now)} ago"
    successes = {
        "Answered an echo": None if history.check_error else checked_at,
        "Stored a result": stored_at,
    }
    times = {event: timestamp for event, timestamp in successes.items() if timestamp}
    if not times:
        return Health.IDLE, "Not contacted yet"
    summary = ". ".join(f"{event} {format_age(at, now)} ago" for event, at in times.items())
    return Health.GOOD if now - max(times.values()) < _MAX_SUCCESS_AGE else Health.IDLE, summary
