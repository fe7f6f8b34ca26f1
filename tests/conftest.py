import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.pop("MLFLOW_TRACKING_URI", None)
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """`real_data("kth")` is that path under MILBENCH_DATA; without it the test skips."""
    home = os.environ.get("MILBENCH_DATA")

    def find(name):
        if home and (Path(home) / name).exists():
            return Path(home) / name
        give_up = pytest.fail if os.environ.get("MILBENCH_REQUIRE_DATA") else pytest.skip
        return give_up(f"needs {name} in the folder that MILBENCH_DATA names")

    return find


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the demo's clips and all features out of the user's cache folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
