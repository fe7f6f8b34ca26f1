import os
import shutil
import sys

import pytest
from command_line import TINY_RUN

from milbench.tracking.logger import MlflowLogger

# A method whose failures are set by files in the current directory.
FLAKY = """
import os, signal, time
from pathlib import Path
import numpy as np
from milbench import Method

class Flaky(Method):
    def __init__(self, directory: str = ".", random_state=0):
        self.directory = directory
        self.random_state = random_state

    def _fit(self, bags, y, groups):
        directory = Path(self.directory)
        with open(directory / "fits", "a") as fits:
            fits.write("x")
        if (directory / "fits").stat().st_size > 2:
            if (directory / "raise").exists():
                raise RuntimeError("injected error")
            if (directory / "die").exists():
                os.kill(os.getpid(), signal.SIGKILL)
            while (directory / "hang").exists():
                time.sleep(0.05)
        self.weights_ = np.random.default_rng(self.random_state).normal(size=bags.n_features)

    def _scores(self, bags):
        return np.array([bag.sum(axis=0) @ self.weights_ for bag in bags])
"""


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    logger = MlflowLogger(tmp_path_factory.mktemp("store"))
    assert logger.client.search_experiments()
    return logger.database_path


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, empty_store):
    """A current directory with a ready store, whose creation takes a second."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "outputs").mkdir()
    shutil.copy(empty_store, tmp_path / "outputs")


@pytest.fixture
def add_plugin(tmp_path, monkeypatch):
    directory = tmp_path / "my plugins"
    modules = []
    directory.mkdir()
    monkeypatch.setenv("MILBENCH_PATH", str(directory))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def add(group, name, source, config):
        (directory / group).mkdir(exist_ok=True)
        (directory / group / f"{name}.yaml").write_text(config)
        (directory / f"{name}.py").write_text(source)
        os.utime(directory / f"{name}.py", (0, 0))  # as if written before this process began
        sys.modules.pop(name, None)
        sys.path_importer_cache.pop(str(directory), None)
        modules.append(name)

    yield add
    for name in modules:
        sys.modules.pop(name, None)


@pytest.fixture
def flaky(add_plugin, tmp_path):
    """The arguments of a four-fold run whose third fit meets the injected error."""
    add_plugin("method", "flaky", FLAKY, f"_target_: flaky.Flaky\ndirectory: {tmp_path}")
    return ("method=flaky", *TINY_RUN)
