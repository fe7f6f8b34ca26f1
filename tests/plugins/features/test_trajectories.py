import numpy as np
import pytest
from scenes import as_frame, create_texture, create_translation, draw_moving_discs, shift_texture

from milbench.plugins.features import Trajectories, _tubes
from milbench.plugins.features._tracks import Tracker, _compute_motion_mask


def split_descriptors(descriptors):
    """Return steps (n, 15, 2), then HOG, HOF, MBHx and MBHy as fractions (n, t, y, x, bins)."""
    steps, *roots = np.hsplit(descriptors, [30, 126, 234, 330])
    return steps.reshape(-1, 15, 2), *((root**2).reshape(len(root), 3, 2, 2, -1) for root in roots)


def compute_mean_histogram(histograms):
    return histograms.sum(axis=(1, 2, 3)).mean(axis=0)


def describe_static_tube(frame, flow, x=32.0, y=32.0):
    """Return the histograms of a track that stays at (x, y)."""
    ring = np.empty((1, *_tubes.get_integral_shape(frame)), np.float32)
    _tubes.fill_integral_histogram(frame, flow.astype(np.float32), ring[0])
    paths = np.full((1, 16, 2), (x, y), np.float32)
    values, _ = _tubes.compute_descriptors(ring, np.zeros(15, int), paths, np.array([32.0]))
    return [part[0] for part in split_descriptors(np.hstack([np.zeros((1, 30)), values]))[1:]]


@pytest.mark.parametrize("direction", range(8))
def test_steps_and_hof_recover_the_direction_of_a_translation(direction):
    unit = np.array([np.cos(direction * np.pi / 4), np.sin(direction * np.pi / 4)])
    descriptors, _ = Trajectories()._extract(create_translation(*1.5 * unit, n_frames=17))
    steps, _, hof, _, _ = split_descriptors(descriptors)
    assert len(steps) > 50
    assert np.median(steps * 15, axis=(0, 1)) == pytest.approx(unit, abs=0.03)
    assert compute_mean_histogram(hof)[direction] > 0.9


def test_tracks_follow_a_disc_through_a_turn():
    t = np.arange(16)
    centre = np.c_[40 + 1.5 * np.minimum(t, 10), 30 + 1.5 * np.maximum(t - 10, 0)]
    descriptors, points = Trajectories()._extract(draw_moving_discs([centre], radius=12))
    distances = np.hypot(*(points[:, :2] - centre.mean(axis=0)).T)
    assert distances.max() < 12 + 15 / 2 + 10  # radius, half the path, flow window
    assert (points[:, 2] == 7.5).all()
    assert len(set(points[:, 3])) == 3  # scales whose tubes fit into 72 pixels
    steps, _, hof, _, _ = split_descriptors(descriptors[distances < 8])
    np.testing.assert_allclose(np.median(steps, axis=0) * 22.5, np.diff(centre, axis=0), atol=0.25)
    assert list(hof.sum(axis=(0, 2, 3))[:, :8].argmax(axis=1)) == [0, 0, 2]


def test_a_thin_low_contrast_bar_on_a_textured_background_is_tracked():
    y, x = np.mgrid[-50:22, -48:48]
    background = 128 + 0.45 * (shift_texture(create_texture(72, 96, sigma=1.2), 0, 0) - 128)
    frames = []
    for angle in 1.1 * np.sin(np.arange(40) / 5):
        along = x * np.sin(angle) - y * np.cos(angle)
        across = x * np.cos(angle) + y * np.sin(angle)
        alpha = np.clip(2.2 - np.abs(across), 0, 1) * np.clip(12.5 - np.abs(along - 12), 0, 1)
        frames.append(as_frame(background + alpha * (105 - background)))
    _, points = Trajectories()._extract(frames)
    assert len(points) > 30
    assert np.hypot(*(points[:, :2] - (48, 50)).T).max() < 34


def test_motion_boundaries_measure_shear_and_ignore_camera_translation():
    y, x = np.mgrid[:64, :64]
    frame = as_frame(3 * x)
    flow = np.dstack([0.1 * y, -0.1 * x])
    hog, _, mbh_x, mbh_y = describe_static_tube(frame, flow)
    for histogram, direction in (hog, 0), (mbh_x, 2), (mbh_y, 4):
        assert histogram[..., direction].sum() > 0.95
    np.testing.assert_allclose(
        describe_static_tube(frame, flow + np.array([3, -2]))[2:], [mbh_x, mbh_y], atol=1e-3
    )


def test_hof_agrees_with_a_reference_count_in_each_cell():
    flow = np.random.default_rng(0).normal(size=(32, 32, 2)) * np.linspace(0, 2, 32)[:, None]
    flow = flow.repeat(2, axis=0).repeat(2, axis=1)
    expected = np.full((2, 2, 9), 256 * _tubes._EPSILON)
    for y, x in np.ndindex(32, 32):
        u, v = flow[24 + y, 4 + x]
        angle_errors = np.abs((np.degrees(np.arctan2(v, u)) - 45 * np.arange(8) + 180) % 360 - 180)
        moving = [*np.hypot(u, v) * np.maximum(1 - angle_errors / 45, 0), 0]
        expected[y // 16, x // 16] += moving if np.hypot(u, v) > 0.4 else np.eye(9)[8]
    _, hof, _, _ = describe_static_tube(np.zeros((64, 64), np.uint8), flow, 20, 40)
    np.testing.assert_allclose(hof.sum(axis=0), expected / expected.sum(), atol=2e-5)


def test_foreground_tracks_are_preferred_under_camera_motion():
    y, x = np.mgrid[:96, :160]
    background = create_texture(96, 160)
    foreground = create_texture(96, 160, seed=1)
    frames = [
        as_frame(
            np.where(
                np.hypot(x - 80, y - 38 - t) < 14,
                shift_texture(foreground, 0, t),
                shift_texture(background, t, 0),
            )
        )
        for t in range(20)
    ]
    _, all_points = Trajectories(per_frame=1000)._extract(frames)
    _, selected_points = Trajectories(per_frame=2)._extract(frames)

    def compute_foreground_fraction(points):
        return np.mean(np.hypot(*(points[:, :2] - (80, 46)).T) < 25)

    assert len(selected_points) == 38
    assert compute_foreground_fraction(all_points) < 0.3
    assert compute_foreground_fraction(selected_points) > 0.9


def test_the_tracker_returns_exactly_the_tracks_that_stay_inside():
    frame = np.random.default_rng(0).integers(0, 256, (40, 60), np.uint8)
    flow = np.full((40, 60, 2), (2, -1), np.float32)
    tracker = Tracker((40, 60), np.array([5.0, 10]))
    for _ in range(14):
        assert len(tracker.process_frame(frame, flow)[0]) == 0
    paths, grids = tracker.process_frame(frame, flow)
    assert (np.diff(paths, axis=1) == (2, -1)).all()
    assert {(grid, *path[0]) for grid, path in zip(grids, paths, strict=True)} == {
        (grid, x, y)
        for grid, spacing in enumerate([5, 10])
        for x in np.arange(spacing / 2, 30, spacing)
        for y in np.arange(spacing / 2, 40, spacing)
        if y >= 15
    }


def test_static_erratic_and_discontinuous_tracks_are_dropped():
    t = np.arange(16.0)
    x = [t, 0.3 * t, 12 * t, 10 * (t > 7) + 0.1 * t]
    paths = np.dstack([x, np.zeros((4, 16))])
    assert _compute_motion_mask(paths).tolist() == [True, False, False, False]
