"""Methods that score instances, one class against the rest, and pool the scores over a bag."""

from abc import abstractmethod
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from milbench.bags import Bags
from milbench.methods.method import Method
from milbench.numerics.one_vs_rest import get_positive_masks, squeeze_single_output

#: Of two classes, the index of the one whose bags contain witnesses. None means 1.
WitnessClass = Annotated[int, Field(ge=0, le=1)] | None

EMPTY_BAG_SCORE = -1.0  # the negative margin of an SVM


class OneVsRest(Method):
    """Fit a binary model per class, or a single one for two classes.

    The single model treats `classes_[1]` as positive, unless the parameter `witness_class` is 0.
    Subclasses never receive an empty bag.

    Attributes
    ----------
    models_ : list
        The binary models. A float is the constant score of a model that could not be fitted.
    """

    witness_class: int | None

    def _prepare_fit(self, bags: Bags, y: np.ndarray, groups: np.ndarray | None) -> Any:
        """Return the state that all calls of `_fit_binary` share."""

    @abstractmethod
    def _fit_binary(self, bags: Bags, positive: np.ndarray, prepared: Any) -> Any:
        """Fit a model of the `positive` bags against the others. Both sets are nonempty."""

    @abstractmethod
    def _score_binary(self, model: Any, bags: Bags) -> np.ndarray:
        """Return one model's score for each bag."""

    def _fit(self, bags: Bags, y: np.ndarray, groups: np.ndarray | None) -> None:
        is_nonempty = bags.sizes > 0
        bags = bags[is_nonempty]
        y = y[is_nonempty]
        prepared = self._prepare_fit(bags, y, None if groups is None else groups[is_nonempty])
        self.models_: list[Any] = []
        masks = [y == 0] if self._is_reversed() else get_positive_masks(y, len(self.classes_))
        for positive in masks:
            # If one class has only empty bags, every nonempty bag belongs to the other.
            if positive.all():
                self.models_.append(1.0)
            elif not positive.any():
                self.models_.append(EMPTY_BAG_SCORE - 1)
            else:
                self.models_.append(self._fit_binary(bags, positive, prepared))

    def _scores(self, bags: Bags) -> np.ndarray:
        scores = np.full((len(bags), len(self.models_)), EMPTY_BAG_SCORE)
        is_nonempty = bags.sizes > 0
        if is_nonempty.any():
            bags = bags[is_nonempty]
            scores[is_nonempty] = self._stack_scores(self._score_binary, bags, len(bags))
        return self._orient_scores(scores)

    def _is_reversed(self) -> bool:
        return self.witness_class == 0 and len(self.classes_) == 2

    def _orient_scores(self, columns: np.ndarray) -> np.ndarray:
        """Orient a single model's scores so that they are positive for `classes_[1]`."""
        return squeeze_single_output(-columns if self._is_reversed() else columns)

    def _stack_scores(self, score: Any, bags: Bags, n_rows: int) -> np.ndarray:
        columns = np.empty((n_rows, len(self.models_)))
        for column, model in zip(columns.T, self.models_, strict=True):
            column[:] = model if isinstance(model, float) else score(model, bags)
        return columns


class WitnessMethod(OneVsRest):
    """A method whose models have `scores(bags)`. A bag's score is the maximum instance score."""

    def _score_binary(self, model: Any, bags: Bags) -> np.ndarray:
        return compute_bag_maxima(bags, model.scores(bags))

    def _instance_scores(self, bags: Bags) -> np.ndarray:
        scores = self._stack_scores(lambda model, bags: model.scores(bags), bags, bags.n_instances)
        return self._orient_scores(scores)


def add_witness_class_grid(method: Any, grid: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Return `grid` with both values of `witness_class`, if `method` leaves that parameter None.

    Parameters
    ----------
    method : Method
    grid : dict of str to list
    """
    if getattr(method, "witness_class", 1) is None:
        return {"witness_class": [1, 0]} | grid
    return grid


def compute_balanced_weights(positive: np.ndarray) -> np.ndarray:
    """Return sample weights of mean 1 that give both classes the same total weight.

    Parameters
    ----------
    positive : ndarray of bool
    """
    positive_fraction = positive.mean()
    return np.where(positive, 0.5 / positive_fraction, 0.5 / (1 - positive_fraction))


def compute_bag_maxima(bags: Bags, scores: np.ndarray) -> np.ndarray:
    """Return the maximum instance score of each bag.

    Parameters
    ----------
    bags : Bags
        None may be empty.
    scores : ndarray of shape (n_instances,)
    """
    return np.maximum.reduceat(scores, bags.offsets[:-1])
