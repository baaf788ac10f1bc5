"""Classifying an object by its header: input to analyze, or skipped with a reason."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from pydicom import Dataset, uid

from breastcad_node.dicom.attributes import (
    AttributeParseError,
    build_frame_headers,
    get_code_values,
    get_items,
    get_number,
    get_term,
    get_terms,
    get_text,
)
from breastcad_node.dicom.laterality import get_side_and_view
from breastcad_node.dicom.marks.recognition import (
    MARK_CLASSES,
    get_non_mark_reason,
    has_human_author,
)
from breastcad_node.dicom.rejections import is_rejection_note
from breastcad_node.dicom.view_codes import get_exclusion, is_synthetic
from breastcad_node.reporting.outcome import ImageRole

SPACING_KEYWORDS = ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing")
CT_CLASSES = {
    uid.CTImageStorage,
    uid.EnhancedCTImageStorage,
    uid.LegacyConvertedEnhancedCTImageStorage,
}

_PRODUCT_NAME = "BREASTCAD"
_MAMMOGRAM_CLASSES = {
    uid.DigitalMammographyXRayImageStorageForPresentation,
    uid.DigitalMammographyXRayImageStorageForProcessing,
}
# Plate readers and film scanners store mammograms in these classes.
_RADIOGRAPH_CLASSES = {
    uid.ComputedRadiographyImageStorage,
    uid.DigitalXRayImageStorageForPresentation,
    uid.DigitalXRayImageStorageForProcessing,
}
_RAW_CLASSES = {
    uid.DigitalMammographyXRayImageStorageForProcessing,
    uid.DigitalXRayImageStorageForProcessing,
}
_TOMOSYNTHESIS_CLASSES = {
    uid.BreastTomosynthesisImageStorage,
    uid.BreastProjectionXRayImageStorageForPresentation,
    uid.BreastProjectionXRayImageStorageForProcessing,
}
_SECONDARY_CAPTURE_CLASSES = {
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
}
_OTHER_X_RAY_CLASSES = {uid.XRayAngiographicImageStorage, uid.XRayRadiofluoroscopicImageStorage}
_BREAST_CODES = {
    *("76752008", "T-04000", "181131000", "63762007", "T-04080"),  # Breast; both breasts.
    *("80248007", "T-04030", "73056007", "T-04020"),  # Left breast; right breast.
}
_UNSPECIFIC_ANATOMY_CODES = {"85756007", "T-D0050", "261665006", "R-41198"}  # Tissue; unknown.
_BREAST_PATTERN = re.compile("BREAST|MAMM")
_OTHER_ANATOMY_PATTERN = re.compile(
    r"\b(HEAD(?! FIRST)|BRAIN|SINUS|NECK|CHEST(?! WALL)|THORA|LUNG|CARDIAC|CORONAR|ABDOM|PELVI"
    r"|SPINE|KNEE|ANKLE|WRIST)"
)
_NON_SLICE_TYPES = {"LOCALIZER", "SCOUT", "MIP", "MAX_IP", "PROJECTION IMAGE", "SCREEN SAVE"}
_SUBTRACTION_PATTERN = re.compile(r"SUBTRA[CK]T|(?<![A-Z])SUB(?![A-Z-])")
_SCREEN_SAVE_PATTERN = re.compile(r"SCREEN[ _-]?(SAVE|SHOT|CAPTURE)|SNAPSHOT|KEY IMAGE|\bCAD\b")


class InstanceKind(Enum):
    """The way in which the readers treat an object."""

    MAMMOGRAM = auto()
    CT = auto()
    MARK = auto()
    RAW_MAMMOGRAM = auto()
    REJECTION_NOTE = auto()
    UNPARSABLE = auto()
    OWN_RESULT = auto()
    OTHER = auto()


@dataclass(frozen=True)
class Classification:
    """The kind of an object.

    Attributes:
        reason: Why the object is skipped or unparsable. It repeats no text from the sender.
        role: The effect on coverage of skipping the object.
        is_converted: The object is a mammogram in a generic class, such as Secondary Capture.
    """

    kind: InstanceKind
    reason: str = ""
    role: ImageRole = ImageRole.OTHER
    is_converted: bool = False

    @property
    def is_input_image(self) -> bool:
        """Whether the object is an image that must either be searched or fail."""
        return self.kind in (InstanceKind.MAMMOGRAM, InstanceKind.CT, InstanceKind.UNPARSABLE)

    @property
    def is_breast_image(self) -> bool:
        """Whether the object is an input image, or a breast image that is not searched."""
        return self.is_input_image or self.role is not ImageRole.OTHER


def classify_instance(header: Dataset) -> Classification:
    """Classify an object from its header alone. It raises nothing for an unparsable attribute."""
    try:
        return _classify(header, uid.UID(get_text(header, "SOPClassUID")))
    except AttributeParseError as error:
        return classify_unparsed(header, str(error))


def classify_unparsed(header: Dataset, reason: str) -> Classification:
    """Classify an object by its SOP class alone, so that its reader reports `reason`."""
    sop_class = get_text(header, "SOPClassUID")
    if sop_class in MARK_CLASSES:
        return Classification(InstanceKind.MARK)
    if sop_class in CT_CLASSES:
        return Classification(InstanceKind.CT)
    if sop_class == uid.KeyObjectSelectionDocumentStorage:
        return Classification(InstanceKind.REJECTION_NOTE, reason)
    return Classification(InstanceKind.UNPARSABLE, reason)


def is_anatomy_breast(header: Dataset) -> bool | None:
    """Whether the stated anatomy is the breast, or None if the header states none."""
    codes = get_code_values(header, "AnatomicRegionSequence")
    for shared in get_items(header, "SharedFunctionalGroupsSequence"):
        for anatomy in get_items(shared, "FrameAnatomySequence"):
            codes |= get_code_values(anatomy, "AnatomicRegionSequence")
    body_part = get_term(header, "BodyPartExamined")
    if codes & _BREAST_CODES or _BREAST_PATTERN.search(body_part):
        return True
    if codes - _UNSPECIFIC_ANATOMY_CODES or body_part not in ("", "UNKNOWN"):
        return False
    # "Breast" in a description is not evidence: it may be the disease that a body scan stages.
    described = f"{get_term(header, 'SeriesDescription')} {get_term(header, 'StudyDescription')}"
    if _OTHER_ANATOMY_PATTERN.search(described) and not _BREAST_PATTERN.search(described):
        return False
    return None


def _classify(header: Dataset, sop_class: uid.UID) -> Classification:
    producers = get_term(header, "Manufacturer"), get_term(header, "ManufacturerModelName")
    is_own = _PRODUCT_NAME in producers
    if is_rejection_note(header):
        return Classification(InstanceKind.REJECTION_NOTE, "a rejection note")
    if sop_class in MARK_CLASSES and (not is_own or has_human_author(header)):
        reason = get_non_mark_reason(header)
        return _skip(reason) if reason else Classification(InstanceKind.MARK)
    if is_own:
        return Classification(InstanceKind.OWN_RESULT, "a result that breastcad wrote")
    if "YES" in (get_term(header, f"QualityControl{name}") for name in ("Image", "Subject")):
        return _skip("a quality control image")
    if sop_class in CT_CLASSES:
        return _classify_ct(header)
    if sop_class in _TOMOSYNTHESIS_CLASSES:
        is_volume_class = sop_class == uid.BreastTomosynthesisImageStorage
        is_single_frame = get_number(header, "NumberOfFrames", 1) == 1
        if is_volume_class and is_single_frame and is_synthetic(header):
            return _classify_mammogram(header, sop_class)
        return _skip("tomosynthesis", ImageRole.ALTERNATIVE)
    if sop_class in _MAMMOGRAM_CLASSES:
        return _classify_mammogram(header, sop_class)
    if sop_class in _RADIOGRAPH_CLASSES and _states_mammography(header):
        return _classify_mammogram(header, sop_class)
    is_generic = sop_class in _SECONDARY_CAPTURE_CLASSES | _OTHER_X_RAY_CLASSES
    if (is_generic or not sop_class.keyword) and "Rows" in header and _states_mammography(header):
        return _classify_converted(header, sop_class)
    return _skip(_describe_class(sop_class))


def _skip(reason: str, role: ImageRole = ImageRole.OTHER) -> Classification:
    return Classification(InstanceKind.OTHER, reason, role)


def _states_mammography(header: Dataset) -> bool:
    """Whether the modality is MG, or a generic one with the breast and a mammographic view."""
    modality = get_term(header, "Modality")
    return modality == "MG" or (
        modality in ("CR", "DX", "RG", "OT", "SC")
        and is_anatomy_breast(header) is True
        and get_side_and_view(header)[1] is not None
    )


def _classify_mammogram(
    header: Dataset, sop_class: uid.UID, *, is_converted: bool = False
) -> Classification:
    if exclusion := get_exclusion(header):
        return _skip(exclusion.reason, exclusion.role)
    if sop_class in _RAW_CLASSES or get_term(header, "PresentationIntentType") == "FOR PROCESSING":
        reason = "a raw (for processing) image"
        return Classification(InstanceKind.RAW_MAMMOGRAM, reason, ImageRole.ALTERNATIVE)
    return Classification(InstanceKind.MAMMOGRAM, is_converted=is_converted)


def _classify_converted(header: Dataset, sop_class: uid.UID) -> Classification:
    """A generic image is a mammogram only if it states its side, view and pixel spacing."""
    description = _describe_class(sop_class)
    keywords = ("ImageType", "SeriesDescription", "DerivationDescription")
    text = " ".join(get_term(header, keyword) for keyword in keywords)
    if _SCREEN_SAVE_PATTERN.search(text):
        return _skip(f"{description} of a screen")
    if None in get_side_and_view(header):
        return _skip(f"{description} that does not state its side and view")
    if "TOMO" in text and not is_synthetic(header):
        return _skip(f"tomosynthesis stored as {description}", ImageRole.ALTERNATIVE)
    frame_header = build_frame_headers(header)[0]
    if not any(get_text(frame_header, keyword) for keyword in SPACING_KEYWORDS):
        return _skip(f"{description} without a pixel spacing", ImageRole.ALTERNATIVE)
    return _classify_mammogram(header, sop_class, is_converted=True)


def _classify_ct(header: Dataset) -> Classification:
    image_type, is_breast = get_terms(header, "ImageType"), is_anatomy_breast(header)
    is_mammography = get_term(header, "Modality") == "MG"
    if is_mammography or any(value.startswith("TOMO") for value in image_type):
        role = ImageRole.OTHER if is_breast is False else ImageRole.ALTERNATIVE
        return _skip("tomosynthesis stored as CT", role)
    if _NON_SLICE_TYPES.intersection(image_type):
        return _skip("a CT localiser or projection")
    if is_breast is False:
        return _skip("CT of another part of the body, according to its header")
    if _SUBTRACTION_PATTERN.search(" ".join([*image_type, get_term(header, "SeriesDescription")])):
        role = ImageRole.SUPPLEMENTARY if is_breast else ImageRole.OTHER
        return _skip("a subtraction of two CT series", role)
    return Classification(InstanceKind.CT)


def _describe_class(sop_class: uid.UID) -> str:
    if not sop_class.keyword:
        return "an object of an unknown class"
    if "Secondary Capture" in sop_class.name:
        return "a secondary capture"
    if "Dose" in sop_class.name:
        return "a dose report"
    if sop_class in _OTHER_X_RAY_CLASSES:
        return "a fluoroscopy image"
    return f"not a mammogram or CT ({sop_class.name})"
