"""Multiple comparisons, and comparisons across datasets."""

from functools import lru_cache

import numpy as np
import pandas as pd


def adjust_holm(p_values: np.ndarray) -> np.ndarray:
    """Apply Holm's correction, which controls the family-wise error rate.

    Parameters
    ----------
    p_values : ndarray
    """
    order = np.argsort(p_values)
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def compute_mean_ranks(scores: np.ndarray) -> np.ndarray:
    """Return each method's mean rank. The highest score on a dataset has rank 1.

    Parameters
    ----------
    scores : ndarray of shape (n_datasets, n_methods)
    """
    return _rank_rows(-scores.round(12)).mean(axis=0)


def compute_signed_rank_tests(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Run Wilcoxon's exact two-sided test on each pair of methods, leaving out ties.

    Parameters
    ----------
    scores : ndarray of shape (n_datasets, n_methods)

    Returns
    -------
    p_values : ndarray of shape (n_methods, n_methods)
        With Holm's correction.
    is_higher : ndarray of bool, of the same shape
        Whether the row's method has the higher rank sum.
    """
    first, second = np.triu_indices(scores.shape[1], 1)
    differences = (scores[:, first] - scores[:, second]).T.round(12)
    is_tie = differences == 0
    ranks = _rank_rows(np.abs(differences)) - is_tie.sum(axis=1, keepdims=True)
    ranks = np.where(is_tie, 0, 2 * ranks).astype(int)  # doubled, as tied ranks end in a half
    positive_sums = (ranks * (differences > 0)).sum(axis=1)
    negative_sums = (ranks * (differences < 0)).sum(axis=1)
    statistics = np.minimum(positive_sums, negative_sums)
    tails = [
        _compute_rank_sum_cdf(tuple(sorted(row)))[statistic]
        for row, statistic in zip(ranks.tolist(), statistics, strict=True)
    ]
    p_values = np.eye(scores.shape[1])
    p_values[first, second] = p_values[second, first] = adjust_holm(2 * np.array(tails))
    is_higher = np.zeros(p_values.shape, bool)
    is_higher[first, second] = positive_sums > negative_sums
    is_higher[second, first] = negative_sums > positive_sums
    return p_values, is_higher


def _rank_rows(rows: np.ndarray) -> np.ndarray:
    return pd.DataFrame(rows).rank(axis=1).to_numpy()


@lru_cache(maxsize=256)
def _compute_rank_sum_cdf(ranks: tuple[int, ...]) -> np.ndarray:
    """Return the null distribution with ties, for which SciPy's test is not exact."""
    probabilities = np.zeros(sum(ranks) + 1)
    probabilities[0] = 1
    for rank in filter(None, ranks):
        probabilities[rank:] = probabilities[rank:] + probabilities[:-rank]
        probabilities /= 2
    return np.cumsum(probabilities)
