"""Speed baselines: direct implementations with NumPy, OpenCV and scikit-learn."""

from itertools import combinations, product

import cv2
import numpy as np
from scipy import ndimage
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.svm import SVC


def count_harris_points(frames: np.ndarray) -> int:
    """Count Harris3D points at stipdet's twelve scales in a grayscale clip, without descriptors."""
    clip = frames / np.float32(255)
    n_points = 0
    for _ in range(3):
        for sigma2, tau2 in product((4, 8), (2, 4)):
            gradients = np.gradient(_apply_gaussian(clip, sigma2, tau2))
            lt, ly, lx = (
                d * s**0.5 for d, s in zip(gradients, (tau2, sigma2, sigma2), strict=True)
            )
            a, b, c, d, e, f = (
                _apply_gaussian(moment, 2 * sigma2, 2 * tau2)
                for moment in (lx * lx, lx * ly, lx * lt, ly * ly, ly * lt, lt * lt)
            )
            trace = a + d + f
            determinant = a * d * f + 2 * b * c * e - a * e * e - d * c * c - f * b * b
            response = determinant - 5e-4 * trace * trace * trace
            is_peak = response == ndimage.maximum_filter(response, 3)
            n_points += np.count_nonzero(is_peak & (response > 1e-9))
        clip = np.array(list(map(cv2.pyrDown, clip)))
    return n_points


def _apply_gaussian(clip: np.ndarray, sigma2: float, tau2: float) -> np.ndarray:
    spatial_kernel, temporal_kernel = (
        cv2.getGaussianKernel(2 * int(np.ceil(3 * v**0.5)) + 1, v**0.5, cv2.CV_32F)
        for v in (sigma2, tau2)
    )
    frames = np.array(
        [cv2.sepFilter2D(frame, -1, spatial_kernel, spatial_kernel).ravel() for frame in clip]
    )
    return cv2.sepFilter2D(frames, -1, np.ones(1, np.float32), temporal_kernel).reshape(clip.shape)


class BaselineDLMIL:
    """Roy et al.'s method with libsvm and `KMeans`, at one gamma and C."""

    def __init__(self, n_words: int, n_rounds: int, seed: int = 0) -> None:
        self.n_words = n_words
        self.n_rounds = n_rounds
        self.seed = seed

    def fit(self, bags: list[np.ndarray], y: np.ndarray) -> None:
        instances = np.vstack(bags)
        labels = np.repeat(y, list(map(len, bags)))
        rng = np.random.default_rng(self.seed)
        selected = np.zeros(len(labels), bool)
        for alpha in 10 ** rng.uniform(-4, -2, self.n_rounds):
            size = max(int(alpha * len(labels)), 10 * len(set(y)))
            train, test = np.split(rng.choice(len(labels), 2 * size, replace=False), 2)
            svm = SVC(kernel="linear", C=100).fit(instances[train], labels[train])
            selected[test] |= _is_beyond_margin(svm, instances[test], labels[test])
        words = []
        for label in np.unique(y):
            candidates = instances[selected & (labels == label)]
            if len(candidates) > self.n_words:
                candidates = (
                    KMeans(self.n_words, random_state=self.seed).fit(candidates).cluster_centers_
                )
            words.append(candidates)
        self.words = np.vstack(words)
        squared_distances = self._compute_min_squared_distances(bags)
        self.gamma = 2 / np.median(squared_distances)
        self.svm = SVC(kernel="linear", C=100).fit(np.exp(-self.gamma * squared_distances), y)

    def predict(self, bags: list[np.ndarray]) -> np.ndarray:
        return self.svm.predict(np.exp(-self.gamma * self._compute_min_squared_distances(bags)))

    def _compute_min_squared_distances(self, bags: list[np.ndarray]) -> np.ndarray:
        return np.array([pairwise_distances_argmin_min(self.words, bag)[1] for bag in bags]) ** 2


def _is_beyond_margin(svm: SVC, instances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    scores = instances @ svm.coef_.T + svm.intercept_
    if len(svm.classes_) == 2:  # scikit-learn flips the sign of a single hyperplane
        scores = -scores
    mask = np.isin(labels, svm.classes_)
    for column, (first, second) in zip(scores.T, combinations(svm.classes_, 2), strict=True):
        mask &= ((labels != first) | (column > 1)) & ((labels != second) | (column < -1))
    return mask


class BaselineBoW:
    """Bag of words with `KMeans` and a chi-squared SVM."""

    def __init__(self, n_words: int) -> None:
        self.kmeans = KMeans(n_words, random_state=0)

    def fit(self, bags: list[np.ndarray], y: np.ndarray) -> None:
        self.kmeans.fit(np.vstack(bags))
        self.histograms = self._compute_histograms(bags)
        similarity = additive_chi2_kernel(self.histograms)
        self.mean = -similarity.mean()
        self.svm = SVC(kernel="precomputed", C=10).fit(np.exp(similarity / self.mean), y)

    def predict(self, bags: list[np.ndarray]) -> np.ndarray:
        similarity = additive_chi2_kernel(self._compute_histograms(bags), self.histograms)
        return self.svm.predict(np.exp(similarity / self.mean))

    def _compute_histograms(self, bags: list[np.ndarray]) -> np.ndarray:
        n = self.kmeans.n_clusters
        return np.array([np.bincount(self.kmeans.predict(b), minlength=n) / len(b) for b in bags])
