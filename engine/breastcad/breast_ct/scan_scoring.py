"""Comparison of breast CT findings with ground truth: detection, segmentation and diagnosis."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from breastcad.breast_ct.mass_segmentation import MassSegment
from breastcad.core.cases import Lesion, Outcome
from breastcad.core.findings import VolumeFinding
from breastcad.core.geometry import Region
from breastcad.core.images import Volume
from breastcad.evaluation.auc import auc
from breastcad.evaluation.figures import Figure
from breastcad.evaluation.froc import Detection, Froc, MatchResult, assign_detections

MIN_MASS_LONG_AXIS_MM = 6

ScoredScan = dict[str, NDArray]

_MASS_COLUMNS = ("score", "dice", "malignancy", "malignant", "long_axis_mm")


def score_scan(
    findings: Sequence[VolumeFinding], masses: Sequence[Lesion], volume: Volume
) -> ScoredScan:
    """Match the `findings` of `volume` to its ground-truth `masses`.

    Returns "false_scores", and the arrays "score", "dice", "malignancy", "malignant" and
    "long_axis_mm" with one entry per mass. A missed mass scores minus infinity, and an unknown
    value is NaN. A point finding has a Dice coefficient of 0.
    """
    to_stored = volume.to_patient.inverse
    detections = [Detection(volume.id, to_stored(item.center_mm), item.score) for item in findings]
    assignment = assign_detections(masses, detections)
    rows = []
    for mass, index in zip(masses, assignment.best_indices, strict=True):
        hit = None if index is None else findings[index]
        dice = compute_region_dice(hit.region, mass.region) if hit and hit.region else 0
        rows.append(
            (
                hit.score if hit else -np.inf,
                dice if hit and mass.traced else np.nan,
                hit.malignancy if hit else np.nan,
                mass.outcome is Outcome.MALIGNANT if mass.outcome else np.nan,
                MassSegment.from_region(mass.region, volume.to_patient).long_axis_mm,
            )
        )
    columns = np.array(rows, float).reshape(-1, len(_MASS_COLUMNS)).T
    return {
        "false_scores": np.array([findings[index].score for index in assignment.false_indices]),
        **dict(zip(_MASS_COLUMNS, columns, strict=True)),
    }


def compute_region_dice(first: Region, second: Region) -> float:
    """Return the Dice coefficient of two regions of one image."""
    points = first.points - second.origin
    points_in_box = points[((points >= 0) & (points < second.mask.shape)).all(axis=1)]
    return 2 * int(second.mask[tuple(points_in_box.T)].sum()) / (first.size + second.size)


def compute_scan_froc(scans: Sequence[ScoredScan]) -> Froc:
    """Return the FROC curve for benign and malignant masses of `MIN_MASS_LONG_AXIS_MM` or more."""
    return Froc(
        [
            MatchResult(
                image_count=1,
                false_scores=scan["false_scores"],
                lesion_scores=scan["score"][scan["long_axis_mm"] >= MIN_MASS_LONG_AXIS_MM],
            )
            for scan in scans
        ]
    )


def compute_scan_figures(
    scans: Sequence[ScoredScan], threshold: float, *, data: str
) -> list[Figure]:
    """Return the figures at `threshold` for masses of `MIN_MASS_LONG_AXIS_MM` or more.

    Dice and AUC cover the detected masses, and are omitted if there are too few. `data`
    describes the scans.
    """
    columns = {name: np.concatenate([scan[name] for scan in scans]) for name in _MASS_COLUMNS}
    included = columns["long_axis_mm"] >= MIN_MASS_LONG_AXIS_MM
    _, dice, malignancy, malignant, long_axis_mm = (values[included] for values in columns.values())
    froc = compute_scan_froc(scans)
    figures = {"False marks per breast": froc.compute_false_mark_rate(threshold)}
    if included.any():
        figures["Share of masses cued"] = froc.compute_sensitivity(threshold)
        sensitivity = froc.compute_sensitivity_at(1)
        figures["Share of masses found at one false mark per breast"] = sensitivity
    if np.isfinite(dice).any():
        figures["3D Dice"] = np.nanmean(dice)
    known = np.isfinite(malignancy + malignant)
    if set(malignant[known]) == {0, 1}:
        figures["AUC, malignant against benign"] = auc(malignancy[known], malignant[known] == 1)
        figures["AUC of the long axis alone"] = auc(long_axis_mm[known], malignant[known] == 1)
    data = f"{data} with {included.sum()} masses of {MIN_MASS_LONG_AXIS_MM} mm or more"
    return [Figure(measure=measure, data=data, value=value) for measure, value in figures.items()]
