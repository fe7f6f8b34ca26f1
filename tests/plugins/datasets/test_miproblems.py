import numpy as np
import pytest
from loopback import serve_files

from milbench.plugins.datasets import Corel, miproblems


@pytest.mark.parametrize(
    ("name", "n_bags", "n_positive", "shape"),
    [
        ("BrownCreeper", 548, 197, (10232, 38)),
        ("WinterWren", 548, 109, (10232, 38)),
        ("CorelAfrican", 2000, 100, (7947, 9)),
        ("CorelBeach", 2000, 100, (7947, 9)),
        ("Mutagenesis1", 188, 125, (10486, 7)),
        ("Mutagenesis2", 42, 13, (2132, 7)),
        ("Newsgroups1", 100, 50, (5443, 200)),
        ("Newsgroups2", 100, 50, (3094, 200)),
        ("Newsgroups3", 100, 50, (5175, 200)),
        ("Protein", 193, 25, (26611, 9)),
    ],
)
def test_sizes_match_the_publication(real_data, name, n_bags, n_positive, shape):
    dataset = getattr(miproblems, name)
    data = dataset(str(real_data(dataset.name))).load()
    assert (len(data.items), data.items.stacked().shape) == (n_bags, shape)
    assert (data.labels == data.positive).sum() == n_positive


def test_corel_african_positives_are_corel_class_zero(real_data):
    binary = miproblems.CorelAfrican(str(real_data("corel_african"))).load()
    multiclass = Corel(str(real_data("corel"))).load()

    def get_sorted_sums(bags):
        return np.sort([bag.sum() for bag in bags])

    np.testing.assert_allclose(
        get_sorted_sums(binary.items[binary.labels == "positive"]),
        get_sorted_sums(multiclass.items[multiclass.labels == "0"]),
        rtol=1e-4,
    )


def test_missing_dataset_is_downloaded_from_its_subdirectory(real_data, tmp_path, monkeypatch):
    files = {f"Mutagenesis2/{p.name}": p.read_bytes() for p in real_data("mutagenesis2").iterdir()}
    with serve_files(files) as server:
        monkeypatch.setattr(miproblems, "BASE_URL", server.url)
        assert len(miproblems.Mutagenesis2(str(tmp_path / "new")).load().items) == 42
