"""Missing-value markers, spelling variants, `dataset.filter` and `dataset.label_map`."""

import numpy as np
import pandas as pd
import pytest
from bag_files import (
    BAG_INDICES,
    FEATURES,
    IDS,
    ROWS,
    create_frame,
    get_required_options,
    load_content,
    parse_overrides,
    parse_suggestions,
    save_file,
)
from PIL import Image

from milbench.errors import MilbenchError
from milbench.plugins.datasets import File, Images

SUBTYPES = ["IDC", "ILC", "MDLC", "Other"] * 3


def repeat_per_row(values):
    return np.array(values)[BAG_INDICES]


def load_with_overrides(directory, table, *overrides):
    options = {k: v for each in parse_overrides(list(overrides)) for k, v in each.items()}
    return load_content(directory, table, **options)


@pytest.mark.parametrize(
    "markers",
    [
        ["[Not Evaluated]", "[Not Available]", "[Discrepancy]", "[Unknown]"],
        ["'--", "not reported", "Not Allowed To Collect", "Unknown"],
        ["NA", "<NA>", "NA_character_", "."],
        ["#N/A", "#VALUE!", "#REF!", "#DIV/0!"],
    ],
)
def test_markers_mean_no_label(tmp_path, markers):
    data = load_content(tmp_path, create_frame(label=repeat_per_row(["a", "b"] * 4 + markers)))
    assert data.labels.tolist() == ["a", "b"] * 4
    assert "Left out 4 bags without a label: b9, b10, b11, b12." in data.notes


def test_label_map_makes_a_marker_a_class(tmp_path):
    table = create_frame(label=repeat_per_row(["NA", "EU", "Unknown"] * 4))
    data = load_with_overrides(tmp_path, table, "dataset.label_map={NA:NA,Unknown:Unknown}")
    assert data.labels.tolist() == ["NA", "EU", "Unknown"] * 4


def test_marker_is_not_one_large_subject(tmp_path):
    patients = repeat_per_row(["p", "p", "q", "q", "r", "r"] + ["[Not Available]"] * 6)
    path = save_file(tmp_path, create_frame(patient=patients))
    data = File(path, **get_required_options(path, "Row 20 .* 6 bags is unknown")).load()
    assert len(set(data.subjects)) == 9
    assert any("6 bags without a subject" in note for note in data.notes)


@pytest.mark.parametrize(
    ("label", "variant"),
    [
        ("normal", "Normal."),
        ("stage 2", "Stage_2"),
        ("non-musk", "non  musk"),
        ("tumour", "tumor"),
        ("normal", "\uff4eormal\u200b"),
        ("HER2+", "her2 +"),
    ],
)
def test_spelling_variant_is_merged(tmp_path, label, variant):
    table = create_frame(label=repeat_per_row([variant] + [label] * 5 + ["x"] * 6))
    data = load_content(tmp_path, table)
    assert data.labels.tolist() == [label] * 6 + ["x"] * 6
    assert f"Took {variant} for {label} in column label." in data.notes


@pytest.mark.parametrize(
    "classes",
    [["HER2+", "HER2-", "HER2"], ["1-2", "12", "1_2"], ["<5", ">5", "5"], ["+", "-", "-1"]],
)
def test_signs_and_digit_separators_distinguish_classes(tmp_path, classes):
    data = load_content(tmp_path, create_frame(label=repeat_per_row(classes * 4)))
    assert data.labels.tolist() == classes * 4


@pytest.mark.parametrize("typo", ["nromal", "**normal**", "normal tissue"])
def test_class_of_one_bag_with_a_similar_name_stops(tmp_path, typo):
    labels = repeat_per_row([typo] + ["normal"] * 5 + ["x"] * 6)
    path = save_file(tmp_path, create_frame(label=labels))
    suggestions = parse_suggestions(path, "Row 2 .* Is it normal", label_map={"x": "y"})
    counts = [np.unique_counts(File(path, **each).load().labels).counts for each in suggestions]
    assert [sorted(each) for each in counts] == [[6, 6], [1, 5, 6], [5, 6]]


def test_label_map_merges_and_drops_classes(tmp_path):
    table = create_frame(label=repeat_per_row(SUBTYPES))
    data = load_with_overrides(tmp_path, table, "dataset.label_map={MDLC:IDC,Other:null}")
    assert data.labels.tolist() == ["IDC", "ILC", "IDC"] * 3
    table = create_frame(label=BAG_INDICES % 3 * 1.0)
    data = load_with_overrides(tmp_path, table, "dataset.label_map={2:1}")
    assert data.labels.tolist() == ["0", "1", "1"] * 4


def test_filter_keeps_the_bags_that_match_every_column(tmp_path):
    table = create_frame(label=repeat_per_row(SUBTYPES), batch=BAG_INDICES // 8)
    data = load_with_overrides(tmp_path, table, "dataset.filter={label:[IDC,ilc],batch:0}")
    assert data.items.ids.tolist() == ["b1", "b2", "b5", "b6"]
    assert data.feature_names == FEATURES and "dataset.filter keeps 4 of 12 bags." in data.notes


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("filter={label:[IDC,ILCC]}", "ILCC, which is no value of label. Did you mean ILC"),
        ("filter={lable:IDC}", "dataset.filter=lable is not a column"),
        ("filter={label:IDC,bag:b2}", "No bag has all"),
        ("filter={zone:a}", "selects whole bags"),
        ("label_map={MDCL:IDC}", "MDCL, which is no label. Did you mean MDLC"),
    ],
)
def test_filter_and_label_map_reject_mistakes(tmp_path, override, message):
    table = create_frame(label=repeat_per_row(SUBTYPES), zone=np.where(ROWS % 2, "a", "b"))
    with pytest.raises(MilbenchError, match=message):
        load_with_overrides(tmp_path, table, f"dataset.{override}")


def test_label_map_renames_the_classes_of_an_external_cohort(tmp_path):
    other = create_frame(label=repeat_per_row(["ductal", "ilc."] * 6))
    options = {"external": save_file(tmp_path, other, "other.csv")}
    table = create_frame(label=repeat_per_row(["IDC", "ILC"] * 6))
    with pytest.raises(MilbenchError, match=r"lacks: ductal\..*dataset\.label_map"):
        load_content(tmp_path, table, **options)
    data = load_content(tmp_path, table, label_map={"ductal": "IDC"}, **options)
    assert data.labels.tolist() == ["IDC", "ILC"] * 12


def test_images_take_filters_label_maps_and_survival_targets(tmp_path):
    paths = [f"{subtype}/{name}.png" for subtype, name in zip(SUBTYPES, IDS, strict=True)]
    for path in paths:
        (tmp_path / path).parent.mkdir(exist_ok=True)
        Image.new("RGB", (8, 8)).save(tmp_path / path)
    data = Images(str(tmp_path), label_map={"MDLC": "IDC"}, filter={"label": SUBTYPES[:3]}).load()
    assert sorted(data.labels) == ["IDC"] * 6 + ["ILC"] * 3
    table = pd.DataFrame({"path": paths, "months": range(12), "status": ["Dead", "Alive"] * 6})
    data = Images(path=save_file(tmp_path, table), time="months", event="status").load()
    indices = [paths.index(clip.id) for clip in data.items]
    assert data.labels.tolist() == [[index, 1 - index % 2] for index in indices]
