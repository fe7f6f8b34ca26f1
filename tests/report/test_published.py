import pytest

from milbench import benchmark
from milbench.persistence.run import Run, read_run
from milbench.report.leaderboard import format_comparison


def test_hipt_figures_appear_only_beside_its_folds_and_targets(real_data, tmp_path):
    pytest.importorskip("torch")
    real_data("tcga_kidney")
    benchmark("tcga_kirp", "linear", output_dir=tmp_path, n_jobs=1)
    (path,) = tmp_path.glob("runs/*/result.json")
    run = read_run(path.parent)
    rows = [line.split() for line in format_comparison([run]).splitlines()]
    assert ["HIPT,", "published", "[1]", "0.670"] in rows
    table = run.predictions
    other_folds = table.assign(fold=table.groupby("subject").ngroup() % 5)
    other_targets = table.assign(event=1 - table["event"].astype(float))
    for changed in (other_folds, other_targets):
        assert "HIPT" not in format_comparison([Run(run.result, changed).rescore()])
