import json
import os
import zipfile

import numpy as np
import pytest
import skops.io
from sklearn.preprocessing import FunctionTransformer

from milbench import MilbenchError, Scaler
from milbench.persistence import model_archive
from milbench.persistence.model_archive import read_model_file, write_model_file
from milbench.utils.storage import write_text

SCALER = Scaler().fit(np.arange(12).reshape(4, 3))
MANIFEST = {"config": {"feature": {"_target_": "milbench.plugins.features.stip.STIP"}}}


@pytest.fixture
def path(tmp_path):
    write_model_file(tmp_path / "m.model", SCALER, MANIFEST)
    return tmp_path / "m.model"


def replace_members(path, replacements):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | replacements).items():
            archive.writestr(name, content if isinstance(content, bytes) else json.dumps(content))


def test_manifest_stores_a_builtin_plugin_by_its_option(path):
    stored = json.loads(zipfile.Path(path, "milbench.json").read_bytes())
    assert stored == {"format_version": 3, "config": {"feature": {"_target_": "feature/stip"}}}
    assert read_model_file(path)[1] == MANIFEST


@pytest.mark.parametrize(
    "name",
    [
        "zipfile.ZipFile",
        "milbench.utils.storage.write_text",
        "milbench.plugins.features.stip.dataclass",
        "sklearn.datasets._base.load_files",
        "sklearn.tree._tree.Tree",
        "method/unknown",
    ],
)
@pytest.mark.parametrize("member", ["milbench.json", "estimator.json"])
def test_untrusted_class_is_rejected(path, member, name):
    members = {
        "milbench.json": {"format_version": 3, "config": {"feature": {"_target_": name}}},
        "estimator.json": {"class": name, "attributes": {}},
    }
    replace_members(path, {member: members[member]})
    with pytest.raises(MilbenchError, match=f"m.model cannot be loaded: it holds {name}, which"):
        read_model_file(path)


@pytest.mark.parametrize("function", [os.getcwd, write_text])
@pytest.mark.parametrize("version", [2, 3])
def test_function_in_a_skops_member_is_rejected(path, version, function):
    members = {
        "milbench.json": MANIFEST | {"format_version": version},
        "estimator.json": {"skops": "model.skops"},
        "model.skops": skops.io.dumps(FunctionTransformer(function)),
    }
    replace_members(path, members)
    with pytest.raises(MilbenchError, match="no class of milbench"):
        read_model_file(path)


def test_pickled_array_is_rejected(path, tmp_path):
    np.save(tmp_path / "objects.npy", np.array([None]))
    replace_members(path, {"arrays/0.npy": (tmp_path / "objects.npy").read_bytes()})
    with pytest.raises(MilbenchError, match="not an intact"):
        read_model_file(path)


def test_newer_format_is_rejected(path):
    replace_members(path, {"milbench.json": {"format_version": 99}})
    with pytest.raises(MilbenchError, match="has format 99; upgrade milbench"):
        read_model_file(path)


def test_oversized_archive_is_rejected(path, monkeypatch):
    monkeypatch.setattr(model_archive, "MAX_UNCOMPRESSED_BYTES", 100)
    with pytest.raises(MilbenchError, match="unpacks to more than"):
        read_model_file(path)


def test_every_truncation_is_rejected(path):
    content = path.read_bytes()
    for length in range(0, len(content), 7):
        path.write_bytes(content[:length])
        with pytest.raises(MilbenchError, match=r"m\.model is not an intact"):
            read_model_file(path)


def test_corrupt_byte_is_rejected_or_changes_nothing(path):
    content = path.read_bytes()
    n_rejected = 0
    for index, byte in enumerate(content):
        path.write_bytes(content[:index] + bytes([byte ^ 1]) + content[index + 1 :])
        try:
            scaler, manifest = read_model_file(path)
        except MilbenchError:
            n_rejected += 1
        else:  # such as a byte of a timestamp
            np.testing.assert_array_equal(scaler.scaling_, SCALER.scaling_)
            assert manifest == MANIFEST
    assert n_rejected > len(content) / 2


def test_failed_write_keeps_the_previous_file(path):
    expected = path.read_bytes()
    with pytest.raises(MilbenchError, match=r"m\.model was not written.*getcwd"):
        write_model_file(path, FunctionTransformer(os.getcwd), MANIFEST)
    assert path.read_bytes() == expected
    assert list(path.parent.iterdir()) == [path]


def test_format_2_keeps_the_preprocessing_of_a_pretrained_feature(path):
    feature = {"_target_": "milbench.plugins.features.pretrained.Pretrained"}
    members = {
        "milbench.json": {"format_version": 2, "config": {"feature": feature}},
        "model.skops": skops.io.dumps(SCALER),
    }
    replace_members(path, members)
    assert read_model_file(path)[1]["config"]["feature"] == feature | {"version": 1}
