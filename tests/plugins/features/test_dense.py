"""The dense grid, and the HOG/HOF descriptor on clips with known motion."""

import numpy as np
import pytest
from scenes import as_frame, create_translation, draw_oscillating_discs

from milbench.plugins.features import Dense


def extract_finest_level(frames):
    """Return HOG and HOF of the first pyramid level, with axes patch, ix, iy, it and bin."""
    descriptors, points = Dense()._extract(frames)
    halves = np.hsplit(descriptors[points[:, 3] <= 8], [72])
    return [half.reshape(len(half), 3, 3, 2, -1) for half in halves]


@pytest.mark.parametrize("speed", [0.5, 1, 3])
@pytest.mark.parametrize(("u", "v", "expected"), [(1, 1, 1), (-1, 1, 2), (-1, -1, 3), (1, -1, 4)])
def test_hof_gives_the_direction_of_a_translation(u, v, expected, speed):
    _, hof = extract_finest_level(create_translation(u * speed, v * speed))
    assert hof[..., expected].mean() > 0.9


@pytest.mark.parametrize(("speed", "expected"), [(0, 1), (0.3, 1), (0.55, 0)])
def test_hof_counts_slow_motion_as_still(speed, expected):
    _, hof = extract_finest_level(create_translation(speed, 0))
    assert hof[..., 0].mean() == pytest.approx(expected, abs=0.1)


def test_noise_on_a_uniform_background_is_not_counted_as_motion():
    _, hof = extract_finest_level(as_frame(np.random.default_rng(0).normal(128, 3, (24, 80, 96))))
    assert hof[..., 0].mean() > 0.99


def test_hof_cells_are_ordered_by_x_then_y_then_t():
    frames = np.array(create_translation(0, 0, 25, 36, 36))
    frames[12:, 24:, :12] = np.array(create_translation(1, 1, 13, 36, 36))[:, 24:, :12]
    descriptors, points = Dense()._extract(frames)
    (patch,) = descriptors[(points[:, 2] == 12) & (points[:, 4] == 4)]
    moving_cells = np.flatnonzero(patch[72:].reshape(18, 5)[:, 1] > 0.4)
    assert moving_cells.tolist() == [np.ravel_multi_index((0, 2, 1), (3, 3, 2))]  # ix, iy, it


@pytest.mark.parametrize("expected", range(4))
def test_hog_gives_the_orientation_of_stripes(expected):
    y, x = np.mgrid[:80, :96]
    angle = expected * np.pi / 4
    hog, _ = extract_finest_level(
        [as_frame(128 + 90 * np.sin((x * np.cos(angle) + y * np.sin(angle)) / 4))] * 12
    )
    assert hog[..., expected].mean() > 0.95


def test_patches_overlap_by_half_inside_the_frame():
    _, points = Dense()._extract(draw_oscillating_discs(n_frames=30))
    x, y, t = (np.unique(column) for column in points[(points[:, 3:] == (4, 4)).all(axis=1), :3].T)
    assert (x.tolist(), y.tolist()) == ([20, 38, 56, 74], [17, 35, 53])
    assert t.tolist() == [4, 12, 20, 28]
    assert {*points[:, 3]} == {4, 8, 16}  # the larger patches do not fit in 72 rows


def test_a_descriptor_does_not_depend_on_neighbouring_patches():
    class FirstOnly(Dense):
        def _detect(self, gradients, scale):
            return (xyt[:1] for xyt in super()._detect(gradients, scale))

    frames = draw_oscillating_discs(n_frames=30)
    descriptors, points = Dense()._extract(frames)
    isolated_descriptors, isolated_points = FirstOnly()._extract(frames)
    indices = [points.tolist().index(point) for point in isolated_points.tolist()]
    assert 0 < len(indices) < len(points)
    np.testing.assert_allclose(isolated_descriptors, descriptors[indices], atol=1e-6)


def test_less_overlap_gives_fewer_patches():
    _, points = Dense(overlap=0)._extract(create_translation(1, 0, 32, 72, 108))
    assert (points[:, 3:] == (4, 4)).all(axis=1).sum() == 3 * 2 * 2


@pytest.mark.parametrize(
    "frames", [create_translation(1, 0, 1), create_translation(1, 0, 20, 30, 30)]
)
def test_a_clip_smaller_than_a_patch_gives_an_empty_result(frames):
    assert Dense()._extract(frames)[0].shape == (0, 162)
