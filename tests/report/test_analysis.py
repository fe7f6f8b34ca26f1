import numpy as np
import pytest
from made_up_runs import made_up_run as create_run

from milbench.report.analysis import analyze_runs
from milbench.report.plotting import use_plot_style


def test_tables_convert_to_data_frames_with_unrounded_scores():
    report = analyze_runs([create_run("a", 2 / 3), create_run("b", 0.9)])
    frame = report.sections[0].score_table.to_frame().set_index("entry")
    expected = {"b": 0.9, "a": 2 / 3, "commonest class": 0.5}
    assert frame["accuracy"].to_dict() == pytest.approx(expected)


def test_the_leaderboard_has_the_released_columns():
    expected = (
        "dataset,protocol,entry,method,feature,n_seeds,accuracy,accuracy_low,accuracy_high,"
        "accuracy_sd,balanced_accuracy,macro_f1,auc,instance_auc,time_features_s,time_fit_s,"
        "time_predict_s,published,published_protocol,published_source,n_bags,seeds,parameters,"
        "data_fingerprint,code_fingerprint,cpu_features_s,cpu_fit_s,cpu_predict_s,metric,baseline,"
        "score,low,high,p_value,reference"
    )
    columns = analyze_runs([create_run()]).leaderboard.columns
    assert ",".join(columns[: expected.count(",") + 1]) == expected


@pytest.mark.parametrize("n_classes", [2, 3])
def test_long_names_stay_inside_every_figure(n_classes):
    classes = [f"{'class_' * 5}{index}" for index in range(n_classes)]
    runs = [create_run(f"{'long_name_' * 9}{index}", classes=classes) for index in range(2)]
    for plot in analyze_runs(runs).plots:
        with use_plot_style():
            plot.figure.draw_without_rendering()
            corners = plot.figure.get_tightbbox().get_points()
        assert np.all((corners >= 0) & (corners <= plot.figure.get_size_inches())), plot.name
