"""Training on fewer bags or on wrong labels. Validation and test bags are never changed."""

import numpy as np

from milbench.errors import MilbenchError


def subsample_training_bags(
    train: np.ndarray,
    strata: np.ndarray,
    units: np.ndarray,
    fraction: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw a stratified sample of whole units that covers every stratum.

    With the same `rng`, the sample for a smaller `fraction` is a subset of that for a larger one.

    Parameters
    ----------
    train : ndarray of int
        The indices of the training bags.
    strata, units : ndarray of shape (n_bags,)
    fraction : float
    rng : Generator

    Returns
    -------
    ndarray of int
        About `fraction` of `train`.
    """
    unit_indices = np.unique(units[train], return_inverse=True)[1]
    stratum_indices = np.unique(strata[train], return_inverse=True)[1]
    counts = np.zeros((unit_indices.max() + 1, stratum_indices.max() + 1), int)
    np.add.at(counts, (unit_indices, stratum_indices), 1)
    sizes = counts.sum(axis=1)
    rarest_strata = np.where(counts > 0, counts.sum(axis=0), np.inf).argmin(axis=1)
    order = _interleave_strata(rarest_strata, sizes, rng)

    required: list[int] = []
    for has_stratum in (counts > 0).T:
        if not has_stratum[required].any():
            required.append(order[has_stratum[order]][0])
    order = np.concatenate([required, order[~np.isin(order, required)]])
    n_units = 1 + np.abs(np.cumsum(sizes[order]) - fraction * len(train)).argmin()
    return train[np.isin(unit_indices, order[: max(n_units, len(required))])]


def add_label_noise(
    train: np.ndarray, y: np.ndarray, strata: np.ndarray, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Give a fraction of each stratum the target of a training bag from another stratum.

    Parameters
    ----------
    train : ndarray of int
        The indices of the training bags.
    y, strata : ndarray
        The targets and strata of all bags.
    fraction : float
    rng : Generator

    Returns
    -------
    ndarray
        A copy of `y`, in which every stratum still has a training bag.
    """
    present, own = np.unique(strata[train], return_inverse=True)
    if len(present) < 2:
        raise MilbenchError("protocol.label_noise needs training bags with different outcomes.")
    order = _interleave_strata(own, np.ones(len(train)), rng)
    other = (own + rng.integers(1, len(present), len(train))) % len(present)
    changed = order[: round(fraction * len(train))]
    assigned = own.copy()
    assigned[changed] = other[changed]
    while len(lost := np.setdiff1d(own, assigned)):
        assigned[np.argmax(own == lost[0])] = lost[0]
    noisy_y = y.copy()
    for index in np.flatnonzero(assigned != own):
        noisy_y[train[index]] = y[rng.choice(train[own == assigned[index]])]
    return noisy_y


def _interleave_strata(
    strata: np.ndarray, sizes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a random order of which every prefix holds the same fraction of each stratum."""
    shuffled = rng.permutation(len(strata))
    quantiles = np.empty(len(strata))
    for stratum in np.unique(strata):
        members = shuffled[strata[shuffled] == stratum]
        quantiles[members] = (np.cumsum(sizes[members]) - sizes[members] / 2) / sizes[members].sum()
    return shuffled[np.argsort(quantiles[shuffled], kind="stable")]
