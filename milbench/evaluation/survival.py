"""Kaplan-Meier curves and the log-rank test. `y` has the columns time and event."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy  # loads scipy.special on first use

from milbench.metrics.base import Predictions

#: The variance of the log-rank statistic grows by this factor when folds train on each other.
CROSS_VALIDATION_VARIANCE_FACTOR = 2


@dataclass(frozen=True)
class KaplanMeier:
    """The estimated survival function of a group, which may be empty.

    Attributes
    ----------
    y : ndarray of shape (n_rows, 2)
    times, survival : ndarray
        From each time on, the probability of no event so far. They start at 0 and 1.
    """

    y: np.ndarray
    times: np.ndarray
    survival: np.ndarray

    @classmethod
    def from_targets(cls, y: np.ndarray) -> Self:
        """Estimate the curve.

        Parameters
        ----------
        y : ndarray of shape (n_rows, 2)
        """
        times, indices, counts = np.unique(y[:, 0], return_inverse=True, return_counts=True)
        hazards = np.bincount(indices, y[:, 1]) / np.cumsum(counts[::-1])[::-1]
        return cls(y, np.append(0, times), np.append(1, np.cumprod(1 - hazards)))

    @property
    def censored_times(self) -> np.ndarray:
        """The times at which a row was censored."""
        return self.y[self.y[:, 1] == 0, 0]

    def evaluate(self, times: np.ndarray) -> np.ndarray:
        """Return the probability of no event up to and including each of `times`.

        Parameters
        ----------
        times : ndarray
        """
        return self.survival[self.times.searchsorted(times, "right") - 1]

    def count_at_risk(self, times: np.ndarray) -> np.ndarray:
        """Count the rows that are still observed at each of `times`.

        Parameters
        ----------
        times : ndarray
        """
        return len(self.y) - np.sort(self.y[:, 0]).searchsorted(times)


def assign_risk_groups(predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """Split the tested rows at the median training risk of their folds.

    Parameters
    ----------
    predictions : Predictions
        With `references`.

    Returns
    -------
    y : ndarray of shape (n_bags, 2)
        One row for each of `bag_indices`, however often it was tested.
    is_high_risk : ndarray of bool, of shape (n_bags,)
        Whether its risk was above the median in most of its folds.
    """
    bags = predictions.bag_indices
    _, first_rows, counts = np.unique(bags, return_index=True, return_counts=True)
    votes = np.bincount(bags, predictions.scores[:, 0] > predictions.references)
    return predictions.y[first_rows], votes > counts / 2


def compute_log_rank_p_value(
    y: np.ndarray, is_high_risk: np.ndarray, has_several_folds: bool = False
) -> float | None:
    """Return the two-sided p-value of the log-rank test between two groups.

    Parameters
    ----------
    y : ndarray of shape (n_rows, 2)
    is_high_risk : ndarray of bool, of shape (n_rows,)
    has_several_folds : bool
        Whether the groups come from models that were trained on each other's test rows. The
        uncorrected test then rejects too often.

    Returns
    -------
    float or None
        None if no event occurred while both groups had rows at risk.
    """
    times, n_events = np.unique(y[y[:, 1] == 1, 0], return_counts=True)
    n_at_risk = KaplanMeier.from_targets(y).count_at_risk(times)
    fractions = KaplanMeier.from_targets(y[is_high_risk]).count_at_risk(times) / n_at_risk
    tie_factors = (n_at_risk - n_events) / np.maximum(n_at_risk - 1, 1)
    variance = (n_events * tie_factors) @ (fractions * (1 - fractions))
    if variance == 0:
        return None
    if has_several_folds:
        variance *= CROSS_VALIDATION_VARIANCE_FACTOR
    excess_events = y[is_high_risk, 1].sum() - n_events @ fractions
    return float(scipy.special.chdtrc(1, excess_events**2 / variance))
