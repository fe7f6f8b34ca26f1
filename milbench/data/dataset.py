"""The interface of a dataset: labelled clips, or labelled bags."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from platformdirs import user_cache_path

from milbench.bags import Bags
from milbench.media.clip import Clip
from milbench.tasks.base import Task

#: For each part of a split, a boolean mask of its items. Any part but "train" and "validation" is
#: a test set, and the first test set is the main one. An item in no part is not used.
type SplitMasks = dict[str, np.ndarray]

TRAIN = "train"
VALIDATION = "validation"
TEST = "test"
#: The test set from another cohort, which no protocol trains on.
EXTERNAL = "external"


@dataclass
class Data:
    """What a dataset loads. Every array has one entry per item.

    Parameters
    ----------
    items : Bags or list of Clip
        Bags, or clips that a feature turns into bags.
    labels : array
        The target of each item.
    subjects : array, optional
        The patient or other source of each item. A subject's items stay in one fold.
    folds : array, optional
        The fold in which each item is tested, for `protocol=predefined`.
    test : array of bool, optional
        True for the test items of an official split, for `protocol=split`.
    positive : optional
        Of two classes, the one whose bags hold the witnesses. If it is None, methods that look
        for witnesses try both inside each training fold.
    transformer : estimator, optional
        An unfitted scikit-learn transformer of instances, fitted inside each fold.
    n_expected : int, optional
        The size of the complete dataset, if items can be missing.
    synthetic : bool
        Whether the data are generated, which is then stated beside each score.
    feature_names : list of str, optional
        By which `predict` aligns the columns of a new file. The default is f1, f2 and so on.
    notes : list of str
        Sentences for the terminal and the run's record: what was read, left out or assumed.
    splits : list of dict, optional
        Instead of `test`, for splits with validation bags or several test sets. Each maps the
        names of its parts to boolean masks, and becomes a fold.
    near_copies : bool
        Whether rounded and re-encoded copies stay in one fold, as exact copies always do.
    task : Task, optional
        The type of the target. The default is classification.
    schema : dict, optional
        The role of each column of the source table, as plain data for the run and the model.
    metadata : DataFrame, optional
        Further columns that describe the items, as text.
    provenance : dict
        Those of "encoder", "coordinate_unit" and "patch_size" (in that unit) that the files state.
    """

    items: Bags | list[Clip]
    labels: np.ndarray
    subjects: np.ndarray | None = None
    folds: np.ndarray | None = None
    test: np.ndarray | None = None
    positive: Any = None
    transformer: Any = None
    n_expected: int | None = None
    synthetic: bool = False
    feature_names: list[str] | None = None
    notes: list[str] = field(default_factory=list)
    splits: list[SplitMasks] | None = None
    near_copies: bool = True
    task: Task | None = None
    schema: dict[str, Any] | None = None
    metadata: pd.DataFrame | None = None
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def covariates(self) -> pd.DataFrame | None:
        """The covariates, which a dataset attaches to its bags with `Bags.with_covariates`."""
        return self.items.covariates if isinstance(self.items, Bags) else None


class Dataset(ABC):
    """The base class of datasets. Write `load`, and an `__init__` that only stores parameters.

    A dataclass will do. Each parameter is checked against its annotation, and can be set as
    `dataset.NAME=`. An instance label is the name of the class for which the instance is a
    witness, or "" for any other instance.
    """

    @abstractmethod
    def load(self) -> Data:
        """Find, download or generate the data.

        Returns
        -------
        Data
        """


def get_data_directory(name: str, root: str | None = None) -> Path:
    """Return the directory of a named dataset.

    Parameters
    ----------
    name : str
        Its subdirectory of MILBENCH_DATA.
    root : str, optional
        A directory to use instead.
    """
    if root is not None:
        return Path(root).expanduser()
    data_root = os.environ.get("MILBENCH_DATA") or user_cache_path("milbench") / "data"
    return Path(data_root).expanduser() / name
