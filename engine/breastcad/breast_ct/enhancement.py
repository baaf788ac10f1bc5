"""Registration of an unenhanced scan to a contrast scan, and each mass's enhancement in HU."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from breastcad.breast_ct.mass_segmentation import MassSegment
from breastcad.breast_ct.normalization import (
    AIR_HU,
    SEARCH_SPACING_MM,
    NormalizedBreast,
    find_breast,
)
from breastcad.breast_ct.registration import register_affine, register_translation
from breastcad.core.errors import BreastcadError, UnusableImageError
from breastcad.core.geometry import Floats, Mask
from breastcad.core.images import Volume
from breastcad.core.volumetric import VoxelBlock, erode_mask

_STRUCTURE_RANGE = (-1, 0.8)  # On the tissue scale. Clipping at gland hides the enhancement.
_MIN_CORRELATION = 0.5
_MAX_FEATURELESS_DEVIATION = 0.05  # Pure fat gives no correlation, however well it is aligned.
_LOCAL_MARGIN_VOXELS = 10
_MAX_LOCAL_SHIFT_VOXELS = 6
_MIN_CORE_VOXELS = 8
_MIN_COVERAGE = 0.9
_MAX_FAT_LEVEL = 0.3


class RegistrationError(BreastcadError):
    """The unenhanced scan could not be aligned with the contrast scan."""


@dataclass(frozen=True, eq=False)
class RegisteredScan:
    """An unenhanced scan, aligned with the `breast` of a contrast scan.

    Attributes:
        hu: The unenhanced scan on the search grid of `breast`, NaN where it has no data.
        structure: The same on the tissue scale, clipped to `_STRUCTURE_RANGE`.
        correlation: That of the two scans' parenchymal patterns, from -1 to 1.
        fat_offset_hu: The median change of fat, which takes up no agent: the scanner's drift.
    """

    breast: NormalizedBreast
    hu: Floats
    structure: Floats
    correlation: float
    fat_offset_hu: float

    def measure_enhancement(self, segment: MassSegment) -> float | None:
        """Return the mean rise in HU within `segment`, or None if only one scan covers it.

        The breast deforms between scans, so the alignment is first refined around the mass.
        """
        box, mask = self.breast.rasterize_region(segment.region, _LOCAL_MARGIN_VOXELS)
        core = erode_mask(mask, 1)  # Partial volume at the edge would dilute the result.
        indices = np.argwhere(core if core.sum() >= _MIN_CORE_VOXELS else mask)
        if not len(indices):
            return None
        fixed = self.breast.tissue[box].clip(*_STRUCTURE_RANGE)
        shift = register_translation(fixed, self.structure[box])
        if np.linalg.norm(shift) > _MAX_LOCAL_SHIFT_VOXELS:
            shift = np.zeros(3)
        before_hu = ndimage.map_coordinates(self.hu[box], (indices + shift).T, order=1, cval=np.nan)
        rise_hu = self.breast.hu[box][tuple(indices.T)] - before_hu
        if np.isfinite(rise_hu).mean() < _MIN_COVERAGE:
            return None
        return float(np.nanmean(rise_hu) - self.fat_offset_hu)


def register_unenhanced(breast: NormalizedBreast, unenhanced: Volume) -> RegisteredScan:
    """Align `unenhanced` with `breast` by an affine transform.

    It starts from the scans' patient coordinates and, if that fails, from their centers of mass.

    Raises:
        RegistrationError: With the reason, if the parenchyma of the two does not match.
    """
    try:
        moving = find_breast(unenhanced)
    except UnusableImageError as error:
        raise RegistrationError(f"the unenhanced scan is unusable: {error}") from error
    fixed_structure = breast.tissue.clip(*_STRUCTURE_RANGE)
    moving_structure = ((moving.hu - moving.fat_hu) / breast.contrast_hu).clip(*_STRUCTURE_RANGE)
    stated = breast.grid.to_patient.then(moving.grid.to_patient.inverse).offset
    centered = _compute_centroid(moving.interior) - _compute_centroid(breast.interior)
    interior = erode_mask(breast.interior, 3)
    for offset in (stated, centered):
        to_moving = register_affine(fixed_structure, moving_structure, offset)
        hu, structure = (
            ndimage.affine_transform(
                values, to_moving.matrix, output_shape=breast.grid.shape, order=1, cval=np.nan
            )
            for values in (moving.hu, moving_structure)
        )
        compared = interior & np.isfinite(hu)
        structure = np.where(np.isfinite(structure), structure, fixed_structure)
        correlation, deviation = _compare_patterns(fixed_structure, structure, compared)
        is_match = correlation >= _MIN_CORRELATION or deviation < _MAX_FEATURELESS_DEVIATION
        if is_match and compared.sum() > interior.sum() / 2:
            fat = compared & (np.maximum(fixed_structure, structure) < _MAX_FAT_LEVEL)
            fat_offset_hu = float(np.median((breast.hu - hu)[fat])) if fat.any() else 0.0
            return RegisteredScan(breast, hu, structure, correlation, fat_offset_hu)
    raise RegistrationError(
        "the unenhanced scan does not match the contrast scan: their tissue correlates at "
        f"{correlation:.2f} after registration, expected at least {_MIN_CORRELATION}"
    )


def show_same_breast(first: Volume, second: Volume, *, is_expected: bool) -> bool:
    """Return whether the parenchyma of two scans matches after registration.

    Two featureless breasts match only if that `is_expected`.
    """
    try:
        registered = register_unenhanced(find_breast(first), second)
    except (RegistrationError, UnusableImageError):
        return False
    return is_expected or registered.correlation >= _MIN_CORRELATION


def coarsen_volume(volume: Volume) -> Volume:
    """Return `volume` averaged to the search spacing, which is all that registration uses."""
    block = VoxelBlock(volume.hu, volume.to_patient, AIR_HU)
    block = block.crop_and_downsample(block.grid.corners_mm, SEARCH_SPACING_MM)
    box = tuple(slice(1, length - 1) for length in block.values.shape)
    hu = np.rint(block.values[box]).astype(np.int16)
    return replace(volume, hu=hu, to_patient=block.grid.crop(box).to_patient)


def _compute_centroid(mask: Mask) -> Floats:
    return 2 * np.argwhere(mask[::2, ::2, ::2]).mean(axis=0)


def _compare_patterns(first: Floats, second: Floats, mask: Mask) -> tuple[float, float]:
    """Return the correlation of two arrays within `mask`, and the deviation of their difference.

    A band-pass filter removes the noise, and the central cone of gland that any two breasts share.
    """
    weights = mask[::2, ::2, ::2]
    if not weights.any():
        return 0.0, np.inf

    def average_locally(values: Floats, width: int) -> Floats:
        total = ndimage.uniform_filter(values[::2, ::2, ::2] * weights, width)
        return total[weights] / ndimage.uniform_filter(weights.astype(np.float32), width)[weights]

    samples = [
        average_locally(values, 3) - average_locally(values, 9) for values in (first, second)
    ]
    correlation = np.corrcoef(samples)[0, 1] if all(map(np.std, samples)) else 0
    return float(correlation), float(np.std(samples[0] - samples[1]))
