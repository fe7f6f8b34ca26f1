import subprocess
import sys

import numpy as np
import pytest
from made_up_runs import made_up_run as create_run
from sklearn.metrics import balanced_accuracy_score

from milbench.config.run_config import Config
from milbench.report.comparison import compare_entries
from milbench.report.grouping import group_runs
from milbench.report.leaderboard import create_leaderboard, format_comparison, format_verdict
from milbench.report.published import load_published_scores
from milbench.report.ranking import rank_entries
from milbench.report.sweeps import find_sweeps

PAPER_PARAMETERS = {
    "method.n_words": 200,
    "method.n_rounds": 300,
    "method.dictionary": "topped_up",
    "method.strict_size": False,
}


def compute_leaderboard(runs, metric=None):
    return create_leaderboard([compare_entries(results) for results in group_runs(runs, metric)])


def create_paper_run(**changes):
    return create_run(
        **{"dataset": "weizmann", "feature": "stip", "params": PAPER_PARAMETERS} | changes
    )


def test_seeds_make_one_entry_with_their_mean_and_standard_deviation():
    (row,) = compute_leaderboard(
        [create_run(accuracy=a, seed=s) for s, a in enumerate([0.7, 0.8, 0.9])]
    ).itertuples()
    assert (row.n_seeds, row.accuracy, row.accuracy_sd) == pytest.approx((3, 0.8, 0.1))


def test_seeds_that_agree_do_not_narrow_the_interval():
    runs = [create_run(seed=seed, correct=np.arange(90) % 7 > 0) for seed in range(5)]
    bounds = ["accuracy_low", "accuracy_high"]
    np.testing.assert_allclose(
        compute_leaderboard(runs)[bounds], compute_leaderboard(runs[:1])[bounds]
    )


def test_a_repeated_run_replaces_the_earlier_one_regardless_of_data_path():
    first = create_run(accuracy=0.9, params={"dataset.root": "here"})
    again = create_run(accuracy=0.6, params={"dataset.root": "there"}, row="mine")
    (row,) = compute_leaderboard([first, again]).itertuples()
    assert (row.entry, row.n_seeds, row.accuracy) == ("mine", 1, 0.6)


def test_entries_show_only_the_parameters_that_distinguish_them():
    runs = [
        create_run("nsk", params={"method.C": 1, "method.k": 3, "method.grid": {"g": [1]}}),
        create_run(
            "nsk", params={"method.C": "tuned", "method.k": 3, "method.grid": {"g": [1], "C": [2]}}
        ),
        create_run("bow", params={"method.C": 5, "method.k": 4}),
    ]
    assert compute_leaderboard(runs)["entry"].tolist() == ["bow", "nsk C=1", "nsk C=tuned"]


def test_different_features_give_separate_entries():
    runs = [create_run("bow", feature="old", params={"feature.root": root}) for root in "ab"]
    labels = compute_leaderboard([*runs, create_run("bow", feature="hog")])["entry"].tolist()
    assert labels == ["bow on hog", "bow on old feature.root=a", "bow on old feature.root=b"]


def test_seeds_of_older_code_are_not_pooled():
    runs = [create_run(seed=seed, code_fingerprint="aaaaaaaa") for seed in (0, 1)] + [
        create_run(seed=0)
    ]
    table = compute_leaderboard(runs).set_index("entry")
    assert table["seeds"].to_dict() == {"dlmil": "0", "dlmil (older code aaaaaa)": "1"}


@pytest.mark.parametrize(
    ("protocol", "other"),
    [
        ("loso", {"data_fingerprint": "edited"}),
        ("loso", {"folds_fingerprint": "other"}),
        ("kfold", {"n_repeats": 2}),
    ],
)
def test_other_data_or_folds_get_a_separate_table_and_title(protocol, other):
    table = compute_leaderboard(
        [create_run(protocol=protocol), create_run(protocol=protocol, seed=1, **other)]
    )
    assert table["n_seeds"].tolist() == [1, 1]
    assert not table.duplicated(["dataset", "protocol"]).any()


def test_a_published_score_has_its_protocol_and_source():
    text = format_comparison([create_paper_run(), create_paper_run(method="misvm", params={})])
    assert "84.33 [1]" in text and "[1] leave-one-subject-out; Roy" in text
    assert "41.2 [2]" in text and "[2] protocol not stated; as quoted in Roy" in text


@pytest.mark.parametrize(
    "changes",
    [
        {"n_bags_expected": 93},
        {"n_bags": 93},
        {"dataset": "kth", "n_bags": 2391},
        {"protocol": "kfold"},
        {"feature": "trajectories"},
        {"experiment": "ablation"},
        {"params": PAPER_PARAMETERS | {"protocol.train_fraction": 0.5}},
        {"params": PAPER_PARAMETERS | {"protocol.label_noise": 0.1}},
        {"params": PAPER_PARAMETERS | {"dataset.max_instances": 10}},
        {"params": PAPER_PARAMETERS | {"method.dictionary": "random"}},
        {"params": PAPER_PARAMETERS | {"method.n_words": 10}},
        {"method": "misvm", "dataset": "kth", "n_bags_expected": 599},
        {"method": "misvm", "dataset": "musk1", "protocol": "split"},
    ],
)
def test_an_incomparable_run_has_no_published_score(changes):
    assert compute_leaderboard([create_paper_run(**changes)])["published"].isna().all()


@pytest.mark.parametrize(("dataset", "n_bags"), [("weizmann", 90), ("kth", 599)])
def test_the_default_parameters_match_the_published_row(dataset, n_bags):
    method = Config({"dataset": dataset, "method": "dlmil"}).get_plugin("method")
    params = {f"method.{key}": value for key, value in method.describe().items()}
    assert (
        compute_leaderboard(
            [create_paper_run(dataset=dataset, n_bags=n_bags, params=params)]
        ).published[0]
        > 0.8
    )


def test_every_published_method_is_an_option():
    for source in load_published_scores()["sources"]:
        for row in source["rows"]:
            name = (source["requires"] | row["requires"])["method"]
            assert Config({"method": name}).get_plugin("method").name == name


def test_the_table_says_partial_and_synthetic():
    text = format_comparison([create_run(synthetic=True, n_bags_expected=599)])
    assert text.startswith("toy (synthetic, partial: 90 of 599), leave-one-subject-out\n")


def test_many_datasets_give_one_matrix_even_when_a_job_failed():
    datasets = ["musk1", "musk2", "elephant", "fox", "tiger"]
    runs = [create_run(m, 0.8, 0, d, "kfold") for m in ("mind", "misvm_instance") for d in datasets]
    lines = format_comparison(runs[:-1]).splitlines()
    assert lines[1].split() == ["entry", *datasets, "mean", "cited"]
    assert lines[2].endswith("80.0 (82.0)  80.0 (83.1)    [1]")
    assert "The mean leaves out tiger." in lines
    assert lines[3].split()[-3:] == ["80.0", "(75.6)", "[1]"]
    assert max(map(len, lines)) <= 100


def test_the_matrix_is_transposed_for_many_datasets():
    runs = [
        create_run(method, dataset=f"dataset{i}", n_bags=18) for method in "ab" for i in range(20)
    ]
    _, header, *rows = format_comparison(runs).splitlines()
    assert header.split() == ["dataset", "a", "b", "commonest", "class"]
    assert [row.split()[0] for row in rows] == [*(f"dataset{i}" for i in range(20)), "mean"]


def test_terminal_output_imports_neither_matplotlib_nor_jinja():
    code = (
        "import sys, milbench.report.leaderboard; print({'matplotlib', 'jinja2'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


IMBALANCED_LABELS = (np.arange(90) % 10 == 0).astype(int)


def test_imbalanced_classes_are_ranked_by_balanced_accuracy_with_a_baseline():
    majority = create_run("majority", true=IMBALANCED_LABELS, correct=IMBALANCED_LABELS == 0)
    sensitive = create_run("sensitive", true=IMBALANCED_LABELS, correct=np.arange(90) % 5 != 1)
    table = compute_leaderboard([majority, sensitive])
    assert table["entry"].tolist() == ["sensitive", "majority"]
    expected = balanced_accuracy_score(
        sensitive.predictions["true"], sensitive.predictions["predicted"]
    )
    assert table["score"].tolist() == pytest.approx([expected, 0.5])
    assert table["p_value"].isna().tolist() == [False, True]
    assert (table["low"] < table["score"]).all() and (table["score"] < table["high"]).all()
    assert format_comparison([majority, sensitive]).splitlines()[-1].split() == [
        "commonest",
        "class",
        "50.0",
    ]
    by_accuracy = compute_leaderboard([majority, sensitive], "accuracy")
    assert (by_accuracy["entry"][0], by_accuracy["baseline"][0]) == ("majority", 0.9)


def test_a_table_uses_the_metric_that_its_runs_requested():
    assert set(compute_leaderboard([create_run("a"), create_run("b", metric="auc")])["metric"]) == {
        "auc"
    }
    text = format_comparison([create_run("a", metric="macro_f1"), create_run("b", metric="auc")])
    assert "requested AUC and macro F1, so they are ranked by accuracy" in text
    (results,) = group_runs([create_run(true=0 * IMBALANCED_LABELS)], "auc")
    assert results.metric_name == "accuracy" and "AUC is undefined" in results.notes[0]


def test_the_verdict_names_the_best_entry_and_flags_one_at_chance():
    (results,) = group_runs([create_run("a", 0.4), create_run("b", 0.5)])
    sentence = format_verdict(compare_entries(results))[0]
    assert sentence.startswith("b has the highest accuracy, 50.0% (95% interval")
    assert sentence.endswith("gives 50.0%, and b is not shown to do better.")


def test_each_test_set_has_its_table():
    names = np.where(np.arange(90) % 5 < 3, "test", "shifted")
    table = compute_leaderboard(
        [create_run(protocol="split", test_sets=names, correct=names == "test")]
    )
    assert dict(zip(table["dataset"], table["score"], strict=True)) == {
        "toy (test)": 1,
        "toy (shifted)": 0,
    }


def test_user_data_are_named_after_their_file_or_directory():
    clips = create_run(
        dataset="videos", params={"dataset.root": "/data/fights/", "dataset.path": None}
    )
    bags = create_run(dataset="file", params={"dataset.path": "lab/cells.csv"})
    named = create_run(dataset="kth", params={"dataset.root": "/data/downloads"})
    assert compute_leaderboard([clips, bags, named])["dataset"].tolist() == [
        "fights",
        "cells.csv",
        "kth",
    ]


def test_a_title_names_the_cohort_and_the_target():
    runs = [
        create_run(
            dataset="file",
            params={
                "dataset.path": f"/data/{cohort}/features",
                "dataset.label_table": f"/data/{cohort}/table.csv",
                "dataset.label": target,
            },
            schema={"columns": ["slide", target], "roles": ["bag", "target"]},
            data_fingerprint=cohort + target,
        )
        for cohort, target in (("kidney", "subtype"), ("breast", "subtype"), ("breast", "TP53"))
    ]
    assert [results.title for results in group_runs(runs)] == [
        "kidney/features: subtype, leave-one-subject-out",
        "breast/features: subtype, leave-one-subject-out",
        "breast/features: TP53, leave-one-subject-out",
    ]


def test_an_entry_has_one_color_and_a_source_one_number_in_all_tables():
    accuracies = {"musk1": (0.9, 0.6), "fox": (0.6, 0.9)}
    runs = [
        create_run(method, accuracy, 0, dataset, "kfold")
        for dataset, pair in accuracies.items()
        for method, accuracy in zip(("mind", "vlad"), pair, strict=True)
    ]
    colors = {(e.label, e.color) for results in group_runs(runs) for e in results.entries}
    assert len(colors) == len({color for _, color in colors}) == 2
    footnotes = [line for line in format_comparison(runs).splitlines() if line.startswith("[")]
    assert (len(footnotes), len(set(footnotes))) == (6, 2)


def test_runs_from_before_a_parameter_share_the_entry_and_the_curve():
    def create_new_run(fraction, seed):
        params = {"protocol.train_fraction": fraction, "protocol.label_noise": 0.0}
        folds = {"folds_fingerprint": f"drawn{seed}"} if fraction < 1 else {}
        return create_run(seed=seed, params=params | {"method.device": f"cuda:{seed}"}, **folds)

    runs = [
        create_new_run(0.5, 0),
        create_new_run(0.5, 1),
        create_run(seed=0),
        create_new_run(1.0, 1),
    ]
    assert compute_leaderboard(runs)[["protocol", "seeds"]].to_numpy().tolist() == [
        ["leave-one-subject-out", "0 1"],
        ["leave-one-subject-out, train_fraction=0.5", "0 1"],
    ]
    (sweep,) = find_sweeps(group_runs(runs))
    assert (sweep.parameter, sweep.title) == (
        "protocol.train_fraction",
        "toy, leave-one-subject-out",
    )
    assert [point.value for point in sweep.curves["dlmil"]] == [0.5, 1]


def test_a_default_grid_that_a_release_changed_is_called_older_code():
    old = create_run(params={"method.grid": {"C": [1]}}, code_fingerprint="aaaaaaaa")
    new = create_run(params={"method.grid": {"C": [1, 2]}})
    assert set(compute_leaderboard([old, new])["entry"]) == {"dlmil", "dlmil (older code aaaaaa)"}


def test_the_matrix_says_which_rows_differ_in_their_settings():
    runs = [*create_study_runs(), create_run("a", 0.8, 0, "w", "kfold", {"method.C": 2})]
    assert "The settings differ between datasets for a." in format_comparison(runs)


def create_study_runs():
    return [create_run(m, 0.8, 0, d, "kfold", {"method.C": 1}) for m in "ab" for d in "xyz"]


def get_matrix_rows(runs):
    return {line.split()[0]: line.split()[1:] for line in format_comparison(runs).splitlines()}


def test_an_extra_variant_keeps_the_row_of_its_method():
    runs = [*create_study_runs(), create_run("a", 0.9, 0, "x", "kfold", {"method.C": 9})]
    ranking = rank_entries(group_runs(runs))
    assert (ranking.labels, len(ranking.tables), ranking.excluded_labels) == (
        ["a", "b"],
        3,
        ["a C=9"],
    )
    rows = [line.split() for line in format_comparison(runs).splitlines()]
    assert [row[:4] for row in rows if row[0] == "a"] == [
        ["a", "80.0", "80.0", "80.0"],
        ["a", "C=9", "90.0", "-"],
    ]


def test_an_unranked_dataset_is_in_the_matrix_but_not_its_mean():
    runs = [
        *create_study_runs(),
        *(create_run(m, 0.9, dataset="clips", feature="stip") for m in "acde"),
    ]
    rows = get_matrix_rows(runs)
    text = format_comparison(runs)
    assert rows["a"] == ["80.0", "80.0", "80.0", "90.0", "80.0"]
    assert rows["c"] == ["-", "-", "-", "90.0", "-"]
    assert "For clips: leave-one-subject-out." in text and "The mean leaves out clips." in text


def test_a_column_of_the_matrix_compares_the_same_seeds_or_marks_the_cell():
    more = [
        create_run("a", 0.5, 1, "x", "kfold", {"method.C": 1}),
        create_run("c", 0.9, 2, "x", "kfold"),
    ]
    rows = get_matrix_rows([*create_study_runs(), create_run("d", 0.8, 0, "x", "kfold"), *more])
    assert (rows["a"][0], rows["c"][0]) == ("80.0", "90.0*") and "*" in rows


def test_a_suite_fits_the_terminal_with_every_cell():
    runs = [create_run(f"method_{m}", dataset=f"dataset_{d}") for m in range(12) for d in range(15)]
    text = format_comparison(runs[2:])
    assert max(map(len, text.splitlines())) <= 100 and text.count("80.0") >= len(runs) - 2
