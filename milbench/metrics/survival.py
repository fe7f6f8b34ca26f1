"""Harrell's concordance index. `y` has the columns time and event, and the score is a risk."""

import numpy as np

from milbench.metrics.base import Jackknife, Metric, Predictions
from milbench.metrics.within_folds import can_rank_within_folds, jackknife_concordance, rank_densely


def compute_c_index(time: np.ndarray, event: np.ndarray, risk: np.ndarray) -> float | None:
    """Return the fraction of comparable pairs in which the earlier event has the higher risk.

    An event is comparable with a later time, and with a censoring at the same time. Tied risks
    count as a half.

    Parameters
    ----------
    time, event, risk : ndarray of shape (n_rows,)
        `event` is 1 for an event and 0 for a censored time.

    Returns
    -------
    float or None
        None if no pair is comparable.
    """
    predictions = Predictions.from_arrays(np.column_stack([time, event]), risk, risk[:, None])
    return SURVIVAL_METRICS["c_index"].compute(predictions)


def _rank_outcomes(y: np.ndarray) -> np.ndarray:
    """Rank by time; a censoring follows the events of its time."""
    return rank_densely(2 * rank_densely(y[:, 0]) + (y[:, 1] == 0))


def _has_comparable_pairs(predictions: Predictions) -> bool:
    y = predictions.y
    return can_rank_within_folds(predictions.fold_indices, _rank_outcomes(y), y[:, 1] == 1)


def _jackknife_c_index(predictions: Predictions) -> Jackknife:
    outcomes = _rank_outcomes(predictions.y)
    risks = rank_densely(predictions.scores[:, 0])
    is_event = predictions.y[:, 1] == 1
    is_any = np.ones_like(is_event)
    last = len(risks) - 1

    def count_pairs(groups: np.ndarray) -> np.ndarray:
        counts = _count_dominated(groups, outcomes, last - risks, is_any, is_event)
        return counts + _count_dominated(groups, last - outcomes, risks, is_event, is_any)

    return jackknife_concordance(predictions, count_pairs)


def _count_dominated(
    groups: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    is_query: np.ndarray,
    is_counted: np.ndarray,
) -> np.ndarray:
    """Count a query's rows in its group that are lower in both ranks, and those lower in `first`.

    A tie in `second` counts as a half. Each level of a Fenwick tree is one sort and one search.
    """
    offsets = groups * len(groups)
    first = offsets + first
    second = rank_densely(offsets + second)
    order = np.flatnonzero(is_counted)[np.argsort(first[is_counted])]
    starts = first[order].searchsorted(offsets[is_query])
    stops = first[order].searchsorted(first[is_query])
    values = second[order]
    thresholds = second[is_query]
    n_below = -starts.astype(float)  # the rows of earlier groups are lower in both ranks
    for level in range(len(order).bit_length()):
        keys = np.sort((np.arange(len(order)) >> level) * len(groups) + values)
        queries = np.flatnonzero(stops & (1 << level))
        blocks = (stops[queries] >> level) - 1
        targets = blocks * len(groups) + thresholds[queries]
        positions = (keys.searchsorted(targets) + keys.searchsorted(targets, "right")) / 2
        n_below[queries] += positions - (blocks << level)
    counts = np.zeros((2, len(groups)))
    counts[:, is_query] = [n_below, stops - starts]
    return counts


def _compute_pair_weights(y: np.ndarray) -> np.ndarray:
    """Give half of the weight to the events and half to all rows, as in a comparable pair."""
    return y[:, 1] / y[:, 1].mean() + 1


SURVIVAL_METRICS = {
    "c_index": Metric(
        "C-index",
        _jackknife_c_index,
        is_defined=_has_comparable_pairs,
        fold_dependence=1,
        compute_weights=_compute_pair_weights,
    )
}
