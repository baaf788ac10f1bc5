"""The detector's training set, and the random choices that both of its networks share."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.random import Generator

from breastcad.core.cases import Outcome
from breastcad.core.geometry import Floats
from breastcad.mammography.training.lesion_insertion import LesionDonor, insert_donor
from breastcad.mammography.training.training_images import LesionLabel, TrainingImage

_INSERTED_GRADE_WEIGHT = 0.4  # Shrinking a lesion changes the look that its grade depends on.
_LONG_AXIS_RATIO = 1.15  # A typical mass's long axis over the diameter of a disk of its area.


class DetectorTrainingSet:
    """Labeled `images`, and `donors` of lesions to insert into the normal ones."""

    def __init__(self, images: Sequence[TrainingImage], donors: Sequence[LesionDonor]) -> None:
        self.images = images
        self.normal_images = [image for image in images if image.is_normal]
        self.donors = list(donors) if self.normal_images else []

    @cached_property
    def _cumulative_weights(self) -> Floats:
        return np.cumsum([image.weight for image in self.images])

    def sample_image_index(self, rng: Generator) -> int:
        """Return the index of a random image, in proportion to its weight."""
        return sample_index(self._cumulative_weights, rng)

    def sample_normal_image(self, rng: Generator) -> TrainingImage:
        """Return a random normal image."""
        return self.normal_images[rng.integers(len(self.normal_images))]

    def insert_lesion(
        self, pixels: Floats, center: Floats, spacing_mm: float, rng: Generator
    ) -> LesionLabel | None:
        """Insert a random donor into `pixels` at `center`; return its label, or None on failure."""
        donor = self.donors[rng.integers(len(self.donors))]
        scale = donor.sample_screening_scale(rng)
        if insert_donor(pixels, center, spacing_mm, donor, scale, rng) is None:
            return None
        diameter_mm = scale * donor.diameter_mm
        return LesionLabel(
            center=center,
            covariance=np.eye(2) * (diameter_mm / spacing_mm / 4) ** 2,
            diameter_mm=_LONG_AXIS_RATIO * diameter_mm,
            is_mass=True,
            may_be_cancer=donor.outcome is Outcome.MALIGNANT,
            grade_weight=_INSERTED_GRADE_WEIGHT,
        )

    def insert_normal_tissue(
        self, pixels: Floats, center: Floats, spacing_mm: float, rng: Generator
    ) -> None:
        """Insert another image's normal tissue, in the shape of a random donor, at `center`."""
        donor, other = self.donors[rng.integers(len(self.donors))], self.sample_normal_image(rng)
        scale = donor.sample_screening_scale(rng)
        crop, point = other.crop_fine(other.sample_tissue_point(rng), scale * donor.diameter_mm + 8)
        fine_spacing_mm = other.image.spacing_mm / float(other.to_fine.steps.mean())
        tissue = donor.with_normal_tissue(crop, point, fine_spacing_mm / scale)
        insert_donor(pixels, center, spacing_mm, tissue, scale, rng)


def sample_index(cumulative_weights: Floats, rng: Generator) -> int:
    """Return a random index, in proportion to the differences of `cumulative_weights`."""
    return int(np.searchsorted(cumulative_weights, rng.random() * cumulative_weights[-1]))
