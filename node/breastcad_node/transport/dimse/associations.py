"""Configuring and closing the socket of an association, in either direction."""

import socket
from contextlib import suppress
from typing import Any

from pydicom.uid import UID
from pynetdicom import _config, evt
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider

from breastcad_node.transport.dimse.pdus import normalize_pdu

MAX_PDU_BYTES = 2**20
VERIFICATION = UID("1.2.840.10008.1.1")
STORAGE_COMMITMENT = UID("1.2.840.10008.1.20.1")

# pynetdicom would otherwise format every message for a log that we discard.
_config.LOG_HANDLER_LEVEL = "none"


class _RequestorProvider(DIMSEServiceProvider):
    """Reserves each response for the blocking call that awaits it.

    Under load, pynetdicom's reactor thread can dequeue one first, and the call then times out.
    """

    def get_msg(self, block: bool = False) -> Any:
        return super().get_msg(block) if block else (None, None)


def configure_requestor(event: evt.Event) -> None:
    """Handle `EVT_CONN_OPEN` for an association on which only this side sends requests."""
    configure_socket(event)
    association = event.assoc
    association.dimse = _RequestorProvider(association)
    decode_pdu = association.dul._decode_pdu
    association.dul._decode_pdu = lambda bytestream: decode_pdu(normalize_pdu(bytestream))  # type: ignore[method-assign]


def configure_socket(event: evt.Event) -> None:
    """Handle `EVT_CONN_OPEN`: disable Nagle's algorithm, and time out a partly received PDU."""
    if connection := _get_socket(event.assoc):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(event.assoc.network_timeout)


def close_association(association: Association) -> None:
    """End `association` from another thread, without waiting for its peer."""
    if connection := _get_socket(association):
        shutdown_socket(connection)


def shutdown_socket(connection: socket.socket) -> None:
    """Shut `connection` down below TLS, whose state belongs to the reading thread."""
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


def _get_socket(association: Association) -> socket.socket | None:
    return association.dul.socket.socket if association.dul.socket else None
