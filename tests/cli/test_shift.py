"""New slides from another encoder or in other units, and the files that explain slides."""

import io
from pathlib import Path

import h5py
import mlflow
import numpy as np
import pandas as pd
import pytest
from command_line import run_cli, run_successfully
from PIL import Image

from milbench import load_model
from milbench.errors import MilbenchError
from milbench.inference.heat_map import draw_slide_heat_map

DATASET = ("dataset=file", "dataset.path=train", "method=misvm", "method.grid=null", "n_jobs=1")


def write_slides(directory, encoder="uni", factor=1):
    """Twelve slides; the odd ones are tumours."""
    rng = np.random.default_rng(list(directory.encode()))
    Path(directory).mkdir(parents=True)
    for index in range(12):
        features = rng.normal(size=(16, 8))
        features[:3, 0] += 8 * (index % 2)
        with h5py.File(f"{directory}/s{index}.h5", "w") as file:
            file["features"] = features * factor
            file["coords"] = np.column_stack(np.divmod(np.arange(16), 4)) * 128
            file.attrs["encoder"] = encoder
    rows = [f"s{index},{'tumour' if index % 2 else 'normal'}\n" for index in range(12)]
    Path(directory, "labels.csv").write_text("".join(["bag,label\n", *rows]))


@pytest.fixture
def trained():
    write_slides("train")
    return run_successfully("train", *DATASET, "dataset.scale=false", "model=m.model")


@pytest.mark.parametrize(
    ("options", "cause"), [({"encoder": "conch"}, "'conch'"), ({"factor": 255}, "far outside")]
)
def test_shifted_slides_need_the_override(trained, options, cause):
    write_slides("new", **options)
    commands = [
        ("predict", "model=m.model", "input=new"),
        ("explain", "model=m.model", "input=new/s1.h5"),
    ]
    for command in commands:
        result = run_cli(*command)
        assert result.code == 1 and cause in result.err and not result.out
        assert result.err.endswith(" allow_shift=true\n")
        run_successfully(*command, "allow_shift=true")
    with pytest.raises(MilbenchError, match=cause):
        load_model("m.model").predict("new")
    logged = mlflow.pyfunc.load_model(str(next(Path("outputs").rglob("MLmodel")).parent))
    with pytest.raises(MilbenchError, match=cause):
        logged.predict(["new"])
    assert len(logged.predict(["new"], params={"allow_shift": True})) == 12


def test_external_cohort_in_other_units_needs_the_override():
    write_slides("train")
    write_slides("new", factor=0.01)
    assert "far outside" in run_cli(*DATASET, "dataset.external=new").err
    run_successfully(*DATASET, "dataset.external=new", "allow_shift=true")


def test_second_cohort_is_predicted(trained):
    write_slides("new")
    table = pd.read_csv(io.StringIO(run_successfully("predict", "model=m.model", "input=new").out))
    assert table["predicted"].tolist() == ["normal", "tumour"] * 6
    assert "Training on 12 bags." in trained.err


def test_slides_with_the_same_base_name_are_explained_separately(trained):
    for site in "ab":
        write_slides(f"new/{site}")
        for path in Path("new", site).glob("*"):
            if path.name != "s1.h5":
                path.unlink()
    run_successfully("explain", "model=m.model", "input=new")
    for site in "ab":
        assert set(pd.read_csv(f"outputs/explain/{site}/s1.csv")["bag"]) == {f"{site}/s1"}


def test_heat_map_draws_overlapping_patches_at_their_stated_size():
    x, y = np.divmod(np.arange(9), 3)
    ranking = pd.DataFrame({"bag": "s", "rank": 1, "x": x, "y": y, "weight": [1.0] + [0.0] * 8})
    for patch_size, expected_fraction in ((None, 1 / 9), (2, 1 / 4)):
        draw_slide_heat_map(ranking, Path("map.png"), patch_size)
        pixels = np.asarray(Image.open("map.png").convert("RGB"))
        n_top, n_other = ((pixels == c).all(axis=2).sum() for c in ([253, 231, 37], [68, 1, 84]))
        assert n_top / (n_top + n_other) == pytest.approx(expected_fraction, abs=0.01)
