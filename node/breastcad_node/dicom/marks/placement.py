"""Mapping each graphic or segment to its source image, and to canonical coordinates there."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from pydicom import Dataset

from breastcad.core.geometry import Affine, Floats, Mask, Region
from breastcad.core.marks import Mark
from breastcad.mammography.canonical import to_canonical_region
from breastcad_node.dicom.attributes import build_frame_headers, get_items, get_number, get_text
from breastcad_node.dicom.coordinates import to_array_indices
from breastcad_node.dicom.marks.graphics import FrameReference, Graphic
from breastcad_node.dicom.marks.segments import Section
from breastcad_node.dicom.marks.shapes import ImageGrid, MarkPlacementError, merge_regions
from breastcad_node.dicom.planes import Plane, get_plane
from breastcad_node.dicom.study import SourceMammogram, SourceVolume

_SKIN_TOLERANCE_MM = 3  # A mark may lie this far outside the skin.
_MIN_TISSUE_HU = -500
_OUTSIDE_BREAST = "it lies outside the breast"

SourceImage = SourceMammogram | SourceVolume


@dataclass(frozen=True, eq=False)
class _SourceFrame:
    """A stored image or frame: a whole mammogram, or the slice at `index` of a volume."""

    source: SourceImage
    header: Dataset
    index: int = 0


class MarkPlacer:
    """Places marks on one study's images. Its methods raise `MarkPlacementError`."""

    def __init__(self, sources: Sequence[SourceImage], received_uids: set[str]) -> None:
        """`received_uids` has the SOP Instance UID of every object in the study."""
        self._received_uids = received_uids
        self._volumes = [source for source in sources if isinstance(source, SourceVolume)]
        self.grids = {source: _make_grid(source) for source in sources}
        self._frames: dict[str, dict[int, _SourceFrame]] = defaultdict(dict)
        for source in sources:
            headers = source.headers if isinstance(source, SourceVolume) else (source.header,)
            for index, header in enumerate(headers):
                frame = int(get_number(header, "ReferencedFrameNumber", 1))
                self._frames[get_text(header, "SOPInstanceUID")][frame] = _SourceFrame(
                    source, header, index
                )
        self._equivalents = {
            get_text(header, "SOPInstanceUID"): (source, header)
            for source in self._volumes
            for header in source.equivalent_headers
        }

    def place_graphic(self, graphic: Graphic, header: Dataset) -> Iterator[Mark]:
        """Yield the marks for `graphic`, which belongs to the object with `header`."""
        if not len(graphic.points):
            raise MarkPlacementError("its coordinates are malformed")
        placed: list[tuple[SourceImage, Floats]]
        if graphic.points.shape[1] == 3:
            volumes = self._find_volumes_at(
                graphic.points.mean(0), graphic.frame_of_reference, header
            )
            placed = [(each, each.volume.to_patient.inverse(graphic.points)) for each in volumes]
        elif equivalent := self._find_equivalent_slice(graphic.frames):
            volume, plane = equivalent
            steps_mm = plane.row_step_mm, plane.column_step_mm
            points_mm = plane.origin_mm + to_array_indices(graphic.points) @ steps_mm
            placed = [(volume, volume.volume.to_patient.inverse(points_mm))]
        else:
            source_frame, stored = (
                self._select_frame(graphic.frames),
                to_array_indices(graphic.points),
            )
            if isinstance(source_frame.source, SourceMammogram):
                placed = [
                    (source_frame.source, source_frame.source.image.to_stored.inverse(stored))
                ]
            else:
                placed = [(source_frame.source, np.insert(stored, 0, source_frame.index, axis=1))]
        for source, points in placed:
            for mark in self.grids[source].convert_graphic(graphic.kind, points):
                yield _clip_to_breast(mark, source)

    def place_segment(self, sections: Sequence[Section]) -> Iterator[Mark]:
        """Yield one mark for each connected part of the segment that `sections` make up."""
        regions = defaultdict(list)
        for section in sections:
            for source, region in self._map_section(section):
                if region:
                    regions[source].append(region)
        if not regions:
            raise MarkPlacementError(_OUTSIDE_BREAST)
        for source, parts in regions.items():
            for mark in self.grids[source].convert_segment(merge_regions(parts)):
                yield _clip_to_breast(mark, source)

    def _map_section(self, section: Section) -> Iterator[tuple[SourceImage, Region | None]]:
        """Map by the source image if the grids are equal, and otherwise by patient position."""
        plane, region = get_plane(section.header), section.region
        referenced = self._find_frames(section.frames)
        if (
            plane
            and self._volumes
            and not (len(referenced) == 1 and _shares_grid(section, referenced[0]))
        ):
            center_mm = plane.origin_mm + region.center @ (plane.row_step_mm, plane.column_step_mm)
            frame_of_reference = get_text(section.header, "FrameOfReferenceUID")
            for volume in self._find_volumes_at(center_mm, frame_of_reference, section.header):
                yield volume, _resample_section(section, plane, self.grids[volume])
            return
        source_frame = self._select_frame(section.frames)
        if len(referenced) > 1:
            raise MarkPlacementError("it does not say which one image it is on")
        if not _shares_grid(section, source_frame):
            raise MarkPlacementError("the segmentation and its image differ in size")
        if isinstance(source_frame.source, SourceMammogram):
            image = source_frame.source.image
            yield source_frame.source, to_canonical_region(image, region.dense(image.stored_shape))
        else:
            yield (
                source_frame.source,
                Region((source_frame.index, *region.origin), region.mask[None]),
            )

    def _find_equivalent_slice(
        self, frames: Sequence[FrameReference]
    ) -> tuple[SourceVolume, Plane] | None:
        """Return the searched series and the plane of a slice of another series of its breast."""
        if len(set(frames)) != 1 or frames[0][0] not in self._equivalents:
            return None
        uid, frame_number = frames[0]
        source, header = self._equivalents[uid]
        frame_uids = {get_text(each, "FrameOfReferenceUID") for each in (header, source.headers[0])}
        frame_headers = build_frame_headers(header)
        if frame_number:
            frame_headers = frame_headers[frame_number - 1 : frame_number]
        plane = get_plane(frame_headers[0]) if len(frame_headers) == 1 else None
        return (source, plane) if plane and len(frame_uids) == 1 else None

    def _find_frames(self, frames: Sequence[FrameReference]) -> list[_SourceFrame]:
        """A reference without a frame number matches every frame."""
        return [
            source_frame
            for uid, frame in dict.fromkeys(frames)
            for frame_number, source_frame in self._frames.get(uid, {}).items()
            if frame in (0, frame_number)
        ]

    def _select_frame(self, frames: Sequence[FrameReference]) -> _SourceFrame:
        """Return the one referenced frame, or the middle one of a short run of slices."""
        source_frames = sorted(
            self._find_frames(frames), key=lambda source_frame: source_frame.index
        )
        if frames and not source_frames:
            if self._received_uids.isdisjoint(uid for uid, _ in frames):
                raise MarkPlacementError(
                    "its image is not among those stored; send the study with it"
                )
            raise MarkPlacementError("its image is one that was not analysed")
        sources = {source_frame.source for source_frame in source_frames}
        is_run = (
            len(sources) == 1
            and 2 * len(source_frames) < self.grids[source_frames[0].source].shape[0]
        )
        if not is_run or any(uid not in self._frames for uid, _ in frames):
            raise MarkPlacementError("it does not say which one image it is on")
        return source_frames[len(source_frames) // 2]

    def _find_volumes_at(
        self, point_mm: Floats, frame_of_reference: str, header: Dataset
    ) -> list[SourceVolume]:
        """A scanner may give both breasts the same coordinates, so a named series decides."""
        candidates = [
            source
            for source in self._volumes
            if frame_of_reference == get_text(source.headers[0], "FrameOfReferenceUID")
        ]
        referenced = _get_referenced_series(header)
        candidates = [
            source
            for source in candidates
            if referenced & _get_series_uids(source) or not referenced
        ]
        if not candidates:
            raise MarkPlacementError("its coordinates are those of no CT series that was analysed")
        containing = [
            source
            for source in candidates
            if _get_neighborhood_mask(source.volume.to_patient.inverse(point_mm), source).size
        ]
        if not containing:
            raise MarkPlacementError(_OUTSIDE_BREAST)
        sides = {source.volume.side for source in containing}
        if len(containing) > 1 and (len(sides) > 1 or None in sides):
            raise MarkPlacementError(
                "its coordinates fit either breast, and it names no one series"
            )
        return containing


def _get_series_uids(source: SourceVolume) -> set[str]:
    headers = source.equivalent_headers
    return {source.volume.id, *(get_text(header, "SeriesInstanceUID") for header in headers)}


def _make_grid(source: SourceImage) -> ImageGrid:
    if isinstance(source, SourceVolume):
        return ImageGrid(source.volume.id, source.volume.hu.shape, source.volume.to_patient)
    to_mm = Affine.of(np.eye(2) * source.image.spacing_mm, (0, 0))
    return ImageGrid(source.image.id, source.image.pixels.shape, to_mm)


def _get_neighborhood_mask(point: Floats, source: SourceImage) -> Mask:
    """Return the breast mask around `point`. It is empty if `point` is outside the image."""
    grid = _make_grid(source)
    radius = _SKIN_TOLERANCE_MM / grid.to_mm.steps
    first, last = np.clip([point - radius, point + radius + 1], 0, grid.shape).astype(int)
    box = tuple(map(slice, first, last, strict=True))
    if isinstance(source, SourceVolume):
        return source.volume.hu[box] > _MIN_TISSUE_HU
    return source.image.breast[box]


def _clip_to_breast(mark: Mark, source: SourceImage) -> Mark:
    if not _get_neighborhood_mask(mark.center, source).any():
        raise MarkPlacementError(_OUTSIDE_BREAST)
    return replace(mark, center=np.clip(mark.center, 0, np.subtract(_make_grid(source).shape, 1)))


def _get_referenced_series(header: Dataset) -> set[str]:
    studies = (header, *get_items(header, "CurrentRequestedProcedureEvidenceSequence"))
    return {
        get_text(series, "SeriesInstanceUID")
        for study in studies
        for series in get_items(study, "ReferencedSeriesSequence")
    } - {""}


def _shares_grid(section: Section, source_frame: _SourceFrame) -> bool:
    """Whether both have the same pixel grid. A mammogram has no patient coordinates."""
    if any(
        get_number(section.header, size) != get_number(source_frame.header, size)
        for size in ("Rows", "Columns")
    ):
        return False
    section_plane, image_plane = get_plane(section.header), get_plane(source_frame.header)
    if not section_plane or not image_plane or isinstance(source_frame.source, SourceMammogram):
        return True
    is_aligned = np.allclose(
        [section_plane.row_step_mm, section_plane.column_step_mm],
        [image_plane.row_step_mm, image_plane.column_step_mm],
        atol=1e-3,
    )
    return is_aligned and np.allclose(section_plane.origin_mm, image_plane.origin_mm, atol=0.1)


def _resample_section(section: Section, plane: Plane, grid: ImageGrid) -> Region | None:
    """Return the voxels that a frame's pixels cover, supersampled to the volume's spacing."""
    header, to_index = section.header, grid.to_mm.inverse
    thickness_mm = get_number(header, "SpacingBetweenSlices") or get_number(
        header, "SliceThickness"
    )
    linear = np.column_stack([plane.normal * thickness_mm, plane.row_step_mm, plane.column_step_mm])
    to_voxels = Affine.of(linear, plane.origin_mm).then(to_index)
    counts = np.ceil(np.abs(to_voxels.linear).sum(axis=0) - 0.05).clip(1, 16).astype(int)
    pixels = np.insert(section.region.points, 0, 0, axis=1)
    offsets = (np.indices(counts.tolist()).reshape(3, -1).T + 0.5) / counts - 0.5
    parts = [
        part for offset in offsets if (part := grid.rasterize_points(to_voxels(pixels + offset)))
    ]
    return merge_regions(parts) if parts else None
