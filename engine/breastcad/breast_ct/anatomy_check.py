"""The one decision on whether a CT scan shows a breast, for the DICOM reader and the engine.

It needs only a sample of the stored slices, so a reader can skip other CT without decoding it.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from breastcad.core.errors import UnusableImageError
from breastcad.core.geometry import Floats, Mask

MIN_TISSUE_HU = -500
MIN_DENSE_HU = 400  # Only bone, calcium, metal and silicone attenuate more.

_SAMPLED_SLICE_COUNT = 12
_SAMPLE_SPACING_MM = 2.0
_IN_PLANE = np.ones((1, 3, 3), bool)
_MAX_FAT_HU = -40
_MAX_VOLUME_ML = 7000  # Allows both breasts with the chest wall.
_MIN_VOLUME_ML = 5
_MAX_UNLABELED_WIDTH_MM = 280
_MAX_GAS_FRACTION = 0.1
_MAX_BONE_FRACTION = 0.02
_MIN_FAT_FRACTION = 0.05
_MIN_AIR_FRACTION = 0.05
_MIN_IMPLANT_WIDTH_MM = 40
_MIN_IMPLANT_BULK_FRACTION = 0.7
_MAX_SILICONE_HU = 1200


class NotBreastAnatomyError(UnusableImageError):
    """A scan shows something other than a breast.

    Attributes:
        shows_lungs: Whether it is a chest, which radiotherapy scanners label as the breast.
    """

    def __init__(self, reason: str, *, shows_lungs: bool = False) -> None:
        super().__init__(reason)
        self.shows_lungs = shows_lungs


def get_sampling_stride(slice_count: int) -> int:
    """Return the stride at which `check_breast_anatomy` samples a stack of `slice_count`."""
    return max(slice_count // _SAMPLED_SLICE_COUNT, 1)


def check_breast_anatomy(
    slices_hu: Sequence[NDArray[np.int16]] | NDArray[np.int16],
    spacing_mm: Sequence[float] | Floats,
    *,
    is_labeled_breast: bool = True,
) -> None:
    """Raise `NotBreastAnatomyError` with the reason unless `slices_hu` show a breast.

    Args:
        slices_hu: Every `get_sampling_stride`-th slice of the scan.
        spacing_mm: The distances between those slices, their rows and their columns.
        is_labeled_breast: If False, a body as wide as a trunk is also rejected.
    """
    field_mm = np.multiply(slices_hu[0].shape, spacing_mm[1:])
    rows, columns = np.rint(field_mm / _SAMPLE_SPACING_MM).clip(1, 512).astype(int)
    hu = np.stack(
        [cv2.resize(each, (columns, rows), interpolation=cv2.INTER_AREA) for each in slices_hu]
    )
    # Opening removes the table and the breast holder, which would otherwise enclose air.
    tissue = ndimage.binary_opening(hu > MIN_TISSUE_HU, _IN_PLANE, iterations=2)
    body = np.stack([ndimage.binary_fill_holes(mask) for mask in tissue])
    interior = ndimage.binary_erosion(body, _IN_PLANE, iterations=2)
    volume_ml = body.sum() * _SAMPLE_SPACING_MM**2 * spacing_mm[0] / 1000
    if interior.any() and np.mean(hu[interior] < MIN_TISSUE_HU) > _MAX_GAS_FRACTION:
        raise NotBreastAnatomyError("the scan shows lungs or other enclosed air", shows_lungs=True)
    if not interior.any() or 0 < volume_ml < _MIN_VOLUME_ML:
        raise NotBreastAnatomyError("no breast was found in the scan")

    silicone = _find_silicone(hu)
    width_mm = _SAMPLE_SPACING_MM * max(body.sum(axis=1).max(), body.sum(axis=2).max())
    is_too_wide = not is_labeled_breast and width_mm > _MAX_UNLABELED_WIDTH_MM
    fat_count = np.sum(hu[interior] < _MAX_FAT_HU)
    signs = {
        "bone": np.mean(((hu > MIN_DENSE_HU) & ~silicone)[body]) > _MAX_BONE_FRACTION,
        "a body wider than a breast": is_too_wide,
        "a body larger than two breasts": volume_ml > _MAX_VOLUME_ML,
        "no fat": fat_count <= _MIN_FAT_FRACTION * np.sum(interior & ~silicone),
        "no air around the tissue": np.mean(hu < MIN_TISSUE_HU) < _MIN_AIR_FRACTION,
    }
    for sign, is_present in signs.items():
        if is_present:
            raise NotBreastAnatomyError(f"the scan shows {sign}, so it is not of a breast")


def _find_silicone(hu: NDArray[np.int16]) -> Mask:
    """Return the dense components of `hu` that are wide and solid. Bone is narrow or a shell."""
    labels, _ = ndimage.label(hu > MIN_DENSE_HU)
    is_silicone = [False]
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        component = labels[box] == label
        is_silicone.append(
            max(component.shape[1:]) * _SAMPLE_SPACING_MM >= _MIN_IMPLANT_WIDTH_MM
            and np.median(hu[box][component]) < _MAX_SILICONE_HU
            and ndimage.binary_opening(component, _IN_PLANE, iterations=2).sum()
            > _MIN_IMPLANT_BULK_FRACTION * component.sum()
        )
    return np.array(is_silicone)[labels]
