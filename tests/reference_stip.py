"""A full-resolution, non-streaming reference for Harris3D and HOG, and comparison helpers."""

import cv2
import numpy as np
from scipy import ndimage


def compute_reference_stip(frames):
    """Return HOG descriptors (n, 72) and points (n, 5) with stipdet's default parameters."""
    clip = np.array(frames, np.float32) / 255
    descriptors = []
    points = []
    for scale_factor in 1, 2, 4:
        for sigma2, tau2 in (4, 2), (4, 4), (8, 2), (8, 4):
            sigmas = np.sqrt([tau2, sigma2, sigma2])
            gradients = [
                smooth_clip(clip, sigmas, order) * sigma * gain
                for order, sigma, gain in zip(np.eye(3, dtype=int), sigmas, (1, 4, 4), strict=True)
            ]
            pairs = (0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2)
            a, b, c, d, e, f = (
                smooth_clip(gradients[i] * gradients[j], sigmas * 2**0.5) for i, j in pairs
            )
            det = a * b * c + 2 * d * e * f - a * f * f - b * e * e - c * d * d
            response = det - 5e-4 * (a + b + c) ** 3
            peaks = (response == ndimage.maximum_filter(response, 3)) & (response > 1e-9)
            for t, y, x in np.argwhere(peaks[1:-1, 5:-5, 5:-5]) + np.array([1, 5, 5]):
                descriptors.append(
                    compute_hog(gradients[2], gradients[1], np.array([t, y, x]), sigmas)
                )
                points.append(
                    [x * scale_factor, y * scale_factor, t, sigma2 * scale_factor**2, tau2]
                )
        clip = np.array([cv2.pyrDown(frame) for frame in clip])
    return np.array(descriptors), np.array(points)


def smooth_clip(clip, sigmas, order=0):
    return ndimage.gaussian_filter(clip, sigmas, order, mode="mirror", truncate=3)


def compute_hog(lx, ly, centre, sigmas):
    sides = sigmas * (4, 6, 6)
    cells = []
    for ix, iy, it in np.ndindex(3, 3, 2):
        corner = centre + 0.5 + (np.array([it, iy, ix]) - (1, 1.5, 1.5)) * sides
        bounds = np.rint([corner, corner + sides]).astype(int).clip(0)
        cell = tuple(map(slice, *bounds, strict=False))
        bins = np.rint(np.arctan2(ly[cell], lx[cell]) / (np.pi / 4)).astype(int) % 4
        counts = np.bincount(bins.ravel(), np.hypot(lx[cell], ly[cell]).ravel(), 4)
        cells.append(counts / max(counts.sum(), 1e-30))
    return np.ravel(cells)


def match_points(actual, expected):
    """Return index pairs of each `expected` point and the nearest `actual` point at its scale.

    A pair is at most sigma pixels and two frames apart.
    """
    distance = np.linalg.norm(expected[:, None, :2] - actual[:, :2], axis=2)
    close = (expected[:, None, 3:] == actual[:, 3:]).all(axis=2) & (distance**2 <= expected[:, 3:4])
    close &= np.abs(expected[:, None, 2] - actual[:, 2]) <= 2
    matched = np.flatnonzero(close.any(axis=1))
    return np.where(close, distance, np.inf).argmin(axis=1)[matched], matched


def compute_median_cosine(a, b):
    a = a.reshape(len(a), -1)
    b = b.reshape(len(b), -1)
    return np.median((a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1))
