"""Near duplicates: a bag whose instances all match those of another one for one, up to rounding.

A nearest-neighbour search in a random projection proposes pairs of bags. Each pair is then verified
on the feature values, so the search can miss a copy but cannot report a false one.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_flow
from scipy.spatial import KDTree

from milbench.bags import Bags
from milbench.data.duplicates import find_components

N_PROJECTIONS = 8
N_NEIGHBORS = 16
#: The instances per bag that are searched for in other bags.
N_PROBES = 8
#: The instances of all bags that are searched in; each bag has at least `N_NEIGHBORS`.
MAX_INDEXED_INSTANCES = 2**19
#: The maximum rounding error along a projection, in standard deviations.
MAX_DISTANCE = 0.4
#: The error of floating-point arithmetic, in median absolute deviations of the feature.
ARITHMETIC_ERROR = 1e-4
#: With fewer rounded values, or fewer rare instances in a subset, bags can match by chance.
MIN_MATCHES = 3
MAX_DIGITS = 7
BLOCK_VALUES = 2**20


class _Precision(NamedTuple):
    """The coarsest number formats that represent the values of a bag."""

    decimals: float
    digits: float
    bits: int

    def compute_error(self, values: np.ndarray) -> np.ndarray:
        """Return the maximum rounding error of each value."""
        steps = np.maximum(_compute_steps(values, self.digits), 10.0**-self.decimals)
        if self.decimals:  # unlike an integer, a fraction is rounded again when it is stored
            steps += _compute_steps(values, self.bits, base=2)
        return steps / 2


def find_near_duplicates(bags: Bags) -> np.ndarray:
    """Group the bags that are rounded copies, or subsets, of each other, in any instance order.

    Parameters
    ----------
    bags : Bags

    Returns
    -------
    ndarray of shape (n_bags,)
        The lowest index in each bag's group. Groups are transitive; empty bags are not grouped.
    """
    indices = np.flatnonzero(bags.sizes)
    pairs = []
    if len(indices) > 1:
        with np.errstate(over="ignore", invalid="ignore"):
            search = _DuplicateSearch(bags[indices])
            pairs = list(search.find_copies())
            pairs += list(search.find_subsets(pairs))
    sources, targets = indices[np.array(pairs, int).reshape(-1, 2).T]
    return find_components(sources, targets, len(bags))


class _DuplicateSearch:
    """An index of non-empty bags, built in one pass with one bag in memory."""

    def __init__(self, bags: Bags) -> None:
        self.bags = bags
        self.sizes = bags.sizes
        rng = np.random.default_rng(0)
        sample = bags.sample(512, rng).astype(float)
        deviations = np.abs(sample - np.median(sample, axis=0))
        self.min_tolerance = ARITHMETIC_ERROR * np.median(deviations, axis=0)
        # The lower bound keeps a column that varies only by rounding from gaining full weight.
        scale = sample.std(axis=0)
        scale = np.maximum(scale, np.median(scale[scale > 0]) if scale.any() else 1)
        directions = np.linalg.qr(rng.normal(size=(bags.n_features, N_PROJECTIONS))).Q
        self.weights = (directions / scale[:, None]).astype(np.float32)
        self.get_precision = cache(self._infer_bag_precision)

        # The instances that are lowest along one projection are the same in a bag and its copy.
        limit = max(MAX_INDEXED_INSTANCES // len(bags), N_NEIGHBORS)
        summaries = []
        parts = []
        for start, bag in zip(bags.starts, bags, strict=True):
            points = bag @ self.weights
            summaries.append([points.sum(axis=0, dtype=float) / len(bag), points.max(axis=0)])
            rows, counts = _find_distinct_points(points)
            parts.append((points[rows[:limit]], start + rows[:limit], counts[:limit]))
        self.summaries = np.reshape(summaries, (len(bags), -1))
        self.points, self.rows, self.counts = map(np.concatenate, zip(*parts, strict=True))
        self.offsets = np.cumsum([0, *(len(part[0]) for part in parts)])

    def find_copies(self) -> Iterator[tuple[int, int]]:
        """Yield the matching pairs of bags of equal size."""
        keys = np.column_stack([self.summaries, self.sizes])
        _, neighbors = _find_neighbors(keys, keys, 5)
        pairs = np.column_stack([np.nonzero(neighbors >= 0)[0], neighbors[neighbors >= 0]])
        for first, second in np.unique(np.sort(pairs), axis=0).tolist():
            if first != second and self._is_contained(first, second):
                yield first, second

    def find_subsets(self, copies: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
        """Yield the pairs of a bag and a larger one that contains it.

        Bags of discrete values contain each other by chance. So `MIN_MATCHES` instances must be
        rare: they occur once in the larger bag, and in no bag that is unrelated to it.
        """
        bag_indices = np.repeat(np.arange(len(self.sizes)), np.diff(self.offsets))
        sizes = self.sizes[bag_indices]
        is_probe = np.arange(len(sizes)) - self.offsets[bag_indices] < N_PROBES
        probes = np.flatnonzero(is_probe & (sizes >= MIN_MATCHES) & (sizes < sizes.max()))
        if not len(probes):
            return
        distances, neighbors = _find_neighbors(self.points, self.points[probes], N_NEIGHBORS)
        radii = 2 * distances + ARITHMETIC_ERROR
        is_match = (radii < distances[:, -1:]) & (self.counts[neighbors] == 1)
        is_match &= sizes[neighbors] > sizes[probes, None]
        matches = defaultdict(list)
        for row, rank in np.argwhere(is_match).tolist():
            matches[bag_indices[probes[row]], bag_indices[neighbors[row, rank]]].append((row, rank))
        subsets = [
            pair
            for pair, hits in matches.items()
            if len(dict(hits)) >= MIN_MATCHES and self._is_contained(*pair)
        ]
        related: dict[int, set[int]] = defaultdict(set)
        for subset, superset in [*subsets, *copies]:
            related[superset] |= {subset, superset}
            related[subset] |= {subset, superset}
        for subset, superset in subsets:
            allowed = related[subset] | related[superset]
            rare_probes = {
                row
                for row, rank in matches[subset, superset]
                if allowed.issuperset(
                    bag_indices[neighbors[row, distances[row] <= radii[row, rank]]]
                )
            }
            if len(rare_probes) >= MIN_MATCHES:
                yield subset, superset

    def _infer_bag_precision(self, index: int) -> _Precision:
        stride = 1 + self.sizes[index] * self.bags.n_features // 4096
        rows = np.arange(self.bags.starts[index], self.bags.stops[index], stride)
        return _infer_precision(self.bags.take(rows))

    def _compare_values(
        self, first: int, second: int, a: np.ndarray, b: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return which rows of `a` and `b` match, and the values that rounding has changed."""
        a_error = self.get_precision(first).compute_error(a)
        b_error = self.get_precision(second).compute_error(b)
        # It is below the sum of both errors, so that adjacent values of one format differ.
        tolerance = np.maximum(a_error, b_error) + 0.9 * np.minimum(a_error, b_error)
        is_match = (np.abs(a - b) <= tolerance + self.min_tolerance).all(axis=1)
        return is_match, np.where(a_error > b_error, a, b)[(a != b) & is_match[:, None]]

    def _is_contained(self, first: int, second: int) -> bool:
        """Return True if each instance of bag `first` matches its own instance of bag `second`."""
        probe = self.offsets[first]
        indexed = slice(*self.offsets[second : second + 2])
        nearest = np.square(self.points[indexed] - self.points[probe]).sum(axis=1).argsort()[:8]
        instances = self.bags.take([self.rows[probe], *self.rows[indexed][nearest]])
        if not self._compare_values(first, second, instances[:1], instances[1:])[0].any():
            return False  # most pairs end here, before their bags are read

        a = self.bags[first]
        b = self.bags[second]
        a_points = a @ self.weights
        b_points = b @ self.weights
        a_rows, a_counts = _find_distinct_points(a_points)
        b_rows, b_counts = _find_distinct_points(b_points)
        edges = _find_candidate_edges(a_points[a_rows], b_points[b_rows])
        matched_edges = []
        rounded_values: set[float] = set()
        for block in np.array_split(edges, 1 + len(edges) * a.shape[1] // BLOCK_VALUES):
            is_match, values = self._compare_values(
                first, second, a[a_rows[block[:, 0]]], b[b_rows[block[:, 1]]]
            )
            matched_edges.append(block[is_match])
            rounded_values.update(np.unique(values)[:MIN_MATCHES].tolist())
        if 0 < len(rounded_values) < MIN_MATCHES:  # 0.3 against 0 is no evidence of rounding
            return False
        return _count_matches(np.concatenate(matched_edges), a_counts, b_counts) == len(a)


def _compute_steps(values: np.ndarray, digits: float, base: int = 10) -> np.ndarray:
    """Return the unit of the last of `digits` significant digits of each value."""
    magnitudes = np.maximum(np.abs(values, dtype=float), 1e-200)
    return float(base) ** (np.floor(np.log(magnitudes) / np.log(base) + 1e-7) + 1 - digits)


def _infer_precision(instances: np.ndarray) -> _Precision:
    values = instances[instances != 0]
    bits = 24
    if not (values.view(np.uint32) & 0xFFFF).any():  # bfloat16
        bits = 8
    elif (values.astype(np.float16) == values).all():
        bits = 11
    storage_error = _compute_steps(values, bits, base=2)

    def count_digits(first_steps: np.ndarray | float, minimum: int) -> float:
        steps = first_steps * 10.0 ** -np.arange(minimum, MAX_DIGITS + 1)[:, None]
        fits = (np.abs(np.round(values / steps) * steps - values) <= storage_error / 2).all(axis=1)
        return minimum + int(fits.argmax()) if fits.any() else np.inf

    return _Precision(count_digits(1.0, 0), count_digits(_compute_steps(values, 0), 2), bits)


def _find_distinct_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index and the count of each distinct point, in lexicographic order."""
    order = np.lexsort(points[:, 1::-1].T)
    ordered = points[order]
    starts = np.flatnonzero(np.concatenate([[True], (ordered[1:] != ordered[:-1]).any(1), [True]]))
    return order[starts[:-1]], starts[1:] - starts[:-1]


def _find_neighbors(
    points: np.ndarray, queries: np.ndarray, n_neighbors: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances and indices of the nearest points; inf and -1 beyond `MAX_DISTANCE`."""
    points = np.nan_to_num(points, posinf=0, neginf=0)
    queries = np.nan_to_num(queries, posinf=0, neginf=0)
    jitter = np.random.default_rng(0).normal(0, 1e-7, points.shape)  # ties slow a k-d tree down
    distances, indices = KDTree(points + jitter, balanced_tree=False).query(
        queries, n_neighbors, eps=0.5, p=np.inf, distance_upper_bound=MAX_DISTANCE
    )
    return distances, np.where(np.isfinite(distances), indices, -1)


def _find_candidate_edges(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the index pairs of points of which either is among the nearest to the other."""
    forward = _find_neighbors(b, a, 4)[1]
    backward = _find_neighbors(a, b, 4)[1]
    sources = np.concatenate([np.nonzero(forward >= 0)[0], backward[backward >= 0]])
    targets = np.concatenate([forward[forward >= 0], np.nonzero(backward >= 0)[0]])
    return np.column_stack(np.divmod(np.unique(sources * len(b) + targets), len(b)))


def _count_matches(edges: np.ndarray, a_counts: np.ndarray, b_counts: np.ndarray) -> int:
    """Return the size of a maximum bipartite matching in which nodes have multiplicities."""
    a_nodes = 2 + np.arange(len(a_counts))  # node 0 is the source, and node 1 the sink
    b_nodes = 2 + len(a_counts) + np.arange(len(b_counts))
    tails = np.concatenate([np.zeros_like(a_nodes), a_nodes[edges[:, 0]], b_nodes])
    heads = np.concatenate([a_nodes, b_nodes[edges[:, 1]], np.ones_like(b_nodes)])
    capacities = np.concatenate([a_counts, a_counts[edges[:, 0]], b_counts]).astype(np.int32)
    graph = csr_array((capacities, (tails, heads)), shape=(b_nodes[-1] + 1,) * 2)
    return int(maximum_flow(graph, 0, 1).flow_value)
