from itertools import product

import numpy as np
import pytest
from equal_methods import simulate_rank_rates
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from milbench.evaluation import statistics


def test_holm_on_a_worked_example():
    adjusted = statistics.adjust_holm(np.array([0.01, 0.04, 0.03, 0.005, 0.6]))
    assert adjusted == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.6])


@given(st.lists(st.integers(-4, 4), min_size=1, max_size=9))
def test_signed_ranks_match_enumeration_with_ties_and_zeros(differences):
    differing = np.array([gain for gain in differences if gain])
    ranks = stats.rankdata(np.abs(differing)) * np.sign(differing)
    sums = np.abs([np.dot(signs, ranks) for signs in product((-1, 1), repeat=len(ranks))])
    scores = np.column_stack(
        [0.3 + np.array(differences) / 70, np.full(len(differences), 0.1 + 0.2)]
    )
    adjusted, is_higher = statistics.compute_signed_rank_tests(scores)
    assert adjusted[0, 1] == adjusted[1, 0] == pytest.approx(np.mean(sums >= abs(ranks.sum())))
    assert (is_higher[0, 1], is_higher[1, 0]) == (ranks.sum() > 0, ranks.sum() < 0)


def test_signed_ranks_are_scipys_with_holms_correction():
    scores = np.random.default_rng(0).normal([0, 0.5, 1], size=(25, 3))
    pairs = np.triu_indices(3, 1)
    unadjusted = stats.wilcoxon(scores[:, pairs[0]], scores[:, pairs[1]]).pvalue
    assert statistics.compute_signed_rank_tests(scores)[0][pairs] == pytest.approx(
        statistics.adjust_holm(unadjusted)
    )


def test_the_highest_score_has_rank_one_and_ties_share():
    assert statistics.compute_mean_ranks(np.array([[0.3, 0.1 + 0.2, 0.9]])).tolist() == [
        2.5,
        2.5,
        1,
    ]


def test_equal_methods_rarely_differ_across_datasets():
    false_positives, power = simulate_rank_rates(400, n_datasets=20, n_methods=5)
    assert 0.01 < false_positives < 0.07 and power > 0.7
