"""The `Metric` type, and the predictions that it scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np


@dataclass(frozen=True)
class Predictions:
    """Encoded predictions, with a row each time that a bag was tested. Indices start at 0.

    Attributes
    ----------
    y, predicted : ndarray
        The true and the predicted targets, as `Task.encode_targets` gives them.
    scores : ndarray of shape (n_rows, n_outputs)
    bag_indices, repeat_indices : ndarray of shape (n_rows,)
    fold_indices : ndarray of shape (n_rows,)
        Counted across repeats, so each index stands for one fitted model.
    unit_indices : ndarray of shape (n_rows,)
        Indices into `unit_names`.
    unit_names : ndarray
        The independent sampling units: subjects, or else bags.
    references : ndarray of shape (n_rows,), optional
        What each row's fold learned from its training targets or risks: their mean or median.
    """

    y: np.ndarray
    predicted: np.ndarray
    scores: np.ndarray
    bag_indices: np.ndarray
    repeat_indices: np.ndarray
    fold_indices: np.ndarray
    unit_indices: np.ndarray
    unit_names: np.ndarray
    references: np.ndarray | None = None

    @classmethod
    def from_arrays(
        cls,
        y: np.ndarray,
        predicted: np.ndarray,
        scores: np.ndarray,
        fold_indices: np.ndarray | None = None,
    ) -> Self:
        """Wrap one prediction per bag, for a score that needs no interval.

        Parameters
        ----------
        y, predicted, scores : ndarray
        fold_indices : ndarray, optional
            By default all predictions come from one model.
        """
        zeros = np.zeros(len(y), int)
        folds = zeros if fold_indices is None else fold_indices
        return cls(y, predicted, scores, np.arange(len(y)), zeros, folds, zeros, np.zeros(1))

    @property
    def n_units(self) -> int:
        """The number of independent sampling units."""
        return len(self.unit_names)

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return some of the rows. Indices keep their meaning, so they may have gaps.

        Parameters
        ----------
        rows : ndarray
            Indices or a mask.
        """
        columns = {name: array for name, array in vars(self).items() if name != "unit_names"}
        return replace(self, **{name: x[rows] for name, x in columns.items() if x is not None})


class Jackknife(NamedTuple):
    """The value of a metric, and its dependence on each unit.

    Attributes
    ----------
    value : float
    shifts : ndarray of shape (n_units,)
        The change of `value` when a unit is left out.
    contributions : ndarray of shape (n_units,)
        What a unit adds to `value`, up to a monotonic transform: its correct rows, concordant
        pairs or errors. They show on which units one method did better than another.
    """

    value: float
    shifts: np.ndarray
    contributions: np.ndarray


def divide_or_nan(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Divide elementwise, giving NaN where a denominator is 0.

    Parameters
    ----------
    numerators, denominators : ndarray
    """
    return numerators / np.where(denominators == 0, np.nan, denominators)


def compute_mean_ratio(
    numerators: np.ndarray,
    denominators: np.ndarray,
    unit_numerators: np.ndarray,
    unit_denominators: np.ndarray,
) -> Jackknife:
    """Jackknife a metric that is the mean of several ratios, such as one per class.

    Parameters
    ----------
    numerators, denominators : ndarray of shape (n_ratios,)
    unit_numerators, unit_denominators : ndarray of shape (n_units, n_ratios)
        What each numerator and denominator loses without that unit.

    Returns
    -------
    Jackknife
        A ratio to which only one unit contributes keeps its value without that unit.
    """
    ratios = numerators / denominators
    remaining = denominators - unit_denominators
    is_defined = remaining > 1e-9 * denominators
    reduced_ratios = (numerators - unit_numerators) / np.where(is_defined, remaining, 1)
    shifts = np.where(is_defined, reduced_ratios - ratios, 0).mean(axis=1)
    return Jackknife(float(ratios.mean()), shifts, (unit_numerators / denominators).mean(axis=1))


def compute_mean_ratio_of_sums(numerators: np.ndarray, denominators: np.ndarray) -> Jackknife:
    """Call `compute_mean_ratio` for ratios whose terms are sums over the units.

    Parameters
    ----------
    numerators, denominators : ndarray of shape (n_units, n_ratios)
    """
    totals = numerators.sum(axis=0), denominators.sum(axis=0)
    return compute_mean_ratio(*totals, numerators, denominators)


def jackknife_mean(predictions: Predictions, values: np.ndarray) -> Jackknife:
    """Jackknife the mean of a value per row.

    Parameters
    ----------
    predictions : Predictions
    values : ndarray of shape (n_rows,)
    """
    sums = np.bincount(predictions.unit_indices, values, predictions.n_units)
    counts = np.bincount(predictions.unit_indices, minlength=predictions.n_units)
    return compute_mean_ratio_of_sums(sums[:, None], counts[:, None])


@dataclass(frozen=True)
class Metric:
    """A score of predictions.

    Attributes
    ----------
    title : str
        Its name in tables and sentences.
    compute_jackknife : callable
        From `Predictions` to a `Jackknife`.
    bounds : tuple of float
        The lowest and the highest possible value.
    greater_is_better : bool
    in_percent : bool
        Whether it is displayed as a percentage.
    is_weighted : bool
        Whether bags count by their weights instead of equally.
    is_defined : callable
        From `Predictions` to whether the metric exists, judged by `y` and `fold_indices` alone.
    fold_dependence : float
        The fraction by which its variance grows when folds train on each other's test bags.
    accepts_scores : callable
        From the scores to whether they are of the kind that the metric needs.
    compute_weights : callable, optional
        From `y` to the weight of each row. The default is `Task.compute_sample_weights`.
    compute_chance : callable, optional
        From `Predictions` to the baseline, if scoring `Task.predict_baseline` would understate it.
    """

    title: str
    compute_jackknife: Callable[[Predictions], Jackknife]
    bounds: tuple[float, float] = (0.0, 1.0)
    greater_is_better: bool = True
    in_percent: bool = False
    is_weighted: bool = True
    is_defined: Callable[[Predictions], bool] = lambda predictions: True
    fold_dependence: float = 0.5
    accepts_scores: Callable[[np.ndarray], bool] = lambda scores: True
    compute_weights: Callable[[np.ndarray], np.ndarray] | None = None
    compute_chance: Callable[[Predictions], float] | None = None

    @property
    def is_bounded(self) -> bool:
        """Whether both `bounds` are finite."""
        return self.bounds[1] - self.bounds[0] < np.inf

    @property
    def sign(self) -> int:
        """The factor, 1 or -1, that makes a higher value the better one."""
        return 1 if self.greater_is_better else -1

    def compute(self, predictions: Predictions) -> float | None:
        """Return the metric's value, or None if it is undefined for `predictions`.

        Parameters
        ----------
        predictions : Predictions
        """
        if not (self.is_defined(predictions) and self.accepts_scores(predictions.scores)):
            return None
        zeros = np.zeros(len(predictions.y), int)  # with a single unit, nothing is left out
        single_unit = replace(predictions, unit_indices=zeros, unit_names=zeros[:1])
        return self.compute_jackknife(single_unit).value

    def format_value(self, value: float | None) -> str:
        """Format `value` as in "93.8%" or "0.938", or with 4 digits if it has the target's unit.

        Parameters
        ----------
        value : float or None
        """
        if value is None:
            return "undefined"
        if self.bounds[1] == np.inf:
            return np.format_float_positional(value, 4, fractional=False, trim="-")
        return f"{value:.1%}" if self.in_percent else f"{value:z.3f}"
