"""The appearance half of the STIP descriptor."""

from ._hoghof import HOG_COLUMNS
from ._stip_subset import STIPSubset


class HOG(STIPSubset):
    """Histograms of oriented gradients at Harris3D points: 72 values (Laptev et al. 2008).

    Parameters
    ----------
    k, threshold, max_size
        As for `STIP`.
    """

    columns = HOG_COLUMNS
