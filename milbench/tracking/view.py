"""The saved view that `ui` links to. MLflow's default table of runs shows no metric."""

import json
import logging
from collections import defaultdict
from typing import Any

from milbench.tracking.passwords import summarize_error
from milbench.tracking.store import Store

log = logging.getLogger(__name__)

_VIEW_KEY = "milbench"
_MAX_LINKS = 8
#: The width of each column. All but the last fit in 1280 pixels even beside MLflow's assistant,
#: which opens on a first visit. MLflow always shows the first two; the second has the status.
_COLUMN_WIDTHS = {
    "attributes.`Run Name`": 230,
    "runDateAndNestInfo": 40,
    "tags.`data`": 90,
    "params.`method`": 100,
    "metrics.`score`": 75,
    "metrics.`cpu_fit_s`": 90,
    "tags.`metric`": 150,
}


def create_view_links(store: Store) -> dict[str, str]:
    """Save a view in each recent experiment, and return its URL path by name, latest first.

    Parameters
    ----------
    store : Store
    """
    runs = store.search_runs("tags.`mlflow.source.name` = 'milbench'")
    recent = list(dict.fromkeys(run.info.experiment_id for run in reversed(runs)))[:_MAX_LINKS]
    experiments = [store.client.get_experiment(id) for id in recent]
    # Without this MLflow opens on traces.
    query = "workflowType=machine_learning"
    try:
        for experiment in experiments:
            its_runs = [run for run in runs if run.info.experiment_id == experiment.experiment_id]
            _save_view(store, experiment, _find_swept_params(its_runs))
        query += f"&viewStateShareKey={_VIEW_KEY}"
        _backfill_scores(store, runs)
    except Exception as error:  # a server may be read-only
        log.warning("Could not set up MLflow's table of runs: %s", summarize_error(error))
    return {e.name: f"/#/experiments/{e.experiment_id}/runs?{query}" for e in experiments}


def _backfill_scores(store: Store, runs: list[Any]) -> None:
    """Add the metric `score` to runs of format 1, which have only an accuracy."""
    for run in runs:
        if "accuracy" in run.data.metrics and "score" not in run.data.metrics:
            store.client.set_tag(run.info.run_id, "metric", "accuracy")
            store.client.log_metric(run.info.run_id, "score", run.data.metrics["accuracy"])


def _save_view(store: Store, experiment: Any, swept: list[str]) -> None:
    columns = _COLUMN_WIDTHS | {f"params.`{name}`": 150 for name in swept}
    view = {
        "selectedColumns": list(columns)[2:],
        "columnOrder": list(columns),
        "columnWidths": columns,
        "orderByKey": "attributes.start_time",
        "orderByAsc": False,
    }
    tag = f"mlflow.sharedViewState.{_VIEW_KEY}"
    value = json.dumps(view)
    if experiment.tags.get(tag) != value:
        store.client.set_experiment_tag(experiment.experiment_id, tag, value)


def _find_swept_params(runs: list[Any]) -> list[str]:
    """Return the first four parameters that vary for one method on one dataset."""
    values = defaultdict(set)
    for run in runs:
        params = run.data.params
        for name, value in params.items():
            values[name, params.get("method"), params.get("dataset")].add(value)
    varied = {name for (name, _, _), seen in values.items() if len(seen) > 1 and "." in name}
    varied |= {name for name, _, _ in values if name in ("calibrate", "sensitivity")}
    return sorted(varied - {"method.grid"})[:4]
