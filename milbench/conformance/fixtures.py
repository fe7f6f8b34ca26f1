"""The generated bags and fitted models that the conformance checks share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from milbench.bags import Bags
from milbench.methods.estimators import clone_with_seed
from milbench.methods.method import list_supported_tasks
from milbench.methods.tuning import Tuned

BINARY_CLASSES = ["absent", "present"]
THREE_CLASSES = ["walk", "box", "jog"]
N_FEATURES = 8
N_WITNESSES = 3
#: For each task besides classification, the targets of bags given which of them have witnesses.
TARGET_GENERATORS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "regression": lambda is_positive: 50.0 + 20 * is_positive,
    "survival": lambda is_positive: np.column_stack([2.0 - is_positive, is_positive]),
    "multilabel": lambda is_positive: np.column_stack([is_positive, ~is_positive]).astype(float),
}


@dataclass(frozen=True)
class Sample:
    """Generated bags, their labels, and for each bag the mask of its witnesses."""

    bags: list[np.ndarray]
    y: np.ndarray
    witness_masks: list[np.ndarray]


def generate_sample(
    classes: list[str], counts: list[int], seed: int, distance: float = 6.0
) -> Sample:
    """Generate bags of noise, with witnesses near their class's concept unless it is "absent".

    Parameters
    ----------
    classes : list of str
    counts : list of int
        The number of bags of each class.
    seed : int
    distance : float
        Of each concept from the origin.
    """
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(np.arange(len(classes)), counts))
    bags = []
    masks = []
    for index in y:
        bag = rng.normal(size=(rng.integers(6, 11), N_FEATURES)).astype(np.float32)
        mask = rng.permutation(len(bag)) < (0 if classes[index] == "absent" else N_WITNESSES)
        bag[mask] *= 0.3
        bag[mask, 2 * index : 2 * index + 2] += distance / 2**0.5
        bags.append(bag)
        masks.append(mask)
    return Sample(bags, np.array(classes)[y], masks)


def create_bags(arrays: Iterable[np.ndarray]) -> Bags:
    """Return Bags whose positions depend on each instance alone, and not on the concepts.

    Parameters
    ----------
    arrays : iterable of ndarray
    """
    bags = Bags.from_arrays(arrays)
    bags.positions = 1000 + 100 * bags.stacked()[:, -2:]
    return bags


def compute_outputs(model: Any, X: Any) -> np.ndarray:
    """Return the result of `decision_function`, or of `predict` if the model lacks it.

    Parameters
    ----------
    model : fitted estimator
    X : Bags or list of ndarray
    """
    return np.asarray(getattr(model, "decision_function", model.predict)(X))


class Fixture:
    """A binary and a three-class problem, and an estimator fitted on each on first use.

    Parameters
    ----------
    estimator : estimator
        It is never fitted itself.
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator
        self.train = generate_sample(BINARY_CLASSES, [24, 24], 0)
        self.test = generate_sample(BINARY_CLASSES, [25, 25], 1)
        self.multiclass_train = generate_sample(THREE_CLASSES, [16] * 3, 2)
        self.multiclass_test = generate_sample(THREE_CLASSES, [15] * 3, 3)

    @cached_property
    def task_names(self) -> list[str]:
        """The tasks to check: those that the estimator declares, or else the one of its type."""
        names = list_supported_tasks(self.estimator)
        return names if self.has_flag("supported_tasks") else names[:1]

    @cached_property
    def model(self) -> Any:
        """The estimator fitted on the binary problem."""
        return self.fit_clone(self.create_input(self.train.bags), self.train.y)

    @cached_property
    def multiclass_model(self) -> Any:
        """The estimator fitted on the three-class problem."""
        train = self.multiclass_train
        return self.fit_clone(self.create_input(train.bags), train.y)

    @property
    def cases(self) -> list[tuple[Any, Sample]]:
        """Each fitted model, with its test sample."""
        return [(self.model, self.test), (self.multiclass_model, self.multiclass_test)]

    def clone_estimator(self) -> Any:
        """Return an unfitted, seeded copy of the estimator."""
        return clone_with_seed(self.estimator, 0)

    def has_flag(self, name: str) -> bool:
        """Return True if the estimator, or the one that it tunes, sets the attribute `name`.

        Parameters
        ----------
        name : str
        """
        method = self.estimator.method if isinstance(self.estimator, Tuned) else self.estimator
        return getattr(method, name, False)

    def create_input(self, arrays: list[np.ndarray]) -> Any:
        """Return a list of copies, or Bags if the estimator needs positions.

        Parameters
        ----------
        arrays : list of ndarray
        """
        if self.has_flag("uses_positions"):
            return create_bags(arrays)
        return [bag.copy() for bag in arrays]

    def fit_clone(self, X: Any, y: np.ndarray) -> Any:
        """Return a fitted copy of the estimator.

        Parameters
        ----------
        X : Bags or list of ndarray
        y : ndarray
        """
        method = self.clone_estimator()
        method.fit(X, y)
        return method

    def compute_test_outputs(self, model: Any) -> np.ndarray:
        """Return `compute_outputs` for the test bags of the binary problem.

        Parameters
        ----------
        model : fitted estimator
        """
        return compute_outputs(model, self.create_input(self.test.bags))

    def find_mismatch(self, outputs: np.ndarray, tolerance: float = 1e-3) -> str | None:
        """Return how `outputs` for the test bags differ from those of `model`, or None.

        Parameters
        ----------
        outputs : ndarray
        tolerance : float
            Relative to the largest score.
        """
        expected = self.compute_test_outputs(self.model)
        if expected.dtype.kind != "f":
            return None if np.array_equal(outputs, expected) else "The predictions changed."
        difference = np.abs(outputs - expected).max()
        if difference <= tolerance * np.abs(expected).max():
            return None
        return f"A score changed by {difference:.2g}."
