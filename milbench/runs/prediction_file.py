"""Reading a file of predictions, and checking it against the folds and targets of a dataset."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from milbench.data.columns.cells import normalize_label
from milbench.data.columns.names import is_conventional_name
from milbench.data.folds import Fold
from milbench.data.splits.ids import IdIndex
from milbench.data.validated import ValidatedData
from milbench.errors import MilbenchError, format_count, format_names
from milbench.io.formats import read_table
from milbench.io.guards import locate_errors
from milbench.io.numbers import parse_numeric_columns
from milbench.io.table import Table
from milbench.tasks.base import Task
from milbench.tasks.classification import Classification
from milbench.utils.spreadsheet import unescape_formula

#: A true target may have been rounded to six digits, or stored as float32.
_TARGET_TOLERANCE = 1e-5
_FOLDS_ADVICE = (
    "The file needs one row for each test row of `milbench folds`. Give both commands the same "
    "dataset, protocol and seed."
)


def read_prediction_file(
    path: Path, data: ValidatedData, folds: list[Fold]
) -> tuple[np.ndarray, np.ndarray]:
    """Read predictions that cover exactly the test bags of `folds`.

    Parameters
    ----------
    path : Path
        A table with bag, repeat, fold and the task's prediction columns. The true targets are
        optional, and so is `predicted` if there are scores.
    data : ValidatedData
    folds : list of Fold

    Returns
    -------
    predicted, scores : ndarray
        A row for each test bag, fold after fold.
    """
    task = data.task
    table = read_table(path, ["bag", "repeat", "fold", *task.numeric_columns])
    table = replace(table, missing_values=("",))  # a bag or a class may be named NA
    with locate_errors(path):
        table = table.take(_match_rows(table, data, folds))
        y = data.y[np.concatenate([fold.test for fold in folds])]
        if isinstance(task, Classification):
            return _read_class_predictions(table, task, y)
        return _read_numeric_predictions(table, task, y)


def _match_rows(table: Table, data: ValidatedData, folds: list[Fold]) -> np.ndarray:
    """Return the index of the table's row for each test bag, fold after fold."""
    names = _read_text(table, _get_bag_column(table))
    id_index = IdIndex(data.ids.astype(str).tolist())
    bags = {name: id_index.find_bag(name) for name in set(names)}
    repeats = _read_finite_numbers(table, "repeat").tolist()
    indices = _read_finite_numbers(table, "fold").tolist()
    expected = [(bag, fold.repeat, fold.index) for fold in folds for bag in fold.test.tolist()]
    expected_keys = set(expected)
    rows: dict[tuple[int | None, float, float], int] = {}
    unknown = []
    extra = []
    duplicated = []
    for row, key in enumerate(zip(map(bags.get, names), repeats, indices, strict=True)):
        number = table.row_numbers[row]
        if key[0] is None:
            unknown.append(f"{names[row]} (row {number})")
        elif key not in expected_keys:
            extra.append(f"{names[row]} (row {number}: repeat {key[1]:g}, fold {key[2]:g})")
        elif rows.setdefault(key, row) != row:
            duplicated.append(f"{names[row]} (rows {table.row_numbers[rows[key]]} and {number})")
    missing = [
        f"{data.ids[bag]} (repeat {repeat}, fold {index})"
        for bag, repeat, index in expected
        if (bag, repeat, index) not in rows
    ]
    problems = {
        "missing": missing,
        "duplicated": duplicated,
        "extra, for a bag that the fold does not test": extra,
        "extra, for a bag that is not in the dataset": unknown,
    }
    lines = [
        f"\n  {format_count(len(items), 'row')} {problem}: {format_names(items)}"
        for problem, items in problems.items()
        if items
    ]
    if lines:
        raise MilbenchError(f"The rows do not match the folds:{''.join(lines)}\n{_FOLDS_ADVICE}")
    return np.array([rows[key] for key in expected])


def _read_numeric_predictions(
    table: Table, task: Task, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    for name, expected in zip(task.target_columns, y.reshape(len(y), -1).T, strict=True):
        if _find_column(table, name) is not None:
            actual = _read_numbers(table, name)
            is_equal = np.isclose(actual, expected, _TARGET_TOLERANCE, equal_nan=True)
            _check_targets(table, name, is_equal, expected)
    scores = np.column_stack([_read_finite_numbers(table, name) for name in task.numeric_columns])
    return task.predict_targets(scores), scores


def _read_class_predictions(
    table: Table, task: Classification, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if _find_column(table, "true") is not None:
        is_equal = _read_classes(table, "true", task) == y
        _check_targets(table, "true", is_equal, task.decode_targets(y))
    scores = _read_class_scores(table, task)
    if _find_column(table, "predicted") is None:
        return task.predict_targets(scores), scores
    return _read_classes(table, "predicted", task), scores


def _read_class_scores(table: Table, task: Classification) -> np.ndarray:
    """Of two classes, derive a missing column: 1 - p for probabilities, else the negated margin."""
    names = task.numeric_columns
    present = [name for name in names if _find_column(table, name) is not None]
    if not present and task.positive is not None and _find_column(table, "score") is not None:
        present = ["score"]
    if len(names) > 2 or len(present) == 2:
        return np.column_stack([_read_finite_numbers(table, name) for name in names])
    if not present:
        raise MilbenchError(f"There is no column {' or '.join(names)}. {_list_columns(table)}")
    scores = _read_finite_numbers(table, present[0])
    is_probability = scores.min() >= 0 and scores.max() <= 1
    columns = [1 - scores if is_probability else -scores, scores]
    return np.column_stack(columns[::-1] if present[0] == names[0] else columns)


def _read_classes(table: Table, name: str, task: Classification) -> np.ndarray:
    exact = {label: index for index, label in enumerate(task.output_names)}
    normalized = {normalize_label(label): index for label, index in exact.items()}
    cells = _read_text(table, _get_column(table, name))
    codes = np.array([exact.get(cell, normalized.get(normalize_label(cell), -1)) for cell in cells])
    _check_cells(table, name, codes >= 0, f"one of the classes {format_names(list(exact))}")
    return codes


def _read_finite_numbers(table: Table, name: str) -> np.ndarray:
    numbers = _read_numbers(table, name)
    _check_cells(table, name, np.isfinite(numbers), "a finite number")
    return numbers


def _read_numbers(table: Table, name: str) -> np.ndarray:
    """Return NaN for a missing value, and for every cell of a column of text."""
    column = _get_column(table, name)
    parsed = parse_numeric_columns(table, [column], pa.float64())
    return parsed[column].to_numpy() if parsed else np.full(len(table.row_numbers), np.nan)


def _read_text(table: Table, column: int) -> list[str]:
    return list(map(unescape_formula, table.read_text(column).tolist()))


def _check_cells(table: Table, name: str, is_valid: np.ndarray, expected: str) -> None:
    if not is_valid.all():
        raise MilbenchError(
            f"Column {name} must hold {expected}, but has {_list_cells(table, name, ~is_valid)}."
        )


def _check_targets(table: Table, name: str, is_equal: np.ndarray, expected: np.ndarray) -> None:
    if not is_equal.all():
        first = np.flatnonzero(~is_equal)[table.row_numbers[~is_equal].argmin()]
        raise MilbenchError(
            f"Column {name} differs from the dataset's targets: "
            f"{_list_cells(table, name, ~is_equal)}. The first should be {expected[first]}."
        )


def _list_cells(table: Table, name: str, mask: np.ndarray) -> str:
    """Format the selected cells of a column with their bags, in the order of the file."""
    columns = {
        "cell": table.read_text(_get_column(table, name), allow_missing=True),
        "bag": table.read_text(_get_bag_column(table)),
    }
    rows = pd.DataFrame(columns, table.row_numbers)[mask].sort_index().itertuples()
    return format_names([f"{cell!r} for {bag} (row {number})" for number, cell, bag in rows])


def _get_bag_column(table: Table) -> int:
    conventional = [name for name in table.names or [] if is_conventional_name(name, "bag")]
    return _get_column(table, conventional[0] if len(conventional) == 1 else "bag")


def _get_column(table: Table, name: str) -> int:
    column = _find_column(table, name)
    if column is None:
        raise MilbenchError(f"There is no column {name}. {_list_columns(table)}")
    return column


def _find_column(table: Table, name: str) -> int | None:
    """Match the name exactly or else in any case. Punctuation counts, as in score_HER2+."""
    names = table.names or []
    matches = [index for index, each in enumerate(names) if each == name]
    matches = matches or [i for i, each in enumerate(names) if each.casefold() == name.casefold()]
    if len(matches) > 1:
        raise MilbenchError(f"{len(matches)} columns are named {name}.")
    return matches[0] if matches else None


def _list_columns(table: Table) -> str:
    return f"The header has {format_names(table.names)}." if table.names else "There is no header."
