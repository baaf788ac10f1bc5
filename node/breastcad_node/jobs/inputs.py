"""What a job has to analyze, and how that relates to the earlier outcomes of its study."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import sqlalchemy as sa

from breastcad_node.jobs.database import Database
from breastcad_node.jobs.identity import InstanceIdentity
from breastcad_node.jobs.queue import Claim
from breastcad_node.jobs.schema import deliveries, jobs, results, skipped_instances
from breastcad_node.jobs.states import DeliveryState, JobState
from breastcad_node.jobs.text import sanitize_text
from breastcad_node.jobs.versions import (
    InstanceVersion,
    ResolvedVersions,
    read_versions,
    resolve_versions,
)
from breastcad_node.reporting.outcome import (
    NOTIFICATION_FORMAT,
    ResultFormat,
    ResultObject,
    Status,
    StudyOutcome,
)

_UNSENT_STATES = (DeliveryState.PENDING, DeliveryState.CANCELLED)


@dataclass(frozen=True, kw_only=True)
class EarlierJob:
    """An earlier job of the study that reached an outcome.

    Attributes:
        input_ids: The versions that it passed to the analysis.
        used_ids: Those of them that its report rests on.
        is_current: No later job has superseded it.
        was_released: It has results, which a destination may hold.
        was_delivered: It has results, and each destination has answered for them.
    """

    id: int
    status: str
    reason: str | None
    given_up: bool
    removed: bool
    input_ids: frozenset[int]
    used_ids: frozenset[int]
    objects: tuple[ResultObject, ...]
    is_current: bool
    was_released: bool
    was_delivered: bool


@dataclass(frozen=True, kw_only=True)
class JobInputs:
    """A claimed job's view of its study.

    Attributes:
        versions: Every version received up to this job, oldest first.
        earlier_jobs: The earlier jobs with an outcome, oldest first.
        baseline_job_id: The last earlier job that reached an outcome or was cancelled, or 0.
            Whatever arrived after it is new.
    """

    job_id: int
    versions: Sequence[InstanceVersion]
    earlier_jobs: Sequence[EarlierJob]
    baseline_job_id: int
    is_baseline_cancelled: bool

    @cached_property
    def resolved(self) -> ResolvedVersions:
        return resolve_versions(self.versions, self.job_id)

    @cached_property
    def available(self) -> list[InstanceVersion]:
        """The inputs whose files retention has not removed: what the analysis gets."""
        return [version for version in self.resolved.included if not version.removed]

    @property
    def current_jobs(self) -> list[EarlierJob]:
        return [job for job in self.earlier_jobs if job.is_current]

    @property
    def next_version(self) -> int:
        """The number of this job's report among those that destinations may see."""
        return 1 + sum(job.was_released for job in self.earlier_jobs)

    @property
    def stays_cancelled(self) -> bool:
        """Whether an admin cancelled the study, and nothing that would change a report is new."""
        return self.is_baseline_cancelled and not any(
            version.is_reportable or (version.is_rejection_note and self.next_version > 1)
            for version in self.available
            if self.is_new(version)
        )

    def is_new(self, version: InstanceVersion) -> bool:
        """Return whether `version` arrived after the baseline job."""
        return version.job_id > self.baseline_job_id

    def is_invalidated(self, job: EarlierJob) -> bool:
        """Return whether an instance that `job` used has been replaced, rejected or excluded."""
        return not job.used_ids <= _get_ids(self.resolved.included)

    def is_covered(self, job: EarlierJob) -> bool:
        """Return whether this job has the file of each valid instance that `job` used.

        After retention it may not. Its report then adds to that job's, and cannot replace it.
        """
        return not any(v.removed and v.id in job.used_ids for v in self.resolved.included)

    def find_job_with_same_inputs(self) -> EarlierJob | None:
        """Return the current job that has already analyzed exactly what this one would."""
        if self.earlier_jobs and self.earlier_jobs[-1].given_up:
            return None
        available_ids, included_ids = _get_ids(self.available), _get_ids(self.resolved.included)
        return _find_last(
            job
            for job in self.current_jobs
            if available_ids <= job.input_ids <= included_ids and not job.given_up
        )

    def find_job_with_same_outcome(
        self, outcome: StudyOutcome, *, given_up: bool
    ) -> EarlierJob | None:
        """Return the current job that ended as `outcome` does, from the same instances."""
        skipped_uids = {instance.sop_instance_uid for instance in outcome.skipped}
        used_ids = _select_used_ids(self.available, outcome.status, skipped_uids)
        removed_ids = _get_ids(version for version in self.resolved.included if version.removed)
        reason = outcome.reason and sanitize_text(outcome.reason)
        return _find_last(
            job
            for job in self.current_jobs
            if (job.status, job.given_up) == (outcome.status, given_up)
            and (given_up or job.reason == reason)
            and job.used_ids - removed_ids == used_ids
        )

    def has_valid_report(self) -> bool:
        """Return whether an earlier analysis still holds for every image and mark there is."""
        reportable_ids = _get_ids(version for version in self.available if version.is_reportable)
        return any(
            job.status == Status.ANALYZED
            and reportable_ids <= job.input_ids
            and not self.is_invalidated(job)
            for job in self.current_jobs
        )

    def list_replaced_jobs(self, *, withdraws: bool = False) -> list[EarlierJob]:
        """Return the jobs whose reports a new one replaces at some destination, oldest first.

        A superseded report is still the latest at a destination that its successor never reached.
        A report that `withdraws` replaces an invalidated one even without covering it.
        """
        replaced_jobs, is_hidden = [], False
        for job in reversed(self.earlier_jobs):
            is_replaced = self.is_covered(job) or (withdraws and self.is_invalidated(job))
            if job.was_released and is_replaced and (job.is_current or not is_hidden):
                replaced_jobs.append(job)
            is_hidden |= job.was_delivered
        return replaced_jobs[::-1]

    def find_identity(self) -> InstanceIdentity | None:
        """Return the identity that most of the images state; of equals, the latest."""
        images = sorted((v for v in self.available if v.is_image), key=lambda v: -v.id)
        counts = Counter(image.identity for image in images if image.identity)
        return counts.most_common(1)[0][0] if counts else None


def read_inputs(database: Database, claim: Claim) -> JobInputs:
    """Read the claimed job's instances and its study's history."""
    is_earlier = (jobs.c.study_id == claim.study_id) & (jobs.c.id < claim.job_id)
    is_settled = jobs.c.outcome.is_not(None) | (jobs.c.state == JobState.CANCELLED)
    with database.read() as connection:
        versions = read_versions(connection, claim.study_id, claim.job_id)
        query = sa.select(jobs).where(is_earlier, is_settled).order_by(jobs.c.id)
        rows = connection.execute(query).all()
        return JobInputs(
            job_id=claim.job_id,
            versions=versions,
            earlier_jobs=[_read_earlier_job(connection, r, versions) for r in rows if r.outcome],
            baseline_job_id=rows[-1].id if rows else 0,
            is_baseline_cancelled=bool(rows) and rows[-1].state == JobState.CANCELLED,
        )


def _read_earlier_job(
    connection: sa.Connection, job: sa.Row, versions: Sequence[InstanceVersion]
) -> EarlierJob:
    if job.input_ids is None:  # release 0.1.0 did not record them
        input_ids = _get_ids(resolve_versions(versions, job.id).included)
    else:
        input_ids = frozenset(job.input_ids)
    skipped = sa.select(skipped_instances.c.sop_instance_uid).filter_by(job_id=job.id)
    used_ids = _select_used_ids(
        [version for version in versions if version.id in input_ids],
        job.outcome,
        set(connection.scalars(skipped)),
    )
    is_own = results.c.job_id == job.id
    result_rows = connection.execute(sa.select(results).where(is_own).order_by(results.c.id)).all()
    sent = connection.execute(sa.select(deliveries).join(results).where(is_own)).all()
    result_rows = [row for row in result_rows if NOTIFICATION_FORMAT not in row.formats]
    is_available = bool(result_rows) and (bool(sent) or not job.withheld)
    return EarlierJob(
        id=job.id,
        status=job.outcome,
        reason=job.outcome_reason,
        given_up=job.given_up,
        removed=job.removed_at is not None,
        input_ids=input_ids,
        used_ids=used_ids,
        objects=tuple(map(_parse_result, result_rows)),
        is_current=job.superseded_by is None,
        was_released=any(row.attempted for row in sent) if sent else is_available,
        was_delivered=is_available and all(row.state not in _UNSENT_STATES for row in sent),
    )


def _select_used_ids(
    inputs: Iterable[InstanceVersion], status: str, skipped_uids: Collection[str]
) -> frozenset[int]:
    """A report that nothing was analyzed skips every image, and is about them all."""
    if status == Status.ANALYZED:
        return _get_ids(v for v in inputs if v.sop_instance_uid not in skipped_uids)
    return _get_ids(version for version in inputs if version.is_reportable)


def _get_ids(versions: Iterable[InstanceVersion]) -> frozenset[int]:
    return frozenset(version.id for version in versions)


def _find_last(candidates: Iterable[EarlierJob]) -> EarlierJob | None:
    """A job that only repeated an outcome has no results, so one that has them is preferred."""
    return max(candidates, key=lambda job: (bool(job.objects), job.id), default=None)


def _parse_result(row: sa.Row) -> ResultObject:
    return ResultObject(
        formats=frozenset(map(ResultFormat, row.formats)),
        sop_class_uid=row.sop_class_uid,
        sop_instance_uid=row.sop_instance_uid,
        series_instance_uid=row.series_instance_uid,
        path=row.path,
    )
