"""The masses that a characterizer is trained on, and their augmentation."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Self

import cv2
import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from breastcad.characterization.characterizer import PATCH_PIXELS
from breastcad.core.geometry import Floats, Mask
from breastcad.core.planar import make_patch_transform, warp_image
from breastcad.training.augmentation import sample_pose

Rendering = Callable[[Floats, Floats, Generator], Floats]
"""An intensity augmentation, called with a patch, its tissue mask and a random generator."""

_PATCH_SHAPE = (PATCH_PIXELS, PATCH_PIXELS)
_PATCH_CENTER = np.full(2, (PATCH_PIXELS - 1) / 2)


@dataclass(frozen=True, eq=False)
class MassExamples:
    """`patches` and `masks` are (masses, views, 128, 128). Other fields have one row per mass.

    `embeddings`, (masses, views, width), replace the patches as the image branch's input.
    """

    patches: Floats
    masks: Mask
    malignant: Mask
    patients: NDArray[np.str_]
    sources: NDArray[np.str_]
    traced: Mask
    embeddings: Floats | None = None

    def select_rows(self, rows: NDArray) -> Self:
        """Return the masses that `rows`, an index array or a boolean mask, selects."""
        columns = (getattr(self, field.name) for field in fields(self))
        return type(self)(*(column[rows] for column in columns if column is not None))


def oversample_malignant(masses: MassExamples, rng: Generator) -> MassExamples:
    """Append one distorted copy of each malignant mass, as in Caballo's class balancing.

    Each view of a copy is rotated by 5–35°, flipped and sheared by 10–30%, with edge replication.
    """
    rows = np.arange(len(masses.malignant))
    extended = masses.select_rows(np.append(rows, rows[masses.malignant]))
    patches, masks = extended.patches.astype(np.float32), extended.masks.astype(np.float32)
    for copy_index, view in np.ndindex(masses.malignant.sum(), patches.shape[1]):
        degrees, shear = rng.uniform([5, 0.1], [35, 0.3]) * rng.choice([-1, 1], 2)
        rotation = cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]
        linear = rotation @ np.diag(rng.permutation([-1, 1])) @ [[1, shear], [0, 1]]
        matrix = make_patch_transform(_PATCH_CENTER, linear, PATCH_PIXELS).matrix[:2]
        for images in (patches, masks):
            image = images[len(rows) + copy_index, view]
            image[:] = cv2.warpAffine(image, matrix, _PATCH_SHAPE, borderMode=cv2.BORDER_REPLICATE)
    return replace(extended, patches=patches, masks=masks >= 0.5)


def augment_batch(
    patches: Floats, masks: Mask, rendering: Rendering | None, rng: Generator
) -> tuple[Tensor, Tensor]:
    """Return `patches` and `masks` as CPU tensors, in random poses and renderings.

    With no `rendering`, nothing is augmented.
    """
    if rendering is None:
        return torch.tensor(patches).float(), torch.tensor(masks).float()
    augmented_patches, augmented_masks = np.empty((2, *patches.shape), np.float32)
    for index in np.ndindex(patches.shape[:-2]):
        center = _PATCH_CENTER + rng.normal(0, 0.04 * np.sqrt(masks[index].sum()), 2)
        to_patch = make_patch_transform(center, sample_pose(rng, zoom=1.2), PATCH_PIXELS)
        patch = warp_image(patches[index], to_patch, _PATCH_SHAPE, mirror=True)
        augmented_patches[index] = rendering(patch, (patch > 0).astype(np.float32), rng)
        augmented_masks[index] = warp_image(masks[index].astype(np.float32), to_patch, _PATCH_SHAPE)
    return torch.from_numpy(augmented_patches), torch.from_numpy(augmented_masks)
