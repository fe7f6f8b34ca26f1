"""Small greyscale versions of a video or image, which re-encoding barely changes."""

from dataclasses import replace
from itertools import islice
from os import PathLike

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates

from milbench.features.feature import Extraction, Feature
from milbench.media.clip import Clip, as_clip, is_image

FRAME_SIZE = 16
FPS = 25
MAX_FRAMES = 120 * FPS
#: A video in which no thumbnail pixel changes by more grey levels is treated as an image.
MAX_STILL_RANGE = 3
N_RINGS = 16
N_ANGLES = 128
IMAGE_SIZE = 128


class Thumbnail(Feature):
    """A video's frames, `FRAME_SIZE` pixels square; or an image's rings, without `times`."""

    def extract(self, clip: Clip | str | PathLike[str]) -> Extraction:
        """Compute the thumbnails of `clip`. See `Feature.extract`."""
        from PIL import Image  # lazy imports: cache hits do not need the decoders

        from milbench.media.image import read_image
        from milbench.media.video import Video

        clip = replace(as_clip(clip), size=4 * FRAME_SIZE, fps=FPS)
        if is_image(clip.path):
            image = Image.fromarray(read_image(clip)).convert("F")
        else:
            frames = (Image.fromarray(f).convert("F") for f in islice(Video(clip), MAX_FRAMES))
            image = next(frames)
            size = FRAME_SIZE, FRAME_SIZE
            rows = np.array([image.resize(size), *(frame.resize(size) for frame in frames)])
            if np.ptp(rows, axis=0).max() > MAX_STILL_RANGE:
                return Extraction(rows.reshape(len(rows), -1), times=np.arange(len(rows) + 1) / FPS)
        pixels = np.asarray(image.resize((IMAGE_SIZE, IMAGE_SIZE)))
        return Extraction(
            _sample_rings(pixels, image.width / image.height).reshape(-1, FRAME_SIZE**2)
        )


def _sample_rings(pixels: np.ndarray, aspect_ratio: float) -> np.ndarray:
    """Sample concentric rings, on which a rotation is a shift, in up to three views.

    The views are invariant to stretching, to rotation within the canvas, and to rotation on a
    canvas that is enlarged to fit.
    """
    circle = np.array([aspect_ratio, 1 / aspect_ratio]) ** 0.5
    views = [np.ones(2)]
    if aspect_ratio != 1:
        views.append(circle)
    corners = pixels[[0, 0, -1, -1], [0, -1, 0, -1]]
    contrast = np.abs(pixels - corners.mean())
    if np.ptp(corners) < 8 and (contrast > 12).any():
        # The convex hull of the content, eroded by the blur of its edge.
        content = contrast > 12
        inside = (
            np.maximum.accumulate(content, 1) & np.maximum.accumulate(content[:, ::-1], 1)[:, ::-1]
        )
        views.append(circle * np.sqrt(inside.mean()))
    radii = 0.4 * IMAGE_SIZE * np.sqrt((np.arange(N_RINGS) + 0.5) / N_RINGS)  # of equal areas
    angles = np.linspace(0, 2 * np.pi, N_ANGLES, endpoint=False)
    offsets = np.array([np.sin(angles), np.cos(angles)])[:, None] * radii[:, None]
    rings = []
    for scale in views:
        coordinates = (IMAGE_SIZE - 1) / 2 + scale[:, None, None] * offsets
        blurred = gaussian_filter(pixels, 1.5 * scale)
        rings.append(map_coordinates(blurred, coordinates, order=1, mode="nearest"))
    return np.array(rings)
