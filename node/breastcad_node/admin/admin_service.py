"""Every operation that shows a patient or changes the node.

Each calls `AdminService._authorize` first, which checks the user's role and writes the audit entry.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from breastcad.core.errors import BreastcadError
from breastcad_node.admin import audit
from breastcad_node.admin.audit import Actor, AuditAction, AuditEntry, AuditFilter
from breastcad_node.admin.permissions import PermissionDeniedError, get_required_role, is_permitted
from breastcad_node.admin.roles import UserRole
from breastcad_node.jobs import queries
from breastcad_node.jobs.database import Database
from breastcad_node.jobs.queries import JobDetail, JobSummary
from breastcad_node.jobs.worklist import JobFilter
from breastcad_node.reporting.outcome import FINDINGS_IMAGE, RESULT_JSON
from breastcad_node.settings import Recipient, Settings
lazy from breastcad_node.admin.destination_status import record_check
lazy from breastcad_node.admin.erasure import purge_deleted_rows
lazy from breastcad_node.admin.job_csv import generate_job_csv
lazy from breastcad_node.admin.job_view import (
    JobView,
    ReportLine,
    describe_wait,
    group_inputs,
    list_downloads,
)
lazy from breastcad_node.admin.monitoring.drift import reset_baseline
lazy from breastcad_node.admin.monitoring.outcomes import (
    ImportSummary,
    KnownOutcome,
    import_outcomes,
)
lazy from breastcad_node.admin.status import find_queue_blocker
lazy from breastcad_node.jobs import actions
lazy from breastcad_node.jobs.actions import ActionError, JobAction
lazy from breastcad_node.jobs.conflicts import list_job_instances
lazy from breastcad_node.jobs.outbox import expedite_deliveries
lazy from breastcad_node.jobs.routing import (
    SHADOW_MODE_REASON,
    read_routed_study,
    select_recipients,
)
lazy from breastcad_node.reporting.result_json import load_report
lazy from breastcad_node.reporting.statements import WARNING_TOPICS, build_statements
lazy from breastcad_node.storage.spool import Spool
lazy from breastcad_node.transport.sender import check_destination


class NotFoundError(BreastcadError):
    """A job, file, input or destination does not exist."""


@dataclass(frozen=True)
class ActionResult:
    """What an action did, in the past tense, so that the message stays true.

    `job_id` is the job to follow, which after a retry is a new one.
    """

    message: str
    job_id: int | None = None


@dataclass(frozen=True, kw_only=True)
class ActionOptions:
    """The arguments of a job action. The field names are the API's query parameters.

    Attributes:
        destination: Limits a resend to the destination of this name.
        confirm_superseded: Resend although a later job has replaced the results.
        input: For `leave-out`, the IDs of the job's input groups.
    """

    destination: str | None = None
    confirm_superseded: bool = False
    input: Sequence[int] = ()


NO_OPTIONS = ActionOptions()


@dataclass(frozen=True)
class AdminService:
    """The operations of one `actor`, whether called from a page, the API or a command."""

    settings: Settings
    database: Database
    actor: Actor
    role: UserRole

    def list_jobs(self, job_filter: JobFilter, *, limit: int) -> list[JobSummary]:
        """Return up to `limit` jobs that match `job_filter`, in its order."""
        if jobs := queries.list_jobs(self.database, job_filter, limit=limit):
            job_ids = _format_ranges(sorted(job.id for job in jobs))
            self._authorize(AuditAction.LIST, detail=f"{_describe_filter(job_filter)}: {job_ids}")
        return jobs

    def export_jobs(self, job_filter: JobFilter) -> Iterator[str]:
        """Return every job that matches `job_filter`, as chunks of CSV text."""
        self._authorize(AuditAction.EXPORT, detail=_describe_filter(job_filter))
        return generate_job_csv(queries.iterate_job_batches(self.database, job_filter))

    def get_job(self, job_id: int) -> JobView:
        """Return the job `job_id` in full, or raise `NotFoundError`."""
        job = self._get_job_detail(job_id)
        self._authorize(AuditAction.VIEW, job_id=job_id)
        available_actions = actions.list_available_actions(self.database, job_id)
        analysis, report = None, []
        if result_path := self._find_result_file(job, RESULT_JSON):
            try:
                analysis = json.loads(result_path.read_bytes())
                report = _read_report_lines(result_path.parent)
            except ValueError:
                text = f"{RESULT_JSON} is damaged, so the report cannot be shown."
                report = [ReportLine(topic="Error", text=text, uids=[], is_warning=True)]
        return JobView(
            **vars(job),
            analysis=analysis,
            report=report,
            has_picture=bool(self._find_result_file(job, FINDINGS_IMAGE)),
            downloads=[] if job.removed_at else list(list_downloads(job.results)),
            inputs=group_inputs(list_job_instances(self.database, job_id)),
            waiting=describe_wait(job, self.database.now(), find_queue_blocker(self.database)),
            actions=[
                action
                for action in JobAction
                if action in available_actions and is_permitted(self.role, AuditAction[action.name])
            ],
        )

    def get_file(self, job_id: int, name: str) -> tuple[Path, str]:
        """Return the path of the job's result file `name`, and a descriptive name to save it as."""
        job = self._get_job_detail(job_id)
        file_names = {FINDINGS_IMAGE: FINDINGS_IMAGE, RESULT_JSON: RESULT_JSON} | {
            download.name: f"{download.label.lower().replace(' ', '-')}.dcm"
            for download in list_downloads(job.results)
        }
        if not (path := name in file_names and self._find_result_file(job, name)):
            raise NotFoundError(f"job {job_id} has no file {name!r}")
        if name == FINDINGS_IMAGE:
            self._authorize(AuditAction.VIEW, job_id=job_id)
        else:
            self._authorize(AuditAction.DOWNLOAD, job_id=job_id, detail=name)
        return path, f"job-{job_id}-{file_names[name]}"

    def list_audit_entries(self, audit_filter: AuditFilter, *, limit: int) -> list[AuditEntry]:
        """Return up to `limit` audit entries that match `audit_filter`, newest first."""
        self._authorize(AuditAction.VIEW_AUDIT)
        return audit.list_entries(self.database, audit_filter, limit=limit)

    def apply_action(
        self, action: JobAction, job_id: int, options: ActionOptions = NO_OPTIONS
    ) -> ActionResult:
        """Apply `action` to a job. Raises `ActionError` if the job's state does not allow it."""
        targets, exclusions = self._select_targets(self._get_job_detail(job_id), options)
        database, actor = self.database, self.actor.name
        with self._audit_attempt(AuditAction[action.name], job_id, _describe_options(options)):
            match action:
                case JobAction.RETRY:
                    new_id = actions.retry_job(database, job_id, targets, actor=actor)
                    if new_id != job_id:
                        return self._report_queued(
                            f"Job {job_id} was retried as job {new_id}", new_id
                        )
                    message = f"Only the delivery of job {job_id} had failed, so it was repeated."
                case JobAction.REANALYZE:
                    new_id = actions.reanalyze_job(database, job_id, actor=actor)
                    return self._report_queued(
                        f"Job {job_id} was queued for reanalysis as job {new_id}", new_id
                    )
                case JobAction.RESEND if exclusions and not targets:
                    raise ActionError(f"job {job_id} cannot be sent: {exclusions}")
                case JobAction.RESEND:
                    actions.resend_results(
                        database,
                        job_id,
                        targets,
                        actor=actor,
                        confirm_superseded=options.confirm_superseded,
                    )
                    message = f"The results of job {job_id} were queued for delivery again."
                case JobAction.ANALYZE_NOW:
                    actions.analyze_now(database, job_id, actor=actor)
                    return self._report_queued(f"Job {job_id} was put first in the queue", job_id)
                case JobAction.EXCLUDE:
                    return self._exclude_inputs(job_id, options.input)
                case JobAction.CANCEL:
                    actions.cancel_job(database, job_id, actor=actor)
                    message = f"Job {job_id} was cancelled."
                case JobAction.DELETE:
                    spool = Spool(self.settings.data_dir)
                    actions.delete_study(database, spool, job_id, actor=actor)
                    message = f"The images, results and patient of job {job_id} were deleted."
                    message = " ".join(filter(None, (message, purge_deleted_rows(database))))
        return ActionResult(message, job_id)

    def list_reanalyzable_jobs(self, job_filter: JobFilter) -> list[int]:
        """Return the IDs of the matching jobs that hold a study's current report and its images."""
        return [
            job.id
            for batch in queries.iterate_job_batches(self.database, job_filter)
            for job in batch
            if job.version and job.finished_at and not (job.superseded_by or job.removed_at)
        ]

    def reanalyze_jobs(self, job_filter: JobFilter) -> ActionResult:
        """Queue a reanalysis, behind live work, of each job from `list_reanalyzable_jobs`."""
        self._authorize(AuditAction.REANALYZE, detail=_describe_filter(job_filter))
        queued_count = 0
        for job_id in sorted(self.list_reanalyzable_jobs(job_filter)):
            with suppress(ActionError):  # another job of its study has not ended
                actions.reanalyze_job(self.database, job_id, actor=self.actor.name, is_batch=True)
                queued_count += 1
        return ActionResult(f"Studies queued for reanalysis: {queued_count}.")

    def pause_queue(self) -> ActionResult:
        """Stop workers from claiming jobs."""
        self._authorize(AuditAction.PAUSE)
        actions.pause_queue(self.database, actor=self.actor.name)
        return ActionResult("The queue was paused.")

    def resume_queue(self) -> ActionResult:
        """Let workers claim jobs again."""
        self._authorize(AuditAction.RESUME)
        actions.resume_queue(self.database)
        return ActionResult("The queue was resumed.")

    def echo_destination(self, name: str) -> ActionResult:
        """Check the connection to the destination `name`, and if it answers, send what is pending.

        The result becomes the destination's health. Raises `ActionError` if the check fails.
        """
        destination = self._get_destination(name)
        self._authorize(AuditAction.ECHO, detail=name)
        error = check_destination(destination, self.settings)
        record_check(self.database, name, error)
        if error:
            raise ActionError(f"the echo to {name} failed: {error}")
        expedite_deliveries(self.database, name)
        return ActionResult(f"The echo to {name} was answered.")

    def send_pending_results(self, name: str) -> ActionResult:
        """End the backoff of the deliveries that are pending for the destination `name`."""
        self._get_destination(name)
        self._authorize(AuditAction.SEND_NOW, detail=name)
        expedite_deliveries(self.database, name)
        return ActionResult(f"The results that waited for {name} were made due at once.")

    def authorize_store(self) -> None:
        """Check and audit a request to store objects."""
        self._authorize(AuditAction.STORE)

    def authorize_pull(self, detail: str) -> None:
        """Check and audit a retrieval from an archive. `detail` must name no patient."""
        self._authorize(AuditAction.PULL, detail=detail)

    def reset_baseline(self, scanner: str) -> ActionResult:
        """Accept the recent results of `scanner` as normal, which ends its drift warning."""
        if scanner not in ("", *queries.list_distinct_values(self.database, "scanner")):
            raise NotFoundError(f"there is no scanner {scanner!r}")
        self._authorize(AuditAction.RESET_BASELINE, detail=scanner)
        reset_baseline(self.database, scanner)
        return ActionResult(f"The baseline of {scanner or 'unnamed scanners'} was restarted.")

    def import_outcomes(self, outcomes: Sequence[KnownOutcome]) -> ImportSummary:
        """Attach `outcomes` to the studies that they match."""
        self._authorize(AuditAction.IMPORT_OUTCOMES, detail=f"{len(outcomes)} rows")
        return import_outcomes(self.database, outcomes)

    def _select_targets(
        self, job: JobDetail, options: ActionOptions
    ) -> tuple[list[Recipient], str | None]:
        """Return where a resend goes, and why not elsewhere. A named destination needs no rule."""
        if self.settings.shadow_mode:
            return [], SHADOW_MODE_REASON
        if options.destination:
            return [self._get_destination(options.destination)], None
        with self.database.read() as connection:
            study = read_routed_study(connection, job.id, self.database.now())
        routed, _ = select_recipients(study, self.settings.recipients)
        names = {each.name for each in routed} | {each.destination for each in job.deliveries}
        targets = [each for each in self.settings.recipients if each.name in names]
        hint = "no routing rule matches it; name a destination to send it there anyway"
        return targets, hint if self.settings.recipients else None

    def _exclude_inputs(self, job_id: int, input_ids: Sequence[int]) -> ActionResult:
        groups = {each.id: each for each in group_inputs(list_job_instances(self.database, job_id))}
        if not input_ids or not groups.keys() >= set(input_ids):
            raise ActionError(
                f"input must be among the IDs of job {job_id}'s inputs, {list(groups)}, "
                f"not {list(input_ids)}"
            )
        instance_ids = [each for input_id in input_ids for each in groups[input_id].instance_ids]
        new_id = actions.exclude_instances(
            self.database, job_id, instance_ids, actor=self.actor.name
        )
        descriptions = " and ".join(groups[input_id].description for input_id in input_ids)
        return self._report_queued(f"{descriptions} was left out of job {new_id}", new_id)

    def _report_queued(self, clause: str, job_id: int) -> ActionResult:
        blocker = find_queue_blocker(self.database)
        return ActionResult(f"{clause}, but {blocker}." if blocker else f"{clause}.", job_id)

    @contextmanager
    def _audit_attempt(
        self, action: AuditAction, job_id: int, detail: str | None
    ) -> Iterator[None]:
        entry_id = self._authorize(action, job_id=job_id, detail=detail)
        try:
            yield
        except BreastcadError as error:
            assert entry_id
            audit.mark_refused(self.database, entry_id, str(error))
            raise

    def _authorize(
        self, action: AuditAction, *, job_id: int | None = None, detail: str | None = None
    ) -> int | None:
        """Audit `action` and return the entry's ID, or audit and raise its refusal."""
        if is_permitted(self.role, action):
            return audit.record_action(
                self.database, self.actor, action, job_id=job_id, detail=detail
            )
        reason = f"{action}: this needs the role {get_required_role(action)}, not {self.role}"
        audit.record_action(
            self.database, self.actor, AuditAction.REFUSED, job_id=job_id, detail=reason
        )
        raise PermissionDeniedError(reason)

    def _get_job_detail(self, job_id: int) -> JobDetail:
        if job := queries.get_job_detail(self.database, job_id):
            return job
        raise NotFoundError(f"there is no job {job_id}")

    def _get_destination(self, name: str) -> Recipient:
        if destination := {each.name: each for each in self.settings.recipients}.get(name):
            return destination
        raise NotFoundError(f"there is no destination {name}")

    def _find_result_file(self, job: JobDetail, name: str) -> Path | None:
        path = job.folder and self.settings.data_dir / job.folder / name
        return path if path and path.is_file() else None


def _read_report_lines(directory: Path) -> list[ReportLine]:
    report = load_report(directory)
    return [
        ReportLine(
            topic=statement.topic,
            text=statement.text,
            uids=list(statement.uids),
            is_warning=statement.topic in WARNING_TOPICS,
        )
        for statement in (build_statements(report) if report else ())
    ]


def _describe_filter(job_filter: JobFilter) -> str:
    """Describe `job_filter` without its search text, which identifies a patient."""
    criteria = (
        "a search" if name == "search" else f"{name} {value}"
        for name, value in vars(job_filter).items()
        if value != getattr(queries.ALL_JOBS, name)
    )
    return ", ".join(criteria) or "all"


def _describe_options(options: ActionOptions) -> str | None:
    parts = (
        options.destination,
        "although superseded" if options.confirm_superseded else None,
        *(f"input {input_id}" for input_id in options.input),
    )
    return ", ".join(filter(None, parts)) or None


def _format_ranges(ascending_ids: Sequence[int]) -> str:
    """Format [1, 2, 3, 7] as "1-3, 7"."""
    groups = groupby(enumerate(ascending_ids), lambda pair: pair[1] - pair[0])
    runs = ([job_id for _, job_id in group] for _, group in groups)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
