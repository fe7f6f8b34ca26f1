"""What a worker process does with one config of a sweep."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from milbench.config.run_config import Config
from milbench.errors import OverrideRequiredError
from milbench.utils.console import configure_logging, format_error

# The scheduler's process imports this module before it starts a worker, so it must stay light.
if TYPE_CHECKING:
    from milbench.runs.runner import Runner


@dataclass(frozen=True)
class JobResult:
    """The outcome of a job.

    Attributes
    ----------
    directory : Path or None
        The directory of the finished run.
    is_small : bool
        Whether similar jobs should run concurrently, on one core each.
    error : str or None
        The message, if the job failed.
    overrides : tuple of str
        Those of an `OverrideRequiredError`.
    """

    directory: Path | None = None
    is_small: bool = False
    error: str | None = None
    overrides: tuple[str, ...] = ()


type Action = Callable[[Config], JobResult]


@cache
def get_runner() -> Runner:
    """Return the runner of this process, through which its jobs share the loaded data."""
    from milbench.runs.runner import Runner

    return Runner()


def run_benchmark(config: Config) -> JobResult:
    """Cross-validate `config`, and write its run directory.

    Parameters
    ----------
    config : Config
    """
    completed = get_runner().run(config)
    return JobResult(completed.directory, completed.is_small)


def prepare_data(config: Config) -> JobResult:
    """Download the dataset of `config`, and cache the features of its shard.

    Parameters
    ----------
    config : Config
    """
    from milbench.runs.inputs import prepare_features

    prepare_features(config)
    return JobResult()


def execute_job(action: Action, config: Config, log_level: int = logging.INFO) -> JobResult:
    """Return `action(config)`, or a result with the message of its exception.

    Parameters
    ----------
    action : callable
    config : Config
    log_level : int
    """
    configure_logging(log_level)
    try:
        config.get_plugins()  # an invalid parameter fails before the data are loaded
        return action(config)
    except OverrideRequiredError as error:
        return JobResult(error=format_error(error), overrides=tuple(error.overrides))
    except (Exception, SystemExit) as error:
        return JobResult(error=format_error(error))
