"""Conventional column names. Case, spaces and punctuation are not significant."""

from milbench.io.text import normalize_name


def _add_id_suffixes(nouns: str) -> list[str]:
    suffixes = ("", "_id", "_ids", "_name", "_index", "_idx", "_number", "_no")
    return [noun + suffix for noun in nouns.split() for suffix in suffixes]


#: By `dataset.` option. Earlier names have priority.
CONVENTIONAL_NAMES = {
    "bag": [
        *_add_id_suffixes("bag milbag slide wsi molecule mol image document doc video clip"),
        *_add_id_suffixes("sample file"),
        *["bags", "id"],
    ],
    "label": [
        *["bag_label", "bag_labels", "bag_class", "slide_label", "label", "labels", "class"],
        *["target", "class_label", "class_name", "diagnosis", "outcome", "category", "y"],
    ],
    "subject": _add_id_suffixes(
        "subject patient person participant case donor speaker actor group"
    ),
    "fold": [*_add_id_suffixes("fold"), "cv_fold", "test_fold", "kfold", "split"],
    "instance_label": [
        *(f"{noun}_label" for noun in ("instance", "inst", "patch", "tile")),
        *["instance_labels", "instance_class", "witness", "is_witness"],
    ],
}
ALL_CONVENTIONAL_NAMES = [name for names in CONVENTIONAL_NAMES.values() for name in names]
_KEYS = {option: set(map(normalize_name, names)) for option, names in CONVENTIONAL_NAMES.items()}
_INDEX_NAMES = [
    *_add_id_suffixes("instance inst row patch tile conformation"),
    *["index", "idx", "level_0", "__index_level_0__", "Unnamed: 0"],
]
# "y" is also a coordinate.
_NON_FEATURE_KEYS = set(map(normalize_name, ALL_CONVENTIONAL_NAMES + _INDEX_NAMES)) - {"y"}
#: These also name treatments and classes.
_AMBIGUOUS_SUBJECT_KEYS = ("group", "groupname", "case")


def is_conventional_name(name: str, *options: str) -> bool:
    """Return True if `name` is conventional for one of `options`, such as "bag" or "label"."""
    return any(normalize_name(name) in _KEYS[option] for option in options)


def is_label_name(name: str) -> bool:
    """Return True if `name` can only mean bag labels, as class, label_2 and old_label do."""
    key = normalize_name(name).rstrip("0123456789")
    is_label = key in _KEYS["label"] or key.endswith("label") or name.lower().startswith("label_")
    return is_label and key != "y" and not is_conventional_name(name, "instance_label")


def is_subject_name(name: str) -> bool:
    """Return True if `name` can only mean subjects, unlike group and case."""
    key = normalize_name(name)
    return key in _KEYS["subject"] and key not in _AMBIGUOUS_SUBJECT_KEYS


def is_non_feature_name(name: str) -> bool:
    """Return True if `name` denotes an id, a label or a row index."""
    return normalize_name(name) in _NON_FEATURE_KEYS or is_label_name(name)
