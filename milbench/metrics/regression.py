"""Metrics for a continuous target."""

import numpy as np

from milbench.metrics.base import (
    Jackknife,
    Metric,
    Predictions,
    compute_mean_ratio,
    divide_or_nan,
    jackknife_mean,
)
from milbench.metrics.within_folds import (
    FoldRanking,
    can_rank_within_folds,
    jackknife_fold_statistic,
    sum_by_fold,
)


def _jackknife_mae(predictions: Predictions) -> Jackknife:
    return jackknife_mean(predictions, np.abs(predictions.predicted - predictions.y))


def _jackknife_rmse(predictions: Predictions) -> Jackknife:
    errors = predictions.predicted - predictions.y
    mse, shifts, contributions = jackknife_mean(predictions, errors**2)
    return Jackknife(mse**0.5, np.sqrt(np.maximum(mse + shifts, 0)) - mse**0.5, contributions)


def _jackknife_r2(predictions: Predictions) -> Jackknife:
    """Score all rows together, against the mean of their own targets."""
    units = predictions.unit_indices
    deviations = predictions.y - predictions.y.mean()
    errors = np.bincount(units, (predictions.predicted - predictions.y) ** 2)[:, None]
    squares = np.bincount(units, deviations**2)[:, None]
    # Leaving a unit out also moves the mean, which lowers the remaining sum of squares.
    n_remaining = np.maximum(len(units) - np.bincount(units), 1)
    losses = squares + (np.bincount(units, deviations) ** 2 / n_remaining)[:, None]
    ratio, shifts, contributions = compute_mean_ratio(errors.sum(0), squares.sum(0), errors, losses)
    return Jackknife(1 - ratio, -shifts, -contributions)


def _jackknife_spearman(predictions: Predictions) -> Jackknife:
    """Correlate within folds. A fold whose predictions are constant has a correlation of 0."""
    folds = predictions.fold_indices
    rankings = [FoldRanking(folds, values) for values in (predictions.y, predictions.predicted)]

    def correlate_ranks(masks: np.ndarray) -> np.ndarray:
        mean_ranks = sum_by_fold(folds, masks).take(folds, 1) / 2
        true, predicted = (masks * (each.count_below(masks) - mean_ranks) for each in rankings)
        predicted_squares = np.maximum(sum_by_fold(folds, predicted**2), np.finfo(float).eps)
        norms = np.sqrt(sum_by_fold(folds, true**2) * predicted_squares)
        return divide_or_nan(sum_by_fold(folds, true * predicted), norms)

    return jackknife_fold_statistic(predictions, correlate_ranks)


def _has_varying_targets(predictions: Predictions) -> bool:
    return len(np.unique(predictions.y)) > 1


def _has_varying_folds(predictions: Predictions) -> bool:
    is_any = np.ones(len(predictions.y), bool)
    return can_rank_within_folds(predictions.fold_indices, predictions.y, is_any)


REGRESSION_METRICS = {
    "mae": Metric("MAE", _jackknife_mae, (0, np.inf), greater_is_better=False),
    "rmse": Metric("RMSE", _jackknife_rmse, (0, np.inf), greater_is_better=False),
    "r2": Metric("R squared", _jackknife_r2, (-np.inf, 1), is_defined=_has_varying_targets),
    "spearman": Metric(
        "Spearman correlation",
        _jackknife_spearman,
        (-1, 1),
        is_defined=_has_varying_folds,
        fold_dependence=1,
    ),
}
