import numpy as np
import pytest
from made_up_runs import made_up_run as create_run

from milbench.persistence.run import Run
from milbench.report.analysis import analyze_runs
from milbench.report.classification import (
    FALSE_POSITIVE_RATES,
    ClassificationReport,
    compute_roc_curve,
)
from milbench.report.comparison import compare_entries
from milbench.report.grouping import group_runs

BAGS = np.arange(90)


def replace_scores(run, scores):
    predictions = run.predictions.assign(score_a=-scores, score_b=scores)
    return Run(run.result, predictions).rescore()


def count_outcomes(reference, other, metric):
    (results,) = group_runs([reference, other], metric)
    comparison = compare_entries(results, reference.result["method"])
    return comparison.count_outcomes(comparison.contrasts[0].entry)


def test_the_bag_table_has_the_error_rate_of_each_entry():
    runs = [create_run("a", seed=seed, correct=(BAGS != 7) & (seed != BAGS)) for seed in (0, 1)]
    (results,) = group_runs([*runs, create_run("b", correct=BAGS != 7)])
    frame = ClassificationReport().create_tables(results)[0].to_frame()
    assert list(frame) == ["bag", "class", "all", "b", "a"]
    assert frame.to_numpy().tolist() == [
        ["7", "b", 1, 1, 1],
        ["0", "a", 0.25, 0, 0.5],
        ["1", "b", 0.25, 0, 0.5],
    ]


@pytest.mark.parametrize("design", [{}, {"protocol": "kfold", "n_repeats": 2}, {"subjects": 45}])
@pytest.mark.parametrize("decimals", [0, 6])
def test_the_area_under_the_roc_curve_is_the_auc(design, decimals):
    run = create_run(accuracy=0.7, **design)
    run = replace_scores(run, run.predictions["score_b"].round(decimals))
    area = np.trapezoid(compute_roc_curve(run), FALSE_POSITIVE_RATES)
    assert area == pytest.approx(run.result["auc"], abs=0.002)


def test_folds_with_one_class_give_no_roc_curve_and_no_auc():
    report = analyze_runs([create_run(true=BAGS // 10 % 2, metric="auc")])
    (section,) = report.sections
    assert section.task_plots == []
    assert section.verdict[0].startswith("The accuracy of dlmil is 80.0%")
    assert "The AUC is undefined" in section.score_table.notes[0]
    assert section.score_table.rows[0][section.score_table.header.index("AUC")].text == "undefined"


def test_the_bag_table_keeps_every_wrong_bag_and_the_tied_classes_of_each_entry():
    runs = [
        create_run(m, seed=s, classes=[*"xyz"], correct=BAGS > 17) for m in "ab" for s in (0, 1)
    ]
    runs[0].predictions.loc[runs[0].predictions["bag"] == "0", "predicted"] = "z"
    table = ClassificationReport().create_tables(*group_runs(runs))[0]
    assert (len(table.rows), table.max_visible_rows) == (18, 10)
    assert [cell.text for cell in table.rows[0]] == ["0", "x", "100", "100 as y or z", "100 as y"]
    assert table.notes[0].endswith("Row 10 ties with the next 8.")


def test_auc_outcomes_match_a_brute_force_count_of_ordered_pairs():
    is_positive = BAGS % 2 == 1
    scores = np.random.default_rng(0).normal(size=(2, 90)) + np.outer([1, 3], is_positive)
    pair_counts = [
        [np.sum(row[i] > row[::2] if i % 2 else row[i] < row[1::2]) for i in BAGS] for row in scores
    ]
    outcomes = np.sign(np.subtract(pair_counts[1], pair_counts[0]))
    runs = [create_run(name, 1, protocol="split", subjects=0) for name in "ab"]
    runs = list(map(replace_scores, runs, scores, strict=True))
    assert count_outcomes(*runs, "auc") == [np.sum(outcomes == sign) for sign in (1, 0, -1)]
    assert count_outcomes(*runs, "accuracy") == [0, 90, 0]


@pytest.mark.parametrize(
    ("metric", "expected"), [("accuracy", [0, 4, 5]), ("balanced_accuracy", [5, 4, 0])]
)
def test_outcomes_follow_the_reported_metric(metric, expected):
    """In five subjects, the entry gains the one rare bag and loses two common bags."""
    is_rare = BAGS % 10 == 0
    correct = np.where(BAGS < 50, BAGS % 10 < 8, ~is_rare)
    reference = create_run("a", true=is_rare.astype(int), correct=~is_rare)
    other = create_run("b", true=is_rare.astype(int), correct=correct)
    assert count_outcomes(reference, other, metric) == expected
