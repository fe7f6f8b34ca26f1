"""PCA that accepts rank-deficient data, and is fast with more features than instances."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin


class CappedPCA(TransformerMixin, BaseEstimator):
    """PCA with the number of components capped at the rank of the training data.

    Parameters
    ----------
    n_dims : int
        The maximum number of components.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
    axes_ : ndarray of shape (n_features, n_components)
    """

    def __init__(self, n_dims: int) -> None:
        self.n_dims = n_dims

    def fit(self, X: np.ndarray, y: object = None) -> Self:
        """Compute the mean and the principal axes.

        Parameters
        ----------
        X : ndarray of shape (n_instances, n_features)
        y : ignored
        """
        self.mean_ = X.mean(axis=0)
        axes, _ = compute_principal_axes(X - self.mean_)
        self.axes_ = axes[:, : self.n_dims].copy()
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        """Project instances onto the principal axes.

        Parameters
        ----------
        X : ndarray of shape (n_instances, n_features)

        Returns
        -------
        ndarray of shape (n_instances, n_components)
        """
        return (X - self.mean_) @ self.axes_


def compute_principal_axes(centered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute the principal axes up to the numerical rank.

    Parameters
    ----------
    centered : ndarray of shape (n_instances, n_features)
        Instances with zero mean.

    Returns
    -------
    axes : ndarray of shape (n_features, rank)
    cumulative_variance_ratio : ndarray of shape (rank,)
    """
    is_wide = len(centered) < centered.shape[1]  # the Gram matrix is then the smaller one
    scatter = centered @ centered.T if is_wide else centered.T @ centered
    variances, vectors = np.linalg.eigh(scatter.astype(np.float64))
    rank = max(np.count_nonzero(variances > 1e-6 * variances[-1]), 1)
    axes = vectors[:, ::-1][:, :rank].astype(np.float32)
    if is_wide:
        axes = centered.T @ axes
        axes /= np.maximum(np.linalg.norm(axes, axis=0), 1e-30)
    cumulative_variance = np.cumsum(variances[::-1][:rank]) + 1e-30
    return axes, cumulative_variance / cumulative_variance[-1]
