"""The training examples of a labeled scan, which is too large to keep in memory whole."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from breastcad.breast_ct.located_masses import extract_located_masses, get_masses
from breastcad.breast_ct.mass_segmentation import CUBE_VOXELS, Sphere, make_cube_grid, sample_cube
from breastcad.breast_ct.normalization import (
    TISSUE_RANGE,
    NormalizedBreast,
    calibrate_gland_level,
    find_breast,
)
from breastcad.breast_ct.spec import SearchSpec
from breastcad.characterization.characterizer import PATCH_PIXELS
from breastcad.core.cases import LabeledCase, Outcome
from breastcad.core.geometry import Floats
from breastcad.core.images import Volume
from breastcad.core.volumetric import VoxelBlock
from breastcad.training.run import Arrays

_CUBE_MARGIN_VOXELS = 6  # Allows rotation and translation of the segmenter's cube.
EXAMPLE_CUBE_VOXELS = CUBE_VOXELS + 2 * _CUBE_MARGIN_VOXELS

_MAX_REALISTIC_MASS_COUNT = 3
_MAX_CHARACTERIZED_MASSES = 5  # Per scan, which bounds the cost of a scan crowded with masses.
_QUANTIZATION_STEP = (TISSUE_RANGE[1] - TISSUE_RANGE[0]) / 255
_VIEWS_SHAPE = (-1, 9, PATCH_PIXELS, PATCH_PIXELS)


def normalize_labeled_scan(
    case: LabeledCase[Volume], volume: Volume, spec: SearchSpec
) -> tuple[NormalizedBreast, NDArray[np.uint8]]:
    """Return the breast on the tissue scale of `spec`, and its masses numbered from 1."""
    breast = find_breast(volume)
    masses = get_masses(case, volume)
    mass_labels = np.zeros(breast.grid.shape, np.uint8)
    for label, mass in enumerate(masses, start=1):
        box, mask = breast.rasterize_region(mass.region)
        mass_labels[box][mask] = label
    if spec.gland_contrast:
        # The many masses of a simulated scan would bias the gland level as no patient's do.
        is_crowded = len(masses) > _MAX_REALISTIC_MASS_COUNT
        breast = calibrate_gland_level(breast, mass_labels > 0 if is_crowded else None)
    return breast, mass_labels


def extract_scan_examples(case: LabeledCase[Volume], volume: Volume, spec: SearchSpec) -> Arrays:
    """Return the arrays that training needs from `volume`, with images quantized to uint8.

    "tissue" is the search grid, and "mass_labels" numbers its masses from 1. Each mass has an
    entry in "cubes" (two channels: tissue and mass fraction), "traced" and "malignant". A sample
    of the diagnosed masses, whose indices are in "viewed", has nine "patches" and "masks".
    """
    breast, mass_labels = normalize_labeled_scan(case, volume, spec)
    lesions = get_masses(case, volume)
    cubes = np.empty((len(lesions), 2, *(EXAMPLE_CUBE_VOXELS,) * 3), np.uint8)
    for index, lesion in enumerate(lesions):
        volume_mm3 = lesion.region.size * abs(np.linalg.det(volume.to_patient.linear))
        sphere = Sphere.from_volume(volume.to_patient(lesion.region.center), volume_mm3)
        mass_fraction = VoxelBlock.from_region(lesion.region, volume.to_patient).resample(
            make_cube_grid(sphere, margin_voxels=_CUBE_MARGIN_VOXELS)
        )
        cubes[index] = extract_example_cube(breast, sphere), np.rint(255 * mass_fraction)
    diagnosed = np.flatnonzero([lesion.outcome is not None for lesion in lesions])
    rng = np.random.default_rng(volume.hu.shape)
    viewed = np.sort(rng.permutation(diagnosed)[:_MAX_CHARACTERIZED_MASSES])
    masses = extract_located_masses(
        replace(case, lesions=tuple(lesions[index] for index in viewed)), scale=lambda _: breast
    )
    patches = np.rint([255 * mass.patches for mass in masses]).astype(np.uint8)
    return {
        "tissue": quantize_tissue(breast.tissue),
        "mass_labels": mass_labels,
        "cubes": cubes,
        "traced": np.array([lesion.traced for lesion in lesions], bool),
        "malignant": np.array([lesion.outcome is Outcome.MALIGNANT for lesion in lesions], bool),
        "viewed": viewed,
        "patches": patches.reshape(_VIEWS_SHAPE),
        "masks": np.array([mass.masks for mass in masses], bool).reshape(_VIEWS_SHAPE),
        "patient": np.array(case.patient),
        "source": np.array(case.source),
        "located": np.array(volume.id not in case.unlocated),
    }


def extract_example_cube(breast: NormalizedBreast, sphere: Sphere) -> NDArray[np.uint8]:
    """Return the quantized tissue in a cube of `EXAMPLE_CUBE_VOXELS` that is scaled to `sphere`."""
    cube = make_cube_grid(sphere, margin_voxels=_CUBE_MARGIN_VOXELS)
    return quantize_tissue(sample_cube(cube, breast))


def quantize_tissue(tissue: Floats) -> NDArray[np.uint8]:
    """Map values on the tissue scale to 0–255."""
    return np.rint((tissue - TISSUE_RANGE[0]) / _QUANTIZATION_STEP).astype(np.uint8)


def dequantize_tissue(levels: NDArray) -> Floats:
    """Map `levels`, from 0 to 255, back to the tissue scale."""
    return levels.astype(np.float32) * _QUANTIZATION_STEP + TISSUE_RANGE[0]
