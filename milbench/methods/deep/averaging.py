"""An exponential moving average of a module's weights."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


class WeightAverage:
    """Averages out the noise of single steps from the weights that are validated and kept.

    Parameters
    ----------
    module : nn.Module
    horizon : int
        The time constant, in steps.
    """

    def __init__(self, module: nn.Module, horizon: int) -> None:
        state = module.state_dict().values()  # these tensors share the module's memory
        self.weights = [tensor for tensor in state if tensor.is_floating_point()]
        self.averages = [tensor.clone() for tensor in self.weights]
        self.horizon = horizon
        self.n_updates = 0

    def update(self) -> None:
        """Add the current weights. The first updates count more, to forget the initial weights."""
        self.n_updates += 1
        decay = 1 - max(1 / self.horizon, 2 / (self.n_updates + 1))
        get_ema_multi_avg_fn(decay)(self.averages, self.weights, self.n_updates)

    @contextmanager
    def apply_to_module(self) -> Iterator[None]:
        """Give the module the averaged weights within a `with` block."""
        originals = [tensor.clone() for tensor in self.weights]
        self._copy_to_module(self.averages)
        yield
        self._copy_to_module(originals)

    def _copy_to_module(self, values: list[Tensor]) -> None:
        for tensor, value in zip(self.weights, values, strict=True):
            tensor.copy_(value)
