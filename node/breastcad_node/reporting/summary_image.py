"""A `Report` as one image: its first line, the marked views and crops, and its statements."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice

from PIL import Image, ImageDraw, ImageFont

from breastcad.core.categories import Band
from breastcad.core.findings import Finding, MammogramFinding, VolumeFinding
from breastcad.core.images import Mammogram, Volume
from breastcad_node.reporting.labels import RESEARCH_USE, SOFTWARE_NAME
from breastcad_node.reporting.mammogram_panels import render_crop_rows, render_view_rows
from breastcad_node.reporting.panels import (
    BACKGROUND_COLOR,
    GAP,
    IMAGE_WIDTH,
    MARGIN,
    MUTED_COLOR,
    TEXT_COLOR,
    WARNING_COLOR,
    load_font,
)
from breastcad_node.reporting.report import Report
from breastcad_node.reporting.statements import (
    WARNING_TOPICS,
    Topic,
    build_headline,
    build_statements,
    describe_assessment,
)
from breastcad_node.reporting.volume_panels import render_plane_rows

type ImagesById = Mapping[str, Mammogram | Volume]
type FindingsByKey = Mapping[tuple[str, int], Finding]

_TITLE_LINE_HEIGHT, _LINE_HEIGHT = 46, 32
_TOPIC_WIDTH, _BYLINE_WIDTH = 210, 340
_MAX_SUMMARY_ROW_COUNT = 64  # A DICOM image has at most 65,535 rows of pixels.
_MAX_FINDINGS_ROW_COUNT = 8
_BAND_COLORS = {Band.LOW: TEXT_COLOR, Band.INTERMEDIATE: TEXT_COLOR, Band.ELEVATED: "#ffa24d"}


def render_summary_image(
    report: Report, images: ImagesById, findings: FindingsByKey
) -> Image.Image:
    """Return the whole report as an RGB image, 1,920 pixels wide, that names no patient.

    Args:
        images: The searched images, by id.
        findings: The engine's findings, by image id and the report's lesion number.
    """
    rows = _render_rows(report, images, findings, _MAX_SUMMARY_ROW_COUNT)
    return _stack_strips([_render_title(report), *rows, _render_statements(report)])


def render_findings_image(
    report: Report, images: ImagesById, findings: FindingsByKey
) -> Image.Image:
    """Return the first panels of an analyzed study's summary image, and its title if partial."""
    rows = _render_rows(report, images, findings, _MAX_FINDINGS_ROW_COUNT)
    return _stack_strips([_render_title(report), *rows] if report.partial else rows)


def _render_rows(
    report: Report, images: ImagesById, findings: FindingsByKey, max_row_count: int
) -> list[Image.Image]:
    mammograms = _select_by_type(images, Mammogram)
    mammogram_findings = _select_by_type(findings, MammogramFinding)
    view_rows = render_view_rows(report, mammograms, mammogram_findings)
    rows = chain(
        islice(view_rows, 1),
        render_crop_rows(report, mammograms, mammogram_findings),
        render_plane_rows(
            report, _select_by_type(images, Volume), _select_by_type(findings, VolumeFinding)
        ),
        view_rows,
    )
    strips = []
    for row in islice(rows, max_row_count):
        strip = Image.new("RGB", (IMAGE_WIDTH, row[0].height + GAP), BACKGROUND_COLOR)
        for index, panel in enumerate(row):
            strip.paste(panel, (MARGIN + index * (panel.width + GAP), 0))
        strips.append(strip)
    return strips


def _select_by_type[K, T](items: Mapping[K, object], value_type: type[T]) -> dict[K, T]:
    return {key: value for key, value in items.items() if isinstance(value, value_type)}


def _stack_strips(strips: Sequence[Image.Image]) -> Image.Image:
    image = Image.new("RGB", (IMAGE_WIDTH, sum(strip.height for strip in strips)))
    top = 0
    for strip in strips:
        image.paste(strip, (0, top))
        top += strip.height
    return image


def _render_title(report: Report) -> Image.Image:
    font, width = load_font(32), IMAGE_WIDTH - 2 * MARGIN - _BYLINE_WIDTH
    color = TEXT_COLOR if report.analyzed and not report.partial else WARNING_COLOR
    lines = [(line, color) for line in _wrap_text(build_headline(report), font, width)]
    if report.exam_band and (assessment := describe_assessment(report)):
        band_color = _BAND_COLORS[report.exam_band]
        lines += [(line, band_color) for line in _wrap_text(assessment, font, width)]
    height = len(lines) * _TITLE_LINE_HEIGHT + 3 * MARGIN // 2
    strip = Image.new("RGB", (IMAGE_WIDTH, height), BACKGROUND_COLOR)
    draw, top = ImageDraw.Draw(strip), 3 * MARGIN // 4
    for index, (line, color) in enumerate(lines):
        draw.text((MARGIN, top + index * _TITLE_LINE_HEIGHT), line, color, font)
    byline = f"{SOFTWARE_NAME}, {RESEARCH_USE}"
    draw.text((IMAGE_WIDTH - MARGIN, top + GAP), byline, MUTED_COLOR, load_font(22), "ra")
    return strip


def _render_statements(report: Report) -> Image.Image:
    font, width = load_font(22), IMAGE_WIDTH - 2 * MARGIN - _TOPIC_WIDTH
    lines = [
        (statement.topic if index == 0 else "", line)
        for statement in build_statements(report)
        if statement.topic not in (Topic.RESULT, Topic.ASSESSMENT)
        for index, line in enumerate(_wrap_text(statement.text, font, width))
    ]
    height = len(lines) * _LINE_HEIGHT + 3 * MARGIN // 2
    strip = Image.new("RGB", (IMAGE_WIDTH, height), BACKGROUND_COLOR)
    draw = ImageDraw.Draw(strip)
    for index, (topic, line) in enumerate(lines):
        top = 2 * MARGIN // 3 + index * _LINE_HEIGHT
        draw.text(
            (MARGIN, top), topic, WARNING_COLOR if topic in WARNING_TOPICS else MUTED_COLOR, font
        )
        draw.text((MARGIN + _TOPIC_WIDTH, top), line, TEXT_COLOR, font)
    return strip


def _wrap_text(text: str, font: ImageFont.FreeTypeFont, max_width: int) -> Iterator[str]:
    line = ""
    for word in text.split():
        if line and font.getlength(f"{line} {word}") > max_width:
            yield line
            line = ""
        line = f"{line} {word}".lstrip()
    yield line
