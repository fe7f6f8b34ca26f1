import socket
import sqlite3
from contextlib import closing

import pytest
from command_line import TINY_RUN, query_store, run_cli, run_successfully
from made_up_runs import made_up_run

from milbench.persistence.run_directory import RunDirectory
from milbench.tracking.logger import MlflowLogger
from milbench.tracking.passwords import redact_password, strip_credentials
from milbench.tracking.view import create_view_links

BOW = ("method=bow", "method.n_words=3", "n_jobs=1", *TINY_RUN)


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    outputs = tmp_path_factory.mktemp("home") / "my résults %20"
    assert "Could not log" not in run_successfully(*BOW, f"output_dir={outputs}").err
    return outputs


def test_special_characters_create_no_second_directory(outputs):
    assert list(outputs.parent.iterdir()) == [outputs]
    assert query_store("SELECT status FROM runs", outputs) == [("FINISHED",)]


def test_no_metric_shares_a_name_with_a_parameter(outputs):
    metrics = {key for (key,) in query_store("SELECT key FROM latest_metrics", outputs)}
    params = {key for (key,) in query_store("SELECT key FROM params", outputs)}
    assert not metrics & params
    assert {"n_bags", "method.n_words"} <= params and {"score", "accuracy"} <= metrics


def test_the_link_finds_a_run_behind_a_thousand_newer_experiments(outputs):
    rows = [(f"newer {index}", 2**42 + index) for index in range(1000)]
    with closing(sqlite3.connect(outputs / "mlflow.db")) as database, database:
        database.executemany(
            "INSERT INTO experiments (name, creation_time, artifact_location, lifecycle_stage) "
            "VALUES (?, ?, '', 'active')",
            rows,
        )
    assert list(create_view_links(MlflowLogger(outputs))) == ["milbench"]


@pytest.mark.parametrize(("n_folds", "n_steps"), [(9, 50), (100, 20)])
def test_every_fold_has_its_curves_with_their_ends(n_folds, n_steps, outputs):
    run = made_up_run(subjects=n_folds, n_bags=200)
    directory = RunDirectory(outputs / "runs" / str(n_folds))
    for index, fold in enumerate(run.result["folds"]):
        fold["curves"] = {"loss (train)": [index + epoch / 100 for epoch in range(50)]}
    run.write(directory.path)
    start = {"id": str(n_folds), "name": str(n_folds), "experiment": "milbench", "time": 1}
    labels = {key: run.result[key] for key in ("dataset", "synthetic", "n_bags", "n_bags_expected")}
    directory.write_start(start | {"params": labels, "tags": {}})
    directory.unlogged_marker.touch()
    MlflowLogger(outputs).log_pending_runs()
    logged = query_store(
        f"SELECT key, step, value FROM metrics JOIN runs USING (run_uuid) WHERE name = {n_folds}",
        outputs,
    )
    for index in range(n_folds):
        name = f"loss _28train_29/fold_{index}"
        curve = {step: value for key, step, value in logged if key == name}
        assert len(curve) == n_steps and {0, 49} <= curve.keys()
        assert curve == {step: index + step / 100 for step in curve}


@pytest.mark.parametrize(
    "uri",
    [
        "http://me:sesame@{host}",
        "http://me:open%2Fsesame@{host}/",
        "postgresql://me:sesame@{host}/db",
        "mysql://me@{host}/db?password=sesame",
        "mistyped://me:sesame@{host}",
    ],
)
def test_no_command_prints_the_password(uri, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("MILBENCH_DEBUG", "1")
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        uri = uri.format(host=f"127.0.0.1:{closed_socket.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        for arguments in (["report"], BOW, ["sync"], ["ui"]):
            outcome = run_cli(*arguments)
            assert "MLflow" in outcome.err and "sesame" not in outcome.out + outcome.err
    assert not any(
        b"sesame" in path.read_bytes() for path in tmp_path.rglob("*.*") if path.is_file()
    )


def test_a_short_password_is_redacted_only_in_the_uri(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := "https://me:a@host/path")
    assert redact_password(f"at {uri}") == "at https://me:***@host/path"
    assert strip_credentials(uri) == "https://host/path"


@pytest.mark.parametrize("password", ["sesame/open", "open@sesame", "sesame?#"])
def test_pieces_of_an_unquoted_password_are_hidden(password, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"https://me:{password}@host")
    assert "sesame" not in redact_password(f"{uri} has the port 'sesame'") + strip_credentials(uri)
