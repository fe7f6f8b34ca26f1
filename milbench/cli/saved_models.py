"""The commands `predict` and `explain`."""

import sys
from dataclasses import dataclass
from pathlib import Path

from milbench.cli.arguments import parse_arguments, split_argument, unquote_value
from milbench.config.run_config import Settings
from milbench.errors import MilbenchError
from milbench.inference.request import InferenceRequest
from milbench.model_file import load_model
from milbench.utils.parameters import Count, validate_parameters
from milbench.utils.spreadsheet import format_csv

SETTING_KEYS = ("n_jobs", "device", "output_dir", "cache_dir", "allow_shift")
WINDOW_KEYS = ("window", "step")


@dataclass
class ReaderOptions:
    """The `dataset.` keys that apply to a new table: columns, a label table and a size limit."""

    bag: str | int | None = None
    label: str | int | None = None
    subject: str | int | None = None
    fold: str | int | None = None
    instance_label: str | int | None = None
    ignore: str | int | None = None
    label_table: str | None = None
    max_instances: Count | None = None


def predict(arguments: list[str]) -> int:
    """Print a saved model's predictions as CSV, and log their scores if there are labels.

    Parameters
    ----------
    arguments : list of str

    Returns
    -------
    int
        The exit code.
    """
    sys.stdout.buffer.write(format_csv(_parse_request(arguments, "level").predict()).encode())
    return 0


def explain(arguments: list[str]) -> int:
    """Print the ranked instances of bags as CSV, or the paths of the files that explain clips.

    Parameters
    ----------
    arguments : list of str

    Returns
    -------
    int
        The exit code.
    """
    request = _parse_request(arguments, "class")
    if request.model.feature is not None:
        for path in request.explain_clips():
            print(path)
        return 0
    for index, ranking in enumerate(request.explain_bags()):
        text = format_csv(ranking)
        if index > 0:
            text = text.partition("\n")[2]  # without the header
        sys.stdout.buffer.write(text.encode())
    return 0


def _parse_request(arguments: list[str], *extra_keys: str) -> InferenceRequest:
    dataset_arguments = [argument for argument in arguments if argument.startswith("dataset.")]
    reader_options = {
        key.removeprefix("dataset."): int(value) if value.isdecimal() else unquote_value(value)
        for key, value in map(split_argument, dataset_arguments)
    }
    values = parse_arguments(
        [argument for argument in arguments if argument not in dataset_arguments],
        **dict.fromkeys(["model", "input", *WINDOW_KEYS, *SETTING_KEYS, *extra_keys]),
    )
    if not values["model"] or not values["input"]:
        raise MilbenchError("Name a model and its input: model=FILE input=FILE_OR_DIRECTORY.")
    source = Path(values["input"]).expanduser()
    if not source.exists():
        raise MilbenchError(f"{source} does not exist.")
    settings = {key: values[key] for key in (*SETTING_KEYS, "level") if values.get(key)}
    return InferenceRequest(
        source=source,
        settings=Settings.from_dict(settings),
        reader_options=validate_parameters(ReaderOptions, reader_options, "dataset"),
        output_name=values.get("class"),
        **validate_parameters(InferenceRequest, {key: values[key] for key in WINDOW_KEYS}, ""),
        model=load_model(values["model"]),
    )
