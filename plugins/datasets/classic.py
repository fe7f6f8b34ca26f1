"""The classic benchmark datasets: Musk, Elephant, Fox, Tiger and Corel."""

# ruff: noqa: RUF012  (NamedBags declares `checksums` a ClassVar)

from pathlib import Path

import numpy as np
from scipy.io import loadmat

from ._named_bags import InstanceTable, NamedBags

_REPOSITORY_PATH = "em-dd/80a588490ebe8ca6af2437c46cf6bab232947fe1/training-data"
# The author's repository, and a fork with the same commit.
BASE_URLS = [
    f"https://raw.githubusercontent.com/{owner}/{_REPOSITORY_PATH}"
    for owner in ("vivin", "aaasss0636")
]


class _ClassicBags(NamedBags):
    def _get_base_urls(self) -> list[str]:
        return BASE_URLS


class _Musk(_ClassicBags):
    """Dietterich, Lathrop and Lozano-Perez, Artificial Intelligence 89, 1997 (UCI, CC BY 4.0)."""

    classes = "non-musk", "musk"

    def _read_instances(self, *paths: Path) -> InstanceTable:
        molecule_ids = np.loadtxt(paths[0], str, delimiter=",", usecols=0)
        values = np.loadtxt(paths[0], np.float32, delimiter=",", usecols=range(2, 169))
        return values[:, :-1], molecule_ids, values[:, -1]


class _Animal(_ClassicBags):
    """Andrews, Tsochantaridis and Hofmann, NIPS 2002."""

    def _read_instances(self, *paths: Path) -> InstanceTable:
        variables = loadmat(paths[0], spmatrix=False)
        return (
            variables["features"].toarray(),
            variables["bag_ids"].ravel(),
            variables["labels"].toarray().ravel(),
        )


class Musk1(_Musk):
    """92 molecules as bags of conformations."""

    name = "musk1"
    checksums = {"clean1.data": "59e3be669d645a72b2de7e7baa21e7d4e537be918e4320e8dea6aadc9227f379"}


class Musk2(_Musk):
    """102 molecules as bags of up to 1,044 conformations."""

    name = "musk2"
    checksums = {"clean2.data": "8dee8e1946b6939ad96cc0d30560ae7e71c60886dd41d794a878f38a0c1a6a9f"}


class Elephant(_Animal):
    """200 segmented images, of which 100 show an elephant."""

    name = "elephant"
    classes = "other", "elephant"
    checksums = {
        "elephant_100x100_matlab.mat": (
            "b871820b5df11ef9050e0c0ec73e3d4d95b3e59b64bac237ec115548a5024a13"
        )
    }


class Fox(_Animal):
    """200 segmented images, of which 100 show a fox."""

    name = "fox"
    classes = "other", "fox"
    checksums = {
        "fox_100x100_matlab.mat": (
            "9c550a12a4417f99eb81ad6fd16506ab1772a18dcb5fcb2e7a555a99f07c7ad2"
        )
    }


class Tiger(_Animal):
    """200 segmented images, of which 100 show a tiger."""

    name = "tiger"
    classes = "other", "tiger"
    checksums = {
        "tiger_100x100_matlab.mat": (
            "b37a443b25ed98089d86900db6dc3774ce4293e56c186337518e977ffff0b817"
        )
    }


class Corel(_ClassicBags):
    """2,000 segmented images of 20 classes (Chen, Bi and Wang, IEEE TPAMI 28(12), 2006)."""

    name = "corel"
    checksums = {
        "imagefeatures.mat": "0216f12dd3e18fb3969f2afeee5a517bca96b837d52442b2ab18ac8ea264b516"
    }

    def _read_instances(self, *paths: Path) -> InstanceTable:
        variables = loadmat(paths[0], spmatrix=False)
        images = variables["D"].ravel()  # one instance per column
        bag_indices = np.repeat(np.arange(len(images)), [image.shape[1] for image in images])
        return np.hstack(images).T, bag_indices + 1, variables["L"].ravel()[bag_indices]
