import numpy as np
import pytest
from builders import create_data, create_predictions
from hypothesis import given
from hypothesis import strategies as st
from sklearn.utils.class_weight import compute_sample_weight

from milbench import MilbenchError
from milbench.tasks.classification import Classification
from milbench.tasks.registry import load_task


def test_positive_class_comes_last():
    data = create_data(["musk", "non-musk", "musk"], positive="musk")
    assert data.task.output_names == ["non-musk", "musk"]
    assert data.y.tolist() == [1, 0, 1]


def test_continuous_labels_are_rejected_and_grades_are_accepted():
    rng = np.random.default_rng(0)
    days = rng.integers(2000, size=60)
    scores = rng.random(60)
    for labels in (days, scores, scores.astype(str), scores[:6], np.tile(scores[:20], 9)):
        with pytest.raises(MilbenchError, match="measurements"):
            create_data(labels)
    assert create_data([0, 0.5, 1] * 4).task.n_outputs == 3
    assert create_data(np.arange(200) % 100).task.n_outputs == 100


def test_baseline_predicts_the_majority_class():
    y = np.repeat([0, 1, 2], [5, 40, 5])
    baseline = Classification().predict_baseline(create_predictions(y, y))
    names = ["accuracy", "balanced_accuracy", "macro_f1", "auc"]
    actual = [Classification.metrics[name].compute(baseline) for name in names]
    assert actual == pytest.approx([0.8, 1 / 3, 2 * 0.8 / 1.8 / 3, 0.5])


@pytest.mark.parametrize("counts", [(47, 45), (39, 63), (10, 10, 9), (100, 100, 99)])
def test_accuracy_is_the_default_only_for_balanced_classes(counts):
    y = np.repeat(range(len(counts)), counts)
    with_rare_class = np.append(y, [len(counts)] * (max(counts) // 2))
    assert Classification().get_default_metric(y) == "accuracy"
    assert Classification().get_default_metric(y, with_rare_class) == "balanced_accuracy"


@given(st.lists(st.integers(0, 4), min_size=1))
def test_sample_weights_match_scikit_learn(y):
    expected = compute_sample_weight("balanced", y) / len(y)
    assert Classification().compute_sample_weights(np.array(y)) == pytest.approx(expected)


def test_predictions_survive_formatting_and_a_stored_record():
    labels = np.array([10, 2, 2, 7])
    task = Classification().fit(np.tile(labels, 2))
    y = task.encode_targets(labels)
    scores = np.random.default_rng(0).normal(size=(4, 3))
    table = task.format_predictions(task.predict_targets(scores), scores, y)
    assert list(table) == ["true", "predicted", "score_2", "score_7", "score_10"]
    parsed = load_task(task.to_record()).parse_predictions(table)
    np.testing.assert_equal(parsed, (y, scores.argmax(axis=1), scores))
