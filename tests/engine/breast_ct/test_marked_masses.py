import numpy as np
import pytest

from breastcad.breast_ct.marked_masses import segment_marked_mass
from breastcad.breast_ct.mass_segmentation import MassSegment
from breastcad.breast_ct.normalization import find_breast
from breastcad.breast_ct.scan_scoring import compute_region_dice
from breastcad.core.geometry import Region
from breastcad.core.marks import Mark
from tests.support.breast_ct.ellipsoids import ThresholdSegmenter, make_ellipsoid_scan

VOLUME, MASS_MASK = make_ellipsoid_scan(np.eye(3) * 0.7)
MASS = Region.from_mask(MASS_MASK)
CENTER_SLICE = round(MASS.center[0])


@pytest.fixture(scope="module")
def breast():
    return find_breast(VOLUME)


def segment_mark(breast, known=(), center=MASS.center, **mark):
    return segment_marked_mass(
        breast, ThresholdSegmenter(), Mark(image_id=VOLUME.id, center=center, **mark), known
    )


def select_slices(*indices):
    return Region.from_mask(MASS_MASK & np.isin(np.arange(len(MASS_MASK)), indices)[:, None, None])


@pytest.mark.parametrize(
    "mark",
    [
        {},
        {"center": MASS.center + np.array([0, 8.5, 0])},  # A click just outside the edge.
        {"diameter_mm": 14},
        {"diameter_mm": 12, "region": select_slices(CENTER_SLICE)},
        {
            "diameter_mm": 12,
            "region": select_slices(CENTER_SLICE - 5, CENTER_SLICE, CENTER_SLICE + 5),
        },
        {"diameter_mm": 2, "region": Region(MASS.center.astype(int), np.ones((3, 3, 3), bool))},
    ],
    ids=["point", "edge", "line", "outline", "separate slices", "painted dot"],
)
def test_every_kind_of_mark_segments_the_whole_mass(breast, mark):
    assert compute_region_dice(segment_mark(breast, **mark).region, MASS) > 0.95


def test_solid_segment_is_kept_unchanged(breast):
    half = select_slices(*range(CENTER_SLICE))
    assert segment_mark(breast, diameter_mm=12, region=half).region is half


def test_known_segment_is_reused_unless_the_mark_has_another_size(breast):
    known_segment = MassSegment.from_region(MASS, VOLUME.to_patient)
    assert (
        segment_mark(breast, [known_segment])
        is segment_mark(breast, [known_segment], diameter_mm=12)
        is known_segment
    )
    assert segment_mark(breast, [known_segment], diameter_mm=40) is not known_segment


def test_mark_on_fat_gets_a_placeholder_and_not_a_nearby_mass(breast):
    position = MASS.center - [0, 0, 19]
    segment = segment_mark(breast, center=position, diameter_mm=12)
    assert segment.region.center == pytest.approx(position, abs=0.5)
    assert segment.long_axis_mm == pytest.approx(12, abs=1)
    assert segment.is_placeholder
