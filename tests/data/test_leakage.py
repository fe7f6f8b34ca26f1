"""The four schema rules: what becomes the subject, and what stops a run."""

import json

import numpy as np
import pandas as pd
import pytest
from bag_files import (
    BAG_INDICES,
    FEATURES,
    IS_POSITIVE,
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
from bag_formats import create_cell_array
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale

from milbench.data.columns.options import ColumnOptions
from milbench.data.resolution import resolve_schema
from milbench.data.schema import Schema
from milbench.data.validated import validate_data
from milbench.errors import OverrideRequiredError
from milbench.evaluation.protocols import KFold
from milbench.evaluation.splitting import create_folds
from milbench.io.parquet import read_data_frame
from milbench.io.source import Source
from milbench.plugins.datasets import File

NOISE = np.random.default_rng(0).normal(size=len(ROWS))
BAG_FEATURES = {
    "bag number": BAG_INDICES + 1,
    "long bag code": 20240101000 + BAG_INDICES * 700,
    "label copy": POSITIVE_ROWS * 1,
    "boolean label copy": POSITIVE_ROWS,
    "one exception": (POSITIVE_ROWS | (BAG_INDICES == 2)) * 1,
    "survival time": (np.random.default_rng(0).uniform(1, 30, 12) + 30 * IS_POSITIVE)[BAG_INDICES],
}
LABEL_LEAKS = {
    "label with noise": POSITIVE_ROWS + 0.05 * NOISE,
    "recoded with noise": 7 - 40 * POSITIVE_ROWS + 3 * NOISE,
    "witness": IS_WITNESS * 1,
    "witness reversed": np.where(IS_WITNESS, -1, 1),
}


def create_cohort(rng, patient_count=20, slide_count=4):
    """Return noise in which the bags of a patient are similar, and each row's patient."""
    bags = np.repeat(np.arange(patient_count * slide_count), 3)
    patients = bags // slide_count
    matrix = rng.normal(size=(patient_count, 6))[patients] + rng.normal(0, 0.1, (len(bags), 6))
    ids = np.char.add("s", rng.permutation(bags.max() + 1).astype(str))
    labels = rng.permutation(patient_count) % 2
    table = pd.DataFrame(matrix).add_prefix("m").assign(bag=ids[bags], label=labels[patients])
    return table, patients


def format_codes(prefix, numbers):
    return [f"{prefix}{number}" for number in numbers]


@given(
    order=st.permutations(range(24)),
    extra=st.sets(st.sampled_from(["who", "copy", "sex", "age", "group", "diagnosis", "patient"])),
    has_prefixes=st.booleans(),
    is_label_table=st.booleans(),
)
def test_shuffling_labels_never_changes_the_schema(order, extra, has_prefixes, is_label_table):
    bags = np.repeat(np.arange(24), 1 if is_label_table else 2)
    patients = bags // 3
    labels = np.repeat(["ill"] * 4 + ["well"] * 3 + [""], 3)
    columns = {
        "who": format_codes("P", patients),
        "copy": (labels == "ill")[bags] * 1,
        "sex": np.where(patients % 2, "f", "m"),
        "age": 40 + 3 * patients,
        "group": labels[bags],
        "diagnosis": labels[bags],
        "patient": patients,
    }
    ids = [f"P{bag // 3}_{bag}" if has_prefixes else f"s{bag}" for bag in bags]
    table = pd.DataFrame({"bag": ids, "x": np.sin(np.arange(len(bags)))})
    table = table.assign(**{name: columns[name] for name in sorted(extra)})
    create_source = Source.from_label_table if is_label_table else Source
    original, shuffled = (
        resolve_schema(create_source(read_data_frame(table.assign(label=each))), ColumnOptions())
        for each in (labels[bags], labels[order][bags])
    )
    assert shuffled == original


def test_schema_gives_each_column_one_role_and_survives_json(tmp_path):
    table = create_frame(
        patient=BAG_INDICES // 2,
        site=np.where(BAG_INDICES % 2, "north", "south"),
        split=np.where(BAG_INDICES < 8, "train", "test"),
        witness=IS_WITNESS,
        patch_id=ROWS % 7,
        counter=ROWS[::-1] + 1,
    )
    data = load_content(tmp_path, table)
    schema = Schema.from_dict(json.loads(json.dumps(data.schema)))
    assert schema.to_dict() == data.schema
    assert schema.format_roles().splitlines() == [
        "bag: bag",
        "target: label",
        "subject: patient (convention)",
        "split: split",
        "instance_label: witness",
        "feature: width, height, mass",
        "metadata: site",
        "ignored: patch_id, counter",
    ]
    assert data.feature_names == FEATURES
    assert data.metadata["site"].tolist() == ["south", "north"] * 6
    assert load_content(tmp_path, table, keep="counter").feature_names == [*FEATURES, "counter"]


@pytest.mark.parametrize("name", ["patient", "group"])
def test_named_subject_makes_other_columns_metadata(tmp_path, name):
    table, patients = create_cohort(np.random.default_rng(0))
    table = table.assign(**{name: patients}, site=format_codes("S", patients % 8))
    data = load_content(tmp_path, table)
    assert len(set(data.subjects)) == 20
    assert list(data.metadata) == [name, "site"]
    data = load_content(tmp_path, table, subject="none")
    assert data.subjects is None
    assert data.items.n_features == 6


def test_only_grouping_column_becomes_the_subject(tmp_path):
    table, patients = create_cohort(np.random.default_rng(0))
    table["who"] = [f"P{patient}" if patient else "" for patient in patients]
    data = load_content(tmp_path, table)
    assert len(set(data.subjects)) == 19 + 4  # each bag with a blank is its own subject
    assert "Took who for the subject" in " ".join(data.notes)
    assert load_content(tmp_path, table, ignore="who").subjects is None


@pytest.mark.parametrize("name", ["scanner", "group"])
def test_column_with_few_groups_stops(tmp_path, name):
    table, patients = create_cohort(np.random.default_rng(0))
    path = save_file(tmp_path, table.assign(**{name: format_codes("S", patients % 5)}))
    options = get_required_options(path, rf"{name} \(5 groups\).*dataset.subject=none")
    assert len(set(File(path, **options).load().subjects)) == 5


def test_competing_groupings_stop(tmp_path):
    table, patients = create_cohort(np.random.default_rng(0))
    sexes = np.where(patients % 2, "f", "m")
    for columns, expected in [
        ({"block": format_codes("B", table.index // 6), "who": format_codes("P", patients)}, "who"),
        ({"sex": sexes, "who": format_codes("P", patients)}, "who"),
        ({"case_id": patients, "donor": patients // 2}, "donor"),
    ]:
        path = save_file(tmp_path, table.assign(**columns))
        assert get_required_options(path, "one patient") == {"subject": expected}


@pytest.mark.parametrize("class_count", [2, 8])
def test_grouping_that_equals_the_classes_stops(tmp_path, class_count):
    table, bags = create_cohort(np.random.default_rng(0), 80, 1)
    labels = bags % class_count
    path = save_file(tmp_path, table.assign(label=labels, origin=format_codes("k", labels)))
    options = get_required_options(path, "origin.*cannot be scored")
    assert File(path, **options).load().subjects is None


@pytest.mark.parametrize(
    "pattern",
    ["P{p}_slide{b}", "lab-{p}-block{k}-{b}.svs", "{p}{letter}", "TCGA-0{y}-{p:04}-0{k}Z-DX{b}"],
)
def test_id_prefix_becomes_the_subject(tmp_path, pattern):
    table, patients = create_cohort(np.random.default_rng(0))
    rows = zip(patients, table.index // 3, table["label"], strict=True)
    table["bag"] = [
        pattern.format(p=p, b=b, y=y, k=b % 2, letter="abcd"[b % 4]) for p, b, y in rows
    ]
    for columns in ({}, {"case_id": table["bag"]}):
        subjects = load_content(tmp_path, table.assign(**columns)).subjects
        assert np.unique(subjects, return_counts=True)[1].tolist() == [4] * 20
    for options in ({"ignore": "id_prefix"}, {"subject": "none"}):
        assert load_content(tmp_path, table, **options).subjects is None


@pytest.mark.parametrize("prefixes", [["MUSK", "NON-MUSK"], ["img"] * 2, list("abcd")])
def test_id_prefix_with_few_groups_is_not_the_subject(tmp_path, prefixes):
    table, bags = create_cohort(np.random.default_rng(0), 80, 1)
    table["bag"] = [f"{prefixes[bag % len(prefixes)]}-{bag}" for bag in bags]
    assert load_content(tmp_path, table).subjects is None


def test_id_prefix_with_few_groups_can_be_declared(tmp_path):
    table, patients = create_cohort(np.random.default_rng(0))
    table["bag"] = np.array(list("abcd"))[patients % 4] + "_" + table["bag"]
    assert set(load_content(tmp_path, table, subject="id_prefix").subjects) == set("abcd")


@pytest.mark.parametrize("kind", [*BAG_FEATURES, *LABEL_LEAKS])
def test_suspect_feature_must_be_kept_or_ignored(tmp_path, kind):
    path = save_file(tmp_path, create_frame(extra=(BAG_FEATURES | LABEL_LEAKS)[kind]))
    cause = "is constant within every bag" if kind in BAG_FEATURES else "gives the label"
    keep, ignore, *_ = parse_suggestions(path, f"Column extra {cause}")
    assert File(path, **keep).load().feature_names == [*FEATURES, "extra"]
    assert_bags(File(path, **ignore).load())
    assert_bags(File(path, **get_required_options(path, cause)).load())


@pytest.mark.parametrize("name", ["größe (µm)", "a, b", "true", "7", "mass (2)"])
def test_suggestion_quotes_names_and_repeats_earlier_options(tmp_path, name):
    table = create_frame(other=ROWS, extra=IS_WITNESS)
    path = save_file(tmp_path, table.rename(columns={"extra": name.removesuffix(" (2)")}))
    options = get_required_options(path, "gives the label", ignore="width")
    assert File(path, **options).load().feature_names == FEATURES[1:]
    keep, _ = parse_suggestions(path, "gives the label", keep="other")
    assert File(path, **keep).load().feature_names == [*FEATURES, "other", name]


def test_one_stop_asks_everything(tmp_path):
    table, patients = create_cohort(np.random.default_rng(0))
    table = table.assign(
        who=format_codes("P", patients),
        sex=np.where(patients % 2, "f", "m"),
        age=30 + patients,
        fraction=table["label"] + np.random.default_rng(1).uniform(0, 0.9, len(table)),
    )
    path = save_file(tmp_path, table)
    options = get_required_options(path, "(?s)who.*sex.*age.*fraction")
    assert options == {"subject": "who", "ignore": ["age", "fraction"]}
    assert File(path, **options).load().items.n_features == 6


def test_leaks_are_found_in_shuffled_rows_and_among_many_classes(tmp_path):
    table, bags = create_cohort(np.random.default_rng(0), 40, 1)
    classes = bags % 4
    table = table.assign(
        label=classes,
        code=np.where(table.index % 3, -1, classes),
        score=classes + table["m0"] / 20,
    )
    path = save_file(tmp_path, table.sample(frac=1, random_state=0))
    assert get_required_options(path, "gives the label") == {"ignore": ["code", "score"]}


@pytest.mark.parametrize("seed", range(5))
def test_witness_features_and_noise_do_not_stop(tmp_path, seed):
    rng = np.random.default_rng(seed)
    features = {
        "constant": 0,
        "flag": rng.integers(2, size=len(ROWS)),
        "count": rng.integers(100_000, size=len(ROWS)),
        "signal": IS_WITNESS * 9 + rng.normal(size=len(ROWS)),
        "y": rng.normal(size=len(ROWS)),
    }
    assert load_content(tmp_path, create_frame(**features)).feature_names == [*FEATURES, *features]


def test_row_index_is_left_out_of_a_table_without_a_header(tmp_path):
    content = create_frame(counter=ROWS).to_csv(index=False, header=False)
    assert_bags(load_content(tmp_path, content, bag=0, label=1))


def test_rare_class_in_one_group_does_not_prevent_the_subject(tmp_path):
    table, patients = create_cohort(np.random.default_rng(0))
    table = table.assign(who=format_codes("P", patients))
    table.loc[patients == 0, "label"] = 2
    assert len(set(load_content(tmp_path, table).subjects)) == 20


def test_single_instance_bags_need_no_declarations(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(2, size=(16, 200))).add_prefix("bit")
    data = load_content(tmp_path, table.assign(bag=range(16), label=np.arange(16) % 2))
    assert data.items.n_features == 200


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("start", [0, 10**12])
def test_numeric_patient_column_is_suggested_as_subject(tmp_path, header, start):
    table, patients = create_cohort(np.random.default_rng(0))
    content = table.assign(mrn=start + 3 * patients).to_csv(index=False, header=header)
    path = save_file(tmp_path, content)
    options = get_required_options(path, r"\(20 groups\)", bag=6, label=7)
    data = File(path, 6, 7, **options).load()
    assert len(set(data.subjects)) == 20
    assert data.items.n_features == 6


def test_numeric_patient_column_may_have_missing_values(tmp_path):
    table, patients = create_cohort(np.random.default_rng(0))
    path = save_file(tmp_path, table.assign(who=np.where(patients == 3, np.nan, patients)))
    assert len(set(File(path, **get_required_options(path, "who")).load().subjects)) == 19 + 4


def test_subjects_are_found_in_arrays_and_in_a_label_table(tmp_path):
    table, patients = create_cohort(np.random.default_rng(0))
    table = table.assign(mrn=7000 + patients)
    bags = [rows.filter(like="m").to_numpy() for _, rows in table.groupby("bag")]
    labels = table.groupby("bag")[["label", "mrn"]].first().reset_index()
    path = str(tmp_path / "a.mat")
    savemat(path, {"bags": create_cell_array(bags), "labels": labels["label"].to_numpy()})
    data = File(path, **get_required_options(path, "Column f7")).load()
    assert (len(set(data.subjects)), data.items.n_features) == (20, 6)
    for name, bag in zip(labels["bag"], bags, strict=True):
        np.save(tmp_path / name, bag[:, :6])
    save_file(tmp_path, labels.assign(purity=np.arange(80) % 70 / 100))
    assert len(set(File(str(tmp_path)).load().subjects)) == 20


def test_label_table_stops_before_any_bag_file_is_read(tmp_path):
    for index in range(8):
        (tmp_path / f"s{index}.npy").write_text("not an array")
    table = {"bag": format_codes("s", range(8)), "label": [0, 1] * 4, "site": list("aaaabbbb")}
    save_file(tmp_path, pd.DataFrame(table))
    assert get_required_options(str(tmp_path), "site") == {"subject": "site"}


def test_second_cohort_has_the_features_and_subjects_of_the_first(tmp_path):
    table, patients = create_cohort(np.random.default_rng(0))
    table = table.assign(who=format_codes("P", patients))
    first = save_file(tmp_path, table[patients < 15].assign(note=1.5))
    second = save_file(tmp_path, table[patients >= 14].iloc[:, ::-1], "second.csv")
    data = File(first, ignore="note", external=second).load()
    assert data.items.n_features == 6
    assert (data.subjects == "P14").sum() == 8
    assert len(data.metadata) == len(data.items)


def test_patient_in_the_ids_of_both_cohorts_is_one_subject(tmp_path):
    table, patients = create_cohort(np.random.default_rng(0))
    table["bag"] = [f"P{patient}_{row // 3}" for row, patient in enumerate(patients)]
    is_second = table.index // 3 >= 62
    second = save_file(tmp_path, table[is_second], "second.csv")
    subjects = load_content(tmp_path, table[~is_second], external=second).subjects
    assert set(subjects[:62]) & set(subjects[62:]) == {"P15"}


def create_leaking_noise(kind, rng):
    table, patients = create_cohort(rng, *{"patient": (40, 3)}.get(kind, (120, 1)))
    name = "".join(rng.choice(list("abcdefghij _"), 6)) + "z"
    if kind == "patient":
        codes = rng.choice(10 ** int(rng.integers(2, 13)), 40, replace=False)[patients]
        table[name] = [codes, codes / 8, format_codes("x", codes)][rng.integers(3)]
    elif kind == "label":
        is_flipped = np.isin(patients, rng.choice(120, rng.integers(0, 19), replace=False))
        table[name] = rng.normal(size=2)[table["label"].to_numpy() ^ is_flipped]
    else:
        table = pd.concat([table, table.assign(bag=table["bag"] + "copy")])
    return table.sample(frac=1, random_state=rng).sample(frac=1, axis=1, random_state=rng)


def compute_nearest_neighbor_accuracy(data):
    data = validate_data(data, "file")
    means = scale([bag.mean(axis=0, dtype=float) for bag in data.items])
    correct_count = 0
    for fold in create_folds(data, KFold(), 0)[0]:
        model = KNeighborsClassifier(1).fit(means[fold.train], data.y[fold.train])
        correct_count += (model.predict(means[fold.test]) == data.y[fold.test]).sum()
    return correct_count / len(means)


@pytest.mark.parametrize("kind", ["patient", "label", "copies"])
@pytest.mark.parametrize("seed", range(8))
def test_noise_scores_at_chance_with_the_suggested_overrides(tmp_path, kind, seed):
    path = save_file(tmp_path, create_leaking_noise(kind, np.random.default_rng(seed)))
    try:
        data = File(path).load()
    except OverrideRequiredError:
        data = File(path, **get_required_options(path, "constant within every bag")).load()
    assert data.items.n_features == 6
    assert compute_nearest_neighbor_accuracy(data) < 0.75  # three standard errors for 40 patients
