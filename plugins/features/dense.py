"""HOG/HOF descriptors on a regular grid."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from ._hoghof import PATCH_SIGMAS, PATCH_TAUS, HogHofFeature
from ._scale_space import Scale


@dataclass
class Dense(HogHofFeature):
    """HOG/HOF descriptors on a regular grid in x, y and t, at each of STIP's twelve scales.

    Wang, Ullah, Klaser, Laptev and Schmid, "Evaluation of local spatio-temporal features for
    action recognition", BMVC 2009.

    The smallest patch is 36 pixels wide, twice the paper's smallest, which gives a quarter of the
    instances. Every patch lies inside the frame.

    Parameters
    ----------
    overlap : float
        The fraction of a side that neighbouring patches have in common, from 0 to 0.9.
    max_size : int
        Frames are halved until their shorter side is at most this many pixels.
    """

    overlap: Annotated[float, Field(ge=0, le=0.9)] = 0.5

    def _detect(self, gradients: Iterator[np.ndarray], scale: Scale) -> Iterator[np.ndarray]:
        interval = round(PATCH_TAUS * scale.tau2**0.5 * (1 - self.overlap))
        start = 0
        for block in gradients:
            if start == 0:
                y_centres = self._compute_centres(block.shape[2], scale)
                x_centres = self._compute_centres(block.shape[3], scale)
            times = [t for t in range(start, start + len(block)) if t % interval == interval // 2]
            positions = [(x, y, t) for t in times for x in x_centres for y in y_centres]
            yield np.array(positions).reshape(-1, 3)
            start += len(block)

    def _compute_centres(self, length: int, scale: Scale) -> np.ndarray:
        """Return the centres of all patches that fit in `length`, symmetric about its middle."""
        side = PATCH_SIGMAS * scale.sigma2**0.5
        stride = side * (1 - self.overlap)
        count = (length - side) // stride + 1 if length >= side else 0
        return (length - 1) / 2 + (np.arange(count) - (count - 1) / 2) * stride
