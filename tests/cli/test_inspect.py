from pathlib import Path

import numpy as np
import pandas as pd
from command_line import run_successfully


def test_inspect_describes_a_table_and_writes_no_run():
    bags = np.repeat(np.arange(24), 3)
    table = pd.DataFrame({"bag": bags, "subject": bags // 2, "label": np.where(bags < 8, "a", "b")})
    table[["height", "width"]] = np.random.default_rng(0).normal(size=(72, 2))
    table.to_csv("bags.csv", index=False)
    arguments = ("dataset=file", "dataset.path=bags.csv", "protocol.n_folds=4")
    output = run_successfully("inspect", *arguments, "protocol.n_repeats=1").out
    for text in ("24 bags, 72 instances", "a 8, b 16", "Subjects: 12", "kfold, 4 folds"):
        assert text in output
    assert "test: 6 bags per fold" in output and not Path("outputs/runs").exists()


def test_inspect_extracts_no_features():
    output = run_successfully("inspect", "cache_dir=cache").out
    assert "demo (synthetic)" in output and "loso" in output
    assert not list(Path("cache").rglob("*.npz"))
