"""Sliding-window prediction on a video whose frames are dark, bright, then black."""

import io

import numpy as np
import pandas as pd
import pytest
from command_line import run_cli, run_successfully
from PIL import Image
from video_files import write_video

BRIGHTNESS_FEATURE = """
import numpy as np
from milbench import Feature

class Brightness(Feature):
    def _extract(self, frames):
        with open("extractions", "a") as log:
            log.write("x")
        found = [(t, frame.mean()) for t, frame in enumerate(frames) if frame.mean() > 20]
        points = [(8, 8, t, 1, 1) for t, _ in found]
        return np.reshape([mean / 100 for _, mean in found], (-1, 1)), np.reshape(points, (-1, 5))
"""


def create_frames(*shots):
    return [np.full((32, 32), grey, np.uint8) for grey, length in shots for _ in range(length)]


def run_predict(*arguments):
    return pd.read_csv(
        io.StringIO(run_successfully("predict", "model=m", "n_jobs=1", *arguments).out)
    )


@pytest.fixture(autouse=True)
def trained_model(add_plugin, tmp_path):
    add_plugin("feature", "brightness", BRIGHTNESS_FEATURE, "_target_: brightness.Brightness")
    for name, grey in (("dark", 60), ("bright", 200)):
        for number in range(3):
            write_video(
                tmp_path / f"clips/{name}/{number}.avi", create_frames((grey + 5 * number, 10))
            )
    data = ("dataset=videos", "dataset.root=clips", "dataset.size=32", "feature=brightness")
    run_successfully("train", *data, "method=misvm", "model=m", "n_jobs=1")
    # At twice the working rate: 4 s dark, 3 s bright, 2.5 s black.
    write_video(tmp_path / "long.avi", create_frames((65, 200), (205, 150), (0, 125)), fps=50)


def test_windows_stop_at_cuts_and_share_one_extraction(tmp_path):
    (tmp_path / "extractions").write_text("")
    table = run_predict("input=long.avi", "window=1", "step=1", "cache_dir=cache")
    assert table["start"].tolist() == [*range(9), 8.5]
    assert (table["end"] - table["start"] == 1).all()
    assert table["predicted"].fillna("").tolist() == ["dark"] * 4 + ["bright"] * 3 + [""] * 3
    # Two points are dropped on each side of a cut.
    assert table["n_instances"].tolist() == [25, 25, 25, 23, 23, 25, 23, 0, 0, 0]
    assert len(run_predict("input=long.avi", "window=2", "cache_dir=cache")) == 5 + 3 + 2
    shots = run_predict("input=long.avi", "window=60", "cache_dir=cache")
    assert shots["end"].tolist() == [4, 7, 9.5]
    assert (tmp_path / "extractions").read_text() == "x"


def test_clip_without_instances_gets_no_prediction(tmp_path):
    write_video(tmp_path / "black.avi", create_frames((0, 10)))
    for window in ([], ["window=1"]):
        row = run_predict("input=black.avi", *window).iloc[0]
        assert row["n_instances"] == 0 and row[["predicted", "score_dark"]].isna().all()
    assert "nothing to explain" in run_successfully("explain", "model=m", "input=black.avi").err


def test_timeline_fails_if_all_points_are_at_cuts(tmp_path):
    write_video(tmp_path / "flash.avi", create_frames((0, 200), (200, 1)))
    assert "points only at its cuts" in run_cli("explain", "model=m", "input=flash.avi").err


def test_explain_ranks_and_highlights_the_requested_class():
    for name, times in (("dark", range(200)), ("bright", range(200, 350))):
        result = run_successfully(
            "explain", "model=m", "input=long.avi", f"class={name}", "n_jobs=1"
        )
        *_, ranking, timeline = result.out.splitlines()
        assert pd.read_csv(ranking)["t"].iloc[0] in times
    with Image.open(timeline) as image:
        red, _, blue = np.asarray(image.convert("RGB"), int).T
    _, columns = np.nonzero((red - blue > 80).T)  # the row of the requested class is orange
    assert 0.42 < np.median(columns) / len(red) < 0.75


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict window=0", "greater than 0"),
        ("predict step=1", "Add window="),
        ("predict window=1 step=1e-9", "Raise step"),
        ("explain class=Dark", "Did you mean dark?"),
    ],
)
def test_invalid_argument_is_rejected(arguments, message):
    result = run_cli(*arguments.split(), "model=m", "input=long.avi", "n_jobs=1")
    assert result.code == 1
    assert message in result.err


def test_windows_of_a_regression_model_follow_the_brightness(tmp_path):
    for grey in range(40, 220, 15):
        write_video(tmp_path / f"graded/{grey}.avi", create_frames((grey, 10)))
    rows = [f"{grey}.avi,{grey}\n" for grey in range(40, 220, 15)]
    (tmp_path / "graded/clips.csv").write_text("".join(["path,label\n", *rows]))
    data = ("dataset=videos", "dataset.path=graded/clips.csv", "dataset.task=regression")
    run_successfully("train", *data, "feature=brightness", "method=pooling", "model=m", "n_jobs=1")
    table = run_predict("input=long.avi", "window=60")
    np.testing.assert_allclose(table["predicted"], [65, 205, np.nan], atol=20)
    output = run_successfully("explain", "model=m", "input=long.avi", "n_jobs=1").out
    assert output.endswith("long.avi.timeline.png\n")
