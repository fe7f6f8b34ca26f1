"""Rank statistics within folds, whose scores come from different models and are never pooled."""

from collections.abc import Callable

import numpy as np

from milbench.metrics.base import Jackknife, Predictions, compute_mean_ratio, divide_or_nan

#: The size of the leave-one-unit-out masks that are evaluated at a time.
MAX_MASK_ELEMENTS = 2**18


class FoldRanking:
    """The order of `values` within each fold.

    Parameters
    ----------
    fold_indices, values : ndarray of shape (n_rows,)
    """

    def __init__(self, fold_indices: np.ndarray, values: np.ndarray) -> None:
        keys = fold_indices * len(values) + rank_densely(values)
        self._order = np.argsort(keys)
        tie_indices = np.empty(len(keys), int)
        tie_indices[self._order] = np.cumsum(np.diff(keys[self._order], prepend=-1) > 0) - 1
        self._fold_start = _locate_groups(fold_indices)[0]
        self._tie_start, self._tie_stop = _locate_groups(tie_indices)

    def count_up_to(self, masks: np.ndarray) -> np.ndarray:
        """Count for each row the masked rows of its fold whose value is not higher.

        Parameters
        ----------
        masks : ndarray of bool, of shape (n_masks, n_rows)
        """
        counts = self._accumulate(masks)
        return counts.take(self._tie_stop, 1) - counts.take(self._fold_start, 1)

    def count_below(self, masks: np.ndarray) -> np.ndarray:
        """Like `count_up_to`, but a tie counts as a half.

        Parameters
        ----------
        masks : ndarray of bool, of shape (n_masks, n_rows)
        """
        counts = self._accumulate(masks)
        midpoints = (counts.take(self._tie_start, 1) + counts.take(self._tie_stop, 1)) / 2
        return midpoints - counts.take(self._fold_start, 1)

    def _accumulate(self, masks: np.ndarray) -> np.ndarray:
        return np.cumulative_sum(masks.take(self._order, 1), axis=1, include_initial=True)


def rank_densely(values: np.ndarray) -> np.ndarray:
    """Return the index of each value among the sorted distinct `values`.

    Parameters
    ----------
    values : ndarray of shape (n_rows,)
    """
    return np.unique(values, return_inverse=True)[1]


def can_rank_within_folds(
    fold_indices: np.ndarray, targets: np.ndarray, is_case: np.ndarray
) -> bool:
    """Return True if half of the cases are in folds where a case has a lower target than some row.

    Parameters
    ----------
    fold_indices, targets : ndarray of shape (n_rows,)
    is_case : ndarray of bool, of shape (n_rows,)
        The rows that limit the number of pairs: the rarer class, or the events.
    """
    if not is_case.any():
        return False
    highest = np.full(fold_indices.max() + 1, -np.inf)
    np.maximum.at(highest, fold_indices, targets.astype(float))
    has_pair = np.bincount(fold_indices, is_case & (targets < highest[fold_indices])) > 0
    return bool(has_pair[fold_indices[is_case]].mean() >= 0.5)


def sum_by_fold(fold_indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sum the columns of `values` that belong to each fold.

    Parameters
    ----------
    fold_indices : ndarray of shape (n_rows,)
    values : ndarray of shape (n_masks, n_rows)

    Returns
    -------
    ndarray of shape (n_masks, n_folds)
    """
    return np.array([np.bincount(fold_indices, row) for row in values])


def jackknife_concordance(
    predictions: Predictions, count_pairs: Callable[[np.ndarray], np.ndarray]
) -> Jackknife:
    """Average the fraction of concordant pairs over the folds that have a pair, by fold size.

    Parameters
    ----------
    predictions : Predictions
    count_pairs : callable
        From a group index per row to an array of shape (2, n_rows): each row's concordant pairs
        within its group, and all its pairs there.
    """
    folds = predictions.fold_indices
    counts = count_pairs(folds)
    totals = sum_by_fold(folds, counts) / 2  # both rows of a pair count it
    values = divide_or_nan(*totals)
    if predictions.n_units == 1:
        return _average_folds(predictions, values)
    cells, cell_folds, _ = _index_cells(predictions)
    losses = counts
    if len(cell_folds) < len(cells):  # a unit that holds both rows of a pair loses it only once
        losses = counts - count_pairs(cells) / 2
    reduced_values = divide_or_nan(*(totals[:, cell_folds] - sum_by_fold(cells, losses)))
    pair_weights = np.nan_to_num(divide_or_nan(np.bincount(folds), totals[1])) / len(folds)
    row_contributions = counts[0] * pair_weights[folds] / 2
    contributions = np.bincount(predictions.unit_indices, row_contributions, predictions.n_units)
    return _average_folds(predictions, values, reduced_values)._replace(contributions=contributions)


def jackknife_fold_statistic(
    predictions: Predictions, compute_statistic: Callable[[np.ndarray], np.ndarray]
) -> Jackknife:
    """Average a statistic over the folds that have it, by fold size.

    Parameters
    ----------
    predictions : Predictions
    compute_statistic : callable
        From masks of the rows to use, of shape (n_masks, n_rows), to an array of shape
        (n_masks, n_folds), which is NaN where the statistic is undefined.
    """
    n_rows = len(predictions.y)
    values = compute_statistic(np.ones((1, n_rows), bool))[0]
    if predictions.n_units == 1:
        return _average_folds(predictions, values)
    cells, cell_folds, _ = _index_cells(predictions)
    # Mask k leaves out the k-th unit of every fold at once.
    mask_indices = np.arange(len(cell_folds)) - _locate_groups(cell_folds)[0]
    n_masks = mask_indices.max() + 1
    n_chunks = min(n_masks, 1 + n_masks * n_rows // MAX_MASK_ELEMENTS)
    chunks = np.array_split(np.arange(n_masks)[:, None], n_chunks)
    reduced_values = np.vstack([compute_statistic(mask_indices[cells] != each) for each in chunks])
    return _average_folds(predictions, values, reduced_values[mask_indices, cell_folds])


def _locate_groups(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return for each row where its group starts and stops in the sorted `indices`."""
    bounds = np.cumulative_sum(np.bincount(indices), include_initial=True)
    return bounds[indices], bounds[indices + 1]


def _index_cells(predictions: Predictions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's cell, which is a unit within a fold, and each cell's fold and unit."""
    keys = predictions.fold_indices * predictions.n_units + predictions.unit_indices
    cell_keys, cells = np.unique(keys, return_inverse=True)
    return cells, *np.divmod(cell_keys, predictions.n_units)


def _average_folds(
    predictions: Predictions, values: np.ndarray, reduced_values: np.ndarray | None = None
) -> Jackknife:
    """Average the `values` that are not NaN; `reduced_values` are those without each cell."""
    sizes = np.bincount(predictions.fold_indices)
    terms = _weight_values(values, sizes)
    unit_losses = terms.sum(axis=1, keepdims=True)
    if reduced_values is not None:
        cells, cell_folds, cell_units = _index_cells(predictions)
        reduced_terms = _weight_values(reduced_values, sizes[cell_folds] - np.bincount(cells))
        losses = terms[:, cell_folds] - reduced_terms
        unit_losses = np.array([np.bincount(cell_units, x, predictions.n_units) for x in losses])
    return compute_mean_ratio(*terms.sum(axis=1, keepdims=True), *unit_losses[..., None])


def _weight_values(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), 0, [values * sizes, sizes])
