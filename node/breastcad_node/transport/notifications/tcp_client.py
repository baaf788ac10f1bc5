"""TCP connections to one peer, optionally with TLS."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from breastcad_node.settings import TlsSettings
from breastcad_node.transport.dimse.associations import shutdown_socket
from breastcad_node.transport.dimse.requestor import CONNECT_TIMEOUT_SECONDS
from breastcad_node.transport.messages import PeerUnavailableError
from breastcad_node.transport.tls import create_client_context, describe_connection_error


class TcpClient:
    """Connects to `host` and `port`. Raises `SettingsError` for unusable TLS files."""

    def __init__(self, host: str, port: int, tls: TlsSettings | None) -> None:
        self._host, self._port = host, port
        self._tls_context = tls and create_client_context(tls)
        self._socket: socket.socket | None = None

    @contextmanager
    def connect(self) -> Iterator[socket.socket]:
        """Yield a connection. An error on it is raised as `PeerUnavailableError`."""
        try:
            with ExitStack() as stack:
                connection = stack.enter_context(
                    socket.create_connection((self._host, self._port), CONNECT_TIMEOUT_SECONDS)
                )
                if self._tls_context:
                    connection = stack.enter_context(
                        self._tls_context.wrap_socket(connection, server_hostname=self._host)
                    )
                self._socket = connection
                yield connection
        except (OSError, UnicodeError) as error:
            address = f"{self._host}:{self._port}"
            raise PeerUnavailableError(describe_connection_error(error, address)) from None

    def check_connection(self) -> str | None:
        """Connect and disconnect. Return the error, or None."""
        try:
            with self.connect():
                return None
        except PeerUnavailableError as error:
            return str(error)

    def abort(self) -> None:
        """Close the latest connection. Safe to call from another thread."""
        if connection := self._socket:
            shutdown_socket(connection)
