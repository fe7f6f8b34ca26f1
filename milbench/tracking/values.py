"""Conversion of a run's result to MLflow's metrics, tags and params."""

import json
import re
from typing import Any

import numpy as np

from milbench.utils.fingerprint import compute_digest

#: Values by metric key and step.
type MetricValues = dict[tuple[str, int], float]

_INVALID_CHARACTER = re.compile(r"[^\w. -]")
_MAX_NAME_LENGTH = 230  # of 250; a curve's key gains its fold
_FOLD_METRICS = ("accuracy", "time_fit_s")  # besides the run's own metric
# Logging takes 0.1 ms per point, and result.json has all of them.
_MAX_CURVE_POINTS = 2000
_MIN_CURVE_STEPS = 5


def collect_metrics(result: dict[str, Any], params: dict[str, Any]) -> MetricValues:
    """Return the numbers of a result. `score` is first, because Compare plots the first metric.

    Parameters
    ----------
    result : dict
    params : dict
        The run's params, whose keys are left out.
    """
    overall = {"score": result["score"]}
    overall |= {k: v for k, v in result.items() if k not in params and k != "format_version"}
    overall |= {f"recall.{k}": row["recall"] for k, row in result.get("per_class", {}).items()}
    overall |= {f"summary.{name}": value for name, value in result["summary"].items()}
    values = {(sanitize_key(name), 0): value for name, value in overall.items()}
    for step, fold in enumerate(result["folds"]):
        for name in (result["metric"], *_FOLD_METRICS):
            values[f"fold_{name}", step] = fold.get(name)
    values |= _sample_curves(result["folds"])
    return {key: value for key, value in values.items() if type(value) in (int, float)}


def collect_tags(result: dict[str, Any]) -> dict[str, str]:
    """Return the tags that hold a result's metric, task, level and notes.

    Parameters
    ----------
    result : dict
    """
    tags: dict[str, str] = {
        key: result[key] for key in ("metric", "task", "level") if key in result
    }
    # Indentation makes Markdown show the notes as plain text.
    if notes := "".join(f"    {note}\n" for note in "\n".join(result["notes"]).splitlines()):
        tags["mlflow.note.content"] = notes[:5000]
    return tags


def sanitize_key(name: str) -> str:
    """Escape the characters for which MLflow would reject the whole batch, and shorten the key.

    Parameters
    ----------
    name : str
    """
    return shorten_name(_INVALID_CHARACTER.sub(lambda match: f"_{ord(match[0]):02x}", name))


def shorten_name(name: str) -> str:
    """Cut a name that is too long for MLflow, and end it with a digest to keep it distinct.

    Parameters
    ----------
    name : str
    """
    if len(name) <= _MAX_NAME_LENGTH:
        return name
    return f"{name[: _MAX_NAME_LENGTH - 9]}-{compute_digest(name)[:8]}"


def format_param(value: Any) -> str:
    """Return `value` as text within MLflow's length limit.

    Parameters
    ----------
    value : object
    """
    return (value if isinstance(value, str) else json.dumps(value))[:6000]


def _sample_curves(folds: list[dict[str, Any]]) -> MetricValues:
    """Sample each fold's curves at evenly spaced steps. MLflow groups keys by the slash."""
    curves = {
        f"{sanitize_key(name).strip('.')}/fold_{index}": curve
        for index, fold in enumerate(folds)
        for name, curve in fold.get("curves", {}).items()
    }
    values = {}
    for name, curve in curves.items():
        n_steps = min(len(curve), max(_MAX_CURVE_POINTS // len(curves), _MIN_CURVE_STEPS))
        for step in np.linspace(0, len(curve) - 1, n_steps).round().astype(int).tolist():
            values[name, step] = curve[step]
    return values
