"""The summary image's panels of breast CT: three enlarged planes through each lesion."""

from collections.abc import Iterator, Mapping

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import map_coordinates
from skimage.measure import find_contours

from breastcad.core.findings import VolumeFinding
from breastcad.core.geometry import Floats
from breastcad.core.images import Volume
from breastcad_node.reporting import panels
from breastcad_node.reporting.labels import SIDE_NAMES
from breastcad_node.reporting.panels import PanelMark
from breastcad_node.reporting.report import Report
from breastcad_node.reporting.statements import build_finding_label

# Each plane's downward and rightward directions in patient coordinates, and their description.
_PLANES = {
    "Axial": (((0, 1, 0), (1, 0, 0)), "front at top, patient's left at right"),
    "Coronal": (((0, 0, -1), (1, 0, 0)), "head at top, patient's left at right"),
    "Sagittal": (((0, 0, -1), (0, 1, 0)), "head at top, front at left"),
}
_PANEL_SIZE = panels.get_panel_width(len(_PLANES))
_SAMPLE_COUNT = 320  # Along each side of a plane: at least one per voxel in the smallest field.
_MIN_FIELD_MM = 70
_AIR_HU, _MIN_TISSUE_HU, _MIN_CONTRAST_HU = -1000, -400, 100


def render_plane_rows(
    report: Report,
    volumes: Mapping[str, Volume],
    findings: Mapping[tuple[str, int], VolumeFinding],
) -> Iterator[list[Image.Image]]:
    """Yield planes through each cued finding, or through the center of a series that has none."""
    for volume in volumes.values():
        name = f"{report.image_names[volume.id]}, {SIDE_NAMES[volume.side]}"
        cued = report.get_cued_findings(volume.id)
        for finding in cued:
            label = build_finding_label(report, finding)
            yield _render_planes(volume, name, findings[volume.id, finding.lesion], label)
        if not cued:
            yield _render_planes(volume, name)


def _render_planes(
    volume: Volume, name: str, finding: VolumeFinding | None = None, label: str = ""
) -> list[Image.Image]:
    if finding:
        center_mm = finding.center_mm
        field_mm = max(_MIN_FIELD_MM, 2 * (finding.long_axis_mm or 0))
    else:
        center_mm = volume.to_patient(np.subtract(volume.hu.shape, 1) / 2)
        field_mm = float((volume.hu.shape * volume.to_patient.steps).max())
    offsets = (np.moveaxis(np.indices((_SAMPLE_COUNT,) * 2), 0, -1) + 0.5) / _SAMPLE_COUNT - 0.5
    grids = [
        volume.to_patient.inverse(center_mm + field_mm * offsets @ np.array(axes))
        for axes, _ in _PLANES.values()
    ]
    planes = _apply_window(np.array([_sample_voxels(volume.hu, grid, _AIR_HU) for grid in grids]))

    row = []
    for (title, (_, orientation)), grid, plane in zip(_PLANES.items(), grids, planes, strict=True):
        enlarged = cv2.resize(plane, (_PANEL_SIZE,) * 2, interpolation=cv2.INTER_CUBIC)
        panel = panels.to_panel(enlarged)
        if finding:
            center = np.full(2, (_PANEL_SIZE - 1) / 2)
            mark = PanelMark(finding.lesion, label, center, _trace_outlines(finding, grid))
            panels.draw_marks(panel, [mark])
        panels.draw_captions(panel, f"{title}: {name}", labels=[label], footer=orientation)
        panels.draw_scale_bar(panel, field_mm / _PANEL_SIZE)
        row.append(panel)
    return row


def _trace_outlines(finding: VolumeFinding, grid: Floats) -> list[Floats]:
    if finding.region is None:
        return []
    occupancy = _sample_voxels(finding.region.mask, grid - finding.region.origin, 0)
    scale = _PANEL_SIZE / _SAMPLE_COUNT
    return [(contour + 0.5) * scale - 0.5 for contour in find_contours(occupancy, 0.5)]


def _sample_voxels(voxels: NDArray, grid: Floats, fill_value: float) -> Floats:
    indices = np.moveaxis(grid, -1, 0)
    return map_coordinates(
        voxels, indices, np.float32, order=1, mode="grid-constant", cval=fill_value
    )


def _apply_window(hu: Floats) -> Floats:
    """Map fat to dark gray and gland to light gray, since their HU differ between scanners."""
    tissue = hu[hu > _MIN_TISSUE_HU][::7]
    fat_hu, gland_hu = np.percentile(tissue if tissue.size else hu, [25, 99.5])
    return np.clip(0.22 + 0.65 * (hu - fat_hu) / max(gland_hu - fat_hu, _MIN_CONTRAST_HU), 0, 1)
