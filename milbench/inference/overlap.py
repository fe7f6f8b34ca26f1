"""Recognizing a model's training bags from 8-byte digests of their ids, subjects and contents."""

import hashlib
import zlib

import numpy as np

from milbench.bags import Bags

type Digests = dict[str, np.ndarray]


def compute_bag_digests(bags: Bags, subjects: np.ndarray | None) -> Digests:
    """Return a digest of each bag's "id", "content" and, if known, "subject".

    Parameters
    ----------
    bags : Bags
        The order of a bag's instances has no effect. An empty bag's id stands for its content.
    subjects : ndarray or None
    """
    ids = [str(name).encode() for name in bags.ids]
    contents = (_compute_row_checksums(bag) or name for bag, name in zip(bags, ids, strict=True))
    values = {"id": ids, "content": contents}
    if subjects is not None:
        values["subject"] = [str(name).encode() for name in subjects]
    return {
        key: np.frombuffer(b"".join(hashlib.sha256(x).digest()[:8] for x in items), "<u8")
        for key, items in values.items()
    }


def find_training_overlap(training: Digests, bags: Bags, subjects: np.ndarray | None) -> np.ndarray:
    """Return for each bag what it shares with training: "content", "subject", "id" or "".

    Parameters
    ----------
    training : dict
        The result of `compute_bag_digests` for the training bags.
    bags : Bags
    subjects : ndarray or None
        If one bag of a subject is recognized, so are its others.
    """
    digests = compute_bag_digests(bags, subjects)
    causes = np.full(len(bags), "", object)
    for key in ("id", "subject", "content"):
        if key in digests and key in training:
            causes[np.isin(digests[key], training[key])] = key
    if subjects is not None:
        causes[(causes == "") & np.isin(subjects, subjects[causes != ""])] = "subject"
    return causes


def _compute_row_checksums(bag: np.ndarray) -> bytes:
    rows = np.add(bag, np.float32(0), order="C", dtype=np.float32)  # -0.0 becomes 0.0
    return np.sort(np.fromiter(map(zlib.crc32, rows), "<u4")).tobytes()
