"""Verdicts for the datasets that test whether a method respects the MIL assumption.

Their YAML has the messages `passed` and `failed` under `settings: verdict:`. A method fails if it
ranks the main test set in reverse, although it has learned the control test sets, which are
distributed like its training bags. It partly fails if it only ranks the main one significantly
worse. Each comparison is between the 95% intervals of the AUCs.
"""

import pandas as pd

from milbench.config import catalog
from milbench.persistence.run import Run


def get_assumption_verdict(run: Run) -> str | None:
    """Return the verdict on a run's method, or None if its dataset defines none.

    Parameters
    ----------
    run : Run
    """
    option = catalog.list_options("dataset").get(run.result["dataset"])
    if option is None or not option.is_usable or run.result.get("auc") is None:
        return None
    messages = option.config.get("settings", {}).get("verdict")
    if not messages:
        return None
    (low, high), *controls = (part.estimate("auc").interval for part in run.split_by_test_set())
    if any(control_low <= 0.5 for control_low, _ in controls):
        return "no verdict: it did not learn the task"
    if high < 0.5:
        return messages["failed"]
    if any(high < control_low for control_low, _ in controls):
        return f"partly {messages['failed']}"
    return messages["passed"] if low > 0.5 else "no verdict: it is at chance in the test"


def build_assumption_table(runs: list[Run]) -> pd.DataFrame:
    """Return a row for each run that has a verdict, with the AUC on each test set.

    Parameters
    ----------
    runs : list of Run
    """
    rows = []
    for run in runs:
        if verdict := get_assumption_verdict(run):
            row = {key: run.result[key] for key in ("dataset", "method", "seed")}
            for part in run.split_by_test_set():
                row[f"AUC {part.result.get('test_set', 'test')}"] = round(part.result["auc"], 3)
            rows.append(row | {"verdict": verdict})
    return pd.DataFrame(rows)
