from collections import Counter

import numpy as np
import pytest

from milbench.media.video import Video
from milbench.plugins.datasets import Demo, _stick_figures, demo


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.setenv("MILBENCH_DATA", str(tmp_path / "data"))
    return tmp_path / "cache"


def read_clip_bytes(data):
    return [clip.path.read_bytes() for clip in data.items]


def test_every_subject_has_a_distinct_clip_of_every_action(cache):
    data = Demo(n_subjects=2).load()
    assert data.synthetic
    assert Counter(data.labels) == dict.fromkeys(_stick_figures.ACTIONS, 2)
    assert Counter(data.subjects) == {"figure01": 6, "figure02": 6}
    assert len(set(read_clip_bytes(data))) == 12
    assert list(cache.parent.iterdir()) == [cache]


def test_clip_decodes_to_the_rendered_frames(cache):
    data = Demo(n_subjects=1).load()
    rendered = list(_stick_figures.render_frames(data.labels[3], 1, 40))
    assert np.array_equal(list(Video(data.items[3])), rendered)


def test_clips_are_rendered_once(cache, monkeypatch):
    first = Demo(n_subjects=1).load()
    monkeypatch.delattr(_stick_figures, "render_frames")
    assert Demo(n_subjects=1).load().items == first.items


@pytest.mark.parametrize(
    "corrupt", [lambda path: path.unlink(), lambda path: path.write_bytes(b"")]
)
def test_corrupt_clips_are_rendered_again_identically(cache, corrupt):
    data = Demo(n_subjects=1).load()
    before = read_clip_bytes(data)
    corrupt(data.items[0].path)
    assert read_clip_bytes(Demo(n_subjects=1).load()) == before
