"""The code paths of large data, reached by lowering the size limits."""

import re
import tracemalloc

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.preprocessing import StandardScaler

from milbench import Bags, InstanceTransformer, MilbenchError, Scaler
from milbench.bags import as_bags
from milbench.methods.model import Model
from milbench.numerics.pca import CappedPCA
from milbench.numerics.sampling import sample_instances
from milbench.plugins import methods
from milbench.tasks.classification import Classification
from milbench.utils import scratch
from milbench.utils.parallel import run_tasks

Y = np.arange(12) % 2
ARRAYS = [np.random.default_rng(n).normal(y, 3, (5 * n, 4)) for n, y in enumerate(Y)]
FLOAT16_ARRAYS = [array.astype(np.float16) for array in ARRAYS]
LINEAR = [
    methods.Pooling(),
    methods.DLMIL(n_words=4, n_rounds=5),
    methods.BoW(n_words=4),
    methods.Fisher(n_components=2),
    methods.VLAD(n_components=2),
    methods.MISVM(),
    methods.MILBoost(n_rounds=5),
]
QUADRATIC = [
    methods.NSK(),
    methods.MIGraph(),
    methods.CitationKNN(),
    methods.MInD(),
    methods.MILES(),
]


def create_memmap_bags(arrays, monkeypatch):
    """Return memory-mapped bags, and disable in-memory copies for the rest of the test."""
    monkeypatch.setattr(scratch, "MAX_VALUES_IN_MEMORY", 0)
    bags = Bags(scratch.stack_blocks(arrays), np.cumsum([0, *map(len, arrays)]))
    assert bags.matrix.dtype == np.float16 and not bags.matrix.flags.writeable
    return bags


def fit_and_predict(method, transformers, bags):
    model = Model(method, {}, transformers, Classification((0, 1))).fit(bags[2:], Y[2:], None, 0)
    return *model.predict_with_scores(bags), model.instance_scores(bags)


@pytest.mark.parametrize("transformers", [[], [Scaler()], [StandardScaler(), Scaler()]], ids=len)
@pytest.mark.parametrize("method", LINEAR + QUADRATIC, ids=repr)
def test_float16_memmap_matches_in_memory_predictions(method, transformers, monkeypatch):
    expected = fit_and_predict(method, transformers, Bags.from_arrays(FLOAT16_ARRAYS))
    monkeypatch.setattr("milbench.bags._CHUNK_VALUES", 28)
    np.testing.assert_equal(
        fit_and_predict(method, transformers, create_memmap_bags(FLOAT16_ARRAYS, monkeypatch)),
        expected,
    )


@pytest.mark.parametrize("method", LINEAR, ids=repr)
def test_no_fold_copies_the_bags(method, monkeypatch):
    fit_and_predict(method, [Scaler()], create_memmap_bags(FLOAT16_ARRAYS, monkeypatch))  # compiles
    monkeypatch.setattr("milbench.methods.transform.MAX_FIT_VALUES", 2**16)
    rng = np.random.default_rng(0)
    bags = create_memmap_bags(
        [rng.random((10_000, 128), np.float32).astype("f2") + y for y in Y.tolist()], monkeypatch
    )
    tracemalloc.start()
    fit_and_predict(method, [Scaler()], bags)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 0.5 * 4 * bags.matrix.size


def test_workers_map_the_file_and_get_no_copy(monkeypatch):
    bags = create_memmap_bags(FLOAT16_ARRAYS, monkeypatch)

    def get_path_and_sum(bags):
        mapped = bags.matrix if isinstance(bags.matrix, np.memmap) else bags.matrix.base
        return str(mapped.filename), bags.stacked().sum()

    assert (
        list(run_tasks(get_path_and_sum, [(bags,)] * 2, 2, "fold")) == [get_path_and_sum(bags)] * 2
    )


@pytest.mark.parametrize("is_large", [False, True])
def test_positions_survive_transformers(is_large, monkeypatch):
    bags = (
        create_memmap_bags(FLOAT16_ARRAYS, monkeypatch)
        if is_large
        else Bags.from_arrays(FLOAT16_ARRAYS)
    )
    bags.positions = np.arange(2 * bags.n_instances).reshape(-1, 2)
    transformed = subset = bags[[7, 0, 3]]
    for transformer in (Scaler(), CappedPCA(2)):
        transformed = InstanceTransformer(transformer).fit_transform(transformed)
    expected = CappedPCA(2).fit_transform(StandardScaler().fit_transform(subset.stacked()))
    np.testing.assert_allclose(np.vstack(list(transformed)), expected, atol=1e-5)
    np.testing.assert_array_equal(
        transformed.positions[transformed.rows], bags.positions[subset.rows]
    )
    assert transformed.n_features == 2 and transformed[1].shape == (0, 2)


def test_matrix_of_lazily_scaled_bags_raises(monkeypatch):
    scaled = InstanceTransformer(Scaler()).fit_transform(
        create_memmap_bags(FLOAT16_ARRAYS, monkeypatch)
    )
    with pytest.raises(MilbenchError, match=r"bags\.take"):
        scaled.matrix[scaled.rows]


def test_two_cohorts_are_joined_on_disk(monkeypatch):
    first = create_memmap_bags(FLOAT16_ARRAYS, monkeypatch)[[3, 1]]
    second = create_memmap_bags(FLOAT16_ARRAYS[4:6], monkeypatch)
    both = Bags.concatenate(first, second, list("abcd"))
    np.testing.assert_equal(list(both), [FLOAT16_ARRAYS[index] for index in (3, 1, 4, 5)])
    assert both.matrix.dtype == np.float16 and isinstance(both.matrix.base, np.memmap)


@pytest.mark.parametrize("method", QUADRATIC, ids=repr)
def test_cost_limit_error_suggests_a_feasible_max_instances(method, monkeypatch):
    monkeypatch.setattr("milbench.numerics.bag_pairs.OPERATIONS_PER_HOUR", 2e6)
    bags = Bags.from_arrays(ARRAYS)
    with pytest.raises(MilbenchError, match="hours a fold") as error:
        fit_and_predict(method, [], bags)
    size = int(re.search(r"dataset.max_instances=(\d+)", str(error.value))[1])
    assert len(fit_and_predict(method, [], sample_instances(bags, size))[0]) == len(bags)


def test_copy_for_plain_classifier_respects_memory_limit(monkeypatch):
    monkeypatch.setattr("milbench.utils.memory.get_memory_limit", lambda: 4000)
    with pytest.raises(MilbenchError, match=r"own copy of the bags .*max_instances=5 "):
        fit_and_predict(DummyClassifier(), [], Bags.from_arrays(ARRAYS))


def test_batched_predictions_match_unbatched(monkeypatch):
    bags = Bags.from_arrays(ARRAYS)
    unbatched = fit_and_predict(methods.MISVM(), [StandardScaler()], bags)
    monkeypatch.setattr("milbench.methods.model.MAX_BATCH_VALUES", 100)
    batched = fit_and_predict(methods.MISVM(), [StandardScaler()], bags)
    for actual, expected in zip(batched, unbatched, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_only_unvalidated_bags_are_checked_for_nan():
    bags = Bags.from_arrays(ARRAYS)
    subset = as_bags(bags)[1:3]
    bags.matrix[0] = np.nan
    assert as_bags(subset) is subset
    with pytest.raises(MilbenchError, match="Bag 1 holds a NaN"):
        as_bags(bags)
