"""Applying an ordinary scikit-learn transformer to the instances of bags."""

from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin, clone

from milbench.bags import Bags, BagsLike, as_bags
from milbench.numerics.scaler import Scaler

MAX_FIT_VALUES = 2**25  # 128 MB of float32: ample for scaling and PCA


class InstanceTransformer(TransformerMixin, BaseEstimator):
    """Fit `transformer` on the training instances (a fixed sample of very many) and apply it.

    Parameters
    ----------
    transformer : estimator
        A scikit-learn transformer of rows, such as `Scaler()` or `PCA()`.

    Attributes
    ----------
    transformer_ : estimator
        Its fitted copy.
    n_features_out_ : int
    """

    def __init__(self, transformer: Any) -> None:
        self.transformer = transformer

    def fit(self, X: BagsLike, y: object = None) -> Self:
        """Fit a clone of `transformer`, and return self.

        Parameters
        ----------
        X : Bags or list of 2-D arrays
        y : ignored
        """
        bags = as_bags(X)
        instances = bags.sample(MAX_FIT_VALUES // bags.n_features, np.random.default_rng(0))
        self.transformer_ = clone(self.transformer).fit(instances.copy())  # it may write to it
        self.n_features_out_ = self.transformer_.transform(instances[:1].copy()).shape[1]
        return self

    def transform(self, X: BagsLike) -> Bags:
        """Return the bags with transformed features, and with the same ids and positions.

        Parameters
        ----------
        X : Bags or list of 2-D arrays
        """
        bags = as_bags(X)
        transformer = copy(self.transformer_)
        if isinstance(transformer, Scaler):
            return bags.apply_scaling(transformer.scaling_)
        if "copy" in transformer.get_params(deep=False):
            transformer.set_params(copy=False)
        return bags.map_instances(transformer.transform, self.n_features_out_)
