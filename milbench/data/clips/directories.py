"""Clips in a directory per class, which may be inside directories such as train and test."""

from itertools import zip_longest
from pathlib import Path

import numpy as np

from milbench.data.clips.paths import get_clip_id
from milbench.data.columns.subjects import MIN_SUBJECTS
from milbench.data.splits.files import read_splits
from milbench.data.splits.ids import IdIndex
from milbench.data.splits.parts import find_split_directories, parse_part
from milbench.errors import MilbenchError
from milbench.io.source import Source
from milbench.io.table import Table

#: The column that holds the subdirectories of the class directories.
SUBDIRECTORY_COLUMN = "folder"


def list_class_directories(root: Path, paths: list[Path]) -> list[list[str]]:
    """List the directories between `root` and each path, except that of a split.

    Parameters
    ----------
    root, paths
        The dataset's directory, and items below it.

    Returns
    -------
    list of list of str
        The names for each path. The first is its class.
    """
    relative = [path.relative_to(root) for path in paths]
    directories = [list(path.parent.parts) for path in relative]
    if parts := find_split_directories(relative):
        for names, part in zip(directories, parts, strict=True):
            names.remove(part)
    elif all(names and parse_part(names[0]) for names in directories):  # one part of a split
        return [names[1:] for names in directories]
    return directories


def find_outermost_directories(files: list[Path]) -> list[Path]:
    """Return the parents of `files`, except those that are inside another of them."""
    parents = dict.fromkeys(file.parent for file in files)
    return [path for path in parents if not any(ancestor in parents for ancestor in path.parents)]


def read_directory_tree(root: Path, paths: list[Path], splits: str | None) -> Source:
    """Create a label table from the directories of the items.

    Parameters
    ----------
    root, paths
        The dataset's directory, and the items below it.
    splits
        The split files, which give the classes if no item has a class directory.

    Returns
    -------
    Source
        The columns path and label, and SUBDIRECTORY_COLUMN if there are subdirectories.
    """
    directories = list_class_directories(root, paths)
    ids = [get_clip_id(path, root) for path in paths]
    labels = {name: names[0] for name, names in zip(ids, directories, strict=True) if names}
    note = "The directories give the classes."
    if not labels and splits is not None:
        labels = _read_split_labels(ids, splits)
        note = "The split files give the classes."
    if not labels or (any(directories) and not all(directories)):
        unlabeled = [name for name in ids if name not in labels]
        raise MilbenchError(
            f"{len(unlabeled)} item(s) in {root} have no class, such as {unlabeled[0]}. Use a "
            "directory per class, or list them with their labels in a table: dataset.path=TABLE."
        )
    columns = {"path": list(labels), "label": list(labels.values())}
    if levels := list(zip_longest(*directories, fillvalue=""))[1:]:
        level = next((names for names in levels if len(set(names)) >= MIN_SUBJECTS), levels[0])
        columns[SUBDIRECTORY_COLUMN] = list(level)
    table = Table.from_columns(root, columns)
    table.notes.append(note)
    table.missing_values = ("",)  # a class may be called null
    source = Source.from_label_table(table)
    source.class_directories = np.array(columns["label"])
    return source


def _read_split_labels(ids: list[str], splits: str) -> dict[str, str]:
    index = IdIndex(ids)
    labels: dict[int | None, str] = {}
    for split in read_splits(splits, index):
        labels |= {index.find_bag(name): label for name, label in split.labels.items()}
    return {name: labels[bag] for bag, name in enumerate(ids) if bag in labels}
