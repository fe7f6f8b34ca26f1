"""DLMIL's randomized selection of discriminative instances."""

from typing import NamedTuple

import numpy as np
from numba import njit

from milbench.bags import Bags
from milbench.numerics.distances import iter_instance_blocks
from milbench.numerics.linear import fit_one_vs_one

TOLERANCE = 1e-2
MIN_INSTANCES_PER_CLASS = 10  # 1e-4 of a small set is less than one instance
MAX_TRAINING_INSTANCES = 5000  # the paper's largest round, 1e-2 of KTH

#: One round's SVM: which classes it saw, and a normal and an intercept for each pair of those.
type Hyperplanes = tuple[np.ndarray, np.ndarray, np.ndarray]


class Selection(NamedTuple):
    """The result of `select_instances`."""

    #: Per instance, whether it was ever held out beyond the margin.
    selected: np.ndarray
    #: Per instance, its mean held-out margin; -inf if no round tested it.
    margins: np.ndarray
    #: The largest rounds' SVMs, as many as tested an instance on average.
    hyperplanes: list[Hyperplanes]


def select_instances(
    bags: Bags,
    labels: np.ndarray,
    n_rounds: int,
    alpha_range: tuple[float, float],
    C: float,
    margin: float,
    rng: np.random.Generator,
) -> Selection:
    """Train a linear SVM on random instances in each round, and select among held-out ones.

    Parameters
    ----------
    bags : Bags
    labels : ndarray of shape (n_instances,)
        The stratum of each instance's bag.
    n_rounds : int
    alpha_range : tuple of float
        Bounds the log-uniform fraction of all instances that a round trains on, and that it tests.
    C : float
        For instances of total variance 1.
    margin : float
        An instance is selected if it lies further than this beyond all hyperplanes of its label.
    rng : Generator

    Returns
    -------
    Selection
    """
    rows = bags.rows
    n_instances = bags.n_instances
    variance = bags.sample(1000, rng).var(axis=0, dtype=np.float64).sum() or 1.0
    n_classes = labels.max() + 1
    min_size = MIN_INSTANCES_PER_CLASS * n_classes
    low, high = np.log10(alpha_range)
    alphas = 10 ** rng.uniform(low, high, n_rounds)
    sizes = np.minimum(np.maximum((alphas * n_instances).astype(int), min_size), n_instances // 2)
    largest_rounds = np.argsort(-sizes, kind="stable")[: max(round(sizes.sum() / n_instances), 1)]
    selected = np.zeros(n_instances, bool)
    margin_sums = np.zeros(n_instances)
    n_tests = np.zeros(n_instances, np.int32)
    hyperplanes = []
    for round_index, size in enumerate(sizes):
        train, test = rng.choice(n_instances, (2, size), replace=False)
        train = train[: max(MAX_TRAINING_INSTANCES, min_size)]
        is_present = np.bincount(labels[train], minlength=n_classes) > 0
        n_present = int(is_present.sum())
        if n_present < 2:
            continue
        W, b = fit_one_vs_one(bags.take(rows[train]), labels[train], C / variance, TOLERANCE)
        test = test[is_present[labels[test]]]
        class_indices = is_present.cumsum()[labels[test]] - 1
        margins = _compute_min_margins(
            bags.take(rows[test]), class_indices, n_present, W.T.copy(), b
        )
        selected[test[margins > margin]] = True
        margin_sums[test] += margins
        n_tests[test] += 1
        if round_index in largest_rounds:
            hyperplanes.append((is_present, W.T.astype(np.float32, order="C"), b))
    means = np.divide(margin_sums, n_tests, out=np.full(n_instances, -np.inf), where=n_tests > 0)
    return Selection(selected, means, hyperplanes)


def predict_selection(
    bags: Bags, label: int, hyperplanes: list[Hyperplanes], margin: float
) -> np.ndarray:
    """Return True for each instance that one of the SVMs would select.

    Parameters
    ----------
    bags : Bags
    label : int
        The stratum that the instances are assumed to have.
    hyperplanes : list
    margin : float
        As for `select_instances`.
    """
    selected = np.zeros(bags.n_instances, bool)
    for block, X in iter_instance_blocks(bags, 4096):
        for is_present, normals, intercepts in hyperplanes:
            if is_present[label]:
                class_indices = np.full(len(X), is_present[:label].sum())
                margins = _compute_min_margins(
                    X, class_indices, int(is_present.sum()), normals, intercepts
                )
                selected[block] |= margins > margin
    return selected


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _compute_min_margins(
    X: np.ndarray,
    class_indices: np.ndarray,
    n_classes: int,
    normals: np.ndarray,
    intercepts: np.ndarray,
) -> np.ndarray:
    """Return each instance's least signed margin over the hyperplanes of its class."""
    margins = np.empty(len(X))
    for row in range(len(X)):
        margins[row] = np.inf
        for other in range(n_classes):
            i = min(class_indices[row], other)
            j = max(class_indices[row], other)
            if i < j:
                pair = i * (2 * n_classes - i - 3) // 2 + j - 1  # its index in np.triu_indices
                score = intercepts[pair]
                for k in range(X.shape[1]):
                    score += X[row, k] * normals[pair, k]
                margins[row] = min(margins[row], score if other == j else -score)
    return margins
