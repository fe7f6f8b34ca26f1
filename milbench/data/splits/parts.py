"""The names of the parts of a split, in cells and in the names of files and directories."""

import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path, PurePath

import numpy as np

from milbench.data.dataset import EXTERNAL, TEST, TRAIN, VALIDATION, SplitMasks
from milbench.errors import MilbenchError
from milbench.io.compression import strip_compression_suffix

UNUSED = ""

_SUFFIX = "(list|set|split|data|images|videos|clips|frames|slides|feats|features|ids|files|pt|h5)*"
_PART_PATTERNS = {
    TRAIN: rf"(train|training|trn|tr|trainval){_SUFFIX}\d*",
    VALIDATION: rf"(val|valid|validation|validate|dev|development|tune|tuning){_SUFFIX}\d*",
    TEST: rf"(test|testing|tst|te){_SUFFIX}",
    UNUSED: "unused|exclude|excluded|ignore|ignored|none",
}
_TRAIN_WORD = re.compile(r"(?i:train(val|ing)?)(?=list|set|split|[^a-z]|$)")
_TEST_WORDS = {"test", "testing", "holdout", "heldout", "external", "ext", "eval", "evaluation"}


def parse_part(text: str) -> str | None:
    """Parse the name of a part.

    Parameters
    ----------
    text
        A word such as Training or val_set.

    Returns
    -------
    str or None
        TRAIN, VALIDATION, TEST, UNUSED, the lower-case name of a further test set, or None.
    """
    words = re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())
    joined = "".join(words)
    for part, pattern in _PART_PATTERNS.items():
        if re.fullmatch(pattern, joined):
            return part
    if _TEST_WORDS & {*words, joined} and not {"train", "training", "not", "non"} & set(words):
        return text.casefold()
    return None


def group_split_files(files: Sequence[Path]) -> list[dict[Path, str]]:
    """Group the files that each list one part, by what their names share around the part's name.

    Parameters
    ----------
    files
        Files such as trainlist01.txt and testlist01.txt, or i3d-train-10crop.list.

    Returns
    -------
    list of dict
        For each split, the part of each file. Files whose names have no part are omitted.
    """
    stems = {file: strip_compression_suffix(file).stem for file in files}
    parts = {f: parse_part(re.sub(r"(fold|split)?[_-]?\d+", "", stems[f])) for f in files}
    affixes = {
        (stem[: match.start()], stem[match.end() :])
        for file, stem in stems.items()
        for match in list(_TRAIN_WORD.finditer(stem))[-1:]
        if not parts[file]
    }
    groups: dict[tuple[object, ...], dict[Path, str]] = {}
    for file, stem in stems.items():
        part = parts[file]
        key: Sequence[str] = re.findall(r"\d+", stem)
        for prefix, suffix in sorted(affixes, key=lambda pair: len("".join(pair))):
            match = re.fullmatch(f"{re.escape(prefix)}(.+){re.escape(suffix)}", stem)
            if match and parse_part(match[1]):
                part = parse_part(match[1])
                key = (prefix, suffix)
        if part:
            groups.setdefault((file.parent, file.suffix, *key), {})[file] = part
    return list(groups.values())


def is_complete_split(parts: set[str | None]) -> bool:
    """Return True if `parts` include a training set and a held-out set."""
    return TRAIN in parts and bool(parts - {TRAIN, UNUSED, None})


def create_masks(parts: Sequence[str | None]) -> SplitMasks:
    """Return the masks of the split in which item i belongs to `parts[i]`."""
    return {part: np.array(parts, object) == part for part in dict.fromkeys(parts) if part}


def normalize_split(split: SplitMasks, notes: list[str]) -> SplitMasks:
    """Put the main test set first, and test the validation bags if there are no test bags.

    Parameters
    ----------
    split
        The masks of the parts.
    notes
        Receives a note on each change.

    Returns
    -------
    SplitMasks
        The parts that are not empty.
    """
    split = {part: mask for part, mask in split.items() if mask.any()}
    if VALIDATION in split and np.array_equal(split[VALIDATION], split.get(TEST, [])):
        del split[VALIDATION]
        notes.append("The validation bags are the test bags, so they serve for testing alone.")
    if split.keys() == {TRAIN, VALIDATION}:
        split[TEST] = split.pop(VALIDATION)
        notes.append("The split has no test bags, so its validation bags are tested instead.")
    order = sorted(split, key=lambda part: (part != TEST, EXTERNAL in part, part))
    return {part: split[part] for part in order}


def find_split_directories(files: Sequence[PurePath]) -> list[str] | None:
    """Find the directory, such as train or test, that assigns each file to a part.

    Parameters
    ----------
    files
        The paths of all items.

    Returns
    -------
    list of str or None
        A name for each file, or None if the directories form no split.
    """
    levels = zip(*(file.parent.parts for file in files), strict=False)
    n_shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    paths = [file.parent.parts[n_shared:] for file in files]
    parts = {name: parse_part(name) for name in {name for path in paths for name in path}}
    directories = [next((name for name in path if parts[name] is not None), "") for path in paths]
    if not is_complete_split({parts.get(directory) for directory in directories}):
        return None
    if "" in directories:
        raise MilbenchError(
            f"{files[directories.index('')]} lies outside the directories of the split "
            f"({', '.join(sorted(set(directories) - {''}))}). Move it into one of them, rename its "
            "directory like test_2, or give the split as dataset.splits=FILE."
        )
    return directories
