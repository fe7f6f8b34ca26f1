"""The description of a config's data and folds that `inspect` prints."""

from collections.abc import Iterable

from milbench.bags import Bags
from milbench.config.run_config import Config
from milbench.data.schema import Schema
from milbench.errors import format_count
from milbench.persistence.data_name import format_data_name
from milbench.runs import identity, inputs


def describe_data(config: Config) -> str:
    """Load the data and create the folds, without extracting features or training.

    Parameters
    ----------
    config : Config

    Returns
    -------
    str
        The roles of the columns, sizes, targets, subjects, folds and notes.
    """
    data = inputs.load_data(config)
    task = inputs.resolve_task(config, data)
    config = inputs.resolve_protocol(config, data)
    protocol = config.get_plugin("protocol")
    folds, fold_notes = inputs.create_run_folds(config, data)
    name = format_data_name(
        identity.get_run_labels(config, data), identity.get_run_parameters(config)
    )
    lines = [f"Dataset: {name}"]
    if data.schema is not None:
        lines.append(Schema.from_dict(data.schema).format_roles())
    if isinstance(data.items, Bags):
        lines.append(f"Size: {data.items.format_summary()}")
    else:
        lines.append(f"Size: {format_count(len(data.items), 'bag')}, before feature extraction")
    lines.append(f"Task: {task.name}, scored by {config.settings.level or task.default_level}")
    lines.append(task.format_targets(data.y))
    if data.subjects is None:
        lines.append("Subjects: none; the bags are taken as independent")
    else:
        lines.append(f"Subjects: {len(set(data.subjects)):,}")
    lines.append(f"Protocol: {protocol.name}, {format_count(len(folds), 'fold')}")
    for part in ("train", "validation", "test"):
        sizes = _format_range(len(getattr(fold, part)) for fold in folds)
        if sizes != "0":
            lines.append(f"  {part}: {sizes} bags per fold")
    lines += [f"Note: {note}" for note in (*data.notes, *fold_notes)]
    return "\n".join(lines)


def _format_range(counts: Iterable[int]) -> str:
    values = sorted(set(counts))
    return f"{values[0]:,}" if len(values) == 1 else f"{values[0]:,} to {values[-1]:,}"
