"""Reading one bag's file, with the coordinates and labels of its patches if there are any."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from milbench.errors import MilbenchError
from milbench.io.guards import check_read_size, convert_parser_errors, locate_errors
from milbench.io.text import format_list
from milbench.io.text_bag import TEXT_SUFFIXES, read_text_bag
from milbench.io.torch_file import read_torch_file

BAG_SUFFIXES = (".npy", ".h5", ".hdf5", ".pt")

# Conventional names of an array in the bag's file, or of a sibling of the feature directory.
_FEATURE_NAMES = ("features", "feats", "embeddings")
_COORDINATE_NAMES = ("coords", "coordinates")
_PATCH_LABEL_NAMES = ("patch_labels", "inst_labels", "instance_labels", "tile_labels")
_BAG_LABEL_NAMES = ("labels",)
# CLAM keeps features in pt_files, and their coordinates in one of these.
_CLAM_FEATURES = "pt_files"
_CLAM_COORDINATES = ("h5_files", "patches")


@dataclass
class BagFile:
    """The arrays of one bag, each with a row per patch.

    Parameters
    ----------
    features
        The instances. The array is 3-D if it has an axis of crops.
    coordinates, patch_labels
        The x and y, and the label, of each patch, if they are stored.
    names
        The header of the features in a text file.
    """

    features: np.ndarray
    coordinates: np.ndarray | None = None
    patch_labels: np.ndarray | None = None
    names: list[str] = field(default_factory=list)


def read_bag(path: Path, crop_axis: int | None = None) -> BagFile:
    """Read a .npy, HDF5, .pt or text file of one bag, and its sidecar files.

    Parameters
    ----------
    path
        The file of the features.
    crop_axis
        The axis of a 3-D array to average. By default only a leading axis of one is removed.

    Returns
    -------
    BagFile
        The bag's arrays.
    """
    with locate_errors(path):
        is_text = path.suffix.lower() in TEXT_SUFFIXES
        arrays, names = read_text_bag(path) if is_text else (_read_arrays(path), [])
        features = _select_features(arrays)
    if features.ndim == 3 and crop_axis is not None:
        features = features.mean(axis=crop_axis, dtype=np.float32)
    elif features.ndim == 3 and len(features) == 1:  # a batch of one
        features = features[0]
    if features.ndim != 2 or not len(features):
        # Beside one vector for a slide, TRIDENT stores the coordinates of all its patches.
        return BagFile(np.atleast_2d(features))
    coordinates = _read_patch_array(path, arrays, _COORDINATE_NAMES, len(features))
    labels = _read_patch_array(path, arrays, _PATCH_LABEL_NAMES, len(features))
    # Other layouts, such as one number a patch in a sequence, are not slide coordinates.
    has_coordinates = coordinates is not None and coordinates.shape[1] == 2
    has_labels = labels is not None and labels.shape[1] == 1
    return BagFile(
        features, coordinates if has_coordinates else None, labels if has_labels else None, names
    )


def read_bag_label(path: Path) -> str | None:
    """Read a bag's label from `labels/NAME.npy`, as torchmil stores it.

    Parameters
    ----------
    path
        The file of the bag's features.

    Returns
    -------
    str or None
        The label, or None if there is no such file.
    """
    if (file := _find_sidecar_file(path, _BAG_LABEL_NAMES)) is None:
        return None
    with locate_errors(file):
        values = [value for array in _read_arrays(file).values() for value in array.ravel()]
        if len(values) != 1:
            raise MilbenchError(f"A bag has one label, but this holds {len(values)} values.")
    return str(values[0])


def find_coordinate_file(path: Path) -> Path | None:
    """Return the separate file with the coordinates of the feature file `path`, if there is one."""
    trident_file = path.absolute().parent.parent / "patches" / f"{path.stem}_patches.h5"
    if trident_file.exists():
        return trident_file
    return _find_sidecar_file(path, (*_COORDINATE_NAMES, *_CLAM_COORDINATES))


def is_coordinate_file(path: Path, features: Path) -> bool:
    """Return True if `path` is where CLAM stores the coordinates of the file `features`."""
    return path.parent.name in _CLAM_COORDINATES and path.parent.parent == _find_dataset_root(
        features
    )


def is_sidecar_file(path: Path) -> bool:
    """Return True if `path` is in a directory of coordinates or labels beside the features."""
    if path.parent.name == "patches" and path.stem.endswith("_patches"):  # TRIDENT's
        return True
    if path.parent.name not in (*_COORDINATE_NAMES, *_PATCH_LABEL_NAMES, *_BAG_LABEL_NAMES):
        return False
    return any((path.parent.parent / name).is_dir() for name in (*_FEATURE_NAMES, _CLAM_FEATURES))


def _find_dataset_root(path: Path) -> Path | None:
    """Return the parent of the feature directory, which may have a subdirectory per encoder."""
    named = (f for f in path.parents[:2] if f.name in (*_FEATURE_NAMES, _CLAM_FEATURES))
    return next((directory.parent for directory in named), None)


def _find_sidecar_file(path: Path, directories: tuple[str, ...]) -> Path | None:
    if (root := _find_dataset_root(path.absolute())) is None:
        return None
    present = [root / name for name in directories if (root / name).is_dir()]
    files = (directory / f"{path.stem}{suffix}" for directory in present for suffix in BAG_SUFFIXES)
    return next(filter(Path.exists, files), None)


def _read_patch_array(
    path: Path, arrays: dict[str, np.ndarray], names: tuple[str, ...], n_patches: int
) -> np.ndarray | None:
    """Read the array with one of these names from the bag's file, or else from a sidecar."""
    if not arrays.keys() & names:
        is_coordinates = names == _COORDINATE_NAMES
        sidecar = find_coordinate_file(path) if is_coordinates else _find_sidecar_file(path, names)
        if sidecar is None:
            return None
        path = sidecar
        with locate_errors(path):
            arrays = _read_arrays(path, only=names)
    name = next((name for name in (*names, "") if name in arrays), None)
    if name is None:
        return None
    values = arrays[name]
    if values.shape[:2] == (1, n_patches):  # a batch of one
        values = values[0]
    with locate_errors(path):
        if values.dtype.kind not in "biuf" or values.shape[:1] != (n_patches,):
            raise MilbenchError(
                f"The bag has {n_patches} patches, so {name or names[0]} needs a row of numbers "
                f"for each, but is {values.dtype} of shape {values.shape}."
            )
    return values.reshape(n_patches, -1)


def _select_features(arrays: dict[str, np.ndarray]) -> np.ndarray:
    names = [name for name in arrays if name in ("", *_FEATURE_NAMES)] or [
        name
        for name, array in arrays.items()
        if array.ndim >= 2 and not name.startswith("coord") and name not in _PATCH_LABEL_NAMES
    ]
    if len(names) != 1:
        raise MilbenchError(
            f"It needs one array called features, and has {format_list(list(arrays))}."
        )
    array = arrays[names[0]]
    if array.dtype.kind not in "biuf" or (array.size and not 1 <= array.ndim <= 3):
        raise MilbenchError(
            f"A bag is a 2-D array of real numbers, an instance a row, not {array.dtype} of "
            f"shape {array.shape}."
        )
    return array if array.size else np.empty((0, 0), np.float32)


def _read_arrays(path: Path, only: tuple[str, ...] = ()) -> dict[str, np.ndarray]:
    """Return arrays by lower-case name; a single unnamed array has the empty name."""
    suffix = path.suffix.lower()
    if suffix == ".npy":
        with convert_parser_errors("a .npy array of numbers; pickles are never loaded"):
            mapped = np.lib.format.open_memmap(path, mode="r")
            check_read_size(mapped.nbytes)
            return {"": np.array(mapped)}
    if suffix == ".pt":
        return read_torch_file(path)
    return _read_hdf5(path, only)


def _read_hdf5(path: Path, only: tuple[str, ...]) -> dict[str, np.ndarray]:
    import h5py  # slow to import

    with convert_parser_errors("an HDF5 file"), h5py.File(path, "r") as content:
        datasets = {
            k.lower(): item for k, item in content.items() if isinstance(item, h5py.Dataset)
        }
        if not only and datasets.keys() & _FEATURE_NAMES:
            only = (*_FEATURE_NAMES, *_COORDINATE_NAMES, *_PATCH_LABEL_NAMES)
        selected = {name: item for name, item in datasets.items() if name in only or not only}
        check_read_size(sum(item.nbytes for item in selected.values()))
        return {name: np.asarray(item[()]) for name, item in selected.items()}
