import io
import shutil
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from command_line import read_predictions, run_cli, run_successfully, spawn_cli, wait_for_exit
from PIL import Image

from milbench import load_model
from milbench.plugins.datasets import Demo
from milbench.tracking.logger import MlflowLogger


def parse_csv(text):
    return pd.read_csv(io.StringIO(text), dtype={"bag": str})


@pytest.fixture
def bags_csv():
    """Each sick bag has one witness, its third row."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(240, 3)), columns=["a", "b", "c"])
    frame["bag"] = [f"{i // 6:03}" for i in range(240)]
    frame["label"] = np.where(frame.index // 6 % 2, "sick", "healthy")
    frame.loc[(frame["label"] == "sick") & (frame.index % 6 == 2), "b"] += 9
    frame.to_csv("bags.csv", index=False)
    return frame


@pytest.fixture
def trained(bags_csv):
    data = ("dataset=file", "dataset.path=bags.csv", "dataset.positive=sick")
    return run_successfully("train", *data, "method=misvm", "model=m.model")


def test_model_trained_on_a_fold_reproduces_its_predictions(real_data):
    for clip in real_data("weizmann").rglob("*.avi"):
        directory = Path("ninth" if clip.name.startswith("lena") else "eight")
        directory.mkdir(exist_ok=True)
        shutil.copy(clip, directory)
    overrides = ("dataset=weizmann", "method.n_words=20", "method.n_rounds=30")
    run_successfully(*overrides)
    run_successfully("train", *overrides, "dataset.root=eight", "model=actions.model")
    actual = parse_csv(
        wait_for_exit(spawn_cli("predict", "model=actions.model", "input=ninth")).out
    )
    fold = parse_csv(next(iter(read_predictions().values())).decode()).query("subject == 'lena'")
    fold = fold.sort_values("bag")
    actual = actual.sort_values("bag")
    assert actual["predicted"].tolist() == fold["predicted"].tolist()
    np.testing.assert_allclose(actual.filter(like="score"), fold.filter(like="score"), atol=1e-5)


def test_predict_matches_columns_by_name(trained, bags_csv):
    bags_csv[["c", "bag", "b", "a"]].to_csv("new.csv", index=False)
    actual = parse_csv(run_successfully("predict", "model=m.model", "input=new.csv").out)
    assert list(actual) == ["bag", "predicted", "score_healthy", "score_sick", "n_instances"]
    expected = bags_csv.groupby("bag")["label"].first()
    assert actual.set_index("bag")["predicted"].to_dict() == expected.to_dict()


def test_mlflow_loads_the_logged_model(trained):
    client = MlflowLogger(Path("outputs").resolve()).client
    run_id = trained.out.split("runs:/")[1].split("/")[0]
    logged = mlflow.pyfunc.load_model(f"{client.get_run(run_id).info.artifact_uri}/model")
    expected = load_model("m.model").predict("bags.csv")
    pd.testing.assert_frame_equal(logged.predict(["bags.csv"]), expected)


def test_predict_imports_no_unused_library(trained):
    result = wait_for_exit(
        spawn_cli("predict", "model=m.model", "input=bags.csv", PYTHONPROFILEIMPORTTIME="1")
    )
    imported = {line.rpartition("|")[2].strip() for line in result.err.splitlines()}
    assert result.code == 0
    assert "sklearn" in imported
    assert not imported & {"torch", "skops", "mlflow", "hydra", "matplotlib", "av", "cv2", "h5py"}


def test_tilde_in_paths_is_expanded(trained, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert len(load_model("~/m.model").predict("~/bags.csv")) == 40


def test_explain_ranks_the_witness_first(trained):
    ranked = parse_csv(run_successfully("explain", "model=m.model", "input=bags.csv").out)
    assert ranked.query("rank == 1 and predicted == 'sick'")["instance"].tolist() == [2] * 20


def test_explain_rejects_a_class_absent_from_training(bags_csv):
    is_test = bags_csv["bag"] >= "036"
    bags_csv["split"] = np.where(is_test, "test", "train")
    bags_csv.loc[is_test, "label"] = "new"
    bags_csv.to_csv("bags.csv", index=False)
    run_successfully(
        "train", "dataset=file", "dataset.path=bags.csv", "method=misvm", "model=m.model"
    )
    result = run_cli("explain", "model=m.model", "input=bags.csv", "class=new")
    assert "not trained on class=new. Choose from: healthy, sick." in result.err


def test_explain_draws_points_on_a_video():
    run_successfully("train", "model=demo.model")
    clip = Demo().load().items[0].path
    gif, sheet, ranking = run_successfully(
        "explain", "model=demo.model", f"input={clip}"
    ).out.splitlines()
    with Image.open(gif) as animation, Image.open(sheet) as image:
        assert animation.n_frames > 10
        red, _, blue = np.asarray(image, int).T
    assert (red - blue > 150).any()  # the clip itself is grey
    best = pd.read_csv(ranking).iloc[0]
    assert best["weight"] == 1 and best["word_class"] == best["predicted"] and "selected" in best


def test_train_does_not_overwrite_a_file_that_is_not_a_model(bags_csv):
    expected = Path("bags.csv").read_bytes()
    assert "not a milbench model" in run_cli("train", "model=bags.csv").err
    assert Path("bags.csv").read_bytes() == expected


def test_train_reports_held_out_bags_and_records_pytorch(bags_csv):
    torch = pytest.importorskip("torch")
    dataset = ("dataset=file", "dataset.path=bags.csv")
    result = run_successfully(
        "train", *dataset, "method=abmil", "method.n_epochs=2", "model=m.model"
    )
    assert "Training on 32 bags; 8 are held out for early stopping (method.patience=" in result.err
    versions = load_model("m.model").manifest["versions"]
    assert torch.__version__.startswith(versions["torch"])
    assert versions["numpy"] == np.__version__


def test_predict_accepts_a_renamed_bag_column(trained, bags_csv):
    bags_csv.rename(columns={"bag": "slide_key"}).to_csv("new.csv", index=False)
    arguments = ("predict", "model=m.model", "input=new.csv")
    table = parse_csv(run_successfully(*arguments, "dataset.bag=slide_key").out)
    assert table["bag"].tolist() == bags_csv["bag"].unique().tolist()
    assert "Did you mean bag?" in run_cli(*arguments, "dataset.bags=slide_key").err
