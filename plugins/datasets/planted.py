"""Generated bags whose witnesses are known."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from milbench.bags import Bags
from milbench.data.dataset import Data, Dataset
from milbench.errors import MilbenchError
from milbench.tasks.multilabel import MultilabelClassification
from milbench.tasks.regression import Regression
from milbench.tasks.survival import SurvivalAnalysis
from milbench.utils.memory import require_memory
from milbench.utils.parameters import Count, Fraction, NonNegative

_LABEL_PROBABILITY = 0.4
#: Of the standardized number of witnesses: the noise in regression, and the log hazard ratio.
_NOISE_STD = 0.5
_LOG_HAZARD_RATIO = 1.0


@dataclass
class Planted(Dataset):
    """Standard normal instances, of which a few per bag are shifted to their class's concept.

    A witness of class c is drawn from N(separation * u_c, I), for a random unit vector u_c. The
    vectors are orthogonal unless there are more classes than features.

    Parameters
    ----------
    n_bags : int
        The number of bags. Class sizes differ by at most one.
    bag_size : int
        The number of instances per bag.
    witness_rate : float
        The fraction of a bag's instances that are witnesses; there is at least one.
    n_classes : int
        With two classes, "negative" bags have no witness. With more, each class has a concept.
    n_features : int
        The number of features per instance.
    separation : float
        The distance of a concept from the background mean, in standard deviations.
    seed : int
        The seed of the data, which is independent of the run's seed.
    task : str
        In "regression" and "survival", a bag has from none to twice the `witness_rate` of
        witnesses, and their number gives the value or the hazard. In "multilabel", it has
        witnesses of any of `n_classes` concepts.
    """

    n_bags: Count = 200
    bag_size: Count = 20
    witness_rate: Fraction = 0.2
    n_classes: Annotated[int, Field(ge=2)] = 2
    n_features: Count = 16
    separation: NonNegative = 5.0
    seed: Annotated[int, Field(ge=0)] = 0
    task: Literal["classification", "regression", "survival", "multilabel"] = "classification"

    def load(self) -> Data:
        """Generate the bags and their instance labels."""
        if self.n_bags < self.n_classes:
            raise MilbenchError(
                f"dataset.n_bags={self.n_bags} is less than dataset.n_classes={self.n_classes}."
            )
        n_instances = self.n_bags * self.bag_size
        require_memory(
            n_instances * (4 * self.n_features + 48),
            f"{n_instances} planted instances of {self.n_features} features",
            "Lower dataset.n_bags or dataset.bag_size.",
        )
        rng = np.random.default_rng(self.seed)
        concepts = self._sample_concepts(rng)
        matrix = rng.standard_normal((n_instances, self.n_features), dtype=np.float32)
        n_witnesses = max(1, round(self.witness_rate * self.bag_size))
        if self.task == "multilabel":
            return self._plant_labels(matrix, concepts, n_witnesses, rng)
        if self.task != "classification":
            return self._plant_quantity(matrix, concepts[0], n_witnesses, rng)

        class_names = self._get_class_names()
        classes = np.arange(self.n_bags) % self.n_classes
        is_witness = self._sample_ranks(rng) < n_witnesses
        if self.n_classes == 2:
            is_witness[classes == 0] = False
        bags = self._plant_concepts(
            matrix, concepts, np.where(is_witness, classes[:, None], -1), class_names
        )
        positive = "positive" if self.n_classes == 2 else None
        return Data(bags, class_names[classes], positive=positive, synthetic=True)

    def _plant_labels(
        self, matrix: np.ndarray, concepts: np.ndarray, n_witnesses: int, rng: np.random.Generator
    ) -> Data:
        if self.bag_size < self.n_classes:
            raise MilbenchError(
                f"dataset.bag_size={self.bag_size} is less than dataset.n_classes={self.n_classes}."
            )
        labels = rng.random((self.n_bags, self.n_classes)) < _LABEL_PROBABILITY
        indices = self._sample_ranks(rng) // min(n_witnesses, self.bag_size // self.n_classes)
        is_witness = np.take_along_axis(labels, indices % self.n_classes, axis=1)
        is_witness &= indices < self.n_classes
        names = np.array([f"label{index}" for index in range(self.n_classes)])
        bags = self._plant_concepts(matrix, concepts, np.where(is_witness, indices, -1), names)
        task = MultilabelClassification(labels=tuple(names.tolist()))
        return Data(bags, labels.astype(float), synthetic=True, task=task)

    def _plant_quantity(
        self, matrix: np.ndarray, concept: np.ndarray, n_witnesses: int, rng: np.random.Generator
    ) -> Data:
        max_count = min(2 * n_witnesses, self.bag_size)
        counts = rng.integers(max_count + 1, size=self.n_bags)
        matrix[(self._sample_ranks(rng) < counts[:, None]).ravel()] += concept
        bags = Bags(matrix, np.arange(self.n_bags + 1) * self.bag_size)
        signal = (counts - max_count / 2) / np.arange(max_count + 1).std()
        if self.task == "regression":
            return Data(bags, rng.normal(signal, _NOISE_STD), synthetic=True, task=Regression())
        times = rng.exponential(np.exp(-_LOG_HAZARD_RATIO * signal))
        censoring_times = rng.exponential(2, self.n_bags)
        labels = np.column_stack([np.minimum(times, censoring_times), times <= censoring_times])
        return Data(bags, labels, synthetic=True, task=SurvivalAnalysis())

    def _plant_concepts(
        self, matrix: np.ndarray, concepts: np.ndarray, indices: np.ndarray, names: np.ndarray
    ) -> Bags:
        """Shift each instance to its concept in `indices`, where -1 is the background."""
        indices = indices.ravel()
        matrix[indices >= 0] += concepts[indices[indices >= 0]]
        offsets = np.arange(self.n_bags + 1) * self.bag_size
        return Bags(matrix, offsets, instance_labels=np.append(names, "")[indices])

    def _sample_ranks(self, rng: np.random.Generator) -> np.ndarray:
        """Return a permutation of the instance indices for each bag."""
        return rng.permuted(np.tile(np.arange(self.bag_size), (self.n_bags, 1)), axis=1)

    def _sample_concepts(self, rng: np.random.Generator) -> np.ndarray:
        directions = rng.standard_normal((self.n_features, self.n_classes))
        if self.n_classes <= self.n_features:
            directions = np.linalg.qr(directions).Q
        directions *= self.separation / np.linalg.norm(directions, axis=0)
        return directions.T.astype(np.float32)

    def _get_class_names(self) -> np.ndarray:
        if self.n_classes == 2:
            return np.array(["negative", "positive"])
        n_digits = len(str(self.n_classes - 1))
        return np.array([f"class{index:0{n_digits}}" for index in range(self.n_classes)])
