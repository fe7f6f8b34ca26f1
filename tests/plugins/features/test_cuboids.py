import numpy as np
import pytest
from scenes import as_frame, draw_moving_discs, draw_oscillating_discs
from scipy import ndimage

from milbench.bags import as_bags
from milbench.methods.transform import InstanceTransformer
from milbench.plugins.features import Cuboids
from milbench.plugins.features._scale_space import build_pyramids
from milbench.plugins.features.cuboids import create_gabor_pair


def draw_flickering_spot(period):
    """Draw a spot at (41, 25) whose brightness oscillates, with peak amplitude in frame 30."""
    t, y, x = np.mgrid[:60, :64, :80]
    spot = np.exp(-((x - 41) ** 2 + (y - 25) ** 2) / 18 - (t - 30) ** 2 / 200)
    return as_frame(128 + 100 * spot * np.cos(2 * np.pi * (t - 30) / period))


def compute_responses(frames):
    images = (halved for _, halved in build_pyramids(frames, 2))
    return np.vstack(list(Cuboids()._compute_responses(images)))


def test_the_strongest_point_is_the_flickering_spot():
    _, ((x, y, t, *scales),) = Cuboids(per_frame=0.01)._extract(draw_flickering_spot(6))
    assert [x, y, *scales] == pytest.approx([41, 25, 4, 9], abs=0.1)
    assert abs(t - 30) <= 1


def test_the_response_peaks_at_the_filter_period():
    peaks = {period: compute_responses(draw_flickering_spot(period)).max() for period in (3, 6, 18)}
    assert peaks[6] > 20 * max(peaks[3], peaks[18])


def test_the_half_resolution_response_agrees_with_the_reference_formula():
    frames = np.array(draw_oscillating_discs(n_frames=30))
    smoothed = ndimage.gaussian_filter(frames.astype(float), (0, 2, 2), mode="mirror")
    expected = sum(
        ndimage.correlate1d(smoothed, h, axis=0, mode="mirror") ** 2 for h in create_gabor_pair(3)
    )
    assert np.abs(compute_responses(frames) - expected[:, ::2, ::2]).max() < 0.05 * expected.max()


@pytest.mark.parametrize("velocity", [(0.8, 0), (0, -0.8), (-0.6, 0.6)])
def test_cuboid_gradients_recover_the_object_velocity(velocity):
    frames = draw_moving_discs([(48, 36) + np.arange(-20, 21)[:, None] * velocity])
    descriptors, points = Cuboids(threshold=1e-5)._extract(frames)
    assert np.linalg.norm(descriptors, axis=1) == pytest.approx(1, abs=1e-5)
    gradients = descriptors[np.abs(points[:, 2] - 20) < 10].reshape(-1, 3)
    assert np.linalg.lstsq(gradients[:, :2], -gradients[:, 2])[0] == pytest.approx(
        velocity, abs=0.15
    )


@pytest.mark.parametrize(("n_train", "n_dims"), [(1, 1), (30, 29), (150, 100)])
def test_pca_is_fitted_on_any_number_of_training_instances(n_train, n_dims):
    rows = np.random.default_rng(0).normal(size=(160, 120)).astype(np.float32)
    train = as_bags([rows[:n_train]])
    pca = InstanceTransformer(Cuboids().transformer()).fit(train)
    projected = pca.transform(train).stacked()
    expected = np.linalg.svd(rows[:n_train] - rows[:n_train].mean(axis=0), compute_uv=False)
    assert np.linalg.norm(projected, axis=0) == pytest.approx(expected[:n_dims], abs=0.01)
    assert pca.transform(as_bags([rows[150:], rows[:0]])).stacked().shape == (10, n_dims)
