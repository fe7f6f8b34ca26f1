"""The table of entries by datasets."""

from collections import Counter
from dataclasses import dataclass
from statistics import mode

import numpy as np

from milbench.metrics.base import Metric
from milbench.report.parameters import find_differences, get_configuration, group_by
from milbench.report.published import PublishedScore
from milbench.report.ranking import Ranking
from milbench.report.registry import get_task_report
from milbench.report.result_table import TIE_TOLERANCE, ResultTable
from milbench.report.table import Cell, Table, format_score, join_names

#: A wider matrix omits the published scores, which each dataset's own table has.
MAX_COLUMNS_WITH_PUBLISHED = 8
MISSING_CELL = Cell("-", np.nan)


@dataclass(frozen=True)
class _Score:
    value: float
    published: PublishedScore | None = None
    lacks_seeds: bool = False
    is_best: bool = False


type _Row = dict[ResultTable, _Score]


def create_matrix(
    tables: list[ResultTable], ranking: Ranking | None, with_published: bool = True
) -> Table | None:
    """Tabulate the score of every entry on every dataset.

    Parameters
    ----------
    tables : list of ResultTable
    ranking : Ranking or None
        Its tables are averaged, if they share a task, and a metric's finite range and direction.
    with_published : bool

    Returns
    -------
    Table or None
        None unless there are several entries, and one of them is in several tables.
    """
    with_published = with_published and len(tables) <= MAX_COLUMNS_WITH_PUBLISHED
    columns = {table: _compute_column(table, with_published) for table in tables}
    keys = dict.fromkeys(key for column in columns.values() for key in column)
    rows = {key: {t: column[key] for t, column in columns.items() if key in column} for key in keys}
    if len(rows) < 2 or max(map(len, rows.values())) < 2:
        return None
    averaged = ranking.tables if ranking else []
    scales = {(t.task.name, t.metric.in_percent, t.metric.sign, t.metric.bounds) for t in averaged}
    if len(scales) > 1 or not all(table.metric.is_bounded for table in averaged):
        averaged = []
    named_rows = sorted(rows.items(), key=lambda item: _get_sort_key(item[1], averaged))
    named_rows.append((get_baseline_name(tables), {t: _Score(t.baseline) for t in tables}))
    scores = [score for column in columns.values() for score in column.values()]
    cited_sources = {score.published.citation for score in scores if score.published}
    citations = {k: number for k, number in tables[0].citations.items() if k in cited_sources}
    body: list[list[Cell | str]] = []
    for name, row in named_rows:
        numbers = {citations[score.published.citation] for score in row.values() if score.published}
        cited = "".join(f"[{number}]" for number in sorted(numbers))
        cells = [_format_cell(row[t], t.metric) if t in row else MISSING_CELL for t in tables]
        body.append([name, *cells, _format_mean(row, averaged) if averaged else "", cited])
    notes = _create_notes(tables, averaged)
    if any(score.lacks_seeds for score in scores):
        notes.append("* This entry lacks some of those seeds, and its score is over its own.")
    notes += [f"[{number}] {citation}" for citation, number in citations.items()]
    metric_titles = {table.metric.title for table in tables}
    title = metric_titles.pop() if len(metric_titles) == 1 else "scores"
    title += " (published)" if citations else ""
    title = f"{title[0].upper()}{title[1:]}, {mode(table.folds_label for table in tables)}"
    header = ["entry", *get_column_titles(tables).values(), "mean", "cited"]
    return Table.from_rows(title, header, body, notes)


def get_baseline_name(tables: list[ResultTable]) -> str:
    """Return a label that fits the baselines of all tables.

    Parameters
    ----------
    tables : list of ResultTable
    """
    names = {get_task_report(table.task).baseline_name for table in tables}
    return names.pop() if len(names) == 1 else "baseline"


def get_column_titles(tables: list[ResultTable]) -> dict[ResultTable, str]:
    """Return short titles, which name the target, folds and level only where these differ.

    Parameters
    ----------
    tables : list of ResultTable
    """
    groups = group_by(tables, lambda table: table.dataset_label)
    titles = {}
    for table in tables:
        parts = [table.dataset_label]
        for attribute in ("target", "folds_label", "level_label"):
            if len({getattr(other, attribute) for other in groups[table.dataset_label]}) > 1:
                parts.append(getattr(table, attribute))
        titles[table] = " ".join(filter(None, [*parts, table.perturbation_label]))
    return titles


def _compute_column(table: ResultTable, with_published: bool) -> dict[str, _Score]:
    """Score each entry on the seeds that most entries ran."""
    counts = Counter(entry.seeds for entry in table.entries)
    seeds = set(max(counts, key=lambda seeds: (counts[seeds], -len(seeds))))
    values = {}
    for entry in table.entries:
        runs = entry.runs
        if seeds.issubset(entry.seeds):
            runs = [run for run in runs if run.result["seed"] in seeds]
        values[entry] = float(np.mean([run.result[table.metric_name] for run in runs]))
    best = max(values.values(), key=lambda value: table.metric.sign * value)
    published_metrics = {entry.published.metric_name for entry in table.entries if entry.published}
    with_published = with_published and published_metrics == {table.metric_name}
    return {
        entry.key: _Score(
            value,
            entry.published if with_published else None,
            lacks_seeds=not seeds.issubset(entry.seeds),
            is_best=abs(value - best) < TIE_TOLERANCE * table.scale,
        )
        for entry, value in values.items()
    }


def _get_sort_key(row: _Row, averaged: list[ResultTable]) -> tuple[bool, float]:
    """Sort the best rows first, and rows without a mean last."""
    has_mean = bool(averaged) and row.keys() >= set(averaged)
    tables = averaged if has_mean else list(row)
    gains = [t.metric.sign * (row[t].value - t.baseline) / t.scale for t in tables]
    return not has_mean, -float(np.mean(gains))


def _format_cell(score: _Score, metric: Metric) -> Cell:
    text = format_score(score.value, metric).text + "*" * score.lacks_seeds
    if score.published:
        text += f" ({score.published.text})"
    return Cell(text, score.value, score.is_best)


def _format_mean(row: _Row, averaged: list[ResultTable]) -> Cell:
    if not row.keys() >= set(averaged):
        return MISSING_CELL
    scores = [row[table] for table in averaged]
    mean = float(np.mean([score.value for score in scores]))
    text = format_score(mean, averaged[0].metric).text + "*" * any(s.lacks_seeds for s in scores)
    published = [score.published.value for score in scores if score.published]
    if len(published) == len(scores):
        text += f" ({format_score(float(np.mean(published)), averaged[0].metric).text})"
    return Cell(text, mean)


def _create_notes(tables: list[ResultTable], averaged: list[ResultTable]) -> list[str]:
    """Describe each deviation of a column from the title."""
    titles = get_column_titles(tables)
    notes = []
    by_metric = group_by(tables, lambda table: table.metric.title)
    exceptions = group_by(tables, lambda table: table.folds_label)
    del exceptions[mode(table.folds_label for table in tables)]
    for value, group in ((by_metric if len(by_metric) > 1 else {}) | exceptions).items():
        notes.append(f"For {', '.join(titles[table] for table in group)}: {value}.")
    if averaged and len(averaged) < len(tables):
        excluded = [titles[table] for table in tables if table not in averaged]
        notes.append(f"The mean leaves out {join_names(excluded)}.")
    configurations: dict[str, list] = {}
    for entry in (entry for table in tables for entry in table.entries):
        groups = ["method"] if entry.result["feature"] == "none" else ["method", "feature"]
        configurations.setdefault(entry.key, []).append(get_configuration(entry.result, *groups))
    if keys := sorted(key for key, row in configurations.items() if any(find_differences(row))):
        notes.append(f"The settings differ between datasets for {', '.join(keys)}.")
    if any(len({entry.seeds for entry in table.entries}) > 1 for table in tables):
        notes.append("A column is over the seeds that most of its entries ran; more are left out.")
    return notes
