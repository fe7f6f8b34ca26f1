"""Properties that the video features have in common."""

import tracemalloc
from itertools import cycle, islice

import cv2
import numpy as np
import pytest
from scenes import create_translation, draw_oscillating_discs

from milbench.plugins.features import HOG3D, STIP, Cuboids, Trajectories
from milbench.plugins.features._budget import select_strongest

N_VALUES = {Trajectories: 426, HOG3D: 960, Cuboids: 972}
for_each_feature = pytest.mark.parametrize("cls", N_VALUES)


@pytest.fixture(scope="module")
def discs():
    return draw_oscillating_discs(n_frames=40)


@for_each_feature
@pytest.mark.parametrize(
    "frames",
    [
        [],
        create_translation(1, 0, n_frames=1),
        create_translation(0, 0),
        [np.zeros((40, 40), np.uint8)] * 20,
        create_translation(1, 1, height=4, width=4),
        create_translation(1, 0, height=1, width=40),
    ],
    ids=["no frame", "one frame", "still", "black", "tiny", "one row"],
)
def test_a_clip_without_events_is_read_whole_and_gives_an_empty_result(cls, frames):
    stream = iter(frames)
    descriptors, points = cls()._extract(stream)
    assert (descriptors.shape, points.shape) == ((0, N_VALUES[cls]), (0, 5))
    assert next(stream, None) is None


@for_each_feature
@pytest.mark.parametrize("shape", [(32, 32), (33, 301), (301, 35), (12, 200)])
def test_noise_of_any_shape_gives_finite_values_inside_the_clip(cls, shape):
    frames = np.random.default_rng(0).integers(0, 256, (20, *shape), np.uint8)
    descriptors, points = cls()._extract(frames)
    assert descriptors.dtype == np.float32
    assert np.isfinite(descriptors).all()
    assert ((points[:, :3] >= -0.5) & (points[:, :3] < (*shape[::-1], 20))).all()


@for_each_feature
def test_large_frames_are_halved_identically_for_any_thread_count(cls, discs):
    large = [cv2.pyrUp(frame) for frame in discs]
    n_threads = cv2.getNumThreads()
    cv2.setNumThreads(4)
    descriptors, points = cls(max_size=143)._extract(large)
    cv2.setNumThreads(1)
    expected = cls()._extract(map(cv2.pyrDown, large))
    cv2.setNumThreads(n_threads)
    assert len(points) > 30
    np.testing.assert_array_equal(descriptors, expected[0])
    np.testing.assert_array_equal(points, expected[1] * (2, 2, 1, 4, 1))


@pytest.mark.parametrize(
    "feature",
    [
        Trajectories(per_frame=0.01),
        STIP(threshold=1e3),
        HOG3D(threshold=1e3),
        Cuboids(per_frame=0.01),
    ],
    ids=lambda feature: type(feature).__name__,
)
def test_memory_does_not_grow_with_the_clip_length(feature, discs):
    frames = [frame[20:52, 30:70].copy() for frame in discs]
    period = 200  # frames
    peaks = []

    def generate_frames():
        for _ in range(4):
            tracemalloc.reset_peak()
            yield from map(np.copy, islice(cycle(frames), period))
            peaks.append(tracemalloc.get_traced_memory()[1])

    feature._extract(frames)  # loads the compiled code
    tracemalloc.start()
    try:
        feature._extract(generate_frames())
    finally:
        tracemalloc.stop()
    # A leak grows in every period. The median ignores a single resize of an interpreter table.
    assert np.median(np.diff(peaks)) < 0.25 * period * frames[0].nbytes


def test_the_strongest_candidates_of_each_segment_are_selected_in_order():
    strengths = np.random.default_rng(0).permutation(260.0 * np.arange(260)).reshape(130, 2)
    frames = [(row[:, None], np.full((2, 5), t), row) for t, row in enumerate(strengths)]
    selected, points = select_strongest([*frames, None, None], 0.5, 1)
    expected = [*np.sort(strengths[:100], None)[-50:], *np.sort(strengths[100:], None)[-16:]]
    assert sorted(selected.ravel()) == sorted(expected)
    assert (np.diff(points[:, 2]) >= 0).all()
