"""Ending a claim. An outcome, its deliveries and what it supersedes are one transaction."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from breastcad_node.jobs.database import Database
from breastcad_node.jobs.inputs import EarlierJob, JobInputs, read_inputs
from breastcad_node.jobs.outbox import cancel_deliveries, enqueue_delivery
from breastcad_node.jobs.queue import Claim, lock_claim
from breastcad_node.jobs.routing import read_routed_study, select_recipients
from breastcad_node.jobs.schema import (
    challenger_results,
    instances,
    jobs,
    results,
    skipped_instances,
)
from breastcad_node.jobs.states import JobState
from breastcad_node.jobs.text import join_reasons, sanitize_text
from breastcad_node.jobs.transitions import record_note, transition_job, update_job
from breastcad_node.jobs.versions import has_patient_conflict
from breastcad_node.reporting.outcome import NOTIFICATION_FORMAT, ResultObject, Status, StudyOutcome
from breastcad_node.settings import Recipient

_STATE_BY_STATUS = {
    Status.ANALYZED: JobState.DELIVERING,
    Status.SKIPPED: JobState.SKIPPED,
    Status.FAILED: JobState.FAILED,
}


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """How an outcome came about, and what follows from that.

    Attributes:
        given_up: The analysis never finished, so a resend may cure the failure.
        duplicate_of: An earlier job that has reported the same. Nothing is then sent.
        withdraws: The outcome's objects only withdraw reports whose inputs are no longer valid.
        results_directory: Relative to the spool's root.
        stage_seconds: The duration of each stage of the analysis, by name.
        min_quiet_period: The results are not sent until the sender has been quiet for this long.
        notification: The ID and the stored path of the result for webhooks and HL7 receivers.
        shadow_mode: Nothing is sent.
        has_challenger: An analyzed study is queued for the challenger bundle.
    """

    given_up: bool = False
    duplicate_of: int | None = None
    withdraws: bool = False
    results_directory: Path | None = None
    stage_seconds: Mapping[str, float] | None = None
    min_quiet_period: timedelta = field(default_factory=timedelta)
    notification: tuple[str, Path] | None = None
    shadow_mode: bool = False
    has_challenger: bool = False


_PLAIN_RUN = RunRecord()


def commit_outcome(
    database: Database,
    claim: Claim,
    outcome: StudyOutcome,
    destinations: Sequence[Recipient],
    run: RunRecord = _PLAIN_RUN,
) -> None:
    """Record `outcome`, and enqueue its objects for the `destinations` that it is routed to.

    The earlier jobs that it supersedes lose their pending deliveries. Raises LeaseLostError if the
    claim is no longer valid.
    """
    inputs = read_inputs(database, claim)
    objects = () if run.duplicate_of else outcome.objects
    state, reason = (
        _STATE_BY_STATUS[outcome.status],
        outcome.reason and sanitize_text(outcome.reason),
    )
    changes = _build_outcome_columns(outcome, inputs, run) | {
        "outcome_reason": reason,
        "version": inputs.next_version if objects else None,
    }
    if state == JobState.DELIVERING and run.duplicate_of:
        state = JobState.SKIPPED
        reason = f"What arrived late changes nothing, so job {run.duplicate_of}'s result stands."
    with lock_claim(database, claim) as connection:
        now = database.now()
        quiet_since = sa.select(jobs.c.quiet_since).where(jobs.c.id == claim.job_id)
        quiet_since_at = min(now, connection.execute(quiet_since).scalar_one())
        due_at = max(now, quiet_since_at + run.min_quiet_period)
        _insert_skipped_instances(connection, outcome, inputs)
        update_job(connection, claim.job_id, changes)
        study = read_routed_study(connection, claim.job_id, now)
        recipients, exclusions = select_recipients(study, destinations, shadow_mode=run.shadow_mode)
        delivery_count = sum(
            _insert_result(connection, claim.job_id, row, recipients, due_at)
            for row in _build_result_rows(objects, run)
        )
        if state == JobState.DELIVERING and run.has_challenger:
            connection.execute(challenger_results.insert().values(job_id=claim.job_id, due_at=now))
        for job in _select_superseded_jobs(outcome, inputs, run):
            _supersede_job(connection, job.id, claim.job_id, now)
        transition_job(connection, claim.job_id, state, now, detail=reason)
        if objects and exclusions:
            update_job(connection, claim.job_id, {"withheld": not delivery_count})
        if state == JobState.DELIVERING and not delivery_count:
            note = join_reasons(reason, exclusions or "No destination asks for these results.")
            transition_job(connection, claim.job_id, JobState.DONE, now, detail=note)
        elif objects and exclusions:
            record_note(connection, claim.job_id, now, exclusions)
        if delivery_count and due_at > now:
            seconds = (due_at - now).total_seconds()
            note = f"The results wait {seconds:.0f} s, in case the rest of the study arrives."
            record_note(connection, claim.job_id, now, note)


def discard_duplicate_job(
    database: Database, claim: Claim, inputs: JobInputs, original: EarlierJob | None
) -> None:
    """End a job that has nothing new to analyze.

    `original` is the job that had the same inputs, or None if the study stays cancelled. The job
    is deleted, with a note on the earlier one, unless it is needed to hold files for retention.
    """
    earlier_id = original.id if original else inputs.baseline_job_id
    if original is None:
        reason = f"Job {earlier_id} was cancelled, and no new image has arrived since."
    elif original.removed:
        reason = (
            f"Job {earlier_id} had the same images before they were removed, so its result "
            "stands. Retry this job to analyse them again."
        )
    else:
        reason = f"What arrived late changes nothing, so job {earlier_id}'s result stands."
    has_files = any(version.job_id == claim.job_id for version in inputs.versions)
    resent = [v for v in inputs.available if (v.resent_job_id or 0) > inputs.baseline_job_id]
    with lock_claim(database, claim) as connection:
        # A resend of both patients settles nothing, and must not count against the next resend.
        if has_patient_conflict(resent):
            update = instances.update().where(instances.c.id.in_([v.id for v in resent]))
            connection.execute(update.values(resent_job_id=None))
        if has_files or (original and original.removed):
            transition_job(
                connection, claim.job_id, JobState.SKIPPED, database.now(), detail=reason
            )
        else:
            connection.execute(jobs.delete().where(jobs.c.id == claim.job_id))
            note = "The same images arrived again, and started nothing."
            record_note(connection, earlier_id, database.now(), note)


def _build_outcome_columns(
    outcome: StudyOutcome, inputs: JobInputs, run: RunRecord
) -> dict[str, object]:
    columns: dict[str, object] = {
        "outcome": outcome.status,
        "given_up": run.given_up,
        "bundle": outcome.bundle,
        "input_ids": [version.id for version in inputs.available],
        "folder": run.results_directory,
        "stages": run.stage_seconds,
    }
    if identity := inputs.find_identity():
        columns |= identity.build_job_columns()
    if run.duplicate_of:  # the earlier job shows the findings, so that they are counted once
        return columns
    columns |= {
        "headline": outcome.headline and sanitize_text(outcome.headline),
        "partial": outcome.partial,
    }
    if outcome.status == Status.ANALYZED:
        columns |= {
            "cued": outcome.cued_count,
            "lesion_count": outcome.lesion_count,
            "case_score": outcome.case_score,
            "exam_score": outcome.exam_score,
            "exam_band": outcome.exam_band,
            "exam_side": outcome.exam_side,
            "density": outcome.density,
        }
    return columns


def _select_superseded_jobs(
    outcome: StudyOutcome, inputs: JobInputs, run: RunRecord
) -> list[EarlierJob]:
    if run.duplicate_of or (run.given_up and inputs.has_valid_report()):
        # The earlier report stands, but this job settles a failure that reported nothing.
        return [job for job in inputs.current_jobs if job.given_up and not job.objects]
    is_decisive = bool(outcome.objects) or outcome.status != Status.SKIPPED
    return [
        job
        for job in inputs.current_jobs
        if (inputs.is_covered(job) and (is_decisive or inputs.is_invalidated(job)))
        or (run.withdraws and inputs.is_invalidated(job))
    ]


def _supersede_job(connection: sa.Connection, job_id: int, later_id: int, now: datetime) -> None:
    update_job(connection, job_id, {"superseded_by": later_id})
    detail = f"Superseded by job {later_id}."
    if cancel_deliveries(connection, jobs.c.id == job_id, now):
        detail += " The results that had not left were not sent."
    if connection.scalar(sa.select(jobs.c.state).filter_by(id=job_id)) == JobState.DELIVERING:
        transition_job(connection, job_id, JobState.SKIPPED, now, detail=detail)
    else:
        record_note(connection, job_id, now, detail)


def _insert_skipped_instances(
    connection: sa.Connection, outcome: StudyOutcome, inputs: JobInputs
) -> None:
    input_uids = {version.sop_instance_uid for version in inputs.resolved.included}
    reasons = [(instance.sop_instance_uid, instance.reason) for instance in outcome.skipped] + [
        (version.sop_instance_uid, reason)
        for version, reason in inputs.resolved.excluded.items()
        if version.sop_instance_uid not in input_uids
    ]
    rows = [
        {"sop_instance_uid": sanitize_text(uid), "reason": sanitize_text(reason)}
        for uid, reason in reasons
    ]
    if rows:
        connection.execute(skipped_instances.insert().values(job_id=inputs.job_id), rows)


def _build_result_rows(objects: Sequence[ResultObject], run: RunRecord) -> list[dict[str, Any]]:
    rows = [asdict(result) | {"formats": sorted(result.formats)} for result in objects]
    if objects and run.notification:
        notification_id, path = run.notification
        uids = {"sop_instance_uid": notification_id, "series_instance_uid": ""}
        types = {"formats": [NOTIFICATION_FORMAT], "sop_class_uid": "application/json"}
        rows.append({"path": path, **uids, **types})
    return rows


def _insert_result(
    connection: sa.Connection,
    job_id: int,
    row: Mapping[str, Any],
    destinations: Sequence[Recipient],
    due_at: datetime,
) -> int:
    """Insert a result and its deliveries, and return the number of deliveries."""
    row = {**row, "job_id": job_id}
    result_id = connection.execute(results.insert().returning(results.c.id), row).scalar_one()
    names = [d.name for d in destinations if d.formats.intersection(row["formats"])]
    for name in names:
        enqueue_delivery(connection, result_id, name, due_at)
    return len(names)
