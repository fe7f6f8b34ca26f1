import pytest
from command_line import query_store, read_statuses
from made_up_runs import made_up_run

from milbench.persistence.run_directory import NEVER_LOGGED, RunDirectory
from milbench.tracking.logger import MlflowLogger


@pytest.fixture
def directory(tmp_path):
    directory = RunDirectory(tmp_path / "runs" / "a b")
    labels = {"dataset": "toy", "synthetic": True, "n_bags": 1, "n_bags_expected": 1}
    start_record = {"id": "1", "name": "1", "experiment": "milbench", "time": 1, "tags": {}}
    directory.write_start(start_record | {"params": labels})
    directory.unlogged_marker.write_text(NEVER_LOGGED)
    return directory


def test_two_loggers_log_a_run_once(directory, tmp_path):
    loggers = [MlflowLogger(tmp_path), MlflowLogger(tmp_path)]
    with directory.lock():
        assert [logger.log_pending_runs() for logger in loggers] == [0, 0]
        assert read_statuses(tmp_path) == ["RUNNING"]
        made_up_run().write(directory.path)
    assert [logger.log_pending_runs() for logger in loggers] == [1, 0]
    assert read_statuses(tmp_path) == ["FINISHED"]


def test_run_that_is_deleted_while_running_is_logged_again(directory, tmp_path):
    logger = MlflowLogger(tmp_path)
    with directory.lock():
        logger.log_pending_runs()
        made_up_run().write(directory.path)
    ((run_id,),) = query_store("SELECT run_uuid FROM runs", tmp_path)
    logger.client.delete_run(run_id)
    logger.log_pending_runs()
    assert read_statuses(tmp_path) == ["FINISHED"]


def test_long_names_stay_distinct_and_within_the_limit(directory, tmp_path):
    directory.write_start(directory.read_start() | {"name": "n" * 400})
    classes = [f"{'a/' * 150}{index}" for index in range(2)]
    run = made_up_run(classes=classes, correct=[False, True, False, False] * 10, n_bags=40)
    run.write(directory.path)
    MlflowLogger(tmp_path).log_pending_runs()
    rows = query_store("SELECT value, length(key) FROM metrics WHERE key LIKE 'recall%'", tmp_path)
    assert sorted(value for value, length in rows if length <= 250) == [0, 0.5]
    assert query_store("SELECT length(name) <= 250 FROM runs", tmp_path) == [(1,)]
