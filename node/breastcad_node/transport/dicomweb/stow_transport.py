"""The `Transport` that delivers DICOM objects by STOW-RS (PS3.18 section 10.5)."""

import json
import uuid
from collections.abc import Generator, Sequence
from contextlib import suppress

from pydicom import Dataset

from breastcad_node.jobs.outbox import AttemptResult, AttemptStatus
from breastcad_node.settings import Destination
from breastcad_node.transport.dicomweb.multipart import DICOM_JSON, MULTIPART_DICOM
from breastcad_node.transport.dimse.store_transport import interpret_store_status
from breastcad_node.transport.http_client import (
    HttpClient,
    describe_status,
    interpret_http_status,
    read_body,
)
from breastcad_node.transport.messages import Message, PeerUnavailableError, send_each

_PROCESSING_FAILURE = 0x0110


class StowTransport:
    """Sends one object in each request, so that each response is about exactly one."""

    def __init__(self, destination: Destination) -> None:
        assert destination.url
        self._client = HttpClient(destination.url, destination.tls, destination.token)

    def send_batch(self, messages: Sequence[Message]) -> Generator[AttemptResult]:
        """See `Transport.send_batch`."""
        return send_each(messages, self._send_message)

    def check_connection(self) -> str | None:
        """Search for a study that does not exist. A server need not support the search."""
        parameters, headers = {"StudyInstanceUID": "2.25.0"}, {"Accept": DICOM_JSON}
        try:
            with self._client.request(
                "GET", "studies", headers=headers, parameters=parameters
            ) as response:
                code = response.status_code
        except PeerUnavailableError as error:
            return str(error)
        # A token that may only store gets 403.
        is_reachable = response.is_success or code in (400, 403, 405, 406, 501)
        return None if is_reachable else describe_status(code)

    def abort(self) -> None:
        """See `Transport.abort`."""
        self._client.abort()

    def _send_message(self, message: Message) -> AttemptResult:
        boundary = uuid.uuid4().hex
        opening = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
        content = b"".join((opening, message.path.read_bytes(), f"\r\n--{boundary}--".encode()))
        headers = {"Content-Type": f"{MULTIPART_DICOM}; boundary={boundary}", "Accept": DICOM_JSON}
        with self._client.request("POST", "studies", headers=headers, content=content) as response:
            media_type = response.headers.get("Content-Type", "")
            return interpret_stow_response(response.status_code, media_type, read_body(response))


def interpret_stow_response(status_code: int, media_type: str, body: bytes) -> AttemptResult:
    """Convert the response to a request with one object to the outbox's result."""
    is_listed = False
    with suppress(ValueError, TypeError, LookupError, AttributeError):
        response = Dataset.from_json(dict(json.loads(body)))
        for keyword in ("FailedSOPSequence", "OtherFailuresSequence"):
            for failure in response.get(keyword) or ():
                return interpret_store_status(failure.get("FailureReason") or _PROCESSING_FAILURE)
        is_listed = bool(response.get("ReferencedSOPSequence"))
    result = interpret_http_status(status_code)
    # 202 may mean failure, and a web page comes from a proxy's login or a wrong URL.
    is_confirmed = is_listed or (status_code == 200 and "html" not in media_type)
    if result.status == AttemptStatus.STORED and not is_confirmed:
        detail = f"{describe_status(status_code)}, and did not confirm that it stored the object"
        return AttemptResult(AttemptStatus.UNAVAILABLE, detail)
    return result
