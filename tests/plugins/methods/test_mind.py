import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

from milbench.methods.tuning import Tuned
from milbench.plugins.methods import MInD

RNG = np.random.default_rng(0)
BAGS = [RNG.normal(size=(RNG.integers(1, 90), 4)) + (i % 2) / 3 for i in range(45)]
Y = np.arange(30) % 2


def test_the_directed_form_follows_its_equation():
    codes = np.array([[cdist(a, b, "sqeuclidean").min(1).mean() for b in BAGS[:30]] for a in BAGS])
    codes = (codes - codes[:30].mean(axis=0)) / codes[:30].var(axis=0).sum() ** 0.5
    reference = SVC(kernel="linear", C=10).fit(codes[:30], Y)
    actual = MInD(directed=True).fit(BAGS[:30], Y).decision_function(BAGS[30:])
    np.testing.assert_allclose(actual, reference.decision_function(codes[30:]), atol=0.02)


@pytest.mark.parametrize("directed", [False, True])
def test_the_largest_C_is_a_hard_margin(directed):
    y = np.random.default_rng(1).permutation(Y)
    scores = MInD(1e6, directed).fit(BAGS[:30], y).decision_function(BAGS[:30])
    assert ((2 * y - 1) * scores).min() > 0.98


@pytest.mark.parametrize("order", [[False, True], [True, False]])
def test_refit_after_tuning_directed_matches_a_fresh_fit(order):
    bags = [*BAGS[:30], np.empty((0, 4))]
    y = [*Y, 0]
    tuned = Tuned(MInD(), {"directed": order}).fit(bags, y)
    expected = MInD(**tuned.best_params_).fit(bags, y)
    test = [*BAGS[30:], np.empty((0, 4))]
    np.testing.assert_allclose(
        tuned.decision_function(test), expected.decision_function(test), atol=0.01
    )
