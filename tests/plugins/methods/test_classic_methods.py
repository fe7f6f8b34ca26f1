"""Each method against its paper's equations, written plainly."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from milbench.errors import MilbenchError
from milbench.methods.transform import InstanceTransformer
from milbench.methods.tuning import Tuned
from milbench.plugins.datasets import Musk1
from milbench.plugins.methods import MILES, NSK, CitationKNN, MIGraph, MInD, Pooling

RNG = np.random.default_rng(0)
BAGS = [RNG.normal(size=(RNG.integers(1, 8), 4)) + (i % 3 == 0) for i in range(45)]
TRAIN = BAGS[:30]
TEST = BAGS[30:]
Y = (np.arange(30) % 3 == 0).astype(int)
MEAN_SQUARED_DISTANCE = cdist(np.vstack(TRAIN), np.vstack(TRAIN), "sqeuclidean").mean()
METHODS = [Pooling, NSK, MIGraph, MInD, CitationKNN, MILES]


def compute_pairwise(function):
    return np.array([[function(a, b) for b in TRAIN] for a in BAGS])


def assert_matches_svm(kernel, method):
    svm = SVC(C=method.C, kernel="precomputed", class_weight="balanced").fit(kernel[:30], Y)
    actual = method.fit(TRAIN, Y).decision_function(TEST)
    np.testing.assert_allclose(actual, svm.decision_function(kernel[30:]), atol=0.02)


def compute_clique_weights(bag):
    if len(bag) == 1:
        return np.ones(1)
    return 1 / (cdist(bag, bag) < 0.9999 * pdist(bag).mean()).sum(axis=1)


@pytest.mark.parametrize(
    ("method", "weights"),
    [(NSK(), lambda bag: np.ones(len(bag))), (MIGraph(), compute_clique_weights)],
)
def test_set_kernels_match_their_equations(method, weights):
    def k(a, b):
        return (
            weights(a)
            @ np.exp(-method.gamma * cdist(a, b, "sqeuclidean") / MEAN_SQUARED_DISTANCE)
            @ weights(b)
        )

    assert_matches_svm(compute_pairwise(lambda a, b: k(a, b) / (k(a, a) * k(b, b)) ** 0.5), method)


@pytest.mark.parametrize(
    ("name", "statistics"),
    [("mean", [np.mean]), ("minmax", [np.min, np.max]), ("all", [np.mean, np.min, np.max])],
)
def test_pooling_matches_its_equation(name, statistics):
    parts = [np.array([statistic(bag, axis=0) for bag in BAGS]) for statistic in statistics]
    codes = np.hstack([part / part[:30].var(axis=0).sum() ** 0.5 for part in parts])
    distances = cdist(codes, codes[:30], "sqeuclidean")
    assert_matches_svm(np.exp(-2 * distances / distances[:30].mean()), Pooling(name, gamma=2))


def test_mind_matches_its_equation():
    def compute_symmetric_distance(a, b):
        distances = cdist(a, b, "sqeuclidean")
        return (distances.min(axis=0).mean() + distances.min(axis=1).mean()) / 2

    codes = compute_pairwise(compute_symmetric_distance)
    codes = (codes - codes[:30].mean(axis=0)) / codes[:30].var(axis=0).sum() ** 0.5
    assert_matches_svm(codes @ codes[:30].T, MInD())


@pytest.mark.parametrize(
    ("name", "distance"),
    [("minimal", np.min), ("average", lambda d: np.r_[d.min(axis=0), d.min(axis=1)].mean())],
)
def test_citation_knn_matches_brute_force(name, distance):
    distances = compute_pairwise(lambda a, b: distance(cdist(a, b, "sqeuclidean")))
    scores = CitationKNN(3, name).fit(TRAIN, Y).decision_function(TEST)
    for row, score in zip(distances[30:], scores, strict=True):
        voters = list(np.argsort(row)[:3])
        voters += [j for j in range(30) if (np.delete(distances[j], j) < row[j]).sum() < 5]
        votes = np.bincount(Y[voters], minlength=2) / np.bincount(Y)
        assert score == pytest.approx((votes[1] - votes[0]) / votes.sum(), abs=2e-3)


def test_miles_scores_by_a_few_training_instances():
    method = MILES(penalty=0.2).fit(TRAIN, Y)
    assert 0 < len(method.concepts_) == method.summary_["selected_instances"] < 30
    assert cdist(method.concepts_, np.vstack(TRAIN)).min(axis=1).max() < 1e-6
    nearest = np.array([cdist(bag, method.concepts_, "sqeuclidean").min(axis=0) for bag in TEST])
    expected = (
        np.exp(-method.gamma * nearest / MEAN_SQUARED_DISTANCE) @ method.coef_ + method.intercept_
    )
    np.testing.assert_allclose(method.decision_function(TEST), expected[:, 0], atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_scores_are_invariant_to_feature_scale_and_offset(method):
    transformed = [1e4 * bag + 1e5 for bag in BAGS]
    expected = method().fit(TRAIN, Y).decision_function(TEST)
    scores = method().fit(transformed[:30], Y).decision_function(transformed[30:])
    np.testing.assert_allclose(scores, expected, atol=0.05)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("sizes", [(1, 1), (0, 3), (3, 3, 0, 3)])
def test_minimal_data_gives_finite_scores(method, sizes):
    bags = [np.full((size, 4), 0.1) for size in sizes]
    fitted = method().fit(bags, np.arange(len(bags)) % 2)
    assert np.isfinite(fitted.decision_function(bags + TEST)).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("tuned", [False, True])
def test_memory_error_suggests_an_alternative(method, tuned, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=1000))
    name, value = min(method().get_params().items())
    with pytest.raises(MilbenchError, match=r"would need about .* GB .* Use "):
        (Tuned(method(), {name: [value] * 2}) if tuned else method()).fit(TRAIN, Y)


@pytest.mark.parametrize("method", METHODS)
def test_musk1_is_near_the_published_83_to_90_percent(method, real_data):
    data = Musk1(root=str(real_data("musk1"))).load()
    pipeline = make_pipeline(InstanceTransformer(StandardScaler()), method())
    folds = StratifiedKFold(10, shuffle=True, random_state=0)
    assert 0.8 < cross_val_score(pipeline, list(data.items), data.labels, cv=folds).mean() < 0.96
