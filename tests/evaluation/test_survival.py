from dataclasses import replace

import numpy as np
import pytest
from builders import create_predictions
from scipy import stats
from statsmodels.duration.survfunc import SurvfuncRight, survdiff
from study_designs import TARGET_DESIGNS

from milbench.evaluation.survival import KaplanMeier, assign_risk_groups, compute_log_rank_p_value


@pytest.mark.parametrize("seed", range(5))
def test_curves_and_log_rank_test_agree_with_statsmodels_and_scipy(seed):
    rng = np.random.default_rng(seed)
    is_high_risk = rng.random(60) < 0.4
    time = rng.integers(0, 15, 60) + 3.0 * ~is_high_risk
    event = rng.random(60) < 0.6
    y = np.column_stack([time, event])
    curve = KaplanMeier.from_targets(y)
    expected = SurvfuncRight(time, event)
    assert curve.evaluate(expected.surv_times) == pytest.approx(expected.surv_prob)
    assert curve.count_at_risk(expected.surv_times) == pytest.approx(expected.n_risk)
    assert curve.censored_times.tolist() == time[~event].tolist()
    p_value = compute_log_rank_p_value(y, is_high_risk)
    assert p_value == pytest.approx(survdiff(time, event, is_high_risk)[1])
    groups = [
        stats.CensoredData.right_censored(time[mask], ~event[mask])
        for mask in (is_high_risk, ~is_high_risk)
    ]
    assert p_value == pytest.approx(stats.logrank(*groups).pvalue)


def test_cross_validated_risk_groups_rarely_differ_on_noise_only_with_the_correction():
    rng = np.random.default_rng(0)
    design = TARGET_DESIGNS["Survival, noise"]
    p_values = []
    for _ in range(400):
        targets = design.draw_targets(rng, len(design.unit))
        folds = design.split_units(replace(design, y=targets.strata), rng)
        x = stats.zscore(rng.normal(size=(len(design.unit), 5)))
        risks = (folds.train * stats.zscore(targets.response[:, 0])) @ x @ x.T
        medians = np.median(risks[folds.train].reshape(len(risks), -1), axis=1, keepdims=True)
        is_high_risk = ((risks > medians) & folds.test).sum(axis=0) >= 2
        p_values.append(
            [compute_log_rank_p_value(targets.y, is_high_risk, c) for c in (False, True)]
        )
    uncorrected, corrected = np.mean(np.array(p_values) <= 0.05, axis=0)
    assert corrected < 0.06 < uncorrected


def test_an_empty_group_has_a_constant_curve_and_no_test():
    y = np.array([[1.0, 1], [2, 0], [3, 1]])
    curve = KaplanMeier.from_targets(y[:0])
    assert curve.evaluate(np.array([0, 9])).tolist() == [1, 1]
    assert curve.count_at_risk(np.array([0, 9])).tolist() == [0, 0]
    assert compute_log_rank_p_value(y, np.zeros(3, bool)) is None
    assert compute_log_rank_p_value(y, np.ones(3, bool)) is None
    assert compute_log_rank_p_value(y * [1, 0], np.arange(3) == 0) is None


def test_risk_groups_use_the_reference_of_each_fold_and_count_a_bag_once():
    y = np.tile([[1.0, 1], [2, 0]], (3, 1))
    risks = np.array([1, 1, 11, 9, 19, 19.0])
    predictions = replace(
        create_predictions(y, risks, risks[:, None]),
        bag_indices=np.arange(6) % 2,
        references=np.repeat([0, 10, 20], 2),
    )
    targets, is_high_risk = assign_risk_groups(predictions)
    assert targets.tolist() == y[:2].tolist()
    assert is_high_risk.tolist() == [True, False]
