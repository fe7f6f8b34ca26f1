"""Cached extraction of bags from clips."""

import logging
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from milbench.bags import Bags, as_bags
from milbench.errors import MilbenchError, format_count, format_names
from milbench.features.cache import CacheEntry, FeatureCache, fill_cache
from milbench.features.feature import Extraction, Feature
from milbench.media.clip import Clip
from milbench.utils.measure import Cost
from milbench.utils.parallel import run_tasks
from milbench.utils.scratch import stack_blocks

log = logging.getLogger(__name__)

_MAX_GPU_WORKERS = 2  # one decodes while the other computes; each holds a copy of the network


class FrameTiming(NamedTuple):
    """The `times` and `cuts` of a video's `Extraction`."""

    times: np.ndarray
    cuts: np.ndarray


@dataclass
class ExtractionStats:
    """Statistics of the extraction of a set of clips.

    Attributes
    ----------
    cost : Cost
        The time of the original extraction, also for cache hits.
    n_frames : int
    cached : bool
        Whether every clip was a cache hit.
    notes : list of str
        Warnings about damaged clips and empty bags.
    timings : list of FrameTiming or None
        One per clip; None if the feature reports no frame times.
    """

    cost: Cost = field(default_factory=Cost)
    n_frames: int = 0
    cached: bool = False
    notes: list[str] = field(default_factory=list)
    timings: list[FrameTiming | None] = field(default_factory=list)


class CachedClips:
    """The cached features of a set of clips. The constructor extracts the cache misses.

    Parameters
    ----------
    clips : sequence of Clip
    feature : Feature
    cache : FeatureCache
    n_jobs : int or None
        The number of worker processes.

    Attributes
    ----------
    entries : list of CacheEntry
        One per readable clip.
    faults : dict of str to str
        The error message of each unreadable clip, by clip id.
    """

    def __init__(
        self, clips: Sequence[Clip], feature: Feature, cache: FeatureCache, n_jobs: int | None
    ) -> None:
        source, self._columns = feature.get_source_feature()
        errors = {}
        entries = []
        for clip in clips:
            try:
                entries.append(cache.get_entry(clip, source))
            except MilbenchError as error:
                errors[clip.id] = str(error)
        missing = [entry for entry in entries if not entry.path.exists()]
        if missing:
            file_count = format_count(len(missing), "file")
            log.info("Extracting %s from %s", type(source).__name__, file_count)
        batches = [(batch,) for batch in batched(missing, source.clips_per_batch, strict=False)]
        random.Random().shuffle(batches)  # concurrent jobs then rarely contend for the same lock
        if batches and source.uses_gpu:
            n_jobs = min(n_jobs or _MAX_GPU_WORKERS, _MAX_GPU_WORKERS)
        unit = "clip" if source.clips_per_batch == 1 else "group"
        for batch_errors in run_tasks(_extract_batch, batches, n_jobs, unit):
            errors |= batch_errors
        self.faults = dict(sorted(errors.items()))
        self.entries = [entry for entry in entries if entry.clip.id not in errors]
        self._were_cached = not missing

    def bags(self) -> tuple[Bags, ExtractionStats]:
        """Load the features of the readable clips, into a temporary file if they are large.

        Returns
        -------
        bags : Bags
        stats : ExtractionStats
        """
        stats = ExtractionStats(cached=self._were_cached)
        sizes = []
        points: list[Any] = []
        damaged = []
        widths = set()

        def read_blocks() -> Iterator[np.ndarray]:
            for entry in self.entries:
                extraction, cost = entry.read()
                descriptors = extraction.descriptors[:, self._columns]
                sizes.append(len(descriptors))
                stats.timings.append(_get_frame_timing(extraction))
                stats.cost += cost
                stats.n_frames += extraction.n_frames
                if extraction.n_damaged:
                    damaged.append(f"{entry.clip.id} ({extraction.n_damaged})")
                if len(descriptors):
                    points.append(extraction.points)
                    widths.add(descriptors.shape[1])
                if len(widths) > 1:
                    raise MilbenchError(
                        f"The feature returned descriptors of different lengths {sorted(widths)}."
                    )
                yield descriptors

        matrix = stack_blocks(read_blocks())
        has_positions = points and all(part is not None for part in points)
        positions = np.concatenate(points) if has_positions else None
        ids = [entry.clip.id for entry in self.entries]
        bags = as_bags(Bags(matrix, np.cumsum([0, *sizes]), ids, positions))
        if damaged:
            stats.notes.append(f"Clips used with damaged frames (count): {', '.join(damaged)}.")
        if empty := bags.ids[bags.sizes == 0].tolist():
            stats.notes.append(f"No instances, but predicted and counted: {format_names(empty)}.")
        return bags, stats


def _get_frame_timing(extraction: Extraction) -> FrameTiming | None:
    if extraction.times is None:
        return None
    cuts = np.empty(0) if extraction.cuts is None else extraction.cuts
    return FrameTiming(extraction.times.astype(float), cuts.astype(int))


def _extract_batch(entries: Sequence[CacheEntry]) -> dict[str, str]:
    """Cache `entries` and return the error message of each unreadable clip."""
    try:
        fill_cache(entries)
    except MilbenchError as error:
        if len(entries) == 1:
            return {entries[0].clip.id: str(error)}
        # One at a time, to identify the unreadable clips.
        return {id: fault for entry in entries for id, fault in _extract_batch([entry]).items()}
    return {}
