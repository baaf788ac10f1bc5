"""The per-object summary from which the node decides that a study is complete."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto

from pydicom import Dataset, uid

from breastcad.core.categories import Side, View
from breastcad_node.dicom.attributes import (
    AttributeParseError,
    build_frame_headers,
    count_unparsed_items,
    get_items,
    get_number,
    get_term,
    get_text,
)
from breastcad_node.dicom.classification import InstanceKind, classify_instance, classify_unparsed
from breastcad_node.dicom.laterality import get_side_and_view
from breastcad_node.dicom.planes import find_incomplete_series, get_plane, is_gapless
from breastcad_node.dicom.rejections import get_rejected_uids
from breastcad_node.dicom.view_codes import is_partial, is_synthetic

# In order of preference, so that no sender is asked for lossy compression.
ACCEPTED_SYNTAXES: tuple[uid.UID, ...] = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.JPEGLSLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEG2000Lossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.RLELossless,
    uid.DeflatedExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.JPEGLSNearLossless,
    uid.JPEG2000,
    uid.HTJ2K,
    uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit,
)
MAX_ARRIVAL_ITEM_COUNT = 10_000
"""The listener parses no sequence of a header that has more items than this."""

_PRIORITY_KEYWORDS = ("RequestedProcedurePriority", "ReportingPriority", "StudyPriorityID")
_URGENT_PRIORITIES = {"STAT", "HIGH"}
_TRUE_VIEWS = frozenset(side + view for side in Side for view in (View.CC, View.MLO))
_SYNTHETIC_VIEWS = frozenset(f"s{view}" for view in _TRUE_VIEWS)


@dataclass(frozen=True, kw_only=True)
class Arrival:
    """One received object. It is stored as JSON, outlives retention, and has no patient data.

    Attributes:
        image: The object is a breast image, whether or not it can be searched.
        mark: The object holds a radiologist's marks.
        view: Set for a whole standard view for presentation: "LCC", or "sLCC" if synthetic.
        series_uid: Set for CT that may be of a breast.
        position_mm: A CT slice's coordinate along its normal. None for a multi-frame object that
            is a gapless stack in itself.
        frame_count: The number of CT slices in the object.
        slice_count: The CT series' Images in Acquisition, if stated.
        rejected_uids: The SOP Instance UIDs that a rejection note withdraws.
    """

    modality: str
    image: bool = False
    mark: bool = False
    own_result: bool = False
    urgent: bool = False
    view: str | None = None
    series_uid: str | None = None
    position_mm: float | None = None
    frame_count: int = 1
    slice_count: int | None = None
    rejected_uids: tuple[str, ...] = ()


class Readiness(Enum):
    """How complete a study appears, which determines its quiet period."""

    FULL_EXAM = auto()
    GAPLESS_CT = auto()
    INCOMPLETE = auto()


def describe_arrival(header: Dataset) -> Arrival:
    """Summarize `header` in bounded time. The analysis reports any unparsable attribute later."""
    is_oversized = count_unparsed_items(header) > MAX_ARRIVAL_ITEM_COUNT
    classification = classify_unparsed(header, "") if is_oversized else classify_instance(header)
    kind = classification.kind
    arrival = Arrival(
        modality=get_term(header, "Modality")[:16],
        image=classification.is_breast_image,
        mark=kind is InstanceKind.MARK,
        own_result=kind is InstanceKind.OWN_RESULT,
    )
    with suppress(AttributeParseError):
        arrival = replace(arrival, urgent=not is_oversized and _is_urgent(header))
    with suppress(AttributeParseError):
        if kind is InstanceKind.CT:
            return _describe_ct(header, arrival, is_oversized=is_oversized)
        if kind is InstanceKind.MAMMOGRAM:
            return replace(arrival, view=_get_standard_view(header))
        if kind is InstanceKind.REJECTION_NOTE:
            return replace(arrival, rejected_uids=tuple(sorted(get_rejected_uids(header))))
    return arrival


def assess_readiness(arrivals: Iterable[Arrival]) -> Readiness:
    """Return whether every exam and CT series that `arrivals` have begun is complete."""
    views = set()
    positions_mm: dict[str, list[float]] = defaultdict(list)
    received_counts: Counter[str] = Counter()
    expected_counts: dict[str, int] = {}
    for arrival in arrivals:
        if arrival.view:
            views.add(arrival.view)
        if (series_uid := arrival.series_uid) is not None:
            received_counts[series_uid] += arrival.frame_count
            if arrival.slice_count:
                expected_counts[series_uid] = arrival.slice_count
            if arrival.position_mm is not None:
                positions_mm[series_uid].append(arrival.position_mm)

    # Once any true 2D view has arrived, synthetic views do not complete the exam.
    if views and not (views >= _TRUE_VIEWS or views == _SYNTHETIC_VIEWS):
        return Readiness.INCOMPLETE
    if not received_counts:
        return Readiness.FULL_EXAM if views else Readiness.INCOMPLETE
    has_gaps = not all(map(is_gapless, positions_mm.values()))
    if has_gaps or find_incomplete_series(received_counts, expected_counts):
        return Readiness.INCOMPLETE
    return Readiness.GAPLESS_CT


def _is_urgent(header: Dataset) -> bool:
    return any(
        get_term(request, keyword) in _URGENT_PRIORITIES
        for request in (header, *get_items(header, "RequestAttributesSequence"))
        for keyword in _PRIORITY_KEYWORDS
    )


def _describe_ct(header: Dataset, arrival: Arrival, *, is_oversized: bool) -> Arrival:
    """An oversized multi-frame object counts as gapless here, and the reader verifies that."""
    position_mm = None
    if not is_oversized:
        planes = map(get_plane, build_frame_headers(header))
        positions_mm = [plane.position_mm for plane in planes if plane]
        if not positions_mm:
            return arrival
        position_mm = None if is_gapless(positions_mm) else positions_mm[0]
    return replace(
        arrival,
        series_uid=get_text(header, "SeriesInstanceUID")[:64],
        position_mm=position_mm,
        frame_count=max(int(get_number(header, "NumberOfFrames")), 1),
        slice_count=int(get_number(header, "ImagesInAcquisition")) or None,
    )


def _get_standard_view(header: Dataset) -> str | None:
    side, view = get_side_and_view(header)
    name = f"{side}{view}"
    if name not in _TRUE_VIEWS or is_partial(header):
        return None
    return f"s{name}" if is_synthetic(header) else name
