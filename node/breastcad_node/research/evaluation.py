"""Measuring bundles on an export, and accumulating the results."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from breastcad.breast_ct.located_masses import LocatedMass
from breastcad.bundle.model_bundle import DEFAULT_BUNDLE_DIRECTORY, Bundle
from breastcad.bundle.provenance import Modality
from breastcad.core.batch_results import BatchFailure, ResultCache
from breastcad.evaluation.image_index import DataSplit
from breastcad_node.research.batch import BatchOptions, run_resumable_batch
from breastcad_node.research.exam_measurement import (
    BundleReference,
    ExamMeasurement,
    MeasurementTask,
    measure_exam,
)
from breastcad_node.research.exam_record import ExamRecord
from breastcad_node.research.failures import ExamFailure
from breastcad_node.research.gallery import Tile
from breastcad_node.research.patient_manifest import read_patient_manifest, select_split
from breastcad_node.research.performance_tables import ScoredExam
from breastcad_node.spreadsheets.outcome_table import TableProblem

_MAX_TILES = 18


class EvaluatedBundle:
    """A bundle under evaluation. A `directory` of None selects the default bundle."""

    def __init__(self, directory: Path | None) -> None:
        self.bundle = Bundle.load(directory or DEFAULT_BUNDLE_DIRECTORY)
        self.patient_manifest = read_patient_manifest(directory)
        self.reference = BundleReference(directory and directory.resolve(), self.bundle.label)


@dataclass(eq=False)
class Gallery:
    """The worst of `total_count` tiles: misses of low score, or false marks of high score."""

    tiles: list[Tile] = field(default_factory=list)
    total_count: int = 0

    def add_tile(self, tile: Tile) -> None:
        """Count `tile`, and keep it if it is among the worst."""
        self.total_count += 1
        self.tiles = heapq.nsmallest(
            _MAX_TILES,
            [*self.tiles, tile],
            key=lambda each: (each.score or 0) * (1 if each.missed else -1),
        )


@dataclass(eq=False)
class ModalityResults:
    """The accumulated results of one modality.

    Attributes:
        masses: The outlined CT masses of the scored exams.
        crop_masses: The outlined CT masses of volumes that could not be searched.
        excluded_count: The number of exams excluded because they were not held out.
    """

    exams: list[ScoredExam] = field(default_factory=list)
    failures: list[ExamFailure] = field(default_factory=list)
    misses: Gallery = field(default_factory=Gallery)
    false_marks: Gallery = field(default_factory=Gallery)
    masses: list[LocatedMass] = field(default_factory=list)
    crop_masses: list[LocatedMass] = field(default_factory=list)
    excluded_count: int = 0
    simulated: bool = False


@dataclass(eq=False)
class Evaluation:
    """The results of `bundles`. `reused_count` exams took their result from the node."""

    bundles: Sequence[EvaluatedBundle]
    held_out_only: bool = False
    results: dict[Modality, ModalityResults] = field(default_factory=dict)
    problems: list[TableProblem] = field(default_factory=list)
    reused_count: int = 0

    @property
    def failures(self) -> list[ExamFailure]:
        """The exams of every modality that have no score."""
        return [failure for results in self.results.values() for failure in results.failures]

    def measure_exams(
        self, exams: Sequence[ExamRecord], options: BatchOptions, result_cache: ResultCache
    ) -> None:
        """Score `exams`. If a bundle used any exam of a patient, none of hers is held out."""
        exams = sorted(exams, key=lambda exam: (exam.patient, exam.modality))
        measurements = run_resumable_batch(
            measure_exam,
            list(map(self._create_task, exams)),
            options,
            "Analysing",
            result_cache=result_cache,
            get_key=MeasurementTask.get_cache_key,
        )
        for (_, modality), pairs in groupby(
            zip(exams, measurements, strict=True), lambda pair: (pair[0].patient, pair[0].modality)
        ):
            results, measured = self.results.setdefault(modality, ModalityResults()), []
            for exam, measurement in pairs:
                if isinstance(measurement, BatchFailure):
                    results.failures.append(ExamFailure.from_exam(exam, measurement.reason))
                else:
                    measured.append((exam, measurement))
            splits_by_bundle = zip(*(each.splits for _, each in measured), strict=True)
            splits = list(map(select_split, splits_by_bundle))
            if self.held_out_only and any(splits):
                results.excluded_count += len(measured)
                continue
            for exam, measurement in measured:
                self._add_exam(exam, measurement, splits)

    def _create_task(self, exam: ExamRecord) -> MeasurementTask:
        key = exam.modality, exam.patient
        return MeasurementTask(
            exam=exam,
            bundles=tuple(bundle.reference for bundle in self.bundles),
            splits_by_id=tuple(bundle.patient_manifest.get(key) for bundle in self.bundles),
            held_out_only=self.held_out_only,
        )

    def _add_exam(
        self, exam: ExamRecord, measurement: ExamMeasurement, splits: Sequence[DataSplit | None]
    ) -> None:
        results = self.results[exam.modality]
        self.problems += map(exam.make_problem, measurement.problems)
        if measurement.failure_reason:
            results.failures.append(ExamFailure.from_exam(exam, measurement.failure_reason))
            results.crop_masses += measurement.masses
            return
        for tile in measurement.tiles:
            (results.misses if tile.missed else results.false_marks).add_tile(tile)
        self.reused_count += measurement.is_reused
        results.masses += measurement.masses
        results.simulated |= exam.simulated
        results.exams.append(
            ScoredExam(
                record=exam, outcome=measurement.outcome, results=measurement.results, splits=splits
            )
        )
