"""Validation of labels, and detection of continuous values that were given as classes."""

import numpy as np

from milbench.errors import MilbenchError, OverrideRequiredError
from milbench.tasks.base import Task

#: Up to this many distinct numbers, such as 0, 0.5 and 1, may be ordinal grades.
MAX_GRADES = 10


def convert_numeric_labels(labels: np.ndarray, task_name: str, n_columns: int | None) -> np.ndarray:
    """Return `labels` as floats, or raise MilbenchError if their type or shape is wrong.

    Parameters
    ----------
    labels : ndarray
    task_name : str
    n_columns : int or None
        None requires a 1-D array.
    """
    expected = (len(labels),) if n_columns is None else (len(labels), n_columns)
    if labels.shape != expected:
        raise MilbenchError(
            f"The {task_name} task needs labels of shape {expected}, not {labels.shape}."
        )
    try:
        return labels.astype(float)
    except (TypeError, ValueError) as error:
        raise MilbenchError(f"The {task_name} task needs numeric labels: {error}.") from None


def require_valid_rows(is_valid: np.ndarray, values: np.ndarray, requirement: str) -> None:
    """Raise MilbenchError, naming the first invalid row, unless all are valid.

    Parameters
    ----------
    is_valid : ndarray of bool, of shape (n_bags,)
    values : ndarray with a row per bag
    requirement : str
        The start of the message.
    """
    if not is_valid.all():
        index = is_valid.argmin()
        raise MilbenchError(f"{requirement}, but the bag at index {index} has {values[index]}.")


def require_trainable(task: Task, y: np.ndarray) -> None:
    """Raise MilbenchError if `task.find_training_problem` finds one in `y`.

    Parameters
    ----------
    task : Task
    y : ndarray
    """
    if problem := task.find_training_problem(y):
        raise MilbenchError(f"The {task.name} task cannot be learned from {problem}.")


def reject_continuous_labels(labels: np.ndarray) -> None:
    """Raise OverrideRequiredError if `labels` are numbers with too many values to be classes.

    Parameters
    ----------
    labels : ndarray
    """
    try:
        numbers = np.char.replace(labels.astype(str), ",", ".").astype(float)
    except ValueError:
        return
    values, counts = np.unique(numbers, return_counts=True)
    has_fractions = (values % 1).any()
    is_mostly_unique = len(values) > max(2, len(labels) / 2)
    if len(values) <= MAX_GRADES:
        is_continuous = has_fractions and is_mostly_unique
    else:  # many classes are numbered from 0 or 1, or else each has several bags
        is_sparse = values[-1] > len(values) and counts.min() == 1
        is_continuous = has_fractions or is_mostly_unique or is_sparse
    if is_continuous:
        raise OverrideRequiredError(
            f"The labels are continuous measurements, not classes: {len(labels)} bags have "
            f"{len(values)} values from {values[0]:g} to {values[-1]:g}. Predict them "
            "with dataset.task=regression (in Python, task=Regression()), or use a column of "
            "classes.",
            ["dataset.task=regression"],
        )


def reject_integer_measurements(labels: np.ndarray) -> None:
    """Raise MilbenchError if `labels` are many integers that are not class indices, such as ages.

    Parameters
    ----------
    labels : ndarray of int
        Class indices start at 0 or 1. A subset of the bags may lack up to half of them.
    """
    values = np.unique(labels)
    if len(values) > MAX_GRADES and (values[0] > 1 or values[-1] > 2 * len(values)):
        raise MilbenchError(
            f"y has {len(values)} integers from {values[0]} to {values[-1]}, which look like "
            "continuous measurements. Call fit(X, y, task=Regression()) or, if they are "
            "classes, fit(X, y, task=Classification())."
        )
