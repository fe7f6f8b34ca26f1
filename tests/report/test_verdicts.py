import numpy as np
import pytest

from milbench import Method, benchmark
from milbench.persistence.run import read_run
from milbench.report.verdicts import build_assumption_table, get_assumption_verdict


class Rule(Method):
    """Score a bag by its largest unpoisoned instance, by the absence of poison, and by noise."""

    def __init__(self, witness=0.0, absence=0.0):
        self.witness = witness
        self.absence = absence

    def _fit(self, bags, y, groups):
        pass

    def _scores(self, bags):
        def compute_score(bag):
            is_poison = bag.mean(axis=1) < -9
            outlier = np.log(np.square(bag[~is_poison]).sum(axis=1).max())
            noise = 1000 * bag[0, 0] % 1 / 100
            return self.witness * outlier - self.absence * is_poison.any() + noise

        return np.array([compute_score(bag) for bag in bags])


def run_benchmark(dataset, method, tmp_path):
    benchmark(dataset, method, output_dir=tmp_path, n_jobs=1)
    (result,) = tmp_path.rglob("runs/*/result.json")
    return read_run(result.parent)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (Rule(witness=1), "respects the MIL assumption in this test"),
        (Rule(absence=1), "learns from the absence of an instance"),
        (Rule(witness=1, absence=0.5), "partly learns from the absence of an instance"),
        (Rule(), "no verdict: it did not learn the task"),
    ],
)
def test_a_known_rule_gets_its_verdict(tmp_path, rule, expected):
    run = run_benchmark("poisoned", rule, tmp_path)
    assert get_assumption_verdict(run) == expected
    assert list(build_assumption_table([run]))[-3:] == ["AUC reversed", "AUC as_trained", "verdict"]


def test_an_ordinary_dataset_has_no_verdict(tmp_path):
    assert build_assumption_table([run_benchmark("planted", Rule(), tmp_path)]).empty
