"""The `Archive` that queries by C-FIND and retrieves by C-GET or C-MOVE, in the study root."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

from pydicom import Dataset, uid
from pydicom.uid import UID
from pynetdicom import build_context, build_role, evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext

from breastcad_node.jobs.database import Database
from breastcad_node.jobs.pulls import open_pull
from breastcad_node.settings import Source
from breastcad_node.transport.archive import (
    RETURN_KEYWORDS,
    ArchivedStudy,
    IncompleteResponseError,
)
from breastcad_node.transport.dimse.listener import SUCCESS, get_failure_status
from breastcad_node.transport.dimse.negotiation import DECODED_CLASSES
from breastcad_node.transport.dimse.requestor import Requestor
from breastcad_node.transport.ingest import IngestError, Transfer
from breastcad_node.transport.messages import PeerUnavailableError

FIND, MOVE, GET = (UID(f"1.2.840.10008.5.1.4.1.2.2.{number}") for number in (1, 2, 3))
# An archive need not send progress, so this may have to cover a whole study.
RETRIEVE_TIMEOUT_SECONDS = 600

_PENDING_STATUSES = (0xFF00, 0xFF01)
_LOW_PRIORITY = 2
_HINTS = {0xA801: "; the archive does not know this node's AE title"}
_NATIVE_SYNTAXES = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
# One context for each, because an archive that cannot transcode needs the syntax that it stores.
_COMPRESSED_SYNTAXES = (
    *(uid.JPEGLosslessSV1, uid.JPEGLossless, uid.JPEGLSLossless, uid.RLELossless),
    *(uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless),
)
_IMAGE_CLASSES = (
    *sorted(DECODED_CLASSES),
    *(uid.BreastTomosynthesisImageStorage, uid.SecondaryCaptureImageStorage),
    uid.BreastProjectionXRayImageStorageForPresentation,
    uid.BreastProjectionXRayImageStorageForProcessing,
)
_OTHER_CLASSES = (
    *(uid.BasicTextSRStorage, uid.EnhancedSRStorage, uid.ComprehensiveSRStorage),
    *(uid.Comprehensive3DSRStorage, uid.MammographyCADSRStorage, uid.XRayRadiationDoseSRStorage),
    *(uid.KeyObjectSelectionDocumentStorage, uid.GrayscaleSoftcopyPresentationStateStorage),
    *(uid.EncapsulatedPDFStorage, uid.RawDataStorage, uid.RTStructureSetStorage),
    *(uid.UltrasoundImageStorage, uid.UltrasoundMultiFrameImageStorage),
)


class DimseArchive:
    """Calls `source` as `ae_title`, which is also the destination of its C-MOVE requests."""

    def __init__(self, source: Source, ae_title: str, database: Database) -> None:
        self._method, self._ae_title, self._database = source.retrieve, ae_title, database
        self._requestor = Requestor(source, ae_title)

    def find_studies(self, keys: dict[str, str]) -> list[ArchivedStudy]:
        """See `Archive.find_studies`."""
        identifier = _build_identifier(dict.fromkeys(RETURN_KEYWORDS, "") | keys)
        with self._associate([build_context(FIND)]) as association:
            _require_service(association, FIND)
            responses = association.send_c_find(identifier, FIND, priority=_LOW_PRIORITY)
            return [*map(ArchivedStudy.from_dataset, _read_responses(responses))]

    def retrieve_study(self, study: ArchivedStudy, transfer: Transfer) -> None:
        """See `Archive.retrieve_study`."""
        identifier = _build_identifier({"StudyInstanceUID": study.uid})
        if self._method != "move" and self._get_study(identifier, transfer):
            return
        with self._associate([build_context(MOVE)]) as association:
            _require_service(association, MOVE)
            association.dimse_timeout = association.network_timeout = RETRIEVE_TIMEOUT_SECONDS
            open_pull(self._database, study.uid, expects_move=True)
            _read_responses(
                association.send_c_move(identifier, self._ae_title, MOVE, priority=_LOW_PRIORITY)
            )

    def _get_study(self, identifier: Dataset, transfer: Transfer) -> bool:
        """Return False if the archive has no C-GET, and the settings allow C-MOVE instead."""
        classes = (*_IMAGE_CLASSES, *_OTHER_CLASSES)
        contexts = [
            build_context(GET),
            *(build_context(each, [*_NATIVE_SYNTAXES]) for each in classes),
            *(build_context(c, syntax) for c in _IMAGE_CLASSES for syntax in _COMPRESSED_SYNTAXES),
        ]
        with self._associate(contexts, storage_classes=classes) as association:
            if self._method == "auto" and not _has_service(association, GET):
                return False
            _require_service(association, GET)
            association.dimse_timeout = association.network_timeout = RETRIEVE_TIMEOUT_SECONDS
            association.bind(evt.EVT_C_STORE, partial(_store_object, transfer))
            _read_responses(association.send_c_get(identifier, GET, priority=_LOW_PRIORITY))
        return True

    @contextmanager
    def _associate(
        self, contexts: list[PresentationContext], storage_classes: Sequence[UID] = ()
    ) -> Iterator[Association]:
        roles = [build_role(sop_class, scp_role=True) for sop_class in storage_classes]
        association = self._requestor.associate(contexts, roles)
        try:
            yield association
        except KeyboardInterrupt:  # a release would wait for the operation to end
            association.abort()
            raise
        except RuntimeError:  # the association ended before the request
            raise PeerUnavailableError("it disconnected without a response") from None
        finally:
            association.release()


def _build_identifier(keys: dict[str, str]) -> Dataset:
    identifier = Dataset()
    if not all(value.isascii() for value in keys.values()):
        identifier.SpecificCharacterSet = "ISO_IR 192"
    identifier.QueryRetrieveLevel = "STUDY"
    for keyword, value in keys.items():
        setattr(identifier, keyword, value)
    return identifier


def _has_service(association: Association, sop_class: UID) -> bool:
    return any(context.abstract_syntax == sop_class for context in association.accepted_contexts)


def _require_service(association: Association, sop_class: UID) -> None:
    if not _has_service(association, sop_class):
        raise PeerUnavailableError(f"it does not offer this node the {sop_class.name}")


def _read_responses(responses: Iterable[tuple[Dataset, Dataset | None]]) -> list[Dataset]:
    """Return the identifiers of the pending responses, if the final one reports full success."""
    *pending, (final, _) = responses
    if "Status" not in final or final.Status in _PENDING_STATUSES:
        raise PeerUnavailableError("it disconnected before its final response")
    if failed_count := final.get("NumberOfFailedSuboperations"):
        sent_count = final.get("NumberOfCompletedSuboperations") or 0
        raise IncompleteResponseError(f"it sent {sent_count} objects, and {failed_count} failed")
    # B000 with no failure means that objects were stored with warnings.
    if final.Status != SUCCESS and not final.get("NumberOfWarningSuboperations"):
        hint = _HINTS.get(final.Status, "")
        raise IncompleteResponseError(f"it answered with status {final.Status:04X}{hint}")
    return [identifier for _, identifier in pending if identifier]


def _store_object(transfer: Transfer, event: evt.Event) -> int:
    try:
        with closing(transfer.open_object()) as incoming:
            incoming.write(event.encoded_dataset())
            incoming.commit()
    except IngestError as error:
        return get_failure_status(error)
    return SUCCESS
