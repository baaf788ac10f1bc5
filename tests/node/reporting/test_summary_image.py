from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from breastcad.core.categories import Side, View
from breastcad.core.geometry import Region
from breastcad.mammography.canonical import canonical_mammogram
from breastcad_node.analysis.report_builder import build_analyzed_study
from breastcad_node.reporting.labels import MARK_RGB
from breastcad_node.reporting.mammogram_panels import render_crop_rows, render_view_rows
from breastcad_node.reporting.outcome import ResultFormat
from breastcad_node.reporting.summary_image import render_summary_image
from tests.support import reports


def render(inputs, renderer=render_summary_image):
    study = build_analyzed_study(inputs)
    return renderer(study.report, study.images, study.findings)


def find_outlines(inputs):
    """Return each outline's center as (row, column), and the mean gray inside it and around it."""
    pixels = np.asarray(render(inputs), dtype=np.int16)
    is_stroke = np.abs(pixels - np.int16(MARK_RGB)).max(axis=-1) < 90
    labels, _ = ndimage.label(ndimage.binary_fill_holes(is_stroke) & ~is_stroke)
    outlines = []
    for label in np.flatnonzero(np.bincount(labels.ravel())[1:] > 200) + 1:
        inside = labels == label
        around = ndimage.maximum_filter(inside, 25) & ~ndimage.maximum_filter(inside, 11)
        center = np.argwhere(inside).mean(axis=0)
        outlines.append((center, pixels[inside, 2].mean(), pixels[around, 2].mean()))
    return outlines


def build_striped_exam():
    """A right view at 0.1 mm, with a label off the breast and a mass of 0.2 mm stripes."""
    rows, columns = np.indices((1600, 1200))
    stored = np.where(np.hypot((rows - 800) / 700, columns / 900) < 1, 2400 - columns, 0)
    is_mass = np.hypot(rows - 700, columns - 400) < 60
    stored[is_mass] = np.where(columns // 2 % 2, 3600, 2600)[is_mass]
    stored[150:190, 700:850] = 4095
    image = canonical_mammogram(
        stored.astype(np.uint16),
        id="2.25.100",
        side=Side.RIGHT,
        view=View.CC,
        spacing_mm=(0.1, 0.1),
    )
    origin = np.rint(image.to_stored.inverse((700, 400))).astype(int) - 15
    finding = reports.build_finding(image.id, Region(tuple(origin), np.ones((31, 31), dtype=bool)))
    inputs = reports.replace_result(reports.build_positive_exam(), findings=(finding,))
    source = replace(inputs.study.mammograms[0], image=image)
    return reports.replace_study(inputs, mammograms=(source,))


def test_right_breast_mass_is_outlined_in_both_right_panels():
    outlines = find_outlines(reports.build_positive_exam())
    assert sorted(column // 480 for (_, column), _, _ in outlines) == [0, 2]
    assert all(inside > around + 40 for _, inside, around in outlines)


def test_mass_on_an_extra_view_gets_a_panel_below_the_standard_four():
    inputs = reports.build_positive_exam()
    first, *others = inputs.study.mammograms
    extra = replace(first, image=replace(first.image, view=View.XCCL))
    outlines = find_outlines(reports.replace_study(inputs, mammograms=(extra, *others)))
    upper_row, lower_row = sorted(row for (row, _), _, _ in outlines)
    assert lower_row - upper_row > 500


@pytest.mark.parametrize(
    ("build", "crop_count"), [(reports.build_positive_exam, 2), (reports.build_point_exam, 1)]
)
def test_each_cued_finding_has_a_centered_crop_with_nothing_drawn_on_it(build, crop_count):
    (crops,) = render(build(), render_crop_rows)
    assert len(crops) == crop_count
    for crop in map(np.asarray, crops):
        tissue = crop[50:-50, 50:-50]
        assert (tissue == tissue[..., :1]).all()
        assert crop[190:270, 190:270].mean() > np.median(crop) + 40


def test_crop_shows_detail_finer_than_the_canonical_image():
    ((crop,),) = render(build_striped_exam(), render_crop_rows)
    assert np.asarray(crop)[229, 190:270, 0].std() > 20


def test_text_burned_in_beside_the_breast_is_not_shown():
    (panels,) = render(build_striped_exam(), render_view_rows)
    is_white = np.asarray(panels[0])[:, :200].min(axis=-1) > 240
    assert np.asarray(panels[0]).max() > 240
    assert not is_white.any()


def test_each_ct_mass_is_outlined_in_the_center_of_three_planes():
    outlines = find_outlines(reports.build_positive_scan())
    assert len(outlines) == 6
    first_mass = sorted(outlines[:3], key=lambda outline: outline[0][1])
    assert [column for (_, column), _, _ in first_mass] == pytest.approx([338, 959, 1580], abs=24)
    assert all(inside > around + 30 for _, inside, around in first_mass)


@pytest.mark.parametrize(
    "build",
    [
        reports.build_normal_exam,
        reports.build_normal_scan,
        reports.build_failed_exam,
        reports.build_point_exam,
        reports.build_point_scan,
    ],
)
def test_no_outline_is_drawn_without_a_cued_outline(build):
    assert find_outlines(build()) == []


def test_secondary_capture_contains_the_summary_image(tmp_path):
    inputs = reports.build_partial_exam()
    (capture,) = reports.write_and_read(inputs, tmp_path, ResultFormat.PICTURE)
    assert (capture.pixel_array == np.asarray(render(inputs))).all()
