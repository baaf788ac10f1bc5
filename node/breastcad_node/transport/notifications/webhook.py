"""The `Transport` that posts each notification as JSON, signed as Standard Webhooks specifies."""

import base64
import hmac
import time
from collections.abc import Generator, Sequence

from breastcad_node.jobs.outbox import AttemptResult
from breastcad_node.reporting.notification import encode_webhook_body, load_notification
from breastcad_node.settings import TlsSettings, Webhook
from breastcad_node.transport.http_client import HttpClient, interpret_http_status
from breastcad_node.transport.messages import Message, send_each
from breastcad_node.transport.notifications.tcp_client import TcpClient


def compute_signature(secret: str, message_id: str, timestamp: str, body: bytes) -> str:
    """Return the `webhook-signature` header. The key is the UTF-8 encoding of `secret`."""
    digest = hmac.digest(secret.encode(), f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


class WebhookTransport:
    """Sends one POST for each message. Any 2xx status acknowledges it."""

    def __init__(self, webhook: Webhook) -> None:
        url, self._secret = webhook.url, webhook.secret
        self._client = HttpClient(url, webhook.tls)
        tls = (webhook.tls or TlsSettings()) if url.scheme == "https" else None
        self._probe = TcpClient(str(url.host).strip("[]"), url.port or 0, tls)

    def send_batch(self, messages: Sequence[Message]) -> Generator[AttemptResult]:
        """See `Transport.send_batch`."""
        return send_each(messages, self._send_message)

    def check_connection(self) -> str | None:
        """Only connect, since a receiver might take any request for a result."""
        return self._probe.check_connection()

    def abort(self) -> None:
        """See `Transport.abort`."""
        self._client.abort()

    def _send_message(self, message: Message) -> AttemptResult:
        notification = load_notification(message.path)
        body = encode_webhook_body(notification, is_correction=message.is_correction)
        timestamp = str(int(time.time()))
        headers = {
            "Content-Type": message.content_type,
            "webhook-id": notification.id,
            "webhook-timestamp": timestamp,
        }
        if self._secret:
            headers["webhook-signature"] = compute_signature(
                self._secret.get_secret_value(), notification.id, timestamp, body
            )
        with self._client.request("POST", headers=headers, content=body) as response:
            return interpret_http_status(response.status_code)
