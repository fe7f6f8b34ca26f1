"""Files that a release wrote must keep opening. write_archive.py adds an archive for a new format.

A `methods` archive has a model of each method with its predictions, and a run. A `study` archive is
a user's directory: data, plugins, models with their predictions, and `outputs` with its MLflow
store, in which the run of `mind` was deleted.
"""

import io
import json
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from command_line import query_store, read_statuses, run_successfully
from sklearn.base import clone

from milbench import load_model
from milbench.persistence.model_archive import FORMAT_VERSION
from milbench.persistence.run import read_run
from milbench.persistence.serialization import ESTIMATOR_MEMBER, serialize_estimator
from milbench.persistence.stored_names import list_stored_classes
from milbench.report.analysis import analyze_runs
from milbench.report.build import write_report

BAGS = list(np.linspace(-4, 4, 60).reshape(5, 4, 3))
CURRENT_ARCHIVE = Path(__file__).with_name(f"version-{FORMAT_VERSION}-methods.zip")

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def list_archives(kind):
    return sorted(Path(__file__).parent.glob(f"*-{kind}.zip"))


def extract_archive(path, directory):
    with zipfile.ZipFile(path) as archive:
        archive.extractall(directory)
    return directory


@pytest.fixture(params=list_archives("methods"), ids=lambda path: path.stem)
def methods(request, tmp_path):
    return extract_archive(request.param, tmp_path)


@pytest.fixture(params=list_archives("study"), ids=lambda path: path.stem)
def study(request, tmp_path, monkeypatch):
    monkeypatch.chdir(extract_archive(request.param, tmp_path))
    monkeypatch.setenv("MILBENCH_PATH", "plugins")
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("quantiles", None)


def assert_stored_predictions(actual, path):
    expected = pd.read_csv(Path(path).with_suffix(".csv"), dtype={"bag": str})
    pd.testing.assert_frame_equal(actual.drop(columns="n_instances"), expected, atol=1e-3)


def list_loadable_models(directory):
    """Return the model files whose libraries are installed."""
    paths = []
    for path in sorted(directory.glob("*.model")):
        manifest = json.loads(zipfile.Path(path, "milbench.json").read_bytes())
        library = "torchmil" if path.stem == "torchmil" else "torch"
        if "device" not in manifest["config"]["method"] or find_spec(library):
            paths.append(path)
    assert len(paths) > 10
    return paths


def read_stored_attributes(data):
    """Return the attribute names in a serialized estimator, by stored class name."""
    attributes = {}

    def collect(node):
        if "attributes" in node:
            attributes.setdefault(node["class"], set()).update(node["attributes"])
        return node

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        json.loads(archive.read(ESTIMATOR_MEMBER), object_hook=collect)
    return attributes


def test_models_reproduce_their_predictions(methods):
    for path in list_loadable_models(methods):
        assert_stored_predictions(load_model(path).predict(BAGS), path)


def test_stored_class_names_still_exist():
    released = json.loads(zipfile.Path(CURRENT_ARCHIVE, "stored_classes.json").read_bytes())
    assert set(released) <= set(list_stored_classes())


def test_refitted_methods_store_the_released_attribute_names(tmp_path):
    """A failure means that a renamed attribute needs an entry in STORED_ATTRIBUTES."""
    y = np.arange(12) % 2
    bags = list(np.random.default_rng(0).normal(y[:, None, None], size=(12, 6, 3)))
    for path in list_loadable_models(extract_archive(CURRENT_ARCHIVE, tmp_path)):
        if path.stem == "auto":  # its members depend on the data
            continue
        released = read_stored_attributes(path.read_bytes())
        refitted = clone(load_model(path).model.method_).fit(bags, y)
        current = read_stored_attributes(serialize_estimator(refitted))
        for name in current.keys() & released.keys():
            assert released[name] <= current[name], name


def test_migration_keeps_a_plugins_own_attribute_names(study):
    """`svm_` is renamed only in the classes of milbench that had it."""
    with zipfile.ZipFile("quantiles.model") as model:
        manifest = model.read("milbench.json")
        estimator = zipfile.ZipFile(io.BytesIO(model.read("model.skops")))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as renamed:
        for member in estimator.namelist():
            renamed.writestr(member, estimator.read(member).replace(b'"model_"', b'"svm_"'))
    with zipfile.ZipFile("svm.model", "w") as model:
        model.writestr("milbench.json", manifest)
        model.writestr("model.skops", buffer.getvalue())
    assert type(load_model("svm.model").model.method_.best_.svm_).__name__ == "RidgeClassifier"


def test_run_is_read_and_reported(methods):
    record = read_run(methods)
    correct = record.predictions["true"] == record.predictions["predicted"]
    assert correct.mean() == pytest.approx(record.result["accuracy"])
    write_report(analyze_runs([record]), methods)
    assert pd.read_csv(methods / "leaderboard.csv")["method"].tolist() == ["pooling"]


@pytest.mark.parametrize("name", ["attention", "quantiles", "means", "linear_bow"])
def test_table_and_plugin_models_reproduce_their_predictions(study, name):
    if name == "attention":
        pytest.importorskip("torch")
    assert_stored_predictions(load_model(f"{name}.model").predict("bags.csv"), name)


@pytest.mark.parametrize("name", ["stip", "cuboids"])
def test_video_models_reproduce_their_predictions(study, name):
    assert_stored_predictions(load_model(f"{name}.model").predict("clip.avi"), name)


def test_mlflow_model_reproduces_its_predictions(study):
    run_successfully("sync")  # repairs the store's paths
    ((uri,),) = query_store("SELECT artifact_uri FROM runs WHERE name LIKE 'train-%'")
    assert_stored_predictions(
        mlflow.pyfunc.load_model(f"{uri}/model").predict(["bags.csv"]), "logged"
    )


def test_report_reproduces_the_leaderboard(study):
    run_successfully("report")
    columns = ["method", "accuracy"]
    expected = pd.read_csv("leaderboard.csv")[columns].to_numpy().tolist()
    actual = pd.read_csv("outputs/leaderboard.csv")[columns].to_numpy().tolist()
    assert sorted(actual) == sorted(expected)
    assert len(actual) == 4


def test_outputs_are_reported_and_logged_without_their_store(study):
    Path("outputs/mlflow.db").unlink()
    run_successfully("report")
    assert len(pd.read_csv("outputs/leaderboard.csv")) == 5
    run_successfully("sync")
    assert read_statuses() == ["FINISHED"] * 5


@pytest.mark.parametrize("method", ["pooling", "quantiles", "milboost"])
def test_rerun_uses_the_same_data_and_parameters(study, method):
    (directory,) = Path("outputs/runs").glob(f"*-{method}-*")
    run_successfully("rerun", str(directory), "output_dir=again", "n_jobs=1")
    original = read_run(directory)
    (repeated,) = map(read_run, Path("again/runs").iterdir())
    assert original.result["params"].items() <= repeated.result["params"].items()
    assert sorted(repeated.predictions["bag"]) == sorted(original.predictions["bag"])
    assert repeated.result["n_folds"] == original.result["n_folds"]
