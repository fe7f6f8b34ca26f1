import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from milbench.bags import Bags
from milbench.methods.tuner import Tuner
from milbench.numerics.pca import compute_principal_axes
from milbench.plugins.datasets import Planted
from milbench.plugins.methods import DLMIL, VLAD, BoW, Fisher
from milbench.tasks.classification import Classification

METHODS = [DLMIL, BoW, Fisher, VLAD]


def load_planted(**settings):
    data = Planted(**{"n_bags": 60, **settings}).load()
    return data.items, np.unique(data.labels, return_inverse=True)[1]


@pytest.mark.parametrize("kernel", ["chi2", "linear"])
def test_bow_agrees_with_scikit_learn(kernel):
    bags, y = load_planted(separation=3)
    model = BoW(n_words=12, kernel=kernel, C=2).fit(bags[:40], y[:40])
    h = np.array([np.bincount(cdist(b, model.words_).argmin(1), minlength=12) / 20 for b in bags])
    if kernel == "chi2":
        distances = -additive_chi2_kernel(h, h[:40])
        gram = np.exp(-distances / distances[np.triu_indices(40, 1)].mean())
    else:
        gram = h @ h[:40].T / h[:40].var(axis=0).sum()
    svm = SVC(kernel="precomputed", C=2).fit(gram[:40], y[:40])
    assert np.allclose(model.decision_function(bags), svm.decision_function(gram), atol=0.02)


def encode_large_bag(model):
    """The code of a bag that spans several blocks, and its instances after PCA."""
    model.fit(*load_planted(n_features=5))
    bag = np.random.default_rng(1).normal(0.3, 1.2, (2500, 5)).astype(np.float32)
    codes = model._compute_codes(Bags.from_arrays([bag]))
    return codes[0], ((bag - model.mean_) @ model.encoders_[0][0]).astype(float)


def power_normalize(values):
    roots = np.sign(values) * np.sqrt(np.abs(values))
    return (roots / np.linalg.norm(roots)).ravel()


def compute_log_joint(points, weights, means, sigmas):
    return np.log(weights[:, 0]) + norm.logpdf(points[:, None], means, sigmas).sum(axis=2)


def test_a_fisher_vector_is_the_scaled_gradient_of_the_log_likelihood():
    model = Fisher(n_components=3, n_dims=2)
    code, points = encode_large_bag(model)
    weights, means, sigmas = (model.encoders_[0][1][k] for k in ("weights", "means", "sigmas"))
    parameters = np.hstack([np.log(weights), means, sigmas]).astype(float)

    def compute_likelihood(p):
        proportions = np.exp(p[:, :1]) / np.exp(p[:, 0]).sum()
        return logsumexp(compute_log_joint(points, proportions, p[:, 1:3], p[:, 3:]), axis=1).sum()

    steps = 1e-5 * np.eye(15).reshape(15, 3, 5)
    gradient = [
        (compute_likelihood(parameters + s) - compute_likelihood(parameters - s)) / 2e-5
        for s in steps
    ]
    scale = np.hstack([np.ones((3, 1)), sigmas, sigmas / 2**0.5]) / np.sqrt(weights)
    assert np.allclose(code, power_normalize(np.reshape(gradient, (3, 5)) * scale), atol=1e-3)


def test_the_mixture_fits_as_well_as_scikit_learns():
    rng = np.random.default_rng(0)
    components = rng.choice(3, 3000, p=[0.5, 0.3, 0.2])
    points = rng.normal(6 * np.eye(4)[components], rng.uniform(0.3, 1.5, (3, 4))[components])
    codebook = Fisher()._fit_codebook(points.astype(np.float32), 3, rng)
    actual = logsumexp(
        compute_log_joint(points, codebook["weights"], codebook["means"], codebook["sigmas"]),
        axis=1,
    )
    reference = GaussianMixture(3, covariance_type="diag", random_state=0).fit(points)
    assert actual.mean() == pytest.approx(reference.score(points), abs=0.02)


def test_vlad_sums_the_residuals_to_the_nearest_centre():
    model = VLAD(n_components=4, n_dims=3)
    code, points = encode_large_bag(model)
    means = model.encoders_[0][1]["means"]
    nearest = cdist(points, means).argmin(axis=1)
    sums = np.array([(points[nearest == k] - means[k]).sum(axis=0) for k in range(4)])
    assert np.allclose(code, power_normalize(sums), atol=1e-3)


@pytest.mark.parametrize("shape", [(200, 12), (12, 200)])
def test_principal_axes_agree_with_scikit_learn_and_stop_at_the_rank(shape):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(shape[0], 6)) @ rng.normal(size=(6, shape[1]))
    axes, explained_variance = compute_principal_axes(
        (points - points.mean(axis=0)).astype(np.float32)
    )
    reference = PCA(6).fit(points)
    assert np.allclose(np.abs(reference.components_ @ axes), np.eye(6), atol=1e-3)
    assert np.allclose(explained_variance, reference.explained_variance_ratio_.cumsum(), atol=1e-4)


def test_selected_kernel_and_C_match_libsvm_grid_search():
    bags, y = load_planted(n_bags=120)
    rng = np.random.default_rng(0)
    tuner = Tuner(Classification().fit(y), bags, y, None, None, 0)
    codes = [(k * y[:, None] + rng.normal(size=(120, 3))) / 30 for k in (0, 2, 0.5)]
    best, C = tuner.select_kernel(codes, lambda c: [c @ c.T] * 5, None)
    reference = GridSearchCV(SVC(kernel="linear"), {"C": [10, 100, 1]}, cv=tuner.folds)
    accuracies = reference.fit(codes[1], y).cv_results_["mean_test_score"]
    assert best is codes[1] and accuracies[[10, 100, 1].index(C)] == pytest.approx(accuracies.max())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("bags", "separable"),
    [
        ([[[0.0]], [[1.0]]], True),
        ([[], [[1.0, 2.0], [3.0, 1.0]]] * 3, False),
        ([[[2.0, 2.0]] * 3] * 6, False),
        ([[[0.0] * 500], [[1e6] * 500]] * 4, True),
        ([[[1e-8, 0.0]], [[0.0, 1e-8]]] * 4, True),
    ],
    ids=["two instances", "an empty class", "all equal", "wide and huge", "minute"],
)
def test_degenerate_training_sets_give_finite_scores(method, bags, separable):
    y = np.arange(len(bags)) % 2
    model = method().fit(bags, y)
    assert np.isfinite(model.decision_function(bags)).all()
    assert not separable or np.array_equal(model.predict(bags), y)
