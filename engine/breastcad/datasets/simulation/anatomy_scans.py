"""Breast CT scans of real women's anatomy, with their own tumors and others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from breastcad.core.cases import LabeledCase, Outcome
from breastcad.core.geometry import Floats, Region
from breastcad.core.images import Side, Volume
from breastcad.core.volumetric import resize_volume
from breastcad.datasets.breast_anatomy import BreastAnatomy, Tissue
from breastcad.datasets.cmmd import LesionCrop
from breastcad.datasets.simulation.anatomy_phantom import (
    Rendering,
    add_fine_texture,
    add_implant,
    paint_tissues,
)
from breastcad.datasets.simulation.ct_scanner import Scanner
from breastcad.datasets.simulation.ct_scans import scan_phantom
from breastcad.datasets.simulation.mass_insertion import (
    CONTRAST_HU,
    FAT_HU,
    NO_CONTRAST,
    MassPlan,
    insert_mass,
    insert_vessels,
    sample_contrast,
    sample_implant_level,
)
from breastcad.datasets.simulation.mass_models import ConfluentMass, DonorMass, OutlineMass
from breastcad.datasets.simulation.mass_shapes import MassKind, RenderedMass
from breastcad.datasets.simulation.phantom import Phantom

_SITE_STRIDE = 3  # Sites are chosen on every third label.
_MIN_MASS_GAP_MM = 6
_MIN_ISODENSE_FAT_FRACTION = 0.7
_OUTLINE_COUNT = 60  # Of each outcome.


@dataclass(frozen=True, eq=False)
class MassLibrary:
    """The real tumor shapes and outlines that a scan may receive. Either may be empty."""

    donors: Sequence[DonorMass] = ()
    outlines: Sequence[OutlineMass] = ()

    @classmethod
    def from_collections(
        cls, breasts: Sequence[BreastAnatomy], crops: Sequence[LesionCrop] = ()
    ) -> Self:
        """Collect the tumors of `breasts`, and as many benign as malignant outlines of `crops`."""
        outlines = []
        for outcome in (Outcome.BENIGN, Outcome.MALIGNANT):
            masks = [crop.mask for crop in crops if crop.outcome is outcome]
            masks_present = [mask for mask in masks if mask is not None][:_OUTLINE_COUNT]
            outlines += [OutlineMass.from_mask(mask, outcome) for mask in masks_present]
        return cls([donor for breast in breasts for donor in _list_donors(breast)], outlines)

    def sample_plan(self, rng: Generator) -> MassPlan:
        """Draw a mass's model and size: a real tumor, a real outline or a procedural one."""
        draw, embedded = rng.random(), bool(rng.random() < 0.75)
        is_large = rng.random() < 0.08
        diameter_mm = max(6, rng.uniform(24, 55) if is_large else rng.lognormal(np.log(11), 0.4))
        if draw < 0.6 and self.donors:
            donor = self.donors[int(rng.integers(len(self.donors)))]
            diameter_mm = np.clip(donor.diameter_mm * rng.lognormal(0, 0.15), 6, 70)
            return MassPlan(donor, float(diameter_mm), embedded=embedded)
        if draw < 0.72 and self.outlines:
            outline = self.outlines[int(rng.integers(len(self.outlines)))]
            return MassPlan(outline, 1.2 * diameter_mm, embedded=embedded)
        if draw > 0.94:
            return MassPlan(ConfluentMass(), rng.uniform(22, 70), embedded=embedded)
        return MassPlan(MassKind.sample(rng), diameter_mm, embedded=embedded)


def simulate_anatomy_scan(
    seed: int,
    breast: BreastAnatomy,
    library: MassLibrary,
    *,
    masses: int = 0,
    contrast: bool = False,
) -> LabeledCase[Volume]:
    """Simulate a coronal scan of `breast`, with a random scanner, field of view and rendering.

    It has the woman's own tumors, and up to `masses` from `library`. One `seed` gives the same
    anatomy with and without `contrast`.
    """
    rng, contrast_rng = np.random.default_rng(seed), np.random.default_rng([seed, 1])
    rendering = Rendering.sample(rng)
    scanner = _sample_scanner(rng)
    box = breast.get_field(rng.uniform(-5, 35))
    if rendering.has_whole_chest_wall:
        box = tuple(slice(0, length) for length in breast.labels.shape)
    labels, label_spacing_mm = breast.labels[box].copy(), breast.spacing_mm
    implant_level = sample_implant_level(rng, scanner.fat_hu, scanner.gland_hu)
    has_implant = not breast.tumors and rng.random() < 0.15
    implant = add_implant(rng, labels, label_spacing_mm) if has_implant else None

    corner = np.array([span.start for span in box])
    own_sites = [
        (
            MassPlan(donor, donor.diameter_mm, embedded=True),
            (tumor.region.origin - corner + np.divide(donor.mask.shape, 2)) * label_spacing_mm,
        )
        for tumor, donor in zip(breast.tumors, _list_donors(breast), strict=True)
    ]
    drawn_plans = [library.sample_plan(rng) for _ in range(masses)]
    sites = _choose_sites(rng, labels, label_spacing_mm, own_sites, drawn_plans)
    plans = [replace(plan, level=_sample_level(rng, plan, rendering)) for plan, _ in sites]
    agent = NO_CONTRAST
    if contrast:
        agent, plans = sample_contrast(contrast_rng, plans, scanner.gland_hu - scanner.fat_hu)

    extent_mm = labels.shape * label_spacing_mm
    shape = rendering.get_shape(labels.shape, label_spacing_mm)
    hu = paint_tissues(rng, labels, label_spacing_mm, rendering, agent)
    if implant is not None:
        hu[implant] = FAT_HU + CONTRAST_HU * implant_level
    if rendering.is_detailed:
        hu = add_fine_texture(rng, resize_volume(hu, shape), extent_mm / shape, agent)
    spacing_mm = extent_mm / hu.shape
    if rendering.has_vessels or contrast:
        starts_mm = np.argwhere(labels[::4, ::4, ::4] == Tissue.FAT) * 4 * label_spacing_mm
        nipple_mm = extent_mm * [0, 0.5, 0.5]
        vessel_rng = np.random.default_rng([seed, 2])
        insert_vessels(vessel_rng, hu, starts_mm, nipple_mm, spacing_mm, 1 + agent.vessel)

    inserted = []
    for index, (plan, (_, center_mm)) in enumerate(zip(plans, sites, strict=True)):
        if index < len(own_sites) and isinstance(plan.kind, DonorMass):
            mass = plan.kind.render_in_place(spacing_mm)
        else:
            mass = plan.kind.render(rng, plan.diameter_mm, spacing_mm)
        if not rendering.is_detailed:  # The edge must be as coarse as that of the gland.
            mass = RenderedMass((mass.body | (mass.filling > 0.5)).astype(np.float32), mass.body)
        inserted.append((insert_mass(rng, hu, mass, plan, center_mm / spacing_mm), plan.kind))
    if hu.shape != shape:
        zoom = np.divide(shape, hu.shape)
        inserted = [(_resize_region(region, zoom, shape), kind) for region, kind in inserted]
        interpolation = cv2.INTER_NEAREST_EXACT if rendering.is_blocky else cv2.INTER_LINEAR
        hu = resize_volume(hu, shape, interpolation).astype(np.int16)

    name = f"{breast.patient}-{seed}{'-contrast' if contrast else ''}"
    side = Side.LEFT if rng.random() < 0.5 else Side.RIGHT
    phantom = Phantom(hu, tuple(inserted))
    case = scan_phantom(
        contrast_rng if contrast else rng, name, side, phantom, extent_mm / shape, scanner
    )
    return replace(case, patient=breast.patient)


def _list_donors(breast: BreastAnatomy) -> list[DonorMass]:
    return [
        DonorMass(tumor.region.mask, breast.spacing_mm, tumor.outcome) for tumor in breast.tumors
    ]


def _sample_scanner(rng: Generator) -> Scanner:
    """Draw any scanner, or more often one with the low contrast of a high tube voltage."""
    scanner = replace(Scanner.sample(rng), noise_grain_mm=rng.uniform(0.1, 0.45))
    if rng.random() < 0.3:
        return scanner
    return replace(
        scanner,
        fat_hu=rng.uniform(-160, -85),
        gland_hu=rng.uniform(15, 45),
        noise_hu=rng.uniform(6, 25),
        cupping_hu=rng.uniform(0, 25) * (rng.random() < 0.4),
        blur_mm=rng.uniform(0.1, 0.6),
    )


def _sample_level(rng: Generator, plan: MassPlan, rendering: Rendering) -> float:
    """Draw a level at which the mass can be told from gland, by attenuation or by its outline."""
    if not plan.embedded and rng.random() < 0.4:
        return rng.uniform(0.95, 1.1)
    return 1.06 + rendering.gland_variation + 0.25 * rng.beta(1.2, 2.8)


def _choose_sites(
    rng: Generator,
    labels: NDArray[np.uint8],
    spacing_mm: Floats,
    own_sites: list[tuple[MassPlan, Floats]],
    plans: list[MassPlan],
) -> list[tuple[MassPlan, Floats]]:
    """Return `own_sites`, then a center in mm for each of `plans` that fits, largest first.

    A returned plan is `embedded` unless fat surrounds most of it.
    """
    coarse = labels[::_SITE_STRIDE, ::_SITE_STRIDE, ::_SITE_STRIDE]
    step_mm = _SITE_STRIDE * spacing_mm
    is_parenchyma = np.isin(coarse, (Tissue.FAT, Tissue.TRANSITION, Tissue.GLAND))
    depth_mm = ndimage.distance_transform_edt(np.pad(is_parenchyma, 1), step_mm)[1:-1, 1:-1, 1:-1]
    fat_fraction = ndimage.uniform_filter((coarse == Tissue.FAT).astype(float), 5)[is_parenchyma]
    is_gland = coarse[is_parenchyma] == Tissue.GLAND
    points_mm, depth_mm = np.argwhere(is_parenchyma) * step_mm, depth_mm[is_parenchyma]

    def measure_gaps(plan: MassPlan, center_mm: Floats) -> Floats:
        return np.linalg.norm(points_mm - center_mm, axis=1) - 0.55 * plan.diameter_mm

    sites = list(own_sites)
    gaps_mm = np.full(len(points_mm), np.inf)
    for site in own_sites:
        gaps_mm = np.minimum(gaps_mm, measure_gaps(*site))
    for plan in sorted(plans, key=lambda plan: -plan.diameter_mm):
        radius_mm = 0.55 * plan.diameter_mm
        fits = (depth_mm > 0.6 * radius_mm + 1.5) & (gaps_mm > radius_mm + _MIN_MASS_GAP_MM)
        if fits.any():
            weights = fits * (np.where(is_gland, 1.3 - fat_fraction, 0.01) if plan.embedded else 1)
            index = rng.choice(len(weights), p=weights / weights.sum())
            embedded = bool(fat_fraction[index] < _MIN_ISODENSE_FAT_FRACTION)
            sites.append((replace(plan, embedded=embedded), points_mm[index]))
            gaps_mm = np.minimum(gaps_mm, measure_gaps(*sites[-1]))
    return sites


def _resize_region(region: Region, zoom: Floats, shape: tuple[int, ...]) -> Region:
    """Return `region` on a grid of `shape`, which has `zoom` times as many voxels on each axis."""
    sources = [
        ((np.arange(length) + 0.5) / factor).astype(int)
        for length, factor in zip(shape, zoom, strict=True)
    ]
    targets = [
        np.flatnonzero((source >= span.start) & (source < span.stop))
        for source, span in zip(sources, region.box, strict=True)
    ]
    indices = [
        source[target] - start
        for source, target, start in zip(sources, targets, region.origin, strict=True)
    ]
    return Region(tuple(int(target[0]) for target in targets), region.mask[np.ix_(*indices)])
