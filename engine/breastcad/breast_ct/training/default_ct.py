"""Training of the default bundle's breast CT models, on phantoms and on real anatomy."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from breastcad.breast_ct.pipeline import CtModels
from breastcad.breast_ct.training.train_models import train_ct
from breastcad.core.cases import LabeledCase
from breastcad.core.categories import FindingKind
from breastcad.core.images import Volume
from breastcad.datasets import breast_anatomy, cmmd
from breastcad.datasets.simulation import cohorts
from breastcad.datasets.simulation.anatomy_scans import MassLibrary
from breastcad.evaluation.figures import Figure
from breastcad.training.run import TrainingRun


@dataclass(frozen=True)
class _ConcatenatedScans(Sequence[LabeledCase[Volume]]):
    """The scans of `first` and then those of `second`, each generated on access."""

    first: Sequence[LabeledCase[Volume]]
    second: Sequence[LabeledCase[Volume]]

    def __len__(self) -> int:
        return len(self.first) + len(self.second)

    def __getitem__(self, index: Any) -> Any:
        first_count = len(self.first)
        return self.first[index] if index < first_count else self.second[index - first_count]


def train_default_ct(
    collections: Path, run: TrainingRun
) -> tuple[CtModels, list[Figure], list[str]]:
    """Train on the data sets in the directory `collections`, and on the simulator's phantoms.

    Returns the models, their validation figures, and a line about each source of data. Tumors
    move only between women of one split, and the test women are not read.
    """
    anatomy_directory = collections / breast_anatomy.SOURCE
    training_breasts = breast_anatomy.read_breast_anatomy(anatomy_directory, "train")
    validation_breasts = breast_anatomy.read_breast_anatomy(anatomy_directory, "validation")
    crop_directory = collections / cmmd.SOURCE  # The owners' download has no outlines.
    crops = cmmd.read_cmmd(crop_directory, "train") if crop_directory.is_dir() else []
    library = MassLibrary.from_collections(
        training_breasts, [crop for crop in crops if crop.kinds == {FindingKind.MASS}]
    )
    training = cohorts.AnatomyCohort(
        training_breasts, library, first_seed=400_000, masses=(16, 16, 2) * 32
    )
    validation = cohorts.AnatomyCohort(
        validation_breasts,
        MassLibrary.from_collections(validation_breasts),
        first_seed=500_000,
        masses=(3,) * 20,
    )
    models, figures = train_ct(
        _ConcatenatedScans(cohorts.TRAINING, training),
        _ConcatenatedScans(cohorts.VALIDATION, validation),
        run,
    )
    data = [
        f"Simulated scans of phantoms: {len(cohorts.TRAINING)} for training and "
        f"{len(cohorts.VALIDATION)} for validation. No patient's breast CT.",
        f"`{breast_anatomy.SOURCE}`: {len(training)} simulated scans of "
        f"{len(training_breasts) // 2} women for training, and {len(validation)} of "
        f"{len(validation_breasts) // 2} for validation. Tissue labels and tumours from MRI. "
        "Pelicano 2021, 2024; offered for research, with citation.",
        f"`{cmmd.SOURCE}`: {len(library.outlines)} outlines, as the margins of simulated masses. "
        "Cui 2021, with outlines from TOMPEI-CMMD; CC BY 4.0.",
    ]
    return models, figures, data
