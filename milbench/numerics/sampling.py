"""Sampling the instances of each bag, as `dataset.max_instances` does."""

from collections.abc import Iterator

import numpy as np

from milbench.bags import Bags
from milbench.utils.scratch import stack_blocks

SUGGESTED_LIMITS = [digit * 10**power for power in range(7) for digit in (1, 2, 5)]


def sample_rows(bag: np.ndarray, max_instances: int | None) -> np.ndarray:
    """Sample a bag's instances uniformly, as a function of their values alone.

    Duplicate bags therefore remain duplicates, whatever the order of their rows.

    Parameters
    ----------
    bag : ndarray of shape (n_instances, n_features)
    max_instances : int or None

    Returns
    -------
    ndarray of int
        Row indices in ascending order.
    """
    if max_instances is None or len(bag) <= max_instances:
        return np.arange(len(bag))
    rng = np.random.default_rng(len(bag))
    with np.errstate(over="ignore"):
        bits = np.ascontiguousarray(bag, np.float32).view(np.uint32)
    # Sorting rows by a hash of their bits makes the sample independent of their order.
    hashes = bits @ (2 * rng.integers(2**63, size=bag.shape[1], dtype=np.uint64) + 1)
    order = np.argsort(hashes, kind="stable")
    return np.sort(order[rng.choice(len(bag), max_instances, replace=False)])


def sample_instances(bags: Bags, max_instances: int | None) -> Bags:
    """Apply `sample_rows` to each bag, keeping the positions and labels of the instances.

    Parameters
    ----------
    bags : Bags
    max_instances : int or None

    Returns
    -------
    Bags
    """
    if max_instances is None or bags.sizes.max() <= max_instances:
        return bags
    sampled_rows = []

    def iter_samples() -> Iterator[np.ndarray]:
        for start, bag in zip(bags.starts, bags, strict=True):
            indices = sample_rows(bag, max_instances)
            sampled_rows.append(start + indices)
            yield bag[indices]

    matrix = stack_blocks(iter_samples())
    rows = np.concatenate(sampled_rows)
    annotations = [
        None if values is None else values[rows]
        for values in (bags.positions, bags.instance_labels)
    ]
    sampled = Bags(matrix, np.cumsum([0, *map(len, sampled_rows)]), bags.ids, *annotations)
    return sampled.with_covariates(bags.covariates)


def format_sampling_advice(bags: Bags, max_total: float) -> str:
    """Return a sentence that suggests a value of `dataset.max_instances`.

    Parameters
    ----------
    bags : Bags
    max_total : float
        The maximum number of instances in all bags together.
    """
    limits = [n for n in SUGGESTED_LIMITS if np.minimum(bags.sizes, n).sum() <= max_total]
    if not limits:
        return "There are too many bags for sampling their instances to help."
    return f"With dataset=file, dataset.max_instances={limits[-1]} samples few enough."
