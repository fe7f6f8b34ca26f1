"""Metrics for several labels. `y` has a column of 0 and 1 for each, and NaN is masked."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from milbench.metrics.auc import (
    binarize_outputs,
    create_auc_metric,
    create_average_precision_metric,
    rank_nan_last,
)
from milbench.metrics.base import Jackknife, Metric, Predictions, jackknife_mean


def _binarize_labels(predictions: Predictions) -> Iterator[Predictions]:
    return binarize_outputs(predictions, predictions.y)


def _get_rankable_mask(y: np.ndarray) -> np.ndarray:
    """Return True for the rows that have both a positive and a negative label."""
    return (y == 1).any(axis=1) & (y == 0).any(axis=1)


def _jackknife_lrap(predictions: Predictions) -> Jackknife:
    rows = predictions.select_rows(_get_rankable_mask(predictions.y))
    scores = pd.DataFrame(rank_nan_last(rows.scores))
    ranks, positive_ranks = (
        scores.where(mask).rank(axis=1, method="max", ascending=False).to_numpy()
        for mask in (~np.isnan(rows.y), rows.y == 1)
    )
    return jackknife_mean(rows, np.nanmean(positive_ranks / ranks, axis=1))


def _compute_balanced_weights(y: np.ndarray) -> np.ndarray:
    """Give the positive and the negative rows of each label the same total weight."""
    sides = np.hstack([y == 0, y == 1])
    return sides @ (1 / np.maximum(sides.sum(axis=0), 1))


MULTILABEL_METRICS = {
    "auc": replace(create_auc_metric(_binarize_labels), compute_weights=_compute_balanced_weights),
    "average_precision": replace(
        create_average_precision_metric(_binarize_labels), compute_weights=_compute_balanced_weights
    ),
    "lrap": Metric(
        "label-ranking average precision",
        _jackknife_lrap,
        is_defined=lambda predictions: bool(_get_rankable_mask(predictions.y).any()),
        compute_weights=lambda y: _get_rankable_mask(y).astype(float),
    ),
}
