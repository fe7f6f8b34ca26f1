import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import run_cli, run_successfully

from milbench.persistence.run import read_run

DATASET = ("dataset=file", "dataset.path=slides")
FOLDS = ("protocol.n_folds=3", "protocol.n_repeats=1")
COVARIATES = "dataset.covariates=[age,site]"


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    """Write two slides of noise per patient, whose class follows from the age."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    ages = np.r_[rng.integers(30, 45, 12), rng.integers(65, 80, 12)]
    table = pd.DataFrame({"patient": [f"p{index}" for index in range(24)], "age": ages})
    table = table.assign(site=["a", "b", "c"] * 8, label=np.where(ages > 55, "tumor", "normal"))
    table = table.loc[table.index.repeat(2)].assign(slide_id=[f"s{i}" for i in range(48)])
    Path("slides").mkdir()
    for name in table.slide_id:
        np.save(f"slides/{name}.npy", rng.normal(size=(4, 3)))
    table.to_csv("slides/labels.csv", index=False)
    return table


def test_runs_with_and_without_covariates_share_their_folds():
    run_successfully("-m", "method=covariates,pooling", COVARIATES, *DATASET, *FOLDS)
    run_successfully("method=pooling", *DATASET, *FOLDS)
    results = [read_run(path).result for path in Path("outputs/runs").iterdir()]
    assert len({(each["data_fingerprint"], each["folds_fingerprint"]) for each in results}) == 1
    outcomes = [(bool(each["schema"]["covariates"]), each["accuracy"] > 0.9) for each in results]
    assert sorted(outcomes) == [(False, False), (True, True), (True, True)]


def test_model_of_patients_predicts_patients_from_their_covariates(table):
    options = ("method=linear", "dataset.bag=patient", COVARIATES)
    run_successfully("train", *options, *DATASET, "model=a.model")
    output = run_successfully("predict", "model=a.model", "input=slides").out
    predictions = pd.read_csv(io.StringIO(output))
    expected = table[["patient", "label"]].drop_duplicates()
    assert predictions[["bag", "predicted"]].to_numpy().tolist() == expected.to_numpy().tolist()
    table.drop(columns="age").to_csv("slides/labels.csv", index=False)
    assert "lacks the covariates age" in run_cli("predict", "model=a.model", "input=slides").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("method=misvm", COVARIATES), "cannot use"), (("method=covariates",), "needs covariates")],
)
def test_unsuitable_method_stops_before_a_run_starts(arguments, message):
    assert message in run_cli(*arguments, *DATASET, *FOLDS).err
    assert not Path("outputs/runs").exists()


def test_changed_covariate_values_are_not_resumed(table):
    arguments = ("method=covariates", COVARIATES, *DATASET, *FOLDS, "resume=true")
    run_successfully(*arguments)
    table.assign(age=table.age + table.index % 5).to_csv("slides/labels.csv", index=False)
    run_successfully(*arguments)
    assert len(list(Path("outputs/runs").iterdir())) == 2
