"""Exporting the folds of a run, and importing predictions that were made on them elsewhere."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from milbench.bags import Bags, as_bags
from milbench.config.run_config import Config, Plugin
from milbench.data.dataset import TEST, TRAIN, VALIDATION
from milbench.data.folds import Fold
from milbench.data.validated import ValidatedData
from milbench.errors import MilbenchError
from milbench.evaluation.cross_validation import FoldResult
from milbench.features.extraction import ExtractionStats
from milbench.persistence.run import Run
from milbench.runs import identity, inputs
from milbench.runs.prediction_file import read_prediction_file
from milbench.runs.result import build_run
from milbench.runs.runner import CompletedRun, open_run_directory, write_run
from milbench.utils.fingerprint import compute_digest
from milbench.utils.measure import Cost

#: The method and the code fingerprint of an imported run, so that its seeds are pooled by name.
IMPORTED = "imported"
_COST_PREFIXES = ("time_", "cpu_", "gpu_")


class ExternalModel:
    """The method of an imported run. Its parameters are unknown."""


def create_fold_table(config: Config) -> pd.DataFrame:
    """Return the folds that a run of `config` has, without extracting features or training.

    Parameters
    ----------
    config : Config

    Returns
    -------
    DataFrame
        The columns bag, subject, repeat, fold and part. With several test sets, the part of a
        test bag is the name of its set.
    """
    _, data, folds, _ = _load_folds(config)
    subjects = np.full(len(data.ids), "") if data.subjects is None else data.subjects.astype(str)
    tables = []
    for fold in folds:
        indices = np.concatenate([fold.train, fold.validation, fold.test])
        parts = [TRAIN] * len(fold.train) + [VALIDATION] * len(fold.validation)
        parts += [TEST] * len(fold.test) if fold.test_sets is None else fold.test_sets.tolist()
        table = pd.DataFrame({"bag": data.ids[indices], "subject": subjects[indices]})
        tables.append(table.assign(repeat=fold.repeat, fold=fold.index, part=parts))
    return pd.concat(tables, ignore_index=True)


def import_run(config: Config, path: Path) -> CompletedRun:
    """Check a file of predictions against the folds of `config`, and store it as a run.

    Parameters
    ----------
    config : Config
        Its method and feature are ignored.
    path : Path
        A table with bag, repeat, fold and the task's prediction columns.

    Returns
    -------
    CompletedRun
    """
    if config.settings.calibrate or config.settings.sensitivity:
        raise MilbenchError(
            "calibrate and sensitivity are learned in training, so import takes neither. "
            "Apply them to the scores and the column `predicted` in the file."
        )
    options = config.options | {"feature": None, "method": Plugin(IMPORTED, ExternalModel())}
    config, data, folds, notes = _load_folds(replace(config, options=options, row=None))
    predicted, scores = read_prediction_file(path, data, folds)
    offsets = np.cumsum([len(fold.test) for fold in folds])[:-1]
    parts = zip(folds, np.split(predicted, offsets), np.split(scores, offsets), strict=True)
    fold_results = [_create_fold_result(data, *part) for part in parts]
    # Clips are not extracted, so their bags are empty.
    bags = data.items if isinstance(data.items, Bags) else as_bags(np.empty((len(data.y), 0, 1)))
    run = build_run(
        config,
        data,
        bags,
        ExtractionStats(),
        folds,
        fold_results,
        notes=[*notes, f"The predictions were imported from {path.name}."],
        code_fingerprint=IMPORTED,
        imported=True,
    )
    _clear_measurements(run)
    start_record = identity.create_start_record(config, data)
    start_record["params"]["imported"] = True
    content = [run.result["metric"], run.level]
    content += [table.to_csv() for table in (run.predictions, run.metadata) if table is not None]
    key = compute_digest(start_record["params"], config.experiment, content)[:12]
    with open_run_directory(config, key, start_record) as (directory, finished_run):
        if finished_run is None:
            write_run(run, directory)
    return CompletedRun(run, directory)


def _load_folds(config: Config) -> tuple[Config, ValidatedData, list[Fold], list[str]]:
    """Return the config with its protocol, the data, the folds, and the notes on both."""
    data = inputs.load_data(config)
    inputs.resolve_task(config, data)  # validates the metric
    config = inputs.resolve_protocol(config, data)
    folds, fold_notes = inputs.create_run_folds(config, data)
    if any(fold.noisy_y is not None for fold in folds):
        raise MilbenchError("Exported folds have no labels, so protocol.label_noise must be 0.")
    if data.clips and config.settings.skip_unreadable:
        raise MilbenchError(
            "With skip_unreadable=true the folds depend on feature extraction. Remove the "
            "unreadable clips from the dataset instead."
        )
    notes = [*data.notes, *fold_notes]
    inputs.log_notes(notes)
    return config, data, folds, notes


def _create_fold_result(
    data: ValidatedData, fold: Fold, predicted: np.ndarray, scores: np.ndarray
) -> FoldResult:
    unknown_scores = np.full((len(fold.train), data.task.n_outputs), np.nan)
    reference = data.task.compute_reference(data.y[fold.train], None, lambda: unknown_scores)
    if pd.isna(reference):  # it depends on the model's scores of the training bags
        reference = None
    return FoldResult(predicted, scores, None, Cost(), Cost(), {}, {}, reference=reference)


def _clear_measurements(run: Run) -> None:
    """Set the costs and sizes that only the model's own program knows to None."""
    for record in (run.result, *run.result["folds"]):
        record.update({key: None for key in record if key.startswith(_COST_PREFIXES)})
    unknown = ["time_folds_s", "time_total_s", "peak_memory_mb", "n_instances", "n_features"]
    run.result.update(dict.fromkeys(unknown))
