"""The parts of the summary image that every panel shares: colors, fonts, outlines and labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from breastcad.core.geometry import Floats
from breastcad_node.reporting.labels import MARK_RGB

IMAGE_WIDTH, MARGIN, GAP = 1920, 32, 8
BACKGROUND_COLOR, TEXT_COLOR, MUTED_COLOR = "#14181e", "#eef1f5", "#98a3b3"
WARNING_COLOR = "#ff7a6b"

_INSET = 14
_SUBPIXEL_BITS = 4
_CROSS_RADII = (7, 18)
_SCALE_BAR_MM = 10


@dataclass(frozen=True, eq=False)
class PanelMark:
    """A finding on a panel. Points are (row, column) indices of the panel.

    Attributes:
        outlines: Empty for a finding that is a point.
    """

    number: int
    label: str
    center: Floats
    outlines: Sequence[Floats]


def get_panel_width(column_count: int) -> int:
    """Return the width in pixels of each of `column_count` panels that fill one row."""
    return (IMAGE_WIDTH - 2 * MARGIN - (column_count - 1) * GAP) // column_count


@cache
def load_font(size: int) -> ImageFont.FreeTypeFont:
    """Return Pillow's built-in font, so that the image is identical on every machine."""
    font = ImageFont.load_default(size)
    assert isinstance(font, ImageFont.FreeTypeFont)
    return font


def to_panel(intensities: Floats) -> Image.Image:
    """Return an RGB image of `intensities`, with 0 black and 1 white."""
    return Image.fromarray(np.rint(np.clip(intensities, 0, 1) * 255).astype(np.uint8)).convert(
        "RGB"
    )


def draw_captions(
    panel: Image.Image,
    title: str,
    *,
    labels: Sequence[str] = (),
    footer: str = "",
    footer_color: str = MUTED_COLOR,
    align_right: bool = False,
) -> None:
    """Write `title` and `labels` in a top corner of `panel`, and `footer` in the one below."""
    write = partial(ImageDraw.Draw(panel).text, stroke_width=2, stroke_fill="black")
    x, anchor = (panel.width - _INSET, "ra") if align_right else (_INSET, "la")
    write((x, 10), title, TEXT_COLOR, load_font(24), anchor)
    write((x, panel.height - 34), footer, footer_color, load_font(18), anchor)
    for index, label in enumerate(labels):
        write((x, 42 + 24 * index), label, MARK_RGB, load_font(19), anchor)


def draw_marks(panel: Image.Image, marks: Sequence[PanelMark]) -> None:
    """Draw each mark's outlines, or an open cross at a point, and its number below."""
    strokes = np.zeros((panel.height, panel.width), np.uint8)
    paths = [list(mark.outlines) or _build_cross(mark.center) for mark in marks]
    vertices = [
        np.rint(path[:, ::-1] * 2**_SUBPIXEL_BITS).astype(np.int32)
        for group in paths
        for path in group
    ]
    cv2.polylines(strokes, vertices, True, 255, 2, cv2.LINE_AA, _SUBPIXEL_BITS)
    panel.paste(MARK_RGB, mask=Image.fromarray(strokes))
    write = partial(ImageDraw.Draw(panel).text, stroke_width=2, stroke_fill="black")
    for mark, group in zip(marks, paths, strict=True):
        points = np.vstack(group)
        row, column = points[points[:, 0].argmax()]
        write((column, row + 6), str(mark.number), MARK_RGB, load_font(20), "mt")


def draw_scale_bar(panel: Image.Image, spacing_mm: float) -> None:
    """Draw a bar of 10 mm in the bottom right corner of a `panel` with pixels of `spacing_mm`."""
    draw, right, y = ImageDraw.Draw(panel), panel.width - _INSET, panel.height - _INSET
    draw.rectangle((right - _SCALE_BAR_MM / spacing_mm, y - 4, right, y), TEXT_COLOR, "black")
    label, font = f"{_SCALE_BAR_MM} mm", load_font(16)
    draw.text((right, y - 8), label, TEXT_COLOR, font, "rd", stroke_width=2, stroke_fill="black")


def _build_cross(center: Floats) -> list[Floats]:
    directions = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
    return [center + np.outer(_CROSS_RADII, direction) for direction in directions]
