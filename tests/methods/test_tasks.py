"""Every method that ends in a head serves every task."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin, is_classifier, is_regressor
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

from milbench import (
    Bags,
    Data,
    MilbenchError,
    MultilabelClassification,
    Regression,
    SurvivalAnalysis,
    Tuned,
    benchmark,
)
from milbench.methods.method import list_supported_tasks
from milbench.numerics.gram import RIDGE_PENALTY
from milbench.persistence.run import read_run
from milbench.persistence.serialization import deserialize_estimator, serialize_estimator
from milbench.plugins import methods

RNG = np.random.default_rng(0)
CENTERS = RNG.normal(size=(120, 3))
BAGS = Bags.from_arrays([RNG.normal(center, 0.5, (8, 3)) for center in CENTERS])
AGES = 55 + 10 * CENTERS[:, 0]
OUTCOMES = np.column_stack([RNG.exponential(np.exp(-3 * CENTERS[:, 0])), RNG.random(120) < 0.7])
LABELS = np.where(RNG.random((120, 2)) < 0.15, np.nan, CENTERS[:, :2] > 0)
#: For each task, the targets and the lowest acceptable `score`.
CASES = {
    "regression": (Regression(), AGES, 0.6),
    "survival": (SurvivalAnalysis(), OUTCOMES, 0.75),
    "multilabel": (MultilabelClassification(), LABELS, 0.85),
}
for_each_task = pytest.mark.parametrize(("task", "y", "min_score"), CASES.values(), ids=CASES)


class MeanRidge(RegressorMixin, BaseEstimator):
    def __init__(self, alpha=1.0):
        self.alpha = alpha

    def fit(self, X, y):
        self.model_ = Ridge(self.alpha).fit([bag.mean(axis=0) for bag in X], y)
        return self

    def predict(self, X):
        return self.model_.predict([bag.mean(axis=0) for bag in X])


class HoldingOut(methods.Pooling):
    n_held_out_ = 7


def run_benchmark(data, method, output_directory):
    protocol = ("kfold", {"n_folds": 3, "n_repeats": 1})
    benchmark(data, method, protocol=protocol, n_jobs=1, output_dir=output_directory)
    return read_run(next(output_directory.glob("runs/*")))


@for_each_task
@pytest.mark.parametrize(
    "method",
    [
        methods.Linear(),
        methods.Pooling(),
        methods.NSK(),
        methods.MIGraph(),
        methods.MInD(),
        methods.BoW(),
        methods.Fisher(),
        methods.VLAD(),
        methods.DLMIL(n_words=10, n_rounds=20),
        methods.Auto(["linear", "nsk"]),
    ],
    ids=lambda method: type(method).__name__,
)
def test_method_learns_the_task_and_can_be_saved(method, task, y, min_score):
    method.fit(BAGS[:80], y[:80], task=task)
    assert method.score(BAGS[80:], y[80:]) > min_score
    assert not hasattr(method, "classes_")
    restored = deserialize_estimator(serialize_estimator(method, set()), set())
    np.testing.assert_array_equal(restored.predict(BAGS[80:]), method.predict(BAGS[80:]))
    if hasattr(method, "instance_scores"):
        assert method.instance_scores(BAGS[:1])[0].size == 8 * method.task_.n_outputs


@for_each_task
@pytest.mark.parametrize("validation", [None, np.arange(120) >= 80], ids=["folds", "validation"])
def test_tuning_rejects_a_kernel_that_memorizes(task, y, min_score, validation):
    tuned = Tuned(methods.Pooling(), {"gamma": [1e4, 1, 1e5]})
    tuned.fit(BAGS, y, validation=validation, task=task)
    assert tuned.best_params_ == {"gamma": 1}
    assert tuned.summary_[f"inner_{task.default_metric}"] > min_score


def test_tuning_minimizes_an_error():
    tuned = Tuned(methods.Pooling(), {"C": [1e-4, 10, 1e-3]})
    assert tuned.fit(BAGS, AGES, task=Regression(metric="mae")).best_params_ == {"C": 10}


def test_auto_uses_members_that_support_the_task_and_keeps_the_units():
    model = methods.Auto().fit(BAGS[:60], AGES[:60], task=Regression())
    expected = {"linear", "pooling", "nsk", "mind", "fisher", "dlmil"}
    assert set(model.summary_["held_out_c_index"]) == expected
    assert r2_score(AGES[60:], model.predict(BAGS[60:])) > 0.9


def test_dlmil_attributes_words_without_classes():
    model = methods.DLMIL(n_words=10, n_rounds=20).fit(BAGS, OUTCOMES, task=SurvivalAnalysis())
    details = model.instance_details(BAGS, 0)
    assert list(details) == ["word"]
    assert np.all(model.head_.coef_[details["word"][details["word"] >= 0]] > 0)


def test_linear_is_ridge_regression_of_the_standardized_means():
    means = np.array([bag.mean(axis=0) for bag in BAGS])
    standardized = (means - means.mean(axis=0)) / means.std(axis=0)
    expected = Ridge(alpha=3 * RIDGE_PENALTY / 0.1).fit(standardized, AGES).predict(standardized)
    model = methods.Linear(C=0.1).fit(BAGS, AGES, task=Regression())
    np.testing.assert_allclose(model.predict(BAGS), expected, atol=1e-3)
    instance_means = [scores.mean() for scores in model.instance_scores(BAGS)]
    np.testing.assert_allclose(instance_means, expected, atol=1e-3)


def test_tags_follow_the_task():
    method = methods.Linear().fit(BAGS, AGES > 55)
    assert is_classifier(method)
    assert is_regressor(method.fit(BAGS, AGES, task=Regression()))
    assert not hasattr(method, "classes_")


@pytest.mark.parametrize(
    "method", [methods.MISVM(), Tuned(methods.MISVM(), {"C": [1, 2]}), methods.Auto(["misvm"])]
)
def test_unsupported_task_raises(method):
    with pytest.raises(MilbenchError, match="MISVM supports classification, but not regression"):
        method.fit(BAGS, AGES, task=Regression())


def test_supported_tasks_are_listed():
    assert list_supported_tasks(methods.MISVM) == ["classification"]
    assert len(list_supported_tasks(methods.Linear)) == 4
    assert list_supported_tasks(Tuned(MeanRidge(), {})) == list_supported_tasks(MeanRidge())
    assert list_supported_tasks(MeanRidge()) == ["regression"]


def test_scikit_learn_regressor_is_benchmarked_against_the_training_mean(tmp_path):
    method = Tuned(MeanRidge(), {"alpha": [1e6, 1]})
    run = run_benchmark(Data(BAGS, AGES, task=Regression()), method, tmp_path)
    assert run.result["r2"] > 0.9
    targets = run.predictions["true"].astype(float)
    for record in run.result["folds"]:
        expected = targets[run.predictions["fold"] != record["fold"]].mean()
        assert record["reference"] == pytest.approx(expected)


def test_fold_record_counts_bags_that_the_method_holds_out(tmp_path):
    run = run_benchmark(Data(BAGS, AGES > 55), HoldingOut(), tmp_path)
    assert {(fold["n_train"], fold["n_validation"]) for fold in run.result["folds"]} == {(73, 7)}
