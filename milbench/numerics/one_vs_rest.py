"""One-vs-rest: a binary model for each class, or a single one for two classes."""

import numpy as np


def get_positive_masks(y: np.ndarray, n_classes: int) -> list[np.ndarray]:
    """Return the mask of positive bags for each binary model.

    Parameters
    ----------
    y : ndarray of int
    n_classes : int
        With 2 there is a single model, positive for class 1.

    Returns
    -------
    list of ndarray of bool
    """
    return [y == 1] if n_classes == 2 else [y == label for label in range(n_classes)]


def squeeze_single_output(values: np.ndarray) -> np.ndarray:
    """Drop the last axis if its length is 1.

    Parameters
    ----------
    values : ndarray of shape (..., n_models)
    """
    return values[..., 0] if values.shape[-1] == 1 else values
