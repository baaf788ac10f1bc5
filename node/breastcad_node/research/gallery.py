"""Thumbnails of a bundle's missed cancers and false marks, at its default operating point."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from breastcad.core.cases import LabeledCase, Lesion, Outcome
from breastcad.core.geometry import Floats, Mask, Region
from breastcad.core.images import Mammogram, Volume
from breastcad.core.marks import Mark
from breastcad.core.planar import make_patch_transform, warp_image
from breastcad.evaluation.froc import assign_detections, is_malignant_cluster, is_malignant_mass
from breastcad_node.dicom.coordinates import find_largest_slice
from breastcad_node.reporting.report import ReportedFinding
from breastcad_node.research.exam_results import is_flagged, to_canonical_indices, to_detection
from breastcad_node.research.ground_truth import get_mark_region

_TILE_SIZE_PX = 200
_MIN_FIELD_MM = 60
_CT_WINDOW_HU = (-400, 250)
_TRUTH_BGR, _MARK_BGR = (140, 220, 60), (40, 160, 255)


@dataclass(frozen=True, kw_only=True)
class Tile:
    """One thumbnail.

    `score` is that of the false mark, the highest on a missed lesion, or else that of the exam.
    """

    missed: bool
    patient: str
    caption: str
    score: float | None
    data_url: str


def build_tiles(
    case: LabeledCase, findings: Sequence[ReportedFinding], exam_score: float | None
) -> Iterator[Tile]:
    """Yield a tile for each cancer of `case` without a cued finding, and for each false mark."""
    images = {image.id: image for image in case.images}
    detections = [to_detection(finding, case) for finding in findings]
    assignment = assign_detections(case.lesions, detections)

    def build_tile(
        image_id: str, region: Region | None, score: float | None, *, missed: bool
    ) -> Tile:
        image = images[image_id]
        view = image.view if isinstance(image, Mammogram) else "CT"
        return Tile(
            missed=missed,
            patient=case.patient,
            caption=f"{image.side or ''} {view}{'' if region else ', location unknown'}".strip(),
            score=score,
            data_url=_render_tile(image, region, _TRUTH_BGR if missed else _MARK_BGR),
        )

    def is_cancer(lesion: Lesion) -> bool:
        return is_malignant_mass(lesion) or is_malignant_cluster(lesion)

    for lesion, index in zip(case.lesions, assignment.best_indices, strict=True):
        best = None if index is None else findings[index]
        if is_cancer(lesion) and not (best and best.cued):
            yield build_tile(
                lesion.image_id, lesion.region, best.score if best else None, missed=True
            )
    is_unlocated_cancer = case.outcome is Outcome.MALIGNANT and not any(
        map(is_cancer, case.lesions)
    )
    if is_unlocated_cancer and not is_flagged(case, [each for each in findings if each.cued]):
        shown = min(
            case.images,
            key=lambda image: (
                case.breast_outcomes.get(image.side) is not Outcome.MALIGNANT,
                image.id not in case.unlocated,
                image.id,
            ),
        )
        yield build_tile(shown.id, None, exam_score, missed=True)
    for index in assignment.false_indices:
        finding = findings[index]
        if finding.cued and finding.image_id not in case.unlocated:
            region = _get_region(finding, detections[index].center, images[finding.image_id])
            yield build_tile(finding.image_id, region, finding.score, missed=False)


def _get_region(finding: ReportedFinding, center: Floats, image: Mammogram | Volume) -> Region:
    """Return the outline of `finding` on a mammogram, or else a disk or sphere around `center`."""
    if finding.outline and isinstance(image, Mammogram):
        vertices = np.rint(to_canonical_indices(image, finding.outline)[:, ::-1]).astype(np.int32)
        mask = cv2.fillPoly(np.zeros(image.pixels.shape, np.uint8), [vertices], (1,))
        return Region.from_mask(mask > 0)
    mark = Mark(image_id=image.id, center=center, diameter_mm=finding.long_axis_mm)
    return get_mark_region(mark, image)[0]


def _render_tile(image: Mammogram | Volume, region: Region | None, color: tuple[int, ...]) -> str:
    """Return a JPEG data URL of `region` with its outline, or of the whole image for None."""
    pixels, mask, steps_mm = _extract_plane(image, region)
    extent = Region.from_mask(mask) if region else Region((0, 0), np.ones_like(mask))
    extent_mm = float((extent.mask.shape * steps_mm).max())
    field_mm = max(_MIN_FIELD_MM, (1.5 if region else 1) * extent_mm)
    to_plane = make_patch_transform(
        extent.center, np.diag(field_mm / _TILE_SIZE_PX / steps_mm), _TILE_SIZE_PX
    )
    intensities, inside = (
        warp_image(plane.astype(np.float32), to_plane, (_TILE_SIZE_PX, _TILE_SIZE_PX))
        for plane in (pixels, mask)
    )
    canvas = cv2.cvtColor(
        np.rint(255 * intensities.clip(0, 1)).astype(np.uint8), cv2.COLOR_GRAY2BGR
    )
    contours, _ = cv2.findContours(
        (inside > 0.5).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    cv2.drawContours(canvas, contours, -1, color, 2, cv2.LINE_AA)
    jpeg = cv2.imencode(".jpg", canvas, [cv2.IMWRITE_JPEG_QUALITY, 90])[1]
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"


def _extract_plane(image: Mammogram | Volume, region: Region | None) -> tuple[Floats, Mask, Floats]:
    """Return intensities from 0 to 1, the mask of `region`, and the pixel spacing in mm.

    For a volume, the plane is the slice where `region` is largest.
    """
    if isinstance(image, Mammogram):
        pixels, steps_mm = image.pixels, np.full(2, image.spacing_mm)
    else:
        index = len(image.hu) // 2
        if region:
            index = find_largest_slice(region)
            region = Region(region.origin[1:], region.mask[index - region.origin[0]])
        pixels = np.interp(image.hu[index], _CT_WINDOW_HU, (0, 1))
        steps_mm = image.to_patient.steps[1:]
    return pixels, region.dense(pixels.shape) if region else np.zeros(pixels.shape, bool), steps_mm
