"""Delivers one destination's messages from the outbox, over that destination's transport."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import timedelta

from breastcad_node.jobs import outbox
from breastcad_node.jobs.database import LEASE_DURATION, Database
from breastcad_node.jobs.outbox import Delivery
from breastcad_node.settings import (
    Destination,
    Hl7Receiver,
    Recipient,
    Settings,
    SettingsError,
    Webhook,
)
from breastcad_node.storage.spool import Spool
from breastcad_node.transport.dimse.store_transport import ECHO_UNSUPPORTED, StoreTransport
from breastcad_node.transport.messages import Message, Transport
lazy from breastcad_node.transport.dicomweb.stow_transport import StowTransport
lazy from breastcad_node.transport.notifications.mllp import MllpTransport
lazy from breastcad_node.transport.notifications.webhook import WebhookTransport

SHUTDOWN_GRACE_SECONDS = 3


def create_transport(destination: Recipient, ae_title: str) -> Transport:
    """Return the client for `destination`. `ae_title` is this node's own AE title.

    Raises `SettingsError` if the destination's TLS files cannot be used.
    """
    match destination:
        case Webhook():
            return WebhookTransport(destination)
        case Hl7Receiver():
            return MllpTransport(destination)
    return StowTransport(destination) if destination.url else StoreTransport(destination, ae_title)


def abort_on_shutdown(stopping: threading.Event, abort: Callable[[], None]) -> None:
    """Call `abort` once `stopping` is set, after time for the response to a message in flight."""

    def wait_and_abort() -> None:
        stopping.wait()
        time.sleep(SHUTDOWN_GRACE_SECONDS)
        abort()

    threading.Thread(target=wait_and_abort, daemon=True).start()


def check_destination(destination: Recipient, settings: Settings) -> str | None:
    """Connect to `destination` as its sender would. Return the error, or None."""
    try:
        return create_transport(destination, settings.listener.ae_title).check_connection()
    except SettingsError as error:
        return str(error)


class Sender:
    """Each destination has its own sender and thread, so that none blocks another.

    Setting `stopping` ends the current batch after the message in flight.
    """

    def __init__(
        self,
        destination: Recipient,
        spool: Spool,
        database: Database,
        *,
        ae_title: str,
        stopping: threading.Event,
    ) -> None:
        self.destination, self._spool, self._database = destination, spool, database
        self._stopping = stopping
        self._transport = create_transport(destination, ae_title)
        self._leased_ids: set[int] = set()
        self._commitment = isinstance(destination, Destination) and destination.commitment
        abort_on_shutdown(stopping, self._transport.abort)

    def send_due_deliveries(self) -> None:
        """Attempt each delivery that is due, once."""
        while not self._stopping.is_set() and (
            batch := outbox.claim_deliveries(self._database, self.destination.name)
        ):
            self._leased_ids = {delivery.id for delivery in batch}
            try:
                self._send_batch(batch)
            finally:
                unsent_ids, self._leased_ids = self._leased_ids, set()
                if unsent_ids:
                    outbox.postpone_deliveries(self._database, unsent_ids, timedelta())

    def check_connection(self) -> str | None:
        """Return why the destination is unreachable, or None. Call it between batches.

        A destination that answers but does not support C-ECHO counts as reachable.
        """
        error = self._transport.check_connection()
        return None if error == ECHO_UNSUPPORTED else error

    def renew_leases(self) -> None:
        """Extend the leases on the current batch's unsent deliveries."""
        if leased_ids := self._leased_ids.copy():
            outbox.postpone_deliveries(self._database, leased_ids, LEASE_DURATION)

    def _send_batch(self, batch: Sequence[Delivery]) -> None:
        messages = [
            Message(each.sop_class_uid, self._spool.root / each.path, each.is_correction)
            for each in batch
        ]
        with closing(self._transport.send_batch(messages)) as results:
            for delivery in batch:
                # A correction or an administrator may have canceled it since it was claimed.
                if self._stopping.is_set() or not outbox.is_deliverable(self._database, delivery):
                    return
                if (result := next(results, None)) is None:
                    return
                self._leased_ids.discard(delivery.id)
                outbox.record_attempt(self._database, delivery, result, commitment=self._commitment)
