"""Drawing a confusion matrix, for the report and for a run's confusion.png."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from milbench.metrics.classification import compute_confusion_matrix
from milbench.persistence.data_name import format_data_name
from milbench.persistence.run import Run
from milbench.utils.figures import save_png

_MAX_LABELED_CLASSES = 30
_MAX_LABEL_LENGTH = 20
_INCHES_PER_CHARACTER = 0.09


def format_class_labels(names: list[str]) -> list[str]:
    """Return the tick labels of a confusion matrix, or none if the classes are too many.

    Parameters
    ----------
    names : list of str
    """
    return list(map(_shorten_label, names)) if len(names) <= _MAX_LABELED_CLASSES else []


def draw_confusion_matrix(
    axes: Axes, counts: np.ndarray, labels: list[str], in_percent: bool = False
) -> None:
    """Draw a confusion matrix, shaded by the fraction of each true class.

    Parameters
    ----------
    axes : Axes
    counts : ndarray of shape (n_classes, n_classes)
    labels : list of str
        The result of `format_class_labels`. If it is empty, the cells have no numbers.
    in_percent : bool
        Whether a cell shows its percentage of the true class instead of its count.
    """
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    numbers = np.rint(100 * fractions).astype(int) if in_percent else counts
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, interpolation="none", aspect="auto")
    axes.set_xticks(range(len(labels)), labels, rotation=90, parse_math=False)
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set(xlabel="predicted", ylabel="true")
    for row, column in np.argwhere(numbers) if labels else ():
        text = axes.text(column, row, numbers[row, column], ha="center", va="center")
        text.set(color="white" if fractions[row, column] > 0.55 else "black", in_layout=False)
        text.set_fontsize(7.5 if len(labels) <= 20 else 5)


def save_confusion_plot(run: Run, path: Path) -> None:
    """Plot the counts of the main test set, shaded by their fraction of the true class.

    Parameters
    ----------
    run : Run
    path : Path
    """
    run = run.split_by_test_set()[0]
    result = run.result
    counts = compute_confusion_matrix(run.encoded)
    labels = format_class_labels(run.task.output_names)
    # Fixed margins, because a layout engine doubles the time of drawing.
    side = float(np.clip(0.42 * len(counts), 2.8, 8))
    margin = 0.6 + _INCHES_PER_CHARACTER * max(map(len, labels), default=0)
    size = side + margin + 0.7
    figure = Figure((size, size))
    axes = figure.add_axes((margin / size, margin / size, side / size, side / size))
    draw_confusion_matrix(axes, counts, labels)
    names = filter(None, [format_data_name(result, result["params"]), result.get("test_set")])
    score = f"{run.metric.title} {run.metric.format_value(result['score'])}"
    figure.suptitle(f"{', '.join(names)}\n{result['method']}: {score}", size=10, parse_math=False)
    save_png(figure, path)


def _shorten_label(name: str) -> str:
    name = " ".join("".join(c if c.isprintable() else " " for c in name).split())
    return name if len(name) <= _MAX_LABEL_LENGTH else f"{name[: _MAX_LABEL_LENGTH - 1]}…"
