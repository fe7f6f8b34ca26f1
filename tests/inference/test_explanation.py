"""Predictions and rankings of a method whose instance scores are the instances themselves."""

import numpy as np
import pandas as pd
import pytest

from milbench import Method
from milbench.bags import as_bags
from milbench.inference.explanation import format_title, rank_instances
from milbench.inference.trained_model import TrainedModel
from milbench.methods.model import Model
from milbench.tasks.classification import Classification

BAGS = as_bags(
    [
        np.array([[0, 1, 0], [9, 2, 0], [1, 5, 0], [5, 0, 0], [0, 3, 0]]),
        np.empty((0, 3)),
        np.array([[0, 0, 2], [0, 0, 4]]),
    ]
)


class MaxPooling(Method):
    def _fit(self, bags, y, groups):
        pass

    def _scores(self, bags):
        return np.array([bag.max(axis=0) for bag in bags])

    def _instance_scores(self, bags):
        return np.concatenate(list(bags))


class ScoresOnly(Classification):
    """A task whose predictions have no `predicted` column."""

    def format_predictions(self, predicted, scores, y=None):
        return super().format_predictions(predicted, scores).drop(columns="predicted")


@pytest.fixture
def model():
    task = Classification(("a", "b", "c"))
    estimator = Model(MaxPooling(), {}, [], task)
    estimator.fit(as_bags(list(np.eye(3)[:, None])), np.arange(3), None, seed=0)
    return TrainedModel(estimator, task.to_record() | {"n_features": 3})


def test_empty_bag_gets_missing_values(model):
    table = model.predict(BAGS)
    assert list(table) == ["bag", "predicted", "score_a", "score_b", "score_c", "n_instances"]
    assert table["predicted"].fillna("").tolist() == ["a", "", "c"]
    np.testing.assert_array_equal(table["score_a"], [9, np.nan, 0])
    assert table["n_instances"].tolist() == [5, 0, 2]
    pd.testing.assert_frame_equal(model.predict(BAGS[[1]]), table[1:2].reset_index(drop=True))


def test_instances_are_ranked_for_the_predicted_class(model):
    ranking = rank_instances(model, BAGS)
    assert list(ranking) == ["bag", "predicted", "rank", "instance", "score", "weight"]
    assert ranking["instance"].tolist() == [1, 3, 2, 0, 4, 1, 0]
    assert ranking["weight"].tolist() == [1, 0.5, 0, 0, 0, 1, 0]
    assert format_title(ranking) == "predicted: a"


def test_instances_are_ranked_for_the_requested_class(model):
    ranking = rank_instances(model, BAGS[[0]], "b")
    assert list(ranking)[:4] == ["bag", "predicted", "class", "rank"]
    assert ranking["instance"].tolist() == [2, 4, 1, 0, 3]
    assert format_title(ranking) == "evidence for b; predicted: a"


def test_bags_without_instances_give_an_empty_ranking(model):
    assert rank_instances(model, BAGS[[1]]).empty


def test_task_without_predicted_column_is_explained_by_its_highest_score(model):
    model.task = ScoresOnly(model.task.classes)
    ranking = rank_instances(model, BAGS)
    assert ranking["class"].tolist() == ["a"] * 5 + ["c"] * 2
    assert format_title(ranking) == "evidence for a"
