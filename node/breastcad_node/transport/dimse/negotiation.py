"""Which SOP classes and transfer syntaxes the listener accepts."""

from collections.abc import Iterable

from pydicom import uid
from pydicom.uid import UID
from pynetdicom import build_context
from pynetdicom.presentation import PresentationContext

from breastcad_node.dicom.arrival import ACCEPTED_SYNTAXES
from breastcad_node.transport.dimse.associations import STORAGE_COMMITMENT, VERIFICATION

_SERVICE_CLASSES = (VERIFICATION, STORAGE_COMMITMENT)
# The classes whose pixel data the analysis may decode. All others are only stored.
DECODED_CLASSES = {
    uid.DigitalMammographyXRayImageStorageForPresentation,
    uid.DigitalMammographyXRayImageStorageForProcessing,
    uid.DigitalXRayImageStorageForPresentation,
    uid.DigitalXRayImageStorageForProcessing,
    uid.ComputedRadiographyImageStorage,
    uid.CTImageStorage,
    uid.EnhancedCTImageStorage,
    uid.LegacyConvertedEnhancedCTImageStorage,
    uid.SegmentationStorage,
}


def select_contexts(proposed: Iterable[PresentationContext]) -> list[PresentationContext]:
    """Return the contexts to support: verification, commitment and each proposed storage class.

    Listing only these is also far quicker than pynetdicom copying all known classes each time.
    """
    syntaxes_by_class: dict[UID, list[UID]] = {}
    for context in proposed:
        sop_class = context.abstract_syntax
        if sop_class and (sop_class in _SERVICE_CLASSES or _is_storage_class(sop_class)):
            syntaxes_by_class.setdefault(sop_class, []).extend(context.transfer_syntax)
    contexts = [
        build_context(sop_class, _rank_syntaxes(sop_class, syntaxes))
        for sop_class, syntaxes in syntaxes_by_class.items()
    ]
    for context in contexts:
        # A modality requests commitment as SCU, and a destination reports its verdict as SCP.
        if context.abstract_syntax == STORAGE_COMMITMENT:
            context.scu_role = context.scp_role = True
    return contexts


def _rank_syntaxes(sop_class: UID, proposed: list[UID]) -> list[str | UID]:
    """Prefer decodable syntaxes, and make the sender of an image to analyze use one if it can."""
    decodable = [syntax for syntax in ACCEPTED_SYNTAXES if syntax in proposed]
    if decodable and sop_class in DECODED_CLASSES:
        return [*decodable]
    return [*dict.fromkeys([*decodable, *proposed])]


def _is_storage_class(sop_class: UID) -> bool:
    if not sop_class.keyword:  # private, or newer than pydicom
        return True
    return "Storage" in sop_class.name and "Commitment" not in sop_class.name
