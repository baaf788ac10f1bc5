"""The `Transport` that delivers HL7 v2 messages over MLLP, and checks their acknowledgments."""

import socket
import time
from collections.abc import Generator, Sequence
from contextlib import suppress

import hl7

from breastcad_node.jobs.outbox import AttemptResult, AttemptStatus
from breastcad_node.jobs.text import sanitize_text
from breastcad_node.reporting.hl7_message import Hl7Message, MessageHeader, build_messages
from breastcad_node.reporting.notification import load_notification
from breastcad_node.settings import Hl7Receiver
from breastcad_node.transport.dimse.requestor import RESPONSE_TIMEOUT_SECONDS
from breastcad_node.transport.messages import Message, PeerUnavailableError, send_each
from breastcad_node.transport.notifications.tcp_client import TcpClient

_START_BLOCK, _END_BLOCK = b"\x0b", b"\x1c"
_MAX_ACKNOWLEDGMENT_BYTES = 2**16
_MAX_COMMENT_LENGTH = 200
# HL7 table 0008. A rejection is also the answer to a system that is down, and an error is not.
_STATUS_BY_CODE = {
    "AA": AttemptStatus.STORED,
    "CA": AttemptStatus.STORED,
    "AE": AttemptStatus.REFUSED,
    "CR": AttemptStatus.REFUSED,
    "AR": AttemptStatus.UNAVAILABLE,
    "CE": AttemptStatus.UNAVAILABLE,
}


class MllpTransport:
    """Uses one connection for each message, so that a late acknowledgment matches no other."""

    def __init__(self, receiver: Hl7Receiver) -> None:
        self._client = TcpClient(receiver.host, receiver.port, receiver.tls)
        self._header = MessageHeader(
            receiver.sending_facility, receiver.receiving_application, receiver.receiving_facility
        )

    def send_batch(self, messages: Sequence[Message]) -> Generator[AttemptResult]:
        """See `Transport.send_batch`."""
        return send_each(messages, self._send_notification)

    def check_connection(self) -> str | None:
        """Only connect, since HL7 has no message without an effect."""
        return self._client.check_connection()

    def abort(self) -> None:
        """See `Transport.abort`."""
        self._client.abort()

    def _send_notification(self, message: Message) -> AttemptResult:
        notification = load_notification(message.path)
        messages = build_messages(notification, self._header, is_correction=message.is_correction)
        # A refused withdrawal must not keep the result from its correct order.
        attempts = [self._send_message(each) for each in messages]
        return next((a for a in attempts if a.status != AttemptStatus.STORED), attempts[-1])

    def _send_message(self, message: Hl7Message) -> AttemptResult:
        with self._client.connect() as connection:
            connection.sendall(_START_BLOCK + message.text.encode() + _END_BLOCK + b"\r")
            return interpret_acknowledgment(_receive_frame(connection), message.control_id)


def interpret_acknowledgment(text: str, control_id: str) -> AttemptResult:
    """Convert the response `text` to the message `control_id` to the outbox's result."""
    with suppress(hl7.HL7Exception, LookupError, AssertionError):
        response = hl7.parse(text.replace("\r\n", "\r").replace("\n", "\r"))
        code, acknowledged_id = response["MSA.F1"], response["MSA.F2"]
        status = _STATUS_BY_CODE[code]
        if status != AttemptStatus.STORED:
            comment = sanitize_text(response["MSA.F3"], max_length=_MAX_COMMENT_LENGTH)
            return AttemptResult(status, f"it did not accept the message ({code})", comment or None)
        if acknowledged_id != control_id:
            return AttemptResult(AttemptStatus.UNAVAILABLE, "it acknowledged another message")
        return AttemptResult(status)
    return AttemptResult(AttemptStatus.UNAVAILABLE, "its response is not an HL7 acknowledgment")


def _receive_frame(connection: socket.socket) -> str:
    deadline, frame = time.monotonic() + RESPONSE_TIMEOUT_SECONDS, b""
    while _END_BLOCK not in frame:
        connection.settimeout(max(deadline - time.monotonic(), 1e-3))
        chunk = connection.recv(_MAX_ACKNOWLEDGMENT_BYTES)
        frame += chunk
        if not chunk or len(frame) > _MAX_ACKNOWLEDGMENT_BYTES:
            raise PeerUnavailableError("it sent no complete acknowledgment")
    return frame.partition(_END_BLOCK)[0].rpartition(_START_BLOCK)[2].decode(errors="replace")
