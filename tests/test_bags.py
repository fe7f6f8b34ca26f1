import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from milbench import Bags, MilbenchError
from milbench.bags import as_bags


@given(st.lists(st.integers(0, 6), min_size=1, max_size=8), st.integers(1, 9), st.randoms())
def test_bags_behave_as_a_list_of_arrays(sizes, block_size, random):
    arrays = [np.full((n, 2), i) + np.arange(n)[:, None] / 8 for i, n in enumerate(sizes)]
    bags = Bags.from_arrays(arrays)
    indices = random.choices(range(len(sizes)), k=random.randint(1, 6))
    subset, expected = bags[indices], [arrays[i].tolist() for i in indices]
    assert subset.matrix is bags.matrix
    assert [bag.tolist() for bag in subset] == expected
    assert [bag.tolist() for bag in subset.split(subset.stacked())] == expected
    assert [bag.tolist() for part in subset.iter_blocks(block_size) for bag in part] == expected
    assert subset.bag_indices.tolist() == [i for i, bag in enumerate(expected) for _ in bag]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([], "no bags"),
        (np.ones((3, 4)), "2-D array"),
        ([np.ones((2, 3)), np.ones((2, 4))], "Bag 1 has 4 features"),
        ([np.ones((2, 2)), [[1, np.nan]]], "Bag 1 holds a NaN"),
    ],
)
def test_malformed_bags_are_named_in_the_error(arrays, message):
    with pytest.raises(MilbenchError, match=message):
        as_bags(arrays)
