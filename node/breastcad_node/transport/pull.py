"""Fetches studies from an archive into the spool, one at a time and behind live work."""

import re
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from enum import StrEnum
from functools import partial

from breastcad_node.jobs import pulls
from breastcad_node.jobs.database import Database
from breastcad_node.jobs.outbox import compute_retry_delay
from breastcad_node.settings import Origin, Settings, Source
from breastcad_node.storage.spool import Spool
from breastcad_node.transport.archive import Archive, ArchivedStudy, IncompleteResponseError
from breastcad_node.transport.dicomweb.web_archive import WebArchive
from breastcad_node.transport.dimse.dimse_archive import DimseArchive
from breastcad_node.transport.ingest import Ingest
from breastcad_node.transport.messages import PeerUnavailableError

MAX_ATTEMPTS = 3
# After this many requests in a row have used all their attempts, the archive counts as down.
MAX_CONSECUTIVE_OUTAGES = 3
_QUEUE_POLL_SECONDS = 0.5
# DICOM has no escape for its wildcards or its value delimiter.
_WILDCARD = re.compile(r"[*?\\]")
_UID = re.compile(r"[0-9]+(\.[0-9]+)*")


class PullStatus(StrEnum):
    """What became of one request or one study."""

    FETCHED = "fetched"
    PRESENT = "already here"
    NOT_FOUND = "not found"
    FAILED = "failed"


@dataclass(frozen=True)
class PullRequest:
    """One query. `keys` are exact values by DICOM keyword, and `label` names it to the user."""

    label: str
    keys: dict[str, str]


@dataclass(frozen=True)
class PullResult:
    """The result for one study of the request `label`, or for the request if it found none."""

    label: str
    status: PullStatus
    study_instance_uid: str | None = None
    detail: str | None = None


def list_daily_requests(first_day: date, last_day: date) -> list[PullRequest]:
    """Return one request for each day, which keeps responses below an archive's match limit."""
    days = (first_day + timedelta(offset) for offset in range((last_day - first_day).days + 1))
    return [PullRequest(day.isoformat(), {"StudyDate": day.strftime("%Y%m%d")}) for day in days]


class Puller:
    """Pulls the studies of `modalities` from `source`. `on_wait` receives the cause of a wait."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        source: Source,
        *,
        modalities: Collection[str],
        on_wait: Callable[[str], None] = lambda cause: None,
    ) -> None:
        self._database, self._source = database, source
        self._modalities, self._on_wait = frozenset(modalities), on_wait
        self._ingest = Ingest(settings, Spool(settings.data_dir), database)
        self._archive: Archive = (
            WebArchive(source)
            if source.url
            else DimseArchive(source, settings.listener.ae_title, database)
        )
        self._outage_count, self._next_request_time = 0, 0.0

    def pull_request(self, request: PullRequest) -> Iterator[PullResult]:
        """Fetch the matches of `request` that the node lacks."""
        build_result = partial(PullResult, request.label)
        if any(map(_WILDCARD.search, request.keys.values())):
            yield build_result(PullStatus.NOT_FOUND, detail="a value has *, ? or \\ in it")
            return
        try:
            matches = self._call_archive(partial(self._find_studies, request))
        except (PeerUnavailableError, IncompleteResponseError) as error:
            yield build_result(PullStatus.FAILED, detail=str(error))
            return
        mismatches = [self._find_mismatch(request, study) for study in matches]
        selected = [study for study, found in zip(matches, mismatches, strict=True) if not found]
        if not selected:
            detail = "; ".join(sorted(set(filter(None, mismatches)))) or None
            yield build_result(PullStatus.NOT_FOUND, detail=detail)
        for study in selected:
            try:
                yield build_result(self._pull_study(study), study.uid)
            except (PeerUnavailableError, IncompleteResponseError) as error:
                yield build_result(PullStatus.FAILED, study.uid, str(error))

    def _find_studies(self, request: PullRequest) -> Sequence[ArchivedStudy]:
        keys = dict(request.keys)
        if len(keys) > 1:  # the others identify the study, and this may have lost leading zeros
            keys.pop("PatientID", None)
        if keys.keys() == {"StudyDate"} and len(self._modalities) == 1:
            (keys["ModalitiesInStudy"],) = self._modalities
        matches = self._archive.find_studies(keys)
        if not all(_UID.fullmatch(study.uid) for study in matches):
            raise IncompleteResponseError("a match has no valid Study Instance UID")
        return matches

    def _find_mismatch(self, request: PullRequest, study: ArchivedStudy) -> str | None:
        """Check a match, since archives ignore the keys that they do not support, and fold case."""
        for keyword, expected in request.keys.items():
            actual = study.attributes[keyword]
            is_patient_check = keyword == "PatientID" and len(request.keys) > 1
            if expected != actual and not (is_patient_check and expected == actual.lstrip("0")):
                return f"the archive's match has another {keyword}"
        if study.modalities and not study.modalities & self._modalities:
            return f"the archive's match has no {' or '.join(sorted(self._modalities))}"
        return None

    def _pull_study(self, study: ArchivedStudy) -> PullStatus:
        if pulls.is_study_present(self._database, study.uid):
            return PullStatus.PRESENT
        self._wait_for_queue()
        self._call_archive(partial(self._retrieve_study, study))
        return PullStatus.FETCHED

    def _retrieve_study(self, study: ArchivedStudy) -> None:
        pulls.open_pull(self._database, study.uid)
        name, address = self._source.ae_title or self._source.name, self._source.address
        with self._ingest.run_transfer(
            sender=name, address=address, origin=Origin.PULL
        ) as transfer:
            self._archive.retrieve_study(study, transfer)
        if not pulls.close_pull(self._database, study.uid):
            raise IncompleteResponseError(
                "it reported success, but no object arrived; check its address for this node"
            )

    def _wait_for_queue(self) -> None:
        while True:
            load = pulls.measure_queue_load(self._database)
            if load.live_count:
                self._on_wait("live studies are being analysed")
            elif load.pulled_count >= self._source.max_waiting_studies:
                self._on_wait(f"{load.pulled_count} pulled studies wait for `breastcad serve`")
            else:
                return
            time.sleep(_QUEUE_POLL_SECONDS)

    def _call_archive[T](self, operation: Callable[[], T]) -> T:
        """Run `operation` after the source's pause, with up to `MAX_ATTEMPTS` attempts."""
        if self._outage_count >= MAX_CONSECUTIVE_OUTAGES:
            raise PeerUnavailableError("not tried, because the archive is not answering")
        attempt_count = 0
        while True:
            time.sleep(max(self._next_request_time - time.monotonic(), 0))
            attempt_count, delay_seconds = attempt_count + 1, self._source.pause_seconds
            try:
                result, self._outage_count = operation(), 0
                return result
            except (PeerUnavailableError, IncompleteResponseError) as error:
                if attempt_count == MAX_ATTEMPTS:
                    is_outage = isinstance(error, PeerUnavailableError)
                    self._outage_count = self._outage_count + 1 if is_outage else 0
                    raise
                self._on_wait(str(error))
                delay_seconds += compute_retry_delay(attempt_count).total_seconds()
            finally:
                self._next_request_time = time.monotonic() + delay_seconds
