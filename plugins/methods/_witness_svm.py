"""The base class of SVMs on instances."""

from typing import Literal

import numpy as np

from milbench.bags import Bags
from milbench.methods.one_vs_rest import WitnessMethod
from milbench.numerics.bag_pairs import mean_squared_distance

KernelName = Literal["linear", "rbf"]
MAX_ITERATIONS = 50  # of selecting witnesses or labels and refitting


class WitnessSVM(WitnessMethod):
    """A subclass has the parameters `kernel` and `gamma`; `gamma_` is None for a linear kernel."""

    kernel: KernelName
    gamma: float | None

    def _fit(self, bags: Bags, y: np.ndarray, groups: np.ndarray | None) -> None:
        self.gamma_ = None
        if self.kernel == "rbf":
            self.gamma_ = self.gamma or compute_default_gamma(bags)
        super()._fit(bags, y, groups)


def compute_default_gamma(bags: Bags) -> float:
    """Return one over the instances' total variance, like scikit-learn's `gamma="scale"`.

    Parameters
    ----------
    bags : Bags
    """
    return 2 / mean_squared_distance(bags)
