"""Segmentation and classification of the candidate masses of one mammogram."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from breastcad.characterization.characterizer import (
    PATCH_PIXELS,
    Characterizer,
    PatchSampling,
    find_central_mask,
    select_central_mask,
)
from breastcad.core.geometry import Affine, Floats, Mask
from breastcad.core.images import Mammogram
from breastcad.core.planar import make_patch_transform, trace_outline, warp_image
from breastcad.mammography.detection.candidate import MassCandidate
from breastcad.mammography.tissue_window import apply_tissue_window
from breastcad.networks.compute import autocast

FIXED_SAMPLING = PatchSampling(
    spacings_mm=(0.35, 0.56, 0.875), source_spacing_mm=0.4, mass_fraction=0.7, tissue_window=False
)
"""One scale for all but large masses: the `paper` preset's, and that of exported descriptors."""

ADAPTIVE_SAMPLING = PatchSampling(
    spacings_mm=(0.2, 0.26, 0.34, 0.44, 0.57, 0.74, 0.97, 1.26),
    source_spacing_mm=0.2,
    mass_fraction=0.5,
    tissue_window=True,
)
"""Fine pixels for small masses, and a scale at which the U-Net sees the whole of a large one."""

_MAX_MASS_FRACTION = 0.7  # A mass wider than this fraction of its patch is sampled again, coarser.
_PATCH_SHAPE = (PATCH_PIXELS, PATCH_PIXELS)


@dataclass(frozen=True, eq=False)
class CharacterizedMass:
    """The U-Net's and the hybrid network's output for one candidate.

    Attributes:
        outline: A polygon in the canonical image, or None if nothing was segmented.
    """

    outline: Floats | None
    area_mm2: float | None
    malignancy: float


class PatchExtractor:
    """Samples patches of one image. A scale is an index into `sampling.spacings_mm`."""

    def __init__(self, image: Mammogram, sampling: PatchSampling) -> None:
        self.image = apply_tissue_window(image) if sampling.tissue_window else image
        self.sampling = sampling

    @cached_property
    def _fine_image(self) -> Mammogram:
        return self.image.resample(self.sampling.source_spacing_mm)

    def list_scales(self, diameter_mm: float) -> range:
        """Return the finest scale that suits a mass of `diameter_mm`, then the coarser ones."""
        spacings_mm = self.sampling.spacings_mm
        min_spacing_mm = diameter_mm / self.sampling.mass_fraction / PATCH_PIXELS
        return range(int(np.searchsorted(spacings_mm[:-1], min_spacing_mm)), len(spacings_mm))

    def get_transform(self, center: Floats, scale: int) -> Affine:
        """Return the map to the image from the patch at `center`."""
        step = self.sampling.spacings_mm[scale] / self.image.spacing_mm
        return make_patch_transform(center, np.eye(2) * step, PATCH_PIXELS)

    def extract_patch(self, center: Floats, scale: int) -> Floats:
        """Return the patch at `center`, from 0 to 1."""
        is_fine = self.sampling.spacings_mm[scale] < self.image.spacing_mm
        source = self._fine_image if is_fine else self.image
        to_source = self.get_transform(center, scale).then(self.image.get_transform_to(source))
        return warp_image(source.pixels, to_source, _PATCH_SHAPE).clip(0, 1)


def exceeds_patch(mask: Mask) -> bool:
    """Return whether the non-empty `mask` spans so much of its patch that it may be truncated."""
    return bool(np.ptp(np.argwhere(mask), axis=0).max() > _MAX_MASS_FRACTION * PATCH_PIXELS)


def characterize_masses(
    image: Mammogram, candidates: Sequence[MassCandidate], model: Characterizer
) -> list[CharacterizedMass]:
    """Segment and classify `candidates`, each at the first scale whose patch contains it."""
    if not candidates:
        return []
    extractor = PatchExtractor(image, model.spec.patch_sampling or FIXED_SAMPLING)
    scales = [extractor.list_scales(candidate.diameter_mm or 0) for candidate in candidates]
    patches = np.empty((len(candidates), *_PATCH_SHAPE), np.float32)
    probabilities = np.empty_like(patches)
    pending = list(range(len(candidates)))
    while pending:
        for index in pending:
            patches[index] = extractor.extract_patch(candidates[index].center, scales[index][0])
        with autocast():
            probabilities[pending] = model.segment_patches(patches[pending])
        pending = [
            index
            for index in pending
            if scales[index][1:] and exceeds_patch(select_central_mask(probabilities[index]))
        ]
        for index in pending:
            scales[index] = scales[index][1:]

    masks = np.array([select_central_mask(probability) for probability in probabilities])
    embeddings = (
        np.array([[c.embedding] for c in candidates]) if model.spec.embedding_width else None
    )
    malignancies = model.predict_malignancy(patches[:, None], masks[:, None], embeddings).tolist()
    return [
        _measure_mass(
            image,
            extractor.get_transform(candidate.center, scales[index][0]),
            find_central_mask(probabilities[index]),
            malignancies[index],
        )
        for index, candidate in enumerate(candidates)
    ]


def _measure_mass(
    image: Mammogram, to_image: Affine, mask: Mask | None, malignancy: float
) -> CharacterizedMass:
    if mask is None:
        return CharacterizedMass(outline=None, area_mm2=None, malignancy=malignancy)
    return CharacterizedMass(
        outline=np.clip(to_image(trace_outline(mask)), 0, np.subtract(image.pixels.shape, 1)),
        area_mm2=float(mask.sum() * np.prod(to_image.steps * image.spacing_mm)),
        malignancy=malignancy,
    )
