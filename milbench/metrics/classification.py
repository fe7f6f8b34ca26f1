"""Metrics for targets with one class per bag."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from milbench.metrics.auc import (
    binarize_outputs,
    create_auc_metric,
    create_average_precision_metric,
)
from milbench.metrics.base import (
    Jackknife,
    Metric,
    Predictions,
    compute_mean_ratio_of_sums,
    jackknife_mean,
)


def compute_confusion_matrix(predictions: Predictions) -> np.ndarray:
    """Count the predictions, with a row per true class and a column per predicted class.

    Parameters
    ----------
    predictions : Predictions

    Returns
    -------
    ndarray of shape (n_classes, n_classes)
    """
    n_classes = predictions.scores.shape[1]
    cells = predictions.y * n_classes + predictions.predicted
    return np.bincount(cells, minlength=n_classes**2).reshape(n_classes, n_classes)


def _count_by_unit(
    predictions: Predictions, classes: np.ndarray, mask: np.ndarray | None = None
) -> np.ndarray:
    """Count each unit's rows by `classes`, with a column for each class that was tested."""
    n_classes = predictions.scores.shape[1]
    cells = predictions.unit_indices * n_classes + classes
    counts = np.bincount(cells, mask, predictions.n_units * n_classes).reshape(-1, n_classes)
    return counts[:, np.bincount(predictions.y, minlength=n_classes) > 0]


def _count_correct(predictions: Predictions) -> np.ndarray:
    return _count_by_unit(predictions, predictions.y, predictions.y == predictions.predicted)


def _jackknife_accuracy(predictions: Predictions) -> Jackknife:
    return jackknife_mean(predictions, predictions.y == predictions.predicted)


def _jackknife_balanced_accuracy(predictions: Predictions) -> Jackknife:
    n_true = _count_by_unit(predictions, predictions.y)
    return compute_mean_ratio_of_sums(_count_correct(predictions), n_true)


def _jackknife_macro_f1(predictions: Predictions) -> Jackknife:
    n_true = _count_by_unit(predictions, predictions.y)
    n_predicted = _count_by_unit(predictions, predictions.predicted)
    n_correct = _count_correct(predictions)
    jackknife = compute_mean_ratio_of_sums(2 * n_correct, n_true + n_predicted)
    # With denominators that are the same for all methods, equal predictions contribute equally.
    return jackknife._replace(contributions=(n_correct / n_true.sum(axis=0)).mean(axis=1))


def _encode_one_hot(predictions: Predictions) -> np.ndarray:
    return predictions.y[:, None] == np.arange(predictions.scores.shape[1])


def _binarize_classes(predictions: Predictions) -> Iterator[Predictions]:
    return binarize_outputs(predictions, _encode_one_hot(predictions))


def _binarize_positive_classes(predictions: Predictions) -> Iterator[Predictions]:
    """Of two classes yield the second, which is the positive one; of more, yield all."""
    return islice(_binarize_classes(predictions), int(predictions.scores.shape[1] == 2), None)


def _jackknife_brier(predictions: Predictions) -> Jackknife:
    errors = np.nan_to_num(predictions.scores) - _encode_one_hot(predictions)
    return jackknife_mean(predictions, (errors**2).sum(axis=1) / 2)


def _compute_constant_brier(predictions: Predictions) -> float:
    """Return the Brier score of predicting the frequencies of the classes."""
    frequencies = np.bincount(predictions.y) / len(predictions.y)
    return float(1 - frequencies @ frequencies) / 2


def _are_probabilities(scores: np.ndarray) -> bool:
    return not (scores < 0).any() and np.allclose(np.nansum(scores, axis=1), 1, atol=1e-4)


CLASSIFICATION_METRICS = {
    "accuracy": Metric("accuracy", _jackknife_accuracy, in_percent=True, is_weighted=False),
    "balanced_accuracy": Metric("balanced accuracy", _jackknife_balanced_accuracy, in_percent=True),
    "macro_f1": Metric("macro F1", _jackknife_macro_f1),
    "auc": create_auc_metric(_binarize_classes),
    "average_precision": create_average_precision_metric(_binarize_positive_classes),
    "brier": Metric(
        "Brier score",
        _jackknife_brier,
        greater_is_better=False,
        is_weighted=False,
        fold_dependence=3,  # a model's overall confidence varies with its training set
        accepts_scores=_are_probabilities,
        compute_chance=_compute_constant_brier,
    ),
}
