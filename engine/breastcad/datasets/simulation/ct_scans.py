"""Breast CT scans with known masses."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from breastcad.core.cases import LabeledCase, Lesion, Outcome
from breastcad.core.geometry import Affine, Floats, Region
from breastcad.core.images import Side, Volume
from breastcad.datasets.simulation.ct_scanner import SCANNERS, Scanner, scan_in_place
from breastcad.datasets.simulation.mass_insertion import (
    NO_CONTRAST,
    MassPlan,
    sample_contrast,
    sample_implant_level,
)
from breastcad.datasets.simulation.mass_models import ConfluentMass
from breastcad.datasets.simulation.mass_shapes import MassKind
from breastcad.datasets.simulation.phantom import Anatomy, Phantom, build_phantom

SOURCE = "simulator"

_CORONAL = np.array([[0, 0, 1], [1, 0, 0], [0, -1, 0]])  # (slice, row, column) to (x, y, z)
_KINDS = {Outcome.BENIGN: MassKind.CYST, Outcome.MALIGNANT: MassKind.SPICULATED}
_MAX_VOXEL_COUNT = 35e6
_MIN_CONFLUENT_DIAMETER_MM = 24


def simulate_scan(
    seed: int,
    *,
    outcome: Outcome,
    shape: tuple[int, int, int] = (150, 220, 220),
    spacing_mm: float | tuple[float, float, float] | None = None,
    scanner: Scanner = SCANNERS["typical"],
) -> LabeledCase[Volume]:
    """Simulate a coronal scan with one mass of the given `outcome`, or none if it is normal.

    The breast fills the field of `shape` (slices, rows, columns). Unless `spacing_mm` is given,
    voxels are 0.273 mm, or larger where that would make the field narrower than 100 mm.
    """
    rng = np.random.default_rng(seed)
    spacing = np.full(3, spacing_mm or max(0.273, 100 / min(shape[1:])), dtype=float)
    diameter_mm = min(rng.uniform(13, 19), np.multiply(shape, spacing).min() / 4)
    anatomy = Anatomy(
        density=rng.uniform(0.08, 0.2),
        fill=0.85,
        masses=(MassPlan(_KINDS[outcome], diameter_mm),) if outcome in _KINDS else (),
    )
    return _build_scan(rng, f"simulated-scan-{seed}", anatomy, scanner, shape, spacing)


def varied_scan(seed: int, *, masses: int, contrast: bool = False) -> LabeledCase[Volume]:
    """Simulate a scan with random anatomy, scanner, voxel size and slice orientation.

    It contains up to `masses` masses of any kind, 5 to 60 mm in diameter. One `seed` gives the
    same anatomy with and without `contrast`.
    """
    rng = np.random.default_rng(seed)
    width_mm = rng.uniform(100, 160)
    extent_mm = np.array([width_mm * rng.uniform(0.65, 0.95), width_mm, width_mm])
    spacing = rng.triangular(0.15, 0.42, 0.5) * np.array([rng.choice([1, 1, 1.3]), 1, 1])
    # The finest voxels go with the smallest breasts, which bounds the generation time.
    voxel_excess = max(1, (np.prod(extent_mm / spacing) / _MAX_VOXEL_COUNT) ** (1 / 3))
    extent_mm /= min(voxel_excess, width_mm / 85)
    slices, rows, columns = np.rint(extent_mm / spacing).astype(int).tolist()

    nodular = rng.random() < 0.25
    plans = [_sample_mass_plan(rng, nodular=nodular) for _ in range(masses)]
    anatomy = Anatomy(
        density=0.03 + 0.55 * rng.beta(1.2, 2.2),
        fill=rng.uniform(0.8, 0.92),
        masses=tuple(sorted(plans, key=lambda plan: -plan.diameter_mm)),
        nodular=nodular,
        chest_wall=rng.random() < 0.7,
        implant=rng.random() < 0.22,
        table=rng.random() < 0.2,
    )
    scanner = Scanner.sample(rng)
    # A separate stream leaves the rest of the scan independent of `contrast`.
    extras_rng = np.random.default_rng([seed, 1])
    implant_level = sample_implant_level(extras_rng, scanner.fat_hu, scanner.gland_hu)
    agent, plans = NO_CONTRAST, _add_growth_patterns(extras_rng, anatomy.masses)
    if contrast:
        agent, plans = sample_contrast(extras_rng, plans, scanner.gland_hu - scanner.fat_hu)
    anatomy = replace(anatomy, masses=tuple(plans), implant_level=implant_level, contrast=agent)
    name = f"varied-scan-{seed}{'-contrast' if contrast else ''}"
    case = _build_scan(rng, name, anatomy, scanner, (slices, rows, columns), spacing)
    flipped = np.flatnonzero(rng.random(3) < 0.5)
    return reorient_scan(
        case, axes=tuple(rng.permutation(3).tolist()), flips=tuple(flipped.tolist())
    )


def _sample_mass_plan(rng: Generator, *, nodular: bool) -> MassPlan:
    """Draw a mass whose attenuation is close to that of gland, as without contrast agent.

    A mass inside gland or among nodules has no distinct boundary, so it is slightly denser.
    """
    is_large, is_dense, embedded = (rng.random(3) < [0.08, 0.1, 0.25]).tolist()
    diameter_mm = rng.uniform(24, 60) if is_large else rng.lognormal(np.log(11), 0.45)
    levels = (1.3, 1.8) if is_dense else (1.12, 1.35) if embedded or nodular else (0.92, 1.3)
    return MassPlan(MassKind.sample(rng), max(5, diameter_mm), rng.uniform(*levels), embedded)


def _add_growth_patterns(rng: Generator, plans: tuple[MassPlan, ...]) -> list[MassPlan]:
    """Make some large cancers confluent, and some small ones satellites of the first mass."""
    is_multifocal = bool(plans) and plans[0].kind.outcome is Outcome.MALIGNANT
    is_multifocal &= rng.random() < 0.4

    def vary_plan(plan: MassPlan) -> MassPlan:
        if plan.kind.outcome is Outcome.BENIGN:
            return plan
        if plan.diameter_mm >= _MIN_CONFLUENT_DIAMETER_MM and rng.random() < 0.4:
            return replace(plan, kind=ConfluentMass(), level=max(plan.level, 1.15))
        return replace(plan, is_satellite=is_multifocal)

    return [vary_plan(plan) for plan in plans]


def reorient_scan(
    case: LabeledCase[Volume], *, axes: tuple[int, ...], flips: tuple[int, ...]
) -> LabeledCase[Volume]:
    """Return the same scan with its array transposed to `axes`, then reversed along `flips`."""
    (volume,) = case.images
    hu = np.flip(volume.hu.transpose(axes), flips)
    is_reversed = np.isin(np.arange(3), flips)
    flip = Affine.of(np.diag(np.where(is_reversed, -1, 1)), is_reversed * np.subtract(hu.shape, 1))
    to_original = flip.then(Affine.of(np.eye(3)[:, axes], np.zeros(3)))

    def reorient_region(region: Region) -> Region:
        corners = to_original.inverse(
            np.array([(span.start, span.stop - 1) for span in region.box]).T
        )
        origin = np.rint(corners.min(axis=0)).astype(int)
        return Region(tuple(origin.tolist()), np.flip(region.mask.transpose(axes), flips))

    return replace(
        case,
        images=(replace(volume, hu=hu, to_patient=to_original.then(volume.to_patient)),),
        lesions=tuple(
            replace(lesion, region=reorient_region(lesion.region)) for lesion in case.lesions
        ),
    )


def _build_scan(
    rng: Generator,
    name: str,
    anatomy: Anatomy,
    scanner: Scanner,
    shape: tuple[int, int, int],
    spacing_mm: Floats,
) -> LabeledCase[Volume]:
    side = Side.LEFT if rng.random() < 0.5 else Side.RIGHT
    phantom = build_phantom(rng, anatomy, shape, spacing_mm)
    return scan_phantom(rng, name, side, phantom, spacing_mm, scanner)


def scan_phantom(
    rng: Generator, name: str, side: Side, phantom: Phantom, spacing_mm: Floats, scanner: Scanner
) -> LabeledCase[Volume]:
    """Return the coronal scan `name` of `phantom`, whose voxels `scanner` overwrites."""
    scan_in_place(rng, phantom.hu, spacing_mm, scanner)
    linear = _CORONAL * spacing_mm
    to_patient = Affine.of(linear, -linear @ np.subtract(phantom.hu.shape, 1) / 2)
    lesions = tuple(
        Lesion(name, region, kind.outcome, margin=kind.margin) for region, kind in phantom.masses
    )
    outcomes = [Outcome.NORMAL, *(kind.outcome for _, kind in phantom.masses)]
    worst_outcome = max(outcomes, key=list(Outcome).index)
    return LabeledCase(
        name, SOURCE, worst_outcome, (Volume(name, side, phantom.hu, to_patient),), lesions
    )
