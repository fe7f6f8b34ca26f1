"""Ranking instances by their contribution to a prediction."""

import numpy as np
import pandas as pd

from milbench.bags import Bags
from milbench.errors import MilbenchError, format_suggestion
from milbench.inference.trained_model import TrainedModel
from milbench.utils.parallel import run_single_threaded

PATCH_COLUMNS = ["x", "y"]
TILE_COLUMNS = ["x", "y", "width", "height"]
POINT_COLUMNS = ["x", "y", "t", "sigma2", "tau2"]
#: The meaning of `Bags.positions`, by its number of columns.
POSITION_COLUMNS = {len(names): names for names in (PATCH_COLUMNS, TILE_COLUMNS, POINT_COLUMNS)}


def validate_output_name(model: TrainedModel, output_name: str | None) -> None:
    """Raise MilbenchError if the model was not trained on the output that `class=` names.

    Parameters
    ----------
    model : TrainedModel
    output_name : str or None
    """
    trained_names = [model.task.output_names[index] for index in model.model.trained_outputs_]
    if output_name is not None and output_name not in trained_names:
        raise MilbenchError(
            f"The model was not trained on class={output_name}. "
            f"{format_suggestion(output_name, trained_names)}"
        )


def rank_instances(model: TrainedModel, bags: Bags, output_name: str | None = None) -> pd.DataFrame:
    """Rank each bag's instances by their score for one output.

    Parameters
    ----------
    model : TrainedModel
    bags : Bags
    output_name : str, optional
        By default each bag's top output, such as its predicted class.

    Returns
    -------
    DataFrame
        A row per instance, sorted by bag and `rank`. `instance` counts from 0 within the bag.
        `weight` is `score` scaled to 0 at or below the bag's median and to 1 at its maximum.
    """
    scores = run_single_threaded(model.model.instance_scores, bags)
    if scores is None:
        raise MilbenchError(
            f"method={model.manifest['labels']['method']} does not score instances, so it has "
            "nothing to explain. Train one that does; docs/methods.md lists them."
        )
    bag_indices = bags.bag_indices
    predictions = model.predict_bags(bags)
    summary_columns = [name for name in predictions.columns[:-1] if not name.startswith("score_")]
    table = predictions.loc[bag_indices, summary_columns].reset_index(drop=True)
    names = output_name or model.get_top_outputs(predictions).loc[bag_indices].to_numpy()
    if output_name or summary_columns == ["bag"]:  # otherwise the prediction implies the output
        table["class"] = names
    output_indices = pd.Index(model.task.output_names).get_indexer(pd.Series(names, table.index))

    instance_scores = pd.Series(scores[table.index, output_indices])
    scores_by_bag = instance_scores.groupby(bag_indices)
    median = scores_by_bag.transform("median")
    weights = (instance_scores - median) / (scores_by_bag.transform("max") - median)
    table["rank"] = scores_by_bag.rank(method="first", ascending=False).astype(int)
    table["instance"] = np.arange(bags.n_instances) - bags.offsets[bag_indices]
    table["score"] = instance_scores
    table["weight"] = weights.fillna(1).clip(0, 1)
    if bags.positions is not None:
        positions = bags.positions[bags.rows]
        columns = positions.T if positions.ndim > 1 else positions[None]
        default_names = [f"position{index + 1}" for index in range(len(columns))]
        table[POSITION_COLUMNS.get(len(columns), default_names)] = columns.T
    table = table.join(_compute_instance_details(model, bags, output_indices))
    return table.iloc[np.lexsort((table["rank"], bag_indices))]


def format_title(ranking: pd.DataFrame) -> str:
    """Describe a bag's prediction and the output that is explained.

    Parameters
    ----------
    ranking : DataFrame
        The result of `rank_instances` for one bag.

    Returns
    -------
    str
    """
    summary = ranking.loc[:, "bag":"rank"].iloc[0, 1:-1].to_dict()
    output_name = summary.pop("class", None)
    parts = [
        f"{column}: {value:.3g}" if isinstance(value, float) else f"{column}: {value}"
        for column, value in summary.items()
    ]
    if output_name is not None and output_name not in summary.values():
        parts.insert(0, f"evidence for {output_name}")
    return "; ".join(parts)


def _compute_instance_details(
    model: TrainedModel, bags: Bags, output_indices: np.ndarray
) -> pd.DataFrame:
    """Return the columns of the method's optional `instance_details`, indexed by instance."""
    method = getattr(model.model.method_, "best_", model.model.method_)
    trained_outputs = model.model.trained_outputs_
    if not hasattr(method, "instance_details") or not bags.n_instances:
        return pd.DataFrame()
    for transformer in model.model.transformers_:
        bags = transformer.transform(bags)
    tables = []
    for output_index in np.unique(output_indices):
        rows = np.flatnonzero(output_indices == output_index)
        subset = bags[np.unique(bags.bag_indices[rows])]
        details = method.instance_details(subset, trained_outputs.searchsorted(output_index))
        tables.append(pd.DataFrame(details, rows))
    table = pd.concat(tables)
    names = np.append(np.array(model.task.output_names)[trained_outputs], "")  # -1 is no class
    return table.assign(**{key: names[table[key]] for key in table if key.endswith("_class")})
