"""Regression: one number per bag."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, override

import numpy as np
import pandas as pd

from milbench.metrics.base import Predictions
from milbench.metrics.regression import REGRESSION_METRICS
from milbench.metrics.survival import compute_c_index
from milbench.tasks.base import ScoreProvider, Task
from milbench.tasks.labels import convert_numeric_labels, require_trainable, require_valid_rows

if TYPE_CHECKING:
    from milbench.numerics.gram import KernelHead

MAX_STRATA = 5
MIN_BAGS_PER_STRATUM = 10


@dataclass(frozen=True)
class Regression(Task):
    """Predict a number. `y` has shape (n_bags,), and the score is the prediction, in its units."""

    name = "regression"
    metrics = REGRESSION_METRICS
    default_metric = "r2"
    default_Cs = (3.0, 1.0, 10.0, 0.3, 30.0, 0.03, 300.0)
    baseline_name = "predicting the training mean"
    concordance_name = "c_index"
    estimator_type = "regressor"

    @override
    def fit(self, labels: np.ndarray) -> Self:
        y = convert_numeric_labels(labels, self.name, None)
        require_valid_rows(np.isfinite(y), y, "The target must be a finite number")
        require_trainable(self, y)
        return self

    @property
    @override
    def output_names(self) -> list[str]:
        return ["predicted"]

    @override
    def get_strata(self, y: np.ndarray) -> np.ndarray:
        """Return the index of each target's quantile. Equal targets share a stratum."""
        n_strata = np.clip(len(y) // MIN_BAGS_PER_STRATUM, 2, MAX_STRATA)
        mid_ranks = pd.Series(y).rank().to_numpy() - 0.5
        return np.unique(mid_ranks * n_strata // len(y), return_inverse=True)[1]

    @override
    def find_training_problem(self, y: np.ndarray) -> str | None:
        return "a constant target" if len(np.unique(y)) < 2 else None

    @override
    def compute_loss(self, outputs: Any, y: Any) -> Any:
        return (outputs[:, 0] - y.to(outputs.dtype)) ** 2

    @override
    def standardize_targets(self, y: np.ndarray) -> tuple[np.ndarray, float, float]:
        std = float(y.std()) or 1.0
        return (y - y.mean()) / std, float(y.mean()), std

    @override
    def fit_constant_outputs(self, y: np.ndarray, mask: np.ndarray) -> np.ndarray:
        # One further bag at the mean shrinks the estimate from a few bags.
        return np.array([(y[mask].sum() + y.mean()) / (mask.sum() + 1)])

    @override
    def create_head(self, C: float) -> KernelHead:
        from milbench.numerics.gram import GramRidge  # Numba is slow to import

        return GramRidge(C)

    @override
    def fit_score_scaling(self, y: np.ndarray, scores: np.ndarray) -> tuple[Any, float]:
        """Return no scaling: a weighted mean of predictions is in the target's units."""
        return 0.0, 1.0

    @override
    def compute_concordance(self, y: np.ndarray, scores: np.ndarray) -> float:
        c_index = compute_c_index(y, np.ones(len(y)), -scores.ravel())
        return 0.5 if c_index is None else c_index

    @override
    def compute_concordance_error(self, y: np.ndarray) -> float:
        return float(1 / (3 * np.sqrt(len(y))))  # half that of Kendall's tau

    @override
    def score_estimator(
        self, estimator: Any, X: Any, labels: np.ndarray, sample_weight: Any = None
    ) -> float:
        from sklearn.metrics import r2_score

        return float(r2_score(labels, estimator.predict(X), sample_weight=sample_weight))

    @override
    def compute_reference(
        self, y: np.ndarray, groups: np.ndarray | None, get_scores: ScoreProvider
    ) -> float:
        return float(y.mean())

    @override
    def predict_baseline(self, predictions: Predictions) -> Predictions:
        """Predict each fold's training mean or, if none is stored, the mean of the targets."""
        means = predictions.references
        if means is None:
            means = np.full(len(predictions.y), predictions.y.mean())
        return replace(predictions, predicted=means, scores=means[:, None])

    @override
    def format_targets(self, y: np.ndarray) -> str:
        return (
            f"Target: {y.min():.4g} to {y.max():.4g}, mean {y.mean():.4g}, "
            f"standard deviation {y.std():.4g}"
        )

    @property
    @override
    def target_columns(self) -> list[str]:
        return ["true"]
