"""Women's prone breasts as tissue labels from MRI, with their tumors (Pelicano 2021, 2024)."""

import gzip
import struct
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from breastcad.core.cases import Outcome
from breastcad.core.errors import TrainingError
from breastcad.core.geometry import Floats, Region

SOURCE = "breast-anatomy"

type AnatomySplit = Literal["train", "validation", "test"]

# The split of each file, by its index in name order, modulo 5.
_SPLIT_CYCLE: tuple[AnatomySplit, ...] = ("train", "test", "train", "train", "validation")
_NIFTI_HEADER = struct.Struct("<42x3h22xh8x3f16xf")  # Shape, data type, spacing, data offset.
_NIFTI_UINT8 = 2
_MIN_TUMOR_MM3 = 40  # Smaller components are specks that the segmentation left.
_FIELD_MARGIN_VOXELS = 8


class Tissue(IntEnum):
    """The collection's labels."""

    AIR = 0
    FAT = 1
    TRANSITION = 2
    GLAND = 3
    SKIN = 4
    MUSCLE = 5
    BENIGN_TUMOR = 6
    MALIGNANT_TUMOR = 7


@dataclass(frozen=True, eq=False)
class Tumor:
    """One connected tumor, as a `region` of its breast's labels."""

    region: Region
    outcome: Outcome


@dataclass(frozen=True, eq=False, kw_only=True)
class BreastAnatomy:
    """One breast with its half of the chest wall. The files do not state which side it is.

    Attributes:
        labels: `Tissue` values, as coronal slices from the nipple to the chest wall.
        sternum_index: The slice at which the skin crosses the midline.
        footprint: The rows and columns that bound the pendant breast, with a margin.
    """

    patient: str
    labels: NDArray[np.uint8]
    spacing_mm: Floats
    sternum_index: int
    footprint: tuple[slice, ...]
    tumors: tuple[Tumor, ...]

    def get_field(self, depth_mm: float) -> tuple[slice, ...]:
        """Return the box of a scan that ends `depth_mm` behind the sternum and has every tumor."""
        stop = self.sternum_index + round(depth_mm / self.spacing_mm[0])
        boxes = [(slice(0, stop), *self.footprint), *(tumor.region.box for tumor in self.tumors)]
        return tuple(
            slice(min(span.start for span in spans), min(max(span.stop for span in spans), length))
            for length, *spans in zip(self.labels.shape, *boxes, strict=True)
        )


def read_breast_anatomy(directory: Path, split: AnatomySplit) -> list[BreastAnatomy]:
    """Read both breasts of each woman of `split` from the collection in `directory`."""
    paths = sorted(directory.glob("*.nii.gz"))
    if len(paths) < len(_SPLIT_CYCLE):
        raise TrainingError(
            f"{directory} has {len(paths)} .nii.gz files, expected at least {len(_SPLIT_CYCLE)}"
        )
    return [
        breast
        for index, path in enumerate(paths)
        if _SPLIT_CYCLE[index % len(_SPLIT_CYCLE)] == split
        for breast in _read_breasts(path)
    ]


def _read_breasts(path: Path) -> list[BreastAnatomy]:
    labels, spacing_mm = _read_labels(path)
    body = Region.from_mask(labels > 0)
    midline = labels.shape[2] // 2
    labels = labels[max(body.origin[0] - _FIELD_MARGIN_VOXELS, 0) : body.box[0].stop]
    central_body = labels[:, labels.shape[1] // 3 : -labels.shape[1] // 3, midline] > 0
    sternum_index = int(np.median(central_body.argmax(axis=0)[central_body.any(axis=0)]))
    return [
        BreastAnatomy(
            patient=path.name.removesuffix(".nii.gz"),
            labels=half,
            spacing_mm=spacing_mm,
            sternum_index=sternum_index,
            footprint=_find_footprint(half[max(sternum_index - _FIELD_MARGIN_VOXELS, 0)] > 0),
            tumors=_find_tumors(half, float(spacing_mm.prod())),
        )
        for half in (labels[..., :midline], labels[..., midline:])
    ]


def _read_labels(path: Path) -> tuple[NDArray[np.uint8], Floats]:
    """Read a NIfTI-1 file of bytes. This avoids SimpleITK, which training does not require."""
    content = gzip.decompress(path.read_bytes())
    *size, data_type, x_mm, y_mm, z_mm, offset = _NIFTI_HEADER.unpack_from(content)
    if data_type != _NIFTI_UINT8:
        raise TrainingError(f"{path} has NIfTI data type {data_type}, expected {_NIFTI_UINT8}")
    labels = np.frombuffer(content, np.uint8, offset=int(offset)).reshape(size[::-1])
    return labels, np.array([z_mm, y_mm, x_mm])


def _find_footprint(section: NDArray[np.bool_]) -> tuple[slice, ...]:
    """Return the padded box of the largest component of a coronal `section`."""
    components, _ = ndimage.label(section)
    box = ndimage.find_objects(components)[np.bincount(components.ravel())[1:].argmax()]
    return tuple(
        slice(max(span.start - _FIELD_MARGIN_VOXELS, 0), span.stop + _FIELD_MARGIN_VOXELS)
        for span in box
    )


def _find_tumors(labels: NDArray[np.uint8], voxel_mm3: float) -> tuple[Tumor, ...]:
    tumors = []
    outcomes = {Tissue.BENIGN_TUMOR: Outcome.BENIGN, Tissue.MALIGNANT_TUMOR: Outcome.MALIGNANT}
    for tissue, outcome in outcomes.items():
        if (mask := labels == tissue.value).any():
            voxels = Region.from_mask(mask)
            components, count = ndimage.label(voxels.mask, np.ones((3, 3, 3)))
            sizes = np.bincount(components.ravel())
            tumors += [
                Tumor(Region.from_mask(components == index, voxels.origin), outcome)
                for index in range(1, count + 1)
                if sizes[index] * voxel_mm3 >= _MIN_TUMOR_MM3
            ]
    return tuple(tumors)
