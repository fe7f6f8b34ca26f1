"""Grouping runs into entries and result tables, and labelling them."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import cycle
from operator import attrgetter
from typing import Any

from milbench.errors import MilbenchError, format_suggestion
from milbench.persistence.run import Run
from milbench.report.entry_labels import label_entries
from milbench.report.pairing import group_by_cohort
from milbench.report.parameters import (
    Parameters,
    find_differences,
    format_overrides,
    get_configuration,
    get_perturbations,
    get_settings,
    group_by,
    impute_parameters,
    to_json,
)
from milbench.report.plotting import COLORS
from milbench.report.published import find_published_score
from milbench.report.result_table import FIXED_PROTOCOLS, Entry, ResultTable, get_scored_unit


def group_runs(
    runs: list[Run],
    metric: str | None = None,
    level: str | None = None,
    entries: Sequence[str] | None = None,
) -> list[ResultTable]:
    """Group runs into result tables, leaving out the test sets on which no metric is defined.

    Parameters
    ----------
    runs : list of Run
        Oldest first.
    metric : str, optional
        Overrides the metric that the runs requested, in the tables whose task has it.
    level : {"bag", "subject"}, optional
        Overrides the level of the runs, in the tables whose subjects have one target each.
    entries : sequence of str, optional
        The labels, names or methods to keep.
    """
    runs = impute_parameters([_rescore_at_level(run, level) for run in runs])
    parts = [p for run in runs for p in run.split_by_test_set() if p.result["score"] is not None]
    groups = group_by(parts, _get_table_key).values()
    tables = [_create_table(runs, metric) for group in groups for runs in group_by_cohort(group)]
    for table in tables:
        if level not in (None, table.scored_unit):
            table.notes.append(
                f"Bags are scored: level={level} needs subjects with one target each."
            )
    ordered = []
    for group in group_by(tables, lambda table: table.data_name).values():
        _label_tables(group)
        ordered += sorted(group, key=lambda table: table.perturbation_label)
    _assign_entry_keys(ordered)
    entries_by_key = group_by((e for table in ordered for e in table.entries), lambda e: e.key)
    for key, color in zip(sorted(entries_by_key), cycle(COLORS)):
        for entry in entries_by_key[key]:
            entry.color = color
    if entries is not None:
        ordered = _select_entries(ordered, entries)
    sources = dict.fromkeys(score.citation for t in ordered for score in t.published_scores)
    for table in ordered:
        table.citations = {citation: number for number, citation in enumerate(sources, 1)}
    return ordered


def _rescore_at_level(run: Run, level: str | None) -> Run:
    if level not in (None, run.level):
        with suppress(MilbenchError):  # the bags of a subject have different targets
            return run.rescore(run.requested_metric, level)
    return run


def _get_table_key(run: Run) -> Hashable:
    """Return what the runs of a table share, apart from their cohort."""
    result = run.result
    folds: Hashable = None
    if result["protocol"] in FIXED_PROTOCOLS:
        folds = result["folds_fingerprint"]
        if get_perturbations(result):  # the fingerprint covers the seeded training bags
            folds = tuple(run.predictions["bag"]), tuple(run.predictions["fold"])
    protocol = to_json(get_configuration(result, "protocol"))
    return run.task.name, get_scored_unit(run), result.get("test_set"), protocol, folds


def _get_entry_configuration(result: dict[str, Any]) -> Parameters:
    identity = {"data": result["data_fingerprint"], "imported": bool(result.get("imported"))}
    return get_configuration(result) | get_settings(result) | identity


def _group_by_entry(runs: list[Run]) -> list[list[Run]]:
    """Group the runs with equal configurations and names. Seeds and code may differ."""

    def get_estimator_key(run: Run) -> str:
        # From Python, one estimator may be recorded as "NSK", "NSK-1" or "NSK-2".
        method = re.sub(r"-\d+$", "", run.result["method"]).lower()
        changes = {"method": method, "code": run.result["code_fingerprint"]}
        return to_json(_get_entry_configuration(run.result) | changes)

    aliases = {}
    for key, group in group_by(runs, get_estimator_key).items():
        names = [run.result["name"] for run in group if run.result.get("name")]
        aliases[key] = group[-1].result["method"], names[-1] if names else None
    renamed = []
    for run in runs:
        method, name = aliases[get_estimator_key(run)]
        changes = {"method": method, "name": run.result.get("name") or name}
        is_unchanged = all(run.result.get(key) == value for key, value in changes.items())
        renamed.append(run if is_unchanged else replace(run, result=run.result | changes))
    groups = group_by(
        renamed, lambda run: to_json([_get_entry_configuration(run.result), run.result.get("name")])
    )
    return list(groups.values())


def _select_entries(tables: list[ResultTable], names: Sequence[str]) -> list[ResultTable]:
    """Keep the entries that match `names`, and the tables that have any."""
    entries = [entry for table in tables for entry in table.entries]
    labels = sorted({entry.label for entry in entries})
    selected = set()
    for name in names or [""]:
        matches = [entry for entry in entries if entry.label == name]
        matches = matches or [entry for entry in entries if name in entry.aliases]
        if not matches:
            raise MilbenchError(f"entries={name} is in no run. {format_suggestion(name, labels)}")
        selected.update(matches)
    for table in tables:
        kept = [entry for entry in table.entries if entry in selected]
        if len(kept) < len(table.entries):
            table.notes.append(
                f"Selected: {len(kept)} of {len(table.entries)} entries. The tests do not allow "
                "for a selection by score."
            )
        table.entries = kept
    return [table for table in tables if table.entries]


def _create_table(runs: list[Run], requested_metric: str | None) -> ResultTable:
    metric_name, notes = _select_metric(runs, requested_metric)
    entries = []
    outdated = set()
    for group in _group_by_entry(runs):
        published = next(filter(None, (find_published_score(run.result) for run in group)), None)
        latest_indices = {run.result["seed"]: index for index, run in enumerate(group)}
        latest = [group[index] for index in sorted(latest_indices.values())]
        for code, members in group_by(latest, lambda run: run.result["code_fingerprint"]).items():
            entries.append(Entry(members, metric_name, published))
            if code != latest[-1].result["code_fingerprint"]:
                outdated.add(entries[-1])
    label_entries(entries, outdated)
    sign = runs[-1].task.metrics[metric_name].sign
    entries.sort(key=lambda entry: (-sign * float(f"{entry.score:.12g}"), entry.label))
    if n_repeated := len(runs) - sum(len(entry.runs) for entry in entries):
        notes.append(f"Repeated runs count once: {n_repeated} replaced by a later run.")
    if len({entry.seeds for entry in entries}) > 1:
        notes.append("The entries did not all run the same seeds; each score is over its own.")
    return ResultTable(entries, metric_name, notes)


def _select_metric(runs: list[Run], requested: str | None) -> tuple[str, list[str]]:
    """Return the name of a table's metric, with a note if another one was requested."""
    metrics = runs[-1].task.metrics
    if requested is not None and requested not in metrics:
        name, notes = _select_metric(runs, None)
        note = f"metric={requested} does not apply to this task; the score is the "
        return name, [f"{note}{metrics[name].title}.", *notes]
    defined = [name for name in metrics if all(run.result[name] is not None for run in runs)]
    default = runs[-1].default_metric
    names = {requested} if requested else {run.requested_metric for run in runs} - {default}
    candidates = [default, *defined]
    fallback = next((name for name in candidates if name in defined), runs[-1].result["metric"])
    titles = " and ".join(sorted(metrics[str(name)].title for name in names or {default}))
    advice = f"ranked by {metrics[fallback].title}. `report metric=` selects the metric."
    if len(names) > 1:
        return fallback, [f"These runs requested {titles}, so they are {advice}"]
    name = str(names.pop()) if names else default
    if name in defined:
        return name, []
    methods = dict.fromkeys(run.result["method"] for run in runs if run.result[name] is None)
    is_for_all = all(run.result[name] is None for run in runs)
    scope = "these predictions" if is_for_all else ", ".join(methods)
    return fallback, [f"The {titles} is undefined for {scope}, so entries are {advice}"]


def _label_tables(tables: list[ResultTable]) -> None:
    """Extend the `suffix` of each table until the titles are unique."""
    for group in group_by(tables, lambda table: table.target).values():
        if len({table.result["data_fingerprint"] for table in group}) > 1:
            varying = find_differences([table.find_shared_parameters("dataset") for table in group])
            for table, parameters in zip(group, varying, strict=True):
                specified = {key: value for key, value in parameters.items() if value is not None}
                table.suffix = format_overrides(specified, "dataset.")
    discriminators: list[Callable[[ResultTable], Parameters]] = [
        lambda table: {"task": table.task.name},
        lambda table: get_configuration(table.result, "protocol"),
        lambda table: {"data": table.result["data_fingerprint"][:6]},
        lambda table: {"splits": table.result["params"].get("dataset.splits")},
        lambda table: {"folds": table.result["folds_fingerprint"][:6]},
    ]
    for discriminator in discriminators:
        for group in group_by(tables, lambda table: table.title).values():
            varying = find_differences(list(map(discriminator, group)))
            for table, parameters in zip(group, varying, strict=True):
                table.suffix = f"{table.suffix} {format_overrides(parameters, 'dataset.')}".strip()


def _assign_entry_keys(tables: list[ResultTable]) -> None:
    """Give a method's name as `key` to the variant that matches its entries in other tables."""
    get_name = attrgetter("base_name")
    groups = [group for t in tables for group in group_by(t.entries, get_name).values()]
    unique_entries = group_by((group[0] for group in groups if len(group) == 1), get_name)
    for variants in groups:
        for entry in variants:
            entry.key = entry.label
        name = variants[0].base_name
        others = [_get_entry_configuration(entry.result) for entry in unique_entries.get(name, [])]
        varying = find_differences([_get_entry_configuration(entry.result) for entry in variants])
        matches = Counter(
            entry
            for entry, parameters in zip(variants, varying, strict=True)
            for other in others
            if parameters.items() <= other.items()
        )
        if matches:  # in a tie, the shorter label is the one without "older code"
            best = max(matches, key=lambda entry: (matches[entry], -len(entry.label)))
            best.key = best.label if best.is_imported else name
