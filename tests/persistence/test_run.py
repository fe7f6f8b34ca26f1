import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_runs import made_up_run

from milbench.cli.terminal import format_headline
from milbench.errors import MilbenchError
from milbench.persistence.run import FORMAT_VERSION, Run, read_run
from milbench.tasks.classification import Classification
from milbench.tasks.regression import Regression
from milbench.tasks.survival import SurvivalAnalysis

RARE = np.arange(90) % 10 == 0


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1))
def test_any_text_survives_a_record(tmp_path_factory, names):
    folder = tmp_path_factory.mktemp("record")
    zeros = [0] * len(names)
    create_task_run(Classification(("a", "b")), zeros, np.eye(2)[zeros], names, zeros).write(folder)
    assert read_run(folder).predictions["subject"].tolist() == names


def test_finding_no_rare_bag_scores_the_baseline():
    run = made_up_run(true=RARE.astype(int), correct=~RARE)
    result = run.result
    assert (result["metric"], result["score"], result["baseline"]) == (
        "balanced_accuracy",
        0.5,
        0.5,
    )
    assert result["per_class"]["b"] == {"n_bags": 9, "recall": 0, "precision": 0}
    assert result["per_class"]["a"] == {"n_bags": 81, "recall": 1, "precision": 0.9}
    assert format_headline(run).startswith("Balanced accuracy 50.0% (95% interval ")
    asked = made_up_run(true=RARE.astype(int), correct=~RARE, metric="accuracy")
    assert format_headline(asked).endswith("guessing the commonest class gives 90.0%")


def create_task_run(task, y, scores, subjects, folds, references=None):
    """An unscored run that tests each bag once."""
    scores = np.array(scores, float)
    table = task.format_predictions(task.predict_targets(scores), scores, np.array(y))
    table = table.assign(bag=[f"b{i}" for i in range(len(y))], subject=list(subjects))
    records = [
        {"repeat": 0, "fold": fold, "n_test": folds.count(fold), "n_train": 10}
        | ({"reference": references[fold]} if references else {})
        for fold in sorted(set(folds))
    ]
    result = {"format_version": FORMAT_VERSION, "n_bags": len(y), "folds": records}
    return Run(result | task.to_record(), table.assign(repeat=0, fold=folds))


def test_scores_are_computed_from_the_predictions_when_read(tmp_path):
    run = made_up_run(metric="auc")
    altered = dict.fromkeys(["score", "score_low", "baseline", "accuracy", "auc"], 0.01)
    Run(run.result | altered, run.predictions).write(tmp_path)
    assert read_run(tmp_path).result == run.result


def test_an_undefined_metric_is_named_beside_its_substitute(tmp_path):
    made_up_run(true=np.arange(90) // 10 % 2, metric="auc").write(tmp_path)
    result = read_run(tmp_path).result
    assert result["auc"] is None
    assert (result["undefined_metric"], result["metric"]) == ("auc", "accuracy")


def test_regression_is_read_exactly_and_its_baseline_is_the_training_mean(tmp_path):
    y, predicted = np.random.default_rng(0).normal(size=(2, 6))
    folds = [1, 1, 1, 0, 0, 0]
    run = create_task_run(Regression(), y, predicted[:, None], "abcdef", folds, [3, 5])
    run.rescore("mae").write(tmp_path)
    run = read_run(tmp_path)
    assert run.encoded.predicted.tolist() == predicted.tolist()
    assert run.result["baseline"] == pytest.approx(np.abs(y - np.repeat([5, 3], 3)).mean())


def test_survival_scores_the_mean_risk_of_each_subject(tmp_path):
    y = [[1.0, 1], [1, 1], [2, 1], [3, 0], [4, 0]]
    risks = [[0], [10], [4], [3], [2]]
    subjects = ["p", "p", "q", "", ""]
    create_task_run(SurvivalAnalysis(), y, risks, subjects, [0] * 5).rescore().write(tmp_path)
    run = read_run(tmp_path)
    assert run.encoded.scores.ravel().tolist() == [5, 4, 3, 2]
    assert (run.level, run.result["score"], run.result["folds"][0]["c_index"]) == ("subject", 1, 1)
    by_bag = run.rescore(level="bag").result
    assert by_bag["score"] == by_bag["folds"][0]["c_index"] == 5 / 8


def test_survival_without_events_has_no_score():
    run = create_task_run(SurvivalAnalysis(), [[1.0, 0], [2, 0]], [[0], [1]], "pq", [0, 0])
    result = run.rescore().result
    assert result["undefined_metric"] == "c_index"
    assert result["score"] is result["score_low"] is result["baseline"] is None


def test_a_subject_is_classified_by_its_mean_scores_within_each_fold():
    scores = [[0.4, 0.6], [0.4, 0.6], [1, 0], [0, 1], [0, 1]]
    task = Classification(("a", "b"))
    run = create_task_run(task, [0, 0, 0, 1, 0], scores, "pppqp", [0, 0, 0, 0, 1])
    assert run.rescore("accuracy").result["score"] == 2 / 5
    assert run.rescore("accuracy", "subject").encoded.predicted.tolist() == [0, 1, 1]


def test_subject_level_needs_one_target_per_subject_or_no_subjects():
    with pytest.raises(MilbenchError, match=r"s0.* different targets\. Use level=bag"):
        made_up_run().rescore(level="subject")
    with pytest.raises(MilbenchError, match="level=slide is unknown"):
        made_up_run().rescore(level="slide")
    run = made_up_run(protocol="kfold", subjects=0)
    assert run.rescore(level="subject").result["score_low"] == run.result["score_low"]


def test_format_1_gets_todays_scores(tmp_path):
    run = made_up_run(true=RARE.astype(int))
    new = ("metric", "score", "score_low", "score_high", "baseline")
    old = {key: value for key, value in run.result.items() if key not in new}
    Run(old | {"format_version": 1, "auc": 1, "accuracy_low": 0.79}, run.predictions).write(
        tmp_path
    )
    assert read_run(tmp_path).result == run.result
    assert json.loads((tmp_path / "result.json").read_text())["format_version"] == 1
    run.predictions.assign(true="c").to_csv(tmp_path / "predictions.csv", index=False)
    with pytest.raises(MilbenchError, match=r"predictions\.csv is damaged"):
        read_run(tmp_path)


def test_test_sets_are_scored_apart(tmp_path):
    inside = np.arange(90) < 30
    names = np.where(inside, "test", "external")
    made_up_run(protocol="split", correct=inside, test_sets=names).write(tmp_path)
    run = read_run(tmp_path)
    parts = run.split_by_test_set()
    found = [(p.result["test_set"], p.result["score"], len(p.predictions)) for p in parts]
    assert found == [("test", 1, 30), ("external", 0, 60)]
    assert run.result["score"] == 1
    assert parts[1].estimate("accuracy").interval[1] == parts[1].result["score_high"]
    assert parts[1].split_by_test_set()[0] is parts[1]
    assert format_headline(run).splitlines()[1].startswith("external: accuracy 0.0%")


def test_a_test_set_of_one_class_has_no_auc_and_keeps_a_score():
    names = np.where(np.arange(90) < 30, "test", "external")
    true = np.where(names == "test", np.arange(90) % 2, 1)
    run = made_up_run(protocol="split", true=true, test_sets=names, metric="auc")
    main, external = (part.result for part in run.split_by_test_set())
    assert (main["metric"], external["metric"], external["auc"]) == ("auc", "accuracy", None)
    assert (main["undefined_metric"], external["undefined_metric"]) == (None, "auc")


@pytest.mark.parametrize(("subjects", "n_units"), [(9, 9), (1, 90), (0, 90), (["", "p", "q"], 32)])
def test_a_bag_without_a_subject_is_its_own_unit(subjects, n_units):
    run = made_up_run(protocol="split", subjects=subjects)
    assert len(run.estimate("accuracy").units) == n_units
