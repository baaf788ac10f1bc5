"""Reading a study's mark objects into one mark per mass, with an account of those not placed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np

from breastcad.core.errors import UnusableImageError
from breastcad.core.marks import Mark
from breastcad_node.dicom.attributes import get_text
from breastcad_node.dicom.files import DicomFile
from breastcad_node.dicom.marks.placement import MarkPlacer, SourceImage
from breastcad_node.dicom.marks.recognition import (
    SEGMENTATION_CLASSES,
    get_graphics,
    get_non_mark_reason,
)
from breastcad_node.dicom.marks.segments import get_lesion_segments, read_lesion_sections
from breastcad_node.dicom.marks.shapes import ImageGrid, MarkPlacementError, merge_regions
from breastcad_node.reporting.outcome import SkippedInstance

MAX_MARK_COUNT = 50  # Of distinct masses, in one study.
MAX_GRAPHIC_COUNT = 2000  # In one object, where a mass may have an outline on every slice.

_MAX_DUPLICATE_DISTANCE_MM = 2


@dataclass(frozen=True, eq=False)
class _PlacedMark:
    mark: Mark
    label: str
    file: DicomFile


def read_marks(
    files: Sequence[DicomFile], sources: Sequence[SourceImage], received_uids: set[str]
) -> tuple[dict[Mark, str], list[SkippedInstance]]:
    """Return each mark with its author's label, and the reasons for those that were not placed.

    Args:
        files: The mark objects, newest first.
        sources: The images that were read.
        received_uids: The SOP Instance UID of every object in the study.
    """
    placer, placed, errors = MarkPlacer(sources, received_uids), [], []
    for file in files:
        file_marks, reasons = _place_file_marks(file, placer)
        placed += sorted(file_marks, key=lambda each: -(each.mark.diameter_mm or 0))
        errors += [(file, reason) for reason in reasons]
    masses = _merge_by_mass(placed, {grid.image_id: grid for grid in placer.grids.values()})
    errors += [
        (each.file, f"the study has over {MAX_MARK_COUNT} marks")
        for each in masses[MAX_MARK_COUNT:]
    ]
    unplaced = [describe_unplaced_mark(file.uid, reason) for file, reason in dict.fromkeys(errors)]
    return {each.mark: each.label for each in masses[:MAX_MARK_COUNT]}, unplaced


def describe_unplaced_mark(sop_instance_uid: str, reason: str) -> SkippedInstance:
    """Return the entry for an object with a mark that cannot be used because of `reason`."""
    return SkippedInstance(
        sop_instance_uid, f"a radiologist's mark that could not be used: {reason}"
    )


def _place_file_marks(file: DicomFile, placer: MarkPlacer) -> tuple[list[_PlacedMark], list[str]]:
    placed, reasons = [], []

    @contextmanager
    def collect_errors() -> Iterator[None]:
        try:
            yield
        except (MarkPlacementError, UnusableImageError) as error:
            reasons.append(str(error))

    graphics = []
    with collect_errors():
        get_non_mark_reason(file.header)  # Raises any error that prevented its classification.
        graphics = get_graphics(file.header)
    if len(graphics) > MAX_GRAPHIC_COUNT:
        return [], [f"the object has over {MAX_GRAPHIC_COUNT:,} graphics"]
    for graphic in graphics:
        with collect_errors():
            marks = placer.place_graphic(graphic, file.header)
            placed += [_PlacedMark(mark, graphic.label, file) for mark in marks]
    if not reasons and get_text(file.header, "SOPClassUID") in SEGMENTATION_CLASSES:
        with collect_errors():
            labels = get_lesion_segments(file.header)
            for segment, sections in read_lesion_sections(file).items():
                with collect_errors():
                    marks = placer.place_segment(sections)
                    placed += [_PlacedMark(mark, labels[segment], file) for mark in marks]
    return placed, reasons if placed or reasons else ["the segmentation is empty"]


def _merge_by_mass(
    placed: Sequence[_PlacedMark], grids: Mapping[str, ImageGrid]
) -> list[_PlacedMark]:
    """Keep one mark per mass: an outline over a line over a point, and then the first.

    One object's outlines of a mass on several slices are merged.
    """
    masses: list[_PlacedMark] = []
    for candidate in sorted(
        placed, key=lambda each: (not each.mark.region, not each.mark.diameter_mm)
    ):
        grid = grids[candidate.mark.image_id]
        kept = masses[:MAX_MARK_COUNT]
        match = next(
            (existing for existing in kept if _is_same_mass(candidate.mark, existing.mark, grid)),
            None,
        )
        if match is None:
            masses.append(candidate)
            continue
        mark = match.mark
        if match.file is candidate.file and mark.region and candidate.mark.region:
            with suppress(MarkPlacementError):  # The union would exceed the size limit.
                mark = grid.convert_region(merge_regions([mark.region, candidate.mark.region]))
        label = (
            match.label
            if candidate.label in match.label
            else f"{match.label} {candidate.label}".strip()
        )
        masses[masses.index(match)] = replace(match, mark=mark, label=label)
    return masses


def _is_same_mass(mark: Mark, other: Mark, grid: ImageGrid) -> bool:
    if mark.image_id != other.image_id:
        return False
    distance_mm = np.linalg.norm(grid.to_mm(mark.center) - grid.to_mm(other.center))
    if mark.region and other.region and mark.region.mask.ndim == 3:
        # An outline on the next slice continues the mass, whatever its length so far.
        neighbors = mark.center + np.outer((-1, 1), (1, 0, 0))
        if any(map(other.region.contains, neighbors)):
            return True
    return bool(distance_mm <= max((other.diameter_mm or 0) / 2, _MAX_DUPLICATE_DISTANCE_MM))
