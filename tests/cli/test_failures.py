import errno
import os
import shutil
import signal
import socket
from pathlib import Path

import psutil
import pytest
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
    wait_until,
)

from milbench.tracking.history import load_history
from milbench.tracking.logger import MlflowLogger

POOLING = ("method=pooling", "n_jobs=1", *TINY_RUN)


def count_fits():
    return Path("fits").stat().st_size if Path("fits").exists() else 0


def assert_resumes_exactly(arguments):
    n_stored = len(list(Path("outputs").glob("runs/*/.folds/*.npz")))
    before = count_fits()
    run_successfully(*arguments, "n_jobs=1", "resume=true")
    assert count_fits() - before == 4 - n_stored
    assert read_statuses() == ["FINISHED"]
    run_successfully(*arguments, "n_jobs=1", "output_dir=uninterrupted")
    assert read_predictions() == read_predictions("uninterrupted")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_stopped_run_resumes(flaky, signal_number):
    Path("hang").touch()
    process = spawn_cli(*flaky, "n_jobs=2")
    wait_until(lambda: count_fits() == 4 and list(Path("outputs").glob("runs/*/.folds/*.npz")))
    workers = psutil.Process(process.pid).children(recursive=True)
    (os.killpg if signal_number == signal.SIGINT else os.kill)(
        process.pid, signal_number
    )  # as a terminal does
    outcome = wait_for_exit(process)
    assert outcome.code != 0 and "Traceback" not in outcome.err
    wait_until(lambda: not any(w.is_running() and w.status() != "zombie" for w in workers))
    if signal_number == signal.SIGKILL:
        run_successfully("sync")
    else:
        assert "method=flaky" in outcome.err and "resume=true" in outcome.err
    assert read_statuses() == ["KILLED"] and not read_results()
    Path("hang").unlink()
    assert_resumes_exactly(flaky)


def test_crashed_fold_worker_fails_only_its_job(flaky):
    Path("die").touch()
    outcome = wait_for_exit(spawn_cli("-m", *flaky, "method=flaky,pooling", "n_jobs=2"))
    assert (
        outcome.code == 1
        and "worker process died" in outcome.err
        and "Traceback" not in outcome.err
    )
    assert read_statuses() == ["FAILED", "FINISHED"]


def test_failed_job_is_reported_at_once_and_stops_no_other(flaky):
    Path("raise").touch()
    outcome = run_cli("-m", *flaky, "method=flaky,pooling", "n_jobs=1")
    assert outcome.code == 1 and outcome.err.index("injected error") < outcome.err.index("[2/2]")
    assert "1 of 2 jobs failed" in outcome.err and "pooling" in outcome.out
    assert read_statuses() == ["FAILED", "FINISHED"]
    assert "injected error" in next(Path("outputs").glob("runs/*/error.txt")).read_text()


def test_damaged_fold_is_run_again(flaky):
    Path("raise").touch()
    assert run_cli(*flaky, "n_jobs=1").code == 1
    Path("raise").unlink()
    fold = next(Path("outputs").glob("runs/*/.folds/*.npz"))
    fold.write_bytes(fold.read_bytes()[:-40])
    run_successfully(*flaky, "n_jobs=1", "resume=true")
    assert count_fits() == 3 + 3


def test_full_disk_keeps_finished_folds(flaky, monkeypatch):
    def fsync(descriptor):
        if count_fits():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        outcome = run_cli(*flaky, "n_jobs=1")
    assert (
        outcome.code == 1 and "No space left on device" in outcome.err and "outputs" in outcome.err
    )
    assert read_statuses() == ["FAILED"] and not list(Path("outputs").rglob("*.partial"))
    assert_resumes_exactly(flaky)


def test_resume_skips_only_what_is_unchanged(flaky, add_plugin):
    def count_new_fits(*arguments):
        before = count_fits()
        run_successfully(*flaky, *arguments)
        return count_fits() - before

    assert [count_new_fits("n_jobs=1"), count_new_fits("n_jobs=2", "resume=true")] == [4, 0]
    assert read_statuses() == ["FINISHED"]
    assert count_new_fits("n_jobs=1") == 4
    assert count_new_fits("n_jobs=1", "resume=true", "seed=1") == 4
    assert count_new_fits("n_jobs=1", "resume=true", "dataset.seed=1") == 4
    source, config = (Path("my plugins", n).read_text() for n in ("flaky.py", "method/flaky.yaml"))
    add_plugin("method", "flaky", source.replace("bag.sum", "bag.max"), config)
    assert count_new_fits("n_jobs=1", "resume=true") == 4


def test_eight_processes_share_a_new_store_and_cache():
    shared = ("method=pooling", "n_jobs=1", "output_dir=new", "cache_dir=cache")
    outcomes = [wait_for_exit(p) for p in [spawn_cli(*shared, f"seed={seed}") for seed in range(8)]]
    assert [outcome.code for outcome in outcomes] == [0] * 8, [outcome.err for outcome in outcomes]
    assert read_statuses("new") == ["FINISHED"] * 8
    assert len({result["time_features_s"] for result in read_results("new")}) == 1  # extracted once


def test_results_are_kept_while_the_server_is_down(monkeypatch):
    with socket.socket() as closed_socket, monkeypatch.context() as patch:
        closed_socket.bind(("127.0.0.1", 0))
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{closed_socket.getsockname()[1]}")
        patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        assert "milbench sync" in run_successfully(*POOLING).err
        assert run_cli("sync").code == 1
    assert len(read_results()) == 1 and read_statuses() == []
    run_successfully("sync")
    run_successfully("sync")
    assert read_statuses() == ["FINISHED"]


def test_results_are_kept_when_the_server_fails_during_logging(monkeypatch):
    def raise_connection_error(*arguments):
        raise ConnectionError("gone")

    with monkeypatch.context() as patch:
        patch.setattr("mlflow.MlflowClient.log_artifact", raise_connection_error)
        assert "gone" in run_successfully(*POOLING).err
    assert read_statuses() == ["RUNNING"]
    run_successfully("sync")
    assert read_statuses() == ["FINISHED"]
    assert len(query_store("SELECT * FROM metrics WHERE key = 'accuracy'")) == 1


def test_deleted_experiment_blocks_nothing():
    run_successfully(*POOLING)
    client = MlflowLogger(Path("outputs").resolve()).client
    client.delete_experiment(client.get_experiment_by_name("milbench").experiment_id)
    assert "Could not log" not in run_successfully(*POOLING, "seed=1").err
    assert read_statuses() == ["FINISHED"]
    run_successfully(*POOLING, "resume=true")
    assert read_statuses() == ["FINISHED"] * 2


def test_moved_outputs_keep_their_files():
    run_successfully(*POOLING)
    shutil.move("outputs", "moved")
    run_successfully(*POOLING, "output_dir=moved", "seed=1")
    shutil.rmtree("moved/runs")  # which leaves MLflow's copies
    assert len(load_history(Path("moved").resolve())[0]) == 2
    assert not Path("outputs").exists()
