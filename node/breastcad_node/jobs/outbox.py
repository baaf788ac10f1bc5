"""The outbox: one delivery for each result and destination. It knows no transport protocol."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto
from pathlib import Path

import sqlalchemy as sa

from breastcad_node.jobs.database import LEASE_DURATION, Database
from breastcad_node.jobs.schema import deliveries, jobs, results
from breastcad_node.jobs.states import WAITING_STATES, DeliveryState, JobState
from breastcad_node.jobs.text import join_reasons
from breastcad_node.jobs.transitions import lock_job, record_note, transition_job

log = logging.getLogger(__name__)

BATCH_SIZE = 32
MAX_RETRY_DELAY_SECONDS = 180
# Archives also answer with errors during transient faults, so one error is not final. With the
# retry delays, this many attempts span about a quarter of an hour.
MAX_REFUSALS = 12

_IS_PENDING = deliveries.c.state == DeliveryState.PENDING
_result, _job, _later_job = results.alias(), jobs.alias(), jobs.alias()
# True for a row of `deliveries` while a later job of its study may be about to supersede it.
IS_HELD = (
    sa.exists()
    .where(_result.c.id == deliveries.c.result_id, _job.c.id == _result.c.job_id)
    .where(_later_job.c.study_id == _job.c.study_id, _later_job.c.id > _job.c.id)
    .where(_later_job.c.may_supersede, _later_job.c.state.in_((*WAITING_STATES, JobState.RUNNING)))
    .correlate(deliveries)
)
_earlier_delivery, _earlier_job = deliveries.alias(), jobs.alias()
# True for a row of `deliveries` and its job, if the destination may hold an earlier job's result.
_IS_CORRECTION = (
    sa.exists()
    .where(_earlier_job.c.study_id == jobs.c.study_id, _earlier_job.c.id < jobs.c.id)
    .where(_result.c.job_id == _earlier_job.c.id, _earlier_delivery.c.result_id == _result.c.id)
    .where(_earlier_delivery.c.destination == deliveries.c.destination)
    .where(_earlier_delivery.c.attempted)
    .correlate(deliveries, jobs)
)


class AttemptStatus(Enum):
    """How a destination answered one delivery attempt."""

    STORED = auto()
    UNAVAILABLE = auto()  # the destination's fault: retry without limit
    REFUSED = auto()  # this message's fault: retry up to MAX_REFUSALS times
    UNSUPPORTED = auto()  # the destination does not accept this type of message


@dataclass(frozen=True)
class AttemptResult:
    """One attempt's status, and our `detail` of it.

    `peer_comment` is the destination's own text. It may name a patient, so it is never logged.
    """

    status: AttemptStatus
    detail: str | None = None
    peer_comment: str | None = None


@dataclass(frozen=True)
class Delivery:
    """A claimed delivery. `sop_class_uid` is a media type if the message is not DICOM."""

    id: int
    job_id: int
    sop_class_uid: str
    path: Path
    is_correction: bool = False


def compute_retry_delay(attempt_count: int) -> timedelta:
    """Return one second after the first attempt, doubling up to MAX_RETRY_DELAY_SECONDS."""
    return timedelta(seconds=min(2 ** min(attempt_count - 1, 20), MAX_RETRY_DELAY_SECONDS))


def enqueue_delivery(
    connection: sa.Connection, result_id: int, destination: str, due_at: datetime
) -> None:
    """Make a result due at `destination`, whatever the state of an earlier delivery there."""
    key = {"result_id": result_id, "destination": destination}
    values = {"state": DeliveryState.PENDING, "due_at": due_at, "finished_at": None, "refusals": 0}
    if not connection.execute(deliveries.update().filter_by(**key).values(values)).rowcount:
        connection.execute(deliveries.insert(), key | values)


def cancel_deliveries(
    connection: sa.Connection, job_condition: sa.ColumnElement[bool], now: datetime
) -> int:
    """Cancel the pending deliveries of the jobs that match `job_condition`; return their count."""
    result_ids = sa.select(results.c.id).join(jobs).where(job_condition)
    update = deliveries.update().where(_IS_PENDING, deliveries.c.result_id.in_(result_ids))
    values = {"state": DeliveryState.CANCELLED, "due_at": None, "finished_at": now}
    return connection.execute(update.values(values)).rowcount


def count_pending_deliveries(database: Database) -> dict[str, int]:
    """Return the number of pending deliveries by destination name."""
    counts = sa.select(deliveries.c.destination, sa.func.count()).group_by(deliveries.c.destination)
    with database.read() as connection:
        return dict(connection.execute(counts.where(_IS_PENDING)).all())


def claim_deliveries(database: Database, destination: str) -> list[Delivery]:
    """Lease up to BATCH_SIZE of the destination's due deliveries, oldest first."""
    now = database.now()
    due_ids = (
        sa.select(deliveries.c.id)
        .where(_IS_PENDING, deliveries.c.destination == destination)
        .where(deliveries.c.due_at <= now, ~IS_HELD)
        .order_by(deliveries.c.id)
        .limit(BATCH_SIZE)
        .with_for_update(skip_locked=True)
    )
    with database.write() as connection:
        if not (ids := connection.scalars(due_ids).all()):
            return []
        is_claimed = deliveries.c.id.in_(ids)
        lease = {"due_at": now + LEASE_DURATION, "attempted": True}
        connection.execute(deliveries.update().where(is_claimed).values(lease))
        rows = connection.execute(
            sa.select(deliveries.c.id, results.c.job_id, results.c.sop_class_uid, results.c.path)
            .add_columns(_IS_CORRECTION)
            .join_from(deliveries, results)
            .join(jobs)
            .where(is_claimed)
            .order_by(deliveries.c.id)
        )
        return [Delivery(*row) for row in rows]


def is_deliverable(database: Database, delivery: Delivery) -> bool:
    """Return whether a claimed delivery has been neither cancelled nor held since its claim."""
    query = sa.select(deliveries.c.id).where(deliveries.c.id == delivery.id, _IS_PENDING, ~IS_HELD)
    with database.read() as connection:
        return connection.scalar(query) is not None


def postpone_deliveries(database: Database, ids: Collection[int], delay: timedelta) -> None:
    """Extend the leases of claimed deliveries by `delay` or, with a zero delay, release them."""
    update = deliveries.update().where(deliveries.c.id.in_(ids), _IS_PENDING)
    with database.write() as connection:
        connection.execute(update.values(due_at=database.now() + delay))


def expedite_deliveries(database: Database, destination: str) -> int:
    """Make the destination's deliveries that await a retry due now, and return their count."""
    update = deliveries.update().where(
        _IS_PENDING, deliveries.c.destination == destination, deliveries.c.tries > 0
    )
    with database.write() as connection:
        return connection.execute(update.values(due_at=database.now())).rowcount


def record_attempt(
    database: Database, delivery: Delivery, attempt: AttemptResult, *, commitment: bool = False
) -> None:
    """Record one attempt at a delivery. Its job ends with its last pending delivery.

    With `commitment`, a stored result then awaits the destination's storage commitment.
    """
    is_this = deliveries.c.id == delivery.id
    # A message that was in flight when it was cancelled has still arrived.
    open_states = [DeliveryState.PENDING]
    if attempt.status == AttemptStatus.STORED:
        open_states.append(DeliveryState.CANCELLED)
    with database.write() as connection:
        now = database.now()
        job = lock_job(connection, delivery.job_id)
        row = connection.execute(sa.select(deliveries).where(is_this).with_for_update()).first()
        if not job or not row or row.state not in open_states:
            return
        refusal_count = row.refusals + (attempt.status == AttemptStatus.REFUSED)
        state = _get_next_state(attempt.status, refusal_count)
        is_pending = state == DeliveryState.PENDING
        detail = ": ".join(filter(None, (attempt.detail, attempt.peer_comment))) or None
        values = {
            "state": state,
            "tries": row.tries + 1,
            "refusals": refusal_count,
            "detail": detail,
            "due_at": now + compute_retry_delay(row.tries + 1) if is_pending else None,
            "finished_at": None if is_pending else now,
            "commitment_due_at": now if commitment and state == DeliveryState.DELIVERED else None,
        }
        connection.execute(deliveries.update().where(is_this).values(values))
        if attempt.detail and not (row.detail or "").startswith(attempt.detail):
            record_note(connection, job.id, now, f"{row.destination}: {attempt.detail}")
            log.warning("job %d: %s: %s", job.id, row.destination, attempt.detail)
        if job.state == JobState.DELIVERING:
            _finish_job_if_settled(connection, job, now)


def _get_next_state(status: AttemptStatus, refusal_count: int) -> DeliveryState:
    if status == AttemptStatus.STORED:
        return DeliveryState.DELIVERED
    if status == AttemptStatus.UNSUPPORTED or refusal_count >= MAX_REFUSALS:
        return DeliveryState.REFUSED
    return DeliveryState.PENDING


def _finish_job_if_settled(connection: sa.Connection, job: sa.Row, now: datetime) -> None:
    """A job is done if every destination stored a result, and failed if one refused them all."""
    rows = connection.execute(
        sa.select(deliveries.c.destination, deliveries.c.state)
        .join(results)
        .where(results.c.job_id == job.id)
    ).all()
    names = {state: {r.destination for r in rows if r.state == state} for state in DeliveryState}
    if names[DeliveryState.PENDING]:
        return
    state, note = JobState.DONE, None
    if unserved := names[DeliveryState.REFUSED] - names[DeliveryState.DELIVERED]:
        state = JobState.FAILED
        note = f"Analysed, but every result was refused by {', '.join(sorted(unserved))}."
    elif refusing := names[DeliveryState.REFUSED]:
        note = f"Some results were refused by {', '.join(sorted(refusing))}."
    transition_job(connection, job.id, state, now, detail=join_reasons(job.outcome_reason, note))
