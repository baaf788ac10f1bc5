import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from breastcad.baselines.view_fusion import fuse_views, select_best_n


@given(seed=st.integers(0, 99), n=st.integers(1, 9), threshold=st.sampled_from([0.1, 0.5, 0.9]))
def test_thresholding_a_fused_score_equals_the_published_voting_rule(seed, n, threshold):
    view_probabilities = np.random.default_rng(seed).beta(0.4, 0.4, (20, 9))
    _, vote, n_of_nine = fuse_views(view_probabilities, n).values()
    votes = (view_probabilities > threshold).sum(axis=1)
    assert np.array_equal(vote > threshold, votes > 4)
    assert np.array_equal(n_of_nine > threshold, votes >= n)


def test_the_best_n_exceeds_the_number_of_false_positive_views():
    view_probabilities = np.full((2, 9), 0.1)
    view_probabilities[0, :2], view_probabilities[1, :3] = 0.9, 0.8
    assert select_best_n(view_probabilities, np.array([False, True])) == 3
