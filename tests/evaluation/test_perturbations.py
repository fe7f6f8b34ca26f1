from itertools import pairwise

import numpy as np
import pytest
from builders import create_data
from hypothesis import given
from hypothesis import strategies as st

from milbench.evaluation.protocols import KFold, LeaveOneSubjectOut, Predefined, Split
from milbench.evaluation.splitting import create_folds
from milbench.tasks.multilabel import MultilabelClassification
from milbench.tasks.survival import SurvivalAnalysis


@given(st.integers(0, 99), st.sampled_from([KFold, LeaveOneSubjectOut, Predefined, Split]))
def test_fractions_are_nested_and_keep_subjects_classes_and_test_bags(seed, protocol):
    rng = np.random.default_rng(seed)
    subjects = rng.integers(0, 12, 60)
    labels = rng.choice(3, 60, p=[0.6, 0.3, 0.1])
    data = create_data(labels, subjects=subjects, folds=subjects % 3, test=subjects < 3)
    sweeps = [create_folds(data, protocol(train_fraction=f), seed)[0] for f in (0.01, 0.3, 0.6, 1)]
    for folds in zip(*sweeps, strict=True):
        full = folds[-1]
        for small, large in pairwise(folds):
            assert set(small.train) <= set(large.train)
            assert small.test.tolist() == full.test.tolist()
            assert set(labels[small.train]) == set(labels[full.train])
            assert np.isin(subjects, subjects[small.train]).sum() == len(small.train)
        assert len(folds[0].train) < len(full.train)


@pytest.mark.parametrize("seed", range(3))
def test_a_fraction_is_stratified_and_follows_the_seed(seed):
    data = create_data([0] * 80 + [1] * 20 + [0, 1], test=np.arange(102) >= 100)
    first, again, other = (
        create_folds(data, Split(train_fraction=0.25), s)[0][0].train
        for s in (seed, seed, seed + 1)
    )
    assert np.bincount(data.y[first]).tolist() == [20, 5]
    assert first.tolist() == again.tolist() != other.tolist()


def test_noise_changes_that_fraction_of_each_class_in_training_alone():
    data = create_data([0] * 50 + [1] * 25 + [2] * 25)
    sweep = [create_folds(data, KFold(5, label_noise=noise), 0)[0] for noise in (0.2, 0.4)]
    for fold, more in zip(*sweep, strict=True):
        changed = np.flatnonzero(fold.noisy_y != data.y)
        assert set(changed) <= set(fold.train)
        assert np.bincount(data.y[changed]).tolist() == [8, 4, 4]
        assert (more.noisy_y[changed] == fold.noisy_y[changed]).all()
    assert create_folds(data, KFold(5), 0)[0][0].noisy_y is None


@given(st.integers(0, 99), st.floats(0.01, 1))
def test_noise_leaves_every_class_in_training(seed, noise):
    data = create_data([0, 0, 0, 1, 2, 0], test=np.arange(6) == 5)
    (fold,), _ = create_folds(data, Split(label_noise=noise), seed)
    assert set(fold.noisy_y[fold.train]) == {0, 1, 2}


@pytest.mark.parametrize("task", [SurvivalAnalysis(), MultilabelClassification(labels=("a", "b"))])
def test_fraction_and_noise_apply_to_whole_rows_of_two_dimensional_targets(task):
    indices = np.arange(100)
    first_column = indices + 1.0 if task.name == "survival" else indices // 2 % 2
    data = create_data(np.column_stack([first_column, indices % 2]), task=task, test=indices >= 80)
    (fold,), _ = create_folds(data, Split(train_fraction=0.5, label_noise=0.25), 0)
    changed = np.flatnonzero((fold.noisy_y != data.y).any(axis=1))
    assert (len(fold.train), len(changed)) == (40, 10) and set(changed) <= set(fold.train)
    assert set(map(tuple, fold.noisy_y[changed])) <= set(map(tuple, data.y[fold.train]))
