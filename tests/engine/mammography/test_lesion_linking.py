from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from breastcad.core.categories import Side, View
from breastcad.mammography.lesion_linking import link_lesions
from tests.support.synthetic_mammograms import make_candidate


def observe(view, depth_mm, side=Side.LEFT):
    return make_candidate(side, view, detection=0.9, depth_mm=depth_mm)


def link_cued(observations):
    flags = [True] * len(observations)
    return link_lesions(observations, cued=flags, linkable=flags)


def test_the_only_cued_mass_of_each_view_is_one_lesion_despite_a_25_mm_difference():
    observations = [observe(View.CC, 45), observe(View.MLO, 70)]
    assert link_cued(observations) == [1, 1]
    assert link_lesions(observations, cued=[True, False], linkable=[True, True]) == [1, 2]


def test_an_uncued_candidate_does_not_take_the_place_of_a_cued_partner():
    observations = [observe(View.CC, 45), observe(View.MLO, 45), observe(View.MLO, 60)]
    assert link_lesions(observations, cued=[True, False, True], linkable=[True] * 3) == [1, 2, 1]


def test_several_masses_are_paired_by_depth_and_not_by_order():
    depths = {View.CC: (40, 60), View.MLO: (62, 41)}
    assert link_cued([observe(view, x) for view in depths for x in depths[view]]) == [1, 2, 2, 1]


def test_distant_masses_and_opposite_breasts_are_not_linked():
    observations = [observe(View.CC, 20), observe(View.MLO, 90), observe(View.MLO, 20, Side.RIGHT)]
    assert link_cued(observations) == [1, 2, 3]


def test_a_repeated_view_joins_the_same_lesion():
    first = observe(View.CC, 45)
    assert link_cued([first, observe(View.MLO, 50), replace(first, image_id="repeat")]) == [1, 1, 1]


@given(st.lists(st.builds(observe, st.sampled_from(View), st.floats(5, 90), st.sampled_from(Side))))
def test_a_lesion_has_one_side_and_at_most_one_observation_per_image(observations):
    numbers = link_cued(observations)
    assert list(dict.fromkeys(numbers)) == list(range(1, len(set(numbers)) + 1))
    for number in set(numbers):
        members = [item for item, n in zip(observations, numbers, strict=True) if n == number]
        assert len({item.image_id for item in members}) == len(members)
        assert len({item.position.side for item in members}) == 1
