"""Training of the default bundle from the public collections and the simulator."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from breastcad.breast_ct.training.default_ct import train_default_ct
from breastcad.bundle.model_bundle import DEFAULT_BUNDLE_DIRECTORY, Bundle, save_bundle
from breastcad.bundle.model_card import list_pretrained_credits, write_model_card
from breastcad.bundle.provenance import Evidence, Provenance
from breastcad.bundle.registry import CALCIFICATIONS, TrainedAlgorithm
from breastcad.calcifications.training.default_data import train_default_calcifications
from breastcad.core.cases import LabeledCase
from breastcad.core.errors import TrainingError
from breastcad.core.images import Mammogram
from breastcad.datasets import breast_anatomy, cbis_calcifications, cmmd
from breastcad.datasets.public_mammograms import CREDITS, read_public_mammograms
from breastcad.density.training import measure_density_agreement, train_density_estimator
from breastcad.evaluation.figures import Figure
from breastcad.evaluation.image_index import TrainingImageIndex
from breastcad.mammography.training.lesion_insertion import build_mass_donors
from breastcad.mammography.training.model_training import train_mammography
from breastcad.training.run import TrainingRun

type Cases = Sequence[LabeledCase[Mammogram]]
type _Trained = tuple[TrainedAlgorithm, Provenance]

_MAMMOGRAPHY_EVIDENCE = (
    "The mass models were trained and measured on reduced copies of public digital and film "
    "mammograms, among them screening exams. They have not been validated at this site."
)
_DENSITY_EVIDENCE = (
    "Density was trained and measured against radiologists' categories in public collections."
)
_CMMD_CREDIT = (
    "Digital lesion crops with biopsy results, inserted into normal images. Cui 2021, with "
    "outlines from TOMPEI-CMMD; CC BY 4.0."
)


class _DefaultTrainer:
    """Trains each algorithm on the data sets in the directory `collections`."""

    def __init__(self, collections: Path, run: TrainingRun, start: Path | None) -> None:
        self.collections, self.start = collections, start
        self._reading_run = run

    @cached_property
    def _splits(self) -> tuple[Cases, Cases]:
        return read_public_mammograms(self.collections, self._reading_run)

    def train_mammography(self, run: TrainingRun) -> _Trained:
        training, validation = self._splits
        crop_directory = self.collections / cmmd.SOURCE
        crops = cmmd.read_cmmd(crop_directory, "train") if crop_directory.exists() else []
        donors = build_mass_donors(crops)
        start = Bundle.load(self.start) if self.start else None
        models, figures = train_mammography(
            training,
            validation,
            run,
            evidence=_MAMMOGRAPHY_EVIDENCE,
            donors=donors,
            initial_detector=start.mammography.detector if start else None,
        )
        data = _list_data_credits(training, validation)
        if donors:
            data.append(f"`{cmmd.SOURCE}`: {len(donors)} masses for training. {_CMMD_CREDIT}")
        seen = TrainingImageIndex.from_cases(training, validation)
        if start:
            data.append(
                f"Starting weights of the detector: the bundle `{start.label}`, whose model card "
                "lists its data."
            )
            seen = seen.add_hashes(start.manifest.provenance["mammography"].seen.training, ())
        return models, _build_provenance(models, Evidence.PUBLIC, run, data, figures, seen)

    def train_calcifications(self, run: TrainingRun) -> _Trained:
        models, figures, data = train_default_calcifications(self.collections, run)
        return models, _build_provenance(models, Evidence.PUBLIC, run, data, figures)

    def train_density(self, run: TrainingRun) -> _Trained:
        training, validation = ([case for case in split if case.density] for split in self._splits)
        estimator = train_density_estimator(training, run, evidence=_DENSITY_EVIDENCE)
        data = _list_data_credits(training, validation)
        figures = measure_density_agreement(estimator, validation)
        return estimator, _build_provenance(estimator, Evidence.PUBLIC, run, data, figures)

    def train_ct(self, run: TrainingRun) -> _Trained:
        models, figures, data = train_default_ct(self.collections, run)
        return models, _build_provenance(models, Evidence.SIMULATED, run, data, figures)


_TRAINERS: dict[str, Callable[[_DefaultTrainer, TrainingRun], _Trained]] = {
    "mammography": _DefaultTrainer.train_mammography,
    CALCIFICATIONS: _DefaultTrainer.train_calcifications,
    "density": _DefaultTrainer.train_density,
    "ct": _DefaultTrainer.train_ct,
}


def train_default_bundle(
    collections: Path,
    output_directory: Path,
    run: TrainingRun,
    *,
    name: str,
    kept_algorithms: Collection[str] = (),
    start: Path | None = None,
) -> None:
    """Train on the data sets in the directory `collections`, and write the bundle `name`.

    The algorithms named in `kept_algorithms` are copied from the default bundle instead. With
    `start`, the mass detector begins with that bundle's weights, not ImageNet's.
    """
    trained: dict[str, _Trained] = {}
    if kept_algorithms:
        default = Bundle.load(DEFAULT_BUNDLE_DIRECTORY)
        if unknown := sorted(set(kept_algorithms) - set(default.algorithms)):
            raise TrainingError(
                f"cannot keep {unknown[0]!r}: expected one of {', '.join(default.algorithms)}"
            )
        for key in kept_algorithms:
            trained[key] = default.algorithms[key], default.manifest.provenance[key]
    trainer = _DefaultTrainer(collections, run.for_stage("cases"), start)
    trained = {
        key: trained.get(key) or train(trainer, run.for_stage(key))
        for key, train in _TRAINERS.items()
    }
    manifest = save_bundle(
        output_directory,
        name=name,
        algorithms={key: algorithm for key, (algorithm, _) in trained.items()},
        provenance={key: provenance for key, (_, provenance) in trained.items()},
    )
    write_model_card(output_directory, manifest)


def iterate_collection_contents(collections: Path) -> Iterator[bytes]:
    """Yield the path and content of each file in `collections` that training reads."""
    for source in (*CREDITS, cmmd.SOURCE, cbis_calcifications.SOURCE, breast_anatomy.SOURCE):
        for path in sorted(filter(Path.is_file, (collections / source).rglob("*"))):
            yield path.relative_to(collections).as_posix().encode()
            yield path.read_bytes()


def _build_provenance(
    algorithm: TrainedAlgorithm,
    evidence: Evidence,
    run: TrainingRun,
    data: Sequence[str],
    figures: Sequence[Figure],
    seen: TrainingImageIndex | None = None,
) -> Provenance:
    return Provenance(
        evidence=evidence,
        recipe=run.recipe.name,
        seed=run.seed,
        data=(*data, *list_pretrained_credits(algorithm, run.recipe)),
        figures=tuple(figures),
        seen=seen or TrainingImageIndex(),
    )


def _list_data_credits(training: Cases, validation: Cases) -> list[str]:
    trained, validated = (Counter(case.source for case in part) for part in (training, validation))
    return [
        f"`{source}`: {trained[source]} women for training and {validated[source]} for validation. "
        f"{credit}"
        for source, credit in CREDITS.items()
        if trained[source]
    ]
