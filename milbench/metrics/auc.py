"""The area under the ROC curve, and average precision."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from milbench.metrics.base import Jackknife, Metric, Predictions, divide_or_nan
from milbench.metrics.within_folds import (
    FoldRanking,
    can_rank_within_folds,
    jackknife_concordance,
    jackknife_fold_statistic,
    sum_by_fold,
)

#: From predictions to their binary problems, each with a boolean `y` and 1-D `scores`.
type Binarizer = Callable[[Predictions], Iterator[Predictions]]


def create_auc_metric(binarize: Binarizer) -> Metric:
    """Return the mean AUC of the problems that `binarize` yields.

    Parameters
    ----------
    binarize : callable
    """
    return _create_macro_metric("AUC", _jackknife_auc, binarize)


def create_average_precision_metric(binarize: Binarizer) -> Metric:
    """Return the mean average precision of the problems that `binarize` yields.

    Parameters
    ----------
    binarize : callable
    """

    def compute_chance(predictions: Predictions) -> float:
        return float(np.mean([_compute_random_precision(each) for each in binarize(predictions)]))

    metric = _create_macro_metric("average precision", _jackknife_average_precision, binarize)
    return replace(metric, compute_chance=compute_chance)


def binarize_outputs(predictions: Predictions, targets: np.ndarray) -> Iterator[Predictions]:
    """Yield the binary problem of each output that has both positive and negative rows.

    Parameters
    ----------
    predictions : Predictions
    targets : ndarray of shape (n_rows, n_outputs)
        1 is positive and 0 negative; a row with NaN is left out for that output.
    """
    for column, scores in zip(targets.T, predictions.scores.T, strict=True):
        is_known = ~np.isnan(column)
        if (column == 1).any() and (column == 0).any():
            problem = replace(predictions, y=column == 1, scores=rank_nan_last(scores))
            yield problem if is_known.all() else problem.select_rows(is_known)


def compute_auc(is_positive: np.ndarray, scores: np.ndarray) -> float | None:
    """Average one model's AUC over the outputs that have positive and negative rows.

    Parameters
    ----------
    is_positive : ndarray of bool, of shape (n_rows, n_outputs)
    scores : ndarray of shape (n_rows, n_outputs)
        NaN ranks last.

    Returns
    -------
    float or None
        None if no output has both kinds of row.
    """
    areas = []
    for positive, column in zip(is_positive.T, rank_nan_last(scores).T, strict=True):
        positives = np.sort(column[positive])
        negatives = np.sort(column[~positive])
        if len(positives) and len(negatives):
            counts = negatives.searchsorted(positives) + negatives.searchsorted(positives, "right")
            areas.append(counts.sum() / (2 * len(positives) * len(negatives)))
    return float(np.mean(areas)) if areas else None


def rank_nan_last(scores: np.ndarray) -> np.ndarray:
    """Replace NaN, the score of a class that a fold did not train on, with minus infinity.

    Parameters
    ----------
    scores : ndarray
    """
    return np.where(np.isnan(scores), -np.inf, scores)


def _create_macro_metric(
    title: str, jackknife_binary: Callable[[Predictions], Jackknife], binarize: Binarizer
) -> Metric:
    def jackknife_macro(predictions: Predictions) -> Jackknife:
        jackknives = map(jackknife_binary, binarize(predictions))
        values, shifts, contributions = zip(*jackknives, strict=True)
        return Jackknife(float(np.mean(values)), np.mean(shifts, 0), np.mean(contributions, 0))

    def is_defined(predictions: Predictions) -> bool:
        no_scores = np.broadcast_to(0.0, (len(predictions.y), _count_outputs(predictions.y)))
        problems = list(binarize(replace(predictions, scores=no_scores)))
        return bool(problems) and all(map(_can_rank_rarer_side, problems))

    return Metric(title, jackknife_macro, is_defined=is_defined, fold_dependence=1)


def _count_outputs(y: np.ndarray) -> int:
    return y.shape[1] if y.ndim == 2 else int(y.max(initial=0)) + 1


def _can_rank_rarer_side(problem: Predictions) -> bool:
    is_rarer = problem.y == (problem.y.mean() < 0.5)
    return can_rank_within_folds(problem.fold_indices, ~is_rarer, is_rarer)


def _jackknife_auc(problem: Predictions) -> Jackknife:
    is_positive = problem.y
    sides = np.array([~is_positive, is_positive])

    def count_pairs(groups: np.ndarray) -> np.ndarray:
        negatives_below, positives_below = FoldRanking(groups, problem.scores).count_below(sides)
        n_negative, n_positive = sum_by_fold(groups, sides).take(groups, 1)
        of_negative_rows = [n_positive - positives_below, n_positive]
        return np.where(is_positive, [negatives_below, n_negative], of_negative_rows)

    return jackknife_concordance(problem, count_pairs)


def _jackknife_average_precision(problem: Predictions) -> Jackknife:
    folds = problem.fold_indices
    ranking = FoldRanking(folds, -problem.scores)

    def compute_average_precision(masks: np.ndarray) -> np.ndarray:
        positives = masks & problem.y
        precisions = ranking.count_up_to(positives) / np.maximum(ranking.count_up_to(masks), 1)
        has_negative = sum_by_fold(folds, masks & ~problem.y) > 0
        n_positive = sum_by_fold(folds, positives)
        return divide_or_nan(sum_by_fold(folds, positives * precisions), n_positive * has_negative)

    return jackknife_fold_statistic(problem, compute_average_precision)


def _compute_random_precision(problem: Predictions) -> float:
    """Return the expected average precision of random scores, which exceeds the prevalence."""
    sizes = np.bincount(problem.fold_indices)
    n_positive = np.bincount(problem.fold_indices, problem.y)
    has_both = (n_positive > 0) & (n_positive < sizes)
    sizes = sizes[has_both]
    harmonic_numbers = np.cumsum(1 / np.arange(1, sizes.max() + 1))[sizes - 1]
    other_positives = (n_positive[has_both] - 1) / (sizes - 1)
    totals = harmonic_numbers + other_positives * (sizes - harmonic_numbers)
    return float(totals.sum() / sizes.sum())
