"""Validation of the `Data` that a dataset loads, and the values derived from it."""

import hashlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from milbench.bags import Bags, as_bags
from milbench.data.confounders import find_predictive_sites
from milbench.data.dataset import TEST, TRAIN, VALIDATION, Data, SplitMasks
from milbench.data.duplicates import find_exact_duplicates, link_equal_values
from milbench.data.folds import Fold
from milbench.data.near_duplicates import find_near_duplicates
from milbench.errors import MilbenchError, format_names
from milbench.media.clip import Clip
from milbench.tasks.base import Task
from milbench.tasks.classification import Classification
from milbench.utils.fingerprint import compute_digest

#: From clips to the index of each one's first near duplicate.
type ClipMatcher = Callable[[list[Clip]], np.ndarray]


@dataclass(kw_only=True)
class ValidatedData(Data):
    """A `Data` whose arrays match its items, and whose ids are distinct. Do not modify it.

    Attributes
    ----------
    name : str
        The name of the dataset.
    task : Task
        Fitted on the labels.
    splits : list of dict
        Includes a split that was given as `test`.
    match_clips : callable, optional
        Finds re-encoded copies of clips.
    left_out : tuple of str
        The ids of the clips that could not be read.
    """

    name: str
    task: Task
    splits: list[SplitMasks]
    n_expected: int
    match_clips: ClipMatcher | None = None
    left_out: tuple[str, ...] = ()

    @cached_property
    def ids(self) -> np.ndarray:
        """The id of each item."""
        items = self.items
        return items.ids if isinstance(items, Bags) else np.array([clip.id for clip in items])

    @property
    def clips(self) -> list[Clip]:
        """The items that a feature must turn into bags; empty if they are bags already."""
        return [] if isinstance(self.items, Bags) else self.items

    @cached_property
    def y(self) -> np.ndarray:
        """The encoded targets."""
        return self.task.encode_targets(self.labels)

    @cached_property
    def strata(self) -> np.ndarray:
        """The stratum of each item."""
        return self.task.get_strata(self.y)

    @cached_property
    def content_digests(self) -> np.ndarray:
        """A digest of each item, or "" for an empty or unreadable one."""
        return np.array([_compute_content_digest(item) for item in self.items])

    @cached_property
    def first_duplicates(self) -> np.ndarray:
        """For each item, the index of the first item that it is a copy of, or its own."""
        if isinstance(self.items, Bags):
            columns = [find_exact_duplicates(self.items)]
            if self.near_copies:
                columns.append(find_near_duplicates(self.items))
        else:
            columns = [np.where(self.content_digests == "", self.ids, self.content_digests)]
            if self.near_copies and self.match_clips is not None:
                columns.append(self.match_clips(self.items))
        return link_equal_values(*columns)

    @cached_property
    def ungrouped_duplicates(self) -> np.ndarray:
        """The indices of the copies that their subjects do not keep together anyway."""
        sources = self.ids if self.subjects is None else self.subjects
        return np.flatnonzero(sources != sources[self.first_duplicates])

    @cached_property
    def units(self) -> np.ndarray:
        """For each item, the index of the first item that subjects and copies link it to."""
        if self.subjects is None:
            return self.first_duplicates
        return link_equal_values(self.first_duplicates, self.subjects)

    @cached_property
    def groups(self) -> np.ndarray | None:
        """What inner validation keeps together: the subjects, merged if they share a copy."""
        if self.subjects is not None:
            return self.subjects[self.units]
        return self.units if len(set(self.units)) < len(self.units) else None

    @cached_property
    def metadata_text(self) -> pd.DataFrame:
        """The columns of `metadata`, if any, as text with "" for a missing value."""
        if self.metadata is None:
            return pd.DataFrame(index=range(len(self.items)))
        table = self.metadata.astype("string").fillna("").astype(str)
        return table.rename(columns=str).reset_index(drop=True)

    @cached_property
    def predictive_sites(self) -> list[str]:
        """The metadata columns that name a site, scanner or batch, and predict the target."""
        return find_predictive_sites(self.metadata_text, self.strata, self.units)

    @cached_property
    def split_folds(self) -> list[Fold]:
        """A fold for each of `splits`."""
        folds = [_convert_split(split, index) for index, split in enumerate(self.splits)]
        if any(np.unique(np.asarray(fold.test_sets)).size > 1 for fold in folds):
            return folds
        return [replace(fold, test_sets=None) for fold in folds]  # one test set needs no name

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the ids, contents, labels and subjects."""
        columns = (self.ids, self.content_digests, self.labels, self.subjects)
        return compute_digest([None if c is None else c.astype(str).tolist() for c in columns])

    def drop_clips(self, errors: Mapping[str, str]) -> ValidatedData:
        """Return the data without the clips that could not be read.

        Parameters
        ----------
        errors : dict of str to str
            The error message of each such clip, by id.
        """
        is_kept = ~np.isin(self.ids, list(errors))
        columns = {
            name: getattr(self, name) for name in ("labels", "subjects", "folds", "metadata")
        }
        return replace(
            self,
            items=[clip for clip in self.clips if clip.id not in errors],
            task=self.task.fit(self.labels[is_kept]),
            notes=[*self.notes, *(f"Left out: {message}" for message in errors.values())],
            left_out=tuple(errors),
            splits=[{part: mask[is_kept] for part, mask in split.items()} for split in self.splits],
            **{name: values[is_kept] for name, values in columns.items() if values is not None},
        )


def validate_data(data: Any, name: str, match_clips: ClipMatcher | None = None) -> ValidatedData:
    """Validate what a dataset loaded.

    Parameters
    ----------
    data : Data
    name : str
        The name of the dataset, for error messages.
    match_clips : callable, optional
        Finds re-encoded copies of clips. Without it only identical files are copies.

    Returns
    -------
    ValidatedData
    """
    if not isinstance(data, Data):
        raise MilbenchError(f"dataset={name}: load() must return a milbench.Data.")
    if not len(data.items):
        raise MilbenchError(f"dataset={name} is empty.")
    items: Any = data.items
    fields = dict(vars(data))
    # Clips are copied, because a clip caches the digest of a file that may have changed.
    fields["items"] = list(map(replace, items)) if isinstance(items[0], Clip) else as_bags(items)
    fields["n_expected"] = data.n_expected or len(items)
    fields["near_copies"] = data.near_copies and not data.synthetic
    try:
        fields["labels"] = np.array(data.labels)
        if fields["labels"].shape[:1] != (len(items),) or fields["labels"].ndim < 2:
            _validate_column(data.labels, "labels", len(items))  # the task validates a matrix
        for key in ("subjects", "folds"):
            if fields[key] is not None:
                fields[key] = _validate_column(fields[key], key, len(items))
        if data.metadata is not None and len(data.metadata.columns):
            _validate_column(range(len(data.metadata)), "metadata", len(items))
        else:
            fields["metadata"] = None
        fields["splits"] = _validate_splits(data)
        task = data.task or Classification(positive=data.positive)
        fields["task"] = task.fit(fields["labels"])
    except MilbenchError as error:
        error.args = (f"dataset={name}: {error}",)
        raise
    validated = ValidatedData(**fields, name=name, match_clips=match_clips)
    if repeated := [id for id, count in Counter(validated.ids.tolist()).items() if count > 1]:
        raise MilbenchError(f"dataset={name} has several items named {format_names(repeated)}.")
    return validated


def _validate_column(values: Any, name: str, n_items: int) -> np.ndarray:
    values = np.array(values)
    if values.shape != (n_items,):
        raise MilbenchError(f"There are {n_items} items but {name} of shape {values.shape}.")
    if pd.isna(values).any():
        raise MilbenchError(f"There is a missing value among its {name}.")
    return values


def _validate_splits(data: Data) -> list[SplitMasks]:
    def validate_mask(values: Any, part: str) -> np.ndarray:
        mask = _validate_column(values, f"{part} flags", len(data.items))
        if not set(mask.tolist()) <= {True, False}:
            raise MilbenchError(f"Each item must be True or False for {part}.")
        return mask.astype(bool)

    if data.test is None:
        splits = data.splits or []
        return [{part: validate_mask(split[part], part) for part in split} for split in splits]
    if data.splits:
        raise MilbenchError("Data takes test or splits, not both.")
    is_test = validate_mask(data.test, TEST)
    return [{TRAIN: ~is_test, TEST: is_test}]


def _convert_split(split: SplitMasks, index: int) -> Fold:
    parts = {part: np.flatnonzero(mask) for part, mask in split.items() if mask.any()}
    train = parts.pop(TRAIN, None)
    validation = parts.pop(VALIDATION, np.empty(0, int))
    if train is None or not parts:
        missing = "training" if train is None else "test"
        raise MilbenchError(
            f"A split needs items on both sides, but split {index} has no {missing} bags."
        )
    test = np.concatenate(list(parts.values()))
    test_sets = np.array([part for part in parts for _ in parts[part]])
    return Fold(train, test, np.setdiff1d(validation, train), index=index, test_sets=test_sets)


def _compute_content_digest(item: Clip | np.ndarray) -> str:
    if not isinstance(item, Clip):
        return hashlib.sha256(item.ravel().data).hexdigest()[:32] if len(item) else ""
    try:
        with item.open() as file:
            return item.digest if file.read(1) else ""
    except MilbenchError:  # feature extraction reports all unreadable clips together
        return ""
