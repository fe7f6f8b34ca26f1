"""ARFF, .svm, MATLAB files and folders of arrays."""

import csv
import re
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
from bag_files import (
    BAG_INDICES,
    IDS,
    IS_POSITIVE,
    IS_WITNESS,
    MATRIX,
    assert_bags,
    create_frame,
    get_required_options,
    load_content,
    save_file,
)
from bag_formats import (
    ARRAYS,
    FLAT_ARFF,
    RELATIONAL_ARFF,
    SVM,
    create_cell_array,
    save_bag_directory,
)
from scipy import sparse
from scipy.io import savemat

from milbench.errors import MilbenchError
from milbench.plugins.datasets import File
from milbench.utils import scratch


def load_mat(directory, **variables):
    savemat(directory / "bags.mat", variables, do_compression=True)
    return File(str(directory / "bags.mat")).load()


def measure_peak_memory(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "name",
    [
        "headerless.csv",
        "relational.arff",
        "flat.arff",
        "andrews.svm",
        "andrews.mat",
        "prtools.mat",
        "cells.mat",
    ],
)
def test_every_musk1_file_holds_musk1(real_data, name):
    options = {"bag": 1, "label": 0} if name == "headerless.csv" else {}
    data = File(str(real_data(f"formats/musk1_{name}")), **options).load()
    assert (len(data.items), data.items.matrix.shape) == (92, (476, 166))
    assert (data.labels == data.positive).sum() == 47

    cells = np.loadtxt(real_data("musk1/clean1.data"), delimiter=",", usecols=range(2, 169))
    ours = data.items.matrix.astype(float)
    theirs = cells[:, :-1]
    ours, theirs = ((matrix - matrix.mean(0)) / matrix.std(0) for matrix in (ours, theirs))
    ours = ours[data.labels[data.items.bag_indices] == data.positive]
    np.testing.assert_allclose(np.sort(ours, 0), np.sort(theirs[cells[:, -1] == 1], 0), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "n_bags", "shape"),
    [
        ("formats/mutagenesis_relational.arff", 188, (1618, 10)),
        ("formats/elephant_prtools.mat", 200, (1391, 230)),
        ("formats/trec1_andrews_sparse.mat", 400, (3224, 6668)),
        ("musk2/clean2.data", 102, (6598, 166)),
    ],
)
def test_other_public_files(real_data, name, n_bags, shape):
    data, peak = measure_peak_memory(File(str(real_data(name))).load)
    assert (len(data.items), data.items.matrix.shape) == (n_bags, shape)
    assert peak < 300e6  # all 66,552 columns of TREC would take 860 MB


def test_matlab_class_object_is_named_as_such(real_data):
    with pytest.raises(MilbenchError, match="MATLAB class object"):
        File(str(real_data("formats/musk1_matlab_object.mat"))).load()


@pytest.mark.parametrize(
    ("name", "content"), [("a.arff", FLAT_ARFF), ("b.ARFF", RELATIONAL_ARFF), ("c.svm", SVM)]
)
def test_text_formats(tmp_path, name, content):
    assert_bags(load_content(tmp_path, content, name))
    assert_bags(load_content(tmp_path, "\ufeff" + content.replace("\n", " \r\n\r\n"), name))


@pytest.mark.parametrize(
    ("written", "meant"),
    [(" 'a, b' ", "a, b"), ('"it\'s"', "it's"), (r"'\'a\', \\'", "'a', \\"), ("5'-end", "5'-end")],
)
def test_arff_quotes(tmp_path, written, meant):
    data = load_content(tmp_path, FLAT_ARFF + f"{written},1,'2',\"3\",'0'\n", "a.arff")
    assert data.items[data.items.ids.tolist().index(meant)].tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("content", [FLAT_ARFF, RELATIONAL_ARFF], ids=["flat", "relational"])
@pytest.mark.parametrize("end", [",{3}", ", {0.5} % it's heavy", " % a, b", "\t{2}"])
def test_arff_weights_and_comments_are_no_part_of_the_label(tmp_path, content, end):
    head, body = re.split("(?<=@data\n)", content, flags=re.IGNORECASE)
    data = load_content(tmp_path, head + body.replace("\n", end + "\n", 5), "a.arff")
    assert_bags(data)
    assert any("Row weights" in note for note in data.notes) == ("{" in end)


def test_arff_with_tabs_and_a_quoted_percent_sign(tmp_path):
    head, body = FLAT_ARFF.split("@DATA")
    assert_bags(load_content(tmp_path, head + "@DATA" + body.replace(",", "\t"), "a.arff"))
    assert_bags(load_content(tmp_path, RELATIONAL_ARFF.replace(", ", "\t"), "a.arff"))
    assert "5% b" in load_content(tmp_path, FLAT_ARFF + "'5% b',1,2,3,0 % c\n", "a.arff").items.ids


def test_empty_bag_is_kept(tmp_path):
    assert load_content(tmp_path, RELATIONAL_ARFF + "b13,?,0\n", "a.arff").items.sizes[-1] == 0
    cells = create_cell_array([*ARRAYS, np.empty((0, 0))])
    assert load_mat(tmp_path, bags=cells, y=[*IS_POSITIVE, 0]).items.sizes[-1] == 0


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.arff", FLAT_ARFF + "b1,1,2,1\n", "Row 45 has 4 values.*declares 5"),
        ("a.arff", FLAT_ARFF + "b1,1,?,3,1\n", "Row 45 has a missing value in feature height"),
        ("a.arff", FLAT_ARFF + "{0 b1, 4 1}\n", "Row 45 is sparse"),
        ("a.arff", RELATIONAL_ARFF + 'b13,"1,2,3\\n1,2",1\n', "Row 22 has an instance with 2"),
        ("a.arff", RELATIONAL_ARFF + 'b13,"1,2,3\\n1,?,3",1\n', "Row 22 has a missing value"),
        ("a.arff", "bag,label\n", "Row 1 is not part of an ARFF header"),
        ("a.svm", SVM + "1 1:0.5\n", "Row 38 is not `instance:bag:label"),
        ("a.svm", SVM + "1:1:1 1:x\n", "Row 38 has a value that is not a number"),
        ("a.svm", SVM + "1:1:1 2:1 2:3\n", "Row 38 gives the same index twice"),
        ("a.svm", SVM + "1:1:1 2:nan\n", "Row 38 has a missing value in feature f2"),
        ("a.mat", "MATLAB 7.3".ljust(124) + "\0\2IM", "MATLAB 7.3 file"),
        ("a.mat", SVM, "damaged or not a MATLAB file"),
        ("a.xlsx", SVM, "damaged or not an .xlsx"),
        ("a.parquet", SVM, "damaged or not a Parquet"),
    ],
    ids=lambda value: "" if len(value) > 60 else value,
)
def test_invalid_input_is_reported(tmp_path, name, content, message):
    with pytest.raises(MilbenchError, match=f"{name}: .*{message}"):
        load_content(tmp_path, content, name)


def test_huge_sparse_index_costs_nothing(tmp_path):
    data = load_content(tmp_path, SVM + "9:1:1 123456789012:0.5\n", "a.svm")
    assert data.feature_names == ["f1", "f2", "f3", "f123456789012"]


@pytest.mark.parametrize("form", [np.asarray, np.transpose, sparse.csc_array])
def test_andrews_layout_keeps_true_instance_labels(tmp_path, form):
    labels = np.where(IS_WITNESS, 1, -1)
    data = load_mat(tmp_path, features=form(MATRIX), bag_ids=BAG_INDICES + 1.0, labels=labels)
    assert_bags(data)
    assert (data.items.instance_labels == "1").tolist() == IS_WITNESS.tolist()


@pytest.mark.parametrize("last", [None, IS_POSITIVE[BAG_INDICES]])
def test_labels_inside_the_cells_are_no_features(tmp_path, last):
    matrix = MATRIX if last is None else np.column_stack([MATRIX, last])
    bags = [matrix[index == BAG_INDICES] for index in range(len(IDS))]
    cells = np.column_stack([create_cell_array(bags), create_cell_array(IS_POSITIVE * 1)])
    assert_bags(load_mat(tmp_path, data=cells))


def test_cells_may_hold_instances_as_columns_or_be_sparse(tmp_path):
    assert_bags(
        load_mat(tmp_path, D=create_cell_array([bag.T for bag in ARRAYS]), L=IS_POSITIVE * 1)
    )
    cells = create_cell_array(list(map(sparse.csc_array, ARRAYS)))
    assert_bags(
        load_mat(tmp_path, bags=cells, labels=create_cell_array(np.where(IS_POSITIVE, "yes", "no")))
    )


def test_another_vector_of_a_matlab_file_may_be_the_patients(tmp_path):
    variables = {"features": MATRIX, "bag_ids": BAG_INDICES, "labels": IS_POSITIVE[BAG_INDICES] * 1}
    data = load_mat(tmp_path, **variables, who=BAG_INDICES // 2)
    assert data.subjects.tolist() == [str(index // 2) for index in range(12)]


def test_wrong_type_code_does_not_end_the_process(tmp_path):
    path = tmp_path / "bags.mat"
    savemat(path, {"x": MATRIX})
    content = bytearray(path.read_bytes())
    content[-MATRIX.nbytes - 8] = 8  # reserved
    path.write_bytes(content)
    with pytest.raises(MilbenchError, match="damaged"):
        File(str(path)).load()


def test_unknown_matlab_layout_lists_its_variables(tmp_path):
    with pytest.raises(MilbenchError, match=r"no bags in its variables \(a, b\)"):
        load_mat(tmp_path, a=MATRIX, b=3)


def test_directory_as_pathology_pipelines_write_it(tmp_path):
    (tmp_path / "h5_files").mkdir()
    for name, bag in zip(IDS, ARRAYS, strict=True):
        with h5py.File(tmp_path / "h5_files" / f"{name}.h5", "w") as file:
            file["coords"] = np.ones((len(bag), 2))
            file["features"] = bag
    (tmp_path / "h5_files" / "._b1.h5").write_text("left by macOS")
    rows = [f"p{n // 2},scans\\{IDS[n]}.svs,{IS_POSITIVE[n]}\n" for n in reversed(range(12))]
    save_file(tmp_path, "case_id,slide_id,label\n" + "".join(rows + rows[:1]), "slides.csv")
    data = File(str(tmp_path)).load()
    assert_bags(data)
    assert data.items.ids.tolist() == IDS
    assert data.subjects.tolist() == [f"p{index // 2}" for index in range(12)]


def test_label_table_may_be_elsewhere_and_cover_a_part(tmp_path):
    directory = save_bag_directory(tmp_path / "bags")
    table = save_file(tmp_path, "b2,0\nb1,1\nb3,0\n", "some.csv")
    data = File(directory, label_table=table).load()
    assert data.items.ids.tolist() == IDS[:3] and data.labels.tolist() == ["1", "0", "0"]
    assert any("9 files without a label" in note for note in data.notes)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((2, 4)), r"b3\.npy: It has 4 features; .*b1\.npy has 3"),
        (np.ones((2, 2, 2, 3)), r"b3\.npy: A bag is a 2-D array"),
        (np.array([{}], object), r"b3\.npy: .*pickles are never loaded"),
        (np.array([[1, 2, 3], [1, np.nan, 3]]), "Row 2 of bag b3 has a missing value"),
        (None, r"labels\.csv: There is no bag file for 1 .*b3 \(row 4\)"),
    ],
)
def test_bad_bag_is_named(tmp_path, array, message):
    directory = save_bag_directory(tmp_path / "bags")
    (tmp_path / "bags/b3.npy").unlink()
    if array is not None:
        np.save(tmp_path / "bags/b3.npy", array)
    with pytest.raises(MilbenchError, match=message):
        File(directory).load()


def test_small_and_large_files_keep_their_order(tmp_path):
    rng = np.random.default_rng(0)
    bags = [rng.standard_normal((n, 40), np.float32) for n in (3, 2000, 1, 2500)]
    for index, bag in enumerate(bags):
        np.save(tmp_path / f"{index}.npy", np.asfortranarray(bag))
    save_file(tmp_path, "bag,label\n0,a\n1,a\n2,b\n3,b\n")
    np.testing.assert_array_equal(File(str(tmp_path)).load().items.matrix, np.vstack(bags))


def test_values_that_float32_would_merge_are_named_in_any_format(tmp_path):
    directory = save_bag_directory(tmp_path / "bags")
    times = np.array([0, 1.7e9, 0])
    for name, bag in zip(IDS, ARRAYS, strict=True):
        np.save(f"{directory}/{name}.npy", bag + times)
    labels = IS_POSITIVE[BAG_INDICES] * 1
    for work in (
        File(directory, max_instances=3).load,
        lambda: load_mat(tmp_path, x=MATRIX + times, bags=BAG_INDICES, y=labels),
        lambda: load_mat(tmp_path, x=sparse.csc_array(MATRIX + times), bags=BAG_INDICES, y=labels),
    ):
        with pytest.raises(MilbenchError, match="Feature f2 spans only"):
            work()


def test_directory_needs_a_label_table(tmp_path):
    np.save(tmp_path / "a.npy", MATRIX)
    with pytest.raises(MilbenchError, match=r"dataset\.label_table=PATH"):
        File(str(tmp_path)).load()


def test_column_is_left_out_of_bags_that_stay_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "MAX_VALUES_IN_MEMORY", 20)
    directory = save_bag_directory(tmp_path / "bags")
    for name, bag, label in zip(IDS, ARRAYS, IS_POSITIVE, strict=True):
        np.save(f"{directory}/{name}.npy", np.insert(bag, 1, label, axis=1).astype(np.float16))
    ignore = get_required_options(directory, "f2 is constant within every bag")
    bags = File(directory, **ignore).load().items
    assert bags.matrix.dtype == np.float16
    np.testing.assert_array_equal(bags.stacked(), MATRIX.astype(np.float16))


def test_directory_is_held_once_even_if_a_column_is_left_out(tmp_path):
    bag = np.random.default_rng(0).standard_normal((2000, 256), np.float32)
    for index in range(24):
        bag[:, 0] = index
        np.save(tmp_path / f"{index}.npy", bag)
    save_file(tmp_path, "bag,label\n" + "".join(f"{n},{n % 2}\n" for n in reversed(range(24))))
    data, peak = measure_peak_memory(File(str(tmp_path), ignore="f1").load)
    assert peak < 1.3 * 24 * bag.nbytes
    assert all(np.array_equal(read, bag[:, 1:]) for read in data.items)


def test_long_header_of_quoted_names_as_r_writes_it(tmp_path):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(len(BAG_INDICES), 300)))
    table = create_frame().join(wide.add_prefix("a_long_name_of_a_feature_"))
    data = load_content(tmp_path, table.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC))
    assert data.items.n_features == 303
