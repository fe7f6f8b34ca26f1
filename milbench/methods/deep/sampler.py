"""Importance sampling of the instances of large bags, for training."""

import numpy as np
import torch
from torch import Tensor

from milbench.methods.deep.loader import Sample, concatenate_ranges


class Sampler:
    """Samples each bag for an epoch, on the device: its highest-scoring instances, and others.

    Parameters
    ----------
    sizes : ndarray of shape (n_bags,)
    n_sampled : int or None
        The maximum number of instances per bag. None means all.
    n_kept : int
        How many of them, at most half, are those with the highest scores in the previous epoch.
    device : str

    Attributes
    ----------
    sizes : ndarray of shape (n_bags,)
        The size of each bag's sample.
    """

    def __init__(self, sizes: np.ndarray, n_sampled: int | None, n_kept: int, device: str) -> None:
        self.full_sizes = sizes
        self.starts = np.cumsum(sizes) - sizes
        self.n_sampled = n_sampled or int(sizes.max())
        self.sizes = np.minimum(sizes, self.n_sampled)
        self.is_large = self.sizes < sizes
        self.n_kept = min(n_kept, self.n_sampled // 2) if self.is_large.any() else 0
        self.device = device
        #: For each large bag, the ascending indices of its highest-scoring instances.
        self.top_indices = torch.empty(int(self.is_large.sum()), 0, dtype=torch.long, device=device)

    def draw_sample(self, order: np.ndarray) -> Sample:
        """Sample the instances of each bag.

        Parameters
        ----------
        order : ndarray of int
            A permutation of the bags.

        Returns
        -------
        Sample
        """
        rows = concatenate_ranges(self.starts[order], self.sizes[order], self.device)
        if not self.is_large.any():
            return Sample(self.sizes[order], rows)
        slots, starts = self._locate_large_bags(order)
        indices, large_weights = self._draw_indices()
        rows[slots] = starts + indices
        weights = torch.ones_like(rows, dtype=torch.float32)
        weights[slots] = large_weights
        return Sample(self.sizes[order], rows, weights[:, None])

    def update_top_indices(self, order: np.ndarray, sample: Sample, scores: Tensor) -> None:
        """Record the instances whose scores deviate most, to include them in the next sample.

        Parameters
        ----------
        order : ndarray of int
        sample : Sample
            The result of `draw_sample(order)`.
        scores : Tensor of shape (len(sample.rows), n_outputs)
        """
        slots, starts = self._locate_large_bags(order)
        scores = scores[slots]
        deviations = (scores - scores.mean(dim=1, keepdim=True)).abs().amax(dim=2)
        top_slots = slots.gather(1, deviations.topk(self.n_kept).indices)
        self.top_indices = (sample.rows[top_slots] - starts).sort().values

    def _locate_large_bags(self, order: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return each large bag's indices into the sample, and its first row."""
        offsets = np.empty_like(order)
        offsets[order] = np.cumsum(self.sizes[order]) - self.sizes[order]
        slots = self._select_large_bags(offsets) + torch.arange(self.n_sampled, device=self.device)
        return slots, self._select_large_bags(self.starts)

    def _select_large_bags(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values[self.is_large, None], device=self.device)

    def _draw_indices(self) -> tuple[Tensor, Tensor]:
        """Add to the top indices one from each of equal, randomly rotated ranges of the others."""
        n_bags, n_top = self.top_indices.shape
        n_drawn = self.n_sampled - n_top
        n_candidates = self._select_large_bags(self.full_sizes) - n_top
        edges = torch.arange(n_drawn + 1, device=self.device) * n_candidates // n_drawn
        noise = torch.randint(2**62, (n_bags, n_drawn + 1), device=self.device)
        shifts = noise[:, :1]
        drawn = (edges[:, :-1] + noise[:, 1:] % edges.diff() + shifts) % n_candidates
        n_candidates_below = self.top_indices - torch.arange(n_top, device=self.device)
        drawn += torch.searchsorted(n_candidates_below, drawn, right=True)  # skips the top indices
        indices, origins = torch.cat([self.top_indices, drawn], dim=1).sort()
        return indices, torch.where(origins < n_top, 1, n_candidates / n_drawn)
