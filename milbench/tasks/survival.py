"""Survival analysis: a right-censored time per bag."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, override

import numpy as np
import pandas as pd

from milbench.metrics.survival import SURVIVAL_METRICS, compute_c_index
from milbench.tasks.base import ScoreProvider, Task
from milbench.tasks.labels import convert_numeric_labels, require_trainable, require_valid_rows

if TYPE_CHECKING:
    from milbench.numerics.gram import KernelHead

MIN_VALIDATION_EVENTS = 3
MIN_BATCH_SIZE = 16
EVENTS_PER_BATCH = 8


@dataclass(frozen=True)
class SurvivalAnalysis(Task):
    """Rank bags by risk. `y` has the columns time and event (1; 0 is censored).

    The score is a penalized log hazard ratio: a higher risk predicts an earlier event. Heads and
    networks maximize Cox's partial likelihood, with Breslow's handling of tied times.
    """

    name = "survival"
    metrics = SURVIVAL_METRICS
    default_metric = "c_index"
    default_level = "subject"
    default_Cs = (10.0, 3.0, 30.0, 1.0, 100.0)
    baseline_name = "a constant risk"
    concordance_name = "c_index"
    estimator_type = None  # a regressor would predict times, which rank in the reverse order

    @override
    def fit(self, labels: np.ndarray) -> Self:
        y = convert_numeric_labels(labels, self.name, 2)
        time, event = y.T
        require_valid_rows(np.isfinite(time) & (time >= 0), time, "The time must be 0 or more")
        require_valid_rows(np.isin(event, (0, 1)), event, "The event must be 0 or 1")
        require_trainable(self, y)
        return self

    @property
    @override
    def output_names(self) -> list[str]:
        return ["risk"]

    @override
    def get_strata(self, y: np.ndarray) -> np.ndarray:
        """Separate the censored bags, the earlier half of the events and the later half."""
        time, event = y.T
        is_late = time > np.median(time[event == 1]) if event.any() else False
        return np.unique(event * (1 + is_late), return_inverse=True)[1]

    @override
    def find_training_problem(self, y: np.ndarray) -> str | None:
        time, event = y.T
        if not event.any():
            return "bags without an event"
        first_time = time[event == 1].min()
        is_comparable = (time > first_time) | ((time == first_time) & (event == 0))
        return None if is_comparable.any() else "bags of which none outlives an event"

    @override
    def compute_sample_weights(self, y: np.ndarray) -> np.ndarray:
        """Weight the events equally. A censored bag counts only in their risk sets."""
        return y[:, 1] / max(y[:, 1].sum(), 1)

    @override
    def get_min_batch_size(self, y: np.ndarray) -> int:
        n_bags = int(np.ceil(EVENTS_PER_BATCH * len(y) / max(y[:, 1].sum(), 1)))
        return min(max(n_bags, MIN_BATCH_SIZE), len(y))

    @override
    def compute_loss(self, outputs: Any, y: Any) -> Any:
        """Return each event's negative log partial likelihood among these bags; 0 if censored."""
        risk = outputs[:, 0]
        is_at_risk = y[None, :, 0] >= y[:, None, 0]
        log_totals = risk.expand(len(risk), -1).masked_fill(~is_at_risk, -np.inf).logsumexp(dim=1)
        return (log_totals - risk) * y[:, 1].to(risk.dtype)

    @override
    def can_validate(self, y: np.ndarray) -> bool:
        return y[:, 1].sum() >= MIN_VALIDATION_EVENTS and super().can_validate(y)

    @override
    def create_head(self, C: float) -> KernelHead:
        from milbench.numerics.cox import GramCox  # Numba is slow to import

        return GramCox(C)

    @override
    def compute_concordance(self, y: np.ndarray, scores: np.ndarray) -> float:
        c_index = compute_c_index(y[:, 0], y[:, 1], scores.ravel())
        return 0.5 if c_index is None else c_index

    @override
    def compute_concordance_error(self, y: np.ndarray) -> float:
        time, event = y.T
        order_keys = 2 * np.unique(time, return_inverse=True)[1] + (event == 0)
        n_later = event * (len(y) - np.sort(order_keys).searchsorted(order_keys, "right"))
        n_earlier = np.sort(order_keys[event == 1]).searchsorted(order_keys)
        n_pairs = n_later.sum()
        # The permutation variance of a sum of signs over the comparable pairs.
        variance = (n_pairs + np.square(n_later - n_earlier).sum()) / 3
        return float(np.sqrt(variance) / (2 * n_pairs))

    @override
    def compute_reference(
        self, y: np.ndarray, groups: np.ndarray | None, get_scores: ScoreProvider
    ) -> float:
        risks = pd.Series(get_scores()[:, 0])
        return float((risks if groups is None else risks.groupby(groups).mean()).median())

    @override
    def format_targets(self, y: np.ndarray) -> str:
        time, event = y.T
        return (
            f"Survival: {event.sum():.0f} bags with an event, {(1 - event).sum():.0f} censored; "
            f"times from {time.min():.4g} to {time.max():.4g}, median {np.median(time):.4g}"
        )

    @property
    @override
    def target_columns(self) -> list[str]:
        return ["time", "event"]
