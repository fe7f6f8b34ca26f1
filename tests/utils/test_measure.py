from types import SimpleNamespace

from numba import njit
from numba.extending import overload

from milbench.utils import measure


def test_numba_compilation_is_excluded_from_the_time(monkeypatch):
    clock = SimpleNamespace(seconds=0.0)
    clock.perf_counter = lambda: clock.seconds
    clock.process_time = lambda: clock.seconds / 2
    monkeypatch.setattr(measure, "time", clock)

    def get_identity(x):
        raise NotImplementedError

    @overload(get_identity)
    def compile_identity(x):  # Numba calls this during a nested compilation
        clock.seconds += 100
        return lambda x: x

    with measure.measure_time() as cost:
        clock.seconds += 2
        assert njit(lambda x: get_identity(x))(7) == 7
        clock.seconds += 4
    assert clock.seconds > 100
    assert (cost.wall, cost.cpu) == (6, 3)
