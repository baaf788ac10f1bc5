"""Which breast an image shows. A side is read from the header and never inferred."""

from collections.abc import Iterable
from contextlib import suppress

from pydicom import Dataset

from breastcad.core.categories import Side, View
from breastcad.core.errors import BreastcadError
from breastcad_node.dicom.attributes import (
    AttributeParseError,
    build_frame_headers,
    get_code_values,
    get_items,
    get_term,
)
from breastcad_node.dicom.view_codes import get_view, parse_descriptions, parse_view_position

# Left or right breast, then the laterality modifier, each in SCT and SRT.
_SIDE_CODES = {
    Side.LEFT: {"80248007", "T-04030", "7771000", "G-A101"},
    Side.RIGHT: {"73056007", "T-04020", "24028007", "G-A100"},
}


class UnusableStudyError(BreastcadError):
    """An error that invalidates a whole study, so that no image of it is analyzed."""


class LateralityConflictError(UnusableStudyError):
    """An image or CT series is labeled both left and right."""


def get_side(headers: Iterable[Dataset]) -> Side | None:
    """Return the side of an image or of one series' slices, or None for neither or both.

    A description such as "L CC" counts only if no coded attribute states a side.

    Raises:
        LateralityConflictError: The coded attributes state different sides.
    """
    coded_sides, described_sides = set(), set()
    for header in headers:
        if "B" in (get_term(header, "ImageLaterality"), get_term(header, "FrameLaterality")):
            return None
        coded_sides |= get_coded_sides(header)
        if not coded_sides:
            described_sides |= {label.side for label in parse_descriptions(header) if label.side}
    if len(coded_sides) > 1:
        raise LateralityConflictError(
            "conflicting laterality: an image is labelled both left and right; correct "
            "Image Laterality or the series' Laterality at the sender"
        )
    sides = coded_sides or described_sides
    return sides.pop() if len(sides) == 1 else None


def get_coded_sides(header: Dataset) -> set[Side]:
    """Return every side stated by the laterality attributes, View Position and anatomy codes."""
    terms = {get_term(header, f"{level}Laterality") for level in ("Image", "Frame", "")}
    codes = get_code_values(header, "AnatomicRegionSequence")
    for region in get_items(header, "AnatomicRegionSequence"):
        codes |= get_code_values(region, "AnatomicRegionModifierSequence")
    label = parse_view_position(header)
    return {
        side
        for side in Side
        if terms & {side.value, side.name}
        or codes & _SIDE_CODES[side]
        or (label and label.side is side)
    }


def get_side_and_view(header: Dataset) -> tuple[Side | None, View | None]:
    """Return an object's side and view, with None for one that is absent or in doubt."""
    side = view = None
    with suppress(AttributeParseError, UnusableStudyError):
        side = get_side(build_frame_headers(header)[:1])
    with suppress(AttributeParseError):
        view = get_view(header)
    return side, view
