"""From pictures and from slides' features to an answer and a heat map."""

import io
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from command_line import read_results, run_cli, run_successfully
from PIL import Image
from tiny_network import TILE, picture, save_network


@pytest.fixture
def pictures(tmp_path):
    for index in range(16):
        directory = Path("pictures", "marked" if index % 2 else "plain")
        directory.mkdir(parents=True, exist_ok=True)
        mark = (index % 3, index // 8) if index % 2 else None
        picture(index, mark).save(directory / f"{index}.png")
    feature = (f"feature.model={save_network(tmp_path / 'network')}", f"feature.tile={TILE}")
    return ("dataset=images", "dataset.root=pictures", *feature, "method=misvm", "n_jobs=1")


def test_pictures_are_classified_and_a_damaged_one_is_named_first(pictures):
    Path("pictures/plain/torn.jpg").write_bytes(b"\xff\xd8\xff")
    outcome = run_cli(*pictures)
    assert (
        outcome.code == 1
        and "1 of the" in outcome.err
        and "torn.jpg" in outcome.err
        and not read_results()
    )
    run_successfully(*pictures, "skip_unreadable=true", "protocol.n_folds=4")
    (result,) = read_results()
    assert result["accuracy"] > 0.9 and result["n_instances"] == 16 * 6
    assert result["params"]["feature.revision"]


def test_evidence_lies_on_the_mark_and_other_weights_are_refused(pictures, tmp_path):
    run_successfully("train", *pictures, "dataset.positive=marked", "model=m")
    picture(99, (2, 1)).save("new.jpg", quality=95)
    drawn, ranking = run_successfully(
        "explain", "model=m", "input=new.jpg", "n_jobs=1"
    ).out.splitlines()
    best = pd.read_csv(ranking).iloc[0]
    assert (best["predicted"], best["x"], best["y"]) == ("marked", 2 * TILE, TILE)
    assert Image.open(drawn).width > 1000
    save_network(tmp_path / "network", seed=1)
    assert "has changed" in run_cli("predict", "model=m", "input=new.jpg").err


def test_folders_of_patches_are_bags(pictures):
    for path in list(Path("pictures").rglob("*.png")):
        (directory := path.with_suffix("")).mkdir()
        for x, y in np.ndindex(3, 2):
            box = TILE * np.array([x, y, x + 1, y + 1])
            Image.open(path).crop(box.tolist()).save(directory / f"{x}_{y}.png")
        path.unlink()
    run_successfully("train", *pictures, "dataset.positive=marked", "model=m")
    labelled = pd.read_csv(
        io.StringIO(run_successfully("predict", "model=m", "input=pictures").out)
    )
    assert (labelled["bag"].str.partition("/")[0] == labelled["predicted"]).sum() == 16
    ranking = run_successfully("explain", "model=m", "input=pictures/marked/11").out.splitlines()[
        -1
    ]
    assert pd.read_csv(ranking)["patch"].iloc[0] == "2_1.png"


@pytest.mark.parametrize("method", ["abmil", "misvm"])
def test_a_slides_heat_map_lies_on_its_spot(method):
    if method == "abmil":
        pytest.importorskip("torch")
    rng, grid = np.random.default_rng(0), np.array(list(np.ndindex(20, 20))) * 256
    spot = np.abs(grid - [15 * 256, 4 * 256]).max(axis=1) <= 256  # at the top right
    Path("slides").mkdir()
    for index in range(41):
        with h5py.File(f"slides/s{index}.h5" if index < 40 else "new.h5", "w") as file:
            features = rng.normal(size=(400, 16)).astype(np.float16)
            features[spot, :4] += 0 if index % 2 else 3
            file["features"], file["coords"] = features, grid
    rows = [f"s{index},{'normal' if index % 2 else 'tumour'}" for index in range(40)]
    Path("slides/labels.csv").write_text("\n".join(["slide_id,label", *rows]))
    run_successfully("train", "dataset=file", "dataset.path=slides", f"method={method}", "model=m")
    printed = pd.read_csv(io.StringIO(run_successfully("explain", "model=m", "input=new.h5").out))
    pd.testing.assert_frame_equal(printed, pd.read_csv("outputs/explain/new.csv"))
    assert spot[printed["instance"][:5]].all()
    assert np.array_equal(printed[["x", "y"]], grid[printed["instance"]])
    red, green, blue = np.asarray(Image.open("outputs/explain/new.png").convert("RGB"), int).T
    x, y = np.nonzero(((green > 150) & (green - blue > 60))[: int(0.8 * len(red))])
    assert np.median(x) > 0.5 * len(red) and np.median(y) < 0.4 * red.shape[1]
