import numpy as np
import pytest
from made_up_runs import made_up_run as create_run

from milbench.report.comparison import compare_entries
from milbench.report.grouping import group_runs
from milbench.report.ranking import rank_entries
from milbench.report.sweeps import find_sweeps


def compare_runs(runs, reference=None):
    (results,) = group_runs(runs)
    return compare_entries(results, reference)


def create_correct_mask(n_per_subject, n_bags=90):
    return np.arange(n_bags) % 10 >= n_per_subject


@pytest.mark.parametrize("n_seeds", [1, 4])
def test_subjects_are_the_sampling_units_for_any_number_of_seeds(n_seeds):
    wrong = {"dlmil": 3, "better": 1, "same": 3}
    runs = [
        create_run(m, seed=s, correct=create_correct_mask(n))
        for m, n in wrong.items()
        for s in range(n_seeds)
    ]
    comparison = compare_runs(runs)
    better, same = comparison.contrasts
    assert better.difference.p_value == pytest.approx(2 / 512)
    assert (better.adjusted_p_value, same.adjusted_p_value) == pytest.approx((4 / 512, 1))
    assert better.difference.mean == pytest.approx(0.2)
    assert comparison.count_outcomes(better.entry) == [9, 0, 0]
    assert comparison.count_outcomes(same.entry) == [0, 9, 0]
    assert (
        comparison.format_verdict()[0] == "better has a higher accuracy than dlmil (the reference)."
    )
    assert (
        "not support a difference between dlmil (the reference) and same"
        in comparison.format_verdict()[1]
    )


@pytest.mark.parametrize(
    ("error_counts", "status", "phrase"),
    [
        ((1, 6, 6), "supported", "Its lead over m1 and m2 is supported"),
        ((1, 2, 9), "supported", "allowing for picking the best of 3."),
        # The smallest p-value of nine subjects is 1/256: enough for 5 tests, but not for 15 pairs.
        ((1, 6, 6, 6, 6, 6), "not supported", "not supported over any other entry"),
    ],
)
def test_the_lead_is_corrected_for_all_pairs_of_entries(error_counts, status, phrase):
    runs = [create_run(f"m{i}", correct=create_correct_mask(n)) for i, n in enumerate(error_counts)]
    comparison = compare_runs(runs)
    assert all(contrast.is_significant for contrast in comparison.contrasts)
    assert comparison.lead_status == status and phrase in comparison.format_lead()


def test_a_lead_over_only_some_entries_is_not_supported():
    accuracies = {"a": 73 / 90, "b": 0.8, "c": 0.1}
    comparison = compare_runs([create_run(*item) for item in accuracies.items()])
    assert comparison.lead_status == "not supported"
    assert comparison.format_lead() == (
        "Its lead is not supported over b, allowing for picking the best of 3; it is over c."
    )


def test_five_subjects_are_too_few_for_any_difference():
    runs = [create_run(m, a, subjects=5) for m, a in (("dlmil", 0.2), ("other", 1))]
    (sentence,) = compare_runs(runs).format_verdict()
    assert sentence.startswith("Too few subjects") and "5 subjects and 1 comparison," in sentence


@pytest.mark.parametrize(
    ("methods", "requested", "expected"),
    [("z dlmil a", None, "dlmil"), ("z m a", None, "a"), ("z dlmil a", "z", "z")],
)
@pytest.mark.parametrize("accuracies", [(0.9, 0.7, 0.5), (0.5, 0.7, 0.9)])
def test_the_reference_does_not_depend_on_scores(methods, requested, expected, accuracies):
    runs = list(map(create_run, methods.split(), accuracies, strict=False))
    assert compare_runs(runs, requested).reference.label == expected


def test_kfold_runs_are_paired_on_shared_seeds_alone():
    scores = [("dlmil", 0.7, 0), ("dlmil", 0.1, 1), ("both", 0.8, 0), ("both", 1, 2), ("far", 1, 3)]
    comparison = compare_runs([create_run(*each, protocol="kfold") for each in scores])
    (contrast,) = comparison.contrasts
    assert contrast.difference.mean == pytest.approx(0.1)
    assert comparison.format_verdict()[-1].startswith("far is not tested")


def test_more_kfold_seeds_are_not_more_samples():
    runs = [create_run(m, seed=s, protocol="kfold") for m in ("dlmil", "bow") for s in range(3)]
    assert compare_runs(runs).contrasts[0].difference.n_units == 9


@pytest.mark.parametrize(("subjects", "unit", "n"), [(9, "subject", 9), (0, "bag", 90)])
def test_one_split_is_paired_by_subject_or_else_by_bag(subjects, unit, n):
    runs = [
        create_run(m, a, protocol="split", subjects=subjects) for m, a in (("a", 0.9), ("b", 0.3))
    ]
    comparison = compare_runs(runs)
    assert (comparison.results.run.unit, comparison.n_units) == (unit, n)
    assert comparison.format_verdict() == ["b has a lower accuracy than a (the reference)."]


def create_ordered_runs(n_datasets, **fields):
    steps = {"low": 0.5, "top": 0.9, "mid": 0.7}
    return [
        create_run(m, a, 0, f"d{i}", **fields) for i in range(n_datasets) for m, a in steps.items()
    ]


def test_a_consistent_order_gives_integer_ranks_and_no_cliques():
    ranking = rank_entries(
        group_runs([*create_ordered_runs(7), create_run("stray", dataset="elsewhere")])
    )
    assert dict(zip(ranking.labels, ranking.mean_ranks, strict=True)) == {
        "top": 1,
        "mid": 2,
        "low": 3,
    }
    assert ranking.find_cliques() == []
    assert ranking.format_verdict() == "top has the best mean rank, supported over mid and low."


def test_a_verdict_across_datasets_needs_enough_of_them():
    assert (
        rank_entries(group_runs(create_ordered_runs(6)))
        .format_verdict()
        .startswith(
            "Too few datasets for any difference to show: 3 entries need 7, and there are 6."
        )
    )


def test_cliques_contain_the_entries_that_do_not_differ():
    runs = [create_run("top", 0.9, 0, f"d{i}") for i in range(9)]
    for method, parity in (("even", 0), ("markup_report", 1)):
        runs += [create_run(method, 0.7 if i % 2 == parity else 0.6, 0, f"d{i}") for i in range(9)]
    ranking = rank_entries(group_runs(runs))
    assert (ranking.labels, ranking.find_cliques()) == (["top", "even", "markup_report"], [(1, 2)])
    assert ranking.p_values[0, 1] == pytest.approx(3 * 2 / 2**9)


def test_an_extra_variant_on_one_dataset_drops_no_method():
    runs = [
        *create_ordered_runs(7, params={"method.C": 1}),
        create_run("mid", 0.6, 0, "d0", params={"method.C": 5}),
    ]
    ranking = rank_entries(group_runs(runs))
    assert (len(ranking.labels), len(ranking.tables), len(ranking.excluded_labels)) == (3, 7, 1)


def test_the_metric_decides_which_entry_is_better():
    rare = np.arange(2000) % 10 == 0
    design = {"n_bags": 2000, "subjects": 0, "protocol": "kfold"}
    correct = {"majority": ~rare, "sensitive": np.arange(2000) % 10 < 6}
    runs = [create_run(m, true=rare.astype(int), correct=c, **design) for m, c in correct.items()]
    assert compare_runs(runs).format_verdict() == [
        "sensitive has a higher balanced accuracy than majority (the reference)."
    ]
    assert compare_entries(*group_runs(runs, "accuracy")).format_verdict() == [
        "sensitive has a lower accuracy than majority (the reference)."
    ]


def test_a_second_protocol_is_not_a_second_dataset():
    assert (
        rank_entries(group_runs(create_ordered_runs(1) + create_ordered_runs(1, protocol="kfold")))
        is None
    )
    ranking = rank_entries(
        group_runs(create_ordered_runs(2) + create_ordered_runs(2, protocol="kfold"))
    )
    assert ranking.format_verdict().startswith("Too few datasets")
    assert (len(ranking.tables), ranking.find_cliques()) == (2, [(0, 2)])


def test_entries_on_different_folds_are_not_ranked():
    runs = [create_run(m, 0.8, s, d, "kfold") for s, m in enumerate("ab") for d in "xyz"]
    assert rank_entries(group_runs(runs)) is None


def test_a_curve_varies_one_parameter_alone():
    grid = [{"method.n": n, "method.kind": kind} for n in (100, 1, 10) for kind in "xy"]
    runs = [create_run(params=params) for params in [*grid, {"method.n": 5, "method.kind": "z"}]]
    (sweep,) = find_sweeps(group_runs(runs))
    values = {label: [point.value for point in curve] for label, curve in sweep.curves.items()}
    assert values == {"dlmil kind=x": [1, 10, 100], "dlmil kind=y": [1, 10, 100]}


def test_a_dataset_parameter_gives_a_curve_across_result_tables():
    runs = [
        create_run(method, rate, params={"dataset.rate": rate}, data_fingerprint=str(rate))
        for method in "ab"
        for rate in (0.5, 0.9)
    ]
    (sweep,) = find_sweeps(group_runs(runs))
    assert (sweep.parameter, sweep.title) == ("dataset.rate", "toy, leave-one-subject-out")
    assert [point.entry.score for point in sweep.curves["b"]] == [0.5, 0.9]
