"""Joining label tables on a shared column, such as slides with their patients' labels."""

from dataclasses import replace

import pandas as pd
import pyarrow as pa

from milbench.errors import MilbenchError, format_count
from milbench.io.guards import locate_errors
from milbench.io.table import Table
from milbench.io.text import format_list, normalize_name, normalize_value


def join_tables(left: Table, right: Table) -> Table:
    """Left-join two tables on their shared column with the most distinct values.

    Parameters
    ----------
    left, right
        Tables with headers.

    Returns
    -------
    Table
        The columns of both. A row of `left` without a match has missing values.
    """
    left_names = left.names or []
    right_names = right.names or []
    left_indices = {normalize_name(name): index for index, name in enumerate(left_names)}
    right_keys = list(map(normalize_name, right_names))
    shared = [index for index, key in enumerate(right_keys) if key and key in left_indices]
    with locate_errors(right.path):
        if not shared:
            raise MilbenchError(
                f"To be joined, it must share the name of a column with {left.path}, which has "
                f"{format_list(left_names, 12) or 'no header'}."
            )
        key = max(shared, key=lambda index: _read_ids(right, index)["id"].nunique())
        left_ids = _read_ids(left, left_indices[right_keys[key]]).reset_index(names="left")
        right_ids = _read_ids(right, key).reset_index(names="right")
        pairs = left_ids.merge(right_ids[right_ids["id"] != ""], how="left", on="id")
        if pairs["right"].isna().all():
            raise MilbenchError(f"No value in its column {right_names[key]} occurs in {left.path}.")
    notes = [*left.notes, *right.notes, f"Joined {right.path.name} on {right_names[key]}."]
    if count := len(right_ids) - pairs["right"].nunique():
        notes.append(f"Left out {format_count(count, 'row')} of {right.path.name} without a match.")
    table = left.take(pairs["left"].to_numpy())
    right_rows = pa.array(pairs["right"].astype("Int64"))
    added = [index for index in range(len(right_names)) if index != key]
    return replace(
        table,
        columns=table.columns + [right.columns[index].take(right_rows) for index in added],
        names=left_names + [right_names[index] for index in added],
        notes=notes,
    )


def _read_ids(table: Table, column: int) -> pd.DataFrame:
    """Normalize the ids, because pandas writes 7 as 7.0 in a column with missing values."""
    cells = table.read_text(column, allow_missing=True).tolist()
    return pd.DataFrame({"id": list(map(normalize_value, cells))})
