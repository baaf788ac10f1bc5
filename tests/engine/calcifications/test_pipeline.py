"""The calcification search of the default bundle."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from breastcad import Band, Bundle, Exam, FindingKind, OperatingPoint, Side, View
from breastcad.calcifications.spec import ScoreScale
from breastcad.core.algorithm import BandThresholds
from breastcad.datasets.simulation.calcification_shapes import MIMIC_RENDERERS
from tests.support.calcified_images import (
    CLUSTER_OFFSETS_MM,
    OBJECT_CENTER,
    OBJECT_SHAPE,
    SPACING_MM,
    make_image,
    make_stored_pixels,
    render_test_cluster,
)


@pytest.fixture(scope="module")
def bundle():
    return Bundle.load()


@pytest.fixture(scope="module")
def stored():
    return make_stored_pixels(render_test_cluster())


def find_cued(bundle, *images):
    result = bundle.calcifications.analyze(Exam(mammograms=images))
    return [finding for finding in result.findings if finding.cued]


def test_a_cluster_is_outlined_counted_and_measured(bundle, stored):
    image = make_image(stored)
    (cluster,) = find_cued(bundle, image)
    assert cluster.kind is FindingKind.CALCIFICATIONS
    assert cluster.calcification_count == len(cluster.calcifications) == pytest.approx(16, abs=3)
    found_mm = (image.to_stored(cluster.calcifications) - OBJECT_CENTER) * SPACING_MM
    errors_mm = np.linalg.norm(found_mm[:, None] - CLUSTER_OFFSETS_MM, axis=-1).min(axis=1)
    assert np.median(errors_mm) < 0.2
    extent_mm = np.linalg.norm(CLUSTER_OFFSETS_MM[:, None] - CLUSTER_OFFSETS_MM, axis=-1).max()
    assert cluster.long_axis_mm == pytest.approx(extent_mm, abs=1.5)
    assert cluster.short_axis_mm <= cluster.long_axis_mm
    outline = cluster.outline.astype(np.float32)
    for point in (cluster.center, *cluster.calcifications):
        assert cv2.pointPolygonTest(outline, point.tolist(), False) > 0


def add_noise(stored):
    noise = np.random.default_rng(0).normal(0, 35, stored.shape)
    return np.maximum(stored + noise * (stored > 0), 0).astype(np.uint16), SPACING_MM


@pytest.mark.parametrize(
    "convert",
    [
        add_noise,
        lambda stored: (np.ascontiguousarray(stored[::-1, ::-1]), SPACING_MM),
        lambda stored: (np.rint(255 * (stored / 4095) ** 0.6).astype(np.uint8), SPACING_MM),
        lambda stored: (cv2.resize(stored, None, fx=2, fy=2), SPACING_MM / 2),
    ],
    ids=["noisier", "rotated", "8-bit with gamma", "finer pixels"],
)
def test_the_same_cluster_is_cued_from_another_device(bundle, stored, convert):
    pixels, spacing_mm = convert(stored)
    image = make_image(pixels, spacing_mm=spacing_mm)
    (cluster,), (original,) = find_cued(bundle, image), find_cued(bundle, make_image(stored))
    assert cluster.nipple_distance_mm == pytest.approx(original.nipple_distance_mm, abs=5)


@pytest.mark.parametrize("name", MIMIC_RENDERERS)
def test_typically_benign_calcifications_and_foreign_objects_are_not_cued(bundle, name):
    rng = np.random.default_rng(0)
    renderings = [MIMIC_RENDERERS[name](rng, OBJECT_SHAPE, SPACING_MM) for _ in range(8)]
    marks = [find_cued(bundle, make_image(make_stored_pixels(each))) for each in renderings]
    # A documented limit: patchy arteries and tight groups of small rings are sometimes cued.
    assert sum(map(bool, marks)) <= {"vascular": 1, "skin": 2}.get(name, 0)


def test_views_of_one_breast_share_a_lesion_and_the_other_breast_stays_low(bundle, stored):
    images = (
        make_image(stored),
        make_image(stored, view=View.ML),
        make_image(make_stored_pixels(seed=1), side=Side.RIGHT),
    )
    result = bundle.calcifications.analyze(Exam(mammograms=images))
    cued = [finding for finding in result.findings if finding.cued]
    assert [finding.lesion for finding in cued] == [1, 1]
    left, right, exam = result.assessments
    assert (left.score, exam.score) == (cued[0].score,) * 2
    assert left.score > bundle.mammography.spec.cueing.without_case_score[OperatingPoint.BALANCED]
    assert (left.band is Band.LOW, right.band) == (False, Band.LOW)


def test_coarse_pixels_are_not_searched_and_that_is_no_failure(bundle, stored):
    coarse = make_image(stored, view=View.MLO, spacing_mm=0.2)
    result = bundle.calcifications.analyze(Exam(mammograms=(coarse,)))
    (unsearched,) = result.unsearched
    assert (result.findings, result.assessments, unsearched.is_failure) == ((), (), False)
    assert unsearched.reason == "the pixels are too coarse, at 0.2 mm; the limit is 0.15 mm"


def test_an_image_without_noise_or_peaks_has_no_finding(bundle, stored):
    image = make_image(stored)
    flat = replace(image, source=replace(image.source, load=lambda: np.full_like(stored, 1800)))
    result = bundle.calcifications.analyze(Exam(mammograms=(flat,)))
    assert (result.findings, result.assessments[-1].score) == ((), 0)


@given(
    mass_values=st.lists(st.floats(0.01, 0.99), min_size=4, max_size=4, unique=True),
    suspicions=st.lists(st.floats(-30, 30), min_size=2, max_size=2),
)
def test_scores_keep_their_order_and_meet_the_mass_thresholds(mass_values, suspicions):
    *thresholds, low_below = sorted(mass_values, reverse=True)
    scale = ScoreScale(
        thresholds=dict(zip(OperatingPoint, thresholds, strict=True)),
        bands=BandThresholds(low_below=low_below, elevated_above=1),
    )
    own = dict(zip(OperatingPoint, (2.0, 1.0, -0.5), strict=True))
    assert [scale.convert_suspicion(x, own) for x in own.values()] == pytest.approx(thresholds)
    assert scale.bands.classify(scale.convert_suspicion(-0.7, own)) is Band.LOW
    lower, higher = (scale.convert_suspicion(x, own) for x in sorted(suspicions))
    assert 0 <= lower <= higher + 1e-12 <= 1 + 1e-12
