import numpy as np
from loopback import serve_files

from milbench.plugins.datasets import Birds, Scene


def test_scene_is_downloaded_and_has_the_published_label_counts(real_data, tmp_path, monkeypatch):
    with serve_files({p.name: p.read_bytes() for p in real_data("scene").iterdir()}) as server:
        monkeypatch.setattr(Scene, "base_url", server.url)
        data = Scene(str(tmp_path / "new")).load()
    assert data.items.matrix.shape == (18000, 15)
    assert data.labels.sum(axis=0).tolist() == [409, 458, 580, 465, 560]


def test_labeled_bird_segments_are_in_recordings_of_their_species(real_data):
    data = Birds(str(real_data("birds_hja"))).load()
    assert data.labels.shape == (548, 13) and data.items.matrix.shape == (10232, 38)
    is_witness = data.items.instance_labels[:, None] == np.array(data.task.output_names)
    assert is_witness.sum() == 4998
    assert data.labels[data.items.bag_indices][is_witness].all()
