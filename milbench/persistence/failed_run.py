"""A run that has no result."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from milbench.config.catalog import PLUGIN_GROUPS
from milbench.config.run_config import ENTRY_SETTINGS, Config
from milbench.utils.fingerprint import compute_digest
from milbench.utils.storage import write_text

FAILED_JOBS_DIRECTORY = "failed_jobs"
#: Devices and paths do not distinguish runs; fingerprints identify the data.
IGNORED_PARAMETERS = (
    "dataset.root",
    "dataset.path",
    "dataset.splits",
    "dataset.external",
    "dataset.external_label_table",
    "feature.device",
    "method.device",
)
MAX_CAUSE_LENGTH = 300
#: A stack frame, then the unindented line with the exception's type and message.
EXCEPTION_LINE = re.compile(r'^  File ".*\n(?: .*\n)*(?:\w+\.)*(\S.*)', re.M)


@dataclass(frozen=True)
class FailedRun:
    """A run that failed, was killed, is still running or cannot be read.

    Attributes
    ----------
    name : str
    status : str
    error : str
        A message or a traceback.
    params : dict
        Those of its start record, if they are known.
    """

    name: str
    status: str
    error: str = ""
    params: dict[str, Any] = field(default_factory=dict)

    @property
    def cause(self) -> str:
        """The first line of the message, or of the last exception in the traceback."""
        lines = EXCEPTION_LINE.findall(self.error) or [self.error.strip().partition("\n")[0]]
        line = lines[-1]
        return line if len(line) <= MAX_CAUSE_LENGTH else f"{line[:MAX_CAUSE_LENGTH]}..."


def record_failed_jobs(configs: list[Config], errors: dict[str, str], start_time: float) -> None:
    """Store a sweep's errors, as a job that fails before training has no run directory.

    Parameters
    ----------
    configs : list of Config
    errors : dict of str to str
        The message of each job that failed, by its title.
    start_time : float
        Of the sweep, in seconds since the epoch.
    """
    for config in (each for each in configs if each.title in errors):
        params = _describe_job(config)
        record = {
            "name": config.title or params.get("method") or "job",
            "experiment": config.experiment or "milbench",
            "time": start_time,
            "params": params,
            "tags": {f"milbench.sweep.{config.sweep}": "true"},
            "error": errors[config.title],
        }
        directory = config.settings.output_directory / FAILED_JOBS_DIRECTORY
        with suppress(OSError):  # the disk may be full, and the error has been printed
            write_text(directory / f"{compute_digest(params)[:12]}.json", json.dumps(record))


def _describe_job(config: Config) -> dict[str, Any]:
    """Return the parameters that the job's run would record, as far as they are known."""
    params = {key: getattr(config.settings, key) or None for key in ENTRY_SETTINGS}
    params["seed"] = config.settings.seed
    for group in PLUGIN_GROUPS:
        name = config.options.get(group)
        values = {k: v for layer in config.overrides for k, v in layer.get(group, {}).items()}
        with suppress(Exception):  # an invalid plugin may be why the job failed
            if config.get_option(group) is not None:
                name = config.get_plugin(group).name
                values = config.get_plugin(group).describe()
        if isinstance(name, str):
            params[group] = name
        params |= {f"{group}.{k}": v for k, v in values.items() if k not in ("_target_", "device")}
    return params


def read_failed_jobs(output_directory: Path) -> list[dict[str, Any]]:
    """Return the readable records of `record_failed_jobs`.

    Parameters
    ----------
    output_directory : Path
    """
    records = []
    for path in sorted(output_directory.glob(f"{FAILED_JOBS_DIRECTORY}/*.json")):
        with suppress(OSError, ValueError):
            records.append(json.loads(path.read_bytes()))
    return records
