"""The tasks and their metrics, by name."""

from collections.abc import Mapping
from typing import Any

from milbench.tasks.base import Task
from milbench.tasks.classification import Classification
from milbench.tasks.multilabel import MultilabelClassification
from milbench.tasks.regression import Regression
from milbench.tasks.survival import SurvivalAnalysis

TASKS: dict[str, type[Task]] = {
    task.name: task
    for task in (Classification, Regression, SurvivalAnalysis, MultilabelClassification)
}
#: All metrics, for looking up names and titles. To score predictions, use `Task.metrics`.
METRICS = {
    name: metric for task in reversed(TASKS.values()) for name, metric in task.metrics.items()
}


def load_task(record: Mapping[str, Any]) -> Task:
    """Restore the fitted task of a run or a model.

    Parameters
    ----------
    record : dict
        A run's result or a model's manifest. Without the key `task` it is a classification.

    Returns
    -------
    Task
    """
    return TASKS[record.get("task", Classification.name)].from_record(record)
