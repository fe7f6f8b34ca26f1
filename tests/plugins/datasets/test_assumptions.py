import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from milbench.plugins.datasets import FalseFrequency, Poisoned, PoisonedPair


def count_instances_near(bag, mean):
    return int((np.abs(bag - mean).max(axis=1) < 0.6).sum())


def score_poison_absence(bag):
    return -count_instances_near(bag, -10)


def score_witness(bag):
    unpoisoned = bag[bag.mean(axis=1) > -9]
    return np.maximum(
        unpoisoned.sum(axis=1) - 8, 4 * np.square(unpoisoned).sum(axis=1) / 9 - 17.6
    ).max()


@pytest.mark.parametrize(
    ("dataset", "spurious_rule", "valid_rule"),
    [
        (Poisoned, score_poison_absence, score_witness),
        (
            PoisonedPair,
            score_poison_absence,
            lambda bag: min(count_instances_near(bag, 2), count_instances_near(bag, 3)),
        ),
        (
            FalseFrequency,
            lambda bag: count_instances_near(bag, -2) + count_instances_near(bag, 2),
            lambda bag: min(count_instances_near(bag, -2), count_instances_near(bag, 2)),
        ),
    ],
)
def test_test_set_reverses_only_the_spurious_rule(dataset, spurious_rule, valid_rule):
    data = dataset(n_train=200, n_test=200).load()
    (split,) = data.splits

    def compute_aucs(rule):
        scores = np.array([rule(bag) for bag in data.items])
        y_true = data.labels == "positive"
        return {part: roc_auc_score(y_true[rows], scores[rows]) for part, rows in split.items()}

    assert min(compute_aucs(valid_rule).values()) > 0.95
    assert compute_aucs(spurious_rule) == pytest.approx(
        {"train": 1, "reversed": 0, "as_trained": 1}, abs=0.1
    )
