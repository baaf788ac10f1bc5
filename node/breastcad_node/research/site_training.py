"""Training a bundle on a site's export. Algorithms that it cannot train are copied."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from breastcad.breast_ct.pipeline import CtModels
from breastcad.breast_ct.training.train_models import recalibrate_ct, train_ct
from breastcad.bundle.model_bundle import DEFAULT_BUNDLE_DIRECTORY, Bundle, save_bundle
from breastcad.bundle.model_card import write_model_card
from breastcad.bundle.provenance import Modality
from breastcad.bundle.registry import CALCIFICATIONS
from breastcad.core.algorithm import Algorithm
from breastcad.core.assessments import merge_assessments
from breastcad.core.batch_results import BatchFailure, ResultCache
from breastcad.core.cases import Outcome
from breastcad.core.errors import TrainingError
from breastcad.core.exam import Exam
from breastcad.core.grouping import group_by_key
from breastcad.core.images import Mammogram, Volume
from breastcad.datasets.collection_files import get_worst_outcome
from breastcad.evaluation.figures import Figure
from breastcad.evaluation.image_index import DataSplit
from breastcad.mammography.pipeline import MammographyModels
from breastcad.mammography.training.model_training import recalibrate_mammography, train_mammography
from breastcad.training.run import TrainingRun
from breastcad_node.research.batch import (
    BatchOptions,
    compute_source_digest,
    describe_files,
    run_resumable_batch,
)
from breastcad_node.research.calcification_training import train_site_calcifications
from breastcad_node.research.cohort import (
    Cohort,
    build_provenance,
    check_cohort_labels,
    format_evidence,
)
from breastcad_node.research.exam_record import ExamRecord
from breastcad_node.research.exam_summary import ExamSummary, LazyScanSequence, summarize_exam
from breastcad_node.research.export import Export
from breastcad_node.research.failures import ExamFailure
from breastcad_node.research.patient_manifest import (
    PatientManifest,
    find_patient_split,
    read_patient_manifest,
    write_patient_manifest,
)
from breastcad_node.research.patient_split import check_patient_count, split_patients
from breastcad_node.research.training_mode import TrainingMode

type Trainer = Callable[
    [Cohort, Bundle, TrainingRun], tuple[MammographyModels | CtModels, list[Figure]]
]


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """The options of one training run.

    Attributes:
        start: The directory of the starting bundle, or None for the default bundle.
        hold_out: The fraction of patients to exclude from training and validation.
        batch: Where the exams are read.
    """

    mode: TrainingMode
    start: Path | None = None
    hold_out: float = 0
    batch: BatchOptions = field(default_factory=BatchOptions)


def train_on_export(
    export: Export,
    output_directory: Path,
    plan: TrainingPlan,
    run: TrainingRun,
    log: Callable[[object], None],
) -> None:
    """Write a bundle and its model card to `output_directory`, and its patient manifest beside it.

    `log` receives the exclusions, the cohort sizes and the measured evidence.
    """
    if output_directory.resolve() in (
        DEFAULT_BUNDLE_DIRECTORY,
        plan.start and plan.start.resolve(),
    ):
        raise TrainingError(f"--out {output_directory} would overwrite the starting bundle")
    exams_by_modality = group_by_key((exam.modality, exam) for exam in export.exams)
    for exams in exams_by_modality.values():
        check_patient_count(_get_patient_outcomes(exams).values(), plan.mode)
    start = Bundle.load(plan.start or DEFAULT_BUNDLE_DIRECTORY)
    patient_manifest = dict(read_patient_manifest(plan.start))

    cohorts = []
    for modality, exams in exams_by_modality.items():
        summaries = _summarize_exams(exams, plan.batch, run.directory / "exams", log)
        previous_splits = _find_previous_splits(summaries, start, patient_manifest)
        if plan.mode is TrainingMode.SCRATCH:
            previous_splits = dict.fromkeys(previous_splits)
            patient_manifest = {
                key: split for key, split in patient_manifest.items() if key[0] is not modality
            }
        splits = split_patients(
            _get_patient_outcomes(summaries),
            previous_splits,
            mode=plan.mode,
            hold_out=plan.hold_out,
            seed=run.seed,
        )
        cohorts.append(_build_cohort(modality, plan.mode, summaries, splits))
        patient_manifest |= {(modality, patient): split for patient, split in splits.items()}
        log(f"{modality}: {cohorts[-1]} Held out or unused: {len(previous_splits) - len(splits)}.")

    algorithms, provenances = dict(start.algorithms), dict(start.manifest.provenance)
    for cohort in cohorts:
        stage = run.key_by_inputs(_list_cache_inputs(cohort, start)).for_stage(cohort.modality)
        models, figures = _TRAINERS[cohort.modality](cohort, start, stage)
        searches: list[Algorithm] = [models]
        if isinstance(models, MammographyModels):
            if trained := train_site_calcifications(
                cohort, start, stage.for_stage(CALCIFICATIONS), log
            ):
                algorithms[CALCIFICATIONS], provenances[CALCIFICATIONS] = trained
            if calcifications := trained[0] if trained else start.calcifications:
                calcifications.adopt_score_scale(models.spec)
                searches.append(calcifications)
        cohort, exam_scores = _score_validation_exams(cohort, searches, stage)
        evidence = format_evidence(cohort, exam_scores)
        models.spec = models.spec.model_copy(update={"evidence": evidence})
        provenance = build_provenance(cohort, models, start, run, figures, exam_scores)
        algorithms[cohort.modality], provenances[cohort.modality] = models, provenance
        log(evidence)
        if provenance.risk:
            log(provenance.risk.basis)

    manifest = save_bundle(
        output_directory, name=output_directory.name, algorithms=algorithms, provenance=provenances
    )
    write_model_card(output_directory, manifest)
    write_patient_manifest(output_directory, patient_manifest)


def _get_patient_outcomes(exams: Sequence[ExamRecord | ExamSummary]) -> dict[str, Outcome]:
    by_patient = group_by_key((exam.patient, exam.outcome) for exam in exams)
    return {patient: get_worst_outcome(outcomes) for patient, outcomes in by_patient.items()}


def _summarize_exams(
    exams: Sequence[ExamRecord],
    options: BatchOptions,
    directory: Path,
    log: Callable[[object], None],
) -> list[ExamSummary]:
    summaries, failures = [], []
    results = run_resumable_batch(
        summarize_exam,
        exams,
        options,
        "Reading the exams",
        result_cache=ResultCache(directory),
        get_key=lambda exam: repr((exam, describe_files(exam.paths))),
    )
    for exam, result in zip(exams, results, strict=True):
        if isinstance(result, BatchFailure):
            failures.append(ExamFailure.from_exam(exam, result.reason))
        else:
            summaries.append(result)
    for message in (*failures, *(problem for summary in summaries for problem in summary.problems)):
        log(message)
    return summaries


def _find_previous_splits(
    summaries: Sequence[ExamSummary], start: Bundle, patient_manifest: PatientManifest
) -> dict[str, DataSplit | None]:
    hashes_by_patient = group_by_key(
        ((summary.exam.modality, summary.patient), image_hash)
        for summary in summaries
        for image_hash in summary.image_hashes
    )
    return {
        patient: find_patient_split(start, patient_manifest, modality, patient, hashes)
        for (modality, patient), hashes in hashes_by_patient.items()
    }


def _build_cohort(
    modality: Modality,
    mode: TrainingMode,
    summaries: Sequence[ExamSummary],
    splits: Mapping[str, DataSplit],
) -> Cohort:
    if modality is Modality.MAMMOGRAPHY:
        # Its folds are formed from cases, so each patient contributes one: the worst and latest.
        ranked = sorted(
            summaries,
            key=lambda summary: (
                summary.patient,
                list(Outcome).index(summary.outcome),
                summary.exam.date,
            ),
        )
        summaries = list({summary.patient: summary for summary in ranked}.values())
    training, validation = (
        [summary for summary in summaries if splits.get(summary.patient) is split]
        for split in DataSplit
    )
    if mode is not TrainingMode.RECALIBRATE and not any(exam.lesion_count for exam in training):
        raise TrainingError(
            f"--mode {mode} needs outlines or marks, and the {modality} exams for training have "
            "none; outcomes alone allow --mode recalibrate"
        )
    cohort = Cohort(modality, mode, training, validation)
    check_cohort_labels(cohort)
    return cohort


def _list_cache_inputs(cohort: Cohort, start: Bundle) -> list[bytes]:
    """Return everything besides the engine and recipe that the cached stages depend on."""
    return [
        f"{cohort.mode} {start.label} {len(cohort.training)}".encode(),
        compute_source_digest(),
        *(summary.digest for summary in (*cohort.training, *cohort.validation)),
    ]


def _train_mammography(
    cohort: Cohort, start: Bundle, run: TrainingRun
) -> tuple[MammographyModels, list[Figure]]:
    training, validation = (
        [summary.load_case() for summary in exams] for exams in (cohort.training, cohort.validation)
    )
    if cohort.mode is TrainingMode.RECALIBRATE:
        return recalibrate_mammography(start.mammography, validation, run, evidence="")
    initial_models = start.mammography if cohort.mode is TrainingMode.FINE_TUNE else None
    return train_mammography(training, validation, run, evidence="", start=initial_models)


def _train_ct(cohort: Cohort, start: Bundle, run: TrainingRun) -> tuple[CtModels, list[Figure]]:
    training, validation = LazyScanSequence(cohort.training), LazyScanSequence(cohort.validation)
    if cohort.mode is TrainingMode.RECALIBRATE:
        return recalibrate_ct(start.ct, validation, run)
    initial_models = start.ct if cohort.mode is TrainingMode.FINE_TUNE else None
    return train_ct(training, validation, run, start=initial_models)


_TRAINERS: dict[Modality, Trainer] = {
    Modality.MAMMOGRAPHY: _train_mammography,
    Modality.CT: _train_ct,
}


def _score_validation_exams(
    cohort: Cohort, searches: Sequence[Algorithm], run: TrainingRun
) -> tuple[Cohort, list[float]]:
    """Return `cohort` with only the validation exams that got a score, and those scores."""
    exams = cohort.validation
    scores = run.map_items(
        "exam-scores",
        partial(_score_exam, searches),
        exams,
        "Scoring the validation exams",
        [f"patient {exam.patient!r}" for exam in exams],
    )
    scored = [exams[index] for index in scores]
    unscored = [exam for index, exam in enumerate(exams) if index not in scores]
    return replace(cohort, validation=scored, unscored=unscored), list(scores.values())


def _score_exam(searches: Sequence[Algorithm], summary: ExamSummary) -> float:
    """Return the exam score that a report would give: the highest of all `searches`."""
    images = summary.load_case().images
    exam = Exam(
        mammograms=tuple(image for image in images if isinstance(image, Mammogram)),
        volumes=tuple(image for image in images if isinstance(image, Volume)),
    )
    results = [search.analyze(exam) for search in searches]
    assessment = merge_assessments(item for each in results for item in each.assessments).get(None)
    if assessment is None or assessment.score is None:
        reasons = "; ".join(image.reason for image in results[0].unsearched)
        raise TrainingError(f"the exam has no score: {reasons}")
    return assessment.score
