"""What a new user sees behind the link that `ui` prints, in a real browser."""

import socket
import zipfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from browser import chromium
from command_line import TINY_RUN, read_results, run_successfully, spawn_cli, wait_for_exit

FORMAT_1_STUDY = Path(__file__).parents[1] / "stored" / "version-1-study.zip"
SWEEP = ("-m", "method=bow", "method.n_words=3,4", "n_jobs=1", *TINY_RUN)
# A cell counts if it lies inside the table and nothing covers its middle.
VISIBLE_CELLS = """cells => cells.filter(cell => {
    const box = cell.getBoundingClientRect();
    const table = cell.closest('.ag-root').getBoundingClientRect();
    const top = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
    return box.right <= table.right + 1 && cell.contains(top);
}).map(cell => [
    cell.parentNode.getAttribute('row-index'), cell.getAttribute('col-id'),
    (cell.querySelector('a') ?? cell).textContent
])"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def ui_server(browser, tmp_path_factory):
    """`ui` on a store of the release, while the usual port is busy: its link and its directory."""
    directory = tmp_path_factory.mktemp("first screen")
    with zipfile.ZipFile(FORMAT_1_STUDY) as archive:
        archive.extractall(directory)
    with occupy_port(5000):
        ui = spawn_cli("ui", f"output_dir={directory / 'outputs'}")
        link = next((line.split()[1] for line in ui.stdout if line.startswith("Open")), None)
    try:
        assert link, ui.stderr.read()
        yield link, directory / "outputs", psutil.Process(ui.pid)
    finally:
        ui.terminate()
        wait_for_exit(ui)


@contextmanager
def occupy_port(port):
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError:  # it is already
        yield
    else:
        with listener:
            yield


def open_run_table(browser, link):
    """The page, and the visible cells of each run by its name."""
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    page.set_default_timeout(120_000)
    page.goto(link)
    page.wait_for_selector(".ag-cell[col-id='metrics.`score`']")
    page.wait_for_timeout(1000)  # the assistant's panel slides in
    rows = {}
    for row, column, text in page.eval_on_selector_all(".ag-cell", VISIBLE_CELLS):
        rows.setdefault(row, {})[column.partition(".")[2].strip("`")] = text
    return page, {row["Run Name"]: row for row in rows.values()}


def get_compared_metric(page, names):
    for name in names:
        page.locator(".ag-row", has_text=name).first.locator(".ag-checkbox-input").click()
    page.get_by_role("button", name="Compare", exact=True).click()
    page.wait_for_selector(".axis-title")
    return page.locator(".axis-title").all_text_contents()[-1]


def assert_shows(row, result, score):
    assert row["method"] == result["method"]
    assert float(row["score"]) == pytest.approx(score)
    assert float(row["cpu_fit_s"]) == pytest.approx(result["cpu_fit_s"])


def test_table_shows_the_scores_of_a_format_1_store(browser, ui_server):
    link, outputs, process = ui_server
    assert ":5000/" not in link
    assert not any("sqlite" in " ".join(child.cmdline()) for child in process.children(True))
    _, rows = open_run_table(browser, link)
    stored = {result["method"]: result for result in read_results(outputs)}
    names = [name for name in rows if rows[name]["method"] in stored and "train" not in name]
    assert len(names) == 4
    for name in names:
        result = stored[rows[name]["method"]]
        assert rows[name]["data"].startswith(result["dataset"])
        assert_shows(rows[name], result, result["accuracy"])


def test_table_and_compare_show_the_scores_on_a_server(browser, ui_server, tmp_path, monkeypatch):
    server = ui_server[0].partition("/#")[0]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.replace("//", "//me:sesame@"))
    monkeypatch.chdir(tmp_path)
    run_successfully(*SWEEP)
    printed = run_successfully("ui").out
    assert "sesame" not in printed
    page, rows = open_run_table(browser, printed.split()[1])
    names = [f"planted-bow-seed0 n_words={n}" for n in (3, 4)]
    for name, result in zip(names, sorted(read_results(), key=get_n_words), strict=True):
        assert rows[name]["data"] == "planted (synthetic)"
        assert_shows(rows[name], result, result["score"])
    assert get_compared_metric(page, names) == "score"


def test_printed_advice_keeps_the_columns_after_a_reload(browser, ui_server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", ui_server[0].partition("/#")[0])
    printed = run_successfully("ui").out
    page, _ = open_run_table(browser, printed.split()[1])
    page.get_by_role("button", name=printed.split('"')[1]).click()
    page.wait_for_selector("text=Exit shared view", state="detached")
    page.reload()
    page.wait_for_selector(".ag-cell[col-id='metrics.`score`']")
    assert page.locator(".ag-cell[col-id='metrics.`cpu_fit_s`']").count() > 0


def get_n_words(result):
    return result["params"]["method.n_words"]
