import numpy as np
import pytest

from milbench.errors import MilbenchError
from milbench.plugins.datasets import Planted


def count_witnesses(bags):
    return np.bincount(bags.bag_indices, bags.instance_labels != "")


def test_only_positive_bags_have_witnesses_with_two_classes():
    data = Planted(n_bags=30, bag_size=40, witness_rate=0.1, n_features=5).load()
    assert data.items.matrix.shape == (1200, 5) and data.synthetic
    assert (data.labels == data.positive).sum() == 15
    assert count_witnesses(data.items).tolist() == (4 * (data.labels == data.positive)).tolist()


def test_tiny_witness_rate_gives_one_witness():
    data = Planted(n_classes=3, witness_rate=0.001).load()
    assert set(count_witnesses(data.items)) == {1}


@pytest.mark.parametrize("n_features", [3, 16])
def test_each_concept_is_at_the_given_separation(n_features):
    data = Planted(n_bags=400, n_classes=4, n_features=n_features, separation=6).load()
    bags = data.items
    instance_labels = bags.instance_labels
    assert (instance_labels == data.labels[bags.bag_indices])[instance_labels != ""].all()
    centroids = [
        bags.matrix[instance_labels == name].mean(axis=0) for name in ["", *np.unique(data.labels)]
    ]
    np.testing.assert_allclose(np.linalg.norm(centroids, axis=1), [0, 6, 6, 6, 6], atol=0.2)


def test_seed_determines_the_data():
    first, repeated, other = (Planted(seed=seed).load().items.matrix for seed in (1, 1, 2))
    assert np.array_equal(first, repeated) and not np.array_equal(first, other)


def test_impossible_sizes_are_rejected():
    with pytest.raises(MilbenchError, match="is less than"):
        Planted(n_bags=3, n_classes=4).load()
    with pytest.raises(MilbenchError, match="GB of memory"):
        Planted(n_bags=10**9, bag_size=10**4).load()


def test_bag_has_witnesses_of_exactly_its_labels():
    data = Planted(task="multilabel", n_classes=3).load()
    is_witness = data.items.instance_labels[:, None] == np.array(data.task.output_names)
    np.testing.assert_array_equal(is_witness.reshape(200, 20, 3).sum(axis=1), 4 * data.labels)


def test_witness_count_raises_the_value_and_the_hazard():
    def count_outliers(data):
        is_outlier = np.linalg.norm(data.items.matrix, axis=1) > 25
        return np.bincount(data.items.bag_indices, is_outlier)

    data = Planted(task="regression", separation=50).load()
    assert np.corrcoef(count_outliers(data), data.labels)[0, 1] > 0.8
    data = Planted(task="survival", separation=50).load()
    assert np.corrcoef(count_outliers(data), np.log(data.labels[:, 0]))[0, 1] < -0.3
    assert 0.5 < data.labels[:, 1].mean() < 0.8
