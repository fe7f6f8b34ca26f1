"""Directories with a file a bag, as CLAM, Trident, torchmil and DSMIL write them."""

from fractions import Fraction
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

from milbench import MilbenchError
from milbench.data.loading import read_input
from milbench.plugins.datasets import File
from milbench.utils import scratch

RNG = np.random.default_rng(0)
NAMES = [f"s{n}" for n in range(12)]
LABELS = np.arange(12) % 2
FEATURES = [RNG.normal(size=(6 + n, 5)).astype(np.float16) for n in range(12)]
COORDS = [RNG.integers(10**5, size=(len(bag), 2)) for bag in FEATURES]
PATCH_LABELS = [
    label * (np.arange(len(bag)) < 2) for label, bag in zip(LABELS, FEATURES, strict=True)
]
POSITIONAL_NAMES = [f"f{n + 1}" for n in range(5)]


def save_arrays(directory, suffix, **arrays):
    """A file a bag, with that bag's entry of each list."""
    directory.mkdir(parents=True, exist_ok=True)
    for index, name in enumerate(NAMES):
        own = {key: values[index] for key, values in arrays.items()}
        path = directory / (name + suffix)
        if suffix == ".npy":
            np.save(path, *own.values())
        elif suffix == ".pt":
            torch = pytest.importorskip("torch")
            save_tensors = {key: torch.from_numpy(array) for key, array in own.items()}
            torch.save(save_tensors if len(own) > 1 else save_tensors["features"], path)
        else:
            with h5py.File(path, "w") as file:
                file.update(own)


def save_labels(directory):
    pd.DataFrame({"slide_id": NAMES, "label": LABELS}).to_csv(directory / "labels.csv", index=False)
    return str(directory)


def save_h5(directory):
    save_arrays(directory, ".h5", features=FEATURES, coords=COORDS, patch_labels=PATCH_LABELS)
    return save_labels(directory)


def save_leading_axis(directory):
    save_arrays(
        directory, ".h5", features=[bag[None] for bag in FEATURES], coords=[c[None] for c in COORDS]
    )
    return save_labels(directory)


def save_tensors(directory):
    save_arrays(directory, ".pt", features=FEATURES, coords=COORDS)
    return save_labels(directory)


def save_clam(directory):
    save_arrays(directory / "h5_files", ".h5", features=FEATURES, coords=COORDS)
    save_arrays(directory / "pt_files", ".pt", features=FEATURES)
    return save_labels(directory)


def save_torchmil(directory):
    save_arrays(directory / "features/features_UNI", ".npy", features=FEATURES)
    for name, values in {
        "coords": COORDS,
        "labels": LABELS[:, None],
        "patch_labels": PATCH_LABELS,
    }.items():
        save_arrays(directory / name, ".npy", values=values)
    return str(directory)


def save_dsmil(directory):
    paths = [f"class{label}/{name}.csv" for name, label in zip(NAMES, LABELS, strict=True)]
    for path, bag in zip(paths, FEATURES, strict=True):
        (directory / path).parent.mkdir(exist_ok=True)
        pd.DataFrame(bag.astype(float)).to_csv(directory / path, index=False)
    listing = pd.DataFrame({"0": [f"datasets/lung/{path}" for path in paths], "label": LABELS})
    listing.to_csv(directory / "lung.csv", index=False)
    return str(directory / "lung.csv")


@pytest.mark.parametrize("limit", [100, 10**6], ids=["on disk", "in memory"])
@pytest.mark.parametrize(
    "layout", [save_h5, save_leading_axis, save_tensors, save_clam, save_torchmil, save_dsmil]
)
def test_layout_is_read_for_training_and_for_predict(layout, limit, tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "MAX_VALUES_IN_MEMORY", limit)
    path = layout(tmp_path)
    data = File(path).load()
    assert data.labels.tolist() == LABELS.astype(str).tolist()
    for bags in (data.items, read_input(Path(path), POSITIONAL_NAMES, None).bags):
        assert bags.ids.tolist() == NAMES
        np.testing.assert_equal(list(bags), FEATURES)
        np.testing.assert_equal(bags.positions, None if layout is save_dsmil else np.vstack(COORDS))
        assert isinstance(bags.matrix.base, np.memmap) == (limit == 100)
    if layout in (save_h5, save_torchmil):
        assert np.array_equal(data.items.instance_labels == "1", np.concatenate(PATCH_LABELS))


@pytest.mark.parametrize(
    ("layout", "name"),
    [
        (save_h5, "s3.h5"),
        (save_clam, "pt_files/s3.pt"),
        (save_torchmil, "features/features_UNI/s3.npy"),
    ],
)
def test_one_slide_finds_its_coordinates(layout, name, tmp_path):
    layout(tmp_path)
    np.testing.assert_equal(
        read_input(tmp_path / name, POSITIONAL_NAMES, None).bags.positions, COORDS[3]
    )


def test_column_is_left_out_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "MAX_VALUES_IN_MEMORY", 100)
    data = File(path := save_h5(tmp_path), ignore="f2").load()
    for bags in (data.items, read_input(Path(path), data.feature_names, None).bags):
        np.testing.assert_equal(list(bags), [np.delete(bag, 1, axis=1) for bag in FEATURES])
        assert bags.matrix.dtype == np.float16 and isinstance(bags.matrix.base, np.memmap)


def test_sample_keeps_each_patchs_position_and_is_recorded(tmp_path):
    data = File(save_h5(tmp_path), max_instances=8).load()
    bags = data.items
    assert bags.sizes.tolist() == [6, 7, *[8] * 10] and "at most 8" in " ".join(data.notes)
    whole = np.hstack(
        [np.vstack(FEATURES), np.vstack(COORDS), np.concatenate(PATCH_LABELS)[:, None]]
    )
    kept = np.hstack([bags.stacked(), bags.positions, bags.instance_labels[:, None] == "1"])
    assert set(map(tuple, kept)) < set(map(tuple, whole))


def test_coordinates_that_some_slides_lack_are_left_out_with_a_note(tmp_path):
    with h5py.File(f"{save_h5(tmp_path)}/s4.h5", "a") as file:
        del file["coords"]
    data = File(str(tmp_path)).load()
    assert data.items.positions is None and "none for s4" in " ".join(data.notes)


def test_coordinates_of_another_length_are_rejected(tmp_path):
    np.save(f"{save_torchmil(tmp_path)}/coords/s4.npy", COORDS[3])
    with pytest.raises(MilbenchError, match=r"coords/s4\.npy: The bag has 10 patches"):
        File(str(tmp_path)).load()


def test_only_tensors_are_loaded_and_only_by_a_safe_pytorch(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    path = save_tensors(tmp_path)
    torch.save({"features": torch.ones(3, 5), "zoom": Fraction(1, 2)}, tmp_path / "s4.pt")
    with pytest.raises(MilbenchError, match=r"s4\.pt: .* more than tensors"):
        File(path).load()
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.5.1"))
    with pytest.raises(MilbenchError, match=r"Upgrade it to 2\.6"):
        File(path).load()
