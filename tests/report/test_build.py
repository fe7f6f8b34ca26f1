import csv
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from command_line import run_cli, run_successfully
from made_up_runs import made_up_run as create_run

from milbench.errors import MilbenchError
from milbench.persistence.run_directory import RunDirectory
from milbench.report.analysis import analyze_runs
from milbench.report.build import write_report

MARKUP_NAME = '="><script>x</script>|[a](b)\\input{c}%$&_\n# d'


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = set()
        self.attributes = []
        self.text = ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def write_report_with_name(name, directory):
    """Write a report with every section, in which each user-defined name is `name`."""
    named = {"classes": (name, "b"), "subjects": (name, "t", "u"), "notes": [name], "n_bags": 12}
    runs = [
        create_run(
            name, 0.5, 0, name + end, params={"method.k": k, f"method.{name}": name}, **named
        )
        for end in "12"
        for k in (1, 2)
    ]
    return write_report(analyze_runs(runs), directory)


@pytest.fixture(scope="module")
def markup_report(tmp_path_factory):
    return {
        path.suffix: path
        for path in write_report_with_name(MARKUP_NAME, tmp_path_factory.mktemp("markup_report"))
    }


def test_names_add_no_markup_to_the_page(markup_report, tmp_path):
    page = ParsedPage(markup_report[".html"])
    plain = ParsedPage(write_report_with_name("x" * len(MARKUP_NAME), tmp_path)[0])
    assert page.tags == plain.tags
    assert {name for name, _ in page.attributes} == {name for name, _ in plain.attributes}
    assert f"recall of {MARKUP_NAME}" in page.text


def test_the_page_has_every_section_and_loads_nothing(markup_report):
    page = ParsedPage(markup_report[".html"])
    for phrase in ("Mean ranks", "Swept parameters", "against time", "by subject", "ROC curves"):
        assert phrase in page.text
    assert "most often wrong" in page.text and "the first by name" in page.text
    assert not page.tags & {"script", "link", "img", "iframe"}
    links = {value for name, value in page.attributes if name.endswith(("href", "src"))}
    directory = markup_report[".html"].parent
    files = {path.relative_to(directory).as_posix() for path in directory.rglob("*.*")}
    assert {link for link in links if link[0] != "#"} == files - {"report.html"}


def test_each_figure_is_an_svg_and_a_pdf(markup_report):
    svg_paths = list(markup_report[""].glob("*.svg"))
    assert len(svg_paths) == 7
    for path in svg_paths:
        assert ElementTree.parse(path).getroot().tag.endswith("svg")
        assert path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")


def test_names_are_escaped_against_formulas_in_the_csv(markup_report):
    with markup_report[".csv"].open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["method"] for row in rows] == [f"'{MARKUP_NAME}"] * 4
    assert not any(cell.startswith("=") for row in rows for cell in row.values())


def test_names_are_escaped_in_markdown(markup_report):
    text = markup_report[".md"].read_text("utf-8")
    assert r'| ="\>\<script\>x\</script\>\|\[a\](b)\\input{c}%\$\&\_ \# d k=1 | **50.0** |' in text
    assert not set(re.sub(r"\\.", "", text)) & set("<>[]$")


@pytest.mark.parametrize(("accuracy", "methods"), [(0, "ab"), (1, "a")])
@pytest.mark.parametrize(
    "design",
    [
        {"protocol": "kfold", "subjects": 0, "classes": [f"c{i}" for i in range(40)]},
        {"subjects": 45, "cpu_fit_s": 0.0, "cpu_predict_s": 0.0},
        {"protocol": "split", "subjects": 0, "n_bags": 1},
    ],
)
def test_extreme_runs_give_finite_values(accuracy, methods, design, tmp_path):
    page = write_report(
        analyze_runs([create_run(m, accuracy, **design) for m in methods]), tmp_path
    )[0]
    assert not re.search(r"\b(nan|inf|None)\b", ParsedPage(page).text)


def test_a_mistyped_reference_is_an_error_and_writes_nothing(tmp_path):
    with pytest.raises(MilbenchError, match="Did you mean dlmil"):
        write_report(analyze_runs([create_run()], "dlmill"), tmp_path)
    with pytest.raises(MilbenchError, match="no finished runs"):
        write_report(analyze_runs([]), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_requested_reference_gets_a_caveat_about_selection_bias(markup_report, tmp_path):
    assert "scores played no part" in ParsedPage(markup_report[".html"]).text
    text = ParsedPage(
        write_report(analyze_runs([create_run("a"), create_run("b")], "b"), tmp_path)[0]
    ).text
    assert "scores played no part" not in text and "chosen before the scores were seen" in text


def test_the_command_takes_a_metric_and_a_filter_keeps_the_full_report(tmp_path):
    for method in "ab":
        directory = RunDirectory(tmp_path / "runs" / method)
        create_run(method).write(directory.path)
        tags = {f"milbench.sweep.{method}": "true"}
        directory.write_start({"id": method, "experiment": "e", "time": 0, "tags": tags})
    output_override = f"output_dir={tmp_path}"
    assert "Did you mean macro_f1?" in run_cli("report", output_override, "metric=macro-f1").err
    run_successfully("report", output_override, "metric=auc")
    page = Path(run_successfully("report", output_override, "sweep=b").out.splitlines()[0])
    assert "only the runs with sweep=b" in ParsedPage(page).text
    assert "sweep=b" in page.with_suffix(".tex").with_stem("leaderboard").read_text("utf-8")
    assert pd.read_csv(page.with_name("leaderboard.csv"))["method"].tolist() == ["b"]
    assert pd.read_csv(tmp_path / "leaderboard.csv")["metric"].tolist() == ["auc", "auc"]


def test_under_auc_no_caption_mentions_accuracy(tmp_path):
    page, _, markdown, latex, _ = write_report(
        analyze_runs([create_run("a"), create_run("b")], metric="auc"), tmp_path
    )
    captions = re.sub(r"(?s)<table.*?</table>", "", page.read_text("utf-8"))
    assert (
        "accura" not in (captions + markdown.read_text("utf-8") + latex.read_text("utf-8")).lower()
    )


def test_scores_stored_in_result_json_are_ignored(tmp_path):
    directory = RunDirectory(tmp_path / "runs" / "a")
    create_run(accuracy=0.8, score=0.123, baseline=0.123, balanced_accuracy=0.123).write(
        directory.path
    )
    directory.write_start({"id": "a", "experiment": "e", "time": 0, "tags": {}})
    run_successfully("report", f"output_dir={tmp_path}", "metric=balanced_accuracy")
    row = pd.read_csv(tmp_path / "leaderboard.csv").iloc[0]
    assert (row["score"], row["baseline"]) == pytest.approx((0.8, 0.5))


def test_a_pdf_embeds_a_truetype_font_and_an_svg_keeps_non_latin_text(tmp_path):
    directory = write_report(analyze_runs([create_run("注意力"), create_run("Данные")]), tmp_path)[
        -1
    ]
    (svg,) = directory.glob("*-scores.svg")
    assert {"注意力", "Данные"} <= set(ElementTree.parse(svg).getroot().itertext())
    pdf = svg.with_suffix(".pdf").read_bytes()
    assert b"/CIDFontType2" in pdf and b"/Type3" not in pdf


def test_a_new_report_deletes_stale_figures(tmp_path):
    write_report(analyze_runs([create_run(dataset="old", protocol="split")]), tmp_path)
    directory = write_report(analyze_runs([create_run(dataset="new", protocol="split")]), tmp_path)[
        -1
    ]
    stems = {path.stem for path in directory.iterdir()}
    assert stems == {"new-official-split-scores", "new-official-split-roc"}
