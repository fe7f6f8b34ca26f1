"""Running a benchmark from Python."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from milbench.config import catalog
from milbench.config.run_config import Config, Overrides, Plugin, Settings, create_sweep_id
from milbench.data.dataset import Data, Dataset
from milbench.runs.runner import Runner
from milbench.tracking import create_synchronizer
from milbench.utils.fingerprint import compute_code_digest
from milbench.utils.parallel import stop_workers


class Benchmark(NamedTuple):
    """The result of `benchmark`.

    Attributes
    ----------
    results : DataFrame
        A row per run, with the scalars of its result.json.
    predictions : DataFrame
        The rows of every run's predictions.csv, after the columns `run`, `method`, `seed` and,
        for named entries, `name`.
    """

    results: pd.DataFrame
    predictions: pd.DataFrame


def benchmark(
    dataset: Any = None,
    methods: Any = None,
    feature: Any = None,
    protocol: Any = None,
    seeds: Sequence[int] | None = None,
    **settings: Any,
) -> Benchmark:
    """Run each method with each seed in this process, and store and log the runs as a sweep does.

    Parameters
    ----------
    dataset, feature, protocol : str, (str, dict) or object, optional
        An option's name, a name with parameters, or a plugin object. `dataset` may also be a
        `Data`. The defaults are those of the command line.
    methods : str, (str, dict), object, or a list or dict of these, optional
        The keys of a dict name the entries of the report.
    seeds : sequence of int, optional
    **settings
        The command line's keys, such as `n_jobs` and `output_dir`.

    Returns
    -------
    Benchmark

    Examples
    --------
    >>> results, predictions = benchmark("planted", ["pooling", "misvm"], seeds=[0, 1])
    """
    dataset = catalog.get_default_option("dataset") if dataset is None else dataset
    methods = catalog.get_default_option("method") if methods is None else methods
    if isinstance(dataset, Data):
        dataset = _wrap_data(dataset)
    if isinstance(methods, Mapping):
        entries = list(methods.items())
    else:
        if not isinstance(methods, list | tuple) or _is_option_with_parameters(methods):
            methods = [methods]
        entries = [(settings.get("name"), method) for method in _number_methods(methods)]
    shared = {"dataset": dataset, "feature": feature, "protocol": protocol}
    settings = _convert_paths(settings)
    seeds = [settings.get("seed", 0)] if seeds is None else np.atleast_1d(seeds).tolist()
    sweep = create_sweep_id()
    configs = []
    for name, method in entries:
        options, overrides = _split_choices(shared | {"method": method})
        for seed in seeds:
            run_settings = Settings.from_dict(settings | {"seed": seed, "name": name})
            configs.append(Config(options, [overrides], run_settings, sweep=sweep))

    compute_code_digest.cache_clear()  # cells and files may have changed since the last call
    stop_workers()
    synchronize = create_synchronizer({config.settings.output_directory for config in configs})
    runner = Runner(on_start=synchronize)
    rows = []
    tables = []
    try:
        for index, completed in enumerate(map(runner.run, configs)):
            result = completed.run.result
            table = completed.run.predictions
            labels = {"run": index, "method": result["method"], "seed": result["seed"]}
            if "name" in result:
                labels["name"] = result["name"]
            scalars = {k: v for k, v in result.items() if not isinstance(v, list | dict)}
            rows.append(labels | scalars | result["params"] | {"folder": str(completed.directory)})
            tables.append(table.assign(**labels)[[*labels, *table]])
    finally:
        stop_workers()
        synchronize()
    return Benchmark(pd.DataFrame(rows), pd.concat(tables, ignore_index=True))


def _is_option_with_parameters(value: Any) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], Mapping)


def _split_choices(choices: dict[str, Any]) -> tuple[dict[str, Any], Overrides]:
    options = {}
    overrides = {}
    for group, choice in choices.items():
        if _is_option_with_parameters(choice):
            options[group] = choice[0]
            overrides[group] = _convert_paths(choice[1])
        elif choice is not None:
            options[group] = choice
    return options, overrides


def _number_methods(methods: Sequence[Any]) -> Iterator[Any]:
    """Give numbered names to the objects that share a class."""
    classes = [type(method) for method in methods]
    for index, method in enumerate(methods):
        cls = type(method)
        if hasattr(method, "fit") and classes.count(cls) > 1:
            method = Plugin(f"{cls.__name__}-{classes[: index + 1].count(cls)}", method)
        yield method


def _convert_paths(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: str(v) if isinstance(v, PathLike) else v for key, v in values.items()}


def _wrap_data(data: Data) -> Dataset:
    class Given(Dataset):  # runs record this name
        def load(self) -> Data:
            return data

    return Given()
