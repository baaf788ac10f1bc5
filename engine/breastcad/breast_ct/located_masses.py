"""The nine views of masses whose ground-truth regions are given, as in Caballo 2021."""

from collections.abc import Callable
from dataclasses import dataclass

from breastcad.breast_ct.mass_segmentation import MassSegment
from breastcad.breast_ct.nine_views import (
    TissueSource,
    extract_view_masks,
    extract_view_patches,
    make_view_grids,
)
from breastcad.breast_ct.normalization import find_breast
from breastcad.core.cases import LabeledCase, Lesion
from breastcad.core.geometry import Floats, Mask
from breastcad.core.images import Volume
from breastcad.core.volumetric import VoxelBlock


@dataclass(frozen=True, eq=False, kw_only=True)
class LocatedMass:
    """`patches`, from 0 to 1, and the ground-truth `masks` are both (9, 128, 128)."""

    patient: str
    source: str
    lesion: Lesion
    segment: MassSegment
    patches: Floats
    masks: Mask


def extract_located_masses(
    case: LabeledCase[Volume], *, scale: Callable[[Volume], TissueSource] = find_breast
) -> list[LocatedMass]:
    """Extract every mass of `case`. `scale` converts a scan to the tissue scale, and may raise."""
    masses = []
    for volume in case.images:
        if lesions := get_masses(case, volume):
            tissue = scale(volume)
            masses += [_extract_mass(case, volume, lesion, tissue) for lesion in lesions]
    return masses


def get_masses(case: LabeledCase[Volume], volume: Volume) -> list[Lesion]:
    """Return the lesions of `case` on `volume` that are masses."""
    return [lesion for lesion in case.get_lesions(volume) if lesion.is_mass]


def _extract_mass(
    case: LabeledCase[Volume], volume: Volume, lesion: Lesion, tissue: TissueSource
) -> LocatedMass:
    segment = MassSegment.from_region(lesion.region, volume.to_patient)
    grids = make_view_grids(segment.center_mm, segment.long_axis_mm)
    ground_truth = VoxelBlock.from_region(lesion.region, volume.to_patient)
    return LocatedMass(
        patient=case.patient,
        source=case.source,
        lesion=lesion,
        segment=segment,
        patches=extract_view_patches(tissue, grids),
        masks=extract_view_masks(ground_truth, grids) >= 0.5,
    )
