"""Merging, shape and margin terms, and scoring, on spheres in closed form."""

import numpy as np
import pytest

from breastcad.breast_ct.candidate_search import measure_hyperdensity
from breastcad.breast_ct.confluence import grow_enhancing_segment
from breastcad.breast_ct.mass_detection import DetectedMass, merge_confluent_masses
from breastcad.breast_ct.mass_scoring import ExaminedMass, build_finding
from breastcad.breast_ct.mass_segmentation import MassSegment
from breastcad.breast_ct.mass_terms import MarginClassifier, classify_shape, measure_visible_margin
from breastcad.breast_ct.normalization import find_breast
from breastcad.breast_ct.spec import CtSpec
from breastcad.characterization.characterizer import CharacterizerSpec
from breastcad.core.categories import OperatingPoint
from breastcad.core.geometry import Affine, Region
from breastcad.core.images import Volume

TO_PATIENT = Affine.of(np.eye(3), np.full(3, -44))
POINTS_MM = TO_PATIENT(np.moveaxis(np.indices((88,) * 3), 0, -1))
FAT_HU, GLAND_HU = -120, 30
SPEC = CtSpec(
    evidence="",
    characterizer=CharacterizerSpec(descriptors=(), backbone=None),
    widths=(4, 8),
    detection_weights=(1, 0, 0, 0),
    threshold=0.4,
)


def make_mask(x_mm, radii_mm):
    return np.linalg.norm((POINTS_MM - (x_mm, 0, 0)) / radii_mm, axis=-1) < 1


def make_segment(mask):
    return MassSegment.from_region(Region.from_mask(mask), TO_PATIENT)


def make_mass(mask, logit):
    return DetectedMass(make_segment(mask), np.array([logit, 0, 0, 0, 0]))


def make_breast(*layers):
    """Return a sphere of fat with sheets of gland, under `layers` of (mask, HU)."""
    sheets = make_mask(0, 37) & (np.abs(POINTS_MM[..., 1]) % 12 > 6) & (POINTS_MM[..., 2] > 12)
    hu = np.full(POINTS_MM.shape[:3], -1000, np.int16)
    for mask, level_hu in ((make_mask(0, 42), FAT_HU), (sheets, GLAND_HU), *layers):
        hu[mask] = level_hu
    return find_breast(Volume("scan", None, hu, TO_PATIENT))


@pytest.mark.parametrize(
    ("gap_mm", "bridge_hu", "second_logit", "expected_count"),
    [(0, FAT_HU, 2, 1), (10, FAT_HU, 2, 2), (10, GLAND_HU, 2, 2), (10, 100, 2, 1), (0, 100, -3, 2)],
    ids=["touching", "apart", "joined by gland", "joined by tumor", "uncertain neighbor"],
)
def test_only_confluent_masses_merge(gap_mm, bridge_hu, second_logit, expected_count):
    first, second = make_mask(-10, 10), make_mask(gap_mm + 8, 8)
    breast = make_breast((make_mask(4, (14, 4, 4)), bridge_hu), (first | second, 100))
    masses = [make_mass(first, 3), make_mass(second, second_logit)]
    merged = merge_confluent_masses(masses, SPEC.detection_weights, breast)
    assert len(merged) == expected_count
    assert sum(mass.segment.volume_mm3 for mass in merged) == pytest.approx((first | second).sum())
    assert merged[0].features[0] == 3
    assert (first | second)[tuple(np.rint(merged[0].segment.center_mm + 44).astype(int))]


def test_part_of_an_enhancing_rim_grows_to_the_whole_tumor_without_its_vessel():
    tumor, vessel = make_mask(-8, 16), make_mask(18, (16, 1.2, 1.2))
    breast = make_breast((vessel, 200), (tumor, 120), (make_mask(-8, 10), GLAND_HU))
    grown = grow_enhancing_segment(make_segment(make_mask(5, 2.5)), breast)
    assert grown.volume_mm3 == pytest.approx(tumor.sum(), rel=0.12)
    assert grown.long_axis_mm == pytest.approx(32, abs=3)


def test_segment_does_not_grow_into_gland_or_muscle():
    segment = make_segment(make_mask(0, 5))
    assert grow_enhancing_segment(segment, make_breast((make_mask(0, 12), GLAND_HU))) is segment
    muscle = (np.abs(POINTS_MM[..., :2]) < 6).all(axis=-1) & (POINTS_MM[..., 2] < 6)
    assert grow_enhancing_segment(segment, make_breast((muscle, 90))) is None


@pytest.mark.parametrize(("mass_hu", "expected"), [(GLAND_HU, 0), (GLAND_HU + 50, 2), (300, 3)])
def test_hyperdensity_is_relative_to_gland(mass_hu, expected):
    mask = make_mask(0, 9)
    hyperdensity = measure_hyperdensity(make_breast((mask, mass_hu)), make_segment(mask).sphere)
    assert hyperdensity == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (make_mask(0, 8), "round"),
        (make_mask(0, (12, 7, 8)), "oval"),
        (make_mask(0, (16, 4, 4)) | make_mask(5, (4, 14, 5)), "irregular"),
    ],
    ids=["round", "oval", "irregular"],
)
def test_shape_term_follows_the_outline(mask, expected):
    assert classify_shape(make_segment(mask)) == expected


def test_margin_is_obscured_within_gland_and_unnamed_when_uncertain():
    mask = make_mask(0, 5)
    in_fat, in_gland = (
        measure_visible_margin(make_breast((make_mask(0, 11), hu), (mask, 45)), make_segment(mask))
        for hu in (FAT_HU, GLAND_HU)
    )
    classifier = MarginClassifier(
        terms=("circumscribed", "spiculated"), weights=((-1,), (1,)), intercepts=(0, 0)
    )
    terms = [classifier.classify(np.array([value]), in_fat) for value in (-2, 0, 2)]
    assert terms == ["circumscribed", None, "spiculated"]
    assert classifier.classify(np.array([2]), in_gland) == "obscured"


def examine_sphere(logit, enhancement_hu=None):
    return ExaminedMass(
        detected=make_mass(make_mask(0, 5), logit),
        hybrid_logit=0,
        descriptors=np.empty(0),
        visible_margin=1,
        enhancement_hu=enhancement_hu,
    )


def test_score_rises_with_enhancement():
    scores = [build_finding(examine_sphere(2, hu), SPEC, "scan").score for hu in (5, None, 60, 120)]
    assert scores == sorted(set(scores))


@pytest.mark.parametrize(("logit", "lowest_point"), [(3, 1), (0.3, 2), (-0.7, 3), (-4, None)])
def test_each_operating_point_cues_all_that_the_lower_ones_do(logit, lowest_point):
    for point in OperatingPoint:
        finding = build_finding(examine_sphere(logit), SPEC, "scan", point)
        assert finding.operating_point == lowest_point
        assert finding.cued == (point >= (lowest_point or 4))
