"""Labeled cases in which lesion crops lie in normal breasts.

A tight crop's size reveals its outline, so a segmenter must not be trained on the crop alone.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from breastcad.core.cases import LabeledCase, Lesion, Outcome
from breastcad.core.errors import UnusableImageError
from breastcad.core.images import Mammogram
from breastcad.datasets import cmmd
from breastcad.mammography.canonical import canonical_mammogram, to_canonical_region
from breastcad.mammography.tissue_window import apply_tissue_window
from breastcad.mammography.training.lesion_insertion import LesionDonor, insert_donor
from breastcad.training.run import TrainingRun

_HOST_CHOICES = 8


def build_donor_cases(
    donors: Sequence[LesionDonor], cases: Sequence[LabeledCase[Mammogram]], run: TrainingRun
) -> list[LabeledCase[Mammogram]]:
    """Insert each of `donors`, at its own size, into a normal image of `cases`."""
    hosts = [image for case in cases if case.outcome is Outcome.NORMAL for image in case.images]

    def build_case(index: int) -> LabeledCase[Mammogram] | None:
        donor, rng = donors[index], np.random.default_rng([run.seed, index])
        # Coarse pixels would leave the lesion as the only sharp structure in its patch.
        choices = (hosts[row] for row in rng.integers(len(hosts), size=_HOST_CHOICES))
        host = min(choices, key=lambda image: image.native_spacing_mm)
        fine = apply_tissue_window(host).resample(donor.spacing_mm)
        depth = cv2.distanceTransform(np.pad(fine.breast, 1).view(np.uint8), cv2.DIST_L2, 3)
        clearance = min(donor.diameter_mm / donor.spacing_mm, 0.8 * depth.max())
        center = rng.choice(np.argwhere(depth[1:-1, 1:-1] >= clearance)).astype(float)
        pixels = fine.pixels.clip(1 / 255, 1) * fine.breast
        mask = insert_donor(pixels, center, donor.spacing_mm, donor, 1, rng)
        if mask is None:
            return None
        try:
            image = canonical_mammogram(
                np.rint((0.1 * fine.breast + 0.9 * pixels) * 255).astype(np.uint8),
                id=f"{cmmd.SOURCE}-{index}",
                side=host.side,
                view=host.view,
                spacing_mm=(donor.spacing_mm, donor.spacing_mm),
            )
        except UnusableImageError:  # A thin breast, once cropped, is below the minimum field.
            return None
        region = to_canonical_region(image, mask > 0.5)
        lesions = (Lesion(image.id, region, donor.outcome),) if region else ()
        return LabeledCase(donor.patient, cmmd.SOURCE, donor.outcome, (image,), lesions)

    indices = range(len(donors) if hosts else 0)
    return [case for case in run.map_in_threads(build_case, indices, "Inserting lesions") if case]
