"""Parsing numeric targets: values for regression, survival outcomes, and several labels."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from milbench.data.columns.cells import map_labels, normalize_label
from milbench.data.columns.options import ColumnOptions
from milbench.errors import MilbenchError, OverrideRequiredError
from milbench.io.numbers import parse_numeric_columns
from milbench.io.table import Table


def _create_codes(ones: str, zeros: str) -> dict[str, float]:
    return dict.fromkeys(ones.split(), 1.0) | dict.fromkeys(zeros.split(), 0.0)


_FLAGS = _create_codes("1 true yes y", "0 false no n")
_PRESENCE = _FLAGS | _create_codes("positive present", "negative absent")
#: These state whether there was an event, whichever option names their column.
_STATUSES = _create_codes("dead deceased died death event", "alive living censored")
#: cBioPortal's statuses, such as 1:DECEASED and 0:DiseaseFree, in which 1 is always the event.
_CODED_STATUS = re.compile(r"([01]):(.+)")
#: By option, the column names that state the opposite meaning of 1.
_OPPOSITE_NAMES = {"event": "censor", "censored": "event|dead|death|deceased"}


def parse_values(table: Table, columns: list[int], options: ColumnOptions) -> np.ndarray:
    """Return the regression target of each row of `table`, or NaN."""
    if len(columns) > 1:
        raise MilbenchError("dataset.task=regression takes one column as dataset.label.")
    return _parse_numbers(table, columns[0], options)


def parse_label_flags(table: Table, columns: list[int], options: ColumnOptions) -> np.ndarray:
    """Return 0, 1 or NaN for each row of `table` and each of the label `columns`."""
    flags = []
    for column in columns:
        cells, codes = map_labels(table, column, options)
        flags.append(_look_up_codes(table, column, cells, codes, _PRESENCE, "0 or 1"))
    return np.column_stack(flags)


def parse_outcomes(table: Table, columns: list[int], options: ColumnOptions) -> np.ndarray:
    """Return the time and the event flag of each row of `table`. Both are NaN if one is missing."""
    time_column, status_column = columns
    times = _parse_numbers(table, time_column, replace(options, label_map=None))
    if (times < 0).any():
        row = (times < 0).argmax()
        raise MilbenchError(
            f"Row {table.row_numbers[row]} has the negative time {times[row]:g} in column "
            f"{table.get_name(time_column)}."
        )
    events = _parse_events(table, status_column, options)
    is_censored = events == 0
    if is_censored.any() and np.isnan(times[is_censored]).all():
        raise MilbenchError(
            f"No censored row, such as row {table.row_numbers[is_censored.argmax()]}, has a time "
            f"in column {table.get_name(time_column)}. Fill in the time of the last follow-up."
        )
    outcomes = np.column_stack([times, events])
    outcomes[np.isnan(outcomes).any(axis=1)] = np.nan
    return outcomes


def _parse_numbers(table: Table, column: int, options: ColumnOptions) -> np.ndarray:
    cells, codes = map_labels(table, column, options)
    name = table.get_name(column)
    text = pa.chunked_array([pa.array(cells, mask=cells == "").take(codes)])
    parsed = parse_numeric_columns(replace(table, columns=[text], names=[name]), [0], pa.float64())
    if parsed:
        numbers = parsed[0].to_numpy()
        is_invalid = np.isinf(numbers)
    else:
        numbers = np.full(len(codes), np.nan)
        is_invalid = ((cells != "") & ~np.char.isdecimal(np.char.replace(cells, ".", "")))[codes]
    if is_invalid.any():
        row = is_invalid.argmax()
        raise MilbenchError(
            f"Row {table.row_numbers[row]} has {str(cells[codes[row]])!r} in column {name}, "
            "which is not a finite number."
        )
    return numbers


def _parse_events(table: Table, column: int, options: ColumnOptions) -> np.ndarray:
    option = str(options.status_option)
    cells, codes = map_labels(table, column, options)
    keys = list(map(normalize_label, cells.tolist()))
    statuses = _STATUSES | {
        match[0]: _STATUSES.get(match[2], float(match[1]))
        for match in map(_CODED_STATUS.fullmatch, keys)
        if match
    }
    if option == "event":
        statuses |= _FLAGS
    elif statuses.keys().isdisjoint(keys):  # beside "Dead", a 1 would be ambiguous
        statuses = {key: 1 - flag for key, flag in _FLAGS.items()}
    name = table.get_name(column)
    if re.search(_OPPOSITE_NAMES[option], name.lower()) and not _FLAGS.keys().isdisjoint(keys):
        (other,) = _OPPOSITE_NAMES.keys() - {option}
        overrides = [f"dataset.{option}=null", options.create_override(other, table.keys[column])]
        raise OverrideRequiredError(
            f"dataset.{option}={name} contradicts the column's name, and would reverse every "
            f"outcome. Use dataset.{other} or, if the name misleads, say what each value means, "
            "as in 'dataset.label_map={1:event,0:censored}'",
            overrides,
        )
    expected = "1 or 0, Dead or Alive, or 1:DECEASED or 0:LIVING"
    return _look_up_codes(table, column, cells, codes, statuses, expected)


def _look_up_codes(
    table: Table,
    column: int,
    cells: np.ndarray,
    codes: np.ndarray,
    numbers: Mapping[str, float],
    expected: str,
) -> np.ndarray:
    """Convert each row's cell by `numbers`. Only an empty cell may be absent from them."""
    values = np.array([numbers.get(normalize_label(cell), np.nan) for cell in cells.tolist()])
    is_invalid = (np.isnan(values) & (cells != ""))[codes]
    if is_invalid.any():
        row = is_invalid.argmax()
        raise MilbenchError(
            f"Row {table.row_numbers[row]} has {str(cells[codes[row]])!r} in column "
            f"{table.get_name(column)}; expected {expected}. Correct it, or convert it with "
            "dataset.label_map."
        )
    return values[codes]
