"""The directory of a run, which is its complete record."""

import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from milbench.errors import MilbenchError
from milbench.persistence.run import RESULT_FILE, Run, read_run
from milbench.utils.storage import write_text

CONFIG_FILE = "config.yaml"
START_FILE = "run.json"
ERROR_FILE = "error.txt"
#: Holds the id of the job that is working on the run. It remains if the job's process dies.
JOB_FILE = ".job"
#: The content of the `unlogged` marker while no store can have the run.
NEVER_LOGGED = "new"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunDirectory:
    """The files, markers and locks of one run.

    Parameters
    ----------
    path : Path
    """

    path: Path

    @property
    def unlogged_marker(self) -> Path:
        """A marker that exists from the run's start until MLflow has its final state."""
        return self.path / ".unlogged"

    @property
    def deleted_marker(self) -> Path:
        """A marker that the run was deleted in MLflow. It applies to a rebuilt store too."""
        return self.path / ".deleted"

    @property
    def is_started(self) -> bool:
        """Whether run.json exists."""
        return (self.path / START_FILE).exists()

    @property
    def is_finished(self) -> bool:
        """Whether result.json exists."""
        return (self.path / RESULT_FILE).exists()

    def read_start(self) -> dict[str, Any]:
        """Read run.json: the run's id, name, experiment, time, params and tags."""
        try:
            return json.loads((self.path / START_FILE).read_bytes())
        except ValueError as error:
            raise MilbenchError(f"{self.path / START_FILE} is damaged: {error}") from None

    def write_start(self, start_record: dict[str, Any]) -> None:
        """Write run.json.

        Parameters
        ----------
        start_record : dict
        """
        write_text(self.path / START_FILE, json.dumps(start_record))

    def list_files(self) -> list[Path]:
        """Return the files that are not hidden."""
        return sorted(path for path in self.path.glob("[!.]*") if path.is_file())

    def lock(self, timeout: float = -1) -> FileLock:
        """Return the lock that a job holds while it works on the run.

        Parameters
        ----------
        timeout : float
            Seconds to wait for it; -1 is no limit.
        """
        return FileLock(self.path / ".lock", timeout=timeout)

    def lock_logging(self) -> FileLock:
        """Return the lock that a process holds while it writes the run to MLflow."""
        return FileLock(self.path / ".logging.lock")

    def read_valid_run(self) -> Run | None:
        """Return the finished run, or None. A damaged result.json is renamed."""
        try:
            return read_run(self.path)
        except MilbenchError, FileNotFoundError:
            if self.is_finished:
                (self.path / RESULT_FILE).replace(self.path / ".damaged.json")
            return None


def create_run_directory(
    output_directory: Path, name: str, key: str, sweep: str, resume: bool
) -> RunDirectory:
    """Create the directory `runs/<sweep>_<name>_<key>`.

    Parameters
    ----------
    output_directory : Path
    name, key, sweep : str
    resume : bool
        If True, return an existing directory with the same `key`, preferably a finished one.
    """
    parent = output_directory / "runs"
    if resume and (existing := [RunDirectory(path) for path in parent.glob(f"*_{key}")]):
        return max(existing, key=lambda directory: (directory.is_finished, directory.path))
    path = parent / f"{sweep}_{name}_{key}"
    path.mkdir(parents=True, exist_ok=True)
    return RunDirectory(path)


def iter_run_directories(output_directory: Path) -> Iterator[tuple[RunDirectory, dict[str, Any]]]:
    """Yield each run directory below `runs` with its start record, and warn of damaged ones.

    Parameters
    ----------
    output_directory : Path
    """
    patterns = [f"runs/**/{START_FILE}", f"runs/**/{RESULT_FILE}"]
    paths = {file.parent for pattern in patterns for file in output_directory.glob(pattern)}
    for directory in map(RunDirectory, sorted(paths)):
        try:
            yield directory, directory.read_start()
        except (MilbenchError, OSError) as error:
            log.warning("Left out %s: %s", directory.path.name, error)


def record_crash(output_directory: Path, job_id: str, message: str) -> None:
    """Mark the run that a job was working on as failed, after its process has died.

    Parameters
    ----------
    output_directory : Path
    job_id : str
    message : str
        The content of error.txt.
    """
    for marker in output_directory.glob(f"runs/*/{JOB_FILE}"):
        directory = RunDirectory(marker.parent)
        with suppress(OSError), directory.lock_logging():  # another job may remove its marker
            if marker.read_text("utf-8") == job_id:
                write_text(directory.path / ERROR_FILE, message)
                directory.unlogged_marker.touch()
                marker.unlink()
