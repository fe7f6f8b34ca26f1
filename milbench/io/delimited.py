"""Reading CSV, TSV and other delimited text."""

import csv
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from milbench.errors import MilbenchError
from milbench.io.guards import check_read_size
from milbench.io.header import Layout, Row, detect_layout, find_modal_width, is_comment
from milbench.io.table import Table

# A comma comes late because it also occurs inside numbers.
_DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_BLOCK_BYTES = 2**24  # also the longest row
# The layout is detected from the first rows.
_SAMPLE_CHARACTERS = 2**16
_MIN_SAMPLE_LINES = 12
_MAX_SAMPLE_LINES = 500


def read_delimited(path: Path, expected_names: Collection[str]) -> Table:
    """Read delimited UTF-8 text, detecting its delimiter, header and decimal mark.

    Parameters
    ----------
    path
        The file.
    expected_names
        Likely column names, which help to detect the header.

    Returns
    -------
    Table
        Columns of text, without blank rows and comments.
    """
    lines = _read_first_lines(path)
    delimiter = _detect_delimiter(lines)
    sample = _split_lines(lines, delimiter)
    layout = detect_layout(sample, expected_names, semicolons=delimiter == ";")
    if layout.preamble == sample[-1][0] and len(lines) < _MIN_SAMPLE_LINES:
        raise MilbenchError("There is a header but no rows below it.")
    bytes_per_cell = sum(map(len, lines)) / len(lines) / layout.width
    check_read_size(path.stat().st_size * (1 + 12 / bytes_per_cell))
    if delimiter != ",":
        layout.notes.append(f"Cells are separated by {_DELIMITERS[delimiter]}.")
    try:
        table, skipped = _parse_file(path, layout, delimiter, is_strict=False)
    except pa.ArrowInvalid:
        table, skipped = _parse_file(path, layout, delimiter, is_strict=True)
    rows = layout.preamble + 1 + np.arange(table.num_rows + len(skipped))
    rows = rows[~np.isin(rows, skipped)]
    # An open quotation mark makes one cell of the rest of the file.
    quoted_lines = table[-1][-1].as_py().splitlines()[1:] if len(rows) else []
    if any(line.count(delimiter) >= layout.width - 1 for line in quoted_lines):
        raise MilbenchError(f"Row {rows[-1]} opens a quotation mark that is never closed.")
    columns, rows = _drop_blank_rows(table, rows)
    return Table(path, columns, layout.names, rows, layout.decimal, layout.notes)


def _read_first_lines(path: Path) -> list[str]:
    lines: list[str] = []
    size = 0
    with path.open(encoding="utf-8-sig", newline="") as file:
        while len(lines) < _MAX_SAMPLE_LINES and (line := file.readline(_BLOCK_BYTES)):
            if "\0" in line:
                raise UnicodeError
            if len(line) == _BLOCK_BYTES:
                raise MilbenchError(f"Row {len(lines) + 1} is longer than the limit of 16 MB.")
            lines.append(line)
            size += len(line)
            if size > _SAMPLE_CHARACTERS and len(lines) >= _MIN_SAMPLE_LINES:
                break
    return lines


def _split_lines(lines: list[str], delimiter: str) -> list[Row]:
    reader = csv.reader(lines, delimiter=delimiter)
    return [(reader.line_num, cells) for cells in reader if "".join(cells).strip()]


def _detect_delimiter(lines: list[str]) -> str:
    """Return the delimiter that splits the most rows into the same number of cells."""
    scores = dict.fromkeys(_DELIMITERS, 0.0)
    for delimiter in _DELIMITERS:
        try:
            scores[delimiter] = find_modal_width(_split_lines(lines, delimiter))[1]
        except csv.Error:  # the wrong delimiter makes a wide row one huge cell
            continue
    scores[" "] /= 4  # spaces also occur in titles, in names and after commas
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] else ","


def _parse_file(
    path: Path, layout: Layout, delimiter: str, is_strict: bool
) -> tuple[pa.Table, list[int]]:
    """Parse on all threads, or if `is_strict` on one, which reports invalid row numbers."""
    skipped = []
    ragged = []

    def handle_invalid_row(row: arrow_csv.InvalidRow) -> str:
        if row.text.replace(delimiter, "").strip() and not is_comment([row.text]):
            ragged.append(row)
            return "error"
        skipped.append(row.number)
        return "skip"

    names = [str(number) for number in range(layout.width)]
    if is_strict:  # the handler cannot receive a row that is not UTF-8
        with path.open(encoding="utf-8") as file:
            while file.read(_BLOCK_BYTES):
                pass
    try:
        table = arrow_csv.read_csv(
            path,
            arrow_csv.ReadOptions(
                use_threads=not is_strict,
                block_size=_BLOCK_BYTES,
                skip_rows=layout.preamble,
                column_names=names,
            ),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=is_strict,
                ignore_empty_lines=False,
                invalid_row_handler=handle_invalid_row if is_strict else None,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        row = ragged[0]
        raise MilbenchError(
            f"Row {row.number} has {row.actual_columns} cells, but the other rows have "
            f"{row.expected_columns}. It starts with {row.text[:40]!r}."
        ) from None
    return table, skipped


def _drop_blank_rows(table: pa.Table, rows: np.ndarray) -> tuple[list[pa.ChunkedArray], np.ndarray]:
    blank = np.arange(len(rows))
    for column in table.columns:
        if len(blank):
            cells = column if len(blank) == len(rows) else column.take(blank)
            blank = blank[pc.equal(pc.utf8_trim_whitespace(cells), "").to_numpy()]
    kept = np.delete(np.arange(len(rows)), blank)
    only_at_end = len(blank) == 0 or blank[0] == len(kept)  # a slice copies nothing
    return (table.slice(0, len(kept)) if only_at_end else table.take(kept)).columns, rows[kept]
