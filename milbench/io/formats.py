"""Selecting the reader for a file by its suffix."""

from collections.abc import Collection
from pathlib import Path

from milbench.errors import MilbenchError
from milbench.io.arff import read_arff
from milbench.io.bag_file import BAG_SUFFIXES
from milbench.io.compression import decompress_file, strip_compression_suffix
from milbench.io.delimited import read_delimited
from milbench.io.guards import locate_errors
from milbench.io.h5ad import read_h5ad
from milbench.io.matlab import read_matlab
from milbench.io.miml import is_miml_file, read_miml
from milbench.io.parquet import read_parquet
from milbench.io.source import Source
from milbench.io.svm import read_svm
from milbench.io.table import Table
from milbench.io.xlsx import read_xlsx

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".data", ".xlsx", ".xlsm", ".parquet", ".pq")
_SOURCE_READERS = {".arff": read_arff, ".svm": read_svm, ".mat": read_matlab, ".h5ad": read_h5ad}


def is_table_file(path: Path) -> bool:
    """Return True if `path` has the suffix of a table, which .zip or .gz may follow."""
    return strip_compression_suffix(path).suffix.lower() in TABLE_SUFFIXES


def read_table(path: Path, expected_names: Collection[str] = ()) -> Table:
    """Read Parquet, an Excel workbook or delimited text, which may be zipped or gzipped.

    Parameters
    ----------
    path
        The file.
    expected_names
        Likely column names, which help to detect the header.

    Returns
    -------
    Table
        A table with at least one row.
    """
    with locate_errors(path), decompress_file(path) as file:
        suffix = file.suffix.lower()
        if suffix in (".parquet", ".pq"):
            table = read_parquet(file)
        elif suffix in (".xlsx", ".xlsm"):
            table = read_xlsx(file, expected_names)
        else:
            table = read_delimited(file, expected_names)
        if not len(table.row_numbers) or not table.columns:
            raise MilbenchError("There is a header but no rows below it.")
    table.path = path
    return table


def read_source(path: Path, expected_names: Collection[str] = ()) -> Source:
    """Read a file that holds many bags, in any supported format.

    Parameters
    ----------
    path, expected_names
        As for `read_table`.

    Returns
    -------
    Source
        The file's table and instances.
    """
    suffix = path.suffix.lower()
    if suffix in _SOURCE_READERS:
        return _SOURCE_READERS[suffix](path)
    if suffix in BAG_SUFFIXES:
        raise MilbenchError("This is one bag. Give the directory with all bags and their labels.")
    if is_miml_file(path):
        return read_miml(path)
    if not is_table_file(path):
        raise MilbenchError(
            f"Bags are read from {' '.join([*TABLE_SUFFIXES, *_SOURCE_READERS])} files, and from a "
            "directory of .npy, .h5 or .pt files. Unpack archives first; pickles are never loaded."
        )
    table = read_table(path, expected_names)
    is_c45 = strip_compression_suffix(path).suffix.lower() == ".data" and not table.names
    return Source(table, default_columns={"bag": 0, "label": -1} if is_c45 else {})
