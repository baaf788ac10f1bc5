"""Training of Caballo's U-Net and hybrid network on mammograms."""

from collections.abc import Sequence

from breastcad.characterization.characterizer import Characterizer
from breastcad.characterization.training import (
    evaluate_characterizer,
    train_characterizer,
    tune_characterizer,
)
from breastcad.core.cases import LabeledCase
from breastcad.core.errors import TrainingError
from breastcad.core.images import Mammogram
from breastcad.evaluation.figures import Figure
from breastcad.mammography.detection.learned import LearnedDetector
from breastcad.mammography.mass_characterization import ADAPTIVE_SAMPLING, FIXED_SAMPLING
from breastcad.mammography.training.donor_cases import build_donor_cases
from breastcad.mammography.training.lesion_insertion import LesionDonor
from breastcad.mammography.training.mass_patches import add_embeddings, extract_mass_patches
from breastcad.mammography.view_candidates import Detector
from breastcad.training.augmentation import augment_rendering
from breastcad.training.run import TrainingRun

type Cases = Sequence[LabeledCase[Mammogram]]

_UNET_STRIDE = 2  # A mass spans half its patch, so it keeps 30 pixels, at a quarter of the cost.


def train_mass_characterizer(
    training: Cases,
    validation: Cases,
    detector: Detector,
    run: TrainingRun,
    donors: Sequence[LesionDonor] = (),
) -> Characterizer:
    """Train on the masses of `training` and on `donors`; `validation` must have masses too.

    A learned `detector`'s classifier is the hybrid network's image branch.
    """
    sampling = ADAPTIVE_SAMPLING if isinstance(detector, LearnedDetector) else FIXED_SAMPLING
    cases = [*training, *build_donor_cases(donors, training, run)]
    masses, held_out = extract_mass_patches(cases, sampling, run), extract_mass_patches(validation)
    if masses is None or held_out is None:
        raise TrainingError("training and validation each need located masses, benign ones too")
    if isinstance(detector, LearnedDetector):
        masses = add_embeddings(masses, cases, detector, run)
    return train_characterizer(
        masses,
        held_out,
        run,
        backbone=None,
        rendering=augment_rendering,
        patch_sampling=sampling,
        unet_stride=1 if run.recipe.as_published else _UNET_STRIDE,
    )


def tune_mass_characterizer(
    start: Characterizer, cases: Cases, detector: Detector, run: TrainingRun
) -> Characterizer:
    """Return `start` fine-tuned on the masses of `cases`, or unchanged if they have none."""
    masses = extract_mass_patches(cases, start.spec.patch_sampling or FIXED_SAMPLING, run)
    if masses is None:
        return start
    if start.spec.embedding_width and isinstance(detector, LearnedDetector):
        masses = add_embeddings(masses, cases, detector, run)
    return tune_characterizer(start, masses, run, rendering=augment_rendering)


def measure_outlines(characterizer: Characterizer, cases: Cases) -> list[Figure]:
    """Return the Dice of the U-Net on the traced masses of `cases`, if they have any."""
    masses = extract_mass_patches(cases, characterizer.spec.patch_sampling or FIXED_SAMPLING)
    if masses is None or not masses.traced.any():
        return []
    dice = evaluate_characterizer(characterizer, masses)["dice"]
    data = f"{masses.traced.sum()} traced masses"
    return [Figure(measure="Outline, given the center and size: Dice", data=data, value=dice)]
