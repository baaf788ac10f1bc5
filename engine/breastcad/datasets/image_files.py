"""NIfTI volumes and raster images (PNG, TIFF, JPEG), with their mask files."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from breastcad.core.errors import UnusableImageError
from breastcad.core.geometry import Affine, Floats, Mask, Region
from breastcad.core.images import Side, Volume

_SUFFIX = re.compile(r"\.(nii|nii\.gz|png|jpe?g|tiff?)$", re.IGNORECASE)
_MASK_ENDING = re.compile(r"(^|[_.\- ])(mask|seg|label)$", re.IGNORECASE)
_IMAGE_ENDING = re.compile(r"(^|[_.\- ])(image|img)$", re.IGNORECASE)
_MASK_DIRECTORIES = {"masks", "labels"}
_MAX_VOXELS = 2**30
_MAX_LABEL = 255


@dataclass(frozen=True)
class ImageFiles:
    """The images under a directory, each with the mask that matches its name, and all masks."""

    mask_by_image: dict[Path, Path | None]
    masks: list[Path]


def find_image_files(directory: Path) -> ImageFiles:
    """Find the images and masks at any depth under `directory`.

    A mask is `NAME_mask` beside its image, or `masks/NAME` for `images/NAME`.
    """
    images, masks = {}, defaultdict(list)
    for path in sorted(directory.rglob("*")):
        if is_image_file(path) and not path.name.startswith(".") and path.is_file():
            directory_names = [part.lower() for part in path.relative_to(directory).parent.parts]
            key_parts = [
                part for part in directory_names if part not in {"images", *_MASK_DIRECTORIES}
            ]
            name = _MASK_ENDING.sub("", get_stem(path))
            key = (*key_parts, _IMAGE_ENDING.sub("", name).lower())
            if name != get_stem(path) or _MASK_DIRECTORIES.intersection(directory_names):
                masks[key].append(path)
            else:
                images[path] = key
    return ImageFiles(
        {path: next(iter(masks.get(key, ())), None) for path, key in images.items()},
        [path for paths in masks.values() for path in paths],
    )


def get_stem(path: Path) -> str:
    """Return the file name of `path` without its image suffix."""
    return _SUFFIX.sub("", path.name)


def is_image_file(path: Path) -> bool:
    """Return whether `path` has a NIfTI or raster suffix."""
    return bool(_SUFFIX.search(path.name))


def is_volume(path: Path) -> bool:
    """Return whether `path` has a NIfTI suffix."""
    return path.name.lower().endswith((".nii", ".nii.gz"))


def read_nifti(path: Path, *, id: str, side: Side | None = None) -> Volume:
    """Read the NIfTI file at `path` as a volume of Hounsfield units."""
    values, to_patient = _read_nifti_array(path)
    hu = np.clip(np.rint(np.nan_to_num(values, nan=-1000)), -1024, 32767).astype(np.int16)
    return Volume(id, side, hu, to_patient)


def read_raster(path: Path) -> Floats:
    """Read the image at `path`, scaled to 0–1 by the maximum of its 8 or 16 bits."""
    raster = _open_raster(path)
    max_value = 65535 if raster.mode.startswith("I") else 255
    return np.asarray(raster.convert("F")) / np.float32(max_value)


def read_volume_mask(path: Path, volume: Volume) -> list[Region]:
    """Read the NIfTI mask at `path`, on the grid of `volume`, as one region per label."""
    labels, to_patient = _read_nifti_array(path)
    same_geometry = np.allclose(to_patient.matrix, volume.to_patient.matrix, atol=0.02)
    if labels.shape != volume.hu.shape or not same_geometry:
        raise UnusableImageError(
            f"the mask {path.name!r} differs from its image in size, position or orientation"
        )
    if labels.min() < 0 or labels.max() > _MAX_LABEL or np.any(labels % 1):
        raise UnusableImageError(
            f"the mask {path.name!r} must hold integers from 0 to {_MAX_LABEL}"
        )
    integer_labels = labels.astype(np.uint8)
    return [
        Region.from_mask(integer_labels[box] == label, tuple(span.start for span in box))
        for label, box in enumerate(ndimage.find_objects(integer_labels), 1)
        if box
    ]


def read_raster_mask(path: Path, shape: tuple[int, ...]) -> Mask:
    """Read the mask at `path`, which must have `shape`. Non-zero pixels are foreground."""
    raster = _open_raster(path)
    if raster.format == "JPEG":
        raise UnusableImageError(
            f"the mask {path.name!r} is a JPEG, whose compression alters its edges"
        )
    if raster.size[::-1] != shape:
        raise UnusableImageError(
            f"the mask {path.name!r} has shape {raster.size[::-1]}, but its image has {shape}"
        )
    if len(raster.getbands()) > 1:
        raster = raster.convert("RGB")
    mask = np.atleast_3d(np.asarray(raster)).max(axis=2) > 0
    if mask[[0, 0, -1, -1], [0, -1, 0, -1]].all():
        raise UnusableImageError(f"the mask {path.name!r} must be zero (black) outside the lesions")
    return mask


def is_blank(mask: Path) -> bool:
    """Return whether the file `mask` has no non-zero value."""
    return not np.asarray(
        _read_nifti_array(mask)[0] if is_volume(mask) else _open_raster(mask).convert("F")
    ).any()


def _open_raster(path: Path) -> Image.Image:
    try:
        with Image.open(path) as raster:
            raster.load()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UnusableImageError(f"{path.name!r} is damaged, too large or not an image") from error
    return raster


def _read_nifti_array(path: Path) -> tuple[NDArray, Affine]:
    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        if reader.GetDimension() != 3 or reader.GetNumberOfComponents() != 1:
            raise UnusableImageError(f"{path.name!r} is not one three-dimensional volume")
        if np.prod(reader.GetSize(), dtype=float) > _MAX_VOXELS:
            raise UnusableImageError(f"{path.name!r} has more than {_MAX_VOXELS:,} voxels")
        image = reader.Execute()
    except RuntimeError as error:
        raise UnusableImageError(f"{path.name!r} is damaged or is not NIfTI") from error
    linear = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    return SimpleITK.GetArrayFromImage(image), Affine.of(linear[:, ::-1], image.GetOrigin())
