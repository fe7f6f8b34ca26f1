"""The report in a real browser."""

import subprocess

import numpy as np
import pytest
from browser import chromium, program
from made_up_runs import made_up_run as create_run
from PIL import Image

from milbench.report.analysis import analyze_runs
from milbench.report.build import write_report

METHODS = [f"method_{number}" for number in range(50)]
HEIGHT = 844


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    runs = [create_run(method, 0.6, subjects=30) for method in METHODS]
    runs.append(create_run("the_winner_has_a_long_name_that_must_wrap", 0.9, subjects=30))
    return write_report(analyze_runs(runs), tmp_path_factory.mktemp("report"))[0]


def open_page(browser, report, width, **options):
    page = browser.new_page(viewport={"width": width, "height": HEIGHT}, **options)
    page.goto(report.as_uri())
    return page


@pytest.mark.parametrize("width", [390, 1280])
def test_the_result_is_on_the_first_screen(browser, report, width):
    page = open_page(browser, report, width)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    verdict = page.locator(".verdict")
    score = page.locator(".scores td.bold")
    assert "must_wrap has the highest accuracy, 90.0%" in verdict.inner_text()
    assert score.inner_text() == "90.0"
    for box in (verdict.bounding_box(), score.bounding_box()):
        assert box["x"] + box["width"] <= width and box["y"] + box["height"] <= HEIGHT


def test_every_point_is_labeled_and_a_table_pastes_as_a_grid(browser, report):
    page = open_page(browser, report, 1280)
    assert set(METHODS) <= set(page.locator("svg").first.locator("text").all_text_contents())
    for table in page.locator(".scroll table:visible").all():
        copied = table.evaluate("t => (getSelection().selectAllChildren(t), `${getSelection()}`)")
        lines = copied.strip("\n").split("\n")
        assert len(lines) == table.locator("tr").count()
        assert {line.count("\t") + 1 for line in lines} == {table.locator("th").count()}


def test_the_first_column_stays_in_view_on_a_phone(browser, report):
    page = open_page(browser, report, 390)
    cell = page.locator(".scores td").first
    expected = cell.bounding_box()
    assert page.locator(".scroll").first.evaluate("e => (e.scrollLeft = 999, e.scrollLeft)") > 100
    assert cell.bounding_box() == expected


def test_a_click_shows_the_other_wrong_bags(browser, report):
    page = open_page(browser, report, 1280)
    rows = page.locator("div:has(> h3:text('most often wrong')) tbody tr:visible")
    assert rows.count() == 10
    page.get_by_text("The other 80").click()
    assert rows.count() == 90


def test_text_and_figures_have_contrast_in_dark_mode(browser, report, tmp_path):
    page = open_page(browser, report, 1280, color_scheme="dark")
    for part in (".verdict", ".scores thead", "svg"):
        page.locator(part).first.screenshot(path=tmp_path / "part.png")
        gray = np.asarray(Image.open(tmp_path / "part.png").convert("L"))
        assert np.median(gray) < 50 and gray.max() > 160


def test_printing_includes_everything_and_repeats_headers(browser, report, tmp_path):
    page = open_page(browser, report, 700)
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") == 700
    page.pdf(path=tmp_path / "report.pdf", format="A4")
    text = subprocess.check_output([program("pdftotext"), tmp_path / "report.pdf", "-"], text=True)
    assert sum("macro" in page_text for page_text in text.split("\f")) > 1
    assert "method=method_49" in text  # from the collapsed settings
