"""Finding the bags that a split file names, with or without their directories and suffixes."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from unicodedata import normalize

import numpy as np

from milbench.data.columns.subjects import list_id_prefixes
from milbench.errors import MilbenchError, OverrideRequiredError
from milbench.io.bag_directory import match_bag_ids
from milbench.io.table import Table
from milbench.io.text import normalize_value, strip_suffix


class IdIndex:
    """A lookup of bags by name or by subject.

    Parameters
    ----------
    ids, subjects
        The id and the subject of each bag.
    """

    def __init__(self, ids: Sequence[str], subjects: np.ndarray | None = None) -> None:
        self.ids = list(ids)
        self.subjects = subjects
        self._exact = {name: index for index, name in enumerate(ids)}
        self._by_stem = defaultdict(list)
        for index, name in enumerate(ids):
            for stem in _list_stems(name):
                self._by_stem[stem].append(index)

    def find_bag(self, name: str) -> int | None:
        """Return the index of the bag that `name` refers to, or None."""
        if name in self._exact:
            return self._exact[name]
        for stem in _list_stems(name):
            matches = [
                i for i in self._by_stem.get(stem, []) if _have_same_directory(name, self.ids[i])
            ]
            if len(matches) > 1:
                one, other = (self.ids[i] for i in matches[:2])
                raise MilbenchError(f"{name} may be {one} or {other}. Write it out in full.")
            if matches:
                return matches[0]
        return None

    def create_mask(self, names: Sequence[str], by_subject: bool) -> tuple[np.ndarray, list[str]]:
        """Select bags by name.

        Parameters
        ----------
        names
            Names of bags, or of subjects.
        by_subject
            Whether they are subjects.

        Returns
        -------
        mask
            True for each selected bag.
        unmatched
            The names that select nothing.
        """
        if by_subject and self.subjects is not None:
            subjects = [normalize_value(str(subject)) for subject in self.subjects]
            known = set(subjects)
            absent = [name for name in names if normalize_value(name) not in known]
            return np.isin(subjects, list(map(normalize_value, names))), absent
        matches = {name: self.find_bag(name) for name in names}
        mask = np.zeros(len(self.ids), bool)
        mask[[index for index in matches.values() if index is not None]] = True
        return mask, [name for name, index in matches.items() if index is None]


def collect_prefixes(ids: Collection[str]) -> set[str]:
    """Return the file names of these bag `ids`, and their prefixes, which may be patients."""
    return {prefix for name in ids for prefix in list_id_prefixes(_split_path(name)[-1])}


def promote_header(table: Table, ids: Collection[str]) -> Table:
    """Detect a header without conventional names in a table of text.

    Parameters
    ----------
    table
        A table that lists bags or patients.
    ids
        The bag ids.

    Returns
    -------
    Table
        The first row is its header if that has only words, none of which recurs or names a bag.
    """
    if table.names or len(table.columns) < 2:
        return table
    columns = [table.read_text(i, allow_missing=True).tolist() for i in range(len(table.columns))]
    names = [cells[0] for cells in columns]
    if not all(re.fullmatch(r"\D+", cells[0]) and cells[0] not in cells[1:] for cells in columns):
        return table
    prefixes = collect_prefixes(ids)
    if len(table.row_numbers) < 2 or prefixes.intersection(match_bag_ids(names, prefixes)):
        return table
    return replace(table.take(np.arange(1, len(table.row_numbers))), names=names)


def create_absent_error(message: str) -> OverrideRequiredError:
    """Return the error that offers `dataset.skip_absent=true` after a `message` on absent bags."""
    override = "dataset.skip_absent=true"
    return OverrideRequiredError(f"{message} To run on the rest, use {override}.", [override])


def _split_path(name: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", normalize("NFC", name)) if part != "."] or [name]


def _list_stems(name: str) -> list[str]:
    last = _split_path(name)[-1]
    return list(dict.fromkeys([last, normalize_value(strip_suffix(last))]))


def _have_same_directory(one: str, other: str) -> bool:
    """Compare the directories from the end, as far as both paths have them."""
    pairs = zip(_split_path(one)[-2::-1], _split_path(other)[-2::-1], strict=False)
    return all(a.casefold() == b.casefold() for a, b in pairs)
