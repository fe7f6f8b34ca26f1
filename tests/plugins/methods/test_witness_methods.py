from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, approx_fprime, minimize
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.svm import SVC

from milbench.bags import Bags
from milbench.errors import MilbenchError
from milbench.methods.one_vs_rest import add_witness_class_grid
from milbench.methods.tuning import Tuned
from milbench.plugins.datasets.planted import Planted
from milbench.plugins.methods import MISVM, SIL, MILBoost, MISVMInstance, Pooling
from milbench.plugins.methods.milboost import _compute_gradients, _sample_gradients

METHODS = [MISVM(), MISVM("rbf", C=10), SIL(), MISVMInstance(), MILBoost()]
# Without the folds for the threshold, which depend on the order of the classes.
NO_THRESHOLD_FOLDS = {SIL: {"balanced": False}, MISVMInstance: {"balanced": False}}


def load_planted(**settings):
    data = Planted(**settings).load()
    return data.items, np.unique(data.labels, return_inverse=True)[1]


def compute_objective(method, bags, y):
    slacks = np.maximum(1 - (2 * y - 1) * method.decision_function(bags), 0)
    return np.sum(method.models_[0].points ** 2) / 2 + method.C * slacks.sum()


@pytest.mark.parametrize("start", ["annealed", "paper"])
def test_misvm_solves_the_whole_quadratic_programme_of_its_witnesses(start):
    bags, y = load_planted(n_bags=16, bag_size=30, n_features=4, separation=2.5)
    method = MISVM(C=0.5, balanced=False, start=start).fit(bags, y)
    # The variables are w, b and a slack for each bag.
    constraints = [
        np.r_[(2 * label - 1) * np.r_[x, 1], np.eye(16)[i]]
        for i, (bag, label, bag_scores) in enumerate(
            zip(bags, y, method.instance_scores(bags), strict=True)
        )
        for x in (bag[[bag_scores.argmax()]] if label else bag)
    ]
    best = minimize(
        lambda v: v[:4] @ v[:4] / 2 + 0.5 * v[5:].sum(),
        np.r_[np.zeros(5), np.ones(16)],
        method="SLSQP",
        bounds=[(None, None)] * 5 + [(0, None)] * 16,
        constraints=LinearConstraint(np.array(constraints), 1),
    )
    assert best.success
    assert compute_objective(method, bags, y) == pytest.approx(best.fun, rel=2e-3)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("method_class", [MISVM, SIL, MISVMInstance])
def test_bags_of_one_instance_give_an_ordinary_svm(method_class, kernel):
    bags, y = load_planted(n_bags=80, bag_size=1, separation=2.0)
    reference = SVC(kernel=kernel, C=2.0, gamma=0.1, tol=1e-6).fit(bags.matrix, y)
    scores = method_class(kernel, 2.0, 0.1, balanced=False).fit(bags, y).decision_function(bags)
    np.testing.assert_allclose(scores, reference.decision_function(bags.matrix), atol=0.01)


def test_annealing_finds_rare_witnesses_in_large_bags():
    bags, y = load_planted(n_bags=120, bag_size=500, witness_rate=0.01, separation=6.0)
    assert MISVM().fit(bags[:80], y[:80]).score(bags[80:], y[80:]) >= 0.95


def test_misvm_instance_agrees_with_the_papers_loop_around_libsvm():
    bags, y = load_planted(n_bags=30, bag_size=6, witness_rate=0.5, separation=3.0)
    in_positive_bag = y[bags.bag_indices] == 1
    labels = in_positive_bag
    previous = None
    while not np.array_equal(labels, previous):
        scores = SVC(gamma=0.05).fit(bags.matrix, labels).decision_function(bags.matrix)
        is_best = np.concatenate(
            [bag_scores == bag_scores.max() for bag_scores in bags.split(scores)]
        )
        previous = labels
        labels = in_positive_bag & ((scores >= 0) | is_best)
    assert labels.sum() < in_positive_bag.sum()
    method = MISVMInstance(gamma=0.05, balanced=False).fit(bags, y)
    np.testing.assert_allclose(np.concatenate(method.instance_scores(bags)), scores, atol=0.01)


def test_sil_does_not_call_every_bag_positive_when_it_overfits():
    bags, y = load_planted(n_bags=400, bag_size=8, witness_rate=0.5, separation=3.0, n_features=100)
    assert SIL(C=100).fit(bags[:150], y[:150]).score(bags[150:], y[150:]) > 0.75


@pytest.mark.parametrize("method_class", [SIL, MISVMInstance])
def test_a_kernel_matrix_too_large_is_refused_with_an_alternative(method_class, monkeypatch):
    bags, y = load_planted(bag_size=50)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=5e8))
    with pytest.raises(MilbenchError, match=r"10,000 instances would need about 0.4 GB.*misvm"):
        method_class().fit(bags, y)


@pytest.mark.parametrize("method", METHODS, ids=repr)
def test_class_of_empty_bags_does_not_affect_other_classes(method):
    bags, y = load_planted(n_bags=40, n_classes=4, bag_size=5, witness_rate=0.6, separation=8.0)
    arrays = [bag[:0] if label == 2 else bag for bag, label in zip(bags, y, strict=True)]
    predicted = clone(method).fit(arrays, y).predict(arrays)
    np.testing.assert_array_equal(predicted[y != 2], y[y != 2])


@pytest.mark.parametrize("method", METHODS, ids=repr)
def test_identical_instances_give_finite_scores(method):
    bags = [np.ones((size, 3)) for size in (1, 2, 3, 4)]
    assert np.isfinite(clone(method).fit(bags, [0, 1, 0, 1]).decision_function(bags)).all()


def test_milboosts_gradient_is_that_of_the_noisy_or_likelihood():
    offsets = np.array([0, 3, 4, 9])
    positive = np.array([True, True, False])
    logits = np.random.default_rng(0).normal(size=9)
    costs = np.array([1.0, 2.0, 0.5])

    def compute_likelihood(logits):
        misses = np.multiply.reduceat(1 - expit(logits), offsets[:-1])
        return costs @ np.log(np.where(positive, 1 - misses, misses))

    gradients = np.empty(9)
    total = _compute_gradients(np.exp(logits), offsets, positive, costs, gradients)
    np.testing.assert_allclose(gradients, approx_fprime(logits, compute_likelihood), atol=1e-5)
    assert total == pytest.approx(np.abs(gradients).sum())


@pytest.mark.parametrize(("odds", "expected"), [(1e-100, 1.0), (1e100, 0.0)])
def test_milboost_gradient_is_stable_at_extreme_odds(odds, expected):
    gradients = np.empty(5000)
    bag = (np.array([0, 5000]), np.array([True]), np.ones(1))
    assert _compute_gradients(np.full(5000, odds), *bag, gradients) == pytest.approx(expected)


def test_milboosts_sample_is_small_and_unbiased():
    gradients = np.random.default_rng(0).normal(size=50) ** 3
    mean = np.zeros(50)
    rows = np.empty(50, np.int64)
    phases = np.arange(2000) / 2000
    for phase in phases:
        sampled = gradients.copy()
        n = _sample_gradients(sampled, np.abs(gradients).sum() / 10, phase, rows)
        assert n <= 10
        mean[rows[:n]] += sampled[:n] / len(phases)
    np.testing.assert_allclose(mean, gradients, atol=0.01)


def test_milboost_scores_a_bag_by_the_noisy_or_of_its_instances():
    bags, y = load_planted(n_bags=20)
    method = MILBoost(n_rounds=20).fit(bags, y)
    probabilities = [
        1 - np.prod(1 - expit(F - np.log(len(F)))) for F in method.instance_scores(bags)
    ]
    np.testing.assert_allclose(expit(method.decision_function(bags)), probabilities)


def test_milboost_learns_from_bags_of_very_different_sizes():
    rng = np.random.default_rng(0)
    y = np.arange(100) % 2
    arrays = [rng.normal(size=(size, 4)) for size in np.geomspace(20, 5000, 100).astype(int)]
    for bag in arrays[1::2]:
        bag[: len(bag) // 10, 0] += 5
    bags = Bags.from_arrays(arrays)
    train = np.arange(100) % 4 < 2
    scores = MILBoost().fit(bags[train], y[train]).decision_function(bags[~train])
    assert roc_auc_score(y[~train], scores) > 0.99
    assert balanced_accuracy_score(y[~train], scores > 0) > 0.95


@pytest.mark.parametrize("method", METHODS)
def test_flipping_labels_and_witness_class_negates_scores(method):
    bags, y = load_planted(n_bags=30, bag_size=6)
    original = clone(method).set_params(**NO_THRESHOLD_FOLDS.get(type(method), {}))
    flipped = clone(original).set_params(witness_class=0).fit(bags, 1 - y)
    original.fit(bags, y)
    np.testing.assert_allclose(flipped.decision_function(bags), -original.decision_function(bags))
    np.testing.assert_allclose(
        flipped.instance_scores(bags), -np.array(original.instance_scores(bags))
    )
    assert flipped.predict([np.empty((0, 16))]) == [1]


@pytest.mark.parametrize("witness_class", [0, 1])
@pytest.mark.parametrize("method", [MISVM(), SIL(), MISVMInstance(), MILBoost(n_rounds=40)])
def test_the_search_finds_the_class_that_holds_the_witnesses(method, witness_class):
    bags, y = load_planted(n_bags=120, n_features=4, separation=7)
    y = y if witness_class else 1 - y
    tuned = Tuned(method, add_witness_class_grid(method, {})).fit(bags[:60], y[:60])
    assert tuned.summary_["tuned_witness_class"] == witness_class
    assert tuned.score(bags[60:], y[60:]) > 0.9


def test_witness_class_is_searched_only_if_unset():
    assert add_witness_class_grid(MISVM(), {"C": [1]}) == {"witness_class": [1, 0], "C": [1]}
    assert (
        add_witness_class_grid(MISVM(witness_class=1), {})
        == add_witness_class_grid(Pooling(), {})
        == {}
    )
