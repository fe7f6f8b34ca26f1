"""Finding the numeric parameters that were swept."""

from collections.abc import Hashable
from dataclasses import dataclass

from milbench.report.parameters import (
    Parameters,
    find_differences,
    format_overrides,
    get_configuration,
    get_settings,
    group_by,
    to_json,
)
from milbench.report.result_table import Entry, ResultTable

DATA_GROUPS = ("dataset", "protocol")


@dataclass(frozen=True)
class Point:
    """An entry at one value of the swept parameter, with its other parameters."""

    value: float
    results: ResultTable
    entry: Entry
    other_parameters: Parameters


@dataclass(frozen=True)
class Sweep:
    """Curves by label. Along a curve, only `parameter` changes."""

    parameter: str
    title: str
    curves: dict[str, list[Point]]

    def select_metric(self) -> str:
        """Return the metric that all points report, or else the default for all their data."""
        tables = [point.results for curve in self.curves.values() for point in curve]
        if len({table.metric_name for table in tables}) == 1:
            return tables[0].metric_name
        return tables[0].task.get_default_metric(*(table.run.encoded.y for table in tables))


def find_sweeps(tables: list[ResultTable]) -> list[Sweep]:
    """Find the entries that differ in exactly one numeric parameter.

    Parameters
    ----------
    tables : list of ResultTable
    """
    points: dict[tuple[str, Hashable], list[Point]] = {}
    for table in tables:
        for entry in (entry for entry in table.entries if not entry.is_imported):
            parameters = get_configuration(entry.result) | get_settings(entry.result)
            parameters["features"] = entry.features if entry.result["feature"] == "none" else ""
            parameters["code"] = entry.result["code_fingerprint"][:6]
            for name, value in parameters.items():
                if type(value) in (int, float):
                    others = {k: v for k, v in parameters.items() if k != name}
                    point = Point(value, table, entry, others)
                    points.setdefault((name, _get_plot_key(name, point)), []).append(point)
    sweeps = []
    for (name, _), group in points.items():
        curves = [
            sorted(curve, key=lambda point: point.value)
            for curve in group_by(group, lambda point: to_json(point.other_parameters)).values()
            if len({point.value for point in curve}) == len(curve) > 1
        ]
        if curves:
            sweeps.append(Sweep(name, _format_title(name, curves), _label_curves(curves)))
    return sorted(sweeps, key=lambda sweep: sweep.parameter)


def _get_plot_key(parameter: str, point: Point) -> Hashable:
    """Only a dataset or protocol parameter gives a curve across result tables."""
    results = point.results
    if not parameter.startswith(DATA_GROUPS):
        return results
    data = {k: v for k, v in point.other_parameters.items() if k.startswith(DATA_GROUPS)}
    return to_json(
        [
            data,
            results.task.name,
            results.level_label,
            results.source_keys,
            results.result.get("test_set"),
        ]
    )


def _format_title(parameter: str, curves: list[list[Point]]) -> str:
    """Join the parts of the title that the tables of all points share."""
    tables = [point.results for curve in curves for point in curve]
    prefix = f"{parameter.removeprefix('dataset.')}="
    words = [word for word in tables[0].dataset_label.split(" ") if not word.startswith(prefix)]
    name = ": ".join(filter(None, [" ".join(words), tables[0].target]))
    protocols = [[table.folds_label, *table.perturbation_label.split()] for table in tables]
    shared = [part for part in protocols[0] if all(part in parts for parts in protocols)]
    return ", ".join(filter(None, [name, *shared, tables[0].level_label]))


def _label_curves(curves: list[list[Point]]) -> dict[str, list[Point]]:
    labeled = {}
    for method, group in group_by(curves, lambda curve: curve[0].entry.result["method"]).items():
        parameters = [curve[0].other_parameters for curve in group]
        varying = find_differences([each | {"code": None} for each in parameters])
        if len(set(map(to_json, varying))) < len(group):
            varying = find_differences(parameters)
        for curve, overrides in zip(group, varying, strict=True):
            rows = {point.entry.result["row"] for point in curve}
            label = rows.pop() if len(rows) == 1 else None
            if not label or label in labeled:
                label = f"{method} {format_overrides(overrides)}".strip()
            labeled[label] = curve
    return dict(sorted(labeled.items()))
