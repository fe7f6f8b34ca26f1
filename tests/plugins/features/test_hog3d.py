import numpy as np
import pytest
from scenes import draw_moving_discs, draw_oscillating_discs
from scipy import ndimage

from milbench.plugins.features import HOG3D, STIP
from milbench.plugins.features._blocks import compute_block_gradients
from milbench.plugins.features.hog3d import FACE_NORMALS, compute_descriptors


def test_the_faces_are_those_of_a_regular_icosahedron():
    cosines = np.sort(FACE_NORMALS @ FACE_NORMALS.T)
    adjacent = 5**0.5 / 3
    expected = np.repeat([-1, -adjacent, -1 / 3, 1 / 3, adjacent, 1], [1, 3, 6, 6, 3, 1])
    np.testing.assert_allclose(cosines, np.tile(expected, (20, 1)), atol=1e-6)


def test_block_gradients_of_a_ramp_equal_its_slopes():
    t, y, x = np.mgrid[:9, :30, :40]
    ring = np.roll(2 * x - 3 * y + 5 * t, 4, axis=0).astype(np.float32)
    slots = (np.arange(9)[None] + 4) % 9
    blocks = compute_block_gradients(ring, slots, np.array([[20.3, 14.6]]), 6, 1.7, 5, 1.3)
    np.testing.assert_allclose(blocks, np.broadcast_to((2, -3, 5), (1, 5, 6, 6, 3)), atol=1e-4)


def test_blocks_agree_with_scipys_interpolation_also_past_the_edge():
    video = np.random.default_rng(0).random((7, 12, 15), np.float32)
    edges = [3 + 1.4 * np.arange(-2, 3), 9.5 + 1.7 * np.arange(-3, 4), 2.2 + 1.7 * np.arange(-3, 4)]
    corners = ndimage.map_coordinates(
        video, np.meshgrid(*edges, indexing="ij"), order=1, mode="nearest"
    )
    cubes = np.lib.stride_tricks.sliding_window_view(corners, (2, 2, 2))
    slopes = [np.diff(cubes, axis=axis).mean(axis=(3, 4, 5)) for axis in (5, 4, 3)]
    blocks = compute_block_gradients(
        video, np.arange(7)[None], np.array([[2.2, 9.5]]), 6, 1.7, 4, 1.4
    )
    np.testing.assert_allclose(blocks[0], np.stack(slopes, -1) / (1.7, 1.7, 1.4), atol=1e-5)


@pytest.mark.parametrize("face", [0, 9, 19])
def test_a_gradient_along_a_face_normal_votes_only_for_that_face(face):
    gradients = np.tile(7 * FACE_NORMALS[face], (1, 9, 12, 12, 1))
    histograms = compute_descriptors(gradients).reshape(48, 20)
    np.testing.assert_allclose(histograms, np.tile(np.eye(20)[face], (48, 1)) / 48**0.5, atol=1e-5)


def test_the_descriptor_matches_the_published_formula():
    g = np.random.default_rng(0).normal(size=(9, 12, 12, 3)).astype(np.float32)
    g[:3, :3, :3] = 9, 1, 0  # large enough to be clipped
    length = np.linalg.norm(g, axis=-1, keepdims=True)
    q = np.maximum(g / length @ FACE_NORMALS.T - 1.29107 / 3**0.5, 0)
    q *= length / np.linalg.norm(q, axis=-1, keepdims=True)
    cells = q.reshape(3, 3, 4, 3, 4, 3, 20).sum(axis=(1, 3, 5)).ravel()
    clipped = np.minimum(cells / np.linalg.norm(cells), 0.25)
    assert clipped.max() == 0.25
    np.testing.assert_allclose(
        compute_descriptors(g[None])[0], clipped / np.linalg.norm(clipped), atol=1e-4
    )


def test_the_points_are_those_of_stip():
    frames = draw_oscillating_discs(n_frames=30)
    _, points = HOG3D()._extract(frames)
    _, expected = STIP()._extract(frames)
    assert len(expected) > 0
    assert set(map(tuple, points)) == set(map(tuple, expected))


@pytest.mark.parametrize("velocity", [(1.5, 0), (0, -1.5), (-1, 1)])
def test_a_bounce_gives_opposite_motion_in_the_first_and_last_cells(velocity):
    centre = (48, 36) - np.abs(np.arange(-15, 16))[:, None] * velocity
    descriptors, points = HOG3D()._extract(draw_moving_discs([centre], radius=4))
    at_bounce = (np.hypot(*(points[:, :2] - (48, 36)).T) < 6) & (np.abs(points[:, 2] - 15) <= 1)
    before, _, after = descriptors[at_bounce].reshape(-1, 3, 16, 20).sum(axis=(0, 2))
    for votes, sign in (before, 1), (after, -1):
        # A moving edge has It = -(Ix, Iy) . velocity.
        estimate = -(votes * FACE_NORMALS[:, 2]) @ FACE_NORMALS[:, :2]
        assert sign * estimate @ velocity > 0.9 * np.linalg.norm(estimate) * np.linalg.norm(
            velocity
        )
