"""Saving a Matplotlib figure."""

import warnings
from pathlib import Path

from matplotlib.figure import Figure

from milbench.utils.storage import open_atomic


def save_png(figure: Figure, path: Path) -> None:
    """Write a figure to a PNG file atomically.

    Parameters
    ----------
    figure : Figure
    path : Path
    """
    # Users' names may have glyphs that the font lacks.
    with warnings.catch_warnings(action="ignore", category=UserWarning), open_atomic(path) as file:
        figure.savefig(file, format="png", dpi=110)
