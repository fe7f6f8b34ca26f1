"""Which columns are labels, subjects and folds, and what their values mean."""

import re

import numpy as np
import pandas as pd
import pytest
from bag_files import (
    BAG_INDICES,
    FEATURES,
    IDS,
    IS_WITNESS,
    POSITIVE_ROWS,
    ROWS,
    assert_bags,
    create_frame,
    get_required_options,
    load_content,
    parse_suggestions,
    save_file,
)
from bag_formats import RELATIONAL_ARFF, SVM, save_bag_directory

from milbench.errors import MilbenchError
from milbench.plugins.datasets import File


@pytest.mark.parametrize(
    ("positive", "negative"),
    [
        ("1", "0"),
        ("+1", "-1"),
        ("1.", "0."),
        ("1.000000000000000000e+00", "-1.000000000000000000e+00"),
        ("yes", "no"),
        ("TRUE", "FALSE"),
        ("musk", "non-musk"),
        ("Cat", "Not cat"),
        ("active", "inactive"),
        ("abnormal", "normal"),
        ("elephant", "other"),
    ],
)
def test_usual_codes_mean_the_same_positive_class(tmp_path, positive, negative):
    assert_bags(
        load_content(tmp_path, create_frame(label=np.where(POSITIVE_ROWS, positive, negative)))
    )


def test_spellings_of_one_label_are_one_class(tmp_path):
    labels = np.where(POSITIVE_ROWS, "Yes", "no")
    labels[1] = "YES"
    assert set(load_content(tmp_path, create_frame(label=labels)).labels) == {"Yes", "no"}
    labels = np.where(POSITIVE_ROWS, np.where(ROWS % 2, "+1", "1.0"), "-1")
    assert set(load_content(tmp_path, create_frame(label=labels)).labels) == {"1", "-1"}


@pytest.mark.parametrize(
    "names", ["MSI MSS", "ER+ ER-", "high low", "1 2", "unstable stable", "tumour stroma"]
)
def test_positive_class_that_is_not_evident_is_not_guessed(tmp_path, names):
    table = create_frame(label=np.where(POSITIVE_ROWS, *names.split()))
    assert load_content(tmp_path, table).positive is None
    assert_bags(load_content(tmp_path, table, positive=names.split()[0].upper()))


def test_instance_labels_show_the_positive_class(tmp_path):
    labels = np.where(POSITIVE_ROWS, "cat", "dog")
    marks = np.where(IS_WITNESS, "cat", "dog")
    for table in (
        create_frame(label=labels, witness=IS_WITNESS),
        create_frame(label=labels, witness=marks),
        create_frame(witness=marks).drop(columns="label"),
    ):
        data = load_content(tmp_path, table)
        assert_bags(data)
        assert (data.items.instance_labels == "cat").tolist() == IS_WITNESS.tolist()


def test_measurements_are_no_classes(tmp_path):
    with pytest.raises(MilbenchError, match=r"bags\.csv: .*measurements"):
        load_content(tmp_path, create_frame(label=BAG_INDICES * 1.7))
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"bag": range(200), "mass": rng.normal(size=200)})
    with pytest.raises(MilbenchError, match="measurements"):
        load_content(tmp_path, table.assign(label=rng.normal(60, 10, 200).round()))
    for classes in np.arange(200) % 20 * 7, np.maximum(np.arange(200) - 180, 0):
        assert len(set(load_content(tmp_path, table.assign(label=classes)).labels)) == 20


def test_of_several_labels_the_user_chooses(tmp_path):
    path = save_file(
        tmp_path,
        create_frame(label_2=BAG_INDICES % 2, diagnosis=np.array(list("abc"))[BAG_INDICES // 4]),
    )
    options = get_required_options(path, "label, label_2, diagnosis may be the label")
    assert_bags(File(path, **options).load())
    assert_bags(
        load_content(tmp_path, create_frame(diagnosis=np.where(POSITIVE_ROWS, "ill", "well")))
    )


def test_last_of_several_arff_labels_is_not_taken(tmp_path):
    content = RELATIONAL_ARFF.replace("class {0,1}", "OWL {0,1}\n@attribute JAY {0,1}")
    content = content.replace(", 0\n", ",0,1\n", 3).replace(", 0\n", ",0,0\n")
    path = save_file(tmp_path, content.replace(", 1\n", ",1,1\n"), "a.arff")
    assert get_required_options(path, "OWL, JAY may be") == {"label": "JAY", "ignore": "OWL"}
    assert_bags(File(path, label="OWL", subject="none").load())


def test_one_hot_labels(tmp_path):
    classes = np.array(["lung", "colon", "skin"])[BAG_INDICES % 3]
    table = create_frame().drop(columns="label").join(pd.get_dummies(classes))
    data = load_content(tmp_path, table)
    assert data.labels.tolist() == ["lung", "colon", "skin"] * 4 and data.feature_names == FEATURES
    path = save_file(tmp_path, table.assign(status=np.where(BAG_INDICES < 6, "low", "high")))
    label = get_required_options(path, "colon, lung, skin, status may be the label")
    assert File(path, **label).load().labels.tolist() == data.labels.tolist()


def test_bags_without_a_label_are_counted_and_named(tmp_path):
    directory = save_bag_directory(tmp_path / "bags")
    table = create_frame(label=np.where(np.isin(BAG_INDICES, [1, 4]), "", POSITIVE_ROWS * 1))
    save_file(tmp_path / "bags", table[["bag", "label"]].drop_duplicates(), "labels.csv")
    whole = load_content(tmp_path, create_frame()).items[np.delete(np.arange(12), [1, 4])]
    arff = re.sub(r"(?m)^('b[25]'.*)0$", r"\1?", RELATIONAL_ARFF)
    svm = re.sub(r":([25]):-1", r":\1:?", SVM)
    for path in (
        directory,
        save_file(tmp_path, table),
        save_file(tmp_path, arff, "a.arff"),
        save_file(tmp_path, svm, "a.svm"),
    ):
        data = File(path).load()
        np.testing.assert_array_equal(data.items.stacked(), whole.stacked())
        assert re.search("Left out 2 bags without a label: b?2, b?5", " ".join(data.notes))


def test_tables_are_joined_in_either_order_and_patients_are_no_classes(tmp_path):
    directory = save_bag_directory(tmp_path / "bags")
    patients = [f"P{n // 2}" for n in range(12)]
    slides = save_file(tmp_path, pd.DataFrame({"FILENAME": IDS, "PATIENT": patients}), "slides.csv")
    clinic = pd.DataFrame({"Patient": [f"P{n}" for n in range(1, 8)], "status": list("abababa")})
    clinic.to_excel(book := str(tmp_path / "clinic.xlsx"), index=False)
    for tables in [slides, book], [book, slides]:
        data = File(directory, label_table=tables).load()
        assert data.items.ids.tolist() == IDS[2:] and data.subjects.tolist() == patients[2:]
        assert "".join(data.labels) == "aabbaabbaa"
    with pytest.raises(MilbenchError, match="which column holds the label"):
        File(directory, label_table=slides).load()
    other = save_file(tmp_path, pd.DataFrame({"file": IDS, "mrn": patients}), "other.csv")
    [label] = parse_suggestions(directory, "seems to have no label", label_table=other)
    assert len(set(File(directory, label_table=other, **label).load().labels)) == 6
    with pytest.raises(MilbenchError, match="must share the name of a column"):
        File(directory, label_table=[other, book]).load()


def test_tables_are_joined_although_pandas_wrote_ids_as_floats(tmp_path):
    for index, name in enumerate("abcd"):
        np.save(tmp_path / name, np.random.default_rng(index).random((3, 2)))
    slides = save_file(tmp_path, "slide,patient\na,1.0\nb,1.0\nc,2.0\nd,2.0", "slides.csv")
    clinic = save_file(tmp_path, "patient,label\n2,well\n1,ill", "clinic.csv")
    data = File(str(tmp_path), label_table=[slides, clinic]).load()
    assert data.labels.tolist() == ["ill", "ill", "well", "well"]


def test_subjects_and_folds_come_from_their_columns(tmp_path):
    table = create_frame(
        Patient=[f"{index // 2:03}" for index in BAG_INDICES], part=BAG_INDICES % 2
    )
    data = load_content(tmp_path, table, fold="part")
    assert_bags(data)
    assert data.subjects.tolist() == [f"{index // 2:03}" for index in range(12)]
    assert data.folds.tolist() == ["0", "1"] * 6
    assert load_content(tmp_path, table, ignore=["patient", "part"]).subjects is None


def test_train_and_test_column_is_a_split_and_not_two_folds(tmp_path):
    data = load_content(tmp_path, create_frame(split=np.where(BAG_INDICES < 8, "Train", "Test")))
    assert data.folds is None and data.splits[0]["test"].tolist() == [False] * 8 + [True] * 4


def test_bag_belongs_to_one_subject(tmp_path):
    with pytest.raises(MilbenchError, match="column subject: 0 in row 2, but 1 in row 3"):
        load_content(tmp_path, create_frame(subject=ROWS % 2))


@pytest.mark.parametrize("marks", [("1", "0"), ("yes", "no"), ("tumour", "normal"), ("x", "")])
def test_instance_labels_name_the_class_of_each_witness(tmp_path, marks):
    labels = np.where(POSITIVE_ROWS, "tumour", "normal")
    table = create_frame(label=labels, instance_label=np.where(IS_WITNESS, *marks))
    data = load_content(tmp_path, table.sort_values("label", kind="stable"))
    assert_bags(data)
    assert data.items.instance_labels.tolist() == np.where(IS_WITNESS, "tumour", "").tolist()


def test_with_many_classes_a_flag_stands_for_the_class_of_the_bag(tmp_path):
    labels = np.array(list("abc"))[BAG_INDICES % 3]
    flags = ROWS % 2
    data = load_content(tmp_path, create_frame(label=labels, key=flags), instance_label="key")
    assert data.items.instance_labels.tolist() == np.where(flags, labels, "").tolist()


def test_bag_labels_follow_from_instance_labels_only_when_asked(tmp_path):
    table = create_frame(label=IS_WITNESS * 1)
    with pytest.raises(MilbenchError, match=r"use dataset\.instance_label=label"):
        load_content(tmp_path, table)
    data = load_content(tmp_path, table, instance_label="label")
    assert_bags(data)
    assert (data.items.instance_labels == "1").tolist() == IS_WITNESS.tolist()


def test_instance_labels_that_repeat_the_bag_label_are_not_passed_on(tmp_path):
    assert (
        load_content(tmp_path, create_frame(instance_label=POSITIVE_ROWS * 1)).items.instance_labels
        is None
    )
