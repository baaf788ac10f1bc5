"""Training of all mammography models, in dependency order."""

from collections.abc import Sequence

from breastcad.characterization.characterizer import Characterizer
from breastcad.core.cases import LabeledCase, Outcome
from breastcad.core.grouping import group_by_key
from breastcad.core.images import Mammogram
from breastcad.evaluation.figures import Figure
from breastcad.mammography.case_score import find_bilateral_pairs
from breastcad.mammography.detection.learned import LearnedDetector
from breastcad.mammography.pipeline import MammographyModels
from breastcad.mammography.training.candidate_cache import detect_case_candidates
from breastcad.mammography.training.case_score_training import TrainedCaseScorer, train_case_scorer
from breastcad.mammography.training.characterizer_training import (
    measure_outlines,
    train_mass_characterizer,
    tune_mass_characterizer,
)
from breastcad.mammography.training.learned_detector import (
    convert_to_standard_detector,
    train_learned_detector,
)
from breastcad.mammography.training.lesion_insertion import LesionDonor
from breastcad.mammography.training.score_calibration import (
    TrainedStages,
    fit_scores,
)
from breastcad.mammography.training.topographic_detector import train_topographic_detector
from breastcad.mammography.training.training_images import has_located_masses
from breastcad.mammography.view_candidates import Detector
from breastcad.training.run import TrainingRun

type Cases = Sequence[LabeledCase[Mammogram]]

_MIN_PAIRS_PER_CLASS = 20  # Fewer are too few to replace a model, or to train without validation.


def train_mammography(
    training: Cases,
    validation: Cases,
    run: TrainingRun,
    *,
    evidence: str,
    start: MammographyModels | None = None,
    initial_detector: Detector | None = None,
    donors: Sequence[LesionDonor] = (),
) -> tuple[MammographyModels, list[Figure]]:
    """Train the networks on `training`, and set weights and thresholds on `validation`.

    `evidence` is the statement that every report will carry. With `start`, its networks are fine-
    tuned, and those for which the cases have too few labels are kept. Without it, the networks are
    new, but the detector starts from the weights of `initial_detector` if that is given. `donors`
    are lesions to insert into normal training images. Returns the models and their validation
    figures.
    """
    detector_run = run.for_stage("detector")
    detector: Detector
    if initial_detector:
        converted = convert_to_standard_detector(initial_detector)
        detector = train_learned_detector(training, detector_run, converted, donors)
    else:
        detector = _train_detector(training, detector_run, start, donors)
    masses_run = run.for_stage("masses")
    characterizer = (
        tune_mass_characterizer(start.characterizer, training, detector, masses_run)
        if start
        else train_mass_characterizer(training, validation, detector, masses_run, donors)
    )
    texture = _train_bilateral_scorer(
        training, validation, detector, characterizer, run.for_stage("case-score"), start
    )
    models, figures = fit_scores(
        TrainedStages(detector, characterizer, texture),
        detect_case_candidates(validation, detector, characterizer, run),
        evidence=evidence,
        prior=start.spec if start else None,
    )
    return models, [*figures, *measure_outlines(characterizer, validation)]


def recalibrate_mammography(
    models: MammographyModels, cases: Cases, run: TrainingRun, *, evidence: str
) -> tuple[MammographyModels, list[Figure]]:
    """Return the networks of `models` with weights and thresholds refitted on `cases`."""
    stages = TrainedStages(
        models.detector, models.characterizer, TrainedCaseScorer(models.case_scorer)
    )
    candidates = detect_case_candidates(cases, models.detector, models.characterizer, run)
    return fit_scores(stages, candidates, evidence=evidence, prior=models.spec)


def _train_detector(
    cases: Cases, run: TrainingRun, start: MammographyModels | None, donors: Sequence[LesionDonor]
) -> Detector:
    if start is None:
        if run.recipe.as_published:
            return train_topographic_detector(cases, run)
        return train_learned_detector(cases, run, donors=donors)
    if isinstance(start.detector, LearnedDetector) and has_located_masses(cases):
        return train_learned_detector(cases, run, start.detector, donors)
    return start.detector


def _train_bilateral_scorer(
    training: Cases,
    validation: Cases,
    detector: Detector,
    characterizer: Characterizer,
    run: TrainingRun,
    start: MammographyModels | None,
) -> TrainedCaseScorer:
    """Train on `training`, and on `validation` too under cross-validation if pairs are scarce."""
    cases = _select_bilateral_cases(training)
    if _count_minority_class(cases) < _MIN_PAIRS_PER_CLASS:
        cases = _select_bilateral_cases([*training, *validation])
    if start and _count_minority_class(cases) < _MIN_PAIRS_PER_CLASS:
        return TrainedCaseScorer(start.case_scorer)
    if not isinstance(detector, LearnedDetector):
        return train_case_scorer(cases, run)
    detections = detect_case_candidates(cases, detector, characterizer, run)
    candidates_by_patient = {item.case.patient: item.candidates for item in detections}
    return train_case_scorer(cases, run, candidates_by_patient=candidates_by_patient)


def _select_bilateral_cases(cases: Cases) -> Cases:
    """Return the paired cases of the one source whose four-view exams are best balanced.

    Mixing sources would teach the networks to recognize the source instead of the cancer.
    """

    def rank_source(source_cases: Cases) -> tuple[int, int]:
        four_view = [case for case in source_cases if len(find_bilateral_pairs(case.images)) == 2]
        return _count_minority_class(four_view), _count_minority_class(source_cases)

    by_source = group_by_key(
        (case.source, case)
        for case in cases
        if find_bilateral_pairs(case.images) and not case.calcifications_only
    )
    return max(by_source.values(), key=rank_source, default=[])


def _count_minority_class(cases: Cases) -> int:
    cancer_count = sum(case.outcome is Outcome.MALIGNANT for case in cases)
    return min(cancer_count, len(cases) - cancer_count)
