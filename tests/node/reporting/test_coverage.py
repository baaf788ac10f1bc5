import pytest

from breastcad.core.categories import Side
from breastcad_node.reporting.coverage import find_coverage_gaps, summarize_breasts
from breastcad_node.reporting.outcome import ImageRole, SkippedInstance
from breastcad_node.reporting.report import SearchedSeries
from tests.support.light_reports import FOUR_VIEWS

RCC, LCC, RMLO, LMLO = FOUR_VIEWS
LEFT_CT = SearchedSeries(series_instance_uid="2.25.3", series_number=2, side="L", slices=170)


@pytest.mark.parametrize(
    ("role", "side", "view", "mammograms", "series", "is_gap"),
    [
        (ImageRole.OTHER, None, None, [], [], False),
        (ImageRole.PRIMARY, "R", "CC", FOUR_VIEWS, [], True),
        (ImageRole.SUPPLEMENTARY, "R", "MLO", [RCC], [], False),
        (ImageRole.SUPPLEMENTARY, "R", "CC", [LCC], [], True),
        (ImageRole.SUPPLEMENTARY, None, "CC", [LCC], [], True),
        (ImageRole.SUPPLEMENTARY, None, "CC", [LCC, RMLO], [], False),
        (ImageRole.SUPPLEMENTARY, None, None, [], [LEFT_CT], False),
        (ImageRole.SUPPLEMENTARY, "L", None, [], [LEFT_CT], False),
        (ImageRole.SUPPLEMENTARY, "R", None, [], [LEFT_CT], True),
        (ImageRole.ALTERNATIVE, "R", "CC", [RCC], [], False),
        (ImageRole.ALTERNATIVE, "R", "MLO", [RCC, LMLO], [], True),
        (ImageRole.ALTERNATIVE, "R", None, [RCC], [], False),
        (ImageRole.ALTERNATIVE, None, "CC", [RCC, LMLO], [], True),
        (ImageRole.ALTERNATIVE, "L", "CC", [], [LEFT_CT], True),
    ],
)
def test_unsearched_object_is_a_gap_unless_its_tissue_was_searched(
    role, side, view, mammograms, series, is_gap
):
    instance = SkippedInstance("2.25.9", "a reason", side, view, role)
    assert bool(find_coverage_gaps([instance], mammograms, series)) == is_gap


def test_each_breast_lists_what_was_and_was_not_searched():
    implants = [
        SkippedInstance(f"2.25.{index}", "an implant", "R", view, ImageRole.PRIMARY)
        for index, view in enumerate(("MLO", "CC"))
    ]
    (gap,) = find_coverage_gaps(implants, [LCC], [LEFT_CT])
    breasts = summarize_breasts((LCC,), (LEFT_CT,), [gap], {Side.LEFT: 0.2})
    assert (gap.images, gap.sop_instance_uids) == (("RCC", "RMLO"), ("2.25.0", "2.25.1"))
    assert dict(breasts[Side.LEFT]) == {
        "score": 0.2,
        "imaged": True,
        "searched": ("LCC", "CT series 2"),
        "not_searched": (),
    }
    assert dict(breasts[Side.RIGHT]) == {
        "score": None,
        "imaged": True,
        "searched": (),
        "not_searched": (gap,),
    }
    assert not summarize_breasts((LCC,), (), [], {})[Side.RIGHT].imaged
