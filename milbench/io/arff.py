"""Reading Weka's ARFF: an instance a row, or a bag a row with a relational attribute."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from milbench.errors import MilbenchError
from milbench.io.guards import check_read_size, convert_parser_errors
from milbench.io.source import Source
from milbench.io.table import Table

_QUOTED = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]++)\s*(\S+)", re.IGNORECASE)
_QUOTED_CELL = re.compile(rf",\s*+({_QUOTED})\s*+(?=,)")
_BEFORE_COMMENT = re.compile(rf"(?:(?<![^,\s])(?:{_QUOTED})|[^%])*+")
_WEIGHT = re.compile(r"[,\s]\s*\{[^{}'\"]*\}$")
_TABS = re.compile(rf"({_QUOTED})|[ \t]*,[ \t]*|[ ]*\t[ \t]*")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
# Arrow knows only one kind of quote, so it gets rows without any, with this separator.
_SEPARATOR = "\x1f"


@dataclass
class _Relation:
    names: list[str] = field(default_factory=list)
    text: bytearray = field(default_factory=bytearray)
    rows: list[int] = field(default_factory=list)

    def split_row(self, row_number: int, line: str, subject: str) -> str:
        """Return the row without quotes, and with `_SEPARATOR` between its cells."""
        if line.lstrip().startswith("{"):
            raise MilbenchError(
                f"Row {row_number} is sparse ARFF. Convert the file with Weka's SparseToNonSparse."
            )
        if "\t" in line:
            line = _TABS.sub(lambda match: match[1] or ",", line.strip())
        if "'" in line or '"' in line:
            parts = _QUOTED_CELL.split(f",{line},")
            parts[::2] = [plain.replace(",", _SEPARATOR) for plain in parts[::2]]
            parts[1::2] = [_SEPARATOR + _unquote(cell) for cell in parts[1::2]]
            row = "".join(parts)[1:-1]
        else:
            row = line.replace(",", _SEPARATOR)
        n_cells = row.count(_SEPARATOR) + 1
        if n_cells != len(self.names):
            raise MilbenchError(
                f"Row {row_number} has {subject}{n_cells} values, but the header declares "
                f"{len(self.names)} attributes."
            )
        return row

    def append_row(self, row_number: int, row: str) -> None:
        self.text += (row.replace("\n", " ").replace("\r", " ") + "\n").encode()
        self.rows.append(row_number)

    def to_table(self, path: Path) -> Table:
        keys = [str(index) for index in range(len(self.names))]
        columns = [pa.chunked_array([], pa.string()) for _ in keys]
        if self.rows:
            with convert_parser_errors("an ARFF file"):
                columns = csv.read_csv(
                    pa.BufferReader(self.text),
                    csv.ReadOptions(column_names=keys, block_size=2**24),
                    csv.ParseOptions(
                        delimiter=_SEPARATOR, quote_char=False, ignore_empty_lines=False
                    ),
                    csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
                ).columns
        return Table(path, columns, self.names, np.array(self.rows))


def read_arff(path: Path) -> Source:
    """Read an ARFF file.

    Parameters
    ----------
    path
        The file.

    Returns
    -------
    Source
        By default the label is the last attribute, and in a relational file the bag is the first.
    """
    check_read_size(8 * path.stat().st_size)
    with path.open(encoding="utf-8-sig") as file:
        stripped = enumerate((line.strip() for line in file), start=1)
        lines = (
            (row_number, line) for row_number, line in stripped if line and not line.startswith("%")
        )
        outer, inner, nested_index = _read_header(lines)
        sizes = []
        notes = set()
        for row_number, line in lines:
            if "%" in line and (before := _BEFORE_COMMENT.match(line)):
                line = before[0].rstrip()
            if line.endswith("}") and (weight := _WEIGHT.search(line)):
                line = line[: weight.start()].rstrip()
                notes.add("Row weights such as {3} are not used: each bag counts once.")
            row = outer.split_row(row_number, line, "")
            if nested_index is not None:
                cells = row.split(_SEPARATOR)
                instances = [
                    text for text in cells.pop(nested_index).split("\n") if text.strip(" ?")
                ]
                for instance in instances:
                    inner.append_row(
                        row_number, inner.split_row(row_number, instance, "an instance with ")
                    )
                sizes.append(len(instances))
                row = _SEPARATOR.join(cells)
            outer.append_row(row_number, row)
    if not outer.rows:
        raise MilbenchError("There are no rows below @data.")
    if nested_index is not None:
        del outer.names[nested_index]
    table = outer.to_table(path)
    table.notes += notes
    if nested_index is None:
        return Source(table, default_columns={"label": -1})
    return Source(table, inner.to_table(path), np.array(sizes), {"bag": 0, "label": -1})


def _read_header(lines: Iterator[tuple[int, str]]) -> tuple[_Relation, _Relation, int | None]:
    """Return the outer and inner attributes, and the index of the relational attribute."""
    outer = _Relation()
    inner = _Relation()
    nested_index = None
    current = outer
    for row_number, line in lines:
        keyword = line.split()[0].lower()
        if keyword == "@data":
            if len(outer.names) < 2:
                raise MilbenchError("It needs at least a bag id and one more attribute.")
            return outer, inner, nested_index
        if keyword == "@end":
            current = outer
        elif attribute := _ATTRIBUTE.match(line):
            current.names.append(_unquote(attribute[1]))
            if attribute[2].lower() == "relational":
                if nested_index is not None:
                    raise MilbenchError(f"Row {row_number} declares a second relational attribute.")
                nested_index = len(outer.names) - 1
                current = inner
        elif keyword != "@relation":
            raise MilbenchError(f"Row {row_number} is not part of an ARFF header: {line[:40]!r}.")
    raise MilbenchError("There is no @data line, so this is not a whole ARFF file.")


def _unquote(cell: str) -> str:
    if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\"":
        return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), cell[1:-1])
    return cell
