"""Interpreting cells: missing-value markers, spelling variants, `filter` and `label_map`."""

import json
import re
import shlex
import unicodedata
from dataclasses import replace
from difflib import SequenceMatcher

import numpy as np

from milbench.data.columns.options import ColumnOptions, to_list
from milbench.errors import MilbenchError, OverrideRequiredError, format_suggestion
from milbench.io.table import Table
from milbench.io.text import normalize_value

_PLACEHOLDER = re.compile(
    # TCGA, GDC and cBioPortal
    r"\[?(not[ _](available|applicable|evaluated|reported|allowed to collect)|unknown)\]?"
    r"|\[(discrepancy|pending|completed|redacted|na|n/a)\]|'?--"
    # R, pandas and Excel
    r"|na_(character|real|integer)_|\.|#(value!|ref!|div/0!|name\?|num!|null!|spill!|calc!)",
    re.IGNORECASE,
)
#: Signs, and separators between digits, are significant: HER2+ and HER2-, or 1-2 and 12.
_INSIGNIFICANT = re.compile(
    r'^["\s]+|[.,;"\s]+$|[\u200b-\u200f\u2060\ufeff\xad]'
    r"|(?<!\d)[\s_]+|[\s_]+(?![\s_]*\d)|(?<=\w)-(?=[^\W\d])|(?<=[a-z]{3}o)u(?=r)"
)
#: The text that Hydra's grammar accepts as the key of a dict.
_DICT_KEY = re.compile(r"[\w /+.$%*@?|-]+", re.ASCII)
_MIN_SIMILARITY = 0.8
_MIN_CLASS_SIZE = 3


def is_placeholder(table: Table, cell: str) -> bool:
    """Return True if `cell` marks a missing value in `table`. No directory name does."""
    return table.missing_values != ("",) and _PLACEHOLDER.fullmatch(cell) is not None


def normalize_label(label: object) -> str:
    """Return a key that is equal for spellings of one `label`, such as Normal and "normal."."""
    text = unicodedata.normalize("NFKC", normalize_value(str(label))).casefold()
    return _INSIGNIFICANT.sub("", text) or text


def map_labels(table: Table, column: int, options: ColumnOptions) -> tuple[np.ndarray, np.ndarray]:
    """Read a target column, and apply `dataset.label_map`.

    Parameters
    ----------
    table, column
        The table, and the index of the column.
    options
        The user's options. A label that `label_map` names is never a missing value.

    Returns
    -------
    values
        The normalized cells, which may repeat. The empty one marks a missing label.
    codes
        Each row's index into `values`.
    """
    exact = {str(old): new for old, new in (options.label_map or {}).items()}
    mapping = {normalize_label(old): new for old, new in exact.items()}
    cells, codes = replace(table, missing_values=("",)).read_categories(column, allow_missing=True)

    def map_cell(cell: str) -> str:
        if (key := normalize_label(cell)) in mapping:
            new = exact.get(cell, mapping[key])
            return "" if new is None else normalize_value(str(new))
        is_missing = cell.lower() in table.missing_values or is_placeholder(table, cell)
        return "" if is_missing else normalize_value(cell)

    return np.array(list(map(map_cell, cells.tolist()))), codes


def check_label_map(table: Table, columns: list[int], options: ColumnOptions) -> None:
    """Raise an error for a key of `dataset.label_map` that is in none of the target columns.

    Parameters
    ----------
    table, columns
        The table, and the indices of its target columns.
    options
        The user's options. With two cohorts, a key need not occur in each.
    """
    if not options.label_map or options.external is not None:
        return
    table = replace(table, missing_values=("",))
    cells = [table.read_categories(column, allow_missing=True)[0] for column in columns]
    known = [*np.unique(np.concatenate(cells)).tolist(), *map(table.get_name, columns)]
    _require_values("label_map", list(options.label_map), known, "label")


def reject_misspelled_classes(labels: np.ndarray, rows: np.ndarray, options: ColumnOptions) -> None:
    """Raise an error for a class of one bag whose name resembles that of a larger class.

    Parameters
    ----------
    labels, rows
        The class and the row number of each bag.
    options
        The user's options. A class that `label_map` produces is accepted.
    """
    mapping = options.label_map or {}
    classes, first_bags, counts = np.unique(labels, return_index=True, return_counts=True)
    for bag in first_bags[(counts == 1) & ~np.isin(classes, list(map(str, mapping.values())))]:
        name = str(labels[bag])
        similar = [c for c in classes[counts >= _MIN_CLASS_SIZE] if _is_misspelling(name, str(c))]
        if not similar:
            continue
        message = f"Row {rows[bag]} is the only bag of class {name!r}. Is it {similar[0]}?"
        if not _DICT_KEY.fullmatch(name):
            raise MilbenchError(f"{message} Correct it, or make it blank to leave the bag out.")
        items = "".join(
            f"{old}:{json.dumps(new, ensure_ascii=False)}," for old, new in mapping.items()
        )
        merge, keep, drop = (
            f"dataset.label_map={{{items}{name}:{json.dumps(new, ensure_ascii=False)}}}"
            for new in (str(similar[0]), name, None)
        )
        raise OverrideRequiredError(
            f"{message} If so, use {shlex.quote(merge)}; if not, use {shlex.quote(keep)}, or "
            f"leave the bag out with {shlex.quote(drop)}",
            [drop],
        )


def create_filter_mask(table: Table, column: int, values: object, is_strict: bool) -> np.ndarray:
    """Find the rows that one item of `dataset.filter` keeps.

    Parameters
    ----------
    table, column
        The table, and the index of the column.
    values
        A value or a list of them. None matches a missing value.
    is_strict
        Whether a value that no row has is an error.

    Returns
    -------
    ndarray
        True for each row to keep.
    """
    selected = to_list(values) or [None]
    names = [value for value in selected if value is not None]
    cells, codes = table.read_categories(column, allow_missing=True)
    if is_strict:
        _require_values("filter", names, cells.tolist(), f"value of {table.get_name(column)}")
    keys = set(map(normalize_label, names))
    is_kept = [
        normalize_label(cell) in keys
        or (None in selected and (not cell or is_placeholder(table, cell)))
        for cell in cells.tolist()
    ]
    return np.array(is_kept)[codes]


def _is_misspelling(name: str, other: str) -> bool:
    """Return True if `name` nearly equals `other` or has it as a word, with the same numbers."""
    if re.findall(r"[\d+-]", name) != re.findall(r"[\d+-]", other) or len(other) < 4:
        return False
    is_word = other.casefold() in re.findall(r"\w+", name.casefold())
    similarity = SequenceMatcher(None, name.casefold(), other.casefold()).ratio()
    return is_word or similarity >= _MIN_SIMILARITY


def _require_values(option: str, values: list[object], cells: list[str], noun: str) -> None:
    keys = set(map(normalize_label, cells))
    for value in values:
        if normalize_label(value) not in keys:
            advice = format_suggestion(str(value), list(filter(None, cells))[:30])
            raise MilbenchError(f"dataset.{option} names {value}, which is no {noun}. {advice}")
