"""Write the `methods` archive of the current model format, which later versions must open.

Run `python tests/stored/write_archive.py` once for a new format, with all extras installed. Never
rewrite the archive of a released format.
"""

import json
import shutil
import sys
import zipfile
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from milbench import load_model
from milbench.config.catalog import list_options
from milbench.persistence.model_archive import FORMAT_VERSION
from milbench.persistence.stored_names import list_stored_classes
from milbench.utils.objects import import_target

TESTS_DIRECTORY = Path(__file__).resolve().parents[1]
BAGS = list(np.linspace(-4, 4, 60).reshape(5, 4, 3))
DATASET = ["dataset=planted", "dataset.n_bags=24", "dataset.n_features=3", "dataset.bag_size=6"]


def write_files():
    sys.path.append(str(TESTS_DIRECTORY))
    from command_line import run_successfully

    for name, option in list_options("method").items():
        if name == "misvm_package":  # wraps a library whose objects cannot be stored
            continue
        if name == "covariates":  # DATASET has none
            continue
        is_network = hasattr(import_target(option.config["_target_"]), "_network")
        overrides = ["method.n_epochs=3"] if is_network else []
        run_successfully(
            "train", f"method={name}", *overrides, *DATASET, "n_jobs=1", f"model={name}.model"
        )
        predictions = load_model(f"{name}.model").predict(BAGS)
        predictions.drop(columns="n_instances").to_csv(f"{name}.csv", index=False)
    run_successfully("method=pooling", *DATASET, "protocol.n_folds=3", "protocol.n_repeats=1")
    for name in ("result.json", "predictions.csv"):
        shutil.copy(next(Path("outputs/runs").glob(f"*/{name}")), name)
    Path("stored_classes.json").write_text(json.dumps(sorted(list_stored_classes())))


if __name__ == "__main__":
    archive_path = TESTS_DIRECTORY / "stored" / f"version-{FORMAT_VERSION}-methods.zip"
    with TemporaryDirectory() as directory, chdir(directory):
        write_files()
        with zipfile.ZipFile(archive_path, "w", zipfile.ZIP_LZMA) as archive:
            for path in sorted(Path().glob("*.*")):
                archive.write(path)
