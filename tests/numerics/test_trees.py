import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from milbench.bags import Bags
from milbench.numerics.trees import N_BINS, BinnedInstances, Forest


def create_binned_bag(rng, n=300, width=7):
    matrix = rng.normal(size=(n, width))
    matrix[:, 1] = 3.0
    matrix[:, 2] = matrix[:, 2].round()
    bags = Bags.from_arrays([matrix])
    return bags, BinnedInstances(bags, rng)


def compute_gain(gradients):
    return gradients.sum() ** 2 / (np.abs(gradients).sum() + 1)


def test_a_bin_counts_the_edges_below_the_value():
    bags, binned = create_binned_bag(np.random.default_rng(0))
    for column, edges, bins in zip(bags.matrix.T, binned.edges, binned.bins, strict=True):
        np.testing.assert_array_equal(bins, np.searchsorted(edges, column))
    assert len(set(binned.bins[0])) == N_BINS


@given(seed=st.integers(0, 1000), depth=st.integers(1, 4), n_columns=st.integers(1, 7))
def test_every_split_is_as_good_as_an_exhaustive_search(seed, depth, n_columns):
    rng = np.random.default_rng(seed)
    bags, binned = create_binned_bag(rng)
    rows = np.flatnonzero(rng.random(300) < 0.7)
    columns = rng.permutation(7)[:n_columns]
    gradients = rng.normal(size=len(rows)) + bags.matrix[rows, 0]
    features, split_bins, values = binned.grow_tree(rows, gradients, columns, depth)

    bins = binned.bins[:, rows]
    nodes = np.zeros(len(rows), int)
    for node, (feature, split_bin) in enumerate(zip(features, split_bins, strict=True)):
        in_node = nodes == node
        gains = {
            (f, b): compute_gain(gradients[in_node & (bins[f] <= b)])
            + compute_gain(gradients[in_node & (bins[f] > b)])
            for f in columns
            for b in range(N_BINS)
        }
        assert gains[feature, split_bin] >= max(gains.values()) - 1e-6
        nodes[in_node] = 2 * node + 1 + (bins[feature, in_node] > split_bin)
    leaves = nodes - len(features)
    for leaf, value in enumerate(values):
        leaf_gradients = gradients[leaves == leaf]
        assert np.isclose(value, leaf_gradients.sum() / (np.abs(leaf_gradients).sum() + 1))

    np.testing.assert_array_equal(binned.find_leaves(features, split_bins)[rows], leaves)
    forest = Forest(features[None], binned.edges[features, split_bins][None], values[None], 2.0)
    np.testing.assert_allclose(forest.scores(bags)[rows], 2 + values[leaves])
