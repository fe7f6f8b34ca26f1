"""Reading the columns of `dataset.covariates`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from milbench.data.columns.grouping import Grouping, count_groups
from milbench.data.columns.targets import Targets
from milbench.errors import MilbenchError
from milbench.io.numbers import NumberFormatError, parse_numeric_columns
from milbench.io.text import format_list

NUMERIC = "numeric"
CATEGORICAL = "categorical"
#: Above this absolute correlation, a covariate is a numeric target in another unit.
_MAX_CORRELATION = 0.9999


def read_covariates(grouping: Grouping, kinds: Mapping[str, str | None]) -> pd.DataFrame:
    """Read a value of each covariate for each bag.

    Parameters
    ----------
    grouping
        The table and its bags.
    kinds
        By column: NUMERIC, CATEGORICAL, or None if the cells decide.

    Returns
    -------
    DataFrame
        Columns of floats or of text, with NaN for a missing value.
    """
    table = grouping.table
    keys = list(map(str, table.keys))
    missing = [
        name
        for name in kinds
        if name not in keys and table.find_column("covariates", [name]) is None
    ]
    if missing:
        raise MilbenchError(
            f"{table.path} lacks the covariates {format_list(missing, 12)}. Add these columns, or "
            "name a table that has them with dataset.label_table=PATH."
        )
    return pd.DataFrame({name: _read_covariate(grouping, name, kinds[name]) for name in kinds})


def get_covariate_kinds(covariates: pd.DataFrame) -> dict[str, str]:
    """Return NUMERIC or CATEGORICAL for each column of `covariates`."""
    return {
        str(name): NUMERIC if dtype.kind == "f" else CATEGORICAL
        for name, dtype in covariates.dtypes.items()
    }


def check_covariates(covariates: pd.DataFrame, targets: Targets) -> None:
    """Raise MilbenchError for one of `covariates` that is empty, or a copy of the `targets`."""
    for name, column in covariates.items():
        if column.isna().all():
            raise MilbenchError(f"The covariate {name} has no value for any bag.")
        is_known = column.notna().to_numpy()
        if _is_target_copy(column[is_known], targets.labels[is_known]):
            raise MilbenchError(
                f"The covariate {name} is a copy of the target. Remove it from dataset.covariates."
            )


def describe_covariates(covariates: pd.DataFrame) -> str:
    """Return a sentence with the type of each of `covariates`, and its number of missing values."""
    parts = []
    for name, kind in get_covariate_kinds(covariates).items():
        details = [kind if kind == NUMERIC else f"{covariates[name].nunique()} categories"]
        if missing_count := covariates[name].isna().sum():
            details.append(f"{missing_count} missing")
        parts.append(f"{name} ({', '.join(details)})")
    return f"Covariates: {format_list(parts, 12)}."


def _read_covariate(grouping: Grouping, name: str, kind: str | None) -> pd.Series:
    table = grouping.table
    column = table.get_index("covariates", name)
    cells = grouping.find_bag_values(column)
    if cells is None:  # raises the error that names the rows
        cells = grouping.read_bag_values(column, "A covariate has one value per bag.", True)
    text = pd.Series(cells, dtype="str").mask(cells == "")
    if kind == CATEGORICAL:
        return text
    if text.isna().all():
        return pd.Series(np.full(len(cells), np.nan))
    arrays = [pa.chunked_array([pa.array(cells, mask=cells == "")])]
    row_numbers = table.row_numbers[grouping.first_rows]
    bag_table = replace(table, columns=arrays, names=[name], row_numbers=row_numbers)
    try:
        parsed = parse_numeric_columns(bag_table, [0], pa.float64())
    except NumberFormatError as error:
        advice = "" if kind else " If its values are categories, list it in dataset.categorical."
        raise MilbenchError(f"{error}{advice}") from None
    if not parsed and kind is None:
        return text
    if not parsed or np.isinf(parsed[0].to_numpy()).any():
        raise MilbenchError(f"The covariate {name} must hold finite numbers.")
    return pd.Series(parsed[0].to_numpy())


def _is_target_copy(values: pd.Series, labels: np.ndarray) -> bool:
    if values.nunique() < 2:
        return False
    for target in labels.reshape(len(labels), -1).T:
        count = count_groups(target)
        cells = values.to_numpy()
        if 2 * count <= len(target) and values.nunique() == count == count_groups(cells, target):
            return True
        if target.dtype.kind == values.dtype.kind == "f" and len(target) > 3:
            with np.errstate(invalid="ignore"):  # a constant target has no correlation
                if abs(values.corr(pd.Series(target, values.index))) > _MAX_CORRELATION:
                    return True
    return False
