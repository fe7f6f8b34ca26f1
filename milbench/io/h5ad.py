"""Reading AnnData, in which each cell is an instance."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from milbench.errors import MilbenchError
from milbench.io.guards import check_read_size, convert_parser_errors
from milbench.io.parquet import read_data_frame
from milbench.io.source import Source
from milbench.io.table import Table


def read_h5ad(path: Path) -> Source:
    """Read an .h5ad file.

    Parameters
    ----------
    path
        The file.

    Returns
    -------
    Source
        Its table is `obs`, and its instances are `X` with `var_names` as the feature names.
    """
    try:
        import anndata
    except ImportError:
        raise MilbenchError("Reading .h5ad files needs AnnData: `pip install anndata`.") from None
    with convert_parser_errors("an AnnData file with a matrix X"):
        content: Any = anndata.read_h5ad(path, backed="r")
        with closing(content.file):
            if not content.n_obs or content.obs.empty:
                raise MilbenchError("Its table obs is empty, so it has no bags and no labels.")
            check_read_size(12 * content.n_obs * content.n_vars)
            matrix = content.X[:]
        matrix = matrix.toarray(order="F") if sparse.issparse(matrix) else np.asfortranarray(matrix)
        columns = [pa.chunked_array([values]) for values in matrix.T]
    table = read_data_frame(content.obs.reset_index(drop=True))
    table.path = path
    table.notes.append("The features are the matrix X; obsm and layers are not used.")
    return Source(table, Table(path, columns, content.var_names.tolist(), table.row_numbers))
