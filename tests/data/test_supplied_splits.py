"""Every way to give a split means the same for bags, clips and pictures."""

import numpy as np
import pandas as pd
import pytest

from milbench import Bags, Data
from milbench.data.splits.external import append_external_cohort
from milbench.data.validated import validate_data
from milbench.errors import MilbenchError, OverrideRequiredError
from milbench.evaluation.protocols import Predefined
from milbench.evaluation.splitting import create_folds, create_training_fold
from milbench.plugins.datasets import File, Images, Videos

NAMES = [f"s{index}" for index in range(8)]
LABELS = ["ill", "well"] * 4
SUFFIXES = {Videos: ".avi", Images: ".png", File: ".npy"}


@pytest.fixture(params=[File, Videos, Images])
def kind(request):
    return request.param


def create_cohort(kind, directory, directories=None, labels=LABELS, **columns):
    """Eight items and their table. Returns a function from options to checked data."""
    paths = [
        f"{place}/{n}{SUFFIXES[kind]}"
        for place, n in zip(directories or "x" * 8, NAMES, strict=True)
    ]
    for path in paths:
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        with (directory / path).open("wb") as file:
            np.save(
                file, np.random.default_rng(list(str(directory / path).encode())).random((3, 2))
            )
    table = pd.DataFrame({"file": paths, "label": labels, **columns})
    table.to_csv(directory / "labels.csv", index=False)

    def load(**options):
        options = {k: v if isinstance(v, bool) else str(v) for k, v in options.items()}
        return validate_data(kind(str(directory), **options).load(), "mine")

    return load


def format_folds(data):
    """Each fold as the digits of its training, validation and test items."""
    digits = np.array([name.rpartition("s")[2][0] for name in data.ids])
    folds, _ = create_folds(data, Predefined(), 0)
    return [
        "|".join("".join(sorted(digits[p])) for p in (f.train, f.validation, f.test)) for f in folds
    ]


def write_files(directory, files):
    directory.mkdir(exist_ok=True)
    for name, text in files.items():
        (directory / name).write_text(text.replace(";", "\r\n"))
    return directory


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"split": "train train train train val val test test"}, ["0123|45|67"]),
        ({"cohort_use": "Training TRAIN train train dev unused Testing test"}, ["0123|4|67"]),
        ({"set": "train train train train valid valid valid valid"}, ["0123||4567"]),
        ({"is_test": "0 0 0 0 0 0 1 1"}, ["012345||67"]),
        ({"is_train": "1 1 1 1 1 1 0 0"}, ["012345||67"]),
        ({"in_test_set": "no no no no no no yes yes"}, ["012345||67"]),
        ({"group": "train " * 6 + "test test"}, ["012345||67"]),
        ({"fold": "0 0 0 0 1 1 1 1"}, ["4567||0123", "0123||4567"]),
        ({"fold": "0 0 1 1 2 2 2 2", "split": "train " * 4 + "test " * 4}, ["0123||4567"]),
        (
            {"fold_0": "train " * 6 + "val test", "fold_1": "test NA " + "train " * 6},
            ["012345|6|7", "234567||0"],
        ),
    ],
)
def test_columns_of_the_table(kind, tmp_path, columns, expected):
    load = create_cohort(kind, tmp_path, **{name: cells.split() for name, cells in columns.items()})
    assert format_folds(load()) == expected


def test_test_sets_are_named_and_the_plain_one_is_first(kind, tmp_path):
    data = create_cohort(kind, tmp_path, split=["train"] * 5 + ["external_test", "test2", "test"])()
    (fold,), _ = create_folds(data, Predefined(), 0)
    assert fold.test.tolist() == [7, 6, 5]
    assert fold.test_sets.tolist() == ["test", "test2", "external_test"]


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        ("split", "train train train train test test test extra", "extra, which is no part"),
        ("subset", "extra train train train test test test test", "extra, which is no part"),
        ("cohort", "train " * 6 + "later later", "later, which is no part"),
        ("split", "train train train train test test test NA", "a blank, which is no part"),
        ("fold", "0 0 1 1 2 2 test test", "no part of a split"),
        ("fold", "0 0 1 1 2 2 -1 -1", "dataset.fold=fold"),
        ("split", "0 0 0 0 0 0 1 1", "dataset.fold=split"),
        ("fold", "0.3 1.2 2.5 0.7 1.1 3.2 0.9 1.4", "dataset.ignore=fold"),
    ],
)
def test_ambiguous_values_stop_and_the_column_can_be_ignored(kind, tmp_path, name, cells, message):
    load = create_cohort(kind, tmp_path, **{name: cells.split()})
    with pytest.raises(MilbenchError, match=message):
        load()
    assert not load(ignore=name).splits and load(ignore=name).folds is None


def test_two_split_columns_require_a_choice(kind, tmp_path):
    parts = ["train"] * 6 + ["test"] * 2
    load = create_cohort(kind, tmp_path, first=parts, second=parts[::-1])
    with pytest.raises(OverrideRequiredError) as raised:
        load()
    assert raised.value.overrides == ["dataset.fold=first", "dataset.ignore=second"]
    assert format_folds(load(fold="first", ignore="second")) == ["012345||67"]


def test_labels_are_read_alike(kind, tmp_path):
    data = create_cohort(kind, tmp_path, labels=["1", "1.0", "0", "0.0", "1", "0", "", "NA"])()
    assert data.labels.tolist() == list("110010")
    assert any("2 bags without a label" in note for note in data.notes)
    with pytest.raises(MilbenchError, match="label, label_2 may be the label"):
        create_cohort(kind, tmp_path, label_2=list("aaaabbbb"))()


def test_patient_in_the_names(kind, tmp_path):
    for index in range(48):
        path = tmp_path / "ab"[index // 24] / f"p{index // 3}_{index % 3}{SUFFIXES[kind]}"
        path.parent.mkdir(exist_ok=True)
        with path.open("wb") as file:
            np.save(file, np.random.default_rng(index).random((3, 2)))
    paths = [path.relative_to(tmp_path) for path in tmp_path.glob("*/*")]
    table = pd.DataFrame({"file": paths, "label": [path.parent for path in paths]})
    table.to_csv(tmp_path / "labels.csv", index=False)
    assert len(set(kind(str(tmp_path)).load().subjects)) == 16
    assert kind(str(tmp_path), ignore="id_prefix").load().subjects is None


def test_directories(kind, tmp_path):
    directories = ["all/Training_pt_files/a"] * 4 + ["all/val_set/a"] * 2 + ["all/test/b"] * 2
    assert format_folds(create_cohort(kind, tmp_path, directories)()) == ["0123|45|67"]


CLAM = ",train,val,test;0,s0,s4,s6;1,s1,s5,s7;2,s2,,;3,s3,,"
CLAM_FLAGS = ",train,val,test;s0,True,False,False;s1,True,False,False;s2,False,False,True"
SPLIT_FILES = {
    "clam": (
        {
            "splits_0.csv": CLAM,
            "splits_0_bool.csv": CLAM_FLAGS,
            "splits_0_descriptor.csv": ",train,val,test;ill,2,1,1;well,2,1,1",
            "splits_10.csv": ",train,val,test;0,s6,s0,s0;1,s7,s1,s1",
            "splits_2_bool.csv": CLAM_FLAGS,
        },
        ["0123|45|67", "01||2", "67||01"],
    ),
    "ids": (
        {"a.csv": "label,slide_id,split;1,s0.svs,train;0,s1.svs,train;1,s5.svs,test"},
        ["01||5"],
    ),
    "subjects": ({"a.csv": "case_id,split;p0,train;p1,val;p3,test"}, ["01|23|67"]),
    "folds": ({"a.csv": "id,fold;s0,1;s1,1;s2,2;s3,2"}, ["23||01", "01||23"]),
    "columns": (
        {"k=all.tsv": "case_id\tslide_id\tfold_0;p0\ts0\ttrain;p0\ts1\ttrain;p1\ts2\ttest"},
        ["01||2"],
    ),
    "ucf": (
        {
            "trainlist01.txt": "x/s0.avi 1;x/s1.avi 2",
            "testlist01.txt": "x/s2.avi;x/s3.avi",
            "trainlist02.txt": "x/s2.avi 1;x/s3.avi 2",
            "testlist02.txt": "x/s4.avi",
            "classInd.txt": "1 ill;2 well",
        },
        ["01||23", "23||4"],
    ),
    "lists": (
        {"fold1_train_ids.txt": "s0;s1", "fold1_test_ids.txt": "s2"}
        | {"fold2_train_ids.txt": "s2;s3", "fold2_test_ids.txt": "s0"},
        ["01||2", "23||0"],
    ),
    "hmdb": (
        {
            "ill_test_split1.txt": "s0.avi 1 ;s2.avi 2 ;s4.avi 0 ",
            "well_test_split1.txt": "s1.avi 1 ;s3.avi 2 ",
            "ill_test_split2.txt": "s0.avi 2 ;s2.avi 1 ",
            "well_test_split2.txt": "s1.avi 0 ;s3.avi 1 ",
        },
        ["01||23", "23||0"],
    ),
}


@pytest.mark.parametrize(("files", "expected"), SPLIT_FILES.values(), ids=SPLIT_FILES)
def test_split_files(kind, tmp_path, files, expected):
    load = create_cohort(kind, tmp_path / "data", patient=[f"p{i // 2}" for i in range(8)])
    directory = write_files(tmp_path / "splits", files)
    assert format_folds(load(splits=directory)) == expected
    if len(files) > 1:
        assert format_folds(load(splits=directory / next(iter(files)))) == expected[:1]


@pytest.mark.parametrize("layout", ["ucf", "hmdb"])
def test_lists_give_the_classes_of_loose_clips(tmp_path, layout):
    files = {name: text.replace("x/", "") for name, text in SPLIT_FILES[layout][0].items()}
    clips = write_files(tmp_path / "clips", {f"{name}.avi": name for name in NAMES[:4]})
    splits = write_files(tmp_path / "splits", files)
    data = Videos(str(clips), splits=str(splits), skip_absent=True).load()
    assert data.labels.tolist() == LABELS[:4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train,test;s0,s2;s1,s9", "s9.*dataset.skip_absent=true"),
        ("train,test;t0,t1", "None of its names"),
        ("train,test,spare;s0,s2,s3;s1,,", "spare is no part"),
        ("id,split;s0,train;s1,train;s2,test;s3,later", "later"),
        ("id,label;s0,1;s1,0", "This is no split"),
        ("train,test;s0,s2;s1,s0", r"1 bag: \S*s0.*allow_overlap"),
    ],
)
def test_invalid_split_files(kind, tmp_path, text, message):
    load = create_cohort(kind, tmp_path / "data")
    with pytest.raises(MilbenchError, match=message):
        format_folds(load(splits=write_files(tmp_path, {"a.csv": text}) / "a.csv"))


def test_external_cohort_is_only_tested(kind, tmp_path):
    load = create_cohort(kind, tmp_path / "here", split=["train"] * 6 + ["test"] * 2)
    create_cohort(kind, tmp_path / "there", labels=["ILL"] * 8, split=["train"] * 8)
    data = load(external=tmp_path / "there")
    (fold,), _ = create_folds(data, Predefined(), 0)
    assert (fold.train.tolist(), fold.test.tolist()) == ([*range(8)], [*range(8, 16)])
    assert data.labels.tolist() == LABELS + ["ill"] * 8
    assert all(name.startswith("external/") for name in data.ids[8:])
    assert create_training_fold(data, None)[0].train.tolist() == [*range(8)]

    splits = write_files(tmp_path / "splits", {"0.csv": CLAM, "1.csv": "train,test;s4,s0;s5,"})
    data = load(external=tmp_path / "there", splits=splits)
    assert (
        create_folds(data, Predefined(), 0)[0][0].test_sets.tolist()
        == ["test"] * 2 + ["external"] * 8
    )
    assert create_training_fold(data, None)[0].train.tolist() == [*range(6)]


@pytest.mark.parametrize(
    ("there", "message"),
    [
        ({"labels": ["ill", "other"] * 4}, "first cohort lacks: other"),
        ({"patient": list("dddeeeff")}, "1 subject: d"),
    ],
)
def test_invalid_external_cohort(kind, tmp_path, there, message):
    load = create_cohort(kind, tmp_path / "here", patient=list("aabbccdd"))
    create_cohort(kind, tmp_path / "there", **there)
    with pytest.raises(MilbenchError, match=message):
        format_folds(load(external=tmp_path / "there"))


def test_external_tables_features_line_up_by_name(tmp_path):
    values = np.random.default_rng(0).random((2, 16, 3), dtype=np.float32)
    here, there = (
        pd.DataFrame(part, columns=list("uvw")).assign(bag=NAMES * 2, label=LABELS * 2)
        for part in values
    )
    here.to_csv(tmp_path / "here.csv", index=False)
    dataset = File(str(tmp_path / "here.csv"), external=str(tmp_path / "there.csv"))
    there.assign(extra=1.5)[["extra", "w", "label", "u", "bag", "v"]].to_csv(dataset.external)
    assert np.array_equal(dataset.load().items[8], values[1, [0, 8]])
    there.drop(columns="v").to_csv(dataset.external, index=False)
    with pytest.raises(MilbenchError, match=r"there\.csv.*\bv\b"):
        dataset.load()


def test_patient_that_only_the_split_file_names_may_not_be_on_both_sides(tmp_path):
    bags = [f"s{n},{n % 2},{n * 0.37 + row}" for n in range(8) for row in (0.1, 0.5)]
    split = [f"p{n % 7},s{n},{'train' if n < 6 else 'test'}" for n in range(8)]
    (tmp_path / "bags.csv").write_text("\n".join(["bag,label,x", *bags]))
    (tmp_path / "split.csv").write_text("\n".join(["case_id,slide_id,split", *split]))
    data = File(str(tmp_path / "bags.csv"), splits=str(tmp_path / "split.csv")).load()
    with pytest.raises(MilbenchError, match="trains on and tests 1 subject: p0"):
        create_folds(validate_data(data, "file"), Predefined(), 0)


def test_external_classes_that_differ_in_case_alone_stay_apart():
    here, there = (
        Data(Bags.from_arrays(np.ones((2, 1, 1))), np.array(["A", "a"])) for _ in range(2)
    )
    assert append_external_cohort(here, there, keep_splits=False).labels.tolist() == [
        "A",
        "a",
        "A",
        "a",
    ]
