"""Runs a second bundle on each analyzed job's inputs. Its results are recorded, and never sent."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from breastcad_node.analysis import tasks
from breastcad_node.analysis.process import (
    AnalysisProcess,
    CrashError,
    LoadedAnalyzer,
    StoppedError,
)
from breastcad_node.jobs import challenger_queue
from breastcad_node.jobs.challenger_queue import ChallengerClaim
from breastcad_node.jobs.database import Database
from breastcad_node.jobs.pulls import measure_queue_load
from breastcad_node.jobs.queue import MAX_STALLS
from breastcad_node.reporting.outcome import Status, StudyOutcome
from breastcad_node.settings import AnalysisSettings
from breastcad_node.storage.spool import Spool


class Challenger:
    """Has its own child process, so that its crashes and timeouts delay no live job."""

    def __init__(
        self,
        settings: AnalysisSettings,
        spool: Spool,
        database: Database,
        *,
        load: Callable[[], LoadedAnalyzer],
        stopping: threading.Event,
    ) -> None:
        self._settings, self._spool, self._database = settings, spool, database
        self._stopping = stopping
        self._claim: ChallengerClaim | None = None
        self._process = AnalysisProcess(
            load, is_cancelled=stopping.is_set, memory_limit_gb=settings.memory_limit_gb
        )

    def load_bundle(self) -> str:
        """Load and verify the bundle, unless that has been done, and return its label."""
        return self._process.ensure_started()

    def run_due_jobs(self) -> None:
        """Analyze the jobs that await the challenger, for as long as no live job is due."""
        with suppress(StoppedError):
            while not (self._stopping.is_set() or measure_queue_load(self._database).live_count):
                if not (claim := challenger_queue.claim_challenge(self._database)):
                    return
                self._claim = claim
                try:
                    challenger_queue.commit_challenge(self._database, claim, self._analyze(claim))
                finally:
                    self._claim = None

    def renew_lease(self) -> None:
        """Extend the lease on the job that is being analyzed."""
        if claim := self._claim:
            challenger_queue.renew_challenge(self._database, claim)

    def close(self) -> None:
        """End the child process."""
        self._process.close()

    def _analyze(self, claim: ChallengerClaim) -> StudyOutcome:
        build_failure = partial(StudyOutcome, status=Status.FAILED, bundle=self.load_bundle())
        if not claim.paths:
            return build_failure(reason="The images were removed before the challenger ran.")
        if claim.attempt > MAX_STALLS:
            return build_failure(reason=f"The challenger was interrupted {MAX_STALLS} times.")
        with TemporaryDirectory(prefix="breastcad-") as directory:
            request = tasks.AnalysisRequest(
                files=tuple(self._spool.root / path for path in claim.paths),
                output_directory=Path(directory, "challenger"),
                formats=frozenset(),
                replaces=(),
            )
            try:
                task = partial(tasks.analyze_study, request)
                timeout_seconds = self._settings.time_limit_seconds
                return self._process.run_task(task, timeout_seconds=timeout_seconds)[0]
            except CrashError as crash:
                return build_failure(reason=f"{crash}.")
