"""Opening and searching the MLflow store."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import mlflow
from filelock import FileLock
from mlflow.entities import ViewType
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from milbench.errors import MilbenchError
from milbench.tracking.passwords import redact_password, summarize_error

_ARTIFACT_DIRECTORY = "mlartifacts"


class Store:
    """The server that MLFLOW_TRACKING_URI names, or else mlflow.db in `output_directory`.

    Parameters
    ----------
    output_directory : Path
    """

    def __init__(self, output_directory: Path) -> None:
        self.output_directory = output_directory
        self.database_path = output_directory / "mlflow.db"
        self.server_uri = os.environ.get("MLFLOW_TRACKING_URI")
        self.uri = self.server_uri or _format_sqlite_uri(self.database_path)
        self.artifact_uri = (output_directory / _ARTIFACT_DIRECTORY).as_uri()

    @cached_property
    def client(self) -> Any:
        """The `MlflowClient`. A local store is created on first use."""
        if not self.server_uri:
            self.output_directory.mkdir(parents=True, exist_ok=True)
            with FileLock(self.output_directory / ".mlflow.lock"):
                if not self.database_path.exists():
                    self._create_database()
                self._migrate_artifact_uris()
        return mlflow.MlflowClient(self.uri)

    @contextmanager
    def require_store(self) -> Iterator[None]:
        """Raise a MilbenchError if there are no runs, or if MLflow fails in the `with` block."""
        directory = self.output_directory
        if not (self.server_uri or self.database_path.exists() or (directory / "runs").exists()):
            raise MilbenchError(f"There are no runs in {directory}. Set output_dir, or run one.")
        try:
            yield
        except MilbenchError:
            raise
        except Exception as error:
            location = redact_password(self.server_uri or str(self.database_path))
            message = f"Cannot open MLflow at {location}: {summarize_error(error)}"
            raise MilbenchError(message) from None

    def search_runs(self, filter_string: str, view_type: int = ViewType.ACTIVE_ONLY) -> list[Any]:
        """Return the matching runs of all experiments, oldest first.

        Parameters
        ----------
        filter_string : str
        view_type : mlflow.entities.ViewType
        """
        experiments = _fetch_all_pages(partial(self.client.search_experiments, view_type))
        ids = [experiment.experiment_id for experiment in experiments]
        search = partial(self.client.search_runs, order_by=["attributes.start_time ASC"])
        return _fetch_all_pages(partial(search, ids, filter_string, view_type)) if ids else []

    def _create_database(self) -> None:
        """Create the database under a temporary name, so that a kill leaves no partial one."""
        for stale_path in self.output_directory.glob(".new-*.db*"):
            stale_path.unlink()
        path = self.output_directory / f".new-{time.time_ns()}.db"
        SqlAlchemyStore(_format_sqlite_uri(path), self.artifact_uri).engine.dispose()
        path.replace(self.database_path)

    def _migrate_artifact_uris(self) -> None:
        """Update a moved store. MLflow keeps absolute URIs, and has no API that changes them."""
        with closing(sqlite3.connect(self.database_path, timeout=60)) as database, database:
            old_uris = database.execute(
                "SELECT DISTINCT artifact_location FROM experiments "
                "WHERE artifact_location LIKE ? AND artifact_location != ?",
                (f"file:%/{_ARTIFACT_DIRECTORY}", self.artifact_uri),
            ).fetchall()
            for (old_uri,) in old_uris:
                for table, column in ("experiments", "artifact_location"), ("runs", "artifact_uri"):
                    statement = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                    database.execute(statement, (old_uri, self.artifact_uri))


def _fetch_all_pages(search: Callable[..., Any]) -> list[Any]:
    page = search()
    items = list(page)
    while page.token:
        page = search(page_token=page.token)
        items += page
    return items


def _format_sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(path.as_posix(), safe='/:')}"
