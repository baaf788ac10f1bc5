"""The challenger's queue: one row for each analyzed job, which becomes its result."""

from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from breastcad_node.jobs.database import LEASE_DURATION, Database
from breastcad_node.jobs.schema import challenger_results, instances, jobs, pauses
from breastcad_node.jobs.text import sanitize_text
from breastcad_node.reporting.outcome import Status, StudyOutcome


@dataclass(frozen=True)
class ChallengerClaim:
    """One attempt at a job's inputs. `paths` are relative to the spool, and empty once removed."""

    job_id: int
    attempt: int
    paths: tuple[Path, ...]


def claim_challenge(database: Database) -> ChallengerClaim | None:
    """Lease the oldest job that awaits the challenger, unless the queue is paused."""
    now, table = database.now(), challenger_results
    query = sa.select(table.c.job_id, table.c.tries).where(table.c.due_at <= now)
    query = query.where(~sa.exists(pauses.select())).order_by(table.c.due_at).limit(1)
    with database.read() as connection:
        if not connection.execute(query).first():
            return None
    with database.write() as connection:
        if not (row := connection.execute(query.with_for_update(skip_locked=True)).first()):
            return None
        lease = {"due_at": now + LEASE_DURATION, "tries": row.tries + 1}
        connection.execute(table.update().filter_by(job_id=row.job_id).values(lease))
        input_ids = connection.scalar(sa.select(jobs.c.input_ids).filter_by(id=row.job_id))
        inputs = sa.select(instances.c.path).where(instances.c.id.in_(input_ids or ()))
        paths = connection.scalars(inputs.where(~instances.c.removed).order_by(instances.c.id))
        return ChallengerClaim(row.job_id, row.tries + 1, tuple(paths))


def renew_challenge(database: Database, claim: ChallengerClaim) -> None:
    """Extend the claim's lease."""
    _update_claimed_row(database, claim, {"due_at": database.now() + LEASE_DURATION})


def commit_challenge(database: Database, claim: ChallengerClaim, outcome: StudyOutcome) -> None:
    """Store the challenger's `outcome`, unless a later attempt has taken over."""
    values: dict[str, object] = {
        "due_at": None,
        "bundle": outcome.bundle,
        "outcome": outcome.status,
        "reason": outcome.reason and sanitize_text(outcome.reason),
    }
    if outcome.status == Status.ANALYZED:
        names = ("partial", "lesion_count", "exam_score", "exam_band", "exam_side", "density")
        values |= {name: getattr(outcome, name) for name in names}
    _update_claimed_row(database, claim, values)


def _update_claimed_row(
    database: Database, claim: ChallengerClaim, values: dict[str, object]
) -> None:
    update = challenger_results.update().filter_by(job_id=claim.job_id, tries=claim.attempt)
    with database.write() as connection:
        connection.execute(update.where(challenger_results.c.due_at.is_not(None)).values(values))
