"""The columns of a table that hold folds, or the parts of one or more splits."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from milbench.data.columns.grouping import Grouping
from milbench.data.columns.options import ColumnOptions, Questions
from milbench.data.dataset import TEST, TRAIN, SplitMasks
from milbench.data.splits.parts import UNUSED, create_masks, is_complete_split, parse_part
from milbench.errors import MilbenchError
from milbench.io.table import Table
from milbench.io.text import format_list, normalize_name, normalize_value, parse_flags

_NUMBERED_NAME = re.compile(r"(fold|split)\d+")
_SPLIT_NAME = re.compile("split|set|partition|phase|usage|cohort", re.IGNORECASE)
_SINGLE_FLAG_NAME = re.compile("(is|in).+|train|test|holdout")
_MAX_FOLDS = 20


@dataclass
class Partition:
    """How the bags are divided: by folds, by splits, or not at all.

    Parameters
    ----------
    folds
        The fold of each bag.
    splits
        The masks of the parts of each split.
    notes
        Where they come from.
    """

    folds: np.ndarray | None = None
    splits: list[SplitMasks] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def find_split_columns(
    table: Table,
    named_column: int | None = None,
    excluded: Collection[int] = (),
    options: ColumnOptions | None = None,
) -> list[int]:
    """Find the columns that divide the bags, when `dataset.fold` is not set.

    Parameters
    ----------
    table
        The table.
    named_column
        The column with a conventional name for folds, which has the lowest priority.
    excluded
        The columns that have another role.
    options
        The user's options; None for a split file, in which several columns may each hold a split.

    Returns
    -------
    list of int
        Their indices.
    """
    free = [index for index in range(len(table.columns)) if index not in excluded]
    numbered = [i for i in free if _NUMBERED_NAME.fullmatch(normalize_name(table.get_name(i)))]
    if numbered:
        return numbered
    columns = [index for index in free if _contains_part_names(table, index)]
    if all(table.columns[index].equals(table.columns[columns[0]]) for index in columns[1:]):
        fallback = [] if named_column is None else [named_column]
        flags = _find_flag_columns(table, free)
        if fallback and _is_train_flag(table, flags):
            return columns[:1] or fallback
        return columns[:1] or flags or fallback
    if options is None or options.is_external:
        return columns
    keys = [table.keys[index] for index in columns]
    message = (
        f"Columns {format_list(keys)} each hold a split. Choose one, as in "
        f"{options.format_override('fold', keys[0])}"
    )
    raise Questions(options, [message], {"fold": keys[:1], "ignore": keys[1:]}).create_error()


def read_partition(
    table: Table,
    columns: list[int],
    options: ColumnOptions | None = None,
    grouping: Grouping | None = None,
) -> Partition:
    """Read the split columns. A missing value means "unused" only if there are several.

    Parameters
    ----------
    table, columns
        The table, and the indices of its split columns.
    options
        The user's options, or None for a split file.
    grouping
        The bags, if the result is to have an entry per bag instead of per row.

    Returns
    -------
    Partition
        The folds or splits.
    """
    if not columns:
        return Partition()
    advice = _format_advice(table, columns, options)
    name = table.get_name(columns[0])
    if options is not None and options.fold is None and _is_train_flag(table, columns):
        override = options.format_override("fold", table.keys[columns[0]])
        note = (
            f"Column {name} is not used as a split. To test the bags with 0 in it, use {override}"
        )
        return Partition(notes=[note])
    cells = {index: table.read_text(index, allow_missing=True) for index in columns}
    if len(columns) == 1 and "" in cells[columns[0]]:
        row = table.row_numbers[(cells[columns[0]] == "").argmax()]
        raise MilbenchError(
            f"Row {row} of column {name} is a blank, which is no part of a split. Fill it in. "
            f"{advice}".strip()
        )
    if grouping is not None:
        cells = {i: grouping.read_bag_values(i, advice, allow_missing=True) for i in columns}
    note = f"The split comes from column {format_list([table.get_name(i) for i in columns])}."
    if columns == _find_flag_columns(table, columns):
        return Partition(splits=[_parse_flag_columns(table, cells)], notes=[note])
    values = cells[columns[0]].tolist()
    if len(columns) == 1 and all(parse_part(value) is None for value in set(values)):
        folds = np.array([normalize_value(value).casefold() for value in values])
        is_declared = "fold" in name.lower() if options is None else options.fold is not None
        if not is_declared and not _is_fold_column(name, folds):
            remedy = "call the column fold."
            if options is not None:
                remedy = f"use {options.format_override('fold', table.keys[columns[0]])}"
            raise MilbenchError(
                f"Column {name} holds {format_list(np.unique(folds).tolist())}. For a split, write "
                f"train, val and test. To test each value in turn, {remedy}\n{advice}".strip()
            )
        return Partition(folds)
    splits = [_parse_part_column(table.get_name(i), cells[i], advice) for i in columns]
    if len(splits) == len(splits[0]) == 1 and all(mask.all() for mask in splits[0].values()):
        return Partition(notes=[f"Column {name} has one value, so it is not a split."])
    return Partition(splits=splits, notes=[note])


def _contains_part_names(table: Table, column: int) -> bool:
    dtype = table.columns[column].type
    if not (dtype in (pa.string(), pa.large_string()) or pa.types.is_dictionary(dtype)):
        return False
    if re.fullmatch(r"\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*", str(table.columns[column][0]).lower()):
        return False  # avoids reading every feature as text
    values = table.read_categories(column, allow_missing=True)[0]
    if len(values) > _MAX_FOLDS:
        return False
    parts = set(map(parse_part, values.tolist()))
    has_split_name = bool(_SPLIT_NAME.search(table.get_name(column)))
    return is_complete_split(parts) or (TRAIN in parts and has_split_name)


def _parse_part_column(name: str, cells: np.ndarray, advice: str) -> SplitMasks:
    parts = {cell: parse_part(cell) if cell else UNUSED for cell in np.unique(cells).tolist()}
    if unknown := [cell for cell, part in parts.items() if part is None]:
        raise MilbenchError(
            f"Column {name} holds {format_list(unknown)}, which is no part of a split. Write "
            f"train, val, test, unused, or a name like test_2 for a further test set. {advice}"
        )
    return create_masks([parts[cell] for cell in cells.tolist()])


def _find_flag_columns(table: Table, columns: list[int]) -> list[int]:
    """Find boolean columns named like is_test or holdout, or train, val and test."""
    parts = {
        index: _get_flagged_part(table, index)
        for index in columns
        if _get_flagged_part(table, index)
        and parse_flags(table.read_categories(index, allow_missing=True)[0]) is not None
    }
    if is_complete_split(set(parts.values())):
        return list(parts)
    return [i for i in parts if _SINGLE_FLAG_NAME.fullmatch(normalize_name(table.get_name(i)))]


def _is_train_flag(table: Table, columns: list[int]) -> bool:
    """A single flag called train is often left over from another study, as in TCGA's tables."""
    names = [normalize_name(table.get_name(index)) for index in columns]
    return names == [TRAIN] and columns == _find_flag_columns(table, columns)


def _get_flagged_part(table: Table, column: int) -> str | None:
    return parse_part(re.sub("^(is|in)", "", normalize_name(table.get_name(column))))


def _parse_flag_columns(table: Table, cells: dict[int, np.ndarray]) -> SplitMasks:
    split = {str(_get_flagged_part(table, i)): np.asarray(parse_flags(cells[i])) for i in cells}
    remainder = ~np.any(list(split.values()), axis=0)
    if TRAIN not in split:
        split[TRAIN] = remainder
    elif len(split) == 1:
        split[TEST] = remainder
    return split


def _is_fold_column(name: str, folds: np.ndarray) -> bool:
    """A name is not enough: "fold" may be a measurement, and a "split" of 0 and 1 is not folds."""
    values, counts = np.unique(folds, return_counts=True)
    are_numbered = all(re.fullmatch(r"([a-z]+[ _-]?)?\d+|[a-z]", value) for value in values)
    may_be_parts = "fold" not in normalize_name(name) and len(values) <= 3
    has_fold_sizes = len(values) <= _MAX_FOLDS and bool(np.median(counts) >= 2)
    return are_numbered and has_fold_sizes and not may_be_parts


def _format_advice(table: Table, columns: list[int], options: ColumnOptions | None) -> str:
    if options is None:
        return ""
    keys = [table.keys[index] for index in columns]
    advice = f"If it is no split, use {options.format_override('ignore', *keys)}"
    if table.numeric_cache and re.search(r"\d", str(table.columns[columns[0]][0])):
        advice += f" or, for a feature, {options.format_override('keep', *keys)}"
    return advice
