"""MLflow's own UI on a local store."""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from milbench.errors import MilbenchError
from milbench.tracking.passwords import redact_password
from milbench.tracking.store import Store

HOST = "127.0.0.1"


@contextmanager
def serve_ui(store: Store, port: int) -> Iterator[subprocess.Popen[str]]:
    """Start the UI on loopback, and yield its process once it listens. It logs to ui.log.

    Parameters
    ----------
    store : Store
    port : int
    """
    defaults = {"MLFLOW_WORKERS": "1", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    environment = defaults | os.environ
    # The server asks Docker for containers if it finds it on PATH.
    environment["PATH"] = str(Path(sys.executable).parent)
    # Every user of a machine can read a command line, and the URI may hold a password.
    environment["MLFLOW_BACKEND_STORE_URI"] = store.uri
    command = [sys.executable, "-m", "mlflow", "ui", f"--host={HOST}", f"--port={port}"]
    command += ["--no-serve-artifacts", f"--default-artifact-root={store.artifact_uri}"]
    store.output_directory.mkdir(parents=True, exist_ok=True)
    log_path = store.output_directory / "ui.log"
    server = subprocess.Popen(
        command,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    try:
        writer = threading.Thread(target=_write_log, args=(server.stdout, log_path), daemon=True)
        writer.start()
        while server.poll() is None and not _is_listening(port):
            time.sleep(0.2)
        if server.poll() is None:
            yield server
        if server.poll() is not None:
            writer.join(timeout=5)
            raise MilbenchError(f"MLflow stopped. Its messages are in {log_path}.")
    finally:
        with suppress(psutil.Error):  # MLflow's launcher does not pass signals on to its server
            parent = psutil.Process(server.pid)
            processes = [parent, *parent.children(recursive=True)]
            for process in processes:
                process.terminate()
            psutil.wait_procs(processes, timeout=10)


def _write_log(lines: Iterable[str], path: Path) -> None:
    with path.open("w", buffering=1, encoding="utf-8") as file:
        for line in lines:
            file.write(redact_password(line))


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
