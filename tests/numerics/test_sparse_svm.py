import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from milbench.numerics.sparse_svm import SparseSvmProblem, solve_sparse_svm_paths


@given(st.integers(0), st.integers(2, 3), st.floats(0, 3))
def test_objective_matches_scipy(seed, n_classes, shared):
    rng = np.random.default_rng(seed)
    y = np.r_[np.arange(n_classes), rng.integers(n_classes, size=30 - n_classes)]
    features = rng.normal(size=(50, 30)) + shared * rng.normal(size=30) + 2
    features[0] += y
    penalties = [0.02, 0.3]
    # The last five samples and features are left out, so what they hold must not matter.
    padded = np.pad(features, (0, 5), constant_values=3)
    padded[-5:, :30] = 9 * y
    train = np.arange(30)
    usable = np.arange(55) < 50
    problems = [
        SparseSvmProblem(np.pad(y == label, (0, 5)), train, usable) for label in range(n_classes)
    ]
    *_, path = solve_sparse_svm_paths(padded.astype(np.float32), problems, penalties)
    positive = y == n_classes - 1
    signs = 2.0 * positive - 1
    costs = 0.5 / np.where(positive, positive.sum(), (~positive).sum())
    for penalty, (used, weights, b, scores) in zip(penalties, path, strict=True):
        w = np.zeros(50)
        w[used] = weights
        np.testing.assert_allclose(scores, w @ padded[:50] + b, atol=1e-3)
        l1_weight = penalty * np.abs(features @ (costs * signs)).max()

        def compute_objective(parts, l1_weight=l1_weight):
            """Of w's positive part, its negative part and b, with the gradient."""
            slack = np.maximum(1 - signs * ((parts[:50] - parts[50:-1]) @ features + parts[-1]), 0)
            correlations = features @ (costs * signs * slack)
            gradient = np.r_[
                l1_weight - correlations, l1_weight + correlations, -costs @ (signs * slack)
            ]
            return l1_weight * parts[:-1].sum() + costs @ slack**2 / 2, gradient

        bounds = [(0, None)] * 100 + [(None, None)]
        expected = minimize(compute_objective, np.zeros(101), jac=True, bounds=bounds).fun
        assert compute_objective(np.r_[np.maximum(w, 0), np.maximum(-w, 0), b])[0] < 1.01 * expected
        assert 0 < np.count_nonzero(w) < 40


def test_constant_features_are_not_selected():
    problem = SparseSvmProblem(np.arange(6) < 3, np.arange(6), np.ones(4, bool))
    ((solution,),) = solve_sparse_svm_paths(np.ones((4, 6), np.float32), [problem], [0.1])
    assert not len(solution.used) and not solution.intercept
