"""The DICOM listener: adapts C-STORE requests to `Ingest`, and its errors to DIMSE statuses."""

from collections.abc import Callable
from functools import partial

from pynetdicom import evt
from pynetdicom.association import Association

from breastcad_node.jobs import intake
from breastcad_node.jobs.database import Database
from breastcad_node.settings import Settings
from breastcad_node.storage.spool import Spool
from breastcad_node.transport.dimse.acceptor import AssociationAcceptor
from breastcad_node.transport.dimse.commitment import handle_request, handle_verdict
from breastcad_node.transport.dimse.streaming_store import StoreRequest, StoreStatus
from breastcad_node.transport.ingest import (
    IncomingObject,
    Ingest,
    IngestError,
    ObjectRejectedError,
    Transfer,
)
from breastcad_node.transport.part10 import encode_file_prefix

SUCCESS = 0x0000
OUT_OF_RESOURCES = 0xA700
# In the error range of PS3.4 table B.2-1, so that the sender does not retry indefinitely.
TOO_LARGE = 0xC001


def get_failure_status(error: IngestError) -> int:
    """Return the C-STORE status, which is also STOW-RS's Failure Reason, for `error`."""
    return TOO_LARGE if isinstance(error, ObjectRejectedError) else OUT_OF_RESOURCES


class Listener:
    """Serves `settings.listener`. `on_idle` is called when an association releases its studies."""

    def __init__(
        self,
        settings: Settings,
        spool: Spool,
        database: Database,
        *,
        on_idle: Callable[[], None] = lambda: None,
    ) -> None:
        self._settings, self._database = settings.listener, database
        self._ingest = Ingest(settings, spool, database, on_idle=on_idle)
        self._transfers: dict[Association, Transfer] = {}

    def start(self) -> None:
        """Bind the port and serve it in a thread. Raises `OSError` if it cannot be bound."""
        intake.restart_quiet_periods(self._database)
        self._acceptor = AssociationAcceptor(
            self._settings,
            open_sink=self._open_sink,
            on_pause=self._close_transfer,
            handlers={
                evt.EVT_N_ACTION: partial(handle_request, self._settings, self._database),
                evt.EVT_N_EVENT_REPORT: partial(handle_verdict, self._database),
            },
        )
        self._acceptor.start()

    def stop(self) -> None:
        """Close the port and every association."""
        self._acceptor.stop()

    def renew_transfers(self) -> None:
        """Extend the leases on the studies that are still being received."""
        self._ingest.renew_transfers()

    def _open_sink(self, request: StoreRequest) -> _IngestSink:
        association, peer = request.association, request.association.requestor
        if association not in self._transfers:
            self._transfers[association] = self._ingest.open_transfer(
                sender=peer.ae_title, address=peer.address
            )
        return _IngestSink(self._transfers[association], request)

    def _close_transfer(self, association: Association, is_complete: bool) -> None:
        if transfer := self._transfers.pop(association, None):
            self._ingest.close_transfer(transfer, is_complete=is_complete)


class _IngestSink:
    """Streams one data set to `Ingest`. After an error, the remaining fragments are discarded."""

    def __init__(self, transfer: Transfer, request: StoreRequest) -> None:
        self._incoming: IncomingObject | None = None
        self._status = StoreStatus(SUCCESS)
        prefix = encode_file_prefix(
            request.sop_class_uid, request.sop_instance_uid, request.transfer_syntax
        )
        try:
            self._incoming = transfer.open_object(is_urgent=request.is_urgent)
            self._incoming.write(prefix)
        except IngestError as error:
            self._record_error(error)

    def write(self, fragment: memoryview) -> None:
        try:
            if self._incoming:
                self._incoming.write(fragment)
        except IngestError as error:
            self._record_error(error)

    def commit(self) -> StoreStatus:
        try:
            if self._incoming:
                self._incoming.commit()
        except IngestError as error:
            self._record_error(error)
        return self._status

    def close(self) -> None:
        if incoming := self._incoming:
            self._incoming = None
            incoming.close()

    def _record_error(self, error: IngestError) -> None:
        self._status = StoreStatus(get_failure_status(error), str(error))
        self.close()
