"""Splitting a site's patients into training and validation sets."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from breastcad.core.cases import Outcome
from breastcad.core.errors import TrainingError
from breastcad.evaluation.image_index import DataSplit
from breastcad_node.research.training_mode import TrainingMode

_MIN_PATIENTS = {
    TrainingMode.RECALIBRATE: 10,
    TrainingMode.FINE_TUNE: 10,
    TrainingMode.SCRATCH: 40,
}
_MIN_VALIDATION_PATIENTS = 3
_VALIDATION_FRACTION = 1 / 3


def split_patients(
    outcomes: Mapping[str, Outcome],
    previous_splits: Mapping[str, DataSplit | None],
    *,
    mode: TrainingMode,
    hold_out: float,
    seed: int,
) -> dict[str, DataSplit]:
    """Return the split of each patient who is not held out, stratified by outcome.

    Args:
        outcomes: The worst outcome of each patient.
        previous_splits: Each patient's split in the starting bundle. Its training patients never
            validate, and patients that are new to it are the first to be held out.
        mode: With `RECALIBRATE`, every included patient validates.
        hold_out: The fraction of patients to exclude from both splits.
        seed: The seed of the random assignment.
    """
    splits: dict[str, DataSplit] = {}
    rng = np.random.default_rng(seed)
    for outcome in Outcome:
        patients = sorted(patient for patient in outcomes if outcomes[patient] is outcome)
        random_keys = dict(zip(patients, rng.random(len(patients)), strict=True))
        eligible = [
            patient for patient in patients if previous_splits[patient] is not DataSplit.TRAINING
        ]
        eligible.sort(
            key=lambda patient: (previous_splits[patient] is not None, random_keys[patient])
        )
        held_out, validation = np.split(
            np.array(eligible, object), [round(hold_out * len(patients))]
        )
        if mode is not TrainingMode.RECALIBRATE:
            included = sorted({*patients} - {*held_out})
            splits |= dict.fromkeys(included, DataSplit.TRAINING)
            validation = validation[: math.ceil(_VALIDATION_FRACTION * len(included))]
        splits |= dict.fromkeys(validation, DataSplit.VALIDATION)
    check_patient_count([outcomes[patient] for patient in splits], mode)
    validation_outcomes = [
        outcomes[patient] for patient in splits if splits[patient] is DataSplit.VALIDATION
    ]
    if count_minority_class(validation_outcomes) < _MIN_VALIDATION_PATIENTS:
        raise TrainingError(
            f"validation needs {_MIN_VALIDATION_PATIENTS} patients with cancer and "
            f"{_MIN_VALIDATION_PATIENTS} without that the starting bundle was not trained on"
        )
    return splits


def check_patient_count(outcomes: Iterable[Outcome], mode: TrainingMode) -> None:
    """Raise `TrainingError` if `outcomes`, one per patient, are too few for `mode`."""
    outcomes = list(outcomes)
    if count_minority_class(outcomes) < _MIN_PATIENTS[mode]:
        cancer_count = outcomes.count(Outcome.MALIGNANT)
        raise TrainingError(
            f"too few patients: --mode {mode} needs {_MIN_PATIENTS[mode]} with cancer and "
            f"{_MIN_PATIENTS[mode]} without, and can use {cancer_count} and "
            f"{len(outcomes) - cancer_count}"
        )


def count_minority_class(outcomes: list[Outcome]) -> int:
    """Return the smaller of the numbers of malignant and non-malignant `outcomes`."""
    cancer_count = outcomes.count(Outcome.MALIGNANT)
    return min(cancer_count, len(outcomes) - cancer_count)
