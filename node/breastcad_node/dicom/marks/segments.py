"""Parsing the manually drawn segments of a segmentation, frame by frame."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from breastcad.core.errors import UnusableImageError
from breastcad.core.geometry import Region
from breastcad_node.dicom.attributes import (
    build_frame_headers,
    get_code_values,
    get_items,
    get_number,
    get_term,
)
from breastcad_node.dicom.files import DicomFile
from breastcad_node.dicom.marks.graphics import FrameReference, collect_text, get_frame_references
from breastcad_node.dicom.pixel_data import check_size, decode_frames

_MANUAL_ALGORITHM_TYPES = ("MANUAL", "SEMIAUTOMATIC")
_LABEL_KEYWORDS = ("SegmentLabel", "SegmentDescription", "SegmentedPropertyTypeCodeSequence")
_BACKGROUND_CODE = "125040"
_NON_LESION_CATEGORIES = {
    *("91723000", "123037004", "T-D000A", "T-D0005"),  # Anatomical structure.
    *("260787004", "A-00004"),  # Physical object, such as an implant.
}


@dataclass(frozen=True, eq=False)
class Section:
    """A segment's pixels in one frame, with that frame's header and source images."""

    region: Region
    header: Dataset
    frames: tuple[FrameReference, ...]


def get_manual_segments(segmentation: Dataset) -> list[Dataset]:
    """Return the Segment Sequence items that a person drew, with or without assistance."""
    return [
        segment
        for segment in get_items(segmentation, "SegmentSequence")
        if get_term(segment, "SegmentAlgorithmType") in _MANUAL_ALGORITHM_TYPES
    ]


def get_lesion_segments(segmentation: Dataset) -> dict[int, str]:
    """Return the label of each manual segment, by number, except anatomy and devices."""
    return {
        int(get_number(segment, "SegmentNumber")): collect_text([segment], _LABEL_KEYWORDS)
        for segment in get_manual_segments(segmentation)
        if get_number(segment, "SegmentNumber") > 0
        and not _NON_LESION_CATEGORIES
        & get_code_values(segment, "SegmentedPropertyCategoryCodeSequence")
        and _BACKGROUND_CODE not in get_code_values(segment, "SegmentedPropertyTypeCodeSequence")
    }


def read_lesion_sections(file: DicomFile) -> dict[int, list[Section]]:
    """Decode the non-empty frames of each lesion segment in `file`, by segment number."""
    check_size([file])
    header, lesion_numbers = file.header, list(get_lesion_segments(file.header))
    is_label_map = get_term(header, "SegmentationType") == "LABELMAP"
    threshold = get_number(header, "MaximumFractionalValue", 1) / 2
    headers = build_frame_headers(header)
    if len(headers) != (frame_count := get_number(header, "NumberOfFrames", 1)):
        raise UnusableImageError(
            f"the segmentation has {frame_count:.0f} frames, but describes {len(headers)}"
        )
    sections = defaultdict(list)
    for frame, pixels in zip(headers, decode_frames(file, range(len(headers))), strict=True):
        if not pixels.any():
            continue
        stated_number = int(get_number(frame, "ReferencedSegmentNumber", lesion_numbers[0]))
        for segment in set(lesion_numbers) & set(
            np.unique(pixels).tolist() if is_label_map else [stated_number]
        ):
            mask = pixels == segment if is_label_map else pixels > threshold
            if mask.any():
                sections[segment].append(
                    Section(Region.from_mask(mask), frame, _get_source_frames(frame))
                )
    return dict(sections)


def _get_source_frames(frame: Dataset) -> tuple[FrameReference, ...]:
    """Return a frame's own source images, or else all that the segmentation references."""
    return get_frame_references(frame, "SourceImageSequence") or tuple(
        each
        for series in get_items(frame, "ReferencedSeriesSequence")
        for each in get_frame_references(series, "ReferencedInstanceSequence")
    )
