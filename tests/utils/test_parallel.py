import os

import pytest

from milbench import MilbenchError
from milbench.utils.parallel import run_tasks


def test_workers_start_only_after_serial_seconds():
    assert set(run_tasks(os.getpid, [()] * 3, 2, "step", serial_seconds=100)) == {os.getpid()}
    assert os.getpid() not in set(run_tasks(os.getpid, [()] * 3, 2, "step"))


def test_crashed_worker_raises_an_error_that_names_the_unit():
    with pytest.raises(MilbenchError, match="died while working on a fold"):
        list(run_tasks(os._exit, [(0,)] * 2, 2, "fold"))
