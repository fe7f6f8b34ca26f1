"""The `Fold` type, and stratified assignment of bags to folds."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Fold:
    """The indices of the training, test and validation bags. Any other bag is not used.

    It unpacks as `train, test = fold`, like a split of scikit-learn.

    Attributes
    ----------
    train, test : ndarray of int
    validation : ndarray of int
        These bags only serve to choose parameters and when to stop.
    repeat, index : int
        The repeat of the cross-validation, and the fold's index within it.
    test_sets : ndarray of str, optional
        If there are several test sets, the name of each test bag's. The first is the main one.
    noisy_y : ndarray, optional
        Targets of all bags to train on instead of the true ones.
    """

    train: np.ndarray
    test: np.ndarray
    validation: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    repeat: int = 0
    index: int = 0
    test_sets: np.ndarray | None = None
    noisy_y: np.ndarray | None = None

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.train, self.test))


def create_fold_per_value(values: np.ndarray, repeat: int = 0) -> list[Fold]:
    """Test on the bags of each distinct value in turn, and train on all others.

    Parameters
    ----------
    values : ndarray of shape (n_bags,)
    repeat : int

    Returns
    -------
    list of Fold
    """
    folds = []
    for index, value in enumerate(np.unique(values)):
        train = np.flatnonzero(values != value)
        test = np.flatnonzero(values == value)
        folds.append(Fold(train, test, repeat=repeat, index=index))
    return folds


def assign_grouped_folds(
    strata: np.ndarray, groups: np.ndarray, n_folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Assign bags to stratified folds that keep each group together.

    scikit-learn's `StratifiedGroupKFold` ignores the seed if groups differ in size.

    Parameters
    ----------
    strata, groups : ndarray of shape (n_bags,)
    n_folds : int
    rng : Generator

    Returns
    -------
    ndarray of shape (n_bags,)
        Each bag's fold. No fold is empty if there are at least `n_folds` groups.
    """
    strata = np.unique(strata, return_inverse=True)[1]
    groups = np.unique(groups, return_inverse=True)[1]
    if groups.max() + 1 == len(strata):
        order = np.lexsort((rng.random(len(strata)), strata))
        return np.argsort(order) % n_folds
    counts = np.zeros((groups.max() + 1, strata.max() + 1))
    np.add.at(counts, (groups, strata), 1)
    group_sizes = counts.sum(axis=1)
    weights = counts / counts.sum(axis=0) ** 2
    fold_counts = np.zeros((n_folds, counts.shape[1]))
    group_folds = np.empty(len(counts), int)
    # Each group joins the fold with the fewest bags of its strata. Large groups tend to go first,
    # so that small ones can balance the folds.
    for group in np.argsort(-group_sizes * rng.uniform(0.2, 1, len(counts))):
        load = (fold_counts * weights[group]).sum(axis=1)
        group_folds[group] = np.lexsort((fold_counts.sum(axis=1), load))[0]
        fold_counts[group_folds[group]] += counts[group]
    return group_folds[groups]


def create_inner_folds(
    strata: np.ndarray, groups: np.ndarray | None, n_folds: int, seed: int | None
) -> list[Fold]:
    """Create stratified folds that keep groups together and every stratum in training.

    Parameters
    ----------
    strata : ndarray of shape (n_bags,)
        Integers from 0, without gaps.
    groups : ndarray of shape (n_bags,) or None
        With None, or with a single group, each bag is its own group.
    n_folds : int
    seed : int or None

    Returns
    -------
    list of Fold
        At most `n_folds`, and possibly none: a group without which training would lack a stratum
        is never held out.
    """
    if groups is None or len(np.unique(groups)) == 1:
        groups = np.arange(len(strata))
    groups = np.unique(groups, return_inverse=True)[1]
    fold_indices = assign_grouped_folds(strata, groups, n_folds, np.random.default_rng(seed))
    folds = []
    for index in range(n_folds):
        is_held_out = fold_indices == index
        is_missing = np.bincount(strata[~is_held_out], minlength=strata.max() + 1) == 0
        is_held_out &= ~np.isin(groups, groups[is_missing[strata]])
        if is_held_out.any():
            folds.append(Fold(np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)))
    return folds


def sample_stratified(
    strata: np.ndarray, n_bags: int, min_per_stratum: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the sorted indices of about `n_bags` bags. Only the largest strata lose any.

    Parameters
    ----------
    strata : ndarray of int
    n_bags : int
    min_per_stratum : int
    rng : Generator
    """
    if len(strata) <= n_bags:
        return np.arange(len(strata))
    counts = np.bincount(strata)
    limit = min_per_stratum
    while np.minimum(counts, limit + 1).sum() <= n_bags:
        limit += 1
    members = (np.flatnonzero(strata == stratum) for stratum in range(len(counts)))
    return np.sort(np.concatenate([rng.permutation(indices)[:limit] for indices in members]))


def get_held_out_targets(y: np.ndarray, folds: list[Fold]) -> np.ndarray:
    """Return the targets of the test bags, fold after fold, as held-out scores are ordered.

    Parameters
    ----------
    y : ndarray
    folds : list of Fold
    """
    return np.concatenate([y[:0], *(y[fold.test] for fold in folds)])
