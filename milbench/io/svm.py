"""Reading Andrews' sparse text format: `instance:bag:label index:value index:value ...`."""

import re
from array import array
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array

from milbench.errors import MilbenchError
from milbench.io.guards import check_read_size
from milbench.io.source import Source
from milbench.io.table import Table

#: Such a file does not say how many features there are: any that it does not mention is zero.
_UNBOUNDED_WIDTH = 10**15
_LINE = re.compile(r"[^\s:]++:([^\s:]++):([^\s:]++)((?:\s++(?!0+:)[0-9]{1,15}+:[^\s:]++)*+)")


def read_svm(path: Path) -> Source:
    """Read a file in Andrews' sparse format.

    Parameters
    ----------
    path
        The file.

    Returns
    -------
    Source
        Sparse instances, and a table with the bag and the label of each.
    """
    check_read_size(8 * path.stat().st_size)
    rows: list[int] = []
    bags = []
    labels = []
    counts = []
    entries = array("d")
    with path.open(encoding="utf-8-sig") as file:
        for row_number, line in enumerate(file, start=1):
            if not (line := line.partition("#")[0].strip()):
                continue
            if not (match := _LINE.fullmatch(line)):
                raise MilbenchError(
                    f"Row {row_number} is not `instance:bag:label index:value ...` with indices "
                    f"from 1. It starts with {line[:40]!r}."
                )
            rows.append(row_number)
            bags.append(match[1])
            labels.append(match[2])
            entries.fromlist(pairs := _parse_pairs(row_number, match[3]))
            counts.append(len(pairs) // 2)
    if not rows:
        raise MilbenchError("The file is empty.")
    indices, values = np.frombuffer(entries).reshape(-1, 2).T
    row_indices = np.repeat(np.arange(len(rows)), counts)
    shape = (len(rows), _UNBOUNDED_WIDTH)
    matrix = coo_array((values, (row_indices, indices.astype(np.int64) - 1)), shape)
    table = Table.from_columns(path, {"bag": bags, "label": labels}, rows)
    return Source(table, matrix, has_instance_labels=True)


def _parse_pairs(row_number: int, text: str) -> list[float]:
    """Return the flat list index, value, index, value, ..."""
    try:
        pairs = list(map(float, text.replace(":", " ").split()))
    except ValueError as error:
        raise MilbenchError(
            f"Row {row_number} has a value that is not a number ({error})."
        ) from None
    if 2 * len(set(pairs[::2])) < len(pairs):
        raise MilbenchError(f"Row {row_number} gives the same index twice.")
    return pairs
