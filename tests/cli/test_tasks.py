"""Every command, for each task other than classification."""

import io
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from command_line import query_store, read_predictions, read_results, run_cli, run_successfully

from milbench import benchmark, load_model
from milbench.config import catalog
from milbench.methods.method import list_supported_tasks
from milbench.plugins.datasets import Planted
from milbench.tasks.registry import TASKS
from milbench.utils.objects import import_target

#: By task: the target columns, their overrides, a metric with its minimum, and `predict`'s columns.
CASES = {
    "regression": (["age"], ["dataset.label=age"], "r2", 0.3, ["predicted"]),
    "survival": (
        ["t", "dead"],
        ["dataset.time=t", "dataset.event=dead"],
        "c_index",
        0.58,
        ["risk"],
    ),
    "multilabel": (["a", "b"], ["dataset.label=[a,b]"], "auc", 0.8, ["score_a", "score_b"]),
}
METHOD = ("method=dlmil", "method.n_words=8", "method.n_rounds=10", "n_jobs=1")


def parse_csv(text):
    return pd.read_csv(io.StringIO(text))


def write_cohorts(task):
    """Write 60 slides to `first` and 30 to `second`. Each patient has two, with one target."""
    data = Planted(task=task, n_bags=45, bag_size=40, n_features=4).load()
    table = pd.DataFrame(np.repeat(data.labels, 2, axis=0), columns=CASES[task][0])
    table["patient"] = [f"p{index // 2}" for index in table.index]
    table["slide"] = [f"s{index}" for index in table.index]
    for name, rows in (("first", table[:60]), ("second", table[60:])):
        Path(name).mkdir()
        rows.to_csv(f"{name}/labels.csv", index=False)
        for index, slide in rows["slide"].items():
            with h5py.File(f"{name}/{slide}.h5", "w") as file:
                file["features"] = data.items[index // 2][index % 2 :: 2]
                file["coords"] = np.column_stack(np.divmod(np.arange(20), 5))
    parts = np.repeat(["train", "val", "test"], [30, 10, 20])
    pd.DataFrame({"slide": table["slide"][:60], "split": parts}).to_csv("split.csv", index=False)
    return ("dataset=file", "dataset.path=first", f"dataset.task={task}", *CASES[task][1])


@pytest.mark.parametrize("task", CASES)
def test_run_is_logged_resumed_and_repeated(task):
    _, _, metric, min_score, _ = CASES[task]
    dataset = (*write_cohorts(task), "protocol.n_folds=3", "protocol.n_repeats=1")
    assert f"Task: {task}" in run_successfully("inspect", *dataset).out
    run = (*dataset, *METHOD, f"metric={metric}", "resume=true")
    run_successfully(*run, "level=subject")
    (result,) = read_results()
    assert (result["task"], result["level"], result["metric"]) == (task, "subject", metric)
    assert result["score"] > min_score
    assert query_store("SELECT value FROM metrics WHERE key = 'score'") == [(result["score"],)]
    assert "Already finished" in run_successfully(*run, "level=subject").err
    run_successfully("rerun", str(next(Path("outputs/runs").iterdir())), "output_dir=again")
    assert read_predictions("again") == read_predictions()
    assert read_results("again")[0]["score"] == result["score"]
    assert "Already finished" not in run_successfully(*run, "level=bag").err


@pytest.mark.parametrize("task", CASES)
def test_saved_model_reproduces_the_external_predictions_of_a_split(task):
    dataset = (*write_cohorts(task), "dataset.splits=split.csv")
    columns = CASES[task][4]
    run_successfully(*dataset, *METHOD, "dataset.external=second")
    (tested,) = map(parse_csv, map(bytes.decode, read_predictions().values()))
    assert tested["test_set"].value_counts().to_dict() == {"test": 20, "external": 30}
    run_successfully("train", *dataset, *METHOD, "model=m")
    predicted = parse_csv(run_successfully("predict", "model=m", "input=second").out)
    assert list(predicted) == ["bag", *columns, "n_instances"]
    np.testing.assert_allclose(predicted[columns], tested[columns][20:], atol=1e-4)
    empty = load_model("m").predict([np.empty((0, 4))])
    assert list(empty) == list(predicted) and empty[columns].isna().all(axis=None)
    ranking = parse_csv(run_successfully("explain", "model=m", "input=second/s60.h5").out)
    assert ranking["rank"].tolist() == list(range(1, 21))
    assert Path("outputs/explain/s60.png").exists()


@pytest.mark.parametrize("task", CASES)
def test_benchmark_runs_the_task(task):
    _, _, metric, min_score, _ = CASES[task]
    dataset = ("planted", {"task": task, "n_bags": 90})
    protocol = ("kfold", {"n_folds": 3, "n_repeats": 1})
    results, predictions = benchmark(dataset, "pooling", None, protocol, metric=metric, n_jobs=1)
    assert results["score"].item() > min_score and len(predictions) == 90


@pytest.mark.parametrize("command", [(), ("train", "model=m")])
def test_method_or_metric_of_another_task_fails_before_any_work(command):
    arguments = (*command, "dataset=planted", "dataset.task=survival")
    assert "supports classification, but not survival" in run_cli(*arguments, "method=misvm").err
    assert "apply to survival. Choose from: c_index." in run_cli(*arguments, "metric=auc").err
    assert not Path("outputs/runs").exists()


def test_list_shows_the_tasks_that_each_method_supports():
    pytest.importorskip("torch")
    lines = run_successfully("list", "method").out.splitlines()[1:]
    for line, option in zip(lines, catalog.list_options("method").values(), strict=True):
        names = list_supported_tasks(import_target(option.config["_target_"]))
        assert line.endswith(f"[tasks: {'all' if names == list(TASKS) else ', '.join(names)}]")
