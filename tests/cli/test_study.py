"""The commands of docs/study.md, on a generated cohort."""

import hashlib
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import run_successfully
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from milbench.persistence.run import read_run
from milbench.plugins.datasets import tcga

PAGE = Path(__file__).parents[2] / "docs" / "study.md"
N_SLIDES = 120


def compute_sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture
def slides(monkeypatch):
    """Write `breast/` and `uni/`, and return the table of slides with their mean features."""
    rng = np.random.default_rng(0)
    patients = np.arange(N_SLIDES) % 100
    table = pd.DataFrame({"case_id": [f"TCGA-S{p % 5}-{p:04}" for p in patients]})
    table.index = [f"{case}-01Z-00-DX{i // 100}" for i, case in enumerate(table["case_id"])]
    table["slide_id"] = table.index + ".svs"
    table["age"] = rng.integers(30, 90, 100)[patients]
    table["site"] = table["case_id"].str[5:7]
    table["oncotree_code"] = np.where(patients < 90, "IDC", "ILC")
    table["train"] = 1
    table["TP53_mut"] = patients // 5 % 2
    for directory, n_features in (("uni", 6), ("breast/features", 4)):
        Path(directory).mkdir(parents=True)
        bags = rng.normal(size=(N_SLIDES, 4, n_features))
        bags[:, :, 0] += table[["TP53_mut"]].to_numpy()
        for name, bag in zip(table.index, bags, strict=True):
            np.save(f"{directory}/{name}.npy", bag)
    cohort = tcga.TCGABreast.cohort
    table.to_csv(f"breast/{cohort.table}", index=False)
    lines = sorted(f"{compute_sha256(p)}  {p.name}\n" for p in Path("breast/features").iterdir())
    cohort = replace(
        cohort,
        table_sha256=compute_sha256(Path("breast", cohort.table)),
        features_digest=hashlib.sha256("".join(lines).encode()).hexdigest(),
        splits={},
    )
    monkeypatch.setattr(tcga.TCGABreast, "cohort", cohort)
    return table.assign(feature=bags[:, :, 0].mean(axis=1))


def list_commands():
    """Return the arguments of each command of the page, with the shell array expanded."""
    script = "".join(re.findall(r"```sh\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL))
    array = re.search(r"cohort=\((.*?)\)\n", script, re.DOTALL)
    script = script.replace(array[0], "").replace('"${cohort[@]}"', array[1].replace("\n", " "))
    return [shlex.split(line.removeprefix("python -m milbench")) for line in script.splitlines()]


def write_outside_predictions(slides):
    tables = []
    for _, rows in pd.read_csv("folds.csv").join(slides, "bag").groupby(["repeat", "fold"]):
        train = rows[rows["part"] == "train"]
        test = rows[rows["part"] == "test"]
        assert set(train["site"]).isdisjoint(test["site"])
        model = LogisticRegression().fit(train[["feature"]], train["TP53_mut"])
        tables.append(test.assign(score_1=model.predict_proba(test[["feature"]])[:, 1]))
    pd.concat(tables)[["bag", "repeat", "fold", "score_1"]].to_csv("clam.csv", index=False)


def compute_patient_auc(predictions, slides):
    rows = predictions.join(slides, "bag").groupby(["repeat", "fold", "case_id"])
    folds = rows[["TP53_mut", "score_1"]].mean().groupby(["repeat", "fold"])
    return np.mean([roc_auc_score(fold["TP53_mut"], fold["score_1"]) for _, fold in folds])


def test_walk_through_gives_one_table_with_the_scores_of_scikit_learn(slides):
    for arguments in list_commands():
        if ">" in arguments:
            Path(arguments[-1]).write_text(run_successfully(*arguments[:-2]).out)
            write_outside_predictions(slides)
        elif arguments[0] == "report":
            run_successfully(*arguments)
        else:
            run_successfully(*arguments, "n_jobs=1")
    runs = [read_run(directory) for directory in Path("outputs/runs").iterdir()]
    assert {run.result["n_bags"] for run in runs} == {110}
    leaderboard = pd.read_csv("outputs/leaderboard.csv").set_index("entry")
    expected = [compute_patient_auc(run.predictions, slides) for run in runs]
    assert sorted(leaderboard["score"]) == pytest.approx(sorted(expected)) and len(expected) == 9
    assert leaderboard.index[leaderboard["p_value"].isna()].tolist() == ["clinical"]
    assert "CLAM" in Path("outputs/leaderboard.tex").read_text("utf-8")
    assert list(Path("outputs/report_figures").glob("*roc*.pdf"))
