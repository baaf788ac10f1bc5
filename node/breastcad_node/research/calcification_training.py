"""The calcification stage of a site's training, as far as the site's marks allow."""

from collections.abc import Callable

from breastcad.bundle.model_bundle import Bundle
from breastcad.bundle.provenance import Evidence, Provenance
from breastcad.bundle.registry import CALCIFICATIONS
from breastcad.calcifications.pipeline import CalcificationModels
from breastcad.calcifications.training.calibration import MIN_NEGATIVE_IMAGE_COUNT
from breastcad.calcifications.training.labeled_images import Label, convert_cases
from breastcad.calcifications.training.model_training import (
    CalcificationData,
    recalibrate_calcifications,
    train_calcifications,
)
from breastcad.evaluation.image_index import TrainingImageIndex
from breastcad.training.run import TrainingRun
from breastcad_node.research.cohort import Cohort
from breastcad_node.research.training_mode import TrainingMode

# The training patients with marked malignant clusters, and with benign ones, that a mode needs.
_MIN_PATIENT_COUNTS = {TrainingMode.SCRATCH: (20, 20), TrainingMode.FINE_TUNE: (5, 0)}


def train_site_calcifications(
    cohort: Cohort, start: Bundle, run: TrainingRun, log: Callable[[object], None]
) -> tuple[CalcificationModels, Provenance] | None:
    """Return the calcification search that the mammography `cohort` can train, or else None.

    With too few marked clusters for the cohort's mode, the next lighter mode applies. None means
    that the search of `start`, if it has one, stays as it is. `log` receives which happened.
    """
    training, validation = (
        [summary.load_case() for summary in exams] for exams in (cohort.training, cohort.validation)
    )
    images = convert_cases(training)
    malignant_count, benign_count = (
        len({image.patient for image in images if image.label is label})
        for label in (Label.MALIGNANT_CLUSTER, Label.BENIGN_CLUSTER)
    )
    initial_models = start.calcifications
    noun = "simulated patients" if cohort.simulated else "of the site's patients"

    def can_train(mode: TrainingMode) -> bool:
        min_malignant, min_benign = _MIN_PATIENT_COUNTS[mode]
        has_negatives = any(image.label is Label.NEGATIVE for image in images)
        return has_negatives and malignant_count >= min_malignant and benign_count >= min_benign

    is_scratch = cohort.mode is TrainingMode.SCRATCH and can_train(TrainingMode.SCRATCH)
    if is_scratch or (initial_models and can_train(TrainingMode.FINE_TUNE)):
        evidence = (
            f"The calcification models were {'trained' if is_scratch else 'fine-tuned'} on "
            f"{len({image.patient for image in images})} {noun}, {malignant_count} with a "
            "malignant cluster."
        )
        recipe_name = run.recipe.name
        models, figures = train_calcifications(
            CalcificationData(training),
            CalcificationData(validation),
            run,
            evidence=evidence,
            start=None if is_scratch else initial_models,
        )
    else:
        cases = [*training, *validation]
        negative_count = sum(image.label is Label.NEGATIVE for image in convert_cases(cases))
        if not initial_models or negative_count < MIN_NEGATIVE_IMAGE_COUNT:
            log(
                f"calcifications: {'unchanged' if initial_models else 'not trained'}. Images with "
                f"fine pixels show {malignant_count} training patients' malignant clusters, and "
                f"{negative_count} have no cluster."
            )
            return None
        evidence = (
            "The calcification models were trained on other data. Their thresholds were set on "
            f"{negative_count} images without clusters from {len(cases)} {noun}."
        )
        recipe_name = TrainingMode.RECALIBRATE
        models, figures = recalibrate_calcifications(initial_models, cases, run, evidence=evidence)
    log(evidence)
    data = [f"The site's export. {cohort}"]
    if not is_scratch:
        previous = start.manifest.provenance[CALCIFICATIONS]
        data += [f"Started from `{start.label}`, whose data follow.", *previous.data]
    return models, Provenance(
        evidence=Evidence.SIMULATED if cohort.simulated else Evidence.MEASURED,
        recipe=recipe_name,
        seed=run.seed,
        data=tuple(data),
        figures=tuple(figures),
        seen=TrainingImageIndex(),  # The mammography entry lists the same images.
    )
