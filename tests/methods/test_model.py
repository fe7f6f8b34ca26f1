"""The scores of a Model, and the validation of labels."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.base import BaseEstimator

from milbench import Bags, Method, MilbenchError, Tuned
from milbench.methods.model import Model
from milbench.plugins.methods import Pooling
from milbench.tasks.classification import Classification

Y = np.arange(20) % 2
BAGS = Bags.from_arrays(
    [np.random.default_rng(n).normal(3 * y, 1, (4, 2)) for n, y in enumerate(Y)]
)


def compute_logits(bags):
    return np.array([[1.5, bag.mean()] for bag in bags])


class Logits(Method):
    def __init__(self, unused=0):
        self.unused = unused

    def _fit(self, bags, y, groups):
        pass

    def _scores(self, bags):
        return compute_logits(bags)


class Softmax(Logits):
    def _scores(self, bags):
        return softmax(compute_logits(bags), axis=1)


class WithProbabilities(Logits):
    def predict_proba(self, X):
        return softmax(compute_logits(X), axis=1)


class Plain(BaseEstimator):
    __init__ = Logits.__init__
    predict_proba = WithProbabilities.predict_proba

    def fit(self, X, y):
        return self

    def decision_function(self, X):
        return compute_logits(X) @ [-1, 1]

    def predict(self, X):
        return compute_logits(X).argmax(axis=1)


@pytest.mark.parametrize("grid", [{}, {"unused": [0, 1]}], ids=["untuned", "tuned"])
@pytest.mark.parametrize("method_class", [Softmax, WithProbabilities, Plain])
def test_probabilities_are_the_scores_unchanged(method_class, grid):
    predicted, scores = (
        Model(method_class(), grid, [], Classification((0, 1)))
        .fit(BAGS, Y, None, 0)
        .predict_with_scores(BAGS)
    )
    np.testing.assert_array_equal(scores, softmax(compute_logits(BAGS), axis=1))
    np.testing.assert_array_equal(predicted, Y)


def test_two_logits_give_their_difference():
    _, scores = (
        Model(Logits(), {}, [], Classification((0, 1)))
        .fit(BAGS, Y, None, 0)
        .predict_with_scores(BAGS)
    )
    np.testing.assert_allclose(scores, compute_logits(BAGS) @ [[1, -1], [-1, 1]])


def test_a_model_of_format_1_keeps_its_decision_function():
    model = Model(WithProbabilities(), {}, [], Classification((0, 1))).fit(BAGS, Y, None, 0)
    model.keeps_probabilities_ = False
    np.testing.assert_allclose(
        model.predict_with_scores(BAGS)[1], compute_logits(BAGS) @ [[1, -1], [-1, 1]]
    )


@pytest.mark.parametrize("dtype", [float, str, object])
def test_continuous_labels_are_rejected_and_grades_accepted(dtype):
    with pytest.raises(MilbenchError, match="continuous"):
        Logits().fit(BAGS, np.linspace(0, 1, 20).astype(dtype))
    assert len(Logits().fit(BAGS, (Y / 2).astype(dtype)).classes_) == 2


@pytest.mark.parametrize("n_bags", [31, 310])
def test_integer_ages_are_rejected_unless_declared_as_classes(n_bags):
    ages = 40 + np.arange(n_bags) % 31
    bags = ages[:, None, None].astype(float)
    with pytest.raises(MilbenchError, match="31 integers from 40 to 70"):
        Pooling().fit(bags, ages)
    tuned = Tuned(Pooling(), {"C": [1, 10]}).fit(bags, ages, task=Classification())
    assert tuned.classes_.tolist() == list(range(40, 71))


@pytest.mark.parametrize("first_index", [0, 1])
def test_many_class_indices_are_accepted_with_one_bag_each(first_index):
    y = first_index + np.arange(30)
    bags = np.eye(30)[:, None]
    np.testing.assert_array_equal(Pooling().fit(bags, y).predict(bags), y)


def test_model_trains_on_any_subset_of_many_classes():
    y = np.repeat(np.arange(20, 40), 2)
    bags = Bags.from_arrays(np.eye(40)[y, None])
    model = Model(Pooling(), {"C": [1, 10]}, [], Classification(tuple(range(40))))
    predicted, scores = model.fit(bags, y, None, 0).predict_with_scores(bags)
    np.testing.assert_array_equal(predicted, y)
    assert np.isnan(scores[:, :20]).all() and np.isfinite(scores[:, 20:]).all()


def test_model_rejects_predictions_that_are_not_training_labels():
    class OffByOne(Plain):
        def predict(self, X):
            return super().predict(X) + 1

    model = Model(OffByOne(), {}, [], Classification((0, 1))).fit(BAGS, Y, None, 0)
    with pytest.raises(MilbenchError, match="one training label"):
        model.predict_with_scores(BAGS)
