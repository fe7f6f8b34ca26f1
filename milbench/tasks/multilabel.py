"""Multi-label classification: several binary labels per bag."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, override

import numpy as np

from milbench.errors import MilbenchError
from milbench.metrics.auc import compute_auc
from milbench.metrics.multilabel import MULTILABEL_METRICS
from milbench.tasks.base import Task
from milbench.tasks.labels import convert_numeric_labels, require_trainable, require_valid_rows

if TYPE_CHECKING:
    from milbench.numerics.gram import KernelHead

#: A rarer combination of labels is stratified by its rarest label alone.
MIN_COMBINATION_COUNT = 10


@dataclass(frozen=True)
class MultilabelClassification(Task):
    """Predict several labels. `y` has a column for each: 1, 0, or NaN where it is missing.

    A missing label is left out of every loss and metric. A positive score predicts the label.

    Parameters
    ----------
    labels : tuple of str
        The name of each column. By default the columns are numbered from 0.
    """

    name = "multilabel"
    metrics = MULTILABEL_METRICS
    default_metric = "auc"
    default_Cs = (1.0, 10.0, 0.1, 100.0)
    baseline_name = "a constant score"

    labels: tuple[str, ...] = ()

    @override
    def fit(self, labels: np.ndarray) -> Self:
        n_columns = len(self.labels) or np.atleast_2d(labels).shape[1]
        y = convert_numeric_labels(labels, self.name, n_columns)
        is_valid = np.isin(y, (0, 1)) | np.isnan(y)
        require_valid_rows(is_valid.all(axis=1), y, "Each label must be 0, 1 or missing (NaN)")
        names = tuple(map(str, self.labels or range(n_columns)))
        if len(set(names)) < len(names):
            raise MilbenchError(f"The names of the labels must be distinct: {', '.join(names)}.")
        require_trainable(self, y)
        return replace(self, labels=names)

    @classmethod
    @override
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return cls(tuple(record["label_names"]))

    @override
    def to_record(self) -> dict[str, Any]:
        return {"task": self.name, "label_names": self.output_names}

    @property
    @override
    def output_names(self) -> list[str]:
        return list(self.labels)

    @override
    def get_strata(self, y: np.ndarray) -> np.ndarray:
        """Return the index of each bag's combination of labels, ordered by its rarest label."""
        is_positive = y == 1
        label_counts = np.where(is_positive, is_positive.sum(axis=0), np.inf)
        rarest_labels = np.where(is_positive.any(axis=1), label_counts.argmin(axis=1), -1)
        combinations = np.unique(is_positive, axis=0, return_inverse=True)[1].ravel()
        is_frequent = np.bincount(combinations)[combinations] >= MIN_COMBINATION_COUNT
        keys = rarest_labels * (len(y) + 1) + np.where(is_frequent, combinations + 1, 0)
        return np.unique(keys, return_inverse=True)[1]

    @override
    def find_training_problem(self, y: np.ndarray) -> str | None:
        return None if _count_classes(y).all(axis=0).any() else "labels that are all constant"

    @override
    def compute_loss(self, outputs: Any, y: Any) -> Any:
        """Return the binary cross-entropy, without the missing labels."""
        from torch.nn.functional import softplus

        return ((y == 0) * softplus(outputs) + (y == 1) * softplus(-outputs)).mean(dim=1)

    @override
    def fit_constant_outputs(self, y: np.ndarray, mask: np.ndarray) -> np.ndarray:
        # One further bag, with the smoothed frequencies of all bags, keeps the logits finite.
        smoothed = _count_classes(y) + 0.5
        counts = _count_classes(y[mask]) + smoothed / smoothed.sum(axis=0)
        return np.log(counts[1] / counts[0])

    @override
    def create_head(self, C: float) -> KernelHead:
        from milbench.numerics.gram import GramMultilabelSVM  # Numba is slow to import

        return GramMultilabelSVM(C)

    @override
    def compute_concordance(self, y: np.ndarray, scores: np.ndarray) -> float:
        areas = []
        for column, label_scores in zip(y.T, self.expand_scores(scores).T, strict=True):
            is_known = ~np.isnan(column)
            areas.append(compute_auc(column[is_known, None] == 1, label_scores[is_known, None]))
        return float(np.mean([area for area in areas if area is not None] or 0.5))

    @override
    def compute_concordance_error(self, y: np.ndarray) -> float:
        counts = _count_classes(y)
        counts = counts[:, counts.all(axis=0)]
        variances = (counts.sum(axis=0) + 1) / (12 * counts.prod(axis=0))  # Mann-Whitney
        return float(np.sqrt(variances.sum()) / len(variances))

    @override
    def predict_targets(self, scores: np.ndarray) -> np.ndarray:
        return (scores > 0).astype(float)

    @override
    def format_targets(self, y: np.ndarray) -> str:
        counts = zip(self.labels, *_count_classes(y), strict=True)
        return "Labels: " + ", ".join(f"{name} {n1} of {n0 + n1}" for name, n0, n1 in counts)

    @property
    @override
    def target_columns(self) -> list[str]:
        return [f"true_{name}" for name in self.labels]

    @property
    @override
    def numeric_columns(self) -> list[str]:
        return [f"score_{name}" for name in self.labels]


def _count_classes(y: np.ndarray) -> np.ndarray:
    """Count the zeros and the ones of each label: (2, n_labels)."""
    return np.array([(y == 0).sum(axis=0), (y == 1).sum(axis=0)])
