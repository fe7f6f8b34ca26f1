import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from milbench.bags import Bags
from milbench.numerics.distances import (
    compute_min_distances,
    compute_squared_distances,
    find_nearest_words,
    iter_distance_blocks,
)


@given(
    sizes=st.lists(st.sampled_from([0, 1, 3, 300]), min_size=2, max_size=6),
    n_words=st.sampled_from([1, 7, 4100]),
    shift=st.sampled_from([0, 1e4]),
)
def test_agrees_with_scipy_on_a_subset_far_from_the_origin(sizes, n_words, shift):
    rng = np.random.default_rng(0)
    matrix = rng.normal(shift, 1, (sum(sizes), 5))
    bags = Bags(matrix, np.cumsum([0, *sizes]))[:0:-1]
    words = rng.normal(shift, 1, (n_words, 5)).astype(np.float32)
    expected = cdist(bags.stacked(), words, "sqeuclidean")
    pooled = [part.min(axis=0, initial=np.inf) for part in bags.split(expected)]

    assert np.allclose(compute_squared_distances(bags, words), expected, atol=1e-4)
    assert np.allclose(compute_min_distances(bags, words), pooled, atol=1e-4)
    for instances in (bags, bags.stacked()):
        nearest, distances = find_nearest_words(instances, words)
        assert np.allclose(distances, expected.min(axis=1), atol=1e-4)
        assert np.allclose(expected[np.arange(len(expected)), nearest], distances, atol=1e-4)


def test_self_distance_is_nonnegative():
    words = np.random.default_rng(0).normal(size=(200, 50)).astype(np.float32)
    bags = Bags(words, [0, 200])
    for self_distances in (
        compute_squared_distances(words, words).diagonal(),
        compute_min_distances(bags, words),
        find_nearest_words(words, words)[1],
    ):
        assert self_distances.min() >= 0
        assert self_distances.max() == pytest.approx(0, abs=1e-3)


def test_blocks_stay_small_inside_one_large_bag():
    bags = Bags(np.zeros((20_000, 2)), [0, 20_000])
    assert max(block.nbytes for _, block in iter_distance_blocks(bags, np.zeros((1000, 2)))) < 5e6
