"""Looking up the published score that is comparable with a run."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
import yaml

from milbench.persistence.run import Run, is_partial
from milbench.report.parameters import get_perturbations
from milbench.utils.fingerprint import compute_digest


@dataclass(frozen=True)
class PublishedScore:
    """A score from the literature, with its metric."""

    value: float
    text: str
    metric_name: str
    protocol: str
    source: str

    @property
    def citation(self) -> str:
        """The text of its footnote."""
        return f"{self.protocol}; {self.source}"


@cache
def load_published_scores() -> dict[str, Any]:
    """Return the content of published.yaml."""
    return yaml.safe_load(files("milbench").joinpath("published.yaml").read_bytes())


def find_published_score(result: dict[str, Any]) -> PublishedScore | None:
    """Return the published accuracy for a run's data, method and protocol, or None.

    Parameters
    ----------
    result : dict
    """
    published = load_published_scores()
    if is_partial(result) or result["synthetic"] or get_perturbations(result):
        return None
    if result.get("imported") or result["params"].get("dataset.covariates"):
        return None
    if result["experiment"] in published["excluded_experiments"] or "accuracy" not in result:
        return None
    actual = result | result["params"]
    for source in published["sources"]:
        for row in source["rows"]:
            percent = row["scores"].get(result["dataset"])
            required = {"dataset.max_instances": None} | source["requires"] | row["requires"]
            # A run that predates a parameter used the required value.
            if percent is not None and all(actual.get(k, v) == v for k, v in required.items()):
                value = round(percent / 100, 6)
                origin = source["protocol"], source["source"]
                return PublishedScore(value, str(float(percent)), "accuracy", *origin)
    return None


def find_published_models(run: Run) -> dict[str, PublishedScore]:
    """Return by model name the scores that were published for exactly a run's test folds.

    Parameters
    ----------
    run : Run
    """
    if get_perturbations(run.result):
        return {}
    for study in load_published_scores()["studies"]:
        scope = study["n_folds"], study["level"]
        if scope == (run.result["n_folds"], run.level):
            scores = study["scores"].get(compute_test_folds_digest(run), {})
            if scores:
                origin = study["metric"], study["protocol"], study["source"]
                return {k: PublishedScore(v, f"{v:.3f}", *origin) for k, v in scores.items()}
    return {}


def compute_test_folds_digest(run: Run) -> str:
    """Return a digest of each fold's tested subjects and targets, whatever their order.

    Parameters
    ----------
    run : Run
    """
    folds = []
    for _, rows in run.predictions.groupby(["repeat", "fold"]):
        targets = np.round(run.task.parse_predictions(rows)[0].astype(float), 4).tolist()
        folds.append(sorted(zip(rows["subject"], targets, strict=True)))
    return compute_digest(sorted(folds))[:12]
