import shutil
import traceback

import pytest
from command_line import run_cli, run_successfully
from made_up_runs import made_up_run as create_run

from milbench.cli.terminal import format_sweep_summary
from milbench.config.run_config import Config, Settings
from milbench.persistence.failed_run import FailedRun, record_failed_jobs
from milbench.persistence.run_directory import RunDirectory
from milbench.runs.identity import get_run_parameters
from milbench.tracking.history import load_history


def start_run(output_directory, method, time=0, **params):
    directory = RunDirectory(output_directory / "runs" / f"{method}{time}")
    params |= {"method": method, "protocol": "loso", "data_fingerprint": "toy90"}
    params |= {"dataset": "toy", "synthetic": False, "n_bags": 90, "n_bags_expected": 90}
    record = {"id": directory.path.name, "name": method, "experiment": "e", "time": time}
    directory.write_start(record | {"tags": {}, "params": params})
    return directory


def test_every_output_names_the_runs_without_a_result_and_their_causes(tmp_path):
    create_run("good").write(start_run(tmp_path, "good").path)
    (start_run(tmp_path, "crashing").path / "error.txt").write_text("ValueError: singular matrix")
    start_run(tmp_path, "interrupted")
    truncated = start_run(tmp_path, "truncated").path
    create_run("truncated").write(truncated)
    (truncated / "result.json").write_text("{")
    (start_run(tmp_path, "anonymous").path / "run.json").write_text("{")
    with start_run(tmp_path, "busy").lock():
        run_successfully("report", f"output_dir={tmp_path}")
    for name in ("report.html", "leaderboard.md", "leaderboard.tex"):
        text = (tmp_path / name).read_text("utf-8")
        for phrase in ("crashing (failed)", "interrupted (killed)", "truncated (unreadable)"):
            assert phrase in text
        for phrase in ("busy (running)", "anonymous0", "singular matrix", "result.json is damaged"):
            assert phrase in text


@pytest.mark.parametrize(
    ("time", "params", "expected"),
    [(2, {}, []), (2, {"method.device": "cpu"}, []), (0, {}, ["a"]), (2, {"seed": 1}, ["a"])],
)
def test_only_a_later_success_of_the_same_config_hides_a_failure(tmp_path, time, params, expected):
    start_run(tmp_path, "a", 1)
    create_run("a").write(start_run(tmp_path, "a", time, **params).path)
    assert [failure.name for failure in load_history(tmp_path)[1]] == expected


def test_a_failure_that_only_mlflow_has_is_named_with_its_cause(tmp_path):
    directory = start_run(tmp_path, "crashing")
    (directory.path / "error.txt").write_text("ValueError: singular matrix")
    directory.unlogged_marker.touch()
    run_successfully("sync", f"output_dir={tmp_path}")
    shutil.rmtree(tmp_path / "runs")
    error = run_cli("report", f"output_dir={tmp_path}").err
    assert "no finished run" in error
    assert "crashing (failed): ValueError: singular matrix" in error


def test_a_job_without_a_run_directory_is_named_until_its_options_run(tmp_path):
    config = Config({"method": "a"}, settings=Settings(output_dir=str(tmp_path)), title="method=a")
    record_failed_jobs([config], {"method=a": "Out of memory."}, start_time=5)
    for method, time, expected in (("a", 4, 1), ("b", 6, 1), ("a", 6, 0)):
        create_run(method).write(start_run(tmp_path, method, time, seed=0).path)
        assert [each.cause for each in load_history(tmp_path)[1]] == ["Out of memory."] * expected


@pytest.mark.parametrize("overrides", [{}, {"C": 5.0}, {"C": "invalid"}])
def test_a_sibling_with_other_parameters_does_not_hide_a_failed_job(tmp_path, overrides):
    settings = Settings(output_dir=str(tmp_path))
    failed = Config({"method": "nsk"}, [{"method": overrides}], settings, title="job")
    record_failed_jobs([failed], {"job": "Out of memory."}, start_time=5)
    sibling = Config({"method": "nsk"}, [{"method": {"C": 2.0}}])
    directory = start_run(tmp_path, "nsk", 6, seed=0, **get_run_parameters(sibling))
    create_run("nsk").write(directory.path)
    assert [failure.name for failure in load_history(tmp_path)[1]] == ["job"]
    if "invalid" not in overrides.values():
        directory = start_run(tmp_path, "nsk", 7, seed=0, **get_run_parameters(failed))
        create_run("nsk").write(directory.path)
        assert load_history(tmp_path)[1] == []


def test_the_cause_is_the_first_line_of_the_last_exception():
    with pytest.raises(shutil.SameFileError) as caught:
        try:
            {}["key"]
        except KeyError as error:
            raise shutil.SameFileError("first line\nsecond line") from error
    text = "".join(traceback.format_exception(caught.value))
    assert FailedRun("a", "failed", text).cause == "SameFileError: first line"


def test_the_table_of_a_sweep_names_its_failed_jobs():
    text = format_sweep_summary([create_run()], Config({}), {"method=b": "No memory.\nDetails"})
    assert text.endswith("Runs without a result:\n  method=b (failed): No memory.")
