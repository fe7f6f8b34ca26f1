"""Loading a saved model. Logged MLflow models name this module as their loader."""

from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from milbench.inference.trained_model import TrainedModel
from milbench.persistence.model_archive import read_model_file


def load_model(path: str | PathLike[str]) -> TrainedModel:
    """Load a file that `milbench train` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    TrainedModel
    """
    return TrainedModel(*read_model_file(Path(path).expanduser()))


class _PyFuncModel:
    def __init__(self, model: TrainedModel) -> None:
        self.model = model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Predict a path, a list of paths or 2-D arrays, or a data frame of paths or instances."""
        predict = partial(self.model.predict, allow_shift=(params or {}).get("allow_shift", False))
        if isinstance(model_input, pd.DataFrame):
            has_numbers = not model_input.select_dtypes("number").empty
            if self.model.feature is not None or not has_numbers:
                model_input = model_input.iloc[:, 0].tolist()
        if isinstance(model_input, list) and any(isinstance(x, str | Path) for x in model_input):
            return pd.concat(map(predict, model_input), ignore_index=True)
        return predict(model_input)


def _load_pyfunc(path: str) -> _PyFuncModel:
    """The entry point that MLflow calls."""
    return _PyFuncModel(load_model(path))
