"""Reading the targets of regression, survival and multi-label classification."""

import numpy as np
import pandas as pd
import pytest
from bag_files import (
    BAG_INDICES,
    FEATURES,
    IDS,
    create_frame,
    get_required_options,
    load_content,
    parse_suggestions,
    save_file,
)
from bag_formats import RELATIONAL_ARFF

from milbench.errors import MilbenchError
from milbench.plugins.datasets import File

TIMES = np.arange(12) * 1.5
EVENTS = np.arange(12) % 3 == 0
OUTCOMES = np.column_stack([TIMES, EVENTS])
SURVIVAL = {"time": "months", "event": "status"}


def create_table(**columns):
    rows = {name: np.array(values)[BAG_INDICES] for name, values in columns.items()}
    return create_frame().drop(columns="label").assign(**rows)


def replace_value(values, index, value):
    return [value if i == index else each for i, each in enumerate(np.array(values).tolist())]


def test_continuous_labels_offer_regression(tmp_path):
    path = save_file(tmp_path, create_table(label=replace_value(TIMES, 1, "[Not Available]")))
    data = File(path, **get_required_options(path, "measurements")).load()
    assert data.task.name == "regression" and data.feature_names == FEATURES
    assert data.labels.tolist() == np.delete(TIMES, 1).tolist()


def test_regression_reads_decimal_commas(tmp_path):
    content = create_table(label=TIMES).to_csv(index=False, sep=";", decimal=",")
    assert load_content(tmp_path, content, task="regression").labels.tolist() == TIMES.tolist()


@pytest.mark.parametrize("cell", [">90", "inf", "12%"])
def test_regression_names_the_row_of_an_invalid_number(tmp_path, cell):
    with pytest.raises(MilbenchError, match=rf"bags\.csv: Row 5 has '{cell}' in column label"):
        load_content(tmp_path, create_table(label=replace_value(TIMES, 1, cell)), task="regression")


@pytest.mark.parametrize(
    ("option", "event", "censored"),
    [
        ("event", "1.0", "0.0"),
        ("censored", "0", "1"),
        ("censored", "FALSE", "TRUE"),
        ("event", "Dead", "Alive"),
        ("censored", "Dead", "Alive"),
        ("event", "1:DECEASED", "0:LIVING"),
        ("censored", "1:Recurred/Progressed", "0:DiseaseFree"),
    ],
)
def test_status_codes_give_the_same_outcomes(tmp_path, option, event, censored):
    table = create_table(status=np.where(EVENTS, event, censored), months=TIMES)
    data = load_content(tmp_path, table, time="months", **{option: "status"})
    assert data.task.name == "survival" and data.feature_names == FEATURES
    np.testing.assert_array_equal(data.labels, OUTCOMES)


def test_option_that_contradicts_the_column_name_stops(tmp_path):
    path = save_file(tmp_path, create_table(months=TIMES, censorship=1 - EVENTS))
    options = {"time": "months", "event": "censorship"}
    data = File(path, **options | get_required_options(path, "reverse", **options)).load()
    np.testing.assert_array_equal(data.labels, OUTCOMES)
    label_map = parse_suggestions(path, "reverse", **options)[-1]
    assert File(path, **options, **label_map).load().labels[:, 1].tolist() == (~EVENTS).tolist()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"months": replace_value(TIMES, 1, -2)}, "Row 5 has the negative time -2"),
        ({"status": replace_value(EVENTS * 1, 1, 2)}, "Row 5 has '2' in column status"),
        ({"months": np.where(EVENTS, TIMES, np.nan)}, "No censored row, such as row 5"),
        (
            {"patient": ["p", "p", *IDS[2:]]},
            r"Subject p has two outcomes: time 0 \(event\) in row 2 and time 1.5 .* row 5",
        ),
    ],
)
def test_invalid_outcome_names_the_file_and_row(tmp_path, columns, message):
    table = create_table(**{"months": TIMES, "status": EVENTS * 1} | columns)
    with pytest.raises(MilbenchError, match=rf"bags\.csv: {message}"):
        load_content(tmp_path, table, **SURVIVAL)


def test_bag_with_two_times_is_rejected(tmp_path):
    table = create_table(months=TIMES, status=EVENTS)
    table.loc[1, "months"] = 7
    with pytest.raises(MilbenchError, match="0 in row 2, but 7 in row 3"):
        load_content(tmp_path, table, **SURVIVAL)


def test_groups_with_several_outcomes_are_not_suggested_as_subjects(tmp_path):
    path = save_file(tmp_path, create_table(months=TIMES, status=EVENTS, site=list("abcdef" * 2)))
    assert get_required_options(path, "site.*two outcomes", **SURVIVAL) == {"subject": "none"}


@pytest.mark.parametrize(
    "options",
    [{"task": "survival"}, {"time": "months"}, {"event": "a"}, SURVIVAL | {"censored": "a"}],
)
def test_survival_needs_a_time_and_one_status(tmp_path, options):
    with pytest.raises(MilbenchError, match="exactly one of"):
        load_content(tmp_path, create_table(months=TIMES, status=EVENTS), **options)


def test_external_cohort_may_order_and_code_its_columns_differently(tmp_path):
    other = create_table(status=np.where(EVENTS, "Dead", "Alive"), months=TIMES + 1)
    external = save_file(tmp_path, other, "other.csv")
    table = create_table(months=TIMES, status=EVENTS)
    data = load_content(tmp_path, table, external=external, **SURVIVAL)
    np.testing.assert_array_equal(data.labels, np.vstack([OUTCOMES, OUTCOMES + np.array([1, 0])]))


def test_missing_label_of_several_is_masked(tmp_path):
    table = create_table(owl=["1", "", "", "0"] * 3, jay=["1", "Unknown", "0", "1"] * 3)
    path = save_file(tmp_path, table)
    options = {"label": ["jay", "owl"]}
    data = File(path, **options, **get_required_options(path, "several classes", **options)).load()
    assert data.task.output_names == ["jay", "owl"]
    np.testing.assert_array_equal(data.labels, [[1, 1], [0, np.nan], [1, 0]] * 3)


def test_label_flags_other_than_0_and_1_need_a_label_map(tmp_path):
    table = create_table(owl=[1, -1] * 6, jay=[1, 1, 0] * 4)
    options = {"task": "multilabel", "label": ["owl", "jay"]}
    with pytest.raises(MilbenchError, match="Row 5 has '-1' in column owl"):
        load_content(tmp_path, table, **options)
    data = load_content(tmp_path, table, label_map={"-1": "0"}, **options)
    assert data.labels[:, 0].tolist() == [1, 0] * 6


def test_arff_with_several_labels_offers_multilabel(tmp_path):
    content = RELATIONAL_ARFF.replace("class {0,1}", "OWL {0,1}\n@attribute JAY {0,1}")
    content = content.replace(", 0\n", ",0,1\n", 3).replace(", 0\n", ",0,0\n")
    path = save_file(tmp_path, content.replace(", 1\n", ",1,1\n"), "a.arff")
    with pytest.raises(MilbenchError, match=r"task=multilabel 'dataset\.label=\[OWL,JAY\]'"):
        File(path).load()
    options = get_required_options(path, "needs a list", task="multilabel")
    assert File(path, task="multilabel", **options).load().labels.sum(axis=0).tolist() == [4, 7]


@pytest.mark.parametrize("leak", ["value", "fraction", "time", "event", "label", None])
def test_feature_that_is_the_target_stops_each_task(tmp_path, leak):
    rng = np.random.default_rng(0)
    bags = np.repeat(np.arange(60), 20)
    value = rng.random(60)[bags]
    flags = rng.integers(2, size=(2, 60))[:, bags]
    table = pd.DataFrame({"bag": bags, "weak": value + rng.normal(0, 0.3, len(bags))})
    noise = rng.normal(0, 0.01, len(bags))
    survival = ({"months": value, "status": flags[0]}, SURVIVAL)
    regression = ({"label": value}, {"task": "regression"})
    multilabel = (
        {"a": flags[0], "b": np.where(bags % 7, flags[1], np.nan)},
        {"task": "multilabel", "label": ["a", "b"]},
    )
    feature, (columns, options) = {
        "value": (noise - np.exp(value), regression),
        "fraction": ((np.arange(len(bags)) % 20 < 20 * value) * 1, regression),
        "time": (value + noise, survival),
        "event": (flags[0] + noise, survival),
        "label": (flags[1] + noise, multilabel),
        None: (noise, survival),
    }[leak]
    path = save_file(tmp_path, table.assign(extra=feature, **columns))
    if leak:
        assert get_required_options(path, "extra gives the label", **options) == {"ignore": "extra"}
    else:
        assert File(path, **options).load().feature_names == ["weak", "extra"]


def test_rare_labels_do_not_make_noise_a_leak(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).random((4000, 3)), columns=FEATURES)
    labels = {f"rare{index}": table.index // 2 == index for index in range(20)}
    table = table.assign(bag=table.index, **labels)
    data = load_content(tmp_path, table, task="multilabel", label=list(labels))
    assert data.feature_names == FEATURES
