"""Storage commitment in the job table: requests to answer, and results that await a verdict."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from breastcad_node.jobs.database import Database
from breastcad_node.jobs.outbox import BATCH_SIZE, compute_retry_delay, enqueue_delivery
from breastcad_node.jobs.schema import commitment_requests, deliveries, instances, jobs, results
from breastcad_node.jobs.states import DeliveryState
from breastcad_node.jobs.transitions import lock_job, record_note

# The time that a destination has for its verdict, before it is asked again.
VERDICT_TIMEOUT = timedelta(minutes=10)
MAX_COMMITMENT_FAILURES = 3
# A requestor that has had no verdict for this long has given up on its transaction.
REQUEST_RETENTION = timedelta(days=7)
_LOOKUP_BATCH_SIZE = 500


class InstanceReference(NamedTuple):
    """An item of a Referenced SOP Sequence."""

    sop_class_uid: str
    sop_instance_uid: str


@dataclass(frozen=True)
class CommitmentRequest:
    """A peer's request that this node has acknowledged, and not yet answered."""

    id: int
    transaction_uid: str
    references: Sequence[InstanceReference]


def record_request(
    database: Database, ae_title: str, transaction_uid: str, references: Sequence[InstanceReference]
) -> None:
    """Store the request of the peer `ae_title`, so that it is answered even after a restart."""
    now = database.now()
    row = {"ae_title": ae_title, "transaction_uid": transaction_uid, "instances": references}
    with database.write() as connection:
        connection.execute(commitment_requests.insert().values(created_at=now, due_at=now), row)


def claim_request(database: Database, ae_title: str) -> CommitmentRequest | None:
    """Return the oldest due request of `ae_title`, and schedule its retry."""
    now, table = database.now(), commitment_requests
    query = sa.select(table).where(table.c.ae_title == ae_title, table.c.due_at <= now)
    with database.read() as connection:
        if not connection.execute(query.limit(1)).first():
            return None
    with database.write() as connection:
        connection.execute(table.delete().where(table.c.created_at < now - REQUEST_RETENTION))
        query = query.order_by(table.c.id).limit(1).with_for_update(skip_locked=True)
        if not (row := connection.execute(query).first()):
            return None
        retry = {"tries": row.tries + 1, "due_at": now + compute_retry_delay(row.tries + 2)}
        connection.execute(table.update().where(table.c.id == row.id).values(retry))
    references = [InstanceReference(*pair) for pair in row.instances]
    return CommitmentRequest(row.id, row.transaction_uid, references)


def delete_request(database: Database, request: CommitmentRequest) -> None:
    """Delete a request whose verdict the peer has received."""
    with database.write() as connection:
        connection.execute(commitment_requests.delete().filter_by(id=request.id))


def find_stored_files(
    database: Database, sop_instance_uids: Collection[str]
) -> dict[str, tuple[Path, str | None]]:
    """Return the stored path and checksum of the latest version of each instance that is held."""
    query = sa.select(instances).where(~instances.c.removed).order_by(instances.c.id)
    with database.read() as connection:
        return {
            row.sop_instance_uid: (row.path, row.checksum)
            for batch in batched(sop_instance_uids, _LOOKUP_BATCH_SIZE, strict=False)
            for row in connection.execute(query.where(instances.c.sop_instance_uid.in_(batch)))
        }


def claim_uncommitted(
    database: Database, destination: str, transaction_uid: str
) -> list[InstanceReference]:
    """Assign to `transaction_uid` the results for which `destination` is due to be asked."""
    now = database.now()
    query = (
        sa.select(deliveries.c.id, results.c.sop_class_uid, results.c.sop_instance_uid)
        .join_from(deliveries, results)
        .where(deliveries.c.destination == destination, deliveries.c.commitment_due_at <= now)
        .limit(BATCH_SIZE)
    )
    with database.read() as connection:
        if not connection.execute(query).first():
            return []
    with database.write() as connection:
        rows = connection.execute(query.with_for_update(of=deliveries, skip_locked=True)).all()
        update = deliveries.update().where(deliveries.c.id.in_([row.id for row in rows]))
        values = {"commitment_uid": transaction_uid, "commitment_due_at": now + VERDICT_TIMEOUT}
        connection.execute(update.values(values))
    return [InstanceReference(row.sop_class_uid, row.sop_instance_uid) for row in rows]


def record_request_error(database: Database, transaction_uid: str, error: str) -> None:
    """Note on each job of the transaction, once, why its destination could not be asked."""
    detail = f"not committed yet: {error}"
    for job_id, rows in _group_by_job(database, transaction_uid).items():
        if changed_ids := [row.id for row in rows if row.detail != detail]:
            with database.write() as connection:
                lock_job(connection, job_id)
                update = deliveries.update().where(deliveries.c.id.in_(changed_ids))
                connection.execute(update.values(detail=detail))
                record_note(connection, job_id, database.now(), f"{rows[0].destination}: {detail}")


def record_verdict(
    database: Database,
    transaction_uid: str,
    *,
    committed_uids: Collection[str],
    failed_uids: Collection[str],
) -> None:
    """Apply a destination's verdict. A result that it failed to commit is sent again."""
    for job_id, rows in _group_by_job(database, transaction_uid).items():
        with database.write() as connection:
            job, notes = lock_job(connection, job_id), set()
            for row in rows:
                if job and row.sop_instance_uid in failed_uids:
                    notes.add(_handle_failure(database, connection, job, row))
                elif row.sop_instance_uid in committed_uids:
                    notes.add(_settle(connection, row, {"detail": "committed"}))
            for note in sorted(notes):
                record_note(connection, job_id, database.now(), f"{rows[0].destination}: {note}")


def cancel_commitments(database: Database, *, except_destinations: Collection[str]) -> None:
    """Stop awaiting verdicts from the destinations that are no longer asked for them."""
    update = deliveries.update().where(
        deliveries.c.commitment_due_at.is_not(None),
        deliveries.c.destination.not_in(except_destinations),
    )
    with database.write() as connection:
        connection.execute(update.values(commitment_due_at=None, commitment_uid=None))


def _group_by_job(database: Database, transaction_uid: str) -> dict[int, list[sa.Row]]:
    query = (
        sa.select(deliveries, results.c.job_id, results.c.sop_instance_uid)
        .join_from(deliveries, results)
        .join(jobs)
        .where(deliveries.c.commitment_due_at.is_not(None))
        .where(deliveries.c.commitment_uid == transaction_uid)
    )
    groups: dict[int, list[sa.Row]] = {}
    with database.read() as connection:
        for row in connection.execute(query):
            groups.setdefault(row.job_id, []).append(row)
    return groups


def _handle_failure(database: Database, connection: sa.Connection, job: sa.Row, row: sa.Row) -> str:
    failure_count = row.commitment_failures + 1
    values: dict[str, object] = {"commitment_failures": failure_count}
    if job.superseded_by or job.removed_at:
        return _settle(connection, row, values | {"detail": "not committed, and out of date"})
    if failure_count >= MAX_COMMITMENT_FAILURES:
        detail = f"it failed to commit a result {failure_count} times, so the study is kept"
        refusal = {"state": DeliveryState.REFUSED, "refusals": failure_count, "detail": detail}
        return _settle(connection, row, values | refusal)
    enqueue_delivery(connection, row.result_id, row.destination, database.now())
    return _settle(connection, row, values | {"detail": "not committed, so it is sent again"})


def _settle(connection: sa.Connection, row: sa.Row, values: dict[str, object]) -> str:
    """End the delivery's transaction, set `values`, and return their `detail`."""
    update = deliveries.update().where(deliveries.c.id == row.id).values(values)
    connection.execute(update.values(commitment_due_at=None, commitment_uid=None))
    return str(values["detail"])
