import numpy as np
import pytest

from milbench.utils.storage import load_arrays, open_atomic, save_arrays


def test_failed_write_keeps_the_previous_file(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"previous")
    with pytest.raises(RuntimeError), open_atomic(path) as file:
        file.write(b"incomplete")
        raise RuntimeError
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"previous"


def test_no_corrupt_byte_changes_the_loaded_values(tmp_path):
    path = tmp_path / "entry.npz"
    values = np.arange(100, 108)
    save_arrays(path, {"n_frames": 3}, values=values)
    assert load_arrays(path)[0] == {"n_frames": 3}
    content = path.read_bytes()
    data_start = content.index(values.tobytes())
    for index in range(len(content)):
        corrupted = bytearray(content)
        corrupted[index] ^= 1
        path.write_bytes(corrupted)
        loaded = load_arrays(path)
        if data_start <= index < data_start + values.nbytes:
            assert loaded is None
        elif loaded is not None:  # the byte is in an unused zip field, such as a timestamp
            np.testing.assert_equal(loaded, ({"n_frames": 3}, {"values": values}))
