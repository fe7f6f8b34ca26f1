"""Regression, survival analysis and multi-label classification."""

from io import StringIO

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss
from sklearn.svm import SVC
from statsmodels.duration.hazard_regression import PHReg

from milbench import MilbenchError, MultilabelClassification, Regression, SurvivalAnalysis
from milbench.data.folds import assign_grouped_folds
from milbench.tasks.registry import load_task

RNG = np.random.default_rng(0)
X = RNG.normal(size=(100, 5))
VALUES = 1000 + 30 * (X[:, 0] + RNG.normal(size=100))
OUTCOMES = np.column_stack([RNG.integers(1, 12, 100), RNG.random(100) < 0.3]).astype(float)
LABELS = np.where(RNG.random((100, 3)) < 0.2, np.nan, X[:, :3] + RNG.normal(size=(100, 3)) > 0.5)
CASES = {
    "regression": (Regression(), VALUES, ["true", "predicted"]),
    "survival": (SurvivalAnalysis(), OUTCOMES, ["time", "event", "risk"]),
    "multilabel": (
        MultilabelClassification(("a", "b", "c")),
        LABELS,
        ["true_a", "true_b", "true_c", "score_a", "score_b", "score_c"],
    ),
    "one_label": (MultilabelClassification(("a",)), LABELS[:, :1], ["true_a", "score_a"]),
}


@pytest.mark.parametrize(("task", "y", "columns"), CASES.values(), ids=CASES)
def test_predictions_survive_a_round_trip_through_text(task, y, columns):
    task = load_task(task.fit(y).to_record())
    scores = X[:, : task.n_outputs]
    table = task.format_predictions(task.predict_targets(scores), scores, y)
    assert list(table) == columns
    text = pd.read_csv(StringIO(table.to_csv(index=False)), dtype=str, keep_default_na=False)
    for source in (table, text):
        parsed_y, _, parsed_scores = task.parse_predictions(source)
        np.testing.assert_array_equal(parsed_y, y, strict=True)
        np.testing.assert_array_equal(parsed_scores, scores)


@pytest.mark.parametrize(("task", "y", "columns"), CASES.values(), ids=CASES)
def test_concordance_error_matches_random_scores(task, y, columns):
    scores = np.random.default_rng(1).normal(size=(400, len(y), task.n_outputs))
    values = [task.compute_concordance(y, sample) for sample in scores]
    assert task.compute_concordance_error(y) == pytest.approx(np.std(values), rel=0.12)


@pytest.mark.parametrize(
    ("task", "labels", "message"),
    [
        (Regression(), [1, np.inf, 2], "index 1 has inf"),
        (Regression(), ["a", "b"], "numeric labels"),
        (Regression(), [2, 2], "constant target"),
        (SurvivalAnalysis(), [1, 2], r"shape \(2, 2\)"),
        (SurvivalAnalysis(), [[1, 1], [-2, 0]], "time .* index 1 has -2"),
        (SurvivalAnalysis(), [[1, 2], [2, 0]], "event .* index 0 has 2"),
        (SurvivalAnalysis(), [[1, 0], [2, 0]], "without an event"),
        (SurvivalAnalysis(), [[1, 0], [2, 1]], "none outlives an event"),
        (MultilabelClassification(), [[0, 1], [1, -1]], "index 1"),
        (MultilabelClassification(), [[0, 1], [0, np.nan]], "all constant"),
        (MultilabelClassification(("a",)), [[0, 1], [1, 0]], r"shape \(2, 1\)"),
    ],
)
def test_invalid_labels_are_rejected(task, labels, message):
    with pytest.raises(MilbenchError, match=message):
        task.fit(np.array(labels))


@pytest.mark.parametrize(
    ("task", "y", "is_counted"),
    [
        (Regression(), VALUES, np.quantile(VALUES, 0.8) < VALUES),
        (Regression(), np.maximum(VALUES, 1070), VALUES > 1070),
        (SurvivalAnalysis(), OUTCOMES, OUTCOMES[:, 1]),
        (MultilabelClassification(), LABELS, (LABELS != 1).all(axis=1)),
    ],
)
def test_folds_are_stratified(task, y, is_counted):
    folds = assign_grouped_folds(task.get_strata(y), np.arange(100), 5, np.random.default_rng(0))
    assert np.ptp(np.bincount(folds, is_counted)) <= 1


def test_ridge_head_matches_scikit_learn():
    head = Regression().create_head(0.15).fit((X + 3) @ (X + 3).T, VALUES)
    expected = Ridge(alpha=20).fit(X + 3, VALUES).predict(-X)
    np.testing.assert_allclose(head.decision_function(-X @ (X + 3).T), expected)


def test_multilabel_head_matches_a_balanced_svm_on_the_known_labels():
    y = np.column_stack([LABELS, np.zeros(100), np.full(100, np.nan)])
    scores = MultilabelClassification().create_head(0.5).fit(X @ X.T, y).decision_function(X @ X.T)
    for index, column in enumerate(LABELS.T):
        is_known = ~np.isnan(column)
        svm = SVC(C=0.5, kernel="linear", class_weight="balanced")
        expected = svm.fit(X[is_known], column[is_known]).decision_function(X)
        np.testing.assert_allclose(scores[:, index], expected, atol=0.02)
    assert np.all(scores[:, 3:] == -1)


def test_cox_loss_matches_statsmodels_with_ties():
    torch = pytest.importorskip("torch")
    losses = SurvivalAnalysis().compute_loss(torch.tensor(X[:, :1]), torch.tensor(OUTCOMES))
    model = PHReg(OUTCOMES[:, 0], X[:, :1], OUTCOMES[:, 1], ties="breslow")
    assert float(losses.sum()) == pytest.approx(-model.loglike(np.ones(1)))


def test_multilabel_loss_ignores_missing_labels():
    torch = pytest.importorskip("torch")
    outputs = torch.tensor(X[:, :3], requires_grad=True)
    loss = MultilabelClassification().compute_loss(outputs, torch.tensor(LABELS)).sum()
    loss.backward()
    is_known = ~np.isnan(LABELS)
    probabilities = 1 / (1 + np.exp(-X[:, :3][is_known]))
    expected = log_loss(LABELS[is_known], probabilities, normalize=False)
    assert 3 * loss.item() == pytest.approx(expected)
    np.testing.assert_array_equal(outputs.grad.numpy() != 0, is_known)


def test_survival_reference_is_the_median_over_subjects():
    risks = np.array([[9.0], [9], [6], [1], [2]])
    subjects = np.array(["a", "a", "a", "b", "c"])
    assert SurvivalAnalysis().compute_reference(OUTCOMES[:5], subjects, lambda: risks) == 2
