import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import StandardScaler

from milbench.bags import Bags
from milbench.errors import MilbenchError
from milbench.methods.method import Method
from milbench.methods.model import Model
from milbench.methods.tuning import Tuned
from milbench.plugins.datasets import Planted
from milbench.plugins.methods import DLMIL, MILES, NSK, VLAD, BoW, Fisher, MInD
from milbench.tasks.classification import Classification

IS_VALIDATION = np.arange(48) % 4 == 0


def load_planted():
    data = Planted(n_bags=48, bag_size=5, n_features=6, separation=2).load()
    return data.items, np.unique(data.labels, return_inverse=True)[1]


class Column(Method):
    def __init__(self, column=0):
        self.column = column

    def _fit(self, bags, y, groups):
        self.ids_ = list(bags.ids)
        self.groups_ = groups

    def _scores(self, bags):
        return np.array([bag[0, self.column] for bag in bags])

    def grid_scores(self, bags, y, candidates, splits):
        assert not set(bags.ids.astype(int)) & set(np.flatnonzero(IS_VALIDATION))
        held_out = bags[np.concatenate([test for _, test in splits])]
        return [Column(**candidate)._scores(held_out) for candidate in candidates]


class Stopping(Column):
    def _fit(self, bags, y, groups, validation=None):
        self.validation_ = validation


class Plain(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, validation=None):
        self.fit_arguments_ = len(X), validation
        return self


def create_two_column_bags():
    """Return bags whose column 0 predicts the training labels, and column 1 the validation ones."""
    y = np.arange(48) // 4 % 2
    is_positive = np.column_stack([~IS_VALIDATION, IS_VALIDATION]) == y[:, None]
    return Bags(np.where(is_positive, 1, -1), np.arange(49)), y


def test_selection_uses_validation_bags_and_refit_excludes_them():
    bags, y = create_two_column_bags()
    tuned = Tuned(Column(), {"column": [0, 1]}).fit(bags, y, np.arange(48), IS_VALIDATION)
    assert tuned.summary_["inner_balanced_accuracy"] == tuned.summary_["tuned_column"] == 1
    assert tuned.best_.ids_ == list(bags.ids[~IS_VALIDATION])
    assert list(tuned.best_.groups_) == list(np.flatnonzero(~IS_VALIDATION))


def test_single_class_validation_falls_back_to_inner_folds():
    bags, y = create_two_column_bags()
    tuned = Tuned(Column(), {"column": [1, 0]}).fit(
        bags, np.where(IS_VALIDATION, 1, y), None, IS_VALIDATION
    )
    assert tuned.best_params_ == {"column": 0}


def test_fit_receives_validation_bags_of_training_classes():
    bags, y = create_two_column_bags()
    labels = np.array(["b", "c"])[y]
    labels[0] = "a"
    tuned = Tuned(Stopping(), {"column": [0, 1]}).fit(bags, labels, validation=IS_VALIDATION)
    assert list(tuned.classes_) == ["b", "c"]
    assert list(tuned.best_.validation_.bags.ids) == list(bags.ids[IS_VALIDATION][1:])
    assert list(tuned.best_.validation_.y) == list(y[IS_VALIDATION][1:])


def test_a_plain_classifier_gets_training_bags_only():
    model = Model(Plain(), {}, [], Classification((0, 1))).fit(
        *load_planted(), None, 0, validation=IS_VALIDATION
    )
    assert model.method_.fit_arguments_ == (36, None)


@pytest.mark.parametrize("mask", [np.ones(48, bool), np.arange(48) % 2, IS_VALIDATION[:5]])
def test_invalid_validation_mask_raises(mask):
    with pytest.raises(MilbenchError, match="validation"):
        Column().fit(*load_planted(), validation=mask)


@pytest.mark.parametrize(
    ("method", "grid", "tuned_names"),
    [
        (NSK(), {"gamma": [1, 4], "C": [1, 10]}, ["gamma", "C"]),
        (MILES(), {"gamma": [1, 4]}, ["gamma"]),
        (MInD(), {"C": [1, 10]}, ["C"]),
        (DLMIL(n_words=10, n_rounds=20, embedding="paper"), {}, ["gamma", "C"]),
        (DLMIL(n_words=10, n_rounds=20, embedding="angular"), {}, ["gamma", "C"]),
        (BoW(n_words=8), {}, ["C"]),
        (BoW(n_words=8, kernel="linear"), {}, ["C"]),
        (Fisher(), {}, ["C"]),
        (VLAD(), {}, ["C"]),
    ],
)
def test_validation_bags_affect_only_tuned_parameters(method, grid, tuned_names):
    bags, y = load_planted()
    model = Model(method, grid, [StandardScaler()], Classification((0, 1))).fit(
        bags, y, None, 0, validation=IS_VALIDATION
    )
    values = {
        name: model.method_.summary_["tuned_" + name if grid else name] for name in tuned_names
    }
    fixed = type(method)(**method.get_params() | values)
    reference = Model(fixed, {}, [StandardScaler()], Classification((0, 1))).fit(
        bags[~IS_VALIDATION], y[~IS_VALIDATION], None, 0
    )
    np.testing.assert_allclose(
        model.predict_with_scores(bags)[1], reference.predict_with_scores(bags)[1], atol=0.01
    )


def test_dlmil_tunes_gamma_on_validation_bags():
    # The classes alternate along a line, so a narrow kernel is right unless labels are swapped.
    points = np.random.default_rng(0).uniform(0, 6, 300)
    bags = points[:, None, None]
    y = points.astype(int) % 2
    is_validation = np.arange(300) >= 200
    true, swapped = (
        DLMIL(n_words=30, dictionary="per_class").fit(bags, labels, validation=is_validation)
        for labels in (y, np.where(is_validation, 1 - y, y))
    )
    assert true.gamma_ > swapped.gamma_
