"""Rejecting feature values that are missing, too large, or too close together for float32."""

import numpy as np
import pyarrow as pa

from milbench.data.columns.features import Features
from milbench.data.columns.grouping import Grouping
from milbench.data.columns.options import ColumnOptions, Questions
from milbench.errors import MilbenchError
from milbench.io.source import Source
from milbench.io.table import Table
from milbench.utils.scratch import iter_row_blocks

#: Sums of the squares of larger values can overflow float32.
_MAX_UNSCALED_VALUE = 1e15
#: A feature whose range is fewer float32 steps than this may lose its information.
_MIN_FLOAT32_STEPS = 256


def check_finite(
    features: Features,
    source: Source,
    grouping: Grouping,
    options: ColumnOptions | None = None,
    is_scaled: bool = True,
) -> None:
    """Raise an error that locates the first missing or infinite value in the file.

    Parameters
    ----------
    features
        The matrix, in bag order.
    source, grouping
        The contents of the file, and its bags.
    options
        The user's options, or None if the features are fixed by a trained model.
    is_scaled
        Whether the features will be standardized. If not, huge values are rejected too.
    """
    start = 0
    for block in iter_row_blocks(features.matrix):
        if is_scaled:
            is_valid = np.isfinite(block)
        else:
            is_valid = np.abs(block, dtype=np.float32) < _MAX_UNSCALED_VALUE
        if is_valid.all():
            start += len(block)
            continue
        row, column = np.argwhere(~is_valid)[0]
        value = block[row, column]
        name = features.names[column]
        problem = "a missing value" if np.isnan(value) else "a value that is infinite or over 3e38"
        advice = "Correct it"
        if np.isfinite(value):
            problem = f"the huge value {value:g}"
            advice += ", use dataset.scale=true"
        if options is not None:
            advice += f", or leave the feature out with {options.format_override('ignore', name)}"
        location = _locate_instance(grouping.order[start + row], source, grouping)
        raise MilbenchError(f"{location} has {problem} in feature {name}. {advice}")


def check_precision(features: Features, questions: Questions) -> None:
    """Add a question for each feature whose distinct values float32 would merge.

    Parameters
    ----------
    features
        The matrix.
    questions
        The questions so far.
    """
    if features.read_float64 is None:
        return
    options = questions.options
    sample = features.matrix[:: 1 + len(features.matrix) // 256]
    low = sample.min(axis=0)
    resolution = _MIN_FLOAT32_STEPS * np.spacing(np.abs(low))
    for index in np.flatnonzero((low != 0) & (sample.max(axis=0) - low < resolution)):
        name = features.names[index]
        if questions.is_decided(name):
            continue
        values = features.read_float64(name)
        spread = np.ptp(values)
        magnitude = np.abs(values).max()
        # A smaller spread is only the rounding error of earlier sums.
        min_spread = max(1e-13 * magnitude, 1e-5)
        is_narrow = min_spread < spread < _MIN_FLOAT32_STEPS * np.spacing(np.float32(magnitude))
        if is_narrow and len(np.unique(values)) > len(np.unique(features.matrix[:, index])):
            questions.add(
                f"Feature {name} spans only {spread:g} at a magnitude of {magnitude:g}, and "
                f"float32 would merge its values. Subtract {values.min():.15g} from it in the "
                f"file, accept the loss with {options.format_override('keep', name)}, or use "
                f"{options.format_override('ignore', name)}",
                ignore=[name],
            )


def is_row_index(column: np.ndarray | pa.ChunkedArray) -> bool:
    """Return True if `column` is a permutation of consecutive integers."""
    head = np.asarray(column[:16]).tolist()
    if len(head) < 3 or len(set(head)) < len(head) or not all(v.is_integer() for v in head):
        return False
    return bool((np.diff(np.sort(np.asarray(column))) == 1).all())


def _locate_instance(index: int, source: Source, grouping: Grouping) -> str:
    if isinstance(source.instances, Table):
        return f"Row {source.instances.row_numbers[index]}"
    if source.sizes is None:
        return f"Row {source.table.row_numbers[index]}"
    row = np.searchsorted(np.cumsum(source.sizes), index, side="right")
    number = index - source.sizes[:row].sum() + 1
    return f"Row {number} of bag {grouping.ids[grouping.bag_of_row[row]]}"
