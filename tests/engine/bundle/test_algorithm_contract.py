"""The contract of `Algorithm`, checked for every algorithm in the default bundle."""

import json
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest

from breastcad import Algorithm, Bundle, Exam, OperatingPoint, Side
from breastcad.bundle.model_bundle import DEFAULT_BUNDLE_DIRECTORY
from breastcad.bundle.registry import ALGORITHM_TYPES
from tests.support.analytic_exam import make_mammograms, make_volume


@pytest.fixture(scope="module")
def bundle():
    return Bundle.load(DEFAULT_BUNDLE_DIRECTORY)


@pytest.fixture(scope="module", params=ALGORITHM_TYPES)
def algorithm(request, bundle):
    if request.param not in bundle.algorithms:
        pytest.skip(f"the default bundle has no weights for {request.param}")
    return bundle.algorithms[request.param]


@pytest.fixture(scope="module")
def exam(algorithm):
    """The exam of the algorithm's own modality."""
    exams = Exam(mammograms=make_mammograms()), Exam(volumes=(make_volume(),))
    (accepted,) = filter(algorithm.accepts, exams)
    return accepted


@pytest.fixture(scope="module")
def result(algorithm, exam):
    return algorithm.analyze(exam)


def list_images(exam):
    return [*exam.mammograms, *exam.volumes]


def list_arrays(exam):
    return [image.pixels for image in exam.mammograms] + [image.hu for image in exam.volumes]


def test_declarations_are_complete(algorithm, result):
    assert isinstance(algorithm, Algorithm)
    assert algorithm.finding_kinds or result.assessments
    assert min(algorithm.spacings_mm) > 0
    assert algorithm.spec.evidence
    assert not algorithm.accepts(Exam())
    assert not any(module.training for module in algorithm.modules())


def test_spec_round_trips_through_json(algorithm):
    spec = algorithm.spec
    assert type(spec).model_validate_json(json.dumps(spec.model_dump(mode="json"))) == spec


def test_every_image_is_either_searched_or_listed_with_a_reason(exam, result):
    unsearched_ids = [image.image_id for image in result.unsearched if image.reason]
    expected_ids = sorted(image.id for image in list_images(exam))
    assert sorted([*result.searched_image_ids, *unsearched_ids]) == expected_ids


def test_findings_are_ranked_and_within_range(algorithm, result):
    scores = [finding.score for finding in result.findings]
    assert scores == sorted(scores, reverse=True)
    assert result.evidence == algorithm.spec.evidence
    for finding in result.findings:
        assert finding.kind in algorithm.finding_kinds
        assert finding.image_id in result.searched_image_ids
        assert finding.lesion >= 1
        assert all(0 <= x <= 1 for x in (finding.score, finding.detection, finding.malignancy))
        assert all(np.isfinite(value) and value >= 0 for value in finding.measurements.values())
        assert finding.drivers == ()


def test_only_searched_breasts_and_the_exam_are_assessed(exam, result):
    sides = {image.side for image in list_images(exam) if image.id in result.searched_image_ids}
    assessed = [assessment.side for assessment in result.assessments]
    assert len(assessed) == len(set(assessed))
    assert set(assessed) <= ({*sides, None} if sides else set())
    scores = {item.side: item.score for item in result.assessments if item.score is not None}
    assert all(0 <= score <= 1 for score in scores.values())
    if result.findings:
        assert set(scores) == {*sides, None}


def test_analysis_is_deterministic_and_preserves_its_input(algorithm, exam, result):
    original_arrays = deepcopy(list_arrays(exam))
    repeated = algorithm.analyze(exam)
    assert [item.score for item in repeated.findings] == [item.score for item in result.findings]
    assert repeated.assessments == result.assessments
    assert all(map(np.array_equal, list_arrays(exam), original_arrays, strict=True))


def test_a_higher_operating_point_removes_no_cue(algorithm, exam, result):
    sensitive = algorithm.analyze(exam, operating_point=OperatingPoint.SENSITIVE)
    cued = [{item.score for item in each.findings if item.cued} for each in (result, sensitive)]
    assert cued[0] <= cued[1]


def test_ct_lists_an_unusable_volume_and_numbers_lesions_across_the_others(bundle):
    left = make_volume()
    right = replace(left, id="right", side=Side.RIGHT)
    empty = replace(left, id="empty", hu=np.full_like(left.hu, -1000))
    result = bundle.ct.analyze(Exam(volumes=(left, empty, right)))
    assert result.searched_image_ids == ("ct", "right")
    (unsearched,) = result.unsearched
    assert (unsearched.image_id, unsearched.is_failure) == ("empty", True)
    assert "no breast" in unsearched.reason
    cued = [(finding.image_id, finding.lesion) for finding in result.findings if finding.cued]
    assert cued == [("ct", 1), ("right", 2)]
    assert {item.side: item.band for item in result.assessments} == dict.fromkeys(
        [*Side, None], "elevated"
    )
