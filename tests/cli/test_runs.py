import json
import shutil
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from urllib.request import urlopen

import pandas as pd
import psutil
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
    spawn_cli,
    wait_for_exit,
)

from milbench.config import catalog


def test_demo_runs_from_video_to_mlflow():
    outcome = run_successfully("n_jobs=1", "cache_dir=cache")
    (result,) = read_results()
    (directory,) = Path("outputs/runs").iterdir()
    table = pd.read_csv(directory / "predictions.csv")
    assert list(table)[:6] == ["bag", "subject", "repeat", "fold", "true", "predicted"]
    assert list(table)[6:] == [f"score_{name}" for name in result["classes"]]
    assert (table.groupby("fold")["subject"].nunique() == 1).all()
    assert result["accuracy"] == (table["true"] == table["predicted"]).mean() > 0.6
    assert [result[k] for k in catalog.PLUGIN_GROUPS] == ["demo", "stip", "dlmil", "loso"]
    assert "demo (synthetic)" in outcome.out and str(directory) in outcome.out

    assert read_statuses() == ["FINISHED"]
    metrics = dict(query_store("SELECT key, value FROM latest_metrics"))
    for name in ("accuracy", "time_features_s", "cpu_fit_s", "peak_memory_mb", "n_instances"):
        assert metrics[name] == result[name] > 0
    assert (
        len(query_store("SELECT * FROM metrics WHERE key = 'fold_accuracy'")) == result["n_folds"]
    )
    params = dict(query_store("SELECT key, value FROM params"))
    assert params["method.n_words"] == str(result["params"]["method.n_words"])
    logged = {path.name for path in Path("outputs/mlartifacts").rglob("*.*")}
    assert {"config.yaml", "confusion.png", "predictions.csv", "result.json"} <= logged

    run_successfully("n_jobs=2", "cache_dir=cache", "output_dir=again")
    (again,) = read_results("again")
    assert again["features_cached"] and not result["features_cached"]
    assert again["time_features_s"] == result["time_features_s"]
    assert read_predictions("again") == read_predictions()


def test_partial_dataset_is_marked_in_terminal_result_and_mlflow(real_data, tmp_path):
    (tmp_path / "clips").mkdir()
    for clip in real_data("weizmann").rglob("[di]*_[jr][ua][nc]*.avi"):
        shutil.copy(clip, tmp_path / "clips")
    outcome = run_successfully("dataset=weizmann", "dataset.root=clips", "method=bow", "n_jobs=1")
    assert "partial: 8 of 90" in outcome.out
    assert (read_results()[0]["n_bags"], read_results()[0]["n_bags_expected"]) == (8, 90)
    assert query_store("SELECT value FROM tags WHERE key = 'data'") == [
        ("weizmann (partial: 8 of 90)",)
    ]


def test_sweep_gives_a_parameter_to_the_methods_that_have_it():
    outcome = run_successfully(
        "-m", "method=bow,pooling", "method.n_words=4,8", "n_jobs=1", *TINY_RUN
    )
    ran = sorted((r["method"], r["params"].get("method.n_words", 0)) for r in read_results())
    assert ran == [("bow", 4), ("bow", 8), ("pooling", 0)]
    assert len({result["folds_fingerprint"] for result in read_results()}) == 1
    assert outcome.out.count("planted (synthetic)") == 1
    assert outcome.err.count("method=pooling has no n_words and runs without it.") == 1


def test_planted_witnesses_give_an_instance_auc():
    run_successfully("method=misvm", "n_jobs=1", "dataset=planted", "protocol.n_folds=2")
    assert read_results()[0]["instance_auc"] > 0.9


def test_a_set_parameter_leaves_the_grid():
    def get_method_config(*overrides):
        return yaml.safe_load(run_successfully("method=mind", *overrides, "--cfg").out)["method"]

    assert get_method_config()["C"] == "tuned"
    assert get_method_config("method.C=5")["C"] == 5 and "C" not in get_method_config(
        "method.C=5"
    ).get("grid", {})
    assert get_method_config("method.grid.C=[1,2]")["grid"]["C"] == [1, 2]
    assert "grid" not in get_method_config("method.grid=null")


def test_jobs_of_a_sweep_keep_their_own_values():
    sweep = ("-m", "method=pooling", "method.grid={C:[1,2]},null,{gamma:[3]}", "dataset=planted")
    outcome = run_successfully(*sweep, "seed=4,5", "dataset.seed=${seed}", "--cfg")
    configs = list(yaml.safe_load_all(outcome.out))
    assert [config["dataset"]["seed"] for config in configs] == [4, 5] * 3
    grids = [config["method"].get("grid", {}).get("C") for config in configs[::2]]
    assert grids == [[1, 2], None, catalog.get_option("method", "pooling").config["grid"]["C"]]


def test_dataset_brings_the_papers_sizes_and_the_command_line_overrides_them():
    def get_sizes(*overrides):
        method = yaml.safe_load(run_successfully(*overrides, "--cfg").out)["method"]
        return method["n_words"], method["n_rounds"]

    assert get_sizes("dataset=kth") == (400, 500)
    assert get_sizes("dataset=weizmann") == (200, 300)
    assert get_sizes("dataset=weizmann", "method.n_words=1e2") == (100, 300)


@pytest.mark.parametrize("group", ["dataset", "feature", "method", "protocol", "experiment", "row"])
def test_every_option_is_listed_and_builds(group):
    listing = run_successfully("list", group).out
    for name, option in catalog.list_options(group).items():
        assert option.config["description"] in listing
        outcome = run_cli("-m", f"{group}={name}", "--cfg")
        is_torch_missing = find_spec("torch") is None and "needs PyTorch" in outcome.err
        assert outcome.code == 0 or is_torch_missing, outcome.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("method=dlmi", "Did you mean dlmil?"),
        ("dataset=KTH", "Did you mean kth?"),
        ("metod=bow", "Did you mean method?"),
        ("+metod=bow", "Did you mean method?"),
        ("method.nwords=3", "Did you mean n_words?"),
        ("+method.nwords=3", "Did you mean n_words?"),
        ("-m method=bow,dlmil method.nwords=3", "Did you mean n_words?"),
        ("method.n_words=-3", "greater than or equal to 1"),
        ("method.n_words=many", "valid integer"),
        ("method=misvm method.kernel=cubic", "'linear' or 'rbf'"),
        ("method.grid.C=3", "A grid lists values"),
        ("method.random_state=3", "set seed instead"),
        ("hydra.run.dir=here", "Runs go to output_dir"),
        ("-m hydra.sweeper.max_batch_size=2", "has no effect here"),
        ("rerun", "needs one run directory"),
        ("rerun outputs", "is not a run directory"),
        ("seed=abc", "seed='abc' is not valid"),
        ("method=bow,dlmil", "Add -m"),
        ("experiment=paper", "Add -m"),
        ("hydra/launcher=joblib", "Add -m"),
        ("-m hydra/launcher=jolib", "Did you mean joblib?"),
        ("-m hydra/launcher=submitit_local hydra.launcher.partiton=a", "slurm_partiton"),
        ("metric=acuracy", "Did you mean accuracy?"),
        ("-m experiment=paper method=bow", "contradicts row="),
        ("dataset=planted feature=stip", "takes no feature"),
        ("dataset=planted protocol=loso", "needs subjects"),
        ("dataset=planted protocol=split", "no official split"),
        ("dataset=file dataset.path=absent.csv", "absent.csv"),
        ("output_dir=${oc.env:HOME}/x", "${oc.env:HOME} is not expanded"),
        ("report output_dir=${now:%Y}", "${now:%Y} is not expanded"),
        ("reprot", "Did you mean report?"),
        ("--fast", "Expected key=value"),
        ("report", "no finished run"),
        ("ui output_dir=elsewhere", "There are no runs"),
        ("ui port=web", "not a number"),
        ("prepare shard=2 n_shards=2", "must be below"),
        ("train", "model="),
        ("train model=m protocol=split", "takes no protocol"),
        ("model=m", "saves no model"),
    ],
)
def test_invalid_command_gets_a_short_message(arguments, message):
    outcome = run_cli(*arguments.split())
    assert outcome.code == 1 and message in outcome.err
    assert "Traceback" not in outcome.err and len(outcome.err.splitlines()) <= 4
    assert "FINISHED" not in read_statuses()


@pytest.mark.parametrize("name", ["résultats 2027", "a,b=[c]", "1e3", "50%20?", "${x}", "it's"])
def test_output_directory_may_contain_special_characters(name):
    Path("outputs").rename(name)
    run_successfully(f"output_dir={name}", "method=pooling", "n_jobs=1", *TINY_RUN)
    assert [path.name for path in Path().iterdir()] == [name]
    assert read_statuses(name) == ["FINISHED"]
    run_successfully("report", f"output_dir={name}")


def test_class_names_stay_text():
    labels = ["=1+1", "a[b]@(c)%/../$x^{$"]
    rows = [
        (f"@{i}", labels[i % 2], i % 2 + j / 7 + i / 9, i * j % 5)
        for i in range(12)
        for j in range(3)
    ]
    pd.DataFrame(rows, columns=["bag", "label", "x", "y"]).to_csv("bags.csv", index=False)
    run_successfully("dataset=file", "dataset.path=bags.csv", "method=pooling", "n_jobs=1")
    (table,) = read_predictions().values()
    assert b",'=1+1," in table and b",=1+1" not in table and b"\n@" not in table
    assert sorted(read_results()[0]["classes"]) == labels
    assert len(query_store("SELECT * FROM latest_metrics WHERE key LIKE 'recall.%'")) == 2


@pytest.mark.parametrize("command", ["--help", "list"])
def test_light_commands_import_nothing_heavy(command):
    line = [sys.executable, "-X", "importtime", "-m", "milbench", command]
    imports = subprocess.run(line, capture_output=True, text=True, check=True).stderr
    assert not {"mlflow", "numba", "sklearn", "numpy"} & set(imports.split())


def test_ui_serves_the_runs_on_loopback_and_stops_all_its_processes():
    run_successfully("method=pooling", "n_jobs=1", *TINY_RUN)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert "Choose another" in run_cli("ui", f"port={port}").err
    ui = spawn_cli("ui", f"port={port}")
    try:
        assert any(f"http://127.0.0.1:{port}" in line for line in ui.stdout)
        processes = psutil.Process(ui.pid).children(recursive=True)
        hosts = {c.laddr.ip for process in processes for c in process.net_connections()}
        ((run_id,),) = query_store("SELECT run_uuid FROM runs")
        url = f"http://127.0.0.1:{port}/get-artifact?run_id={run_id}&path=result.json"
        with urlopen(url) as response:
            assert json.load(response) == read_results()[0]
    finally:
        ui.terminate()
    assert wait_for_exit(ui).code == 0 and hosts == {"127.0.0.1"}
    assert not any(process.is_running() and process.status() != "zombie" for process in processes)
