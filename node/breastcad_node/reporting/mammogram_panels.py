"""The summary image's panels of mammograms: whole views, and an enlarged crop of each lesion."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import batched, product

import cv2
import numpy as np
from PIL import Image

from breastcad.core.categories import Side, View
from breastcad.core.findings import MammogramFinding
from breastcad.core.geometry import Floats
from breastcad.core.images import STANDARD_VIEWS, Mammogram
from breastcad_node.reporting import panels
from breastcad_node.reporting.labels import KIND_LABELS
from breastcad_node.reporting.panels import PanelMark
from breastcad_node.reporting.report import Report
from breastcad_node.reporting.statements import build_finding_label

type FindingsByKey = Mapping[tuple[str, int], MammogramFinding]

_COLUMN_COUNT = 4
_PANEL_WIDTH = panels.get_panel_width(_COLUMN_COUNT)
_MAX_BREAST_HEIGHT, _VERTICAL_PADDING = 780, 48
_CROP_FIELD_PER_LONG_AXIS = 1.8
_FINEST_CROP_SPACING_MM = 0.1
_CROP_PERCENTILES = (0.5, 99.95)
_MIN_CROP_WINDOW = 0.4  # Of the canonical intensity range, so that noise is not amplified.


def render_view_rows(
    report: Report, images: Mapping[str, Mammogram], findings: FindingsByKey
) -> Iterator[list[Image.Image]]:
    """Yield the latest standard views, back to back at one scale, and then any other views."""
    if not images:
        return
    fields_mm = np.array([np.multiply(i.pixels.shape, i.spacing_mm) for i in images.values()])
    height_mm, width_mm = fields_mm.max(axis=0)
    spacing_mm = max(height_mm / _MAX_BREAST_HEIGHT, width_mm / (_PANEL_WIDTH - panels.GAP))
    height = round(height_mm / spacing_mm) + 2 * _VERTICAL_PADDING

    def render_view(image: Mammogram) -> Image.Image:
        return _render_view(report, image, findings, spacing_mm, height)

    latest = {(image.view, image.side): image for image in images.values()}
    slots = list(product(STANDARD_VIEWS, (Side.RIGHT, Side.LEFT)))
    yield [
        render_view(latest[slot]) if slot in latest else _render_absent_view(report, *slot, height)
        for slot in slots
    ]
    displayed = [latest.get(slot) for slot in slots]
    others = (image for image in images.values() if image not in displayed)
    for row in batched(others, _COLUMN_COUNT, strict=False):
        yield [render_view(image) for image in row]


def render_crop_rows(
    report: Report, images: Mapping[str, Mammogram], findings: FindingsByKey
) -> Iterator[list[Image.Image]]:
    """Yield a crop of each cued finding, without an outline, which would hide its margin."""

    @lru_cache(maxsize=_COLUMN_COUNT)
    def resample_finely(image: Mammogram) -> Mammogram:
        return image.resample(max(image.native_spacing_mm, _FINEST_CROP_SPACING_MM))

    names = report.image_names
    cued = [finding for finding in report.cued_findings if finding.image_id in images]
    cued.sort(key=lambda finding: (finding.lesion, names[finding.image_id]))
    for row in batched(cued, _COLUMN_COUNT, strict=False):
        crops = []
        for finding in row:
            image = images[finding.image_id]
            fine = resample_finely(image)
            center = image.get_transform_to(fine)(findings[image.id, finding.lesion].center)
            field_mm = _CROP_FIELD_PER_LONG_AXIS * (finding.long_axis_mm or 0)
            field_mm = float(np.clip(field_mm, *KIND_LABELS[finding.kind].crop_field_mm))
            crop = _render_crop(fine, center, field_mm)
            panels.draw_captions(crop, f"{finding.name}, {names[image.id]}")
            crops.append(crop)
        yield crops


def _render_absent_view(report: Report, view: View, side: Side, height: int) -> Image.Image:
    gaps = [gap for gap in report.not_searched if gap.side in (side, None)]
    is_gap = any(side + view in gap.images or gap.side is None or not gap.images for gap in gaps)
    panel = Image.new("RGB", (_PANEL_WIDTH, height))
    panels.draw_captions(
        panel,
        side + view,
        footer="NOT SEARCHED" if is_gap else "No image searched",
        footer_color=panels.WARNING_COLOR if is_gap else panels.MUTED_COLOR,
        align_right=side is Side.LEFT,
    )
    return panel


def _render_view(
    report: Report, image: Mammogram, findings: FindingsByKey, spacing_mm: float, height: int
) -> Image.Image:
    resampled = image.resample(spacing_mm)
    top = (height - len(resampled.pixels)) // 2
    panel = Image.new("RGB", (_PANEL_WIDTH, height))
    panel.paste(panels.to_panel(resampled.pixels), (0, top))
    is_mirrored = image.side is Side.RIGHT
    if is_mirrored:
        panel = panel.transpose(Image.Transpose.FLIP_LEFT_RIGHT)

    def to_panel_points(indices: Floats) -> Floats:
        points = image.get_transform_to(resampled)(indices) + np.array((top, 0))
        return points * (1, -1) + (0, _PANEL_WIDTH - 1) if is_mirrored else points

    marks = []
    for cued in report.get_cued_findings(image.id):
        finding = findings[image.id, cued.lesion]
        outlines = [] if finding.outline is None else [to_panel_points(finding.outline)]
        label = build_finding_label(report, cued)
        marks.append(PanelMark(cued.lesion, label, to_panel_points(finding.center), outlines))
    panels.draw_marks(panel, marks)
    is_synthetic = any(i.synthetic for i in report.images if i.sop_instance_uid == image.id)
    panels.draw_captions(
        panel,
        report.image_names[image.id],
        labels=[mark.label for mark in marks],
        footer="Synthetic 2D" if is_synthetic else "",
        align_right=not is_mirrored,
    )
    return panel


def _render_crop(image: Mammogram, center: Floats, field_mm: float) -> Image.Image:
    """Return a square of about `field_mm` around the index `center`, oriented like the view."""
    size = round(field_mm / image.spacing_mm)
    top, left = np.rint(center - (size - 1) / 2).astype(int).tolist()
    # Cropping a Pillow image fills any part outside it with 0.
    pixels = np.asarray(Image.fromarray(image.pixels).crop((left, top, left + size, top + size)))
    tissue = pixels[pixels > 0]
    low, high = np.percentile(tissue, _CROP_PERCENTILES) if tissue.size else (0, 1)
    window = max(high - low, _MIN_CROP_WINDOW)
    interpolation = cv2.INTER_CUBIC if size < _PANEL_WIDTH else cv2.INTER_AREA
    enlarged = cv2.resize(pixels, (_PANEL_WIDTH, _PANEL_WIDTH), interpolation=interpolation)
    if image.side is Side.RIGHT:
        enlarged = enlarged[:, ::-1]
    panel = panels.to_panel((enlarged - (low + high) / 2) / window + 0.5)
    panels.draw_scale_bar(panel, size * image.spacing_mm / _PANEL_WIDTH)
    return panel
