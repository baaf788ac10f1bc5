"""A mammogram's view, modifiers and orientation, as its header states them."""

import re
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset, uid

from breastcad.core.categories import Side, View
from breastcad_node.dicom.attributes import (
    get_code_values,
    get_items,
    get_number,
    get_numbers,
    get_term,
    get_terms,
    get_text,
)
from breastcad_node.reporting.outcome import ImageRole

# CID 4014 and 4015. Each concept has its SCT value, then its SRT and SNM3 values.
VIEW_CODES = {
    View.CC: ("399162004", "R-10242"),
    View.MLO: ("399368009", "R-10226"),
    View.ML: ("399260004", "R-10224"),
    View.LM: ("399352003", "R-10228"),
    View.XCC: ("399265009", "R-102CF"),
    View.XCCL: ("399192008", "R-1024A", "Y-X1770"),
    View.XCCM: ("399101009", "R-1024B", "Y-X1771"),
}
_OTHER_VIEW_CODES = {
    *("399196006", "R-10244", "399099002", "R-10230"),  # From below; lateromedial oblique.
    *("399188001", "R-102D0", "441555000", "R-40AAA"),  # The two other obliques.
}
_SPECIMEN_CODES = {"127457009", "G-8310"}
_SPOT_CODES = {"399055006", "R-102D7"}
_MAGNIFIED_CODES = {"399163009", "R-102D6"}
_IMPLANT_DISPLACED_CODES = {"399209000", "R-102D5"}
_SPECIAL_POSITION_CODES = {
    *("399161006", "R-102D2", "399110001", "R-102C2"),  # Cleavage; tangential.
    *("399011000", "R-102D1", "442580003", "R-40AB2"),  # Axillary tail; axillary tissue.
    *("399197002", "R-102D3", "399226006", "R-102D4"),  # Rolled laterally; medially.
    *("414493004", "R-102CA", "415670009", "R-102C9"),  # Rolled inferiorly; superiorly.
}
_REGIONAL_CODES = {
    *("442581004", "R-40AB3"),  # Nipple in profile.
    *("441752004", "P2-00161"),  # Anterior compression.
    *("442593008", "R-40ABE"),  # Infra-mammary fold.
}

DESCRIPTION_KEYWORDS = (
    "ViewName",
    "SeriesDescription",
    "ProtocolName",
    "AcquisitionDeviceProcessingDescription",
)
_SIDE_PATTERN = "LEFT|RIGHT|LT|RT|L|R"
_VIEW_LABEL = re.compile(
    rf"\b(?P<prefix>{_SIDE_PATTERN})?(?: BREAST)? ?(?P<view>{'|'.join(View)})(?P<displaced> ?ID)?"
    rf"(?: (?P<suffix>{_SIDE_PATTERN}))?\b"
)
_SPELLED_OUT_VIEWS = {
    View.CC: re.compile("(?<!EXAGGERATED )CRANIO ?CAUDAL(?! EXAGGERATED)"),
    View.MLO: re.compile("MEDIO ?LATERAL OBLIQUE"),
}
_BIOPSY = re.compile("STEREO|PREFIRE|POSTFIRE|POSTBIOPSY|POSTMARKER|TOMO_SCOUT")
_TOMOSYNTHESIS_TYPES = {"TOMO", "TOMO_PROJ", "TOMOSYNTHESIS"}
_SUBTRACTED_TYPES = {"SUBTRACTION", "ADDITION", "RECOMBINED", "HIGH_ENERGY"}
_SYNTHETIC = re.compile(
    r"\b(GENERATED 2D|C ?VIEW|V ?PREVIEW|INTELLIGENT ?2D|INSIGHT ?2D|S ?VIEW|SYNTH)"
)
# Contact views are magnified by up to 1.15, and the lowest magnification stand by 1.5.
_MIN_MAGNIFIED_FACTOR = 1.4
_AXIS_LETTERS = ("RL", "AP", "FH")  # The negative and positive direction of each patient axis.


@dataclass(frozen=True)
class ViewLabel:
    """The parts of a label such as "LCC", "R MLO" or "CC ID"."""

    view: View
    side: Side | None
    is_implant_displaced: bool


@dataclass(frozen=True)
class Exclusion:
    """The reason that an image is not searched, and its effect on coverage."""

    reason: str
    role: ImageRole


def get_view(header: Dataset) -> View | None:
    """Return the view from View Code Sequence, else View Position, else a description."""
    codes = get_code_values(header, "ViewCodeSequence")
    for view, values in VIEW_CODES.items():
        if codes.intersection(values):
            return view
    if codes & _OTHER_VIEW_CODES:
        return None
    if get_term(header, "ViewPosition"):
        label = parse_view_position(header)
        return label.view if label else None
    views = {label.view for label in parse_descriptions(header)}
    return views.pop() if len(views) == 1 else None


def parse_view_position(header: Dataset) -> ViewLabel | None:
    """Parse View Position, or return None if it is not the label of a searched view."""
    match = _VIEW_LABEL.fullmatch(_normalize_label(get_term(header, "ViewPosition")))
    return _build_label(match) if match else None


def parse_descriptions(header: Dataset) -> set[ViewLabel]:
    """Return the view labels in the descriptions, and in the meaning of a private view code."""
    texts = [get_term(header, keyword) for keyword in DESCRIPTION_KEYWORDS]
    texts += [get_term(code, "CodeMeaning") for code in get_items(header, "ViewCodeSequence")]
    matches = (match for text in texts for match in _VIEW_LABEL.finditer(_normalize_label(text)))
    # Without a side, ML and LM may be other abbreviations.
    return {
        label
        for label in map(_build_label, matches)
        if label.side or label.view not in (View.ML, View.LM)
    }


def get_patient_orientation(header: Dataset) -> tuple[str, str] | None:
    """Return the patient directions of increasing column and row index, such as ("A", "FR").

    They come from Patient Orientation, or else from Image Orientation (Patient). `header` must be
    a frame's header if the object has functional groups.
    """
    letters = get_terms(header, "PatientOrientation")
    if len(letters) >= 2 and any(letters):
        return letters[0], letters[1]
    cosines = get_numbers(header, "ImageOrientationPatient")
    # Converters write the identity matrix into classes that do not require the attribute.
    is_required = get_text(header, "SOPClassUID") == uid.BreastTomosynthesisImageStorage
    if len(cosines) != 6 or (cosines == (1, 0, 0, 0, 1, 0) and not is_required):
        return None
    return _format_direction(cosines[:3]), _format_direction(cosines[3:])


def is_synthetic(header: Dataset) -> bool:
    """Whether Image Type or the description says that this 2D image derives from tomosynthesis."""
    texts = (get_term(header, keyword) for keyword in ("ImageType", "SeriesDescription"))
    return any(_SYNTHETIC.search(_normalize_label(text)) for text in texts)


def is_partial(header: Dataset) -> bool:
    """Whether the image is one tile of a breast that is larger than the detector."""
    return get_term(header, "PartialView") == "YES"


def has_implant_in_view(header: Dataset) -> bool:
    """Whether the breast has an implant that was not displaced for this view."""
    if get_term(header, "BreastImplantPresent") != "YES":
        return False
    labels = filter(None, (parse_view_position(header), *parse_descriptions(header)))
    return not (
        _collect_view_codes(header) & _IMPLANT_DISPLACED_CODES
        or any(label.is_implant_displaced for label in labels)
    )


def get_exclusion(header: Dataset) -> Exclusion | None:
    """Return why a mammogram is not searched, or None if it is."""
    codes, image_type = _collect_view_codes(header), set(get_terms(header, "ImageType"))
    position = get_term(header, "ViewPosition")
    # A description that is the only source of the view is also the only source of its modifiers.
    described = "" if codes or position else get_term(header, "SeriesDescription")
    magnification = get_number(header, "EstimatedRadiographicMagnificationFactor")
    conditions: dict[ImageRole, dict[str, object]] = {
        ImageRole.OTHER: {
            "a specimen radiograph": codes & _SPECIMEN_CODES or "SPECIMEN" in position + described,
        },
        ImageRole.SUPPLEMENTARY: {
            "a biopsy image": _BIOPSY.search(get_term(header, "ImageType")),
            "a subtracted or high-energy contrast image": image_type & _SUBTRACTED_TYPES,
            "a spot compression view": codes & _SPOT_CODES
            or "SPOT" in get_term(header, "PaddleDescription") + described,
            "a magnified view": codes & _MAGNIFIED_CODES
            or magnification >= _MIN_MAGNIFIED_FACTOR
            or re.search(r"\bMAG", described),
            "a rolled, tangential, cleavage or axillary view": codes & _SPECIAL_POSITION_CODES,
            "a supplementary view of the nipple, the anterior breast or the infra-mammary fold": (
                codes & _REGIONAL_CODES
            ),
            f"the view is none of {', '.join(View)}": get_view(header) is None
            and (position or codes & _OTHER_VIEW_CODES),
        },
        ImageRole.ALTERNATIVE: {
            "a tomosynthesis slice or projection": image_type & _TOMOSYNTHESIS_TYPES
            and not is_synthetic(header),
        },
    }
    for role, reasons in conditions.items():
        for reason, applies in reasons.items():
            if applies:
                return Exclusion(reason, role)
    return None


def _collect_view_codes(header: Dataset) -> set[str]:
    """Return the view's code and its modifiers, which some writers put at the top level."""
    codes = get_code_values(header, "ViewCodeSequence")
    for parent in (header, *get_items(header, "ViewCodeSequence")):
        codes |= get_code_values(parent, "ViewModifierCodeSequence")
    return codes


def _normalize_label(text: str) -> str:
    text = re.sub("[^A-Z0-9]+", " ", text).strip()
    for view, pattern in _SPELLED_OUT_VIEWS.items():
        text = pattern.sub(view, text)
    return text


def _build_label(match: re.Match[str]) -> ViewLabel:
    side = match["prefix"] or match["suffix"]
    return ViewLabel(View(match["view"]), Side(side[0]) if side else None, bool(match["displaced"]))


def _format_direction(cosines: tuple[float, ...]) -> str:
    """Return the letters of a direction's significant components, largest first."""
    axes = np.argsort(-np.abs(cosines), kind="stable")
    return "".join(
        _AXIS_LETTERS[axis][cosines[axis] > 0] for axis in axes if abs(cosines[axis]) > 0.25
    )
