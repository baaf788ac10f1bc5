"""The `Transport` that delivers DICOM objects by C-STORE."""

from collections.abc import Generator, Sequence
from pathlib import Path

from pydicom import Dataset, dcmread
from pydicom.errors import InvalidDicomError
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import build_context
from pynetdicom.association import Association

from breastcad_node.dicom.attributes import get_text
from breastcad_node.jobs.outbox import AttemptResult, AttemptStatus
from breastcad_node.jobs.text import sanitize_text
from breastcad_node.logs import describe_error
from breastcad_node.settings import Destination
from breastcad_node.transport.dimse.associations import VERIFICATION
from breastcad_node.transport.dimse.requestor import Requestor
from breastcad_node.transport.messages import Message, PeerUnavailableError

# Proposed in separate contexts, so that a peer which accepts both receives the file's own bytes.
_TRANSFER_SYNTAXES = (ExplicitVRLittleEndian, ImplicitVRLittleEndian)
# PS3.8 table 9-18: abstract syntax, or transfer syntaxes, not supported.
_PERMANENT_CONTEXT_RESULTS = {3, 4}
_MAX_COMMENT_LENGTH = 64

ECHO_UNSUPPORTED = "it answers, but does not take C-ECHO"

# PS3.4 table B.2-1 and PS3.7 annex C, as (first code, last code, status, description).
# The first row that matches applies.
_STORE_STATUSES = (
    (0x0001, 0x0001, AttemptStatus.STORED, "stored with a warning"),
    (0x0107, 0x0107, AttemptStatus.STORED, "stored with a warning"),
    (0x0111, 0x0111, AttemptStatus.STORED, "it had this object already"),
    (0x0116, 0x0116, AttemptStatus.STORED, "stored with a warning"),
    (0x0122, 0x0122, AttemptStatus.UNSUPPORTED, "it does not support this class of object"),
    (0x0124, 0x0124, AttemptStatus.UNAVAILABLE, "this node is not authorised to store there"),
    (0x0213, 0x0213, AttemptStatus.UNAVAILABLE, "it is out of resources"),
    # dcm4chee reports permanent errors, such as a conflicting patient, in this part of A7xx.
    (0xA770, 0xA779, AttemptStatus.REFUSED, "it refused the object"),
    (0xA700, 0xA7FF, AttemptStatus.UNAVAILABLE, "it is out of resources"),
    (0xB000, 0xBFFF, AttemptStatus.STORED, "stored with a warning"),
    (0x0000, 0xFFFF, AttemptStatus.REFUSED, "it refused the object"),
)


def interpret_store_status(code: int, comment: str = "") -> AttemptResult:
    """Convert a C-STORE response's Status `code` and Error Comment to the outbox's result."""
    if code == 0:
        return AttemptResult(AttemptStatus.STORED)
    status, description = next(row[2:] for row in _STORE_STATUSES if row[0] <= code <= row[1])
    peer_comment = sanitize_text(comment, max_length=_MAX_COMMENT_LENGTH)
    return AttemptResult(status, f"{description} (status {code:04X})", peer_comment or None)


class StoreTransport:
    """Sends each batch to `destination` over one association, calling as `ae_title`."""

    def __init__(self, destination: Destination, ae_title: str) -> None:
        self._requestor = Requestor(destination, ae_title)

    def send_batch(self, messages: Sequence[Message]) -> Generator[AttemptResult]:
        """See `Transport.send_batch`."""
        contexts = [
            build_context(sop_class_uid, syntax)
            for sop_class_uid in sorted({message.content_type for message in messages})
            for syntax in _TRANSFER_SYNTAXES
        ]
        try:
            association = self._requestor.associate(contexts)
        except PeerUnavailableError as error:
            yield from [AttemptResult(AttemptStatus.UNAVAILABLE, str(error))] * len(messages)
            return
        try:
            for message in messages:
                yield _send_message(association, message)
                if association.accepted_contexts and not association.is_established:
                    return
        finally:
            association.release()

    def check_connection(self) -> str | None:
        """Send a C-ECHO. Return the error, or None."""
        try:
            association = self._requestor.associate([build_context(VERIFICATION)])
        except PeerUnavailableError as error:
            return str(error)
        if not association.is_established:
            return ECHO_UNSUPPORTED
        try:
            return None if association.send_c_echo().get("Status") == 0 else "it refused the C-ECHO"
        finally:
            association.release()

    def abort(self) -> None:
        """See `Transport.abort`."""
        self._requestor.abort()


def _send_message(association: Association, message: Message) -> AttemptResult:
    accepted_syntaxes = {
        context.transfer_syntax[0]
        for context in association.accepted_contexts
        if context.abstract_syntax == message.content_type
    }
    if not accepted_syntaxes:
        return _interpret_rejected_contexts(association, message.content_type)
    try:
        is_implicit_vr = ExplicitVRLittleEndian not in accepted_syntaxes
        response = association.send_c_store(_read_dataset(message.path, is_implicit_vr))
    except OSError as error:  # a shared volume may become available again
        detail = f"our copy cannot be read: {describe_error(error)}"
        return AttemptResult(AttemptStatus.UNAVAILABLE, detail)
    except InvalidDicomError, ValueError, AttributeError:
        return AttemptResult(AttemptStatus.REFUSED, "our copy of the result is damaged")
    except RuntimeError:  # the association ended before the request
        response = Dataset()
    if "Status" not in response:
        return AttemptResult(AttemptStatus.UNAVAILABLE, "it disconnected without a response")
    return interpret_store_status(response.Status, get_text(response, "ErrorComment"))


def _interpret_rejected_contexts(association: Association, sop_class_uid: str) -> AttemptResult:
    results = {
        context.result
        for context in association.rejected_contexts
        if context.abstract_syntax == sop_class_uid
    }
    if transient_results := results - _PERMANENT_CONTEXT_RESULTS:
        detail = f"it rejected this class of object (context result {transient_results.pop()})"
        return AttemptResult(AttemptStatus.UNAVAILABLE, detail)
    return AttemptResult(AttemptStatus.UNSUPPORTED, "it does not take this class of object")


def _read_dataset(path: Path, is_implicit_vr: bool) -> Dataset:
    dataset = dcmread(path)
    if is_implicit_vr:
        _mark_implicit_vr(dataset)
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    return dataset


def _mark_implicit_vr(dataset: Dataset) -> None:
    """Make pydicom write each value's original bytes, which are the same in both VR encodings.

    Otherwise it decodes and re-encodes text, which alters a name that is invalid in its character
    set, and the PACS then files the result under another patient.
    """
    for element in dataset.elements():
        if element.VR == "SQ":
            for item in dataset[element.tag].value:
                _mark_implicit_vr(item)
    dataset.set_original_encoding(True, True, dataset.original_character_set)
