"""Layers that deep methods share. Importing PyTorch from here explains how to install it."""

from itertools import pairwise
from typing import Annotated

from pydantic import Field

from milbench.utils.device import require_torch

require_torch("This method")

import torch  # noqa: E402
from torch import Tensor, nn  # noqa: E402

from milbench.methods.deep.batch import Batch  # noqa: E402

__all__ = ["Batch", "Tensor", "nn", "torch"]

DropoutRate = Annotated[float, Field(ge=0, lt=1)]


def get_default_width(n_features: int) -> int:
    """Return `n_features` rounded down to a multiple of 16 and clipped to [64, 512].

    Parameters
    ----------
    n_features : int
    """
    return min(max(64, n_features // 16 * 16), 512)


class Dropout(nn.Dropout):
    """`nn.Dropout`, with 16 random bits per value on the CPU, which is several times as fast."""

    def forward(self, h: Tensor) -> Tensor:
        if h.is_cuda or not self.training or not self.p:
            return super().forward(h)
        words = h.new_empty(h.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        noise = words.view(torch.int16)[: h.numel()].view(h.shape)
        return h * noise.ge_(int(self.p * 2**16) - 2**15).to(h.dtype).mul_(1 / (1 - self.p))


def create_mlp(widths: tuple[int, ...], dropout: float) -> nn.Sequential:
    """Create a stack of linear, ReLU and dropout layers.

    Parameters
    ----------
    widths : tuple of int
        The input width, then the width of each layer.
    dropout : float
    """
    layers = nn.Sequential()
    for n_in, n_out in pairwise(widths):
        layers.extend([nn.Linear(n_in, n_out), nn.ReLU(inplace=True), Dropout(dropout)])
    return layers


class GatedAttention(nn.Module):
    """e_j = w . (tanh(V h_j) * sigmoid(U h_j)), whose softmax over a bag is the attention."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.V = nn.Linear(width, hidden)
        self.U = nn.Linear(width, hidden)
        self.w = nn.Linear(hidden, 1, bias=False)

    def forward(self, h: Tensor) -> Tensor:
        half_tanh = self.V(h).mul_(2).sigmoid_() - 0.5  # faster than tanh on the CPU
        return 2 * self.w(half_tanh * self.U(h).sigmoid_())
