"""The motion half of the STIP descriptor."""

from ._hoghof import HOF_COLUMNS
from ._stip_subset import STIPSubset


class HOF(STIPSubset):
    """Histograms of optical flow at Harris3D points: 90 values (Laptev et al. 2008).

    Parameters
    ----------
    k, threshold, max_size
        As for `STIP`.
    """

    columns = HOF_COLUMNS
