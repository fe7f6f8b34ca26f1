"""The feature cache: one file per clip, feature and version of the code."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from milbench.errors import MilbenchError
from milbench.features.feature import Extraction, Feature
from milbench.media.clip import Clip
from milbench.utils.fingerprint import (
    UNCACHEABLE_PREFIX,
    compute_code_digest,
    compute_content_digest,
    compute_digest,
)
from milbench.utils.measure import Cost, measure_time
from milbench.utils.objects import describe_object
from milbench.utils.parallel import run_single_threaded
from milbench.utils.storage import load_arrays, save_arrays

FORMAT_VERSION = 2


@dataclass(frozen=True)
class CacheEntry:
    """The cache file for one clip and one feature.

    Parameters
    ----------
    path : Path
    clip : Clip
    feature : Feature
    code : str
        The digest of the feature's source code when the entry was created.
    """

    path: Path
    clip: Clip
    feature: Feature
    code: str

    def read(self) -> tuple[Extraction, Cost]:
        """Load the entry, extracting it again if its file is missing or corrupt.

        Returns
        -------
        extraction : Extraction
        cost : Cost
            The time of the original extraction.
        """
        stored = self.load()
        if stored is None:
            run_single_threaded(fill_cache, [self])
            stored = self.load()
        if stored is None:
            raise MilbenchError(f"{self.path}: the cache entry is unreadable after writing it.")
        return stored

    def load(self) -> tuple[Extraction, Cost] | None:
        """Load the entry from disk.

        Returns
        -------
        (Extraction, Cost) or None
            None if the file is missing or corrupt.
        """
        stored = load_arrays(self.path)
        if stored is None:
            return None
        metadata, arrays = stored
        cost = Cost(**metadata.pop("cost"))
        metadata |= arrays
        return Extraction(**metadata), cost

    def save(self, extraction: Extraction, cost: Cost) -> None:
        """Write the entry to disk.

        Parameters
        ----------
        extraction : Extraction
        cost : Cost
            The extraction time.
        """
        descriptors = np.asarray(extraction.descriptors, np.float32)
        if not descriptors.size:
            descriptors = descriptors.reshape(0, descriptors.shape[-1])
        if descriptors.ndim != 2:
            raise TypeError(
                f"{type(self.feature).__name__} returned descriptors of shape {descriptors.shape}, "
                "not (n, d)."
            )
        optional = {"points": extraction.points, "times": extraction.times, "cuts": extraction.cuts}
        arrays = {k: np.asarray(v, np.float32) for k, v in optional.items() if v is not None}
        metadata = {
            "n_frames": extraction.n_frames,
            "n_damaged": extraction.n_damaged,
            "cost": asdict(cost),
        }
        save_arrays(self.path, metadata, descriptors=descriptors, **arrays)


def fill_cache(entries: Sequence[CacheEntry]) -> None:
    """Extract and store the entries that are missing, under a file lock per entry.

    Parameters
    ----------
    entries : sequence of CacheEntry
        All of the same feature.
    """
    entries_by_path = {entry.path: entry for entry in entries}
    feature = entries[0].feature
    code = entries[0].code
    with ExitStack() as locks:
        for path in sorted(entries_by_path):  # a global lock order prevents deadlocks
            path.parent.mkdir(parents=True, exist_ok=True)
            locks.enter_context(FileLock(path.with_suffix(".lock")))
        missing = [entry for entry in entries_by_path.values() if entry.load() is None]
        if not missing:
            return
        is_cacheable = not code.startswith(UNCACHEABLE_PREFIX)
        if is_cacheable and _compute_feature_code_digest(feature) != code:
            raise RuntimeError(f"The code of {type(feature).__name__} was edited during this run.")
        lazy_extractions = feature.extract_many([entry.clip for entry in missing])
        with measure_time() as cost:
            extractions = list(lazy_extractions)
        mean_cost = Cost(cost.wall / len(missing), cost.cpu / len(missing), cost.gpu / len(missing))
        for entry, extraction in zip(missing, extractions, strict=True):
            entry.save(extraction, mean_cost)


class FeatureCache:
    """An on-disk cache of extractions.

    Parameters
    ----------
    directory : Path
        Entries are stored in its subdirectory `milbench-features`.
    """

    def __init__(self, directory: Path) -> None:
        # A dedicated subdirectory, so that `clear` cannot delete other files.
        self.features = directory / "milbench-features"

    def get_entry(self, clip: Clip, feature: Feature) -> CacheEntry:
        """Return the entry keyed by the clip's content and the feature's parameters and code.

        Parameters
        ----------
        clip : Clip
        feature : Feature

        Returns
        -------
        CacheEntry
        """
        content = clip.digest
        code = _compute_feature_code_digest(feature)
        if type(feature).open_input is not Feature.open_input:
            input_digest = compute_content_digest(feature.open_input(clip))
            content = compute_digest(content, clip.id, input_digest)
        read_options = [clip.size, clip.fps, clip.lenient]
        parameters = dict(describe_object(feature))
        parameters.pop("device", None)
        key = compute_digest(FORMAT_VERSION, content, read_options, parameters, code)
        return CacheEntry(self.features / key[:2] / f"{key}.npz", clip, feature, code)

    def size(self) -> tuple[int, int]:
        """Measure the cache.

        Returns
        -------
        n_entries, n_bytes : int
        """
        sizes = [file.stat().st_size for file in self.features.rglob("*.npz")]
        return len(sizes), sum(sizes)

    def clear(self) -> None:
        """Delete all entries."""
        if self.features.exists():
            shutil.rmtree(self.features)


def _compute_feature_code_digest(feature: Feature) -> str:
    feature_class: type = type(feature)  # mypy does not accept type[Feature] as Hashable
    return compute_code_digest(feature_class)
