"""The cohort that a site trains on, and the evidence and provenance that its bundle may state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from breastcad.bundle.model_bundle import Bundle
from breastcad.bundle.model_card import list_pretrained_credits
from breastcad.bundle.provenance import Evidence, Modality, Provenance
from breastcad.bundle.registry import TrainedAlgorithm
from breastcad.characterization.training import has_both_outcomes
from breastcad.core.cases import Outcome
from breastcad.core.errors import TrainingError
from breastcad.evaluation.curves import estimate_auc
from breastcad.evaluation.estimates import Interval
from breastcad.evaluation.figures import Figure
from breastcad.evaluation.image_index import TrainingImageIndex
from breastcad.evaluation.risk_fitting import fit_risk_calibration
from breastcad.mammography.case_score import find_bilateral_pairs
from breastcad.training.run import TrainingRun
from breastcad_node.research.exam_summary import ExamSummary
from breastcad_node.research.patient_split import count_minority_class
from breastcad_node.research.training_mode import TrainingMode

_MIN_PAIRED_PATIENTS = 4
_MODALITY_NAMES = {Modality.MAMMOGRAPHY: "mammography", Modality.CT: "breast CT"}
_TRAINING_HISTORIES = {
    TrainingMode.SCRATCH: "were trained on {patients}",
    TrainingMode.FINE_TUNE: "were fine-tuned on {patients}",
    TrainingMode.RECALIBRATE: "were trained on other data",
}


@dataclass(frozen=True, eq=False)
class Cohort:
    """The exams of one modality. `unscored` validation exams have no exam score."""

    modality: Modality
    mode: TrainingMode
    training: Sequence[ExamSummary]
    validation: Sequence[ExamSummary]
    unscored: Sequence[ExamSummary] = ()

    @property
    def simulated(self) -> bool:
        """Whether any validation exam is simulated."""
        return any(summary.exam.simulated for summary in self.validation)

    @property
    def validation_labels(self) -> list[bool]:
        """Whether each validation exam is malignant."""
        return [summary.outcome is Outcome.MALIGNANT for summary in self.validation]

    @property
    def validation_patients(self) -> list[str]:
        """The patient of each validation exam."""
        return [summary.patient for summary in self.validation]

    def __str__(self) -> str:
        noun = "simulated patients" if self.simulated else "patients"
        return " ".join(
            f"For {name}, {_count_patients(exams)} {noun}: "
            f"{len(_select_cancers(exams))} exams with cancer, and "
            f"{sum(summary.lesion_count for summary in exams)} outlines or marks."
            for name, exams in (("training", self.training), ("validation", self.validation))
            if exams
        )


def check_cohort_labels(cohort: Cohort) -> None:
    """Raise `TrainingError` now if a late stage of mammography training would lack its labels."""
    if cohort.modality is not Modality.MAMMOGRAPHY:
        return
    training, validation = (
        [summary.load_case() for summary in exams] for exams in (cohort.training, cohort.validation)
    )
    if not any(len(case.unlocated) < len(case.images) for case in validation):
        raise TrainingError(
            "thresholds need validation images that are normal or have every lesion located, and "
            "there are none; add normal exams, or a side column"
        )
    if cohort.mode is not TrainingMode.SCRATCH:
        return
    for name, cases in (("training", training), ("validation", validation)):
        masses = (lesion for case in cases for lesion in case.lesions if lesion.is_mass)
        outcomes = [mass.outcome for mass in masses if mass.outcome]
        is_malignant = np.array([outcome is Outcome.MALIGNANT for outcome in outcomes], dtype=bool)
        if not has_both_outcomes(is_malignant):
            raise TrainingError(
                f"--mode scratch needs more marked masses of each outcome: {name} has "
                f"{(~is_malignant).sum()} benign and {is_malignant.sum()} malignant"
            )
    paired = [case.outcome for case in validation if find_bilateral_pairs(case.images)]
    if count_minority_class(paired) < _MIN_PAIRED_PATIENTS:
        raise TrainingError(
            f"--mode scratch needs both breasts of {_MIN_PAIRED_PATIENTS} validation patients with "
            f"cancer and as many without, but {len(paired)} have both, "
            f"{paired.count(Outcome.MALIGNANT)} with cancer"
        )


def format_evidence(cohort: Cohort, exam_scores: Sequence[float]) -> str:
    """Return the evidence that every report states: the AUC, its limits and the patient counts.

    `exam_scores` holds the new models' score of each validation exam.
    """
    name, auc = _MODALITY_NAMES[cohort.modality], _estimate_exam_auc(cohort, exam_scores)
    noun = "simulated patients" if cohort.simulated else "of the site's patients"
    history = _TRAINING_HISTORIES[cohort.mode].format(
        patients=f"{_count_patients(cohort.training)} {noun}"
    )
    sentences = [
        f"The {name} models {history}.",
        f"On a validation set of {_count_patients(cohort.validation)} {noun}, "
        f"{_count_patients(_select_cancers(cohort.validation))} with cancer, the exam score had an "
        f"AUC of {auc.value:.2f} (95% limits {auc.low:.2f} to {auc.high:.2f}).",
        "That set also fitted the scores and thresholds, so new patients may fare worse.",
    ]
    if auc.low <= 0.5:
        sentences.append("The models have not been shown to do better than chance.")
    if cohort.simulated:
        sentences.append(f"They have not been validated on patients' {name}.")
    return " ".join(sentences)


def build_provenance(
    cohort: Cohort,
    models: TrainedAlgorithm,
    start: Bundle,
    run: TrainingRun,
    figures: Sequence[Figure],
    exam_scores: Sequence[float],
) -> Provenance:
    """Return the manifest's record of the `models` that `run` made from `cohort`.

    Args:
        start: The bundle that training started from.
        figures: The figures that training measured. Those that are not finite are dropped.
        exam_scores: The new models' score of each validation exam.
    """
    previous = start.manifest.provenance[cohort.modality]
    image_index = previous.seen
    data = [f"Started from `{start.label}`, whose data follow.", *previous.data]
    if cohort.mode is TrainingMode.SCRATCH:
        image_index = TrainingImageIndex()
        data = list_pretrained_credits(models, run.recipe)
    exam_auc = Figure.from_interval(
        "AUC, malignant against the rest, by the exam score",
        f"{len(exam_scores)} {'simulated ' if cohort.simulated else ''}validation exams",
        _estimate_exam_auc(cohort, exam_scores),
    )
    return Provenance(
        evidence=Evidence.SIMULATED if cohort.simulated else Evidence.MEASURED,
        recipe=cohort.mode if cohort.mode is TrainingMode.RECALIBRATE else run.recipe.name,
        seed=run.seed,
        data=(f"The site's export. {cohort}", *data),
        figures=(exam_auc, *filter(_is_finite, figures)),
        risk=fit_risk_calibration(
            exam_scores,
            cohort.validation_labels,
            patients=cohort.validation_patients,
            simulated=cohort.simulated,
        ),
        seen=image_index.add_hashes(
            _list_hashes(cohort.training), _list_hashes([*cohort.validation, *cohort.unscored])
        ),
    )


def _estimate_exam_auc(cohort: Cohort, exam_scores: Sequence[float]) -> Interval:
    return estimate_auc(exam_scores, cohort.validation_labels, cohort.validation_patients)


def _is_finite(figure: Figure) -> bool:
    return all(map(math.isfinite, (figure.value, *(figure.limits or ()))))


def _list_hashes(exams: Sequence[ExamSummary]) -> list[str]:
    return [image_hash for summary in exams for image_hash in summary.image_hashes]


def _select_cancers(exams: Sequence[ExamSummary]) -> list[ExamSummary]:
    return [summary for summary in exams if summary.outcome is Outcome.MALIGNANT]


def _count_patients(exams: Sequence[ExamSummary]) -> int:
    return len({summary.patient for summary in exams})
