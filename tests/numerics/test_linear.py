import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import LinearSVC

from milbench.numerics.linear import fit_one_vs_one


def fit_linear_svm(X, signs, C, tol=1e-6):
    W, b = fit_one_vs_one(X, np.where(signs > 0, 0, 1), C, tol)
    return W[:, 0], b[0]


def create_problem(n_rows, n_features, seed=0):
    rng = np.random.default_rng(seed)
    signs = np.resize([1, -1, -1], n_rows)
    return (rng.normal(size=(n_rows, n_features)) + 0.3 * signs[:, None]).astype(np.float32), signs


@given(
    n_rows=st.sampled_from([2, 15, 60, 300]),
    n_features=st.sampled_from([1, 10, 40]),
    C=st.sampled_from([1e-3, 1, 1e3]),
    seed=st.integers(0, 99),
)
def test_the_gradient_vanishes_at_the_solution(n_rows, n_features, C, seed):
    X, signs = create_problem(n_rows, n_features, seed)
    w, b = fit_linear_svm(X, signs, C, tol=0)
    multipliers = 2 * C * signs * np.maximum(1 - signs * (X @ w + b), 0)
    assert np.allclose(multipliers @ X, w, atol=1e-4)
    assert multipliers.sum() == pytest.approx(0, abs=1e-4)


def test_agrees_with_liblinear():
    X, signs = create_problem(200, 8)
    reference = LinearSVC(C=2, dual=False, intercept_scaling=1e3, tol=1e-12).fit(X, signs)
    w, b = fit_linear_svm(X, signs > 0, 2)
    assert np.allclose([*w, b], [*reference.coef_[0], *reference.intercept_], atol=1e-3)


def test_translation_changes_only_the_intercept():
    X, signs = create_problem(100, 5)
    w, b = fit_linear_svm(X, signs, 1)
    moved_w, moved_b = fit_linear_svm(X + 1000, signs, 1)
    assert np.allclose(X @ w + b, (X + 1000) @ moved_w + moved_b, atol=1e-2)


def test_singular_problem_with_extreme_c_is_separated():
    X, signs = create_problem(30, 20)
    X = np.tile(1e4 * X, (3, 2))
    signs = np.tile(signs, 3)
    w, b = fit_linear_svm(X, signs, 1e9)
    assert np.array_equal(np.sign(X @ w + b), signs)


@pytest.mark.parametrize("n_rows", [12, 400])
def test_one_vs_one_solves_each_pair_of_the_labels_present(n_rows):
    X, _ = create_problem(n_rows, 30)
    y = np.resize([7, 2, 4, 7], n_rows)
    W, b = fit_one_vs_one(X, y, C=3, tol=0)
    for column, (i, j) in enumerate([(2, 4), (2, 7), (4, 7)]):
        pair = np.isin(y, [i, j])
        w, intercept = fit_linear_svm(X[pair], y[pair] == i, C=3, tol=0)
        assert np.allclose([*W[:, column], b[column]], [*w, intercept], atol=1e-6)
