"""The candidates of one view, with the output of every per-image stage."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np
from skimage.measure import points_in_poly

from breastcad.characterization.characterizer import Characterizer
from breastcad.core.categories import MassMargin, MassShape
from breastcad.core.geometry import Floats
from breastcad.core.images import Mammogram
from breastcad.core.marks import Mark
from breastcad.core.planar import trace_outline
from breastcad.mammography.detection.candidate import MassCandidate
from breastcad.mammography.detection.learned import LearnedDetector
from breastcad.mammography.detection.topographic import TopographicDetector
from breastcad.mammography.implants import exclude_implant
from breastcad.mammography.mass_characterization import characterize_masses
from breastcad.mammography.mass_merging import merge_confluent_outlines
from breastcad.mammography.position import Position, compute_positions

type Detector = LearnedDetector | TopographicDetector

CANDIDATES_PER_IMAGE = 4
"""The number of detections that are characterized on an image without more masses than that."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ViewCandidate:
    """One candidate on one image. `MassCandidate` and `CharacterizedMass` define the fields."""

    image_id: str
    center: Floats
    position: Position
    detection: float
    suspicion: float
    malignancy: float
    logits: Mapping[str, float] = field(default_factory=dict)
    marked: bool = False
    outline: Floats | None = None
    area_mm2: float | None = None
    shape: MassShape | None = None
    margin: MassMargin | None = None


def detect_candidates(
    image: Mammogram,
    detector: Detector,
    characterizer: Characterizer,
    *,
    marks: Sequence[Mark] = (),
    is_cueable: Callable[[ViewCandidate], bool] = lambda candidate: False,
) -> list[ViewCandidate]:
    """Return a candidate for each of `marks` on `image`, then the detector's candidates.

    The search starts with `CANDIDATES_PER_IMAGE` detections, and doubles that number while even
    the weakest of them `is_cueable`, so the number of masses on an image is not limited. Cueable
    pieces of one confluent mass are merged.
    """
    marks = [mark for mark in marks if mark.image_id == image.id]
    tissue, count = exclude_implant(image), CANDIDATES_PER_IMAGE
    while True:
        detections = detector.detect(tissue, count, [mark.center for mark in marks])
        candidates = _characterize_detections(image, tissue, detections, marks, characterizer)
        is_exhausted = len(detections) < len(marks) + count
        candidates = _merge_pieces(image, _remove_duplicates(candidates), is_cueable)
        if is_exhausted or not all(map(is_cueable, candidates[len(marks) :][-1:])):
            return candidates
        count *= 2


def _characterize_detections(
    image: Mammogram,
    tissue: Mammogram,
    detections: list[MassCandidate],
    marks: Sequence[Mark],
    characterizer: Characterizer,
) -> list[ViewCandidate]:
    """Characterize `detections`, of which the first are `marks`, in the `tissue` of `image`."""
    detections = [
        replace(detection, diameter_mm=mark.diameter_mm or detection.diameter_mm)
        for detection, mark in zip(detections, marks, strict=False)
    ] + detections[len(marks) :]
    masses = characterize_masses(tissue, detections, characterizer)
    positions = compute_positions(image, [detection.center for detection in detections])
    return [
        ViewCandidate(
            image_id=image.id,
            center=detection.center,
            position=position,
            detection=detection.detection,
            suspicion=detection.suspicion,
            malignancy=mass.malignancy,
            logits=detection.logits,
            marked=index < len(marks),
            outline=mass.outline,
            area_mm2=mass.area_mm2,
            shape=detection.shape,
            margin=detection.margin,
        )
        for index, (detection, mass, position) in enumerate(
            zip(detections, masses, positions, strict=True)
        )
    ]


def _merge_pieces(
    image: Mammogram,
    candidates: Sequence[ViewCandidate],
    is_cueable: Callable[[ViewCandidate], bool],
) -> list[ViewCandidate]:
    """Replace confluent cueable candidates by the earliest, with the outline of all of them."""
    merged = list(candidates)
    for first, second in combinations(range(len(merged)), 2):
        kept, absorbed = merged[first], merged[second]
        if kept.marked or kept.outline is None or absorbed.outline is None:
            continue
        if not (is_cueable(kept) and is_cueable(absorbed)):
            continue
        if (mask := merge_confluent_outlines(image, kept.outline, absorbed.outline)) is not None:
            outline = np.clip(trace_outline(mask), 0, np.subtract(mask.shape, 1))
            area_mm2 = float(mask.sum()) * image.spacing_mm**2
            merged[first] = replace(kept, outline=outline, area_mm2=area_mm2)
            del merged[second]
            return _merge_pieces(image, _remove_duplicates(merged), is_cueable)
    return merged


def _remove_duplicates(candidates: Sequence[ViewCandidate]) -> list[ViewCandidate]:
    """Drop each unmarked candidate whose center is inside an earlier candidate's outline."""
    kept: list[ViewCandidate] = []
    for candidate in candidates:
        outlines = (other.outline for other in kept if other.outline is not None)
        if candidate.marked or not any(points_in_poly([candidate.center], o)[0] for o in outlines):
            kept.append(candidate)
    return kept
