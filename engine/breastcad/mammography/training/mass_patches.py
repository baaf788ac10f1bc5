"""The patches that the mammography characterizer is trained and evaluated on."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
from numpy.random import Generator

from breastcad.characterization.characterizer import PATCH_PIXELS, PatchSampling
from breastcad.characterization.mass_examples import MassExamples
from breastcad.core.cases import LabeledCase, Lesion, Outcome
from breastcad.core.geometry import Floats, Mask
from breastcad.core.images import Mammogram
from breastcad.core.planar import warp_image
from breastcad.mammography.detection.learned import LearnedDetector
from breastcad.mammography.mass_characterization import (
    FIXED_SAMPLING,
    PatchExtractor,
    exceeds_patch,
)
from breastcad.training.run import TrainingRun

_DIAMETER_LOG_SD, _CENTER_SD_FRACTION = 0.22, 0.07  # Typical errors of the proposal network.
_EMBEDDING_BATCH_SIZE = 16

type Cases = Sequence[LabeledCase[Mammogram]]
type _ImageMasses = tuple[LabeledCase[Mammogram], Mammogram, list[Lesion]]


def find_sources_with_benign_cases(cases: Sequence[LabeledCase]) -> set[str]:
    """Return the sources with benign cases. Any other's appearance alone would predict cancer."""
    return {case.source for case in cases if case.outcome is Outcome.BENIGN}


def extract_mass_patches(
    cases: Cases, sampling: PatchSampling = FIXED_SAMPLING, run: TrainingRun | None = None
) -> MassExamples | None:
    """Return one patch for each mass of known outcome, or None if there is no such mass.

    For a training `run` that is not as published, each mass's center and diameter get errors like
    a detector's, so that a patch's position and scale do not reveal the outline.
    """
    items = _list_graded_masses(cases)

    def extract_rows(index: int) -> list[tuple]:
        case, image, masses = items[index]
        rng = None
        if run and not run.recipe.as_published:
            rng = np.random.default_rng([run.seed, index])
        extractor, rows = PatchExtractor(image, sampling), []
        for mass in masses:
            patch, mask = _extract_mass(extractor, mass, rng)
            is_malignant = mass.outcome is Outcome.MALIGNANT
            rows.append(([patch], [mask], is_malignant, case.patient, case.source, mass.traced))
        return rows

    indices = range(len(items))
    by_image = (
        run.map_in_threads(extract_rows, indices, "Extracting masses")
        if run
        else map(extract_rows, indices)
    )
    columns = zip(*chain.from_iterable(by_image), strict=True)
    return MassExamples(*map(np.array, columns)) if items else None


def add_embeddings(
    masses: MassExamples, cases: Cases, detector: LearnedDetector, run: TrainingRun
) -> MassExamples:
    """Return `masses`, which were extracted from `cases`, with the classifier's embeddings."""
    classifier = detector.candidate_classifier

    def sample_patches(item: _ImageMasses) -> Floats:
        centers = np.array([mass.region.center for mass in item[2]])
        return classifier.sample_patches(detector.preprocess(item[1]), centers)

    def compute_embeddings() -> dict[str, Floats]:
        by_image = run.map_in_threads(sample_patches, _list_graded_masses(cases), "Sampling masses")
        patches = np.concatenate(by_image)
        embeddings = [
            [classification.embedding]
            for start in run.track(
                range(0, len(patches), _EMBEDDING_BATCH_SIZE), "Embedding masses"
            )
            for classification in classifier.classify(
                patches[start : start + _EMBEDDING_BATCH_SIZE]
            )
        ]
        return {"embeddings": np.array(embeddings)}

    cached = run.load_or_compute("embeddings", compute_embeddings)
    return replace(masses, embeddings=cached["embeddings"])


def _list_graded_masses(cases: Cases) -> list[_ImageMasses]:
    graded_sources = find_sources_with_benign_cases(cases)
    return [
        (case, image, masses)
        for case in cases
        for image in case.images
        if case.source in graded_sources
        and (masses := [item for item in case.get_lesions(image) if item.is_mass and item.outcome])
    ]


def _extract_mass(
    extractor: PatchExtractor, mass: Lesion, rng: Generator | None
) -> tuple[Floats, Mask]:
    center, diameter = mass.region.center, float(max(mass.region.mask.shape))
    if rng:
        center = rng.normal(center, _CENTER_SD_FRACTION * min(mass.region.mask.shape))
        diameter *= rng.lognormal(0, _DIAMETER_LOG_SD)
    truth = mass.region.dense(extractor.image.pixels.shape).astype(np.float32)
    for scale in extractor.list_scales(diameter * extractor.image.spacing_mm):
        to_image = extractor.get_transform(center, scale)
        mask = warp_image(truth, to_image, (PATCH_PIXELS, PATCH_PIXELS)) > 0.5
        if not mask.any() or not exceeds_patch(mask):
            break
    return extractor.extract_patch(center, scale), mask
