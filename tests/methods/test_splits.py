import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from milbench.bags import Bags
from milbench.data.folds import assign_grouped_folds, create_inner_folds
from milbench.methods.tuner import Tuner
from milbench.tasks.classification import Classification


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=2, max_size=40),
    st.integers(2, 6),
    st.integers(0, 99),
)
def test_groups_are_not_split_and_folds_are_filled(pairs, n_folds, seed):
    y, groups = np.array(pairs).T
    folds = assign_grouped_folds(y, groups, n_folds, np.random.default_rng(seed))
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert set(folds) == set(range(min(n_folds, len(set(groups)))))


def test_groups_of_different_sizes_get_balanced_folds_that_follow_the_seed():
    groups = np.repeat(np.arange(40), np.arange(1, 41))
    y = (groups % 3 == 0).astype(int)
    partitions = set()
    for seed in range(20):
        folds = assign_grouped_folds(y, groups, 5, np.random.default_rng(seed))
        partitions.add(frozenset(frozenset(groups[folds == fold]) for fold in range(5)))
        for label in (0, 1):
            fractions = np.bincount(folds[y == label]) / np.sum(y == label)
            assert np.abs(fractions - 0.2).max() < 0.07
    assert len(partitions) == 20


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=2, max_size=40),
    st.booleans(),
    st.integers(2, 6),
    st.integers(0, 99),
)
def test_inner_folds_keep_subjects_together_and_train_on_every_class(pairs, grouped, n_folds, seed):
    labels, subjects = np.array(pairs).T
    y = np.unique(labels, return_inverse=True)[1]
    splits = create_inner_folds(y, subjects if grouped else None, n_folds, seed)
    held_out = [bag for _, test in splits for bag in test]
    assert len(held_out) == len(set(held_out)) and len(splits) <= n_folds
    for train, test in splits:
        assert sorted([*train, *test]) == list(range(len(y))) and set(y[train]) == set(y)
        if grouped and len(set(subjects)) > 1:
            assert not set(subjects[train]) & set(subjects[test])
    if not grouped:
        assert set(held_out) == set(np.flatnonzero(np.bincount(y)[y] > 1))


def test_splits_are_stratified_and_follow_the_seed():
    y = np.repeat([0, 1], [40, 10])
    first, again, other = (
        [list(t) for _, t in create_inner_folds(y, None, 5, s)] for s in (0, 0, 1)
    )
    assert [y[test].sum() for test in first] == [2] * 5
    assert first == again != other


def test_subsampled_folds_keep_rare_classes_and_subjects_together():
    y = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [2900, 97, 3]))
    subjects = np.arange(3000) // 4
    tuner = Tuner(
        Classification().fit(y), Bags(np.zeros((3000, 1)), np.arange(3001)), y, subjects, None, 0
    )
    assert np.bincount(y[tuner.indices]).tolist() == [900, 97, 3]
    for train, test in tuner.folds:
        assert sorted([*train, *test]) == tuner.indices.tolist()
        assert not set(subjects[train]) & set(subjects[test])
        assert set(y[train]) == {0, 1, 2}


def test_subsampled_search_selects_the_informative_encoding():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=1500)
    noise = rng.normal(size=(1500, 2))
    tuner = Tuner(
        Classification().fit(y), Bags(np.zeros((1500, 1)), np.arange(1501)), y, None, None, 0
    )

    def compute_grams(codes):
        return [codes[tuner.indices] @ codes[tuner.indices].T] * len(tuner.folds)

    encodings = [noise, noise + y[:, None], -noise]
    best, C = tuner.select_kernel(encodings, compute_grams, 0.1)
    assert best is encodings[1] and C == 0.1
