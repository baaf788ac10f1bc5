"""The default models, which were trained on real mammograms, on simulated exams."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from skimage.draw import polygon2mask

from breastcad.bundle.model_bundle import Bundle
from breastcad.core.algorithm import BandThresholds
from breastcad.core.cases import Outcome
from breastcad.core.categories import Band, Depth, OperatingPoint, Side, View
from breastcad.core.marks import Mark
from breastcad.datasets.simulation.mammography_exams import simulate_exam
from breastcad.mammography import pipeline
from breastcad.mammography.cueing import Cueing
from breastcad.mammography.pipeline import analyze_mammograms
from breastcad.mammography.score_fusion import LesionScorer, LogisticModel
from tests.support.synthetic_mammograms import make_candidate, make_mammogram


@pytest.fixture(scope="module")
def models():
    return Bundle.load().mammography


@pytest.fixture(scope="module")
def cancer():
    return simulate_exam(1, outcome=Outcome.MALIGNANT).labelled()


def test_a_cancer_is_cued_and_outlined_in_both_views_as_one_lesion(models, cancer):
    result = analyze_mammograms(cancer.images, models)

    shapes = {image.id: image.pixels.shape for image in cancer.images}
    for finding in result.findings[:2]:
        (truth,) = (item.region for item in cancer.lesions if item.image_id == finding.image_id)
        shape = shapes[finding.image_id]
        predicted_mask, expected_mask = polygon2mask(shape, finding.outline), truth.dense(shape)
        assert finding.cued
        assert truth.contains(finding.center)
        assert (
            2
            * (predicted_mask & expected_mask).sum()
            / (predicted_mask.sum() + expected_mask.sum())
            > 0.7
        )
    first, second = result.findings[:2]
    assert (first.lesion, second.lesion) == (1, 1)
    assert first.location == second.location
    assert first.depth is second.depth is Depth.MIDDLE
    assert first.long_axis_mm / 2 < first.short_axis_mm <= first.long_axis_mm
    assessments = {assessment.side: assessment for assessment in result.assessments}
    side = next(image.side for image in cancer.images if image.id == first.image_id)
    assert assessments.keys() == {*Side, None}
    assert assessments[side].score == assessments[None].score == first.score
    assert assessments[side].band is assessments[None].band is Band.ELEVATED
    assert set(result.view_scores) == set(models.spec.case_scorer.validated_views)
    assert 0 < result.case_score < 1
    assert result.missing_scores == ()


def test_a_normal_exam_keeps_its_candidates_and_cues_none(models):
    exam = simulate_exam(1, outcome=Outcome.NORMAL).labelled()
    findings = analyze_mammograms(exam.images, models).findings
    assert len(findings) >= 12
    assert not any(finding.cued for finding in findings)
    assert (np.diff([finding.score for finding in findings]) <= 0).all()


def test_one_view_is_searched_and_says_that_it_has_no_case_score(models, cancer):
    lesion = cancer.lesions[0]
    single_view = [image for image in cancer.images if image.id == lesion.image_id]
    result = analyze_mammograms(single_view, models, operating_point=OperatingPoint.SENSITIVE)
    assert result.case_score is None
    assert [item.score for item in result.assessments] == [result.findings[0].score] * 2
    assert "No case score" in result.missing_scores[0]
    assert result.findings[0].cued
    assert lesion.region.contains(result.findings[0].center)


def test_three_views_name_the_score_that_they_lack(models, cancer):
    three_views = [
        image for image in cancer.images if (image.side, image.view) != (Side.LEFT, View.CC)
    ]
    result = analyze_mammograms(three_views, models)
    assert result.case_score is not None
    assert View.CC not in result.view_scores
    assert [sentence[:11] for sentence in result.missing_scores] == ["No CC score"]


def test_a_mark_on_normal_tissue_is_characterized_and_cued(models):
    image = simulate_exam(1, outcome=Outcome.NORMAL).labelled().images[0]
    point = np.argwhere(image.breast).mean(axis=0)
    result = analyze_mammograms(
        [image],
        models,
        operating_point=OperatingPoint.SPECIFIC,
        marks=[Mark(image_id=image.id, center=point)],
    )
    (cued,) = (finding for finding in result.findings if finding.cued)
    assert cued.marked
    assert cued.center == pytest.approx(point)
    assert cued.detection < 0.3


def test_a_marked_mass_is_reported_once_and_on_its_own_image(models, cancer):
    lesion = cancer.lesions[0]
    mark = Mark(image_id=lesion.image_id, center=lesion.region.center + 3, diameter_mm=15)
    findings = analyze_mammograms(cancer.images, models, marks=[mark]).findings
    mass_findings = [
        finding
        for finding in findings
        if finding.image_id == lesion.image_id and lesion.region.contains(finding.center)
    ]
    assert len(mass_findings) == 1
    assert mass_findings == [finding for finding in findings if finding.marked]
    assert sum(finding.lesion == mass_findings[0].lesion for finding in findings) == 2


def test_six_masses_on_one_image_are_all_cued(models, cancer):
    lesion = cancer.lesions[0]
    image = next(image for image in cancer.images if image.id == lesion.image_id)
    normal = simulate_exam(1, outcome=Outcome.NORMAL).labelled()
    background = next(other for other in normal.images if other.id == image.id)
    mass_opacity = np.maximum(image.pixels - 0.8 * background.pixels - 0.1, 0)
    mass_opacity *= np.hypot(*(np.indices(image.pixels.shape).T - lesion.region.center).T) < 42
    middle_row = np.argwhere(image.breast)[:, 0].mean()
    centers = [(middle_row + row, column) for row in (-90, 0, 90) for column in (55, 150)]
    pixels = 0.7 * background.pixels
    for center in centers:
        shift = np.rint(center - lesion.region.center).astype(int)
        pixels += np.roll(mass_opacity, shift, axis=(0, 1))
    image = replace(image, pixels=np.clip(pixels, 0, 1) * image.breast, source=None)

    findings = analyze_mammograms([image], models).findings
    cued_centers = np.array([finding.center for finding in findings if finding.cued])
    for center in centers:
        assert np.linalg.norm(cued_centers - center, axis=1).min() < 20


@pytest.fixture
def analyze_detections(models, monkeypatch):
    """Return a function that analyzes one candidate per view, each scoring its detection."""
    thresholds = dict(zip(OperatingPoint, (0.7, 0.5, 0.1), strict=True))
    settings = {
        "lesion_scorer": LesionScorer(model=LogisticModel(bias=0, weights={"detection": 1})),
        "cueing": Cueing(alpha=0, with_case_score=thresholds, without_case_score=thresholds),
        "bands": BandThresholds(low_below=0.3, elevated_above=0.7),
    }
    adjusted_models = SimpleNamespace(
        spec=models.spec.model_copy(update=settings), **dict(models.named_children())
    )

    def analyze(detections, operating_point=OperatingPoint.BALANCED):
        def detect_candidates(image, detector, characterizer, marks, is_cueable):
            return [make_candidate(view=image.view, detection=detections[image.view], across_mm=30)]

        monkeypatch.setattr(pipeline, "detect_candidates", detect_candidates)
        images = [replace(make_mammogram(0, view=view), id=f"L{view}") for view in detections]
        return analyze_mammograms(images, adjusted_models, operating_point=operating_point)

    return analyze


def test_a_location_never_depends_on_an_uncued_partner(analyze_detections):
    detections = {View.CC: 0.9, View.MLO: 0.14}
    cued, uncued = analyze_detections(detections).findings
    assert (cued.cued, uncued.cued) == (True, False)
    assert (cued.location, cued.quadrant, cued.clock_hour) == ("outer half", None, None)
    both_cued = analyze_detections(detections, OperatingPoint.SENSITIVE).findings
    assert {finding.location for finding in both_cued} == {"upper outer quadrant, 2 o'clock"}


def test_a_breast_with_a_cued_finding_is_never_low(analyze_detections):
    for point, band in (
        (OperatingPoint.BALANCED, Band.LOW),
        (OperatingPoint.SENSITIVE, Band.INTERMEDIATE),
    ):
        assessments = analyze_detections({View.CC: 0.2}, point).assessments
        assert [assessment.band for assessment in assessments] == [band, band]


def test_a_candidate_without_an_outline_is_a_point_without_a_size(analyze_detections):
    (finding,) = analyze_detections({View.CC: 0.9}).findings
    assert finding.outline is finding.long_axis_mm is finding.short_axis_mm is None
