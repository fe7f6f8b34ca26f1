"""The base class of published datasets of bags, whose files have known checksums."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from milbench.bags import Bags
from milbench.data.dataset import Data, Dataset, get_data_directory
from milbench.io.text import argsort_natural
from milbench.numerics.scaler import Scaler

from ._download import fetch_files

#: The feature matrix, bag ids and bag labels, each with one row per instance.
type InstanceTable = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass
class NamedBags(Dataset):
    """A published dataset. All columns are kept, so that scores compare with published ones.

    Parameters
    ----------
    root : str, optional
        The directory of the files, which are downloaded if it does not exist. The default is
        `name` under MILBENCH_DATA.
    """

    root: str | None = None

    #: The directory name under MILBENCH_DATA.
    name: ClassVar[str]
    #: The SHA-256 of each file, by file name.
    checksums: ClassVar[dict[str, str]]
    #: The names of the negative and the positive class, if there are two classes.
    classes: ClassVar[tuple[str, str] | None] = None

    @abstractmethod
    def _get_base_urls(self) -> list[str]:
        """Return the download locations in order of preference."""

    @abstractmethod
    def _read_instances(self, *paths: Path) -> InstanceTable:
        """Read the files in `checksums`. With two classes, a label above 0 is positive."""

    def load(self) -> Data:
        """Download the files if necessary, verify them and return the bags."""
        directory = get_data_directory(self.name, self.root)
        fetch_files(directory, self._get_base_urls(), self.checksums)
        matrix, bag_ids, labels = self._read_instances(*map(directory.joinpath, self.checksums))
        ids, first_rows, inverse = np.unique(
            bag_ids.astype(str), return_index=True, return_inverse=True
        )
        order = argsort_natural(ids)  # the bag order of dataset=file
        bag_indices = np.argsort(order)[inverse]
        offsets = np.cumulative_sum(np.bincount(bag_indices), include_initial=True)
        bags = Bags(matrix[np.argsort(bag_indices, kind="stable")], offsets, ids[order])
        labels = labels[first_rows[order]]
        positive = None
        if self.classes is not None:
            negative, positive = self.classes
            labels = np.where(labels > 0, positive, negative)
        return Data(
            bags,
            labels.astype(str),
            positive=positive,
            transformer=Scaler(),
            feature_names=[f"f{index + 1}" for index in range(bags.n_features)],
            near_copies=False,
        )
