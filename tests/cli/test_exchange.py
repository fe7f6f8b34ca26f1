"""Exporting folds, and importing the predictions of scikit-learn models fitted on them."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import query_store, read_results, run_cli, run_successfully
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression

from milbench import benchmark, compare, load_runs
from milbench.persistence.run import read_run
from milbench.plugins.datasets import Demo
from milbench.plugins.methods import Pooling

DATA = ("dataset=file", "dataset.path=bags", "protocol.n_folds=3", "protocol.n_repeats=2", "seed=4")
BINARY = (*DATA, "dataset.label=status")
FEATURES = ["f0", "f1", "f2"]
KEYS = ["bag", "repeat", "fold"]


@pytest.fixture
def cohort():
    """Write 48 bags of 24 patients, and return their mean features and targets by bag id."""
    rng = np.random.default_rng(0)
    signal = np.repeat(rng.permutation(np.linspace(-2, 2, 24)), 2)
    table = pd.DataFrame({"slide_id": [f"s{index}.svs" for index in range(48)]})
    table["patient"] = [f"p{index // 2}" for index in range(48)]
    table["status"] = np.where(signal > 0, "HER2+", "HER2-")
    table["grade"] = np.digitize(signal, [-0.7, 0.7])
    table["size"] = signal * 7.3
    table["months"] = np.exp(-signal)
    table["dead"] = np.arange(48) // 2 % 4 > 0
    table["a"] = (signal > 0.5).astype(int)
    table["b"] = (signal < 0).astype(int)
    Path("bags").mkdir()
    table.to_csv("bags/labels.csv", index=False)
    bags = rng.normal(size=(48, 5, 3)) * 3 + signal[:, None, None] * [1, 0.3, 0]
    table.index = table["slide_id"].str.removesuffix(".svs")
    for name, bag in zip(table.index, bags, strict=True):
        np.save(f"bags/{name}.npy", bag)
    table[FEATURES] = bags.mean(axis=1)
    return table


def export_folds(*overrides):
    return pd.read_csv(io.StringIO(run_successfully("folds", *overrides).out))


def cross_validate(cohort, overrides, predict):
    """Return the test rows with their targets and the columns of `predict(train, test)`."""
    tables = []
    for _, rows in export_folds(*overrides).join(cohort, "bag").groupby(["repeat", "fold"]):
        test = rows[rows["part"] == "test"]
        tables.append(test.assign(**predict(rows[rows["part"] == "train"], test)))
    return pd.concat(tables).sample(frac=1, random_state=0, ignore_index=True)


def predict_probabilities(train, test, target):
    model = LogisticRegression().fit(train[FEATURES], train[target])
    names = [f"score_{label}" for label in model.classes_]
    return dict(zip(names, model.predict_proba(test[FEATURES]).T, strict=True))


def import_table(table, *overrides):
    table.to_csv("outside.csv", index=False)
    output = run_successfully("import", "predictions=outside.csv", "name=My model", *overrides).out
    return read_run(Path(output.rpartition("Run: ")[2].strip())).result


def average_over_folds(table, compute_score):
    return np.mean([compute_score(rows) for _, rows in table.groupby(["repeat", "fold"])])


@pytest.fixture
def binary(cohort):
    return cross_validate(cohort, BINARY, lambda *parts: predict_probabilities(*parts, "status"))


def test_exported_folds_are_those_of_a_run_whose_predictions_import_unchanged(cohort):
    folds = export_folds(*BINARY)
    assert list(folds) == ["bag", "subject", "repeat", "fold", "part"] and len(folds) == 6 * 48
    assert folds.groupby(["subject", "repeat", "fold"])["part"].nunique().max() == 1
    assert not Path("outputs/runs").exists()
    overrides = (*BINARY, "method=linear", "level=subject", "n_jobs=1")
    run_successfully(*overrides)
    (directory,) = Path("outputs/runs").iterdir()
    run = read_run(directory)
    assert (
        run.predictions[KEYS].values.tolist() == folds.query("part == 'test'")[KEYS].values.tolist()
    )
    imported = import_table(run.predictions, *overrides)
    for key in ("score", "score_low", "auc", "per_class", "data_fingerprint", "folds_fingerprint"):
        assert imported[key] == run.result[key]
    run_successfully("report")
    leaderboard = pd.read_csv("outputs/leaderboard.csv")
    assert sorted(leaderboard["entry"]) == ["My model (imported)", "linear"]


def test_imported_run_is_marked_and_logged_and_cannot_be_repeated(binary):
    result = import_table(binary[[*KEYS, "score_HER2+"]], *BINARY)
    assert (result["imported"], result["name"]) == (True, "My model")
    assert result["time_fit_s"] is None and result["folds"][0]["cpu_fit_s"] is None
    logged = dict(query_store("SELECT key, value FROM metrics"))
    assert logged["score"] == result["score"] and "cpu_fit_s" not in logged
    assert ("imported", "true") in query_store("SELECT key, value FROM params")
    assert "imported predictions" in run_cli("rerun", str(*Path("outputs/runs").iterdir())).err


@pytest.mark.parametrize("column", ["score_HER2+", "score_HER2-", "margin"])
def test_one_score_column_gives_the_scores_of_scikit_learn(binary, column):
    is_positive = binary["status"] == "HER2+"
    accuracy = metrics.accuracy_score(is_positive, binary["score_HER2+"] > 0.5)
    auc = average_over_folds(
        binary, lambda rows: metrics.roc_auc_score(rows["status"] == "HER2+", rows["score_HER2+"])
    )
    binary["margin"] = np.log(binary["score_HER2+"] / binary["score_HER2-"])
    table = binary[[*KEYS, column]].rename(columns={"margin": "score_HER2+"})
    result = import_table(table, *BINARY)
    assert (result["accuracy"], result["auc"]) == pytest.approx((accuracy, auc))


def test_spreadsheet_export_with_file_names_and_own_decisions_is_read(binary):
    binary["Predicted"] = np.where(binary["score_HER2+"] > 0.2, "her2+", "her2-")
    table = binary[["slide_id", "repeat", "fold", "status", "Predicted", "score_HER2+"]]
    table = table.rename(columns={"status": "true", "fold": "Fold"})
    table.to_csv("a, b.csv", sep=";", decimal=",", encoding="utf-8-sig", index=False)
    run_successfully("import", "predictions=a, b.csv", "name=x", *BINARY)
    expected = metrics.accuracy_score(binary["status"].str.lower(), binary["Predicted"])
    assert read_results()[0]["accuracy"] == pytest.approx(expected)


def test_three_classes_give_the_scores_of_scikit_learn(cohort):
    overrides = (*DATA, "dataset.label=grade")
    table = cross_validate(cohort, overrides, lambda *parts: predict_probabilities(*parts, "grade"))
    names = ["score_0", "score_1", "score_2"]
    result = import_table(table[KEYS + names].assign(true=table["grade"] * 1.0), *overrides)
    expected = metrics.balanced_accuracy_score(table["grade"], table[names].to_numpy().argmax(1))
    assert result["balanced_accuracy"] == pytest.approx(expected)


def test_regression_gives_the_scores_of_scikit_learn_and_the_training_mean_baseline(cohort):
    def predict(train, test):
        model = LinearRegression().fit(train[FEATURES], train["size"])
        return {"predicted": model.predict(test[FEATURES]), "mean": train["size"].mean()}

    overrides = (*DATA, "dataset.label=size", "dataset.task=regression", "metric=mae")
    table = cross_validate(cohort, overrides, predict)
    result = import_table(table[[*KEYS, "predicted"]].assign(true=table["size"]), *overrides)
    for key, column in (("score", "predicted"), ("baseline", "mean")):
        assert result[key] == pytest.approx(
            metrics.mean_absolute_error(table["size"], table[column])
        )


def test_survival_gives_the_fraction_of_concordant_pairs_and_no_risk_groups(cohort):
    overrides = (*DATA, "dataset.time=months", "dataset.event=dead")
    table = cross_validate(cohort, overrides, lambda _, test: {"risk": test["f0"]})
    table = table.assign(time=table["months"], event=table["dead"])
    result = import_table(table[[*KEYS, "time", "event", "risk"]], *overrides)
    patients = table.groupby(["repeat", "fold", "patient"])[["time", "event", "risk"]].mean()
    pairs = patients.reset_index().merge(patients.reset_index(), on=["repeat", "fold"])
    pairs = pairs.query("event_x == 1 and time_x < time_y")
    expected = average_over_folds(pairs, lambda rows: np.mean(rows["risk_x"] > rows["risk_y"]))
    assert result["c_index"] == pytest.approx(expected)
    run_successfully("report")
    assert "log-rank p" not in Path("outputs/report.html").read_text("utf-8")


def test_multilabel_gives_the_scores_of_scikit_learn(cohort):
    def predict(train, test):
        return {f"score_{n}": predict_probabilities(train, test, n)["score_1"] for n in "ab"}

    overrides = (*DATA, "dataset.label=[a,b]", "dataset.task=multilabel")
    table = cross_validate(cohort, overrides, predict)
    names = ["score_a", "score_b"]
    result = import_table(table[KEYS + names].assign(true_a=table["a"]), *overrides)
    table = table.query("a + b > 0")  # a bag without labels has no ranking
    expected = metrics.label_ranking_average_precision_score(table[["a", "b"]], table[names])
    assert result["lrap"] == pytest.approx(expected)


def test_split_with_an_external_cohort_has_a_part_and_a_score_for_each_test_set(cohort):
    Path("other").mkdir()
    for name in cohort.index[32:]:
        Path(f"bags/{name}.npy").move_into("other")
    table = cohort[["slide_id", "patient", "a"]]
    table[32:].to_csv("other/labels.csv", index=False)
    parts = np.repeat(["train", "val", "test"], [16, 6, 10])
    table[:32].to_csv("bags/labels.csv", index=False)
    table[:32][["slide_id"]].assign(split=parts).to_csv("split.csv", index=False)
    overrides = (*DATA[:2], "dataset.label=a", "dataset.splits=split.csv", "dataset.external=other")
    folds = export_folds(*overrides).join(cohort, "bag")
    counts = {"train": 16, "validation": 6, "test": 10, "external": 16}
    assert folds["part"].value_counts().to_dict() == counts
    tested = folds[22:].assign(score=folds["f0"])
    tested[[*KEYS, "score"]].to_parquet("outside.parquet")
    run_successfully("import", "predictions=outside.parquet", "name=x", *overrides)
    for name, rows in tested.groupby("part"):
        expected = metrics.roc_auc_score(rows["a"], rows["score"])
        assert read_results()[0]["test_sets"][name]["auc"] == pytest.approx(expected)


def test_invalid_file_is_refused_with_its_bags_and_rows(binary):
    valid = binary[[*KEYS, "score_HER2+"]].assign(true=binary["status"])
    bag, repeat, fold = valid.loc[3, KEYS]

    def replace_cell(column, value):
        table = valid.astype(object)
        table.loc[3, column] = value
        return table

    cases = [
        (valid.drop(3), f"1 row missing: {bag} (repeat {repeat}, fold {fold})"),
        (pd.concat([valid, valid[3:4]]), f"1 row duplicated: {bag} (rows 5 and 98)"),
        (replace_cell("fold", (fold + 1) % 3), f"does not test: {bag} (row 5:"),
        (replace_cell("bag", "s99"), "not in the dataset: s99 (row 5)"),
        (replace_cell("score_HER2+", np.inf), f"finite number, but has 'inf' for {bag} (row 5)"),
        (replace_cell("score_HER2+", None), f"finite number, but has '' for {bag} (row 5)"),
        (replace_cell("true", "other"), "one of the classes"),
        (valid.assign(true="HER2+"), "The first should be HER2-."),
        (valid.rename(columns={"score_HER2+": "p"}), "There is no column score_HER2"),
        (valid.drop(columns="fold"), "There is no column fold"),
    ]
    command = ("import", "predictions=outside.csv", *BINARY)
    for table, message in cases:
        table.to_csv("outside.csv", index=False)
        error = run_cli(*command, "name=x").err
        assert "error: outside.csv: " in error and message in error
    valid.to_csv("outside.csv", index=False)
    assert "do not match the folds" in run_cli(*command, "name=x", "seed=5").err
    assert "needs a file and a name" in run_cli(*command).err
    assert "takes neither" in run_cli(*command, "name=x", "sensitivity=0.9").err
    assert "label_noise must be 0" in run_cli("folds", *BINARY, "protocol.label_noise=0.2").err
    assert not Path("outputs/runs").exists()


def test_clips_are_exported_and_imported_without_extraction():
    overrides = ("dataset.n_subjects=3", "cache_dir=cache")
    table = export_folds(*overrides).query("part == 'test'")
    classes = Demo(n_subjects=3).load().labels
    table = table.assign(
        **{f"score_{name}": table["bag"].str.contains(name) * 1 for name in classes}
    )
    assert import_table(table, *overrides)["accuracy"] == 1
    assert not list(Path("cache").rglob("*.npz"))


@pytest.mark.parametrize("setting", ["calibrate=true", "sensitivity=0.8", "name=Mine"])
def test_entry_setting_is_resumed_repeated_and_logged(cohort, setting):
    run = (
        *DATA,
        "dataset.label=a",
        "protocol.n_repeats=1",
        "method=linear",
        "n_jobs=1",
        "resume=true",
    )
    key, _, value = setting.partition("=")
    run_successfully(*run, setting)
    (directory,) = Path("outputs/runs").iterdir()
    assert (key, value) in query_store("SELECT key, value FROM params")
    assert "Already finished" in run_successfully("rerun", str(directory), "resume=true").err
    assert "Already finished" not in run_successfully(*run).err
    assert [key in result for result in read_results()].count(True) == 1


def test_resume_notices_an_edited_covariate(cohort):
    run = (*BINARY, "method=covariates", "dataset.covariates=[size]", "n_jobs=1", "resume=true")
    run_successfully(*run)
    pd.read_csv("bags/labels.csv").eval("size = size + 1").to_csv("bags/labels.csv", index=False)
    assert "Already finished" not in run_successfully(*run).err


def test_dict_of_methods_names_the_entries():
    methods = {"Mean": "linear", "Pooled": ("pooling", {"grid": None})}
    protocol = ("kfold", {"n_folds": 2, "n_repeats": 1})
    results, predictions = benchmark(("planted", {"n_bags": 16}), methods, None, protocol, n_jobs=1)
    assert results["name"].tolist() == list(predictions["name"].unique()) == list(methods)


def test_same_estimator_run_twice_is_one_entry():
    dataset = ("planted", {"n_bags": 16})
    protocol = ("kfold", {"n_folds": 2, "n_repeats": 1})
    for methods in (Pooling(C=1), [Pooling(C=2), Pooling(C=1), Pooling(C=1)]):
        benchmark(dataset, methods, None, protocol, n_jobs=1)
    assert len(compare(load_runs("outputs")).leaderboard) == 2
