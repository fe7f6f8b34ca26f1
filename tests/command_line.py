"""Calling the command line, and reading what it stored."""

import json
import logging
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from io import BytesIO, TextIOWrapper
from pathlib import Path
from unittest.mock import patch

from milbench.cli.main import main

TINY_RUN = ("dataset=planted", "dataset.n_bags=24", "protocol.n_folds=4", "protocol.n_repeats=1")


@dataclass
class CliResult:
    code: int
    out: str
    err: str


def run_cli(*arguments, use_workers=False):
    """Run a command in this process. Its jobs run here too by default, which saves the imports."""
    out, err = (TextIOWrapper(BytesIO(), "utf-8", write_through=True) for _ in range(2))
    log = logging.getLogger("milbench")
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    try:
        with (
            patch("sys.argv", ["milbench", *arguments]),
            patch.dict(os.environ, MILBENCH_IN_PROCESS="" if use_workers else "1"),
            redirect_stdout(out),
            redirect_stderr(err),
        ):
            main()
    except SystemExit as error:
        return CliResult(error.code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
    finally:
        log.handlers = []
        log.propagate = True
        signal.signal(signal.SIGTERM, sigterm_handler)


def run_successfully(*arguments):
    result = run_cli(*arguments)
    assert result.code == 0, result.err
    return result


def spawn_cli(*arguments, **environment):
    return subprocess.Popen(
        [sys.executable, "-m", "milbench", *arguments],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A background job inherits an ignored Ctrl-C, which no terminal's command does.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def wait_for_exit(process):
    out, err = process.communicate(timeout=300)
    return CliResult(process.returncode, out, err)


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def read_results(outputs="outputs"):
    return [
        json.loads(path.read_bytes()) for path in sorted(Path(outputs).glob("runs/*/result.json"))
    ]


def read_predictions(outputs="outputs"):
    """The bytes of each predictions.csv, by the run's name."""
    paths = Path(outputs).glob("runs/*/predictions.csv")
    return {path.parent.name.split("_", 1)[1]: path.read_bytes() for path in paths}


def query_store(sql, outputs="outputs"):
    with closing(sqlite3.connect(Path(outputs) / "mlflow.db")) as database:
        return database.execute(sql).fetchall()


def read_statuses(outputs="outputs"):
    rows = query_store("SELECT status FROM runs WHERE lifecycle_stage = 'active'", outputs)
    return sorted(status for (status,) in rows)
