"""Parsing the points, lines and outlines of structured reports and presentation states."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from pydicom import Dataset

from breastcad.core.geometry import Floats
from breastcad_node.dicom.attributes import (
    AttributeParseError,
    get_code_values,
    get_items,
    get_number,
    get_numbers,
    get_term,
    get_text,
)

FrameReference = tuple[str, int]
"""An image's SOP Instance UID, and a frame number that is 0 where none is stated."""

_DIMENSIONS = {"SCOORD": 2, "SCOORD3D": 3}
_LABEL_KEYWORDS = ("TextValue", "ConceptCodeSequence")
# Concepts whose coordinates do not point at a mass.
_NON_LESION_CONCEPTS = {
    *("TEXTPOSITION", "CONTROLPOINTS", "122438"),  # A label's position; a spline's handles.
    *("285285000", "1483009", "110859", "102304005"),  # Angles; a calibration ruler.
}
# The simple type and point count that represent each compound graphic (PS3.3 C.10.5.1.3). Any
# other compound is read from the simple graphics that must accompany it.
_COMPOUNDS = {
    "ARROW": ("POINT", 1),
    "CROSSHAIR": ("POINT", 1),
    "RULER": ("POLYLINE", 2),
    **dict.fromkeys(("AXIS", "CUTLINE", "INFINITELINE"), ("", 0)),
}


@dataclass(frozen=True, eq=False)
class Graphic:
    """One graphic, in the coordinates in which it was written.

    Attributes:
        kind: The Graphic Type.
        points: (column, row) on `frames`, or patient coordinates in millimeters in
            `frame_of_reference`. Empty if the data is malformed.
        label: The text that its author attached.
    """

    kind: str
    points: Floats
    frames: tuple[FrameReference, ...] = ()
    frame_of_reference: str = ""
    label: str = ""


def get_frame_references(header: Dataset, keyword: str) -> tuple[FrameReference, ...]:
    """Return the images or frames that the reference sequence `keyword` lists."""
    return tuple(
        (get_text(reference, "ReferencedSOPInstanceUID"), int(frame))
        for reference in get_items(header, keyword)
        for frame in get_numbers(reference, "ReferencedFrameNumber") or (0,)
    )


def collect_text(headers: Iterable[Dataset], keywords: Collection[str]) -> str:
    """Join the text values and code meanings that `headers` have under `keywords`."""
    texts = (_get_label_text(header, keyword) for header in headers for keyword in keywords)
    return " ".join(filter(None, texts))


def iterate_content_items(
    report: Dataset, pruned_concepts: Collection[str] = ()
) -> Iterator[tuple[Dataset, Dataset]]:
    """Yield each content item with its nearest container, except below `pruned_concepts`."""
    pending = [(report, report)]
    while pending:
        item, container = pending.pop()
        if get_code_values(item, "ConceptNameCodeSequence").isdisjoint(pruned_concepts):
            yield item, container
            nearest = item if get_term(item, "ValueType") == "CONTAINER" else container
            pending += [(child, nearest) for child in reversed(get_items(item, "ContentSequence"))]


def iterate_report_graphics(report: Dataset) -> Iterator[Graphic]:
    """Yield the coordinates at any depth, since OHIF puts them, unnamed, below a measurement."""
    labels: dict[int, str] = {}
    for item, group in iterate_content_items(report, _NON_LESION_CONCEPTS):
        if dimension_count := _DIMENSIONS.get(get_term(item, "ValueType")):
            images = (
                _resolve_reference(report, child) for child in get_items(item, "ContentSequence")
            )
            if id(group) not in labels:
                labels[id(group)] = collect_text(
                    get_items(group, "ContentSequence"), _LABEL_KEYWORDS
                )
            yield Graphic(
                get_term(item, "GraphicType"),
                _get_points(item, dimension_count),
                tuple(
                    frame
                    for image in images
                    for frame in get_frame_references(image, "ReferencedSOPSequence")
                ),
                get_text(item, "ReferencedFrameOfReferenceUID"),
                labels[id(group)],
            )


def iterate_state_graphics(state: Dataset) -> Iterator[Graphic]:
    """Yield a presentation state's graphics. One that references no image applies to all."""
    state_frames = tuple(
        frame
        for series in get_items(state, "ReferencedSeriesSequence")
        for frame in get_frame_references(series, "ReferencedImageSequence")
    )
    for annotation in get_items(state, "GraphicAnnotationSequence"):
        frames = get_frame_references(annotation, "ReferencedImageSequence") or state_frames
        label = collect_text(get_items(annotation, "TextObjectSequence"), ["UnformattedTextValue"])
        for graphic, units in _iterate_annotation_graphics(annotation):
            points = graphic.points
            if units == "DISPLAY":
                points = _convert_display_units(points, state, frames)
            yield replace(graphic, points=points, frames=frames, label=label)


def _get_label_text(header: Dataset, keyword: str) -> str:
    if not keyword.endswith("Sequence"):
        return get_text(header, keyword)
    return next((get_text(code, "CodeMeaning") for code in get_items(header, keyword)), "")


def _iterate_annotation_graphics(annotation: Dataset) -> Iterator[tuple[Graphic, str]]:
    compound_ids = set()
    for item in get_items(annotation, "CompoundGraphicSequence"):
        if compound := _COMPOUNDS.get(get_term(item, "CompoundGraphicType")):
            compound_ids.add(get_number(item, "CompoundGraphicInstanceID"))
            kind, point_count = compound
            if point_count:
                yield (
                    Graphic(kind, _get_points(item, 2)[:point_count]),
                    get_term(item, "CompoundGraphicUnits"),
                )
    for item in get_items(annotation, "GraphicObjectSequence"):
        if get_number(item, "CompoundGraphicInstanceID", -1) not in compound_ids:
            graphic = Graphic(get_term(item, "GraphicType"), _get_points(item, 2))
            yield graphic, get_term(item, "GraphicAnnotationUnits")


def _convert_display_units(
    points: Floats, state: Dataset, frames: tuple[FrameReference, ...]
) -> Floats:
    """Convert fractions of the rotated, then flipped, displayed area (PS3.3 C.10.6) to pixels."""
    if get_term(state, "ImageHorizontalFlip") == "Y":
        points = points * (-1, 1) + (1, 0)
    for _ in range(int(get_number(state, "ImageRotation")) // 90 % 4):
        points = points[:, ::-1] * (1, -1) + (0, 1)
    images = {uid for uid, _ in frames}
    for area in get_items(state, "DisplayedAreaSelectionSequence"):
        area_uids = {uid for uid, _ in get_frame_references(area, "ReferencedImageSequence")}
        corners = (
            *get_numbers(area, "DisplayedAreaTopLeftHandCorner"),
            *get_numbers(area, "DisplayedAreaBottomRightHandCorner"),
        )
        if len(corners) == 4 and (area_uids & images or not area_uids):
            first, last = np.sort(np.reshape(corners, (2, 2)), axis=0)
            return first - 1 + points * (last - first + 1)
    return points[:0]


def _get_points(item: Dataset, dimension_count: int) -> Floats:
    """Return no points for malformed data, so that only this graphic is reported as unusable."""
    try:
        data = get_numbers(item, "GraphicData")
    except AttributeParseError:
        data = ()
    return np.reshape(() if len(data) % dimension_count else data, (-1, dimension_count))


def _resolve_reference(report: Dataset, item: Dataset) -> Dataset:
    """Return `item`, or the item that it references by position in the content tree."""
    if path := get_numbers(item, "ReferencedContentItemIdentifier"):
        item = report
        for position in map(int, path[1:]):
            children = get_items(item, "ContentSequence")
            item = children[position - 1] if 0 < position <= len(children) else Dataset()
    return item
