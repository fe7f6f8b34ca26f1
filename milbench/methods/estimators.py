"""Functions that call any estimator of bags, whether or not it is a `Method`."""

from copy import copy
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from milbench.bags import Bags
from milbench.errors import MilbenchError
from milbench.methods.method import Method, require_covariate_support
from milbench.numerics.sampling import format_sampling_advice
from milbench.tasks.base import Task
from milbench.utils.memory import get_memory_budget, require_memory


def clone_with_seed(estimator: Any, seed: int) -> Any:
    """Return an unfitted copy in which every `random_state`, also a nested one, is `seed`.

    Parameters
    ----------
    estimator : estimator
    seed : int
    """
    if not hasattr(estimator, "get_params"):
        raise MilbenchError(f"{type(estimator).__name__} must be a scikit-learn estimator.")
    estimator = clone(estimator)
    keys = [key for key in estimator.get_params() if key.rpartition("__")[2] == "random_state"]
    return estimator.set_params(**dict.fromkeys(keys, seed))


def prepare_input(method: Any, bags: Bags) -> Bags | list[np.ndarray]:
    """Return `bags` without instance labels, in a form through which `method` cannot modify them.

    Parameters
    ----------
    method : estimator
        A `Method` gets read-only Bags, and any other estimator a list of copies.
    bags : Bags
    """
    if not isinstance(method, Method):
        instance_bytes = 4 * bags.n_features
        n_bytes = instance_bytes * bags.n_instances
        if n_bytes > get_memory_budget():
            advice = format_sampling_advice(bags, get_memory_budget() / instance_bytes / 2)
            purpose = f"{type(method).__name__} is no milbench.Method, so its own copy of the bags"
            require_memory(n_bytes, purpose, advice)
        return [bag.copy() for bag in bags]
    view = copy(bags)
    view.instance_labels = None
    # Built-ins are tested not to write, and Numba would compile them again for read-only arrays.
    if not type(method).__module__.startswith("milbench."):
        view._matrix = bags._matrix.view()
        view._matrix.flags.writeable = False
    return view


def fit_estimator(
    method: Any,
    bags: Bags,
    labels: np.ndarray,
    groups: np.ndarray | None,
    validation: np.ndarray | None,
    task: Task,
) -> None:
    """Fit `method`, and pass it each of the other arguments that its `fit` accepts.

    Parameters
    ----------
    method : estimator
    bags, labels, groups, validation, task
        As for `Method.fit`. A method that accepts no `validation` gets only the training bags.
    """
    require_covariate_support(method, bags.covariates is not None)
    kwargs: dict[str, Any] = {}
    if isinstance(method, Method):
        arguments = {"validation": validation, "task": task}
        kwargs = {key: value for key, value in arguments.items() if has_fit_parameter(method, key)}
    if validation is not None and "validation" not in kwargs:
        bags = bags[~validation]
        labels = labels[~validation]
        groups = None if groups is None else groups[~validation]
    if groups is not None and has_fit_parameter(method, "groups"):
        kwargs["groups"] = groups
    method.fit(prepare_input(method, bags), labels, **kwargs)


def compute_scores(method: Any, bags: Bags, task: Task) -> np.ndarray:
    """Return scores from the first of `decision_function`, `predict_proba` and `predict`.

    Parameters
    ----------
    method : fitted estimator
    bags : Bags
    task : Task
        Fitted on the same labels as `method`.
    """
    X = prepare_input(method, bags)
    if hasattr(method, "decision_function"):
        return np.asarray(method.decision_function(X), float)
    if hasattr(method, "predict_proba"):
        return np.asarray(method.predict_proba(X), float)
    return task.convert_to_scores(task.encode_targets(np.asarray(method.predict(X))))
