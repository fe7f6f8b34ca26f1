"""The runs that are missing from a comparison."""

from collections.abc import Sequence

from milbench.persistence.data_name import format_data_name
from milbench.persistence.failed_run import FailedRun
from milbench.persistence.run import Run
from milbench.report.result_table import ResultTable
from milbench.report.table import Table, join_names

TITLE = "Runs without a result"


def find_unscored_runs(runs: list[Run]) -> list[FailedRun]:
    """Return a failure for each test set on which no metric is defined.

    Parameters
    ----------
    runs : list of Run
    """
    failures = []
    for run in (part for each in runs for part in each.split_by_test_set()):
        result = run.result
        if result["score"] is None:
            parts = [format_data_name(result, result["params"]), result.get("test_set")]
            parts += [result["row"] or result["method"], f"seed{result['seed']}"]
            cause = f"The {run.metric.title} is undefined, as its folds have too few pairs to rank."
            failures.append(FailedRun("-".join(filter(None, parts)), "unscored", cause, result))
    return failures


def create_failure_table(failures: Sequence[FailedRun]) -> Table | None:
    """Tabulate the status and cause of each failure, or return None if there is none.

    Parameters
    ----------
    failures : sequence of FailedRun
    """
    rows = [[failure.name, failure.status, failure.cause] for failure in failures]
    return Table.from_rows(TITLE, ["run", "status", "cause"], rows) if rows else None


def format_failures(failures: Sequence[FailedRun]) -> str:
    """Return a title, and a line for each failure.

    Parameters
    ----------
    failures : sequence of FailedRun
    """
    lines = [f"  {failure.name} ({failure.status}): {failure.cause}" for failure in failures]
    return "\n".join([f"{TITLE}:", *lines])


def add_failure_notes(tables: list[ResultTable], failures: Sequence[FailedRun]) -> None:
    """Name each failure in the notes of the tables with its data and protocol.

    Parameters
    ----------
    tables : list of ResultTable
    failures : sequence of FailedRun
    """
    keys = ("data_fingerprint", "protocol")
    for table in tables:
        names = [
            f"{failure.name} ({failure.status})"
            for failure in failures
            if all(failure.params.get(key) == table.result[key] for key in keys)
        ]
        if names:
            table.notes.append(f"{TITLE}: {join_names(names)}.")
