from types import SimpleNamespace

import pytest

from milbench import MilbenchError
from milbench.utils import memory
from milbench.utils.parallel import limit_workers_by_memory

GIB = 2**30


@pytest.fixture(autouse=True)
def mock_machine(monkeypatch, tmp_path):
    """Simulate 64 GiB of memory, with the cgroup files under tmp_path."""
    physical = SimpleNamespace(total=64 * GIB, available=60 * GIB)
    monkeypatch.setattr("psutil.virtual_memory", lambda: physical)
    usage = SimpleNamespace(rss=9 * GIB, shared=8 * GIB)
    monkeypatch.setattr("psutil.Process.memory_info", lambda self: usage)
    monkeypatch.setattr(memory, "_PROCESS_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    for name in ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"):
        monkeypatch.delenv(name, raising=False)
    memory._read_cgroup_limits.cache_clear()
    yield
    memory._read_cgroup_limits.cache_clear()


@pytest.mark.parametrize(
    ("cgroups", "files", "gibibytes"),
    [
        ("0::/", {"memory.max": 4 * GIB}, 4),
        ("0::/job/step", {"job/memory.max": 8 * GIB, "job/step/memory.max": "max"}, 8),
        ("0::/job", {"other/memory.max": GIB}, 64),
        ("5:cpu:/\n4:memory:/docker/1", {"memory/memory.limit_in_bytes": 2 * GIB}, 2),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, 64),
    ],
)
def test_cgroup_limit_is_applied(cgroups, files, gibibytes, tmp_path):
    for name, content in {"cgroup": cgroups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert memory.get_memory_limit() == gibibytes * GIB


@pytest.mark.parametrize(
    ("name", "value", "gibibytes"),
    [
        ("SLURM_MEM_PER_NODE", 8192, 8),
        ("SLURM_MEM_PER_CPU", 1024, 3),
        ("SLURM_MEM_PER_NODE", 0, 64),
    ],
)
def test_slurm_limit_is_applied(name, value, gibibytes, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "3")
    monkeypatch.setenv(name, str(value))
    memory.require_memory(gibibytes * GIB / 2, "It", "")
    with pytest.raises(MilbenchError, match=f"{gibibytes * GIB / 1e9:.1f} GB that this job has"):
        memory.require_memory(gibibytes * GIB / 2 + 1, "It", "")


@pytest.mark.parametrize(
    ("limit", "n_bytes", "n_workers"),
    [(4, 1e6, 8), (4, 8e9, 1), (8, 8e9, 2), (8, 4e8, 6), (0, 8e9, 8)],
)
def test_worker_count_is_limited_by_memory(limit, n_bytes, n_workers, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", str(1024 * limit))
    assert limit_workers_by_memory(8, n_bytes) == n_workers
