import numpy as np
import pytest
from loopback import serve_files
from scipy.io import loadmat

from milbench.errors import MilbenchError
from milbench.numerics.scaler import Scaler
from milbench.plugins.datasets import Corel, Elephant, File, Fox, Musk1, Musk2, Tiger, classic


@pytest.mark.parametrize(
    ("dataset", "positive", "n_bags", "n_positive", "shape"),
    [
        (Musk1, "musk", 92, 47, (476, 166)),
        (Musk2, "musk", 102, 39, (6598, 166)),
        (Elephant, "elephant", 200, 100, (1391, 230)),
        (Fox, "fox", 200, 100, (1320, 230)),
        (Tiger, "tiger", 200, 100, (1220, 230)),
        (Corel, None, 2000, 0, (7947, 9)),
    ],
)
def test_sizes_match_the_publication(real_data, dataset, positive, n_bags, n_positive, shape):
    real_data(dataset.__name__.lower())
    data = dataset().load()
    assert (len(data.items), data.items.matrix.shape) == (n_bags, shape)
    assert data.positive == positive and (data.labels == positive).sum() == n_positive
    assert data.feature_names == [f"f{number + 1}" for number in range(shape[1])]
    assert isinstance(data.transformer, Scaler)
    assert data.items.instance_labels is None and data.notes == []


def test_named_dataset_equals_its_file_read_by_the_file_plugin(real_data):
    expected = File(str(real_data("musk1") / "clean1.data")).load()
    actual = Musk1().load()
    np.testing.assert_array_equal(actual.items.ids, expected.items.ids)
    np.testing.assert_array_equal(actual.items.stacked(), expected.items.stacked())


def test_musk_labels_match_molecule_names(real_data):
    data = Musk1(str(real_data("musk1"))).load()
    assert [name.rsplit("-", 1)[0].lower() for name in data.items.ids] == data.labels.tolist()


def test_elephant_labels_match_the_mat_file(real_data):
    variables = loadmat(real_data("elephant") / "elephant_100x100_matlab.mat", spmatrix=False)
    data = Elephant().load()
    np.testing.assert_array_equal(data.items.matrix, variables["features"].toarray().astype("f4"))
    is_elephant = data.labels[data.items.bag_indices] == "elephant"
    np.testing.assert_array_equal(is_elephant, variables["labels"].toarray().ravel() > 0)


def test_corel_has_twenty_balanced_classes_and_transposed_cells(real_data):
    cells = loadmat(real_data("corel") / "imagefeatures.mat")["D"].ravel()
    data = Corel().load()
    assert np.unique(data.labels, return_counts=True)[1].tolist() == [100] * 20
    np.testing.assert_array_equal(data.items[1234], cells[1234].T.astype("f4"))


def test_missing_dataset_is_downloaded_once(real_data, tmp_path, monkeypatch):
    content = (real_data("musk1") / "clean1.data").read_bytes()
    with serve_files({"clean1.data": content}) as server:
        monkeypatch.setattr(classic, "BASE_URLS", [server.url])
        sizes = [len(Musk1(str(tmp_path / "musk1")).load().items) for _ in range(2)]
    assert sizes == [92, 92] and server.requested_paths == ["clean1.data"]


def test_download_with_wrong_checksum_is_rejected(tmp_path, monkeypatch):
    with serve_files({"clean1.data": b"a,a1,1,2,1.\n"}) as server:
        monkeypatch.setattr(classic, "BASE_URLS", [server.url])
        with pytest.raises(MilbenchError, match="wrong checksum"):
            Musk1(str(tmp_path / "musk1")).load()


def test_modified_file_is_rejected(real_data, tmp_path):
    lines = (real_data("musk1") / "clean1.data").read_text().splitlines(keepends=True)
    (tmp_path / "clean1.data").write_text("".join(lines[4:]))
    with pytest.raises(MilbenchError, match=r"clean1\.data differs from the published file"):
        Musk1(str(tmp_path)).load()


def test_missing_file_is_named_in_the_error(tmp_path):
    with pytest.raises(MilbenchError, match=r"clean1\.data does not exist"):
        Musk1(str(tmp_path)).load()
