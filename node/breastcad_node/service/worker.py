"""The worker: claims each queued job, runs its analysis in a child process, commits the outcome."""

import logging
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

from breastcad_node.analysis import tasks
from breastcad_node.analysis.process import (
    AnalysisProcess,
    CrashError,
    LoadedAnalyzer,
    StoppedError,
)
from breastcad_node.dicom.arrival import Readiness
from breastcad_node.jobs import queue
from breastcad_node.jobs.commit import RunRecord, commit_outcome, discard_duplicate_job
from breastcad_node.jobs.completion import QUIET_SECONDS
from breastcad_node.jobs.database import Database
from breastcad_node.jobs.heartbeat import get_process_name
from breastcad_node.jobs.inputs import JobInputs, read_inputs
from breastcad_node.jobs.queue import MAX_CRASHES, MAX_STALLS, Claim, LeaseLostError
from breastcad_node.jobs.retention import remove_expired_studies
from breastcad_node.jobs.versions import InstanceVersion
from breastcad_node.logs import describe_error
from breastcad_node.reporting.outcome import SkippedInstance, Status, StudyOutcome
from breastcad_node.service.notifier import write_notification
from breastcad_node.service.reconciler import Reconciler
from breastcad_node.settings import Settings
from breastcad_node.storage.spool import Spool

log = logging.getLogger(__name__)

# The last defense against a peer that alters and returns whatever it is sent.
MAX_REPORTS = 20
DISK_RETRY_DELAY = timedelta(seconds=15)

_RESEND_ADVICE = "Sending the study again starts a new analysis."
_DAMAGED_REASON = "the stored file is missing, or has changed since it was received"
_WITHDRAWN_REASON = "The earlier result is withdrawn: its images were rejected or corrected."
_REMOVED_REASON = "The study's other images have been removed from this node."


class Worker:
    """Runs one job at a time. `load` is called in the child process, which `stopping` ends."""

    def __init__(
        self,
        settings: Settings,
        spool: Spool,
        database: Database,
        *,
        load: Callable[[], LoadedAnalyzer],
        stopping: threading.Event,
    ) -> None:
        self._settings, self._spool, self._database = settings, spool, database
        self._stopping = stopping
        self._claim: Claim | None = None
        self._lost_claim: Claim | None = None
        self._reconciler = Reconciler(spool, database, self._run_task)
        # Jobs and retention run in different threads, and share the process.
        self._process_lock = threading.Lock()
        self._process = AnalysisProcess(
            load,
            is_cancelled=self._is_cancelled,
            memory_limit_gb=settings.analysis.memory_limit_gb,
        )

    def load_bundle(self) -> str:
        """Load and verify the bundle, unless that has been done, and return its label."""
        with self._process_lock:
            return self._process.ensure_started()

    def run_next_job(self) -> bool:
        """Claim and run one job. Returns False if none was due."""
        if self._stopping.is_set():
            return False
        bundle = self.load_bundle()
        claim = queue.claim_job(self._database, worker=get_process_name(), bundle=bundle)
        if claim is None:
            return False
        self._claim = claim
        try:
            self._run_job(claim)
        except LeaseLostError as error:
            log.warning("%s", error)
            self._spool.remove_results(self._get_results_directory(claim))
        finally:
            self._claim = None
        return True

    def renew_lease(self) -> None:
        """Extend the lease. If the job was cancelled or taken over, its analysis is stopped."""
        if (claim := self._claim) and not queue.renew_lease(self._database, claim):
            self._lost_claim = claim

    def apply_retention(self, days: float) -> None:
        """Remove the studies that ended over `days` ago, after recording their digests."""

        def record_digests(study_id: int) -> None:
            with suppress(CrashError):  # a resend of this study then counts as a correction
                self._reconciler.record_study_digests(study_id)

        with suppress(StoppedError):
            for _ in remove_expired_studies(
                self._database, self._spool, days=days, before_removal=record_digests
            ):
                if self._stopping.is_set():
                    return

    def close(self) -> None:
        """End the child process."""
        self._process.close()

    def _is_cancelled(self) -> bool:
        return self._stopping.is_set() or bool(self._claim and self._claim is self._lost_claim)

    def _run_job(self, claim: Claim) -> None:
        try:
            if claim.stalls >= MAX_STALLS:
                reason = f"The node stopped {MAX_STALLS} times while analysing this study."
                self._give_up(claim, reason)
                return
            try:
                self._process_job(claim)
            except CrashError as crash:
                if claim.crashes + 1 < MAX_CRASHES:
                    queue.requeue_crashed_job(self._database, claim, reason=f"{crash}.")
                else:
                    self._give_up(claim, f"{crash}, on the last of {MAX_CRASHES} tries.")
        except StoppedError:
            queue.release_job(self._database, claim, reason="The node was stopped.")
        except OSError as error:
            reason = f"The data directory cannot be used: {describe_error(error)}."
            log.error("job %d: %s", claim.job_id, reason)
            self._spool.remove_results(self._get_results_directory(claim))
            queue.release_job(self._database, claim, reason=reason, delay=DISK_RETRY_DELAY)

    def _process_job(self, claim: Claim) -> None:
        inputs = self._reconciler.reconcile_inputs(claim)
        original = inputs.find_job_with_same_inputs()
        if (original or inputs.stays_cancelled) and not claim.forced:
            discard_duplicate_job(self._database, claim, inputs, original)
        elif inputs.next_version > MAX_REPORTS and not claim.forced:
            reason = (
                f"This study has had {MAX_REPORTS} reports, so its latest images were not "
                "analysed. Look for a system that alters the study and sends it back."
            )
            commit_outcome(self._database, claim, self._build_failure(reason), ())
        elif damaged := [v for v in inputs.available if not self._reconciler.is_readable(v)]:
            reason = (
                f"{len(damaged)} of the study's {len(inputs.available)} stored files went missing "
                "or changed after they were received."
            )
            self._give_up(claim, reason, damaged=damaged)
        else:
            self._analyze_study(claim, inputs)

    def _analyze_study(self, claim: Claim, inputs: JobInputs) -> None:
        request = self._build_request(claim, inputs, inputs.available)
        outcome, stage_seconds = self._run_task(partial(tasks.analyze_study, request))
        run = RunRecord(stage_seconds=stage_seconds)
        replaced_jobs = inputs.list_replaced_jobs(withdraws=True)
        is_silent = outcome.status == Status.SKIPPED and not outcome.objects
        if is_silent and any(map(inputs.is_invalidated, replaced_jobs)):
            self._withdraw_report(claim, inputs)
            return
        # Only the pixels may show that a series stops short, after the short quiet period.
        is_adaptive = self._settings.listener.quiet_seconds is None and not claim.forced
        if outcome.partial and claim.modality == "CT" and is_adaptive:
            period = timedelta(seconds=QUIET_SECONDS[Readiness.INCOMPLETE])
            run = replace(run, min_quiet_period=period)
        self._commit_outcome(claim, inputs, outcome, run)

    def _withdraw_report(self, claim: Claim, inputs: JobInputs) -> None:
        """Tell the destinations that a report no longer holds, when nothing can replace it."""
        replaced_jobs = inputs.list_replaced_jobs(withdraws=True)
        is_covered = all(map(inputs.is_covered, replaced_jobs))
        reason = _WITHDRAWN_REASON if is_covered else f"{_WITHDRAWN_REASON} {_REMOVED_REASON}"
        # The report is filed by the old images' headers or, after retention, by the note's.
        old_images = [v for v in inputs.versions if v.id in replaced_jobs[-1].used_ids]
        sources = list(filter(self._reconciler.is_readable, old_images)) or inputs.available
        request = self._build_request(claim, inputs, sources, withdraws=True)
        report = self._run_task(partial(tasks.report_failure, request, reason))
        outcome = replace(
            self._build_failure(reason if is_covered else f"{reason} {_RESEND_ADVICE}"),
            status=Status.SKIPPED if is_covered else Status.FAILED,
            objects=report.objects,
            headline=report.headline,
        )
        run = RunRecord(withdraws=True, given_up=not is_covered)
        self._commit_outcome(claim, inputs, outcome, run)

    def _give_up(
        self, claim: Claim, reason: str, *, damaged: Iterable[InstanceVersion] = ()
    ) -> None:
        """Fail the job, and tell the destinations unless an earlier report still holds."""
        inputs = read_inputs(self._database, claim)
        outcome = replace(
            self._build_failure(f"{reason} {_RESEND_ADVICE}"),
            skipped=tuple(SkippedInstance(v.sop_instance_uid, _DAMAGED_REASON) for v in damaged),
        )
        request = self._build_request(claim, inputs, inputs.available)
        if inputs.next_version <= MAX_REPORTS and not inputs.has_valid_report():
            with suppress(CrashError):
                report = self._run_task(partial(tasks.report_failure, request, reason))
                outcome = replace(outcome, objects=report.objects, headline=report.headline)
        self._commit_outcome(claim, inputs, outcome, RunRecord(given_up=True))

    def _commit_outcome(
        self, claim: Claim, inputs: JobInputs, outcome: StudyOutcome, run: RunRecord
    ) -> None:
        settings, database = self._settings, self._database
        root, directory = self._spool.root, self._get_results_directory(claim)
        original = inputs.find_job_with_same_outcome(outcome, given_up=run.given_up)
        # Results that retention removed cannot be resent, so an admin's retry writes new ones.
        needs_report = claim.forced and bool(original and original.removed)
        needs_report |= claim.is_reanalysis and not run.given_up
        if original and not run.withdraws and not needs_report:
            self._spool.remove_results(directory)
            run = replace(run, duplicate_of=original.id)
        else:
            has_receivers = outcome.objects and (settings.webhooks or settings.hl7)
            if has_receivers and (saved := write_notification(database, claim, inputs, directory)):
                run = replace(run, notification=(saved[0], saved[1].relative_to(root)))
            self._spool.sync_results(directory)
            run = replace(run, results_directory=directory.relative_to(root))
        objects = tuple(replace(each, path=each.path.relative_to(root)) for each in outcome.objects)
        outcome = replace(outcome, objects=objects)
        has_challenger = settings.analysis.challenger is not None
        run = replace(run, shadow_mode=settings.shadow_mode, has_challenger=has_challenger)
        commit_outcome(database, claim, outcome, settings.recipients, run)

    def _build_request(
        self,
        claim: Claim,
        inputs: JobInputs,
        versions: Iterable[InstanceVersion],
        *,
        withdraws: bool = False,
    ) -> tasks.AnalysisRequest:
        root = self._spool.root
        return tasks.AnalysisRequest(
            files=tuple(root / version.path for version in versions),
            output_directory=self._spool.create_results_directory(
                claim.study_uid, job_id=claim.job_id, attempt=claim.attempt
            ),
            formats=self._settings.formats,
            replaces=tuple(
                replace(result, path=root / result.path)
                for job in inputs.list_replaced_jobs(withdraws=withdraws)
                for result in job.objects
            ),
            version=inputs.next_version,
        )

    def _get_results_directory(self, claim: Claim) -> Path:
        return self._spool.get_results_directory(
            claim.study_uid, job_id=claim.job_id, attempt=claim.attempt
        )

    def _build_failure(self, reason: str) -> StudyOutcome:
        return StudyOutcome(status=Status.FAILED, reason=reason, bundle=self.load_bundle())

    def _run_task[T](self, task: Callable[[LoadedAnalyzer], T]) -> T:
        timeout_seconds = self._settings.analysis.time_limit_seconds
        with self._process_lock:
            return self._process.run_task(task, timeout_seconds=timeout_seconds)
