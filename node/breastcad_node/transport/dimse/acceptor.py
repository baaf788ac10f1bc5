"""The DICOM port. A connection counts as an association only once its request is accepted."""

import logging
import socket
import ssl
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from pynetdicom import AE, build_context, evt
from pynetdicom.association import Association
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from breastcad_node.settings import ListenerSettings
from breastcad_node.transport.dimse.associations import (
    MAX_PDU_BYTES,
    VERIFICATION,
    close_association,
    shutdown_socket,
)
from breastcad_node.transport.dimse.negotiation import select_contexts
from breastcad_node.transport.dimse.streaming_store import (
    DatasetSink,
    StoreRequest,
    StreamingStoreProvider,
)
from breastcad_node.transport.dimse.upper_layer import replace_upper_layer
from breastcad_node.transport.tls import create_server_context

log = logging.getLogger(__name__)

# Applies to the TLS handshake, and again to the association request.
HANDSHAKE_TIMEOUT_SECONDS = 10
MAX_PENDING_CONNECTIONS = 128

# PS3.8 table 9-21, as (result, source, reason).
_UNKNOWN_CALLING_TITLE = (1, 1, 3)
_UNKNOWN_CALLED_TITLE = (1, 1, 7)
_LOCAL_LIMIT_EXCEEDED = (2, 3, 2)


class AssociationAcceptor(ThreadedAssociationServer):
    """Serves each connection in a thread that outlives its association, and cleans up after it.

    `open_sink` is called at the start of each C-STORE. `on_pause` is called when an association
    ends or sends a C-ECHO; its second argument is False if the sender was interrupted. `handlers`
    serve the other DIMSE services.
    """

    daemon_threads = True
    request_queue_size = 256

    def __init__(
        self,
        settings: ListenerSettings,
        *,
        open_sink: Callable[[StoreRequest], DatasetSink],
        on_pause: Callable[[Association, bool], None],
        handlers: Mapping[evt.EventType, Callable[[evt.Event], object]],
    ) -> None:
        self._service_handlers = handlers
        self._settings, self._open_sink, self._on_pause = settings, open_sink, on_pause
        self._tls_context = settings.tls and create_server_context(settings.tls)
        self._lock = threading.Lock()
        self._pending: dict[threading.Thread, socket.socket] = {}
        self._accepted: dict[Association, threading.Thread] = {}
        ae = AE(settings.ae_title)
        ae.maximum_pdu_size = MAX_PDU_BYTES
        ae.maximum_associations = settings.max_associations + MAX_PENDING_CONNECTIONS
        ae.acse_timeout, ae.network_timeout = HANDSHAKE_TIMEOUT_SECONDS, settings.idle_seconds
        address = (str(settings.host), settings.port)
        contexts = [build_context(VERIFICATION)]
        super().__init__(ae, address, settings.ae_title, contexts, request_handler=_RequestHandler)

    def start(self) -> None:
        """Accept connections in a background thread."""
        self.ae._servers.append(self)
        threading.Thread(target=self.serve_forever, name="listener", daemon=True).start()

    def stop(self) -> None:
        """Close the port and all connections. Senders resend what was not acknowledged."""
        self.shutdown()
        with self._lock:
            pending, accepted = self._pending.copy(), self._accepted.copy()
        for connection in pending.values():
            shutdown_socket(connection)
        for association in accepted:
            close_association(association)
        for thread in (*pending, *accepted.values()):
            thread.join(HANDSHAKE_TIMEOUT_SECONDS)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Refuse an unlisted address before reading anything from it."""
        if not (is_allowed := self._settings.is_sender_allowed(address=client_address[0])):
            log.warning("refused %s: not among the allowed senders", client_address[0])
        return is_allowed

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        """Serve one connection. Past `MAX_PENDING_CONNECTIONS`, drop the oldest pending one."""
        thread = threading.current_thread()
        with self._lock:
            self._pending[thread] = request.dup()  # TLS detaches the original socket
            if len(self._pending) > MAX_PENDING_CONNECTIONS:
                oldest = next(iter(self._pending))
                shutdown_socket(self._pending[oldest])
                self._remove_pending(oldest)
        try:
            with (
                suppress(OSError),
                request,
                self._perform_handshake(request, client_address[0]) as connection,
            ):
                self.finish_request(connection, client_address)
        finally:
            with self._lock:
                self._remove_pending(thread)

    def run_association(self, association: Association, connection: socket.socket) -> None:
        """Run `association` on `connection` until it ends."""
        replace_upper_layer(association, connection)
        association.dimse = provider = StreamingStoreProvider(association, self._open_sink)
        association.bind(evt.EVT_REQUESTED, self._handle_request, [threading.current_thread()])
        association.bind(evt.EVT_ACCEPTED, _log_rejected_contexts)
        association.bind(evt.EVT_C_ECHO, self._handle_echo)
        for event_type, handler in self._service_handlers.items():
            association.bind(event_type, handler)
        association.start()
        try:
            association.join()
        finally:
            provider.close_sink()
            with self._lock:
                self._accepted.pop(association, None)
            is_complete = association.is_released or association.dul.idle_timer_expired()
            self._on_pause(association, is_complete)
        if association.requestor.primitive is None:
            log.warning("refused %s: no valid association request", association.requestor.address)

    def _perform_handshake(self, connection: socket.socket, address: str) -> socket.socket:
        """Wait for the peer's first byte, which a port probe never sends, then negotiate TLS."""
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(HANDSHAKE_TIMEOUT_SECONDS)
        if not connection.recv(1, socket.MSG_PEEK):
            raise ConnectionError
        if not self._tls_context:
            return connection
        try:
            return self._tls_context.wrap_socket(connection, server_side=True)
        except ssl.SSLError as error:
            reason = getattr(error, "verify_message", error.reason)
            log.warning("refused %s: TLS failed (%s)", address, reason)
            raise

    def _remove_pending(self, thread: threading.Thread) -> None:
        if duplicate := self._pending.pop(thread, None):
            duplicate.close()

    def _handle_request(self, event: evt.Event, thread: threading.Thread) -> None:
        association, settings = event.assoc, self._settings
        address, request = association.requestor.address, association.requestor.primitive
        assert request
        calling, called = request.calling_ae_title, request.called_ae_title
        with self._lock:
            if not settings.is_sender_allowed(ae_title=calling, address=address):
                rejection = _UNKNOWN_CALLING_TITLE
                reason = f"its AE title {calling!r} is not among the allowed senders"
            elif called != settings.ae_title:
                rejection = _UNKNOWN_CALLED_TITLE
                reason = f"it called the AE title {called!r}, not {settings.ae_title!r}"
            elif len(self._accepted) >= settings.max_associations:
                rejection = _LOCAL_LIMIT_EXCEEDED
                reason = f"max_associations = {settings.max_associations} are open"
            else:
                self._remove_pending(thread)
                self._accepted[association] = thread
                proposed = association.requestor.requested_contexts
                association.acceptor.supported_contexts = select_contexts(proposed)
                return
        log.warning("refused %s: %s", address, reason)
        association.acse.send_reject(*rejection)
        association.kill()

    def _handle_echo(self, event: evt.Event) -> int:
        # A sender that keeps its association alive with C-ECHO must not block its study's job.
        self._on_pause(event.assoc, True)
        return 0


class _RequestHandler(RequestHandler):
    server: AssociationAcceptor

    def handle(self) -> None:
        self.server.run_association(self._create_association(), self.request)


def _log_rejected_contexts(event: evt.Event) -> None:
    """Log the SOP classes for which no context was accepted, by their names in the standard."""
    association = event.assoc
    rejected = {context.abstract_syntax for context in association.rejected_contexts}
    rejected -= {context.abstract_syntax for context in association.accepted_contexts}
    if names := sorted({each.name if each and each.keyword else "unknown" for each in rejected}):
        address = association.requestor.address
        log.warning("refused %s these SOP classes: %s", address, "; ".join(names))
