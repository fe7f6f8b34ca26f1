"""The base class of features that select descriptor columns of `STIP`."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import ClassVar

import numpy as np

from milbench.features.feature import Feature

from .stip import STIP


class STIPSubset(STIP):
    """The `columns` of the STIP descriptor, with the parameters and cache entries of `STIP`."""

    columns: ClassVar[slice]

    def get_source_feature(self) -> tuple[Feature, slice]:
        """Return the equivalent `STIP` and `columns`. See `Feature.get_source_feature`."""
        return STIP(**asdict(self)), self.columns

    def _extract(self, frames: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        descriptors, points = super()._extract(frames)
        return descriptors[:, self.columns].copy(), points
