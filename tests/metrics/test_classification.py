from itertools import permutations

import numpy as np
import pytest
from builders import create_predictions
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from milbench.metrics.auc import compute_auc
from milbench.metrics.classification import CLASSIFICATION_METRICS, compute_confusion_matrix


def compute_metric(name, predictions):
    return CLASSIFICATION_METRICS[name].compute(predictions)


@given(st.integers(0, 999))
def test_scores_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    y, predicted = np.array([0, 1, 2, *rng.integers(0, 3, 17)]), rng.integers(0, 3, 20)
    is_positive, scores = y[:, None] == range(3), rng.integers(0, 5, (20, 3))
    predictions = create_predictions(y, predicted, scores, units=np.arange(20) // 3)
    expected = {
        "accuracy": metrics.accuracy_score(y, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted),
        "macro_f1": metrics.f1_score(y, predicted, average="macro"),
        "auc": metrics.roc_auc_score(is_positive, scores),
        "average_precision": metrics.average_precision_score(is_positive, scores),
        "brier": None,
    }
    assert {
        name: compute_metric(name, predictions) for name in CLASSIFICATION_METRICS
    } == pytest.approx(expected)
    assert compute_auc(is_positive, scores) == pytest.approx(expected["auc"])
    counts = compute_confusion_matrix(predictions)
    assert counts.tolist() == metrics.confusion_matrix(y, predicted).tolist()


def test_auc_ignores_the_offset_of_a_fold_that_tests_both_classes():
    y, fold = np.arange(60) % 2, np.repeat([0, 1, 2], [10, 20, 30])
    score = np.random.default_rng(0).normal(y)
    areas = [metrics.roc_auc_score(y[fold == f], score[fold == f]) for f in range(3)]
    predictions = create_predictions(y, y, np.outer(score + 9 * fold, [-1, 1]), folds=fold)
    assert compute_metric("auc", predictions) == pytest.approx(
        np.average(areas, weights=[10, 20, 30])
    )


@pytest.mark.parametrize("name", ["auc", "average_precision"])
def test_one_fold_with_both_classes_is_not_enough_to_rank(name):
    y = np.arange(60) % 2
    folds = np.maximum(np.arange(60) - 1, 0)
    assert compute_metric(name, create_predictions(y, y, folds=folds)) is None


def test_a_class_that_most_folds_lack_is_ranked_within_the_others():
    y = (np.arange(100) < 3).astype(int)
    folds = np.arange(100) % 10
    scores = np.outer(y + 9 * folds, [-1, 1])
    assert compute_metric("auc", create_predictions(y, y, scores, folds=folds)) == 1


def test_two_classes_agree_with_scikit_learn_on_the_second():
    rng = np.random.default_rng(0)
    y = (rng.random(50) < 0.3).astype(int)
    probabilities = rng.random(50)
    predictions = create_predictions(y, y, np.column_stack([1 - probabilities, probabilities]))
    expected = metrics.average_precision_score(y, probabilities)
    assert compute_metric("average_precision", predictions) == pytest.approx(expected)
    expected = metrics.brier_score_loss(y, probabilities)
    assert compute_metric("brier", predictions) == pytest.approx(expected)


def test_chance_average_precision_is_the_mean_over_all_rankings():
    y = np.array([0, 0, 0, 1, 1])
    metric = CLASSIFICATION_METRICS["average_precision"]
    rankings = [create_predictions(y, y, np.outer(r, [-1, 1])) for r in permutations(range(5))]
    expected = np.mean([metric.compute(each) for each in rankings])
    assert metric.compute_chance(rankings[0]) == pytest.approx(expected)


def test_a_missing_score_ranks_last():
    scores = np.array([[np.nan, 0], [1, 0], [0, 1], [0, 1]])
    assert (
        compute_metric("auc", create_predictions([0, 0, 1, 1], [1, 0, 1, 1], scores))
        == (0.5 + 1) / 2
    )
