"""Synthetic runs with a given accuracy, scored by `Run.rescore`."""

import numpy as np
import pandas as pd

from milbench.persistence.run import FORMAT_VERSION, Run

FOLD_TIMES = {"time_fit_s": 1, "cpu_fit_s": 1}


def made_up_run(
    method="dlmil",
    accuracy=0.8,
    seed=0,
    dataset="toy",
    protocol="loso",
    params=None,
    classes=("a", "b"),
    subjects=9,
    n_bags=90,
    n_repeats=1,
    correct=None,
    true=None,
    metric=None,
    test_sets=None,
    **fields,
):
    """Create a run. `correct`, `true` and `test_sets` are per bag; `fields` update `result`."""
    rng = np.random.default_rng([seed, *method.encode(), *dataset.encode()])
    bags = np.arange(n_bags)
    params = dict(params or {})
    names = np.array([f"s{i}" for i in range(subjects)] if isinstance(subjects, int) else subjects)
    subject_indices = bags * max(len(names), 1) // n_bags
    if protocol == "kfold":
        params |= {"protocol.n_folds": 10, "protocol.n_repeats": n_repeats}
        folds = [np.random.default_rng([seed, r]).permutation(bags) % 10 for r in range(n_repeats)]
    else:
        folds = [subject_indices if protocol == "loso" else 0 * bags]
    if correct is None:
        correct = rng.permutation(bags) < round(accuracy * n_bags)
    true = bags % len(classes) if true is None else np.asarray(true)
    predicted = np.where(correct, true, (true + 1) % len(classes))
    columns = {
        "bag": bags.astype(str),
        "subject": names[subject_indices] if len(names) else [""] * n_bags,
        "true": np.array(classes)[true],
        "predicted": np.array(classes)[predicted],
    }
    if test_sets is not None:
        columns["test_set"] = np.asarray(test_sets)
    scores = np.eye(len(classes))[predicted] + np.random.default_rng(seed).random(
        (n_bags, len(classes))
    )
    columns |= dict(zip((f"score_{name}" for name in classes), scores.T, strict=True))
    predictions = pd.DataFrame(
        {name: np.tile(values, len(folds)) for name, values in columns.items()}
        | {"repeat": np.repeat(range(len(folds)), n_bags), "fold": np.concatenate(folds)}
    ).sort_values(["repeat", "fold"], ignore_index=True)
    is_correct = predictions["true"] == predictions["predicted"]
    counts = is_correct.groupby([predictions["repeat"], predictions["fold"]]).agg(["size", "mean"])
    fold_records = [
        {"repeat": r, "fold": f, "n_test": n, "n_train": n_bags - n, "accuracy": a} | FOLD_TIMES
        for (r, f), n, a in counts.itertuples()
    ]
    if len(fold_records) == 1:  # a single split trains on as many bags as it tests
        fold_records[0]["n_train"] = n_bags
        n_bags *= 2
    result = {
        "format_version": FORMAT_VERSION,
        "dataset": dataset,
        "feature": "none",
        "method": method,
        "protocol": protocol,
        "seed": seed,
        "row": None,
        "experiment": None,
        "synthetic": False,
        "n_bags": n_bags,
        "n_bags_expected": n_bags,
        "n_instances": 20 * n_bags,
        "n_features": 16,
        "n_folds": len(fold_records),
        "classes": list(classes),
        "data_fingerprint": f"{dataset}{n_bags}",
        "folds_fingerprint": f"{protocol}{seed if protocol == 'kfold' else ''}",
        "code_fingerprint": "c0dec0de",
        "params": params,
        "notes": [],
        "versions": {"milbench": "0.1.0"},
        "instance_auc": None,
        "time_features_s": 0.0,
        "time_fit_s": float(10 ** rng.uniform(-1, 2)),
        "time_predict_s": 0.05,
        "summary": {},
        "folds": fold_records,
    }
    for stage in ("features", "fit", "predict"):
        result[f"cpu_{stage}_s"] = (result | fields)[f"time_{stage}_s"]
    if test_sets is not None:
        result["test_sets"] = {str(name): {} for name in test_sets}
    return Run(Run(result, predictions).rescore(metric).result | fields, predictions)
