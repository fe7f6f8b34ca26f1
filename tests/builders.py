"""Small `Predictions` and `ValidatedData` objects for tests."""

import numpy as np

from milbench import Bags, Data
from milbench.data.validated import validate_data
from milbench.metrics.base import Predictions


def create_predictions(y, predicted, scores=None, units=None, folds=None):
    """Predictions that test each bag once."""
    y = np.asarray(y)
    predicted = np.asarray(predicted)
    bags = np.arange(len(y))
    scores = np.eye(y.max() + 1)[predicted] if scores is None else scores
    units = bags if units is None else units
    folds = 0 * bags if folds is None else folds
    return Predictions(y, predicted, scores, bags, 0 * bags, folds, units, np.unique(units))


def create_data(labels, values=None, **fields):
    """Bags of one instance with one feature, which is `values` or else the bag's index."""
    values = range(len(labels)) if values is None else values
    bags = Bags.from_arrays([[[value]] for value in values])
    return validate_data(Data(bags, np.array(labels), **fields), "mine")
