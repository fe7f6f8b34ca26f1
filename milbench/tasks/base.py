"""The `Task` interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from milbench.errors import MilbenchError
from milbench.metrics.base import Metric, Predictions

if TYPE_CHECKING:
    from milbench.numerics.gram import KernelHead

MIN_VALIDATION_BAGS = 4

#: Computes scores of shape (n_bags, n_outputs) on demand.
type ScoreProvider = Callable[[], np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """Everything that depends on the type of the target. No other code branches on that type.

    `labels` are targets as the user gave them, and `y` the encoded form. Both have a row per bag.
    The defaults suit numeric targets that need no encoding.

    Parameters
    ----------
    metric : str, optional
        The metric that is tuned for and reported. By default `get_default_metric` chooses it.

    Attributes
    ----------
    name : str
        The value of `dataset.task`.
    metrics : dict of str to Metric
        The values of `metric=`.
    default_metric : str
    default_level : {"bag", "subject"}
        What is scored without `level=`.
    default_Cs : tuple of float
        The candidates for the head's C in a method that tunes it itself. Ties go to the first.
    estimator_type : {"classifier", "regressor", None}
        The scikit-learn tag of an estimator for this task.
    baseline_name : str
        Describes `predict_baseline`, as the subject of a sentence.
    has_probabilities : bool
        Whether `activate_outputs` gives probabilities.
    concordance_name : str
        The usual name of what `compute_concordance` returns.
    """

    name: ClassVar[str]
    metrics: ClassVar[Mapping[str, Metric]]
    baseline_name: ClassVar[str]
    default_metric: ClassVar[str]
    default_level: ClassVar[str] = "bag"
    default_Cs: ClassVar[tuple[float, ...]]
    estimator_type: ClassVar[str | None] = "classifier"
    has_probabilities: ClassVar[bool] = False
    concordance_name: ClassVar[str] = "auc"

    metric: str | None = None

    @abstractmethod
    def fit(self, labels: np.ndarray) -> Self:
        """Validate `labels`, and return a copy of the task that knows their outputs.

        Parameters
        ----------
        labels : ndarray
        """

    def refit(self, labels: np.ndarray) -> Self:
        """Like `fit`, for `labels` that are known to be of this task, such as those of a fold.

        Parameters
        ----------
        labels : ndarray
        """
        return self.fit(labels)

    def select_outputs(self, indices: np.ndarray) -> Self:
        """Return the task of a method that is trained on `y` itself, and has only some outputs.

        Parameters
        ----------
        indices : ndarray
            The result of `get_trained_outputs`.
        """
        return self

    def get_estimator_attributes(self) -> dict[str, Any]:
        """Return the fitted attributes that scikit-learn expects of an estimator for this task."""
        return {}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Restore a fitted task.

        Parameters
        ----------
        record : dict
            A run's result or a model's manifest, which includes the items of `to_record`.
        """
        return cls()

    def to_record(self) -> dict[str, Any]:
        """Return the items that describe the fitted task in a result or a manifest."""
        return {"task": self.name}

    @property
    @abstractmethod
    def output_names(self) -> list[str]:
        """The name of each column of scores."""

    @property
    def n_outputs(self) -> int:
        """The number of columns of scores."""
        return len(self.output_names)

    @property
    def is_positive_class_unknown(self) -> bool:
        """Whether there are two classes, of which either may be the one with witnesses."""
        return False

    def encode_targets(self, labels: np.ndarray) -> np.ndarray:
        """Convert `labels` to the numeric `y` that methods and metrics take.

        Parameters
        ----------
        labels : ndarray
        """
        return labels.astype(float)

    def decode_targets(self, y: np.ndarray) -> np.ndarray:
        """Invert `encode_targets`.

        Parameters
        ----------
        y : ndarray
        """
        return y

    def get_known_mask(self, y: np.ndarray) -> np.ndarray:
        """Return True for each bag whose target the fitted task can predict.

        Parameters
        ----------
        y : ndarray
        """
        return np.ones(len(y), bool)

    @abstractmethod
    def get_strata(self, y: np.ndarray) -> np.ndarray:
        """Return an integer from 0 for each bag, which folds and samples keep in proportion.

        Parameters
        ----------
        y : ndarray
        """

    @abstractmethod
    def find_training_problem(self, y: np.ndarray) -> str | None:
        """Return why no model can be trained or compared on `y`, as a noun phrase, or None.

        Parameters
        ----------
        y : ndarray
        """

    def get_trained_outputs(self, y: np.ndarray) -> np.ndarray:
        """Return the indices of the outputs that a model trained on `y` can score.

        Parameters
        ----------
        y : ndarray
        """
        return np.arange(self.n_outputs)

    def compute_sample_weights(self, y: np.ndarray) -> np.ndarray:
        """Return the weight of each bag in a loss. The weights sum to 1.

        Parameters
        ----------
        y : ndarray
        """
        return np.full(len(y), 1 / len(y))

    @abstractmethod
    def compute_loss(self, outputs: Any, y: Any) -> Any:
        """Return a network's loss for each bag of a batch.

        Parameters
        ----------
        outputs : torch.Tensor of shape (n_bags, n_outputs)
        y : torch.Tensor
        """

    def get_min_batch_size(self, y: np.ndarray) -> int:
        """Return the fewest bags for one `compute_loss`; 1 if their losses are independent.

        Parameters
        ----------
        y : ndarray
        """
        return 1

    def get_class_indices(self, y: np.ndarray) -> np.ndarray | None:
        """Return each bag's class, or None if the task has no classes.

        Parameters
        ----------
        y : ndarray
        """
        return None

    def standardize_targets(self, y: np.ndarray) -> tuple[np.ndarray, float, float]:
        """Return a network's targets, and the offset and scale that turn its outputs into scores.

        Parameters
        ----------
        y : ndarray
        """
        return y, 0.0, 1.0

    def activate_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Apply the inverse link function to a network's outputs.

        Parameters
        ----------
        outputs : ndarray of shape (n_bags, n_outputs)
        """
        return outputs

    def fit_constant_outputs(self, y: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return a network's best outputs for a bag that is only known to be among those in `mask`.

        Parameters
        ----------
        y : ndarray
        mask : ndarray of bool
            It may be all False.
        """
        return np.zeros(self.n_outputs)

    def can_validate(self, y: np.ndarray) -> bool:
        """Return True if held-out bags with the targets `y` suffice for early stopping.

        Parameters
        ----------
        y : ndarray
        """
        return len(y) >= MIN_VALIDATION_BAGS and not self.find_training_problem(y)

    @abstractmethod
    def create_head(self, C: float) -> KernelHead:
        """Return the unfitted model that predicts the target from a Gram matrix.

        Parameters
        ----------
        C : float
            The inverse strength of regularisation.
        """

    def compress_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return `scores` in the shape of `decision_function`, which may be 1-D.

        Parameters
        ----------
        scores : ndarray of shape (n_bags, n_outputs) or (n_bags,)
        """
        return scores[:, 0] if scores.shape[1:] == (1,) else scores

    def expand_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return `scores` with a column for each output.

        Parameters
        ----------
        scores : ndarray of shape (n_bags, n_outputs) or (n_bags,)
        """
        return scores[:, None] if scores.ndim == 1 else scores

    def center_scores(self, scores: np.ndarray) -> np.ndarray:
        """Remove from each bag's scores any offset that has no effect on its prediction.

        Parameters
        ----------
        scores : ndarray of shape (n_bags, n_outputs) or (n_bags,)
        """
        return scores

    def fit_score_scaling(self, y: np.ndarray, scores: np.ndarray) -> tuple[Any, float]:
        """Return the offset and the divisor after which several models' scores can be averaged.

        Parameters
        ----------
        y : ndarray
        scores : ndarray of shape (n_bags, n_outputs) or (n_bags,)
            One model's centered scores of held-out bags.
        """
        return 0.0, float(np.sqrt(scores.var(axis=0).mean())) or 1.0

    def are_probabilities(self, scores: np.ndarray) -> bool:
        """Return True if `scores` are probabilities, which are reported unchanged.

        Parameters
        ----------
        scores : ndarray
        """
        return False

    def convert_to_scores(self, predicted: np.ndarray) -> np.ndarray:
        """Return scores for an estimator that has only `predict`.

        Parameters
        ----------
        predicted : ndarray
            Encoded targets.
        """
        return predicted.astype(float)

    @abstractmethod
    def compute_concordance(self, y: np.ndarray, scores: np.ndarray) -> float:
        """Return the fraction of pairs of bags that `scores` rank correctly; chance is 0.5.

        It is the secondary metric, which breaks ties in tuning and weights an ensemble.

        Parameters
        ----------
        y : ndarray
        scores : ndarray of shape (n_bags, n_outputs) or (n_bags,)
        """

    @abstractmethod
    def compute_concordance_error(self, y: np.ndarray) -> float:
        """Return the standard error of `compute_concordance` for random scores.

        Parameters
        ----------
        y : ndarray
        """

    def score_estimator(
        self, estimator: Any, X: Any, labels: np.ndarray, sample_weight: Any = None
    ) -> float:
        """Return the value of `Method.score`, by default `compute_concordance`.

        Parameters
        ----------
        estimator : fitted Method
        X, labels, sample_weight
            The arguments of `Method.score`.
        """
        if sample_weight is not None:
            raise MilbenchError(f"The score of the {self.name} task takes no sample_weight.")
        return self.compute_concordance(self.encode_targets(labels), estimator.decision_function(X))

    def compute_reference(
        self, y: np.ndarray, groups: np.ndarray | None, get_scores: ScoreProvider
    ) -> float | None:
        """Return a fold's `reference`: the value that its predictions are compared with, if any.

        Parameters
        ----------
        y, groups : ndarray
            The targets and, if known, the subjects of the training bags.
        get_scores : callable
            Returns the fitted model's scores of those bags.
        """
        return None

    def predict_targets(self, scores: np.ndarray) -> np.ndarray:
        """Return the encoded targets that `scores` predict.

        Parameters
        ----------
        scores : ndarray of shape (n_bags, n_outputs)
        """
        return scores[:, 0]

    def predict_baseline(self, predictions: Predictions) -> Predictions:
        """Return `predictions` as a model that ignores the bags would make them.

        Parameters
        ----------
        predictions : Predictions
        """
        scores = np.zeros_like(predictions.scores)
        return replace(predictions, predicted=self.predict_targets(scores), scores=scores)

    def get_default_metric(self, *targets: np.ndarray) -> str:
        """Return the name of the metric that suits the given sets of bags.

        Parameters
        ----------
        *targets : ndarray
            The `y` of each set.
        """
        return self.default_metric

    @abstractmethod
    def format_targets(self, y: np.ndarray) -> str:
        """Return one line that describes the distribution of `y`.

        Parameters
        ----------
        y : ndarray
        """

    def format_predictions(
        self, predicted: np.ndarray, scores: np.ndarray, y: np.ndarray | None = None
    ) -> pd.DataFrame:
        """Return the task's columns of predictions.csv.

        Parameters
        ----------
        predicted : ndarray
        scores : ndarray of shape (n_bags, n_outputs)
        y : ndarray, optional
            Without it, the columns of the true target are left out.
        """
        table = pd.DataFrame(scores, columns=self.numeric_columns)
        if y is None:
            return table
        return pd.DataFrame(y, columns=self.target_columns).convert_dtypes().join(table)

    def parse_predictions(self, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Invert `format_predictions`, and return `y`, `predicted` and `scores`.

        Parameters
        ----------
        table : DataFrame
        """
        y = table[self.target_columns].replace("", np.nan).to_numpy(float)
        scores = table[self.numeric_columns].to_numpy(float)
        predicted = self.predict_targets(scores)
        # A single column is a vector of targets, unless the predictions have columns too.
        is_vector = y.shape[1] == predicted.ndim == 1
        return y[:, 0] if is_vector else y, predicted, scores

    @property
    @abstractmethod
    def target_columns(self) -> list[str]:
        """The columns of `format_predictions` that hold the true target."""

    @property
    def numeric_columns(self) -> list[str]:
        """The columns of `format_predictions` that hold the scores."""
        return self.output_names

    def summarize_predictions(self, predictions: Predictions) -> dict[str, Any]:
        """Return the items of result.json that only this task has.

        Parameters
        ----------
        predictions : Predictions
        """
        return {}
