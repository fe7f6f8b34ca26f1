import numpy as np
from scipy.stats import chisquare

from milbench import Bags
from milbench.numerics.sampling import sample_instances, sample_rows


def test_sample_is_invariant_to_row_order_and_dtype():
    rng = np.random.default_rng(0)
    bag = rng.integers(3, size=(200, 4)).astype(np.float16)
    samples = [
        variant[sample_rows(variant, 20)] for variant in (bag, rng.permutation(bag).astype(float))
    ]
    assert len(samples[0]) == 20 and sorted(samples[0].tolist()) == sorted(samples[1].tolist())


def test_sample_is_uniform_over_index_and_value():
    rng = np.random.default_rng(0)
    bags = np.sort(rng.normal(size=(1000, 40, 1)), axis=1)
    sampled_rows = np.concatenate([sample_rows(bag, 8) for bag in bags])
    assert chisquare(np.bincount(sampled_rows)).pvalue > 0.001


def test_positions_and_labels_stay_aligned():
    rows = np.arange(30)
    bags = Bags(rows[:, None], [0, 0, 3, 30], list("abc"), 2 * rows[:, None], rows.astype(str))
    sample = sample_instances(bags, 5)
    assert sample.sizes.tolist() == [0, 3, 5] and (np.diff(sample.stacked().ravel()) > 0).all()
    np.testing.assert_array_equal(sample.positions, 2 * sample.stacked())
    np.testing.assert_array_equal(sample.instance_labels.astype(int), sample.stacked().ravel())
