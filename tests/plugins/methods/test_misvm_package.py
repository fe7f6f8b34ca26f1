"""The adapter, against a fake with the interface and the failure modes of the package."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from milbench.errors import MilbenchError
from milbench.plugins.datasets.planted import Planted
from milbench.plugins.methods import MISVMPackage

DATA = Planted(n_bags=30, n_classes=3, witness_rate=0.5).load()


class FakeEstimator:
    def __init__(self, kernel, C, gamma, scale_C, verbose, fault=None):
        assert type(C) is float and not scale_C
        self.fault = fault

    def fit(self, bags, y):
        assert bags[0].dtype == np.float64 and set(y) == {-1.0, 1.0}
        print("Training SVM...")
        self.w = y @ np.array([bag.mean(axis=0) for bag in bags])
        if self.fault == "raises":
            raise ArithmeticError("singular")
        self.w *= {"zeros": 0, "nans": np.nan}.get(self.fault, 1)

    def predict(self, bags):
        return np.array([bag.mean(axis=0) @ self.w for bag in bags])


@pytest.fixture(autouse=True)
def install_fake_package(monkeypatch):
    fake = SimpleNamespace(MISVM=FakeEstimator)
    monkeypatch.setitem(sys.modules, "misvm", fake)


def test_multiclass_fit_is_accurate_and_silent(capsys):
    method = MISVMPackage(C=1).fit([*DATA.items, []], [*DATA.labels, "class0"])
    assert method.score(DATA.items, DATA.labels) == 1
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("raises", "singular"), ("zeros", "all zero"), ("nans", "not finite")],
)
def test_a_failure_becomes_an_error_with_its_cause(fault, cause):
    with pytest.raises(MilbenchError, match=f"{cause}.*NumPy"):
        MISVMPackage(options={"fault": fault}).fit(DATA.items, DATA.labels)


def test_missing_package_raises_with_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "misvm", None)
    with pytest.raises(MilbenchError, match=r"pip install.*garydoranjr/misvm"):
        MISVMPackage().fit(DATA.items, DATA.labels)


def test_too_many_instances_raise_before_fitting():
    bags = [np.ones((10**6, 1))] * 2
    with pytest.raises(MilbenchError, match=r"2,000,000 instances would need.*method=misvm"):
        MISVMPackage().fit(bags, [0, 1])
