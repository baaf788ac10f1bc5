"""Converting a shape on a canonical image to the center, size and region of a mass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist
from skimage.draw import polygon

from breastcad.core.errors import BreastcadError
from breastcad.core.geometry import Affine, Floats, Mask, Region
from breastcad.core.marks import Mark

MAX_MASS_LENGTH_MM = 120

_MIN_EXTENT_MM = 1.5
_MAX_STROKE_GAP_MM = 3  # Brush strokes within this distance belong to one mass.
_MIN_OUTLINE_VERTEX_COUNT = 5  # A closed shape with fewer is a bounding box, not an outline.
_POINT_COUNTS = {"CIRCLE": 2, "ELLIPSE": 4, "ELLIPSOID": 6}


class MarkPlacementError(BreastcadError):
    """A mark cannot be placed. The message repeats no text from the sender."""


@dataclass(frozen=True, eq=False)
class ImageGrid:
    """The pixel grid of a canonical image, and its map to millimeters."""

    image_id: str
    shape: tuple[int, ...]
    to_mm: Affine

    def convert_graphic(self, kind: str, points: Floats) -> list[Mark]:
        """Return the marks for a graphic of Graphic Type `kind`; `points` are array indices."""
        if len(points) != _POINT_COUNTS.get(kind, len(points)):
            raise MarkPlacementError("its coordinates are malformed")
        if kind in ("POINT", "MULTIPOINT"):
            # An arrow is written as a point too, by some viewers with its tail after its tip.
            centers = points[:1] if kind == "POINT" else points
            return [Mark(image_id=self.image_id, center=center) for center in centers]
        if kind == "CIRCLE":
            return [self._make_spanning_mark(np.array([points[1], 2 * points[0] - points[1]]))]
        spanning_mark = self._make_spanning_mark(points)
        gap_mm = np.linalg.norm(self.to_mm(points[0]) - self.to_mm(points[-1]))
        is_closed = kind == "POLYGON" or gap_mm < (spanning_mark.diameter_mm or 0) / 2
        if kind in _POINT_COUNTS or not is_closed:
            return [spanning_mark]
        vertices = points[:-1] if gap_mm < 1e-3 else points
        if len(vertices) < _MIN_OUTLINE_VERTEX_COUNT:
            return [self._make_spanning_mark((vertices + np.roll(vertices, 1, axis=0)) / 2)]
        enclosed = self._fill_polygon(vertices)
        return [self.convert_region(enclosed) if enclosed else spanning_mark]

    def convert_segment(self, region: Region) -> Iterator[Mark]:
        """Yield a mark for each connected part of `region`, except specks beside a larger part."""
        kernel_size = np.ceil(_MAX_STROKE_GAP_MM / self.to_mm.steps).astype(int)
        labels, _ = ndimage.label(ndimage.maximum_filter(region.mask, kernel_size))
        parts = [
            Region.from_mask(
                region.mask[box] & (labels[box] == label),
                tuple(np.add(region.origin, [span.start for span in box])),
            )
            for label, box in enumerate(ndimage.find_objects(labels), 1)
        ]
        for rank, part in enumerate(sorted(parts, key=lambda part: -part.size)):
            if rank == 0 or (part.mask.shape * self.to_mm.steps).max() > _MIN_EXTENT_MM:
                yield self.convert_region(part)

    def convert_region(self, region: Region) -> Mark:
        """Return the mark whose outline is `region`."""
        _check_length(float((region.mask.shape * self.to_mm.steps).max()))
        boundary = Region(region.origin, region.mask & ~ndimage.binary_erosion(region.mask))
        return Mark(
            image_id=self.image_id,
            center=np.add(ndimage.center_of_mass(region.mask), region.origin),
            diameter_mm=max(
                self._measure_length_mm(boundary.points.astype(float)),
                float(self.to_mm.steps.max()),
            ),
            region=region,
        )

    def rasterize_points(self, points: Floats) -> Region | None:
        """Return the pixels that contain any of `points`, or None if all are outside the grid."""
        indices = np.rint(points).astype(int)
        indices = indices[((indices >= 0) & (indices < self.shape)).all(axis=1)]
        if not len(indices):
            return None
        origin = indices.min(axis=0)
        mask: Mask = np.zeros(indices.max(axis=0) - origin + 1, bool)
        mask[tuple((indices - origin).T)] = True
        return Region(tuple(origin.tolist()), mask)

    def _make_spanning_mark(self, points: Floats) -> Mark:
        length_mm = self._measure_length_mm(points)
        diameter_mm = length_mm if length_mm > _MIN_EXTENT_MM else None
        return Mark(image_id=self.image_id, center=points.mean(axis=0), diameter_mm=diameter_mm)

    def _measure_length_mm(self, points: Floats) -> float:
        points_mm = self.to_mm(points)
        _check_length(float(np.ptp(points_mm, axis=0).max()))
        if len(points_mm) > 1000:
            points_mm = points_mm[ConvexHull(points_mm, qhull_options="QJ").vertices]
        return _check_length(float(pdist(points_mm).max(initial=0)))

    def _fill_polygon(self, vertices: Floats) -> Region | None:
        """In a volume, fill on the two axes that are most nearly parallel to the polygon."""
        centroid = vertices.mean(axis=0)
        plane = np.linalg.svd(vertices - centroid, full_matrices=False).Vh[:2]
        axes = np.sort(np.argsort((plane**2).sum(axis=0))[-2:])
        inside = np.column_stack(polygon(*vertices[:, axes].T, np.take(self.shape, axes)))
        return self.rasterize_points(
            centroid + (inside - centroid[axes]) @ np.linalg.pinv(plane[:, axes]) @ plane
        )


def merge_regions(regions: Sequence[Region]) -> Region:
    """Return the union of `regions`, which are on one grid."""
    first = np.min([region.origin for region in regions], axis=0)
    last = np.max([np.add(region.origin, region.mask.shape) for region in regions], axis=0)
    mask = np.zeros(last - first, bool)
    for region in regions:
        mask[Region(tuple(region.origin - first), region.mask).box] |= region.mask
    return Region(tuple(first.tolist()), mask)


def _check_length(length_mm: float) -> float:
    if not length_mm <= MAX_MASS_LENGTH_MM:
        raise MarkPlacementError(f"it is too large for a mass, at over {MAX_MASS_LENGTH_MM} mm")
    return length_mm
