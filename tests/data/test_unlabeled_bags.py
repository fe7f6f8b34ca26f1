"""A new file gives a trained model exactly the columns that it was trained on."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bag_files import (
    BAG_INDICES,
    FEATURES,
    IDS,
    MATRIX,
    assert_instances,
    create_frame,
    load_content,
    save_file,
)
from bag_formats import RELATIONAL_ARFF, SVM, save_bag_directory

from milbench.data.loading import read_input
from milbench.errors import MilbenchError
from milbench.plugins.datasets import File, Musk1

POSITIONAL_NAMES = ["f1", "f2", "f3"]


def read_content(directory, content, names, name="new.csv", **options):
    return read_input(Path(save_file(directory, content, name)), names, None, **options).bags


def to_headerless_csv(table):
    return table.to_csv(index=False, header=False)


def test_columns_are_matched_by_name_and_others_do_not_matter(tmp_path):
    table = create_frame(extra=np.nan, label="?")[
        ["mass", "extra", "height", "bag", "label", "width"]
    ]
    bags = read_content(
        tmp_path, table.rename(columns=str.upper), FEATURES, bag=0, label="diagnosis"
    )
    assert_instances(bags)
    assert bags.ids.tolist() == IDS


def test_column_that_looks_like_a_leak_in_the_new_file_stays(tmp_path):
    table = create_frame(width=0, height=np.arange(len(BAG_INDICES)), mass=create_frame()["label"])
    assert_instances(read_content(tmp_path, table, FEATURES), table[FEATURES].to_numpy())


def test_missing_or_invalid_column_is_named(tmp_path):
    for table, message in [
        (create_frame().drop(columns="height"), "trained on: height"),
        (create_frame(height="tall"), "no numbers in the model's features height"),
        (
            create_frame(height=[1, None, *MATRIX[2:, 1]]),
            "Row 3 has a missing value in feature height",
        ),
    ]:
        with pytest.raises(MilbenchError, match=rf"new\.csv: .*{message}"):
            read_content(tmp_path, table, FEATURES)


def test_file_without_header_may_have_its_label_or_not(tmp_path):
    for table in create_frame(), create_frame().drop(columns="label"):
        assert_instances(
            read_content(tmp_path, to_headerless_csv(table), POSITIONAL_NAMES, bag=0, label=1)
        )


def test_unnamed_columns_never_shift(tmp_path):
    with pytest.raises(MilbenchError, match=r"4 features without names.*trained on 3"):
        read_content(tmp_path, to_headerless_csv(create_frame()), POSITIONAL_NAMES, bag=0)
    with pytest.raises(MilbenchError, match="lacks f3"):
        read_content(
            tmp_path,
            to_headerless_csv(create_frame().drop(columns="label")),
            POSITIONAL_NAMES,
            bag=1,
            label=0,
        )


def test_unnamed_columns_that_training_left_out_are_left_out_again(tmp_path):
    table = create_frame(first=BAG_INDICES, last=np.arange(len(BAG_INDICES)))[
        ["bag", "label", "first", *FEATURES, "last"]
    ]
    content = to_headerless_csv(table)
    names = load_content(tmp_path, content, bag=0, label=1, ignore=["f1", "f5"]).feature_names
    new = table.assign(first=0.5, last=MATRIX[:, 0]).drop(columns="label")
    assert_instances(read_content(tmp_path, to_headerless_csv(new), names, bag=0))


def read_like_training(trained_on, **new):
    data = trained_on.load()
    source = Path(new["path"]) if "path" in new else new["frame"]
    return read_input(source, data.feature_names, json.loads(json.dumps(data.schema))).bags


def test_new_file_or_frame_is_grouped_by_the_column_of_training(tmp_path):
    table = create_frame(id=np.arange(len(BAG_INDICES))).rename(columns={"bag": "specimen"})
    file = File(save_file(tmp_path, table), bag=0)
    new = table.sort_values("specimen", ascending=False, kind="stable").iloc[:, ::-1]
    for source in (
        {"path": save_file(tmp_path, new, "new.csv")},
        {"frame": new.set_index("specimen")},
    ):
        bags = read_like_training(file, **source)
        assert_instances(bags)
        assert bags.ids.tolist() == IDS
    with pytest.raises(MilbenchError, match="specimen is not a column"):
        read_like_training(file, frame=new.drop(columns="specimen"))


def test_another_usual_name_serves_unless_it_only_counts_rows(tmp_path):
    file = File(save_file(tmp_path, create_frame()))
    assert_instances(
        read_like_training(file, frame=create_frame().rename(columns={"bag": "slide"}))
    )
    with pytest.raises(MilbenchError, match="lacks the column bag"):
        read_like_training(
            file, frame=create_frame(id=np.arange(len(BAG_INDICES))).drop(columns="bag")
        )


def test_positions_of_training_hold_for_the_same_format_only(tmp_path):
    path = save_file(tmp_path, to_headerless_csv(create_frame()[["label", "bag", *FEATURES]]))
    file = File(path, bag=1, label=0)
    c45 = save_file(
        tmp_path, to_headerless_csv(create_frame(n="x")[["bag", "n", *FEATURES, "label"]]), "a.data"
    )
    for source in {"path": path}, {"path": c45}, {"frame": pd.read_csv(path, header=None)}:
        assert_instances(read_like_training(file, **source))


def test_sparse_columns_line_up_whichever_are_in_use(tmp_path):
    bags = read_content(tmp_path, SVM, ["f3", "f9", "f1"], "new.svm")
    assert_instances(bags, np.column_stack([MATRIX[:, 2], 0 * BAG_INDICES, MATRIX[:, 0]]))


def test_arff_with_unknown_classes(tmp_path):
    content = RELATIONAL_ARFF.replace(", 0\n", ",?\n").replace(", 1\n", ",?\n")
    assert_instances(read_content(tmp_path, content, FEATURES[::-1], "new.arff"), MATRIX[:, ::-1])


def test_directory_or_one_array(tmp_path):
    directory = save_bag_directory(tmp_path / "bags")
    (tmp_path / "bags/labels.csv").unlink()
    assert_instances(read_input(Path(directory), POSITIONAL_NAMES, None, bag="slide_id").bags)
    path = Path(directory, "b3.npy")
    bags = read_input(path, POSITIONAL_NAMES, None).bags
    assert bags.ids.tolist() == ["b3"] and np.allclose(bags[0], MATRIX[BAG_INDICES == 2])
    with pytest.raises(MilbenchError, match="trained on 2"):
        read_input(path, POSITIONAL_NAMES[:2], None)
    with pytest.raises(MilbenchError, match="trained on: width"):
        read_input(path, FEATURES, None)


@pytest.mark.parametrize(
    "name", ["musk1/clean1.data", "formats/musk1_flat.arff", "formats/musk1_prtools.mat"]
)
def test_model_of_a_classic_set_reads_that_set_in_other_formats(real_data, name):
    path = real_data(name)
    data = Musk1().load()
    bags = read_input(path, data.feature_names, None).bags
    np.testing.assert_array_equal(bags.matrix, data.items.matrix)
