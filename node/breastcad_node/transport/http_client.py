"""HTTP requests to one peer, with timeouts, bounded responses and errors that quote no URL."""

import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx
from pydantic import AnyHttpUrl, SecretStr

from breastcad_node.jobs.outbox import AttemptResult, AttemptStatus
from breastcad_node.settings import TlsSettings
from breastcad_node.transport.dimse.associations import shutdown_socket
from breastcad_node.transport.dimse.requestor import (
    CONNECT_TIMEOUT_SECONDS,
    RESPONSE_TIMEOUT_SECONDS,
)
from breastcad_node.transport.messages import PeerUnavailableError
from breastcad_node.transport.tls import create_client_context, describe_connection_error

MAX_RESPONSE_BYTES = 2**24
# These blame the message. Any other error lies with the peer or the settings, and can be cured.
_REFUSAL_CODES = {400, 409, 413, 415, 422}
_HINTS = {401: "; check the token", 403: "; check the token", 404: "; check the url"}


class HttpClient:
    """Requests paths below `url`. It follows no redirect and uses no proxy."""

    def __init__(
        self, url: AnyHttpUrl, tls: TlsSettings | None, token: SecretStr | None = None
    ) -> None:
        self._url, self._address = httpx.URL(str(url)), f"{url.host}:{url.port}"
        self._client = httpx.Client(
            verify=create_client_context(tls or TlsSettings()),
            headers={"Authorization": f"Bearer {token.get_secret_value()}"} if token else {},
            timeout=httpx.Timeout(RESPONSE_TIMEOUT_SECONDS, connect=CONNECT_TIMEOUT_SECONDS),
            limits=httpx.Limits(max_keepalive_connections=0),
            trust_env=False,
        )
        self._socket: socket.socket | None = None

    @contextmanager
    def request(
        self,
        method: str,
        path: str = "",
        *,
        headers: Mapping[str, str] | None = None,
        parameters: Mapping[str, str] | None = None,
        content: bytes | None = None,
    ) -> Iterator[httpx.Response]:
        """Yield the response, whose body is read in the block. Raises `PeerUnavailableError`."""
        url = self._url.copy_merge_params(parameters) if parameters else self._url
        if path:
            url = url.copy_with(path=f"{url.path.rstrip('/')}/{path}")
        extensions = {"trace": self._record_socket}
        try:
            with self._client.stream(
                method, url, headers=headers, content=content, extensions=extensions
            ) as response:
                yield response
        except httpx.HTTPError as error:
            raise PeerUnavailableError(describe_connection_error(error, self._address)) from None

    def abort(self) -> None:
        """Close the latest request's connection. Safe to call from another thread."""
        if connection := self._socket:
            shutdown_socket(connection)

    def _record_socket(self, event: str, info: Mapping[str, Any]) -> None:
        if event in ("connection.connect_tcp.complete", "connection.start_tls.complete"):
            self._socket = info["return_value"].get_extra_info("socket")


def read_body(response: httpx.Response) -> bytes:
    """Return the body of `response`. Raises `PeerUnavailableError` past `MAX_RESPONSE_BYTES`."""
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > MAX_RESPONSE_BYTES:
            raise PeerUnavailableError(f"its response is larger than {MAX_RESPONSE_BYTES} bytes")
    return bytes(body)


def describe_status(status_code: int) -> str:
    """Return a clause that names an unexpected HTTP `status_code`."""
    return f"it answered HTTP {status_code}{_HINTS.get(status_code, '')}"


def interpret_http_status(status_code: int) -> AttemptResult:
    """Convert the `status_code` of a delivery's response to the outbox's result."""
    if httpx.codes.is_success(status_code):
        return AttemptResult(AttemptStatus.STORED)
    status = AttemptStatus.REFUSED if status_code in _REFUSAL_CODES else AttemptStatus.UNAVAILABLE
    return AttemptResult(status, describe_status(status_code))
