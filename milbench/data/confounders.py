"""Metadata columns that name a site, scanner or batch, and predict the target."""

import re

import numpy as np
import pandas as pd

from milbench.io.text import normalize_name

#: Matches normalized column names.
SITE_NAME = re.compile(
    r"(tissue)?(source)?(site|cent(er|re)|hospital|institution|clinic|lab|laboratory|tss)"
    r"(id|name|code|number|no)?|(scanner|\w*batch)(id|name|code|number|no|model|type|vendor)?"
)
#: The probability that any column is reported if none is related to the target.
SIGNIFICANCE_LEVEL = 0.01
#: A column is reported if fewer permutations than this reach its statistic.
MAX_EXCEEDANCES = 5


def find_predictive_sites(
    metadata: pd.DataFrame, strata: np.ndarray, units: np.ndarray
) -> list[str]:
    """Test each site, scanner or batch column against the strata, on one random bag per unit.

    Parameters
    ----------
    metadata : DataFrame
        Text, with "" for a missing value.
    strata, units : ndarray of shape (n_bags,)

    Returns
    -------
    list of str
        The columns for which a permutation test of Pearson's chi-squared rejects independence.
    """
    names = [name for name in metadata if SITE_NAME.fullmatch(normalize_name(name))]
    n_permutations = round(MAX_EXCEEDANCES * len(names) / SIGNIFICANCE_LEVEL) - 1
    predictive = []
    for name in names:
        rng = np.random.default_rng(0)
        values = metadata[name].to_numpy(str)
        bags = rng.permutation(np.flatnonzero(values != ""))
        bags = bags[np.unique(units[bags], return_index=True)[1]]
        if len(bags) and _is_associated(values[bags], strata[bags], n_permutations, rng):
            predictive.append(name)
    return predictive


def _is_associated(
    values: np.ndarray, strata: np.ndarray, n_permutations: int, rng: np.random.Generator
) -> bool:
    rows = pd.factorize(values)[0]
    columns = pd.factorize(strata)[0]
    margins = np.outer(np.bincount(rows), np.bincount(columns))

    def compute_statistic(columns: np.ndarray) -> float:
        counts = np.bincount(rows * margins.shape[1] + columns, minlength=margins.size)
        return float((counts**2 / margins.ravel()).sum())

    observed = compute_statistic(columns) * (1 - 1e-12)  # ties count as exceedances
    n_exceedances = 0
    for _ in range(n_permutations):
        n_exceedances += compute_statistic(rng.permutation(columns)) >= observed
        if n_exceedances == MAX_EXCEEDANCES:
            return False
    return True
