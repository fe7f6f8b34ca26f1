"""Each metric against an independent implementation, with and without each unit."""

from dataclasses import replace
from functools import partial
from itertools import permutations

import numpy as np
import pytest
from builders import create_predictions
from scipy import stats
from sklearn import metrics

from milbench.metrics import within_folds
from milbench.metrics.classification import CLASSIFICATION_METRICS
from milbench.metrics.multilabel import MULTILABEL_METRICS
from milbench.metrics.regression import REGRESSION_METRICS
from milbench.metrics.survival import SURVIVAL_METRICS, compute_c_index

N_ROWS = 36
METRICS = {
    "classification": CLASSIFICATION_METRICS,
    "multilabel": MULTILABEL_METRICS,
    "regression": REGRESSION_METRICS,
    "survival": SURVIVAL_METRICS,
}


def average_folds(compute, y, scores, folds):
    sizes = np.bincount(folds)
    values = {fold: compute(y[folds == fold], scores[folds == fold]) for fold in np.unique(folds)}
    defined = [fold for fold, value in values.items() if value is not None]
    return np.average([values[fold] for fold in defined], weights=sizes[defined])


def average_outputs(compute, rows):
    def compute_if_defined(y, scores):
        return compute(y, scores) if np.ptp(y) else None

    targets = rows.y if rows.y.ndim == 2 else np.eye(3)[rows.y]
    values = []
    for y, scores in zip(targets.T, rows.scores.T, strict=True):
        known = ~np.isnan(y)
        folds = rows.fold_indices[known]
        values.append(average_folds(compute_if_defined, y[known], scores[known], folds))
    return np.mean(values)


def enumerate_c_index(y, risks):
    outcomes = [
        (1 + np.sign(risk - other_risk)) / 2
        for (time, event, risk), (other_time, other_event, other_risk) in permutations(
            np.column_stack([y, risks]), 2
        )
        if event and (time < other_time or (time == other_time and not other_event))
    ]
    return np.mean(outcomes) if outcomes else None


def compute_spearman(y, predicted):
    if not np.ptp(y):
        return None
    return stats.spearmanr(y, predicted).statistic if np.ptp(predicted) else 0


def compute_lrap(rows):
    values = []
    for y, scores in zip(rows.y, rows.scores, strict=True):
        if {0, 1} <= set(y):
            known = ~np.isnan(y)
            values.append(np.mean([np.mean(y[known & (scores >= s)]) for s in scores[y == 1]]))
    return np.mean(values)


def compute_pairwise_auc(y, scores):
    return np.mean(1 + np.sign(scores[y == 1, None] - scores[y == 0])) / 2


REFERENCES = {
    "auc": partial(average_outputs, compute_pairwise_auc),
    "average_precision": partial(average_outputs, metrics.average_precision_score),
    "brier": lambda r: metrics.brier_score_loss(r.y, r.scores, scale_by_half=True),
    "accuracy": lambda r: metrics.accuracy_score(r.y, r.predicted),
    "balanced_accuracy": lambda r: metrics.balanced_accuracy_score(r.y, r.predicted),
    "macro_f1": lambda r: metrics.f1_score(r.y, r.predicted, average="macro"),
    "lrap": compute_lrap,
    "mae": lambda r: metrics.mean_absolute_error(r.y, r.predicted),
    "rmse": lambda r: metrics.root_mean_squared_error(r.y, r.predicted),
    "r2": lambda r: metrics.r2_score(r.y, r.predicted),
    "spearman": lambda r: average_folds(compute_spearman, r.y, r.predicted, r.fold_indices),
    "c_index": lambda r: average_folds(enumerate_c_index, r.y, r.scores, r.fold_indices),
}


def create_tied_predictions(task, seed):
    """Rows with many ties. Units span folds, as under repeats, and fold 3 has a single row."""
    rng = np.random.default_rng(seed)
    units = rng.permutation(np.arange(N_ROWS) ** 2 // 160)
    folds = np.append(rng.integers(0, 3, N_ROWS - 1), 3)
    scores = rng.integers(1, 5, (N_ROWS, 3)).astype(float)
    y = rng.integers(0, 6, N_ROWS).astype(float)
    predicted = scores[:, 0]
    if task == "classification":
        y = rng.permutation(N_ROWS) % 3
        scores /= scores.sum(axis=1, keepdims=True)
        predicted = scores.argmax(axis=1)
    elif task == "multilabel":
        y = rng.choice([0, 1, np.nan], (N_ROWS, 3), p=[0.5, 0.3, 0.2])
    else:
        scores = scores[:, :1]
    if task == "survival":
        y = np.column_stack([y, rng.random(N_ROWS) < 0.6])
    return create_predictions(y, predicted, scores, units, folds)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("task", "name"), [(t, name) for t in METRICS for name in METRICS[t]])
def test_values_and_shifts_match_the_reference(task, name, seed, monkeypatch):
    monkeypatch.setattr(within_folds, "MAX_MASK_ELEMENTS", 100)
    predictions = create_tied_predictions(task, seed)
    metric = METRICS[task][name]
    value, shifts, _ = metric.compute_jackknife(predictions)
    assert value == pytest.approx(REFERENCES[name](predictions))
    assert metric.compute(predictions) == pytest.approx(value)
    masks = np.arange(predictions.n_units)[:, None] != predictions.unit_indices
    expected = [REFERENCES[name](predictions.select_rows(mask)) for mask in masks]
    assert value + shifts == pytest.approx(expected)


@pytest.mark.parametrize("name", ["accuracy", "balanced_accuracy", "macro_f1", "auc", "brier"])
def test_a_unit_that_improves_contributes_most_to_the_gain(name):
    before = create_tied_predictions("classification", 0)
    is_improved = before.unit_indices == 0
    scores = np.where(is_improved[:, None], np.eye(3)[before.y], before.scores)
    after = replace(before, scores=scores, predicted=scores.argmax(axis=1))
    metric = CLASSIFICATION_METRICS[name]
    old, new = (metric.compute_jackknife(each).contributions for each in (before, after))
    gains = metric.sign * (new - old)
    assert gains[0] > gains[1:].max()
    assert name == "auc" or not gains[1:].any()


@pytest.mark.parametrize("n_rows", [2, 3, 16, 17, 100])
def test_c_index_matches_enumeration_and_is_never_flipped(n_rows):
    rng = np.random.default_rng(n_rows)
    time = rng.permutation(n_rows).astype(float)
    event = (rng.random(n_rows) < 0.5) | (time == 0)
    risk = rng.normal(size=n_rows)
    expected = enumerate_c_index(np.column_stack([time, event]), risk)
    assert compute_c_index(time, event, risk) == pytest.approx(expected)
    assert compute_c_index(time, event, -time) == 1
    assert compute_c_index(time, event, time) == 0
    assert compute_c_index(time, 0 * time, risk) is None
    assert compute_c_index(0 * time, 1 + 0 * time, risk) is None


def test_c_index_of_20000_uncensored_rows_is_kendalls_tau():
    time, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    expected = (1 + stats.kendalltau(time, time + noise).statistic) / 2
    assert compute_c_index(time, np.ones(20_000), -time - noise) == pytest.approx(expected)


def test_complete_labels_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    y = rng.permuted(np.tile([0.0, 0, 1, 1, 0], (30, 1)), axis=1)
    scores = rng.integers(0, 4, y.shape) + y
    predictions = create_predictions(y, y, scores)
    assert {n: m.compute(predictions) for n, m in MULTILABEL_METRICS.items()} == pytest.approx(
        {
            "auc": metrics.roc_auc_score(y, scores),
            "average_precision": metrics.average_precision_score(y, scores),
            "lrap": metrics.label_ranking_average_precision_score(y, scores),
        }
    )


def test_a_label_without_positive_rows_is_left_out():
    y = np.array([[0, 0, np.nan], [1, 0, np.nan]])
    assert MULTILABEL_METRICS["auc"].compute(create_predictions(y, y, np.nan_to_num(y))) == 1


@pytest.mark.parametrize("task", list(METRICS))
def test_rank_metrics_are_undefined_when_each_fold_has_one_row(task):
    predictions = replace(create_tied_predictions(task, 0), fold_indices=np.arange(N_ROWS))
    for name, metric in METRICS[task].items():
        is_ranked = name in ("auc", "average_precision", "spearman", "c_index")
        assert metric.is_defined(predictions) != is_ranked


def test_the_training_mean_has_no_spearman_correlation():
    y = np.random.default_rng(0).normal(size=40)
    folds = np.arange(40) // 2
    means = np.array([y[folds != fold].mean() for fold in folds])
    assert stats.spearmanr(y, means).statistic < -0.5
    predictions = create_predictions(y, means, means[:, None], folds=folds)
    assert REGRESSION_METRICS["spearman"].compute(predictions) == 0
