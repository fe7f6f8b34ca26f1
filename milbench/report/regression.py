"""The parts of a report that only regression has."""

from typing import override

import numpy as np

from milbench.persistence.run import Run
from milbench.report.plotting import GRAY, Plot, shorten_label
from milbench.report.result_table import Entry, ResultTable
from milbench.report.task_report import TaskReport, create_panels

#: More points are embedded as an image, which keeps the files small.
MAX_VECTOR_POINTS = 1500


class RegressionReport(TaskReport):
    """All errors beside those of the training mean, and predicted against true values."""

    baseline_name = "training mean"
    shows_all_metrics = True

    @override
    def describe_targets(self, run: Run) -> str:
        low, high = map(run.task.metrics["mae"].format_value, np.quantile(run.encoded.y, [0, 1]))
        return f"targets from {low} to {high}"

    @override
    def create_plots(self, results: ResultTable, reference: Entry) -> list[Plot]:
        figure, panels = create_panels(results, reference, 2.7, 2.9)
        for entry, axes in panels.items():
            predictions = min(entry.runs, key=lambda run: run.result["seed"]).encoded
            rows = predictions.select_rows(predictions.repeat_indices == 0)
            points = axes.scatter(rows.y, rows.predicted, 9, entry.color, alpha=0.55, linewidths=0)
            points.set_rasterized(len(rows.y) > MAX_VECTOR_POINTS)
            axes.axline((rows.y.mean(), rows.y.mean()), slope=1, color=GRAY, ls=":", linewidth=1)
            axes.set_xlabel(shorten_label(f"true {results.target}".strip(), 36))
            axes.set_ylabel("predicted")
            axes.locator_params(nbins=5)
            axes.ticklabel_format(scilimits=(-3, 5))
            axes.label_outer()
        limits = [*axes.get_xlim(), *axes.get_ylim()]
        axes.set_ylim(min(limits), max(limits))
        caption = (
            f"A point for each {results.scored_unit}, from the first seed and repeat. "
            "A correct prediction lies on the line."
        )
        return [Plot(f"{results.title} predicted", "Predicted against true", caption, figure)]
