import pytest

from breastcad import Assessment, Band, Density, Side
from breastcad.core.algorithm import BandThresholds
from breastcad.core.assessments import merge_assessments
from breastcad.core.labels import format_score


def test_merging_keeps_the_highest_value_for_each_side():
    left = Assessment(side=Side.LEFT, score=0.0, band=Band.LOW)
    merged = merge_assessments(
        [
            left,
            Assessment(score=0.7, band=Band.ELEVATED),
            Assessment(score=0.2, band=Band.INTERMEDIATE),
            Assessment(density=Density.C),
        ]
    )
    assert merged == {
        Side.LEFT: left,
        None: Assessment(score=0.7, band=Band.ELEVATED, density=Density.C),
    }


@pytest.mark.parametrize(
    ("low_below", "score", "expected"),
    [
        (0.1, 0.09, Band.LOW),
        (0.1, 0.1, Band.INTERMEDIATE),
        (0.1, 0.5, Band.INTERMEDIATE),
        (0.1, 0.51, Band.ELEVATED),
        (0, 0, Band.INTERMEDIATE),
    ],
)
def test_band_boundaries_are_exclusive(low_below, score, expected):
    assert BandThresholds(low_below=low_below, elevated_above=0.5).classify(score) is expected


def test_scores_are_formatted_out_of_100():
    assert list(map(format_score, [0, 0.866, 1])) == ["0 of 100", "87 of 100", "100 of 100"]
