"""Tables 2–4 of Caballo 2021 for masses of known location, with diameter as a baseline."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from breastcad.baselines.view_fusion import PUBLISHED_N, fuse_views
from breastcad.breast_ct.located_masses import LocatedMass
from breastcad.characterization.characterizer import (
    Characterizer,
    describe_views,
    predict_in_batches,
    select_central_mask,
)
from breastcad.core.cases import Outcome
from breastcad.core.geometry import Floats, Mask
from breastcad.evaluation.auc import AucEstimates, auc, delong, obuchowski
from breastcad.evaluation.bootstrap import bootstrap
from breastcad.evaluation.confusion import confusion, find_threshold
from breastcad.evaluation.estimates import Interval
from breastcad.evaluation.overlap import compute_overlap
from breastcad.evaluation.tables import Cell, PValue, Table, try_statistic
from breastcad.networks.compute import autocast, get_device, to_array, to_tensor

_DIAMETER = "Diameter alone"
_SENSITIVITIES = (0.95, 0.9)


@dataclass(frozen=True, eq=False)
class MassPredictions:
    """A characterizer's outputs for some masses. The arrays' first axes are mass and view."""

    masses: Sequence[LocatedMass]
    patches: Floats
    masks: Mask
    descriptors: Floats
    view_probabilities: Floats
    concatenation_probabilities: Floats

    @classmethod
    @torch.no_grad()
    def predict(cls, masses: Sequence[LocatedMass], model: Characterizer) -> Self:
        """Segment, describe and classify `masses` with `model`."""
        patches = np.array([mass.patches for mass in masses])
        with autocast():
            masks = np.array(
                [list(map(select_central_mask, model.segment_patches(views))) for views in patches]
            )
            image_embeddings = predict_in_batches(
                model.hybrid.encode_images, patches, masks, batch_size=2
            ).float()
        descriptors = describe_views(patches, masks, model.spec.descriptors)
        view_embeddings = model.hybrid.encode_views(
            image_embeddings, to_tensor(descriptors, get_device(model))
        )
        view_logits, concatenation_logits = (
            model.hybrid.output(view_embeddings)[..., 0],
            model.hybrid.fuse_views(view_embeddings),
        )
        probabilities = (
            to_array(logits.sigmoid()) for logits in (view_logits, concatenation_logits)
        )
        return cls(masses, patches, masks, descriptors, *probabilities)

    @property
    def malignant(self) -> Mask:
        return np.array([mass.lesion.outcome is Outcome.MALIGNANT for mass in self.masses])

    @property
    def patients(self) -> NDArray[np.str_]:
        return np.array([mass.patient for mass in self.masses])

    @property
    def long_axes_mm(self) -> Floats:
        return np.array([mass.segment.long_axis_mm for mass in self.masses])


def build_characterizer_tables(masses: Sequence[LocatedMass], model: Characterizer) -> list[Table]:
    """Return the tables for `model` alone, on those `masses` whose outcome is known, if any."""
    diagnosed = [mass for mass in masses if mass.lesion.outcome]
    return build_caballo_tables(MassPredictions.predict(diagnosed, model)) if diagnosed else []


def build_caballo_tables(
    predictions: MassPredictions,
    *,
    baselines: Mapping[str, Floats] = {},
    n: int = PUBLISHED_N,
    uncertain_image_ids: Collection[str] = (),
) -> list[Table]:
    """Return Tables 2 to 4.

    Args:
        predictions: The hybrid network's outputs on the test masses.
        baselines: Other architectures' scores of each view, by name.
        n: The N of the N-of-nine fusion.
        uncertain_image_ids: Images with doubtful labels. Table 4 is repeated without them.
    """
    is_certain = np.array(
        [mass.lesion.image_id not in uncertain_image_ids for mass in predictions.masses]
    )
    full_table = _build_fusion_table(predictions, n, np.ones_like(is_certain), "")
    filtered_tables = (
        []
        if is_certain.all()
        else [_build_fusion_table(predictions, n, is_certain, ", without doubtful labels")]
    )
    return [
        _build_outline_table(predictions),
        _build_architecture_table(predictions, baselines),
        full_table,
        *filtered_tables,
    ]


def _build_outline_table(predictions: MassPredictions) -> Table:
    measures = compute_overlap(
        predictions.masks, np.array([mass.masks for mass in predictions.masses])
    )
    traced = np.array([mass.lesion.traced for mass in predictions.masses])
    groups = {"Benign": ~predictions.malignant, "Malignant": predictions.malignant, "All": traced}

    def build_row(name: str, rows: Mask) -> list[Cell]:
        columns = [
            values[rows] for values in (measures.dice, measures.sensitivity, measures.precision)
        ]
        return [
            name,
            int(rows.sum()),
            *(float(reduce(column)) for column in columns for reduce in (np.nanmean, np.nanstd)),
        ]

    return Table(
        title="Table 2. The U-Net's outlines",
        columns=("", "Masses", "Dice", "SD", "Sensitivity", "SD", "Precision", "SD"),
        rows=[
            build_row(name, rows & traced) for name, rows in groups.items() if (rows & traced).any()
        ],
        note="Means over all nine views of each mass whose true outline is known.",
    )


def _build_architecture_table(
    predictions: MassPredictions, baselines: Mapping[str, Floats]
) -> Table:
    views = predictions.view_probabilities.shape[1]
    malignant, patients = predictions.malignant.repeat(views), predictions.patients.repeat(views)
    networks = {"Hybrid": predictions.view_probabilities, **baselines}
    scores = {name: values.ravel() for name, values in networks.items()}
    scores[_DIAMETER] = predictions.long_axes_mm.repeat(views)

    def compute_f1(name: str) -> float:
        return confusion(scores[name], malignant, threshold=0.5).f1

    comparisons = _compare_aucs(scores, malignant, patients, partial(obuchowski, clusters=patients))
    return Table(
        title="Table 3. Architectures, on single views",
        columns=("", "AUC", "p", "F1"),
        rows=[
            [name, *cells, try_statistic(partial(compute_f1, name)) if name in networks else None]
            for name, cells in comparisons.items()
        ],
        note=f"{_format_counts(predictions.malignant)} Limits are from a bootstrap of patients, "
        "p is Obuchowski's test against the hybrid, and F1 is at a threshold of 0.5.",
    )


def _build_fusion_table(predictions: MassPredictions, n: int, rows: Mask, subtitle: str) -> Table:
    malignant = predictions.malignant[rows]
    all_scores = {
        "Concatenation": predictions.concatenation_probabilities,
        **fuse_views(predictions.view_probabilities, n),
        _DIAMETER: predictions.long_axes_mm,
    }
    scores = {name: values[rows] for name, values in all_scores.items()}

    def measure_at(name: str, sensitivity: float) -> list[Cell]:
        threshold = find_threshold(scores[name], malignant, sensitivity=sensitivity)
        matrix = confusion(scores[name], malignant, threshold=threshold)
        return [1 - matrix.specificity, matrix.f1]

    def measure_operating_points(name: str) -> list[Cell]:
        pairs = (
            try_statistic(partial(measure_at, name, sensitivity)) or [None, None]
            for sensitivity in _SENSITIVITIES
        )
        return [cell for pair in pairs for cell in pair]

    comparisons = _compare_aucs(scores, malignant, predictions.patients[rows], delong)
    return Table(
        title=f"Table 4. Fusions of the nine views{subtitle}",
        columns=(
            *("", "AUC", "p"),
            *(
                f"{name} at {sensitivity:.0%}"
                for sensitivity in _SENSITIVITIES
                for name in ("FPR", "F1")
            ),
        ),
        rows=[
            [name, *cells, *measure_operating_points(name)] for name, cells in comparisons.items()
        ],
        note=f"{_format_counts(malignant)} p is DeLong's test against concatenation. The "
        "false-positive rate (FPR) and F1 are where these masses' ROC curve reaches each "
        "sensitivity.",
    )


def _compare_aucs(
    scores: Mapping[str, Floats],
    malignant: Mask,
    patients: NDArray,
    test: Callable[[Floats, Mask], AucEstimates],
) -> dict[str, list[Cell]]:
    """Return each score's AUC, and the p-value of its difference from the first."""
    estimates = try_statistic(lambda: test(np.array([*scores.values()]), malignant))

    def estimate_interval(values: Floats) -> Interval:
        return bootstrap(
            lambda rows: auc(values[rows], malignant[rows]), patients=patients, positive=malignant
        )

    return {
        name: [
            try_statistic(partial(estimate_interval, values)),
            PValue(estimates.difference(index, 0).p) if estimates and index else None,
        ]
        for index, (name, values) in enumerate(scores.items())
    }


def _format_counts(malignant: Mask) -> str:
    return f"{(~malignant).sum()} benign and {malignant.sum()} malignant masses."
