"""Reading Parquet files and data frames, whose columns already have types."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from milbench.errors import MilbenchError
from milbench.io.guards import check_read_size, convert_parser_errors
from milbench.io.table import Table

_BLOCK_ROWS = 256


def read_parquet(path: Path) -> Table:
    """Read a Parquet file.

    Parameters
    ----------
    path
        The file.

    Returns
    -------
    Table
        A column of numeric lists is expanded into one column per element.
    """
    from pyarrow import parquet

    with convert_parser_errors("a Parquet file"), parquet.ParquetFile(path) as file:
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        chunks = (group.column(index) for group in groups for index in range(group.num_columns))
        check_read_size(12 * sum(chunk.num_values for chunk in chunks))
        return _convert_arrow_table(path, file.read())


def read_data_frame(frame: pd.DataFrame) -> Table:
    """Convert a data frame to a table.

    Parameters
    ----------
    frame
        A named index becomes a column. The column names 0, 1, 2, ... count as no header.

    Returns
    -------
    Table
        As for `read_parquet`.
    """
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    with convert_parser_errors("a data frame of text and numbers"):
        arrow_table = pa.Table.from_pandas(frame, preserve_index=False)
        table = _convert_arrow_table(Path("The data frame"), arrow_table)
    if list(frame.columns) == list(range(frame.shape[1])):
        table.names = None
    return table


def _convert_arrow_table(path: Path, table: pa.Table) -> Table:
    names = []
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if not (hasattr(column.type, "value_field") and _is_numeric(column.type.value_type)):
            names.append(name)
            columns.append(column)
        elif len(column):
            lengths = pc.list_value_length(column).fill_null(0).to_numpy()
            is_ragged = lengths != lengths[0]
            if is_ragged.any():
                raise MilbenchError(
                    f"Row {is_ragged.argmax() + 1} has {lengths[is_ragged][0]} values in column "
                    f"{name}, but row 1 has {lengths[0]}."
                )
            names += [f"{name}[{index}]" for index in range(lengths[0])]
            matrix = pc.list_flatten(column).to_numpy().reshape(len(column), lengths[0])
            columns += [pa.chunked_array([values]) for values in _transpose_blockwise(matrix)]
    return Table(path, columns, names, np.arange(table.num_rows) + 1)


def _is_numeric(dtype: pa.DataType) -> bool:
    return pa.types.is_floating(dtype) or pa.types.is_integer(dtype) or pa.types.is_boolean(dtype)


def _transpose_blockwise(matrix: np.ndarray) -> np.ndarray:
    """Return `matrix.T` as contiguous float32. One strided copy is far slower."""
    columns = np.empty(matrix.shape[::-1], np.float32)
    with np.errstate(over="ignore"):
        for row in range(0, len(matrix), _BLOCK_ROWS):
            columns[:, row : row + _BLOCK_ROWS] = matrix[row : row + _BLOCK_ROWS].T
    return columns
