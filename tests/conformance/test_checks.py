from importlib.resources import files
from pkgutil import resolve_name
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.svm import SVC, SVR

from milbench.config.run_config import NOT_PARAMETERS
from milbench.conformance.checks import check_method
from milbench.methods.tuning import Tuned

CONFIGS = {
    path.name.removesuffix(".yaml"): yaml.safe_load(path.read_text(encoding="utf-8"))
    for path in (files("milbench.conf") / "method").iterdir()
    if path.name.endswith(".yaml")
}
REQUIRED_PACKAGES = {
    name: "torch" for name, config in CONFIGS.items() if "PyTorch" in config["description"]
}
REQUIRED_PACKAGES |= {"misvm_package": "misvm", "torchmil": "torchmil"}
FAST_PARAMETERS = {"torchmil": {"n_epochs": 6, "learning_rate": 5e-3}, "transmil": {"n_epochs": 12}}


# The checks plant concepts among instances, which method=covariates does not read.
@pytest.mark.parametrize("option", sorted(set(CONFIGS) - {"covariates"}))
def test_every_method_conforms(option):
    if option in REQUIRED_PACKAGES:
        pytest.importorskip(REQUIRED_PACKAGES[option])
    config = CONFIGS[option]
    parameters = {k: v for k, v in config.items() if k not in ("_target_", "grid", *NOT_PARAMETERS)}
    method = resolve_name(config["_target_"])(**parameters | FAST_PARAMETERS.get(option, {}))
    results = check_method(Tuned(method, config["grid"]) if config.get("grid") else method)
    assert [f"{result.name}: {result.advice}" for result in results if not result.passed] == []
    assert "gives finite scores that agree with predict" in [result.name for result in results]


class Plain(ClassifierMixin, BaseEstimator):
    """A conforming method without a milbench base class. Each subclass below has one fault."""

    def __init__(self, class_weight="balanced"):
        self.class_weight = class_weight

    def embed(self, X):
        return np.array([bag.max(axis=0, initial=-3) for bag in X])

    def fit(self, X, y):
        self.head_ = SVC(class_weight=self.class_weight).fit(self.embed(X), y)
        self.classes_ = self.head_.classes_
        return self

    def predict(self, X):
        return self.head_.predict(self.embed(X))


class Scoring(Plain):
    def decision_function(self, X):
        return self.head_.decision_function(self.embed(X))


class RenamesParameter(Plain):
    def __init__(self, weights="balanced"):
        self.class_weight = weights


class ComputesInInit(Plain):
    def __init__(self, class_weight="balanced"):
        self.class_weight = class_weight
        self.weighted = bool(class_weight)


class PredictsIndices(Plain):
    def fit(self, X, y):
        return super().fit(X, np.unique(y, return_inverse=True)[1])


class TrainsOnShiftedLabels(Plain):
    def fit(self, X, y):
        return super().fit(X, np.roll(y, 1))


class Binary(Plain):
    def fit(self, X, y):
        return super().fit(X, np.where(y == min(y), min(y), max(y)))


class FlipsScores(Scoring):
    def decision_function(self, X):
        return -super().decision_function(X)


class RanksBackwards(Plain):
    def instance_scores(self, X):
        return [-bag[:, 2] for bag in X]


class Unseeded(Scoring):
    def fit(self, X, y):
        return super().fit([bag + np.random.default_rng().normal(0, 1e-3) for bag in X], y)


class ModifiesInput(Plain):
    def fit(self, X, y):
        X[0][0] = 0
        return super().fit(X, y)


class ReadsOtherBags(Scoring):
    def embed(self, X):
        return super().embed(X) + 0 * getattr(X, "matrix", X[0]).sum()


class CentersTestSet(Scoring):
    def embed(self, X):
        return super().embed(X) - super().embed(X).mean(axis=0)


class SkipsFirstInstance(Scoring):
    def embed(self, X):
        return super().embed([bag[1:] for bag in X])


class FailsOnEmptyBags(Plain):
    def embed(self, X):
        return np.array([bag.max(axis=0) for bag in X])


class ReadsInstanceLabels(Plain):
    def predict(self, X):
        if getattr(X, "instance_labels", None) is None:
            return super().predict(X)
        return X.instance_labels[X.starts]


class KeepsAFunction(Plain):
    def fit(self, X, y):
        self.pool_ = lambda bag: bag
        return super().fit(X, y)


class KeepsAForeignObject(Plain):
    def fit(self, X, y):
        self.state_ = SimpleNamespace()
        return super().fit(X, y)


@pytest.mark.parametrize(
    "method", [Plain(), Scoring(), Tuned(Plain(), {"class_weight": ["balanced"]})]
)
def test_conforming_estimator_passes_and_stays_unfitted(method):
    assert [result for result in check_method(method) if not result.passed] == []
    assert not hasattr(method, "classes_")


@pytest.mark.parametrize(
    ("method", "name"),
    [
        (object(), "can be cloned"),
        (RenamesParameter(), "can be cloned"),
        (ComputesInInit(), "__init__ only stores"),
        (PredictsIndices(), "string labels"),
        (TrainsOnShiftedLabels(), "planted concept"),
        (Binary(), "three classes"),
        (FlipsScores(), "agree with predict"),
        (RanksBackwards(), "planted instances"),
        (Unseeded(), "same seed"),
        (ModifiesInput(), "unchanged"),
        (ReadsOtherBags(), "its own bags"),
        (CentersTestSet(), "other test bags"),
        (SkipsFirstInstance(), "order of instances"),
        (FailsOnEmptyBags(), "empty bags"),
        (ReadsInstanceLabels(), "shuffled labels"),
        (Plain(class_weight=None), "rare class"),
        (KeepsAFunction(), "pickled"),
        (KeepsAForeignObject(), "saved as a model"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_fault_fails_its_check_with_advice(method, name):
    (result,) = [result for result in check_method(method) if name in result.name]
    assert not result.passed
    assert result.advice.count(". ") >= 1  # the failure, then the fix


class MaxRegressor(RegressorMixin, BaseEstimator):
    embed = Plain.embed

    def __init__(self, sign=1):
        self.sign = sign

    def fit(self, X, y):
        self.head_ = SVR().fit(self.embed(X), y)
        return self

    def predict(self, X):
        return self.sign * self.head_.predict(self.embed(X))


@pytest.mark.parametrize(("sign", "expected"), [(1, []), (-1, ["learns the regression task"])])
def test_regressor_is_checked_on_regression(sign, expected):
    results = check_method(MaxRegressor(sign))
    assert [result.name for result in results if not result.passed] == expected
