import numpy as np
import pytest
from scipy.optimize import minimize
from statsmodels.duration.hazard_regression import PHReg

from milbench.numerics.cox import BASE_PENALTY, GramCox


def generate_cohort(seed, n_bags=80, n_features=4):
    """Return features, and censored times of which many are tied."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_bags, n_features))
    time = np.floor(rng.exponential(5 * np.exp(-X[:, 0])))
    return X, np.column_stack([time, rng.random(n_bags) < 0.6])


def compute_brute_force_loss(risk, y):
    time, event = y.T
    return sum(np.log(np.exp(risk[time >= time[i]]).sum()) - risk[i] for i in np.flatnonzero(event))


@pytest.mark.parametrize("seed", range(3))
def test_weak_penalty_matches_statsmodels(seed):
    X, y = generate_cohort(seed)
    expected = PHReg(y[:, 0] + 1, X, y[:, 1], ties="breslow").fit().params
    head = GramCox(1e4).fit(X @ X.T, y)
    risk = head.decision_function(X @ X.T)
    np.testing.assert_allclose(risk, (X - X.mean(axis=0)) @ expected, atol=0.01)


@pytest.mark.parametrize("n_features", [4, 50])
def test_path_minimizes_the_penalized_brute_force_loss(n_features):
    X, y = generate_cohort(0, 30, n_features)
    X /= np.sqrt(n_features)
    Cs = [10, 0.1, 300]
    coefs, _ = GramCox().solve_path(X @ X.T, y, Cs)
    for C, coef in zip(Cs, coefs, strict=True):
        penalty = BASE_PENALTY / C

        def compute_objective(weights, penalty=penalty):
            return compute_brute_force_loss(X @ weights, y) + penalty * weights @ weights / 2

        expected = minimize(compute_objective, np.zeros(n_features)).x
        np.testing.assert_allclose(X.T @ coef, expected, atol=5e-3 * np.abs(expected).max())


def test_separable_times_give_finite_ordered_risks():
    x = np.linspace(-1, 1, 40)
    y = np.column_stack([np.arange(40), np.ones(40)])
    risk = GramCox(1e6).fit(np.outer(x, x), y).decision_function(np.outer(x, x))
    assert np.all(np.diff(risk) < 0)


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_constant_kernel_gives_zero_risk(value):
    gram = np.full((80, 80), value)
    risk = GramCox(10).fit(gram, generate_cohort(0)[1]).decision_function(gram)
    np.testing.assert_allclose(risk, 0, atol=1e-6)
