"""The mirror of run directories in MLflow. No other package imports MLflow."""

import os
from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path
from typing import Any

# MLflow reads these on import. By default it sends telemetry, and retries for minutes.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_MODEL_CATALOG_URI"] = ""
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "1")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")


def create_synchronizer(output_directories: Collection[Path]) -> Callable[[], None]:
    """Return a function that logs the runs that have started or ended since its last call.

    Its first call imports MLflow, which is slow. An error of MLflow is only a warning.

    Parameters
    ----------
    output_directories : collection of Path
    """

    @cache
    def get_logger(directory: Path) -> Any:
        from milbench.tracking.logger import MlflowLogger

        return MlflowLogger(directory)

    def synchronize() -> None:
        for directory in output_directories:
            get_logger(directory).try_log_pending_runs()

    return synchronize
