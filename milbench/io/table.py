"""A table of Arrow columns that remembers its file and row numbers for error messages."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from milbench.errors import MilbenchError, format_suggestion
from milbench.io.guards import check_read_size, convert_parser_errors, locate_errors
from milbench.io.text import MISSING_VALUES, normalize_name

#: A column's name or its 0-based index; -1 is the last.
Column = int | str


@dataclass
class Table:
    """Columns of equal length, with an optional header.

    Parameters
    ----------
    path
        The file, for error messages.
    columns
        The cells, as text or in the file's own types.
    names
        The header, or None if there is none.
    row_numbers
        The number of each row as an editor or a spreadsheet shows it.
    decimal
        The decimal mark, or None if it is unknown.
    notes
        What the reader skipped or assumed.
    missing_values
        The lower-case cell values that mean "no value".
    """

    path: Path
    columns: list[pa.ChunkedArray]
    names: list[str] | None
    row_numbers: np.ndarray
    decimal: str | None = "."
    notes: list[str] = field(default_factory=list)
    missing_values: tuple[str, ...] = MISSING_VALUES
    #: The columns that `parse_numeric_columns` has converted to float32, by index.
    numeric_cache: dict[int, pa.ChunkedArray] = field(default_factory=dict, init=False)

    @classmethod
    def from_columns(
        cls, path: Path, columns: Mapping[str, ArrayLike], row_numbers: ArrayLike | None = None
    ) -> Self:
        """Create a table from named vectors.

        Parameters
        ----------
        path
            The file or directory that they describe.
        columns
            The vectors, by name.
        row_numbers
            By default 1, 2, and so on.

        Returns
        -------
        Table
            A table with a header.
        """
        arrays = [pa.chunked_array([np.asarray(values)]) for values in columns.values()]
        if row_numbers is None:
            row_numbers = np.arange(len(arrays[0])) + 1
        return cls(path, arrays, list(columns), np.asarray(row_numbers))

    @cached_property
    def keys(self) -> list[Column]:
        """A unique key for each column: its name, "name (2)" for a repeat, or else its index."""
        counts: Counter[str] = Counter()
        keys: list[Column] = []
        for index, name in enumerate(self.names or [""] * len(self.columns)):
            counts[name] += 1
            unique_name = name if counts[name] == 1 else f"{name} ({counts[name]})"
            keys.append(unique_name if name else index)
        return keys

    def get_name(self, column: int) -> str:
        """Return the name of the column with this index, or the index as text if it has none."""
        return self.names[column] if self.names and self.names[column] else str(column)

    def take(self, rows: np.ndarray) -> Self:
        """Return a new table with the rows at these indices."""
        columns = [column.take(rows) for column in self.columns]
        return replace(self, columns=columns, row_numbers=self.row_numbers[rows])

    def get_index(self, option: str, column: Column) -> int:
        """Look up a column that the user named. Case, spaces and punctuation may differ.

        Parameters
        ----------
        option
            The name of the `dataset.` option, for error messages.
        column
            A name or an index.

        Returns
        -------
        int
            The non-negative index.
        """
        names = self.names or []
        width = len(self.columns)
        with locate_errors(self.path):
            if isinstance(column, str):
                key = normalize_name(column)
                matches = (
                    [index for index, name in enumerate(names) if name == column]
                    or [index for index, name in enumerate(self.keys) if name == column]
                    or [index for index, name in enumerate(names) if normalize_name(name) == key]
                )
                if matches:
                    return self._require_one_column(option, matches)
                if not column.removeprefix("-").isdecimal():
                    advice = "The file has no header, so give a 0-based position."
                    if names:
                        advice = format_suggestion(column, names[:25] + names[25:][-5:])
                    raise MilbenchError(f"dataset.{option}={column} is not a column. {advice}")
            if not -width <= int(column) < width:
                raise MilbenchError(
                    f"dataset.{option}={column} is not a column; positions go from 0 to "
                    f"{width - 1}."
                )
        return int(column) % width

    def find_column(
        self, option: str, names: Sequence[str], excluded: Collection[int] = ()
    ) -> int | None:
        """Find the first of several names in the header, ignoring case and punctuation.

        Parameters
        ----------
        option
            The `dataset.` option that selects such a column, for error messages.
        names
            The names to try, in order.
        excluded
            Indices that must not match.

        Returns
        -------
        int or None
            The index, or None if no name matches.
        """
        indices: dict[str, list[int]] = {}
        for index, name in enumerate(self.names or []):
            if index not in excluded:
                indices.setdefault(normalize_name(name), []).append(index)
        for key in map(normalize_name, names):
            if key in indices:
                with locate_errors(self.path):
                    return self._require_one_column(option, indices[key])
        return None

    def read_text(self, column: int, allow_missing: bool = False) -> np.ndarray:
        """Read a column as trimmed text.

        Parameters
        ----------
        column
            Its index.
        allow_missing
            Whether a missing value becomes "" instead of an error.

        Returns
        -------
        ndarray
            The text of each row.
        """
        values, codes = self.read_categories(column, allow_missing)
        return values[codes]

    def read_categories(
        self, column: int, allow_missing: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Read a column as dictionary-encoded text.

        Parameters
        ----------
        column, allow_missing
            As for `read_text`.

        Returns
        -------
        values
            The distinct cells.
        codes
            Each row's index into `values`.
        """
        name = self.get_name(column)
        with locate_errors(self.path):
            with convert_parser_errors(f"a table with text or numbers in column {name}"):
                cells = pc.cast(self.columns[column], pa.large_string()).fill_null("")
            encoded = pc.utf8_trim_whitespace(cells).combine_chunks().dictionary_encode()
            missing = pc.is_in(pc.utf8_lower(encoded.dictionary), pa.array(self.missing_values))
            is_missing = missing.to_numpy(zero_copy_only=False)
            values = encoded.dictionary.to_pylist()
            codes = encoded.indices.to_numpy()
            if is_missing.any() and not allow_missing:
                row = self.row_numbers[is_missing[codes].argmax()]
                raise MilbenchError(f"Row {row} has a missing value in column {name}.")
            check_read_size(4 * len(codes) * max(map(len, values), default=0))
            return np.where(is_missing, "", np.array(values, dtype=str)), codes

    def _require_one_column(self, option: str, matches: list[int]) -> int:
        first = matches[0]
        if not all(self.columns[index].equals(self.columns[first]) for index in matches[1:]):
            raise MilbenchError(
                f"Columns {' and '.join(map(str, matches))} are each called "
                f"{self.get_name(first)}. Choose one by position, as in dataset.{option}={first}."
            )
        return first
