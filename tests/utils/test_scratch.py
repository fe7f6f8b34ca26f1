import numpy as np
import pytest

from milbench import MilbenchError
from milbench.utils import scratch


@pytest.fixture(autouse=True)
def lower_memmap_threshold(monkeypatch, tmp_path):
    monkeypatch.setattr(scratch, "MAX_VALUES_IN_MEMORY", 30)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


@pytest.mark.parametrize("seed", range(30))
def test_stacking_preserves_values_and_removes_its_file(seed, tmp_path):
    rng = np.random.default_rng(seed)
    dtypes = rng.choice(["f2", ">f4", "f8", "i2"], rng.integers(1, 9), p=[0.7, 0.1, 0.1, 0.1])
    blocks = [rng.normal(0, 9, (3, rng.integers(1, 5))).astype(dtype).T for dtype in dtypes]
    matrix = scratch.stack_blocks(iter(blocks))
    np.testing.assert_array_equal(matrix, np.vstack([block.astype("f4") for block in blocks]))
    assert isinstance(matrix, np.memmap) == (matrix.size > 30) == any(tmp_path.iterdir())
    assert (matrix.dtype == np.float16) == (matrix.size > 30 and set(dtypes) == {"f2"})
    del matrix
    assert not any(tmp_path.iterdir())


def test_only_unlocked_directories_are_removed_as_stale(tmp_path):
    stale = tmp_path / "milbench-scratch-old"
    stale.mkdir()
    (stale / "matrix").touch()
    matrices = [scratch.stack_blocks([np.ones((20, 2))]) for _ in range(2)]
    assert set(tmp_path.iterdir()) == {matrix.filename.parent for matrix in matrices}


def test_error_in_the_input_leaves_no_file(tmp_path):
    def iter_blocks():
        yield np.ones((20, 2))
        raise MilbenchError("damaged")

    with pytest.raises(MilbenchError, match="damaged"):
        scratch.stack_blocks(iter_blocks())
    assert not any(tmp_path.iterdir())


def test_unwritable_directory_is_named_in_the_error(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    with pytest.raises(MilbenchError, match=r"Cannot write.*absent.*TMPDIR"):
        scratch.stack_blocks([np.ones((20, 2))])
