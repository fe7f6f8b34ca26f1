"""Logging of run directories and models to MLflow."""

import logging
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import mlflow
from filelock import FileLock, Timeout
from mlflow.entities import Metric, Param, RunTag, ViewType
from mlflow.exceptions import MlflowException

from milbench.errors import MilbenchError
from milbench.persistence.data_name import format_data_name
from milbench.persistence.run import RESULT_FILE, read_run
from milbench.persistence.run_directory import (
    ERROR_FILE,
    NEVER_LOGGED,
    RunDirectory,
    iter_run_directories,
)
from milbench.tracking.passwords import summarize_error
from milbench.tracking.store import Store
from milbench.tracking.values import (
    collect_metrics,
    collect_tags,
    format_param,
    sanitize_key,
    shorten_name,
)

log = logging.getLogger(__name__)

_RETRY_INTERVAL_S = 60


class MlflowLogger(Store):
    """Mirrors the run directories of `output_directory` in MLflow. Logging is idempotent.

    A job never calls MLflow. It leaves the marker `unlogged` in its directory, and holds the
    directory's lock while it runs.

    Parameters
    ----------
    output_directory : Path
    """

    def __init__(self, output_directory: Path) -> None:
        super().__init__(output_directory)
        self._running_ids: dict[RunDirectory, str] = {}
        self._retry_time = 0.0

    @contextmanager
    def warn_on_error(self, advice: str) -> Iterator[None]:
        """Turn an exception in the `with` block into a warning.

        Parameters
        ----------
        advice : str
            The last sentence of the warning.
        """
        try:
            yield
        except Exception as error:
            self._retry_time = time.monotonic() + _RETRY_INTERVAL_S
            log.warning("Could not log to MLflow: %s\n%s", summarize_error(error), advice)

    def try_log_pending_runs(self) -> None:
        """Call `log_pending_runs`. After an error, warn and do nothing for a minute."""
        if time.monotonic() >= self._retry_time:
            advice = f"Results stay in {self.output_directory}; `milbench sync` logs them later."
            with self.warn_on_error(advice):
                self.log_pending_runs()

    def log_pending_runs(self) -> int:
        """Log every directory that has the marker `unlogged`, and return how many have ended."""
        markers = sorted(self.output_directory.glob("runs/*/.unlogged"))
        return sum(self._log_directory(RunDirectory(marker.parent)) for marker in markers)

    def log_missing_runs(self) -> int:
        """Log the pending runs and all others that the store lacks, and return how many."""
        with FileLock(self.output_directory / ".sync.lock"):
            n_logged = self.log_pending_runs()
            directories = list(iter_run_directories(self.output_directory))
            runs = self.fetch_logged_runs(directories)
            known_ids = {id for id, run in runs.items() if run.info.status != "RUNNING"}
            for directory, start_record in directories:
                if start_record["id"] not in known_ids and not directory.deleted_marker.exists():
                    known_ids.add(start_record["id"])
                    directory.unlogged_marker.touch()
                    n_logged += self._log_directory(directory)
        return n_logged

    def fetch_logged_runs(
        self, directories: list[tuple[RunDirectory, dict[str, Any]]]
    ) -> dict[str, Any]:
        """Return the store's benchmark runs, deleted or not, by the id in their start record.

        Parameters
        ----------
        directories : list of (RunDirectory, dict)
            Directories with their start records. Their markers `deleted` are updated.
        """
        found = self.search_runs("tags.`milbench.kind` = 'run'", ViewType.ALL)
        found.sort(key=lambda run: run.info.lifecycle_stage == "active")  # these take precedence
        runs = {run.data.tags["milbench.id"]: run for run in found if run.data.params}
        for directory, start_record in directories:
            if run := runs.get(start_record["id"]):
                if run.info.lifecycle_stage != "active":
                    directory.deleted_marker.touch()
                elif directory.deleted_marker.exists():
                    directory.deleted_marker.unlink()
        return runs

    def log_model(self, path: Path, start_record: dict[str, Any]) -> str:
        """Log a model file in a run of its own, and return the URI that `mlflow.pyfunc` loads.

        Parameters
        ----------
        path : Path
        start_record : dict
        """
        from mlflow.models import ModelSignature  # slow to import
        from mlflow.types import ParamSchema, ParamSpec

        allow_shift = ParamSpec("allow_shift", "boolean", False)
        run_id = self._create_run(start_record, {"milbench.kind": "model"})
        status = "FAILED"
        try:
            with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*An input example was not provided")
                mlflow.pyfunc.save_model(
                    f"{scratch}/model",
                    loader_module="milbench.model_file",
                    data_path=str(path),
                    signature=ModelSignature(params=ParamSchema([allow_shift])),
                    pip_requirements=[f"milbench=={start_record['tags']['version.milbench']}"],
                )
                self.client.log_artifacts(run_id, f"{scratch}/model", "model")
            status = "FINISHED"
        finally:
            self.client.set_terminated(run_id, status)
        return f"runs:/{run_id}/model"

    def _log_directory(self, directory: RunDirectory) -> bool:
        """Log the current state of a pending run, and return True if it is final."""
        with directory.lock_logging():
            if not directory.unlogged_marker.exists():  # another process has logged it
                return False
            try:
                with directory.lock(timeout=0):
                    self._log_final_state(directory)
                    return True
            except Timeout:  # a job is working on it
                if directory not in self._running_ids and not directory.is_finished:
                    self._running_ids[directory] = self._find_or_create_run(directory)[0]
                    self.client.update_run(self._running_ids[directory], status="RUNNING")
            except MilbenchError as error:
                log.warning("Left out %s: %s", directory.path.name, error)
                directory.unlogged_marker.unlink()
        return False

    def _log_final_state(self, directory: RunDirectory) -> None:
        if run_id := self._running_ids.pop(directory, None):
            with suppress(MlflowException):  # the user may have deleted the run since
                self._log_results(run_id, directory)
                return
        run_id, is_finished = self._find_or_create_run(directory)
        if is_finished and directory.is_finished:
            directory.unlogged_marker.unlink()
        else:
            self._log_results(run_id, directory)

    def _log_results(self, run_id: str, directory: RunDirectory) -> None:
        # Artifacts come first: for each, MLflow reads the whole run, including its metrics.
        for path in directory.list_files():
            self.client.log_artifact(run_id, str(path))
        status = "FAILED" if (directory.path / ERROR_FILE).exists() else "KILLED"
        if directory.is_finished:
            status = "FINISHED"
            result = read_run(directory.path).result
            timestamp = int((directory.path / RESULT_FILE).stat().st_mtime * 1000)
            values = collect_metrics(result, directory.read_start()["params"])
            metrics = [Metric(key, value, timestamp, step) for (key, step), value in values.items()]
            tags = [RunTag(*tag) for tag in collect_tags(result).items()]
            self.client.log_batch(run_id, metrics, tags=tags)
        self.client.set_terminated(run_id, status)
        directory.unlogged_marker.unlink(missing_ok=True)
        directory.deleted_marker.unlink(missing_ok=True)

    def _find_or_create_run(self, directory: RunDirectory) -> tuple[str, bool]:
        """Return the id of the directory's MLflow run, and whether its status is FINISHED."""
        start_record = directory.read_start()
        if directory.unlogged_marker.read_text() == NEVER_LOGGED:  # saves a search
            directory.unlogged_marker.write_text("")
        elif runs := self.search_runs(f"tags.`milbench.id` = '{start_record['id']}'"):
            run = runs[-1]
            if run.data.params:
                tags = [RunTag(*tag) for tag in start_record["tags"].items()]  # of a new sweep
                self.client.log_batch(run.info.run_id, tags=tags)
                return run.info.run_id, run.info.status == "FINISHED"
            self.client.delete_run(run.info.run_id)  # its logger died before logging the params
        id_tags = {"milbench.kind": "run", "milbench.id": start_record["id"]}
        return self._create_run(start_record, id_tags), False

    def _create_run(self, start_record: dict[str, Any], tags: dict[str, str]) -> str:
        params = start_record["params"]
        tags = tags | start_record["tags"]
        tags["milbench.experiment"] = start_record["experiment"]
        tags["mlflow.source.name"] = "milbench"
        tags["data"] = format_data_name(params, params)
        run = self.client.create_run(
            self._get_experiment_id(start_record["experiment"]),
            start_time=int(start_record["time"] * 1000),
            tags=tags,
            run_name=shorten_name(start_record["name"]),
        )
        entities = [Param(sanitize_key(key), format_param(value)) for key, value in params.items()]
        self.client.log_batch(run.info.run_id, params=entities)
        return run.info.run_id

    def _get_experiment_id(self, base_name: str) -> str:
        """Find or create the experiment. A deleted one keeps its name, so a number is appended."""
        location = None if self.server_uri else self.artifact_uri
        for number in count(1):
            name = base_name if number == 1 else f"{base_name} ({number})"
            experiment = self.client.get_experiment_by_name(name)
            if experiment is None:
                try:
                    tags = {"mlflow.experimentKind": "custom_model_development"}
                    return self.client.create_experiment(name, location, tags)
                except MlflowException:  # another process may have created it since
                    experiment = self.client.get_experiment_by_name(name)
                    if experiment is None:
                        raise
            if experiment.lifecycle_stage == "active":
                break
        return experiment.experiment_id
