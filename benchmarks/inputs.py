"""Real bags for the benchmarks, loaded as the runner loads them."""

import numpy as np

from benchmarks.harness import require_dataset
from milbench.bags import Bags
from milbench.config.run_config import Config
from milbench.runs.inputs import extract_features, load_bags, load_data, resolve_feature


def load_dataset(name: str) -> tuple[Bags, np.ndarray, np.ndarray | None]:
    """Return a dataset's unscaled bags, class indices (the positive class last) and subjects."""
    require_dataset(name)
    config = Config({"dataset": name})
    data = load_data(config)
    bags, _ = load_bags(data, extract_features(resolve_feature(config, data), data.clips))
    return Bags(np.array(bags.stacked()), bags.offsets, bags.ids), data.y, data.subjects
