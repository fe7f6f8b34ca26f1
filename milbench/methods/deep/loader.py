"""Delivery of scaled instances to a device, from its memory or by prefetching."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from milbench.bags import Bags
from milbench.errors import MilbenchError
from milbench.methods.deep.batch import Batch
from milbench.utils import scratch

#: Small bags share a forward pass, up to about this many instances. A bag is never split.
MAX_BLOCK_INSTANCES = {"cpu": 2**12, "cuda": 2**15}
N_READER_THREADS = {"cpu": 1, "cuda": 4}
MAX_FLOAT16 = torch.finfo(torch.float16).max


class Sample(NamedTuple):
    """Bags' sizes, their `rows` in `Bags.stacked()`, and any inverse sampling probabilities."""

    sizes: np.ndarray
    rows: Tensor
    weights: Tensor | None = None


class Block(NamedTuple):
    """The input of a forward pass. `bags` is its range among the bags of a `Sample`."""

    x: Tensor
    batch: Batch
    positions: Tensor | None
    bags: slice


class Loader:
    """Serves the instances of nonempty bags as blocks of (x - center) / scale.

    Parameters
    ----------
    bags : Bags
    center, scale : ndarray of shape (n_features,)
    device : {"cpu", "cuda"}
    is_reused : bool
        If True, instances are rounded to float16, and stay on the device if they fit. The blocks
        do not depend on whether they fit.
    """

    def __init__(
        self, bags: Bags, center: np.ndarray, scale: np.ndarray, device: str, is_reused: bool
    ) -> None:
        self.bags = bags
        self.device = device
        self.is_reused = is_reused
        self.center = torch.as_tensor(center, device=device)
        self.scale = torch.as_tensor(scale, device=device)
        self.matrix_rows = bags.rows
        self.positions = None
        if bags.positions is not None:
            positions = bags.positions[self.matrix_rows].astype(np.float32)
            self.positions = torch.as_tensor(positions, device=device)
        self.cache: Tensor | None = None
        shape = (bags.n_instances, bags.n_features)
        if is_reused and bags.n_instances * bags.n_features <= _get_cache_capacity(device):
            cache = torch.empty(shape, dtype=torch.float16, device=device)
            chunks = cache.split(MAX_BLOCK_INSTANCES["cpu"])
            row_chunks = np.split(
                self.matrix_rows, np.cumsum([len(c) for c in chunks[:-1]], dtype=int)
            )
            for chunk, x in zip(chunks, self._prefetch_rows(row_chunks), strict=True):
                chunk.copy_(x)
            self.cache = cache

    def iter_whole_bags(self, as_singletons: bool = False) -> Iterator[Block]:
        """Iterate over blocks of all instances, in order.

        Parameters
        ----------
        as_singletons : bool
            Whether each instance is a bag of its own.
        """
        rows = torch.arange(self.bags.n_instances, device=self.device)
        sizes = np.ones(len(rows), int) if as_singletons else self.bags.sizes
        return self.iter_blocks(Sample(sizes, rows), split_into_blocks(sizes, self.device))

    def iter_blocks(self, sample: Sample, lengths: list[int]) -> Iterator[Block]:
        """Iterate over consecutive blocks of a sample. Only the first waits for the device.

        Parameters
        ----------
        sample : Sample
        lengths : list of int
            The number of bags in each block.
        """
        bag_offsets = np.cumsum([0, *lengths])
        row_offsets = np.cumsum(np.r_[0, sample.sizes])[bag_offsets]
        sizes = torch.as_tensor(sample.sizes, device=self.device)
        indices = np.arange(len(sizes)) - np.repeat(bag_offsets[:-1], lengths)
        bag_indices = torch.as_tensor(np.repeat(indices, sample.sizes), device=self.device)
        positions = None if self.positions is None else self.positions[sample.rows]
        row_ranges = [slice(*pair) for pair in pairwise(row_offsets.tolist())]
        bag_ranges = [slice(*pair) for pair in pairwise(bag_offsets.tolist())]
        if self.cache is None:
            matrix_rows = self.matrix_rows[sample.rows.cpu().numpy()]
            instances = self._prefetch_rows(matrix_rows[rows] for rows in row_ranges)
        else:
            instances = (self.cache.index_select(0, sample.rows[rows]) for rows in row_ranges)
        for x, rows, bags in zip(instances, row_ranges, bag_ranges, strict=True):
            weights = None if sample.weights is None else sample.weights[rows]
            batch = Batch(bag_indices[rows], sizes[bags], weights, sample.sizes[bags])
            yield Block(x, batch, None if positions is None else positions[rows], bags)

    def _prefetch_rows(self, row_chunks: Iterable[np.ndarray]) -> Iterator[Tensor]:
        n_threads = N_READER_THREADS[self.device]
        pending: deque[Future[Tensor]] = deque()
        with ThreadPoolExecutor(n_threads) as executor:
            for rows in row_chunks:
                pending.append(executor.submit(self._read_rows, rows))
                if len(pending) > n_threads:
                    yield self._scale_instances(pending.popleft().result())
            while pending:
                yield self._scale_instances(pending.popleft().result())

    def _read_rows(self, rows: np.ndarray) -> Tensor:
        try:
            matrix = self.bags.matrix
        except MilbenchError:  # the bags have a lazy transform
            return torch.from_numpy(self.bags.take(rows))
        x = torch.empty(
            (len(rows), matrix.shape[1]),
            dtype=getattr(torch, matrix.dtype.name),
            device="cpu",
            pin_memory=self.device == "cuda",  # so that the transfer is asynchronous
        )
        matrix.take(rows, axis=0, out=x.numpy(), mode="clip")  # other modes copy twice
        return x

    def _scale_instances(self, x: Tensor) -> Tensor:
        x = x.to(self.device, non_blocking=True).float().sub_(self.center).div_(self.scale)
        return x.clamp_(-MAX_FLOAT16, MAX_FLOAT16).half() if self.is_reused else x


def split_into_blocks(sizes: np.ndarray, device: str) -> list[int]:
    """Return the number of consecutive bags in each forward pass.

    Parameters
    ----------
    sizes : ndarray of shape (n_bags,)
    device : {"cpu", "cuda"}
    """
    block_indices = (np.cumsum(sizes) - 1) // MAX_BLOCK_INSTANCES[device]
    return np.unique(block_indices, return_counts=True)[1].tolist()


def concatenate_ranges(starts: np.ndarray, sizes: np.ndarray, device: str) -> Tensor:
    """Return `range(start, start + size)` for each pair, concatenated on the device.

    Parameters
    ----------
    starts, sizes : ndarray of int
    device : str
    """
    shifts = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
    return torch.as_tensor(np.arange(len(shifts)) + shifts, device=device)


def _get_cache_capacity(device: str) -> int:
    """Return how many float16 values may stay on the device: half of a GPU's free memory."""
    if device == "cpu":
        return scratch.MAX_VALUES_IN_MEMORY
    unused_bytes = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return (torch.cuda.mem_get_info()[0] + unused_bytes) // 4
