"""Four-view screening exams with known masses and calcifications."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from breastcad.core.cases import LabeledCase, Lesion, Outcome
from breastcad.core.geometry import Floats, Region
from breastcad.core.images import STANDARD_VIEWS, Mammogram, Side, View
from breastcad.datasets.simulation.calcification_shapes import render_particles
from breastcad.datasets.simulation.mass_shapes import MassKind, RenderedMass, render_mass
from breastcad.datasets.simulation.projection import BreastShape, Projection, project_breast
from breastcad.datasets.simulation.random_fields import normalize_vectors
from breastcad.mammography.canonical import canonical_mammogram

_DETECTOR_HEIGHT_MM = 240
_FINEST_DETAIL_MM = 0.2
_MASS_VOXEL_MM = 0.3
_KINDS = {Outcome.BENIGN: MassKind.CYST, Outcome.MALIGNANT: MassKind.SPICULATED}
_BEAM_DEGREES = {View.CC: 0, View.MLO: 45}  # From the vertical, about the nipple's axis.
_MAX_CLUSTER_SPACING_MM = 0.15
_CLUSTER_DEPTH = 0.25  # Behind any mass.
_CLUSTER_CONTRAST = 560  # In gray levels.
_CLUSTER_MARGIN_MM = 1.5


@dataclass(frozen=True, eq=False)
class SimulatedMass:
    """A mass on one view, in stored pixels."""

    region: Region
    outcome: Outcome


@dataclass(frozen=True, eq=False)
class SimulatedCluster:
    """A malignant cluster of `count` calcifications on one view, in stored pixels."""

    region: Region
    count: int


@dataclass(frozen=True, eq=False)
class SimulatedView:
    """A 12-bit image for presentation. A right breast has its chest wall on the right."""

    side: Side
    view: View
    pixels: NDArray[np.uint16]
    spacing_mm: tuple[float, float]
    masses: tuple[SimulatedMass, ...]
    clusters: tuple[SimulatedCluster, ...] = ()


@dataclass(frozen=True, eq=False)
class SimulatedExam:
    """The views that `simulate_exam` generated from `seed`."""

    seed: int
    outcome: Outcome
    views: tuple[SimulatedView, ...]

    def labelled(self) -> LabeledCase[Mammogram]:
        """Convert the exam to canonical images, with each lesion mapped to their grids."""
        patient = f"simulated-exam-{self.seed}"
        images, lesions = [], []
        for view in self.views:
            image = canonical_mammogram(
                view.pixels,
                id=f"{patient}-{view.side}{view.view}",
                side=view.side,
                view=view.view,
                spacing_mm=view.spacing_mm,
            )
            images.append(image)
            lesions += [
                Lesion(image.id, _map_to_canonical(mass.region, image), mass.outcome)
                for mass in view.masses
            ]
            lesions += [
                Lesion(
                    image.id,
                    _map_to_canonical(cluster.region, image),
                    Outcome.MALIGNANT,
                    is_mass=False,
                    has_calcifications=True,
                )
                for cluster in view.clusters
            ]
        return LabeledCase(patient, "simulator", self.outcome, tuple(images), tuple(lesions))


@dataclass(frozen=True, eq=False)
class _PlacedMass:
    """`depth` runs from the chest wall to the nipple, and `offset` is (outwards, upwards)."""

    mass: RenderedMass
    side: Side
    depth: float
    offset: Floats


def simulate_exam(
    seed: int, *, outcome: Outcome, shape: tuple[int, int] = (1200, 950)
) -> SimulatedExam:
    """Simulate an exam with one mass in both views of one breast, or none if `outcome` is normal.

    Each view has `shape` (rows, columns) on a detector 240 mm tall. A `seed` gives the same anatomy
    for every outcome. On pixels of 0.15 mm or finer, a malignant exam also has a calcification
    cluster, elsewhere in the same breast.
    """
    rng = np.random.default_rng(seed)
    spacing_mm = _DETECTOR_HEIGHT_MM / shape[0]
    breast = BreastShape.sample(rng, max_length_mm=0.85 * shape[1] * spacing_mm)
    placed_mass = _place_mass(rng.spawn(1)[0], _KINDS[outcome]) if outcome in _KINDS else None
    step_mm = max(spacing_mm, _FINEST_DETAIL_MM)
    grid = (round(shape[0] * spacing_mm / step_mm), round(shape[1] * spacing_mm / step_mm))

    views = []
    for view in STANDARD_VIEWS:
        for side in (Side.RIGHT, Side.LEFT):
            projection = project_breast(rng, breast, view, grid, step_mm)
            brightness, bodies = projection.brightness, []
            if placed_mass and placed_mass.side is side:
                across = float(placed_mass.offset @ _get_across_axis(view))
                center = projection.locate_point(depth=placed_mass.depth, across=across)
                opacity_map, body = _project_mass(placed_mass.mass, view, center, grid, step_mm)
                brightness = brightness + opacity_map * (1.12 - brightness) * 0.62
                bodies.append(body)
            mirror = np.s_[:, :: -1 if side is Side.RIGHT else 1]
            masses = tuple(
                SimulatedMass(
                    Region.from_mask(cv2.resize(body, shape[::-1])[mirror] > 0.5), outcome
                )
                for body in bodies
            )
            pixels = _simulate_detector(rng, brightness[mirror], shape)
            views.append(SimulatedView(side, view, pixels, (spacing_mm, spacing_mm), masses))
            if masses and outcome is Outcome.MALIGNANT and spacing_mm <= _MAX_CLUSTER_SPACING_MM:
                views[-1] = _add_cluster(seed, views[-1], projection, step_mm)
    return SimulatedExam(seed, outcome, tuple(views))


def _get_across_axis(view: View) -> Floats:
    """Return the (outwards, upwards) direction that `view` shows across the nipple's axis."""
    angle = np.radians(_BEAM_DEGREES[view])
    return np.array([np.cos(angle), np.sin(angle)])


def _add_cluster(
    seed: int, view: SimulatedView, projection: Projection, step_mm: float
) -> SimulatedView:
    """Project the particles of `seed`, which are the same on every view, onto `view`."""
    rng, spacing_mm = np.random.default_rng([seed, 1]), view.spacing_mm[0]
    axis, count = _get_across_axis(view.view), int(rng.integers(20, 32))
    across = float(rng.uniform(-0.35, 0.35, 2) @ axis)
    offsets_mm = rng.normal(0, 3, (count, 3)).clip(-7, 7)
    points_mm = projection.locate_point(depth=_CLUSTER_DEPTH, across=across) * step_mm
    points_mm = points_mm + np.column_stack([-offsets_mm[:, :2] @ axis, offsets_mm[:, 2]])
    height, width = view.pixels.shape
    if view.side is Side.RIGHT:
        points_mm[:, 1] = (width - 1) * spacing_mm - points_mm[:, 1]
    centers_mm = points_mm - np.divide((height, width), 2) * spacing_mm
    particles = render_particles(rng, centers_mm, (height, width), spacing_mm, size_mm=0.3)
    pixels = np.minimum(view.pixels + _CLUSTER_CONTRAST * particles, 4095).astype(np.uint16)
    hull = cv2.convexHull(np.rint(points_mm[:, ::-1] / spacing_mm).astype(np.int32))
    mask = cv2.fillConvexPoly(np.zeros((height, width), np.uint8), hull, 1)
    cv2.polylines(mask, [hull], True, (1,), round(2 * _CLUSTER_MARGIN_MM / spacing_mm))
    cluster = SimulatedCluster(Region.from_mask(mask > 0), count)
    return replace(view, pixels=pixels, clusters=(cluster,))


def _place_mass(rng: Generator, kind: MassKind) -> _PlacedMass:
    side = Side.LEFT if rng.random() < 0.5 else Side.RIGHT
    depth, offset = (
        rng.uniform(0.42, 0.62),
        normalize_vectors(rng.normal(size=2)) * rng.uniform(0.15, 0.45),
    )
    mass = render_mass(rng, kind, rng.uniform(17, 24), np.full(3, _MASS_VOXEL_MM))
    return _PlacedMass(mass, side, depth, offset)


def _project_mass(
    mass: RenderedMass, view: View, center: Floats, grid: tuple[int, int], step_mm: float
) -> tuple[Floats, Floats]:
    """Return a mass's opacity from 0 to 1 and its body's silhouette, on the full image."""
    center_index = (len(mass.body) - 1) / 2
    rotation = cv2.getRotationMatrix2D((center_index, center_index), _BEAM_DEGREES[view], 1)
    scale = _MASS_VOXEL_MM / step_mm
    to_image = np.column_stack([np.eye(2) * scale, center[::-1] - scale * center_index])

    def project_thickness(voxels: Floats) -> NDArray:
        sums = [cv2.warpAffine(plane, rotation, plane.shape).sum(axis=0) for plane in voxels]
        return cv2.warpAffine(np.column_stack(sums), to_image, grid[::-1])

    total, body = project_thickness(mass.filling), project_thickness(mass.body.astype(np.float32))
    spicules = np.clip((total - body) * _MASS_VOXEL_MM / 5, 0, 0.45)
    opacity = (body / body.max()) ** 0.7
    opacity = cv2.GaussianBlur(opacity + spicules * (1 - opacity), (0, 0), 0.35 / step_mm)
    return opacity, (body > 2).astype(np.float32)


def _simulate_detector(
    rng: Generator, brightness: Floats, shape: tuple[int, int]
) -> NDArray[np.uint16]:
    """Quantize to 12 bits, with quantum noise on the breast and a black background."""
    values = cv2.resize(brightness.astype(np.float32), shape[::-1])
    values += rng.standard_normal(shape, dtype=np.float32) * np.minimum(values * 0.1, 0.01)
    return np.clip(values * 4095, 0, 4095).astype(np.uint16)


def _map_to_canonical(region: Region, image: Mammogram) -> Region:
    pixels = np.moveaxis(np.indices(image.pixels.shape), 0, -1)
    stored = np.rint(image.to_stored(pixels)).astype(int)
    return Region.from_mask(region.dense(image.stored_shape)[stored[..., 0], stored[..., 1]])
