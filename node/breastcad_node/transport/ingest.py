"""Stores DICOM Part 10 streams from any origin, and commits each only once it is durable.

A protocol opens one `Transfer` for each connection or request, and one `IncomingObject` for each
object in it:

    transfer = ingest.open_transfer(sender="PACS", address="192.0.2.33")
    with closing(transfer.open_object()) as incoming:
        for chunk in stream:
            incoming.write(chunk)
        incoming.commit()
    ingest.close_transfer(transfer, is_complete=True)
"""

import logging
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from pydicom import Dataset

from breastcad.core.errors import BreastcadError
from breastcad_node.dicom.arrival import Arrival, describe_arrival
from breastcad_node.dicom.attributes import get_text
from breastcad_node.jobs import intake
from breastcad_node.jobs.commitments import InstanceReference
from breastcad_node.jobs.database import LEASE_DURATION, Database, DatabaseError
from breastcad_node.jobs.intake import ReceivedInstance, StudyIdentity
from breastcad_node.jobs.text import sanitize_text
from breastcad_node.jobs.versions import ARRIVAL_JSON
from breastcad_node.logs import describe_error
from breastcad_node.settings import Origin, Settings
from breastcad_node.storage.spool import IncomingFile, Spool
from breastcad_node.transport.part10 import Header, HeaderError, read_header

log = logging.getLogger(__name__)

_MAX_FIELD_LENGTH = 256


class IngestError(BreastcadError):
    """An object was not stored. The message quotes nothing from it, and may go to its sender."""


class ObjectRejectedError(IngestError):
    """The object exceeds a limit or is not DICOM, so a retry would fail too."""


class StorageUnavailableError(IngestError):
    """The spool or the job table cannot be written, so the sender should retry later."""


class Ingest:
    """Tracks the open transfers. A study is not analyzed while a transfer is adding to it.

    `on_idle` is called after each transfer closes, when its studies may have become complete.
    """

    def __init__(
        self,
        settings: Settings,
        spool: Spool,
        database: Database,
        *,
        on_idle: Callable[[], None] = lambda: None,
    ) -> None:
        self._settings, self._spool, self._database = settings, spool, database
        self._on_idle = on_idle
        self._transfers: set[Transfer] = set()

    def open_transfer(
        self, *, sender: str, address: str, origin: Origin = Origin.C_STORE
    ) -> Transfer:
        """Start a transfer. Its jobs record `sender` and `origin`, and the log `address`."""
        transfer = Transfer(self._settings, self._spool, self._database, sender, address, origin)
        self._transfers.add(transfer)
        return transfer

    @contextmanager
    def run_transfer(
        self, *, sender: str, address: str, origin: Origin, study_uid: str | None = None
    ) -> Iterator[Transfer]:
        """Yield a transfer whose leases a thread renews. It is complete unless the block raises.

        If `study_uid` is given, an object of another study is rejected.
        """
        transfer = self.open_transfer(sender=sender, address=address, origin=origin)
        transfer.required_study_uid = study_uid
        closed, is_complete = threading.Event(), False

        def renew_until_closed() -> None:
            while not closed.wait(LEASE_DURATION.total_seconds() / 5):
                with suppress(DatabaseError):
                    self.renew_transfers()

        threading.Thread(target=renew_until_closed, daemon=True).start()
        try:
            yield transfer
            is_complete = True
        finally:
            closed.set()
            self.close_transfer(transfer, is_complete=is_complete)

    def close_transfer(self, transfer: Transfer, *, is_complete: bool) -> None:
        """End `transfer`. `is_complete` is False if its sender was interrupted."""
        self._transfers.discard(transfer)
        complete_job_ids = transfer.ct_job_ids if is_complete and not transfer.has_failed else ()
        with suppress(DatabaseError):  # the transfer's lease then expires
            intake.close_transfers(self._database, transfer.id, complete_job_ids=complete_job_ids)
        self._on_idle()

    def renew_transfers(self) -> None:
        """Extend the lease of each open transfer on its current job."""
        leases = [(each.job_id, each.id) for each in self._transfers.copy() if each.job_id]
        intake.renew_transfers(self._database, leases)


class Transfer:
    """The objects of one connection or request, which arrive one at a time."""

    def __init__(
        self,
        settings: Settings,
        spool: Spool,
        database: Database,
        sender: str,
        address: str,
        origin: Origin,
    ) -> None:
        self.id = uuid.uuid4().hex
        self.job_id: int | None = None
        self.ct_job_ids: set[int] = set()
        self.has_failed = False
        self.required_study_uid: str | None = None
        self._settings, self._spool, self._database = settings, spool, database
        self._sender, self._address, self._origin = sender, address, origin

    def open_object(self, *, is_urgent: bool = False) -> IncomingObject:
        """Start an object; `is_urgent` gives its job priority. Raises `IngestError`."""
        with self.translate_errors():
            file = self._spool.open_incoming(self._settings.storage.compute_reserve_bytes)
        return IncomingObject(self, file, self._settings.listener.max_object_gb, is_urgent)

    def store_file(self, file: IncomingFile, *, is_urgent: bool) -> InstanceReference:
        """Add a fully written file to its study, unless it is our own result or an exact copy."""
        file.flush()
        header = read_header(file.path)
        arrival = _describe_header(header, is_urgent)
        instance = self._build_instance(header.dataset, arrival, file.checksum)
        reference = _get_reference(header)
        if self.required_study_uid not in (None, instance.study.uid):
            raise ObjectRejectedError("the object belongs to another study than the one addressed")
        if self._is_own_result(arrival, instance.sop_instance_uid):
            return reference
        database, spool = self._database, self._spool
        commit = partial(spool.commit_file, file.path, instance.study.uid)
        file.sync()
        if not (self.job_id and intake.append_instance(database, instance, self.job_id, commit)):
            latest_path = intake.find_latest_copy(database, instance)
            is_copy = latest_path and spool.is_copy(file.path, latest_path)
            self.job_id = intake.admit_instance(database, instance, None if is_copy else commit)
        if self.job_id and instance.modality == "CT":
            self.ct_job_ids.add(self.job_id)
        return reference

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Log any failure in the block, mark the transfer as failed and raise an `IngestError`."""
        try:
            yield
        except Exception as error:
            refusal = _convert_error(error)
            log.error("refused an object from %s: %s", self._address, refusal)
            self.has_failed = True
            raise refusal from None

    def _is_own_result(self, arrival: Arrival | None, sop_instance_uid: str) -> bool:
        """Check the UID too, since an archive may rewrite the attributes that name the author."""
        if arrival and (arrival.own_result or arrival.image):
            return arrival.own_result
        return intake.is_own_result(self._database, sop_instance_uid)

    def _build_instance(
        self, dataset: Dataset, arrival: Arrival | None, checksum: str
    ) -> ReceivedInstance:
        get_field = partial(_get_field, dataset)
        model = f"{get_field('Manufacturer')} {get_field('ManufacturerModelName')}".strip()
        station = get_field("StationName")
        sop_instance_uid = get_field("SOPInstanceUID")
        return ReceivedInstance(
            study=StudyIdentity(
                uid=get_field("StudyInstanceUID") or f"unknown study of {sop_instance_uid}",
                patient_id=get_field("PatientID"),
                patient_name=get_field("PatientName"),
                accession_number=get_field("AccessionNumber"),
                study_date=get_field("StudyDate"),
                patient_birth_date=get_field("PatientBirthDate"),
            ),
            sop_instance_uid=sop_instance_uid,
            modality=sanitize_text(arrival.modality) if arrival else "",
            arrival=ARRIVAL_JSON.dump_json(arrival).decode() if arrival else None,
            sender=sanitize_text(self._sender),
            association=self.id,
            origin=self._origin,
            checksum=checksum,
            scanner=f"{model} ({station})".strip() if station else model,
            software_version=get_field("SoftwareVersions"),
        )


class IncomingObject:
    """One Part 10 stream, written to disk as it arrives. An `IngestError` ends its writing."""

    def __init__(
        self, transfer: Transfer, file: IncomingFile, max_size_gb: float, is_urgent: bool
    ) -> None:
        self._transfer, self._file = transfer, file
        self._max_size_gb, self._is_urgent = max_size_gb, is_urgent
        self._size_bytes = 0

    def write(self, chunk: bytes | memoryview) -> None:
        """Append `chunk` to the stream. Raises `IngestError`."""
        self._size_bytes += len(chunk)
        with self._transfer.translate_errors():
            if self._size_bytes > self._max_size_gb * 1e9:
                raise ObjectRejectedError(f"the object is larger than {self._max_size_gb:g} GB")
            self._file.write(chunk)

    def commit(self) -> InstanceReference:
        """Store the object, so that it survives a power failure. Raises `IngestError`."""
        with self._transfer.translate_errors():
            return self._transfer.store_file(self._file, is_urgent=self._is_urgent)

    def read_reference(self) -> InstanceReference | None:
        """Identify an object that was not stored, if enough of it was written."""
        with suppress(OSError, HeaderError):
            self._file.flush()
            return _get_reference(read_header(self._file.path))
        return None

    def close(self) -> None:
        """Release the file, and delete it unless it was committed."""
        with suppress(OSError):
            self._file.close()


def _get_field(dataset: Dataset, keyword: str) -> str:
    """Return a value for the job table. If it cannot be parsed, the analysis reports that."""
    with suppress(Exception):
        return sanitize_text(get_text(dataset, keyword), max_length=_MAX_FIELD_LENGTH)
    return ""


def _get_reference(header: Header) -> InstanceReference:
    dataset = header.dataset
    return InstanceReference(
        _get_field(dataset, "SOPClassUID"), _get_field(dataset, "SOPInstanceUID")
    )


def _describe_header(header: Header, is_urgent: bool) -> Arrival | None:
    """Return None if only the analysis, which reads the whole object, can classify it."""
    with suppress(Exception):  # a damaged object is stored, so that its job can report the damage
        arrival = describe_arrival(header.dataset)
        if header.is_complete or arrival.image:
            return replace(arrival, urgent=True) if is_urgent else arrival
    return None


def _convert_error(error: Exception) -> IngestError:
    match error:
        case IngestError():
            return error
        case HeaderError():
            return ObjectRejectedError(str(error))
        case DatabaseError():
            return StorageUnavailableError("the job table cannot be written")
        case OSError() | MemoryError():
            return StorageUnavailableError(describe_error(error))
    log.error("could not store an object", exc_info=error)
    return StorageUnavailableError("an unexpected error")
