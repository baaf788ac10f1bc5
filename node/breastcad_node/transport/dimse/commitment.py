"""Storage commitment (PS3.4 annex J), as SCP for modalities and as SCU for destinations."""

import logging
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydicom import Dataset
from pydicom.uid import UID, generate_uid
from pynetdicom import build_context, build_role, evt

from breastcad_node.dicom.attributes import get_text
from breastcad_node.jobs import commitments
from breastcad_node.jobs.commitments import CommitmentRequest, InstanceReference
from breastcad_node.jobs.database import Database
from breastcad_node.jobs.text import sanitize_text
from breastcad_node.settings import Destination, DimsePeer, ListenerSettings
from breastcad_node.storage.spool import Spool
from breastcad_node.transport.dimse.associations import STORAGE_COMMITMENT
from breastcad_node.transport.dimse.requestor import Requestor
from breastcad_node.transport.messages import PeerUnavailableError
from breastcad_node.transport.part10 import HeaderError, read_header

log = logging.getLogger(__name__)

WELL_KNOWN_INSTANCE = UID("1.2.840.10008.1.20.1.1")
# A peer may send its verdict on the request's association, while that is open.
_SAME_ASSOCIATION_SECONDS = 1
_REQUEST_ACTION = 1
_ALL_COMMITTED_EVENT, _FAILURES_EXIST_EVENT = 1, 2
# PS3.7 annex C, and PS3.3 section C.14.1.1.
_SUCCESS, _PROCESSING_FAILURE, _NO_SUCH_INSTANCE, _INVALID_ARGUMENT = 0, 0x0110, 0x0112, 0x0115
_CLASS_INSTANCE_CONFLICT, _NOT_AUTHORIZED = 0x0119, 0x0124


def handle_request(
    settings: ListenerSettings, database: Database, event: evt.Event
) -> tuple[int, None]:
    """Handle `EVT_N_ACTION`. Success only means that a verdict will follow."""
    requestor, information = event.assoc.requestor, event.action_information
    if all(peer.ae_title != requestor.ae_title for peer in settings.commitment_peers):
        log.warning("refused %s storage commitment: not in commitment_peers", requestor.address)
        return _NOT_AUTHORIZED, None
    references = _read_references(information, "ReferencedSOPSequence")
    transaction_uid = _get_uid(information, "TransactionUID")
    if event.action_type != _REQUEST_ACTION or not (transaction_uid and references):
        return _INVALID_ARGUMENT, None
    commitments.record_request(database, requestor.ae_title, transaction_uid, references)
    return _SUCCESS, None


def handle_verdict(database: Database, event: evt.Event) -> tuple[int, None]:
    """Handle `EVT_N_EVENT_REPORT`. The verdict of an unknown transaction has no effect."""
    information = event.event_information
    committed, failed = (
        {reference.sop_instance_uid for reference in _read_references(information, keyword)}
        for keyword in ("ReferencedSOPSequence", "FailedSOPSequence")
    )
    transaction_uid = _get_uid(information, "TransactionUID")
    commitments.record_verdict(
        database, transaction_uid, committed_uids=committed, failed_uids=failed
    )
    return _SUCCESS, None


class CommitmentResponder:
    """Sends the verdict on each request of `peer`, over a new association."""

    def __init__(self, peer: DimsePeer, spool: Spool, database: Database, *, ae_title: str) -> None:
        self._peer_title, self._spool, self._database = peer.ae_title, spool, database
        self.requestor = Requestor(peer, ae_title)
        self._last_error: str | None = None

    def send_due_verdicts(self) -> None:
        """Answer the due requests, until one attempt fails."""
        while request := commitments.claim_request(self._database, self._peer_title):
            try:
                self._send_verdict(request)
            except PeerUnavailableError as error:
                if str(error) != self._last_error:
                    log.warning("storage commitment for %s: %s", self._peer_title, error)
                self._last_error = str(error)
                return
            self._last_error = None
            commitments.delete_request(self._database, request)

    def _send_verdict(self, request: CommitmentRequest) -> None:
        verdict = self._build_verdict(request)
        event = _FAILURES_EXIST_EVENT if "FailedSOPSequence" in verdict else _ALL_COMMITTED_EVENT
        role = build_role(STORAGE_COMMITMENT, scp_role=True)
        association = self.requestor.associate([build_context(STORAGE_COMMITMENT)], [role])
        response = Dataset()
        with suppress(RuntimeError, ValueError):  # the context was rejected
            response, _ = association.send_n_event_report(
                verdict, event, STORAGE_COMMITMENT, WELL_KNOWN_INSTANCE
            )
        association.release()
        # Any status means that the verdict arrived, and a retry would get the same.
        if "Status" not in response:
            raise PeerUnavailableError("it did not take the verdict")

    def _build_verdict(self, request: CommitmentRequest) -> Dataset:
        uids = [reference.sop_instance_uid for reference in request.references]
        files = commitments.find_stored_files(self._database, uids)
        committed, failed = [], []
        for reference, item in zip(
            request.references, _build_items(request.references), strict=True
        ):
            file = files.get(reference.sop_instance_uid)
            if reason := self._check_file(reference, *file) if file else _NO_SUCH_INSTANCE:
                item.FailureReason = reason
                failed.append(item)
            else:
                committed.append(item)
        verdict = Dataset()
        verdict.TransactionUID = request.transaction_uid
        if committed:
            verdict.ReferencedSOPSequence = committed
        if failed:
            verdict.FailedSOPSequence = failed
        return verdict

    def _check_file(self, reference: InstanceReference, path: Path, checksum: str | None) -> int:
        """Return the Failure Reason for a stored file, or 0 if it is intact."""
        with suppress(OSError, HeaderError):
            if self._spool.is_intact(path, checksum):
                sop_class_uid = _get_uid(
                    read_header(self._spool.root / path).dataset, "SOPClassUID"
                )
                return 0 if sop_class_uid == reference.sop_class_uid else _CLASS_INSTANCE_CONFLICT
        return _PROCESSING_FAILURE


class CommitmentRequestor:
    """Asks `destination` to commit the results that it has stored."""

    def __init__(self, destination: Destination, database: Database, *, ae_title: str) -> None:
        self._name, self._database = destination.name, database
        self.requestor = Requestor(destination, ae_title)

    def send_due_request(self) -> None:
        """Send one request for the results that are due, if there are any."""
        transaction_uid = generate_uid(prefix=None)
        if references := commitments.claim_uncommitted(self._database, self._name, transaction_uid):
            try:
                self._send_request(transaction_uid, references)
            except PeerUnavailableError as error:
                commitments.record_request_error(self._database, transaction_uid, str(error))

    def _send_request(self, transaction_uid: str, references: Sequence[InstanceReference]) -> None:
        request, response = Dataset(), Dataset()
        request.TransactionUID = transaction_uid
        request.ReferencedSOPSequence = _build_items(references)
        association = self.requestor.associate([build_context(STORAGE_COMMITMENT)])
        association.bind(evt.EVT_N_EVENT_REPORT, partial(handle_verdict, self._database))
        with suppress(RuntimeError, ValueError):  # the context was rejected
            response, _ = association.send_n_action(
                request, _REQUEST_ACTION, STORAGE_COMMITMENT, WELL_KNOWN_INSTANCE
            )
            time.sleep(_SAME_ASSOCIATION_SECONDS)
        association.release()
        if "Status" not in response:
            raise PeerUnavailableError("it does not take storage commitment requests")
        if response.Status != _SUCCESS:
            raise PeerUnavailableError(f"it refused the request (status {response.Status:04X})")


def _read_references(dataset: Dataset, keyword: str) -> list[InstanceReference]:
    return [
        InstanceReference(
            _get_uid(item, "ReferencedSOPClassUID"), _get_uid(item, "ReferencedSOPInstanceUID")
        )
        for item in dataset.get(keyword) or ()
    ]


def _build_items(references: Iterable[InstanceReference]) -> list[Dataset]:
    return [*map(build_reference_item, references)]


def _get_uid(dataset: Dataset, keyword: str) -> str:
    return sanitize_text(get_text(dataset, keyword), max_length=256)


def build_reference_item(reference: InstanceReference) -> Dataset:
    """Return `reference` as an item of a Referenced or Failed SOP Sequence."""
    item = Dataset()
    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = reference
    return item
