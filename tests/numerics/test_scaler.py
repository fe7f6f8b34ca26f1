import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

from milbench import Bags, Scaler
from milbench.methods.model import Model
from milbench.plugins.methods import NSK
from milbench.tasks.classification import Classification
from milbench.utils.rows import read_rows

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def create_term_matrix(rng):
    """Zipf's law: the last words are a hundred times rarer than the first."""
    return (rng.random((2000, 100)) < 0.4 / np.arange(1, 101)) * rng.uniform(1, 2, (2000, 100))


def test_every_float16_is_read_as_numpy_reads_it():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(-1, 64)
    read = read_rows(halves, np.arange(len(halves)), None)
    np.testing.assert_array_equal(read, halves.astype(np.float32))
    with pytest.raises(IndexError):
        read_rows(halves, np.array([len(halves)]), None)


@pytest.mark.parametrize("seed", range(5))
def test_dense_features_equal_standard_scaler(seed):
    rng = np.random.default_rng(seed)
    X = np.float32(rng.lognormal(0, 2, (300, 12)) * 10 ** rng.uniform(-9, 12, 12))
    X[:, 0] = 7
    X[:, 1] = np.float32(1e9) * (rng.random(300) < 0.05)
    reference = StandardScaler().fit(
        X
    )  # its own `transform` rounds differently from version to version
    expected = (X - np.float32(reference.mean_)) / np.float32(reference.scale_)
    np.testing.assert_array_equal(Scaler().fit_transform(X), expected)


@pytest.mark.parametrize("weights", [1, np.arange(1, 101) ** 1.2], ids=["counts", "weighted"])
def test_sparse_features_share_one_scale(weights):
    X = weights * create_term_matrix(np.random.default_rng(0))
    scaled = Scaler().fit_transform(X)
    gains = np.ptp(scaled, axis=0) / np.ptp(X, axis=0)
    np.testing.assert_allclose(gains, gains[0], rtol=1e-5)
    assert scaled.var(axis=0).mean() == pytest.approx(1, rel=1e-3)


def test_no_unit_dominates_a_sparse_table():
    rng = np.random.default_rng(0)
    X = create_term_matrix(rng)
    X[:, 3] *= 1e6
    X[:, 4] = rng.normal(5e4, 1e4, len(X))
    scaled = Scaler().fit_transform(X)
    assert np.ptp(scaled[:, 3]) < 1.5 * np.ptp(scaled[:, 2])
    assert scaled[:, 4].std() == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize("outlier", [1e30, -3.4e38, 1e12])
@pytest.mark.parametrize("bag", [0, 59], ids=["in training", "in a test bag"])
def test_outlier_does_not_affect_other_bags(outlier, bag):
    rng = np.random.default_rng(0)
    y = np.arange(60) % 2
    arrays = [rng.normal([3 * label, 0, 0], 1, (5, 3)) for label in y]
    arrays[bag][2, 0] = outlier
    bags = Bags.from_arrays(arrays)
    model = Model(NSK(), {}, [Scaler()], Classification((0, 1))).fit(bags[:40], y[:40], None, 0)
    predicted, scores = model.predict_with_scores(bags[40:])
    assert np.array_equal(predicted[:-1], y[40:-1])
    np.testing.assert_allclose(scores[:-1], model.predict_with_scores(bags[40:-1])[1], atol=1e-3)
