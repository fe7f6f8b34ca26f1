"""Pooling over several bags whose instances are stacked in one tensor, without padding."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """Assigns stacked instances to their bags, none of which is empty.

    Parameters
    ----------
    bag_indices : Tensor of shape (n_instances,)
    sizes : Tensor of shape (n_bags,)
    weights : Tensor of shape (n_instances, 1), optional
        The inverse sampling probabilities, if the bags are sampled. With them `sum`, `mean` and
        `softmax` estimate their results on the whole bags.
    host_sizes : ndarray of shape (n_bags,), optional
        `sizes`, readable without waiting for a GPU. The batches that `forward` gets have it.
    """

    bag_indices: Tensor
    sizes: Tensor
    weights: Tensor | None = None
    host_sizes: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def starts(self) -> Tensor:
        """The offset of each bag's first instance."""
        return self.sizes.cumsum(0) - self.sizes

    def broadcast(self, bag_values: Tensor) -> Tensor:
        """Return the row of each instance's bag.

        Parameters
        ----------
        bag_values : Tensor with a row per bag
        """
        return bag_values.index_select(0, self.bag_indices)

    def sum(self, values: Tensor) -> Tensor:
        """Return the weighted sum over each bag, of shape (n_bags, n_columns).

        Parameters
        ----------
        values : Tensor of shape (n_instances, n_columns)
        """
        if self.weights is not None:
            values = values * self.weights
        return values.new_zeros(len(self), values.shape[1]).index_add(0, self.bag_indices, values)

    def mean(self, values: Tensor) -> Tensor:
        """Return the weighted mean over each bag, of shape (n_bags, n_columns).

        Parameters
        ----------
        values : Tensor of shape (n_instances, n_columns)
        """
        return self.sum(values) / self.sum(values.new_ones(len(values), 1))

    def max(self, values: Tensor) -> Tensor:
        """Return the maximum over each bag, of shape (n_bags, n_columns).

        Parameters
        ----------
        values : Tensor of shape (n_instances, n_columns)
        """
        maxima = values.new_full((len(self), values.shape[1]), -torch.inf)
        return maxima.scatter_reduce(0, self.bag_indices[:, None].expand_as(values), values, "amax")

    def softmax(self, values: Tensor) -> Tensor:
        """Return the softmax within each bag, normalised so that its `sum` is 1.

        Parameters
        ----------
        values : Tensor of shape (n_instances, n_columns)
        """
        exponentials = (values - self.broadcast(self.max(values.detach()))).exp()
        return exponentials / self.broadcast(self.sum(exponentials))

    def argsort(self, values: Tensor) -> Tensor:
        """Return, per column, the instance indices sorted by bag and then by descending value.

        Parameters
        ----------
        values : Tensor of shape (n_instances, n_columns)
        """
        by_value = values.argsort(dim=0, descending=True, stable=True)
        return by_value.gather(0, self.bag_indices[by_value].argsort(dim=0, stable=True))

    def argmax(self, values: Tensor) -> Tensor:
        """Return the instance index of each bag's maximum, of shape (n_bags, n_columns).

        Parameters
        ----------
        values : Tensor of shape (n_instances, n_columns)
        """
        return self.argsort(values)[self.starts]

    def rank(self, values: Tensor) -> Tensor:
        """Return each value's rank within its bag, where the highest has rank 0.

        Parameters
        ----------
        values : Tensor of shape (n_instances, n_columns)
        """
        return self.argsort(values).argsort(dim=0) - self.broadcast(self.starts)[:, None]
