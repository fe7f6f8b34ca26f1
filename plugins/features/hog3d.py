"""Histograms of 3D gradient orientations at Harris3D points."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from math import ceil, log2

import numpy as np
from numba import njit

from ._blocks import compute_block_gradients, normalize_rows
from ._scale_space import (
    N_LEVELS,
    Detections,
    Scale,
    build_pyramids,
    compute_gradients,
    downscale_frames,
    list_scales,
    merge_detections,
)
from ._streams import fork_stream, slide_windows
from .stip import STIP

_PATCH_SIGMAS = 8
_PATCH_TAUS = 6
_N_SPATIAL_CELLS = 4
_N_TEMPORAL_CELLS = 3
_BLOCKS_PER_CELL = 3  # along each axis
_N_VALUES = 20 * _N_TEMPORAL_CELLS * _N_SPATIAL_CELLS**2
_CLIP_VALUE = 0.25

_GOLDEN_RATIO = (1 + 5**0.5) / 2
_SIGNS = list(product((1, -1), repeat=2))
#: The unit normals of an icosahedron's 20 faces, in x, y and t.
FACE_NORMALS = np.array(
    [*product((1, -1), repeat=3)]
    + [
        np.roll((0, a / _GOLDEN_RATIO, b * _GOLDEN_RATIO), shift)
        for shift in range(3)
        for a, b in _SIGNS
    ],
    np.float32,
) / np.float32(3**0.5)
_ADJACENT_FACE_COSINE = 5**0.5 / 3


@dataclass
class HOG3D(STIP):
    """Histograms of 3D gradient orientations at Harris3D points.

    Klaser, Marszalek and Schmid, "A spatio-temporal descriptor based on 3D-gradients", 2008.

    The points are those of `STIP`. A patch is 8 sigma wide and 6 tau long, in 3 x 4 x 4 cells in t,
    y and x (Wang et al., BMVC 2009), each of 3 x 3 x 3 blocks. With the rows of P pointing at the
    faces of an icosahedron, a block's mean gradient g, per pixel and frame, adds to its cell

        q |g| / |q|,   q = max(P g / |g| - c, 0),

    where c is the cosine between neighbouring faces. The 960 values are L2-normalised, clipped at
    0.25 and normalised again.

    Parameters
    ----------
    k, threshold, max_size
        As for `STIP`.
    """

    def _extract(self, frames: Iterable[np.ndarray]) -> Detections:
        scale_factor, frames = downscale_frames(self.max_size, frames)
        scales = [scale for level in range(N_LEVELS) for scale in list_scales(2 ** (level + 1))]
        branches = fork_stream(build_pyramids(frames, N_LEVELS + 1), len(scales))
        streams = list(map(self._describe_pyramids, branches, scales, strict=False))
        descriptors, points = merge_detections(streams, _N_VALUES)
        return descriptors, points * scale_factor

    def _describe_pyramids(
        self, blocks: Iterator[list[np.ndarray]], scale: Scale
    ) -> Iterator[Detections | None]:
        """Yield each block's descriptors from one pyramid level, at points detected on the next."""
        level = round(log2(scale.step)) - 1
        n_spatial = _N_SPATIAL_CELLS * _BLOCKS_PER_CELL
        n_temporal = _N_TEMPORAL_CELLS * _BLOCKS_PER_CELL
        side = _PATCH_SIGMAS * 2 * scale.sigma2**0.5 / n_spatial
        duration = _PATCH_TAUS * scale.tau2**0.5 / n_temporal
        detector_input, patch_input = fork_stream(blocks)
        derivatives = compute_gradients((images[level + 1] for images in detector_input), scale)
        patches = slide_windows(
            (images[level] for images in patch_input), ceil(n_temporal * duration / 2)
        )
        for xyt, patch in zip(self._detect(derivatives, scale), patches, strict=True):
            if len(xyt) == 0:
                yield None
                continue
            slots = patch.get_slots(xyt[:, 2])
            xy = 2 * xyt[:, :2]
            means = compute_block_gradients(
                patch.ring, slots, xy, n_spatial, side, n_temporal, duration
            )
            means[..., :2] /= 2**level
            yield compute_descriptors(means), scale.convert_to_points(xyt)


def compute_descriptors(blocks: np.ndarray) -> np.ndarray:
    """Compute HOG3D descriptors from mean block gradients.

    Parameters
    ----------
    blocks : array of shape (n, 9, 12, 12, 3)

    Returns
    -------
    array of shape (n, 960)
    """
    histograms = _compute_histograms(blocks, FACE_NORMALS.T.copy()).reshape(len(blocks), -1)
    return normalize_rows(np.minimum(normalize_rows(histograms), _CLIP_VALUE))


# No fastmath: vector and scalar loops would round differently, depending on memory alignment.
@njit(cache=True, nogil=True, error_model="numpy")
def _compute_histograms(blocks: np.ndarray, axes: np.ndarray) -> np.ndarray:
    n_faces = axes.shape[1]
    cells = np.zeros(
        (len(blocks), _N_TEMPORAL_CELLS, _N_SPATIAL_CELLS, _N_SPATIAL_CELLS, n_faces), np.float32
    )
    q = np.empty(n_faces, np.float32)
    for n, t, y, x in np.ndindex(blocks.shape[:4]):
        gx = blocks[n, t, y, x, 0]
        gy = blocks[n, t, y, x, 1]
        gt = blocks[n, t, y, x, 2]
        length = np.sqrt(gx * gx + gy * gy + gt * gt)
        threshold = np.float32(_ADJACENT_FACE_COSINE) * length
        squares = np.float32(1e-20)
        for f in range(n_faces):
            q[f] = max(
                axes[0, f] * gx + axes[1, f] * gy + axes[2, f] * gt - threshold, np.float32(0)
            )
            squares += q[f] * q[f]
        weight = length / np.sqrt(squares)
        for f in range(n_faces):
            cells[n, t // _BLOCKS_PER_CELL, y // _BLOCKS_PER_CELL, x // _BLOCKS_PER_CELL, f] += (
                weight * q[f]
            )
    return cells
