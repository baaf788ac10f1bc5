"""pynetdicom's upper layer, made to wait on its socket, read whole PDUs and bound their size.

As shipped, it reads 4 kB at a time, copies each PDU five times, sleeps for a millisecond whenever
nothing is ready, and trusts the length that a peer declares for a PDU.
"""

import logging
import select
import socket
import time
from contextlib import suppress
from typing import Any

from pynetdicom.association import Association
from pynetdicom.dul import DULServiceProvider
from pynetdicom.pdu import P_DATA_TF
from pynetdicom.transport import AssociationSocket

from breastcad_node.transport.dimse.associations import MAX_PDU_BYTES
from breastcad_node.transport.dimse.pdus import normalize_pdu

log = logging.getLogger(__name__)

# PS3.8 section 9.2: states and events of the state machine.
DATA_TRANSFER_STATE = "Sta6"
INVALID_PDU_EVENT = "Evt19"
_P_DATA_RECEIVED_EVENT = "Evt10"
_P_DATA_TYPE = 4

# The maximum delay before a blocked thread notices a timeout or a shutdown.
POLL_TIMEOUT_SECONDS = 0.25
# Some senders exceed the negotiated maximum length.
_MAX_RECEIVED_PDU_BYTES = 2 * MAX_PDU_BYTES


def replace_upper_layer(association: Association, connection: socket.socket) -> None:
    """Make `association`, an acceptor that has not started, use this layer on `connection`."""
    association.dul = _BlockingUpperLayer(association)
    association.set_socket(_DeadlineSocket(association, client_socket=connection))
    # These set the new layer's timers.
    association.acse_timeout = association.ae.acse_timeout
    association.network_timeout = association.ae.network_timeout


class _DeadlineSocket(AssociationSocket):
    def recv(self, nr_bytes: int) -> bytearray:
        """Read `nr_bytes` under one deadline, so that a slow peer times out like an idle one."""
        if nr_bytes > _MAX_RECEIVED_PDU_BYTES:
            address = self.assoc.requestor.address
            log.warning("disconnected %s: not DICOM, or a PDU of %d bytes", address, nr_bytes)
            raise ConnectionError
        timeout_seconds = (
            self.assoc.network_timeout if self.assoc.is_established else self.assoc.acse_timeout
        )
        assert self.socket
        assert timeout_seconds
        deadline = time.monotonic() + timeout_seconds
        remaining = memoryview(received := bytearray(nr_bytes))
        while remaining:
            self.socket.settimeout(max(deadline - time.monotonic(), 1e-3))
            if not (count := self.socket.recv_into(remaining)) or time.monotonic() > deadline:
                return received[: -len(remaining)]
            remaining = remaining[count:]
        return received


class _BlockingUpperLayer(DULServiceProvider):
    def run_reactor(self) -> None:
        try:
            super().run_reactor()
        finally:
            self.to_user_queue.put(None)  # type: ignore[arg-type]  # no request will come now

    def _is_transport_event(self) -> bool:
        if super()._is_transport_event():
            return True
        dimse = self.assoc.dimse
        if self.state_machine.current_state != DATA_TRANSFER_STATE:
            if dimse.msg_queue.empty():  # wake the association, for a release or an abort
                dimse.msg_queue.put((None, None))
            return False
        # While the association's thread is processing a message, it may queue a response.
        if self.socket and self.socket.socket and dimse.is_idle:  # type: ignore[attr-defined]
            with suppress(OSError, ValueError):
                select.select([self.socket.socket], [], [], POLL_TIMEOUT_SECONDS)
        return super()._is_transport_event()

    def _decode_pdu(self, bytestream: bytearray) -> tuple[Any, str]:
        if bytestream[0] != _P_DATA_TYPE:
            return super()._decode_pdu(normalize_pdu(bytestream))
        pdu = P_DATA_TF()
        pdu.decode(memoryview(bytestream))  # type: ignore[arg-type]
        return pdu, _P_DATA_RECEIVED_EVENT
