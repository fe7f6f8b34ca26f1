"""Loading the runs of an output directory and its MLflow store."""

import logging
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from filelock import Timeout

from milbench.errors import MilbenchError
from milbench.persistence.failed_run import IGNORED_PARAMETERS, FailedRun, read_failed_jobs
from milbench.persistence.run import METADATA_FILE, PREDICTIONS_FILE, RESULT_FILE, Run, read_run
from milbench.persistence.run_directory import (
    ERROR_FILE,
    START_FILE,
    RunDirectory,
    iter_run_directories,
)
from milbench.tracking.passwords import summarize_error
from milbench.tracking.values import format_param

log = logging.getLogger(__name__)

KILLED_CAUSE = "Its process was interrupted or killed before it finished."


class _Attempt(NamedTuple):
    start_time: float
    params: dict[str, Any]
    outcome: Run | FailedRun


def load_history(
    output_directory: Path, experiment: str | None = None, sweep: str | None = None
) -> tuple[list[Run], list[FailedRun]]:
    """Load the runs in `output_directory` and those that only MLflow has, except deleted ones.

    Parameters
    ----------
    output_directory : Path
    experiment, sweep : str, optional
        Load only the runs of this experiment or sweep.

    Returns
    -------
    runs : list of Run
        Oldest first.
    failures : list of FailedRun
        Those that are the latest run of their config.
    """

    def is_selected(name: str, tags: dict[str, str]) -> bool:
        return experiment in (None, name) and (sweep is None or f"milbench.sweep.{sweep}" in tags)

    directories = list(iter_run_directories(output_directory))
    attempts = {}
    if os.environ.get("MLFLOW_TRACKING_URI") or (output_directory / "mlflow.db").exists():
        try:
            attempts = _download_attempts(output_directory, directories, is_selected)
        except MilbenchError as error:
            if not directories:
                raise
            log.warning("%s\nReporting only the run directories.", error)
    local_attempts = [
        _Attempt(record["time"], record.get("params", {}), _read_outcome(directory, record))
        for directory, record in directories
        if record["id"] not in attempts
        and not directory.deleted_marker.exists()
        and is_selected(record["experiment"], record["tags"])
    ]
    ordered = sorted([*attempts.values(), *local_attempts], key=lambda each: each.start_time)
    latest = {_get_config_key(attempt): attempt.outcome for attempt in ordered}
    runs = [attempt.outcome for attempt in ordered if isinstance(attempt.outcome, Run)]
    failures = [outcome for outcome in latest.values() if isinstance(outcome, FailedRun)]
    failures += [
        FailedRun(job["name"], "failed", job["error"], job["params"])
        for job in read_failed_jobs(output_directory)
        if is_selected(job["experiment"], job["tags"])
        and not any(_supersedes_job(attempt, job) for attempt in ordered)
    ]
    return runs, failures + _find_unidentified_runs(output_directory, directories)


def _get_config_key(attempt: _Attempt) -> frozenset[tuple[str, str]]:
    """Compare parameters as text, which is how MLflow stores them."""
    keys = attempt.params.keys() - {*IGNORED_PARAMETERS, "row"}
    return frozenset((key, format_param(attempt.params[key])) for key in keys)


def _supersedes_job(attempt: _Attempt, job: dict[str, Any]) -> bool:
    """Return True if `attempt` has all the job's parameters, and is of its sweep or later."""
    return attempt.start_time >= job["time"] and all(
        format_param(attempt.params.get(key)) == format_param(value)
        for key, value in job["params"].items()
    )


def _read_outcome(directory: RunDirectory, start_record: dict[str, Any]) -> Run | FailedRun:
    name = start_record.get("name", directory.path.name)
    create_failure = partial(FailedRun, name, params=start_record.get("params", {}))
    try:
        if directory.is_finished:
            return read_run(directory.path)
        if (directory.path / ERROR_FILE).exists():
            return create_failure("failed", _read_error(directory.path))
        with directory.lock(timeout=0):
            return create_failure("killed", KILLED_CAUSE)
    except Timeout:
        return create_failure("running", "It has not finished yet.")
    except (MilbenchError, OSError) as error:
        log.warning("Left out %s: %s", directory.path.name, error)
        message = str(error).replace(f"{directory.path}{os.sep}", "")
        return create_failure("unreadable", message)


def _read_error(directory: Path) -> str:
    return (directory / ERROR_FILE).read_text("utf-8", "replace")


def _find_unidentified_runs(
    output_directory: Path, directories: list[tuple[RunDirectory, dict[str, Any]]]
) -> list[FailedRun]:
    """Return the runs without a readable start record, to which no filter can be applied."""
    files = [output_directory.glob(f"runs/**/{name}") for name in (START_FILE, RESULT_FILE)]
    paths = {file.parent for group in files for file in group}
    paths -= {directory.path for directory, _ in directories}
    cause = f"{START_FILE} is missing or damaged."
    return [FailedRun(path.name, "unreadable", cause) for path in sorted(paths)]


def _download_attempts(
    output_directory: Path,
    directories: list[tuple[RunDirectory, dict[str, Any]]],
    is_selected: Callable[[str, dict[str, str]], bool],
) -> dict[str, _Attempt]:
    """Return by id the store's runs, except those of which a directory has the same outcome."""
    from milbench.tracking.logger import MlflowLogger  # slow to import

    logger = MlflowLogger(output_directory)
    with logger.require_store():
        logger.log_pending_runs()
        logged_runs = logger.fetch_logged_runs(directories)
    local_ids = {record["id"] for _, record in directories}
    finished_ids = {record["id"] for directory, record in directories if directory.is_finished}
    selected = {
        id: run
        for id, run in logged_runs.items()
        if id not in (finished_ids if run.info.status == "FINISHED" else local_ids)
        and run.info.lifecycle_stage == "active"
        and is_selected(run.data.tags["milbench.experiment"], run.data.tags)
    }
    with ThreadPoolExecutor(8 if logger.server_uri else 1) as pool:
        outcomes = pool.map(partial(_download_outcome, logger.client), selected.values())
        return {
            id: _Attempt(run.info.start_time / 1000, run.data.params, outcome)
            for (id, run), outcome in zip(selected.items(), outcomes, strict=True)
        }


def _download_outcome(client: Any, run: Any) -> Run | FailedRun:
    from mlflow.exceptions import MlflowException

    create_failure = partial(FailedRun, run.info.run_name, params=run.data.params)
    with tempfile.TemporaryDirectory() as scratch:
        if run.info.status != "FINISHED":
            cause = f"MLflow has no {ERROR_FILE} for it."
            with suppress(OSError, MlflowException):
                client.download_artifacts(run.info.run_id, ERROR_FILE, scratch)
                cause = _read_error(Path(scratch))
            return create_failure(run.info.status.lower(), cause)
        try:
            for name in (RESULT_FILE, PREDICTIONS_FILE):
                client.download_artifacts(run.info.run_id, name, scratch)
            if any(file.path == METADATA_FILE for file in client.list_artifacts(run.info.run_id)):
                client.download_artifacts(run.info.run_id, METADATA_FILE, scratch)
            return read_run(Path(scratch))
        except (OSError, MlflowException, MilbenchError) as error:
            message = summarize_error(error).replace(f"{scratch}{os.sep}", "")
            log.warning("Left out run %s: %s", run.info.run_name, message)
            return create_failure("unreadable", message)
