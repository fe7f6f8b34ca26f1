"""The `TaskReport` of each task."""

from milbench.report.classification import ClassificationReport
from milbench.report.multilabel import MultilabelReport
from milbench.report.regression import RegressionReport
from milbench.report.survival import SurvivalReport
from milbench.report.task_report import TaskReport
from milbench.tasks.base import Task

TASK_REPORTS: dict[str, TaskReport] = {
    "classification": ClassificationReport(),
    "regression": RegressionReport(),
    "survival": SurvivalReport(),
    "multilabel": MultilabelReport(),
}


def get_task_report(task: Task) -> TaskReport:
    """Return the parts of the report that depend on a task.

    Parameters
    ----------
    task : Task
    """
    return TASK_REPORTS[task.name]
