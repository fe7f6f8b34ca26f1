"""A run's directory is its complete record."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml
from command_line import (
    TINY_RUN,
    query_store,
    read_predictions,
    read_results,
    read_statuses,
    run_cli,
    run_successfully,
)

from milbench import benchmark
from milbench.plugins.methods import Pooling
from milbench.tracking.logger import MlflowLogger
from milbench.utils.fingerprint import compute_code_digest

SMALL = ("n_jobs=1", *TINY_RUN)
READING = """
import json
from pathlib import Path
from milbench import Method

COLUMN = json.loads(({path}).read_text())

class Reading(Method):
    def _fit(self, bags, y, groups):
        self.column_ = COLUMN

    def _scores(self, bags):
        import numpy as np
        return np.array([bag[:, self.column_].max() - 2 for bag in bags])
"""


def list_reported_methods(*arguments):
    page = Path(run_successfully("report", *arguments).out.splitlines()[0])
    return sorted(pd.read_csv(page.with_name("leaderboard.csv"))["method"])


def get_only_run_directory(outputs="outputs"):
    (directory,) = Path(outputs, "runs").iterdir()
    return str(directory)


def delete_store():
    Path("outputs/mlflow.db").unlink()
    shutil.rmtree("outputs/mlartifacts")


def test_report_and_sync_work_from_the_run_directories_alone():
    run_successfully("-m", "method=pooling,mind", *SMALL)
    shutil.copytree("outputs/runs", "bare/runs")
    assert list_reported_methods("output_dir=bare") == ["mind", "pooling"]
    assert "2 runs" in run_successfully("sync", "output_dir=bare").out
    assert "0 runs" in run_successfully("sync", "output_dir=bare").out
    assert read_statuses("bare") == ["FINISHED"] * 2
    accuracies = query_store("SELECT value FROM latest_metrics WHERE key = 'accuracy'", "bare")
    assert sorted(value for (value,) in accuracies) == sorted(r["accuracy"] for r in read_results())


def test_copied_run_directories_join_the_report_and_the_store():
    run_successfully("method=pooling", *SMALL)
    run_successfully("method=mind", *SMALL, "output_dir=theirs")
    shutil.copytree("theirs/runs", "outputs/runs", dirs_exist_ok=True)
    (Path("outputs/runs/truncated")).mkdir()
    Path("outputs/runs/truncated/run.json").write_text("{")
    assert list_reported_methods() == ["mind", "pooling"]
    assert "Left out truncated" in run_successfully("sync").err
    assert read_statuses() == ["FINISHED"] * 2


def test_a_deleted_run_stays_out_until_it_is_restored():
    run_successfully("-m", "method=pooling,mind", *SMALL)
    client = MlflowLogger(Path("outputs").resolve()).client
    ((run_id,),) = query_store("SELECT run_uuid FROM runs WHERE name LIKE '%mind%'")
    client.delete_run(run_id)
    run_successfully("sync")
    assert list_reported_methods() == ["pooling"] and read_statuses() == ["FINISHED"]
    client.restore_run(run_id)
    assert list_reported_methods() == ["mind", "pooling"]
    client.delete_run(run_id)
    assert list_reported_methods() == ["pooling"]
    delete_store()
    assert list_reported_methods() == ["pooling"]


def test_report_from_a_shared_store_has_the_runs_of_others(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('outputs/mlflow.db').resolve()}")
    run_successfully("method=mind", *SMALL, "output_dir=theirs")
    run_successfully("method=pooling", *SMALL, "output_dir=mine")
    assert (
        list_reported_methods("output_dir=mine")
        == list_reported_methods("output_dir=new")
        == ["mind", "pooling"]
    )


def test_a_resumed_sweep_owns_the_runs_that_it_skipped():
    run_successfully("method=pooling", *SMALL)
    outcome = run_successfully("-m", "method=pooling,mind", *SMALL, "resume=true")
    sweep = next(word for word in outcome.out.split() if word.startswith("sweep="))
    delete_store()
    assert list_reported_methods(sweep) == ["mind", "pooling"]


def test_rerun_repeats_a_run_and_takes_further_overrides():
    run_successfully("method=nsk", "method.gamma=3", "method.grid.C=[1,5]", "seed=4", *SMALL)
    directory = get_only_run_directory()
    run_successfully("rerun", directory, "output_dir=again", "n_jobs=1")
    assert read_predictions("again") == read_predictions()

    def get_config(*overrides):
        return yaml.safe_load(run_successfully("rerun", directory, "--cfg", *overrides).out)

    assert get_config()["method"]["grid"] == {"C": [1, 5]}
    changed = get_config("method.C=2", "seed=1")
    assert (changed["method"]["gamma"], changed["method"]["C"], changed["seed"]) == (3, 2, 1)
    assert "grid" not in changed["method"]
    other = get_config("method=pooling")
    assert other["method"]["gamma"] == "tuned" and other["dataset"]["n_bags"] == 24
    assert "differ from" in run_successfully("rerun", directory, "dataset.seed=1", "n_jobs=1").err


def test_rerun_repeats_an_object_from_python():
    benchmark(("planted", {"n_bags": 24}), Pooling(C=3), n_jobs=1)
    run_successfully("rerun", get_only_run_directory(), "output_dir=again", "n_jobs=1")
    assert list(read_predictions("again").values()) == list(read_predictions().values())


def test_rerun_builds_nothing_but_plugins():
    run_successfully("method=pooling", *SMALL)
    path = Path(get_only_run_directory(), "config.yaml")
    config = yaml.safe_load(path.read_text())
    config["method"]["statistics"] = {"_target_": "zipfile.ZipFile", "file": "made", "mode": "w"}
    path.write_text(yaml.safe_dump(config))
    assert "no class of milbench" in run_cli("rerun", get_only_run_directory()).err
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("column.json", 'Path(__file__).parent / "column.json"'),
        ("reading.json", 'Path(__file__).with_suffix(".json")'),
        ("tables/0.txt", 'next(Path(__file__).with_name("tables").iterdir())'),
    ],
)
def test_resume_key_covers_a_plugins_files_but_not_its_comments(add_plugin, name, path):
    def is_skipped(column, comment=""):
        (file := Path("my plugins", name)).parent.mkdir(exist_ok=True)
        file.write_text(str(column))
        os.utime(file, (0, 0))
        Path("my plugins/job.log").write_text(comment)
        source = f'"""{comment}"""  # {comment}' + READING.format(path=path)
        add_plugin("method", "reading", source, "_target_: reading.Reading")
        return "Already finished" in run_successfully("method=reading", *SMALL, "resume=true").err

    assert [is_skipped(0), is_skipped(0, "new words"), is_skipped(1)] == [False, True, False]


def test_the_fingerprint_of_a_run_on_bags_covers_no_video_code(monkeypatch):
    read, read_bytes = set(), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read.add(path) or read_bytes(path))
    compute_code_digest.cache_clear()
    run_successfully("method=pooling", *SMALL)
    packages = {path.parent.name for path in read if path.suffix == ".py"}
    assert {"methods", "numerics"} <= packages and not packages & {"media", "features", "report"}
