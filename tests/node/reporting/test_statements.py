"""The text of a report."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from breastcad.core.categories import Band, FindingKind, Side
from breastcad_node.reporting.labels import KIND_LABELS
from breastcad_node.reporting.report import CoverageGap, Exclusion, UnusedInstance
from breastcad_node.reporting.statements import (
    Topic,
    build_headline,
    build_series_description,
    build_statements,
    describe_lesion,
    describe_scope,
    to_ascii,
)
from tests.support.light_reports import FOUR_VIEWS, build_light_report, build_reported_finding

RCC, LCC, RMLO, LMLO = FOUR_VIEWS
BOTH_KINDS = (FindingKind.MASS, FindingKind.CALCIFICATIONS)


def build_gap(side, *images, count=1):
    uids = tuple(f"2.25.{500 + index}" for index in range(count))
    return CoverageGap(side=side, images=images, reason="a reason", sop_instance_uids=uids)


def get_texts(report, topic):
    return [item.text_with_uids for item in build_statements(report) if item.topic is topic]


@pytest.mark.parametrize(
    ("images", "gaps", "expected"),
    [
        (FOUR_VIEWS, [], "No mass marked."),
        ((LCC, LMLO), [], "No mass marked. No image of the right breast was received."),
        ((LCC, LMLO), [build_gap("R", "RCC", "RMLO")], "The right breast was not searched"),
        (
            (RCC, LCC, LMLO),
            [build_gap("R", "RMLO")],
            "Part of the right breast (RMLO) was not searched",
        ),
        (
            (LCC,),
            [build_gap("R"), build_gap("L", "LMLO")],
            "The right breast and part of the left breast (LMLO) were not searched",
        ),
        ((LCC,), [build_gap(None)], "1 image of unknown side was not searched"),
        ((LCC,), [build_gap(None, count=2)], "2 images of unknown side were not searched"),
        (
            (LCC,),
            [build_gap(None, "CT", count=0)],
            "Part of a breast of unknown side was not searched",
        ),
    ],
)
def test_first_line_names_whatever_was_not_searched(images, gaps, expected):
    report = build_light_report((), images=images, not_searched=gaps)
    partial = f"PARTIAL RESULT. {expected}; no mass marked on the rest."
    assert build_headline(report) == (partial if gaps else expected)


def test_first_line_mentions_an_unused_mark():
    marks = [UnusedInstance(sop_instance_uid="2.25.9", reason="it lies outside the breast")]
    report = build_light_report(unplaced_marks=marks, skipped=marks)
    assert build_headline(report) == "1 mass marked. A radiologist's mark could not be used."
    assert get_texts(report, Topic.UNUSED_MARKS) == [
        "1 object: it lies outside the breast. (2.25.9)"
    ]
    assert get_texts(report, Topic.SKIPPED) == []


def test_absence_is_claimed_only_of_kinds_that_were_searched_everywhere():
    assert build_headline(build_light_report((), looks_for=BOTH_KINDS)) == (
        "No mass or calcification cluster marked."
    )
    exclusion = Exclusion(kinds=BOTH_KINDS[1:], images=("RCC", "LCC"), reason="coarse pixels")
    report = build_light_report((), looks_for=BOTH_KINDS, not_looked_for=[exclusion])
    assert build_headline(report) == "No mass marked."
    assert get_texts(report, Topic.NOT_LOOKED_FOR) == ["Calcifications on RCC, LCC: coarse pixels."]


def test_scope_follows_the_kinds_searched_for():
    assert set(KIND_LABELS) == set(FindingKind)
    assert describe_scope(BOTH_KINDS[:1]) == (
        "Looks for masses only, not calcifications, distortion or asymmetry."
    )
    assert describe_scope(BOTH_KINDS) == (
        "Looks for masses and calcifications only, not distortion or asymmetry."
    )


def test_lesion_on_two_views_has_one_sentence_and_one_score():
    descriptors = {
        "shape": "irregular",
        "margin": "spiculated",
        "depth": "middle",
        "location": "upper outer quadrant, 10 o’clock",
        "short_axis_mm": 14.8,
    }
    findings = [
        build_reported_finding(**descriptors),
        build_reported_finding(sop_instance_uid=RMLO.sop_instance_uid, score=0.6, long_axis_mm=19),
    ]
    report = build_light_report(findings=findings)
    assert build_headline(report) == "1 mass marked."
    assert get_texts(report, Topic.FINDING) == [
        "Mass 1: 21 x 15 mm irregular mass with spiculated margins in the right breast, upper "
        "outer quadrant, 10 o'clock, middle depth, 48 mm from the nipple, seen on RCC and RMLO; "
        "score 87."
    ]


def test_unsegmented_lesion_has_no_size():
    finding = build_reported_finding(long_axis_mm=None, outline=(), marked=True)
    (lesion,) = build_light_report(findings=[finding]).lesions
    assert describe_lesion(lesion) == (
        "Mass 1: mass in the right breast, outer half, 48 mm from the nipple, not outlined or "
        "measured, seen on RCC; score 87. Indicated by a radiologist, and so shown whatever its "
        "score."
    )


def test_assessment_gives_each_breast_and_its_coverage():
    assert get_texts(build_light_report(density="c"), Topic.ASSESSMENT) == [
        "Elevated: exam score 87 of 100. Right breast 87. Left breast 5."
    ]
    gaps = [build_gap("R", "RMLO"), build_gap("L", "LCC", "LMLO")]
    report = build_light_report(images=(RCC,), not_searched=gaps)
    assert get_texts(report, Topic.ASSESSMENT)[0].endswith(
        "Right breast 87 on the part searched. Left breast not searched."
    )
    assert (
        get_texts(report, Topic.NOT_SEARCHED)[1] == "Left breast, LCC, LMLO: a reason. (2.25.500)"
    )


def test_density_is_stated_only_if_assessed():
    assert get_texts(build_light_report(), Topic.DENSITY) == []
    assert get_texts(build_light_report(density="c"), Topic.DENSITY) == [
        "BI-RADS c, heterogeneously dense."
    ]


def test_synthetic_repeated_and_skipped_images_are_named():
    repeat = RCC.model_copy(update={"sop_instance_uid": "2.25.9"})
    skipped = [
        {"sop_instance_uid": "2.25.8", "reason": "a dose\nreport"},
        *({"sop_instance_uid": f"2.25.{500 + n}", "reason": "tomosynthesis"} for n in range(60)),
    ]
    images = (RCC, LCC.model_copy(update={"synthetic": True}), repeat)
    report = build_light_report((), images=images, skipped=skipped)
    assert get_texts(report, Topic.SEARCHED) == [
        "RCC 1, LCC, RCC 2, at operating point 2 (balanced)."
    ]
    assert get_texts(report, Topic.SYNTHETIC)[0].startswith("LCC: synthetic 2D")
    dose, tomosynthesis = get_texts(report, Topic.SKIPPED)
    assert dose == "1 object: a dose report. (2.25.8)"
    assert tomosynthesis.startswith("60 objects: tomosynthesis. (2.25.500, ")
    assert tomosynthesis.endswith(" and 48 more)")


@given(
    band=st.sampled_from(Band),
    score=st.integers(1, 99),
    lesion_count=st.integers(0, 12),
    kind=st.sampled_from(FindingKind),
    gap_sides=st.sets(st.sampled_from([*Side, None])),
    images=st.sampled_from([FOUR_VIEWS, (RCC,)]),
    subject=st.sampled_from(["Summary", "Overlay", "CT", "RXCCL 2"]),
    version=st.integers(1, 30),
)
def test_series_description_fits_and_keeps_its_essentials(
    band, score, lesion_count, kind, gap_sides, images, subject, version
):
    report = build_light_report(
        images=images,
        not_searched=[build_gap(side) for side in gap_sides],
        findings=[build_reported_finding(lesion=n + 1, kind=kind) for n in range(lesion_count)],
        exam_band=band,
        exam_score=score / 100,
        version=version,
    )
    description = build_series_description(report, subject)
    assert len(description) <= 64
    assert description.startswith(f"{band.title()} {score} R, ")
    assert ("PARTIAL" in description) == bool(gap_sides)
    assert (f"{subject} v{version}" if version > 1 else subject) in description
    assert "research" in description or "RUO" in description


def test_symbols_become_ascii():
    assert to_ascii("30 × 24 mm³ – naïve\x1b\0") == "30 x 24 mm3 - naive"
