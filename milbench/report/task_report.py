"""The interface for the parts of a report that depend on the task."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

from milbench.persistence.run import Run
from milbench.report.plotting import CHARACTER_WIDTH, Plot, create_figure, shorten_label
from milbench.report.result_table import Entry, ResultTable
from milbench.report.table import Cell, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class TaskReport(ABC):
    """The tables, plots and wording of one task.

    Attributes
    ----------
    baseline_name : str
        The label of `Task.predict_baseline` in tables.
    shows_all_metrics : bool
        Whether every table of scores has all metrics, for the baseline too.
    exports_tables : bool
        Whether the Markdown and LaTeX files include the result of `create_tables`.
    """

    baseline_name: ClassVar[str]
    shows_all_metrics: ClassVar[bool] = False
    exports_tables: ClassVar[bool] = False

    @abstractmethod
    def describe_targets(self, run: Run) -> str:
        """Return a short phrase such as "6 classes".

        Parameters
        ----------
        run : Run
        """

    def format_summary(self, run: Run) -> str:
        """Return what the terminal shows above a run's score: by default, all its metrics.

        Parameters
        ----------
        run : Run
            With one test set.
        """
        rows = []
        for name, metric in run.task.metrics.items():
            baseline = None if run.result[name] is None else run.compute_baseline(name)
            rows.append([metric.title, *map(metric.format_value, (run.result[name], baseline))])
        title = f"Scores, with {self.describe_targets(run)}"
        return Table.from_rows(title, ["metric", "model", self.baseline_name], rows).to_text()

    def create_score_cells(self, entry: Entry) -> dict[str, Cell]:
        """Return an entry's additional cells in the table of scores, by column name.

        Parameters
        ----------
        entry : Entry
        """
        return {}

    def create_class_table(self, results: ResultTable) -> Table | None:
        """Return the scores of each class, if the task has classes.

        Parameters
        ----------
        results : ResultTable
        """
        return None

    def create_tables(self, results: ResultTable) -> list[Table]:
        """Return the tables that analyse the errors.

        Parameters
        ----------
        results : ResultTable
        """
        return []

    def create_plots(self, results: ResultTable, reference: Entry) -> list[Plot]:
        """Return the plots that only this task has.

        Parameters
        ----------
        results : ResultTable
        reference : Entry
        """
        return []


def create_panels(
    results: ResultTable, reference: Entry, width: float, height: float, margin: float = 0.5
) -> tuple[Figure, dict[Entry, Axes]]:
    """Create a figure with a titled panel for each of the two entries of `select_entries`.

    Parameters
    ----------
    results : ResultTable
    reference : Entry
    width, height, margin : float
        The width of a panel, the height of the figure and its additional width, in inches.
    """
    entries = select_entries(results, reference, 2)
    figure = create_figure(width * len(entries) + margin, height, [])
    row = figure.subplots(1, len(entries), sharex=True, sharey=True, squeeze=False)[0]
    panels = dict(zip(entries, row, strict=True))
    for entry, axes in panels.items():
        axes.set_title(shorten_label(entry.label, int(width / CHARACTER_WIDTH)), fontsize="medium")
    return figure, panels


def select_entries(results: ResultTable, reference: Entry, max_count: int) -> list[Entry]:
    """Return the best entries, always including the reference.

    Parameters
    ----------
    results : ResultTable
    reference : Entry
    max_count : int
    """
    best = results.entries[:max_count]
    return best if reference in best else [*best[:-1], reference]
