"""Exact duplicate detection, and grouping of items by connected components."""

import hashlib

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from milbench.bags import Bags


def link_equal_values(*columns: ArrayLike) -> np.ndarray:
    """Group the items that are transitively connected by an equal value in any column.

    Parameters
    ----------
    *columns : array-like of shape (n_items,)

    Returns
    -------
    ndarray of shape (n_items,)
        The lowest index in each item's group.
    """
    targets = [_find_first_equal(column) for column in columns]
    n_items = len(targets[0])
    sources = np.tile(np.arange(n_items), len(targets))
    return find_components(sources, np.concatenate(targets), n_items)


def find_components(sources: np.ndarray, targets: np.ndarray, n_items: int) -> np.ndarray:
    """Find the connected components of an undirected graph.

    Parameters
    ----------
    sources, targets : ndarray of int
        The end points of each edge.
    n_items : int
        The number of nodes.

    Returns
    -------
    ndarray of shape (n_items,)
        The lowest index in each node's component.
    """
    graph = coo_array((np.ones(len(sources)), (sources, targets)), shape=(n_items, n_items))
    return _find_first_equal(connected_components(graph, directed=False)[1])


def find_exact_duplicates(bags: Bags) -> np.ndarray:
    """Group the bags that have the same instances in any order. Empty bags are not grouped.

    Parameters
    ----------
    bags : Bags

    Returns
    -------
    ndarray of shape (n_bags,)
        The lowest index in each bag's group.
    """
    groups = _find_first_equal(np.where(bags.sizes > 0, bags.sizes, -np.arange(len(bags))))
    # Refine the groups by size, then by a checksum, and only then by the sorted rows.
    for compute_signature in (_sum_column_bits, _sort_rows):
        first_by_key: dict[tuple[int, bytes], int] = {}
        for index in np.flatnonzero(np.bincount(groups)[groups] > 1).tolist():
            bag = np.add(bags[index], np.float32(0), order="C")  # -0.0 becomes 0.0
            key = groups[index], hashlib.sha256(compute_signature(bag).data).digest()
            groups[index] = first_by_key.setdefault(key, index)
    return groups


def _find_first_equal(values: ArrayLike) -> np.ndarray:
    _, first_indices, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first_indices[inverse]


def _sum_column_bits(bag: np.ndarray) -> np.ndarray:
    """Sum each column as integers, because a floating-point sum depends on the row order."""
    return bag.view(np.uint32).sum(axis=0, dtype=np.uint32)


def _sort_rows(bag: np.ndarray) -> np.ndarray:
    return np.sort(bag.view(f"V{bag[0].nbytes}"), axis=0).view(np.uint8)
