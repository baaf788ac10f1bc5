"""C-STORE as a stream: each fragment goes to a sink, so no object is ever held in memory.

The thread that reads the socket also responds, which saves two thread switches per request.
"""

import logging
import queue
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from pydicom import Dataset
from pydicom.uid import UID
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.pdu_primitives import P_DATA

from breastcad_node.logs import describe_error
from breastcad_node.transport.dimse.associations import STORAGE_COMMITMENT
from breastcad_node.transport.dimse.upper_layer import (
    DATA_TRANSFER_STATE,
    INVALID_PDU_EVENT,
    POLL_TIMEOUT_SECONDS,
)

log = logging.getLogger(__name__)

# PS3.8 annex E.2: the flags in a fragment's first byte.
_COMMAND_FLAG, _LAST_FLAG = 1, 2
_HIGH_PRIORITY = 1
# Limits on what pynetdicom does buffer: commands, and the messages of other services.
_MAX_MESSAGE_BYTES = 2**16
_MAX_COMMITMENT_BYTES = 2**22  # about 30,000 references
_MAX_QUEUED_MESSAGES = 16


@dataclass(frozen=True, kw_only=True)
class StoreRequest:
    """The command of a C-STORE request, whose data set follows."""

    association: Association
    context_id: int
    message_id: int
    sop_class_uid: UID
    sop_instance_uid: UID
    transfer_syntax: UID
    is_urgent: bool


@dataclass(frozen=True)
class StoreStatus:
    """The Status and Error Comment of a C-STORE response."""

    code: int
    comment: str = ""


class DatasetSink(Protocol):
    """Consumes one request's data set. `close` is called last, whether or not `commit` was."""

    def write(self, fragment: memoryview) -> None: ...
    def commit(self) -> StoreStatus: ...
    def close(self) -> None: ...


class StreamingStoreProvider(DIMSEServiceProvider):
    """Streams each C-STORE to the sink that `open_sink` returns. pynetdicom handles the rest."""

    def __init__(
        self, association: Association, open_sink: Callable[[StoreRequest], DatasetSink]
    ) -> None:
        super().__init__(association)
        self._open_sink = open_sink
        self._active_store: tuple[StoreRequest, DatasetSink] | None = None
        self._message_bytes = 0
        self._is_waiting = False

    @property
    def is_idle(self) -> bool:
        """Whether nothing can happen until the peer sends data."""
        return self._is_waiting and self.msg_queue.empty() and self.dul.to_provider_queue.empty()

    def get_msg(self, block: bool = False) -> Any:
        """Block on the queue, which the association's thread would otherwise poll each 1 ms."""
        self._is_waiting = True
        try:
            should_block = self.dul.state_machine.current_state == DATA_TRANSFER_STATE
            message = self.msg_queue.get(should_block, POLL_TIMEOUT_SECONDS)
        except queue.Empty:
            return None, None
        self._is_waiting = not message[1]
        return message

    def receive_primitive(self, primitive: P_DATA) -> None:
        """Dispatch each fragment of `primitive`. An invalid one aborts the association."""
        try:
            for context_id, fragment in primitive.presentation_data_value_list:
                if self._active_store:
                    self._receive_data(memoryview(fragment))
                else:
                    self._receive_command(context_id, bytes(fragment))
        except Exception as error:  # pynetdicom raises many exception types for a damaged message
            address = self.assoc.requestor.address
            log.warning("disconnected %s: invalid message (%s)", address, describe_error(error))
            self.close_sink()
            self.dul.event_queue.put(INVALID_PDU_EVENT)

    def close_sink(self) -> None:
        """Close the sink of the C-STORE in progress, if there is one."""
        if active_store := self._active_store:
            self._active_store = None
            active_store[1].close()

    def _receive_command(self, context_id: int, fragment: bytes) -> None:
        self._message_bytes = len(fragment) + (self._message_bytes if self.message else 0)
        context = self.assoc._accepted_cx.get(context_id)
        is_commitment = context and context.abstract_syntax == STORAGE_COMMITMENT
        if (
            self._message_bytes > (_MAX_COMMITMENT_BYTES if is_commitment else _MAX_MESSAGE_BYTES)
            or self.msg_queue.qsize() > _MAX_QUEUED_MESSAGES
        ):
            raise OverflowError
        super().receive_primitive(_build_primitive(context_id, fragment))
        if isinstance(message := self.message, C_STORE_RQ):  # its data set follows
            self.message = None
            self._begin_store(message.command_set, context_id)

    def _begin_store(self, command: Dataset, context_id: int) -> None:
        request = StoreRequest(
            association=self.assoc,
            context_id=context_id,
            message_id=command.MessageID,
            sop_class_uid=command.AffectedSOPClassUID,
            sop_instance_uid=command.AffectedSOPInstanceUID,
            transfer_syntax=self.assoc._accepted_cx[context_id].transfer_syntax[0],
            is_urgent=command.get("Priority") == _HIGH_PRIORITY,
        )
        self._active_store = request, self._open_sink(request)

    def _receive_data(self, fragment: memoryview) -> None:
        assert self._active_store
        request, sink = self._active_store
        if fragment[0] & _COMMAND_FLAG:
            raise ValueError(f"a command interrupts the data set of message {request.message_id}")
        sink.write(fragment[1:])
        if fragment[0] & _LAST_FLAG:
            flags = bytes([_COMMAND_FLAG | _LAST_FLAG])
            response = flags + _encode_response(request, sink.commit())
            self.close_sink()
            self.dul.send_pdu(_build_primitive(request.context_id, response))


def _encode_response(request: StoreRequest, status: StoreStatus) -> bytes:
    """Encode a C-STORE-RSP (PS3.7 table 9.3-2), for which pynetdicom's encoder takes 1 ms."""
    values = {
        0x0002: _encode_padded(request.sop_class_uid, b"\0"),
        0x0100: struct.pack("<H", 0x8001),
        0x0120: struct.pack("<H", request.message_id),
        0x0800: struct.pack("<H", 0x0101),
        0x0900: struct.pack("<H", status.code),
        0x0902: _encode_padded(status.comment[:64], b" "),
        0x1000: _encode_padded(request.sop_instance_uid, b"\0"),
    }
    elements = b"".join(
        struct.pack("<HHL", 0, tag, len(value)) + value for tag, value in values.items() if value
    )
    return struct.pack("<HHLL", 0, 0, 4, len(elements)) + elements


def _encode_padded(text: str, padding: bytes) -> bytes:
    encoded = text.encode("latin-1")
    return encoded + padding if len(encoded) % 2 else encoded


def _build_primitive(context_id: int, fragment: bytes) -> P_DATA:
    primitive = P_DATA()
    primitive.presentation_data_value_list.append((context_id, fragment))
    return primitive
