"""Scoring a saved model on labeled input."""

import numpy as np
import pandas as pd

from milbench.data.columns.targets import concatenate_labels
from milbench.data.input_table import InputData
from milbench.errors import MilbenchError, format_count, format_names
from milbench.evaluation.estimates import Estimate
from milbench.evaluation.subjects import check_subject_targets
from milbench.inference.overlap import find_training_overlap
from milbench.inference.trained_model import TrainedModel
from milbench.metrics.base import Predictions
from milbench.tasks.base import Task


def describe_scores(
    model: TrainedModel, data: InputData, table: pd.DataFrame, level: str | None
) -> list[str]:
    """Score the labeled bags that the model was not trained on, and name the others.

    Parameters
    ----------
    model : TrainedModel
    data : InputData
    table : DataFrame
        The result of `TrainedModel.predict_bags`.
    level : {"bag", "subject"} or None
        By default the level of training, if the input has subjects.

    Returns
    -------
    list of str
        Lines for the terminal; none if the input has no labels.
    """
    if data.labels is None:
        return []
    is_scored, lines = _select_unseen_bags(model, data)
    is_scored &= data.is_labeled & (data.bags.sizes > 0)
    if not is_scored.any():
        return [*lines, "No labeled bag is left to score."]
    level = "bag" if data.subjects is None else level or model.model.level
    units = (data.bags.ids if data.subjects is None else data.subjects)[is_scored].astype(str)
    table = table[is_scored]
    try:
        y = _encode_labels(model.task, data.labels[is_scored[data.is_labeled]])
        if level == "subject":
            check_subject_targets(units, y)
            table = model.average_subjects(table, units)
            y = y[~pd.Index(units).duplicated()]
            units = pd.unique(units)
    except MilbenchError as error:
        return [*lines, f"The labels cannot be scored. {error}"]
    task = model.task
    scores = table[task.numeric_columns].to_numpy(float)
    predicted = task.predict_targets(scores)
    if task.get_class_indices(y) is not None:  # a method or a threshold may overrule the scores
        predicted = task.encode_targets(table["predicted"].to_numpy())
    lines.append(f"Scores of {format_count(len(y), level)}, with 95% intervals:")
    predictions = _create_predictions(y, predicted, scores, units)
    for name, metric in task.metrics.items():
        if metric.compute(predictions) is not None:
            lines.append(f"  {metric.title}: {_format_estimate(task, name, predictions)}")
    if task.get_class_indices(y) is not None:
        for index in np.unique(y):
            members = _create_predictions(*(x[y == index] for x in (y, predicted, scores, units)))
            recall = _format_estimate(task, "accuracy", members)
            lines.append(f"  sensitivity for {task.output_names[index]}: {recall}")
    return lines


def _select_unseen_bags(model: TrainedModel, data: InputData) -> tuple[np.ndarray, list[str]]:
    """Return a mask of the bags that are unrelated to training, and notes on the others."""
    training = model.model.training_digests_
    if training is None:
        note = "This model does not record its training bags, so it cannot tell if any is scored."
        return np.ones(len(data.bags), bool), [note]
    causes = find_training_overlap(training, data.bags, data.subjects)
    notes = []
    for cause in sorted(set(causes) - {""}):
        names = data.bags.ids[causes == cause].tolist()
        notes.append(
            f"The scores leave out {format_count(len(names), 'bag')} whose {cause} the model was "
            f"trained on: {format_names(names)}."
        )
    if "subject" in training and data.subjects is None:
        notes.append("The input names no subjects, so it may include those of training.")
    return causes == "", notes


def _encode_labels(task: Task, labels: np.ndarray) -> np.ndarray:
    if task.get_class_indices(np.empty(0, int)) is None:
        return task.encode_targets(labels)
    classes = np.array(task.output_names)
    labels = labels.astype(str)
    try:
        return task.encode_targets(concatenate_labels(classes, labels)[len(classes) :])
    except MilbenchError:
        unknown = format_names(np.setdiff1d(labels, classes).tolist())
        raise MilbenchError(f"The model has no class {unknown}.") from None


def _create_predictions(
    y: np.ndarray, predicted: np.ndarray, scores: np.ndarray, units: np.ndarray
) -> Predictions:
    zeros = np.zeros(len(y), int)
    return Predictions(y, predicted, scores, np.arange(len(y)), zeros, zeros, *pd.factorize(units))


def _format_estimate(task: Task, name: str, predictions: Predictions) -> str:
    # The model is fixed, so its training set adds no variance.
    estimate = Estimate.from_predictions(task, name, predictions, n_train=np.inf)
    value, low, high = map(estimate.metric.format_value, (estimate.value, *estimate.interval))
    return f"{value} ({low} to {high})"
