"""Slow checks of what docs/clusters.md promises. Pass function names to run only those."""

import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from command_line import read_predictions, read_statuses, spawn_cli, wait_for_exit


def check_killed_sweep():
    return _kill_and_resume(9, "-m", "dataset=weizmann", "method=dlmil,bow,misvm", "seed=0,1,2")


def check_killed_small_jobs():
    return _kill_and_resume(80, "-m", "dataset=musk1", "method=pooling,mind", "seed=range(40)")


def _kill_and_resume(n_runs, *sweep):
    start_time = time.monotonic()
    assert wait_for_exit(spawn_cli(*sweep, "output_dir=alone", "cache_dir=alone-cache")).code == 0
    # Delays this short let all twenty kills land before the sweep is done.
    max_delay = 3 + (time.monotonic() - start_time) / 12
    rng = random.Random(0)
    n_kills = 0
    command = (*sweep, "output_dir=killed", "cache_dir=killed-cache", "resume=true")
    for _ in range(20):
        process = spawn_cli(*command)
        time.sleep(rng.uniform(0.5, max_delay))
        if process.poll() is None:
            stop = rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
            rng.choice([os.kill, os.killpg])(process.pid, stop)
            n_kills += 1
        wait_for_exit(process)
    n_done = len(read_predictions("killed"))
    assert wait_for_exit(spawn_cli(*command)).code == 0
    assert read_predictions("killed") == read_predictions("alone")
    assert read_statuses("killed") == ["FINISHED"] * n_runs, read_statuses("killed")
    return f"{n_kills} kills, by which {n_done} of {n_runs} runs were done; identical predictions"


def check_simultaneous_first_runs():
    for trial in range(10):
        new = (f"output_dir=out{trial}", f"cache_dir=cache{trial}", "n_jobs=1")
        outcomes = [
            wait_for_exit(p) for p in [spawn_cli(*new, f"seed={seed}") for seed in range(8)]
        ]
        assert read_statuses(f"out{trial}") == ["FINISHED"] * 8, [
            outcome.err for outcome in outcomes
        ]
    return "8 finished runs, 10 times of 10"


def check_loopback_only():
    """The namespace has no route out, and strace shows any attempt."""
    page = "import urllib.request as u; u.urlopen('http://127.0.0.1:5000/').read()"
    script = f"""
        set -e; ip link set lo up
        "$0" -m milbench
        "$0" -m milbench ui & ui=$!
        for i in $(seq 120); do "$0" -c "{page}" 2>/dev/null && up=1 && break; sleep 1; done
        sleep 15; kill $ui; wait $ui || true; test "$up"
    """
    excluded_prefixes = ("MLFLOW", "PYTEST", "DO_NOT_TRACK", "CI", "HTTP")
    environment = {
        k: v for k, v in os.environ.items() if not k.upper().startswith(excluded_prefixes)
    }
    tracing = ["strace", "-f", "--seccomp-bpf", "-o", "trace", "-e", "connect,sendto,sendmsg,bind"]
    command = ["unshare", "--net", *tracing, "bash", "-c", script, sys.executable]
    subprocess.run(command, env=environment, check=True, capture_output=True, timeout=600)
    pattern = r'sin6?_port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"'
    endpoints = set(re.findall(pattern, Path("trace").read_text()))
    assert all(host in ("127.0.0.1", "::1") and port != "53" for port, host in endpoints), endpoints
    return f"ports and addresses used: {sorted(endpoints)}"


if __name__ == "__main__":
    for check in (
        check_killed_sweep,
        check_killed_small_jobs,
        check_simultaneous_first_runs,
        check_loopback_only,
    ):
        if check.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as directory:
                os.chdir(directory)
                print(f"{check.__name__}: {check()}", flush=True)
