"""Listening sockets and their TLS context, for the web server and for `breastcad check`."""

import socket
import ssl
from ipaddress import IPv4Address, IPv6Address

from breastcad_node.settings import TlsSettings, WebSettings
from breastcad_node.transport.tls import create_server_context


def bind_socket(host: IPv4Address | IPv6Address, port: int) -> socket.socket:
    """Return a TCP socket that listens on `host` and `port`. Raises `OSError` if it cannot."""
    family = socket.AF_INET if host.version == 4 else socket.AF_INET6
    server_socket = socket.create_server((str(host), port), family=family)
    # Connections inherit the option. Without it each body waits 40 ms for a delayed ACK.
    server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server_socket


def create_web_tls_context(settings: WebSettings) -> ssl.SSLContext | None:
    """Return the server context for HTTPS, or None if `settings` has no certificate."""
    if not settings.certificate:
        return None
    return create_server_context(TlsSettings(certificate=settings.certificate, key=settings.key))
