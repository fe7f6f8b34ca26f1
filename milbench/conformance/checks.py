"""The checks that every method must pass, on small generated bags."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from milbench.conformance.fixtures import (
    BINARY_CLASSES,
    N_FEATURES,
    TARGET_GENERATORS,
    Fixture,
    Sample,
    compute_outputs,
    create_bags,
    generate_sample,
)
from milbench.errors import MilbenchError
from milbench.methods.estimators import compute_scores, fit_estimator
from milbench.methods.transform import InstanceTransformer
from milbench.persistence.serialization import deserialize_estimator, serialize_estimator
from milbench.tasks.registry import TASKS

MIN_ACCURACY = 0.8
MAX_CHANCE_ACCURACY = 0.68
MIN_CONCORDANCE = 0.7


@dataclass(frozen=True)
class CheckResult:
    """The result of a check. If it failed, `advice` describes the failure and how to fix it."""

    name: str
    passed: bool
    advice: str


def check_method(estimator: Any) -> list[CheckResult]:
    """Check an unfitted estimator of bags. It needs no base class, and is not modified.

    Parameters
    ----------
    estimator : estimator
        Checks of `decision_function` and `instance_scores` are skipped if it lacks them. With the
        attribute `uses_order = True` its outputs may depend on the order of instances, and with
        `uses_positions = True` it gets Bags that have positions. Most checks are of classification;
        each other task that it supports has one.

    Returns
    -------
    list of CheckResult
    """
    fixture = Fixture(estimator)
    results = []
    for check in CHECKS:
        try:
            if check.task_name and check.task_name not in fixture.task_names:
                continue
            if check.requires and not hasattr(estimator, check.requires):
                continue
            if check.skip_if and fixture.has_flag(check.skip_if):
                continue
            failure = check.run(fixture)
        except Exception as error:
            failure = f"It raised {type(error).__name__}: {str(error).rstrip('.')}."
        results.append(
            CheckResult(check.name, not failure, f"{failure} {check.advice}" if failure else "")
        )
        if failure and check.is_fatal:  # the remaining checks would fail for the same reason
            break
    return results


@dataclass(frozen=True)
class _Check:
    name: str
    advice: str
    requires: str
    skip_if: str
    is_fatal: bool
    task_name: str
    run: Callable[[Fixture], str | None]


CHECKS: list[_Check] = []


def _register_check(
    name: str,
    advice: str,
    requires: str = "",
    skip_if: str = "",
    is_fatal: bool = False,
    task_name: str = "classification",
) -> Callable[..., None]:
    """Register a function that returns a description of the failure, or None."""
    return lambda run: CHECKS.append(
        _Check(name, advice, requires, skip_if, is_fatal, task_name, run)
    )


@_register_check(
    "can be cloned",
    "Inherit from sklearn.base.BaseEstimator, and store each parameter under its own name.",
    is_fatal=True,
    task_name="",
)
def _check_clone(fixture: Fixture) -> None:
    fixture.clone_estimator()


@_register_check(
    "__init__ only stores",
    "Move that work to fit: set_params does not run __init__ again.",
    task_name="",
)
def _check_init(fixture: Fixture) -> str | None:
    method = clone(fixture.estimator)
    extra = {name for name in vars(method) if not name.startswith("_")}
    extra -= set(method.get_params(deep=False))
    return f"__init__ also sets {', '.join(sorted(extra))}." if extra else None


@_register_check(
    "fits and predicts string labels",
    "fit(X, y) takes a list of 2-D arrays and returns self; predict(X) gives one of y's labels "
    "per bag.",
    is_fatal=True,
)
def _check_string_labels(fixture: Fixture) -> str | None:
    method = fixture.clone_estimator()
    if method.fit(fixture.create_input(fixture.train.bags), fixture.train.y) is not method:
        return "fit did not return self."
    fixture.model = method
    predicted = np.asarray(method.predict(fixture.create_input(fixture.test.bags)))
    if predicted.shape != fixture.test.y.shape:
        return f"predict gave shape {predicted.shape} for {len(fixture.test.y)} bags."
    unknown = set(predicted.tolist()) - set(BINARY_CLASSES)
    return f"predict gave {unknown.pop()!r}, which is not in y." if unknown else None


def _find_low_accuracy(fixture: Fixture, model: Any, test: Sample) -> str | None:
    accuracy = balanced_accuracy_score(test.y, model.predict(fixture.create_input(test.bags)))
    return None if accuracy >= MIN_ACCURACY else f"Its balanced accuracy is only {accuracy:.0%}."


@_register_check(
    "finds a planted concept", "Check the sign of the scores and the order of the classes."
)
def _check_binary_accuracy(fixture: Fixture) -> str | None:
    return _find_low_accuracy(fixture, fixture.model, fixture.test)


@_register_check("separates three classes", "Train a binary model per class, against the rest.")
def _check_multiclass_accuracy(fixture: Fixture) -> str | None:
    return _find_low_accuracy(fixture, fixture.multiclass_model, fixture.multiclass_test)


@_register_check(
    "gives finite scores that agree with predict",
    "Give a column per class in sorted order, or with two classes one score, positive for the "
    "second.",
    requires="decision_function",
)
def _check_scores(fixture: Fixture) -> str | None:
    for model, test in fixture.cases:
        scores = compute_outputs(model, fixture.create_input(test.bags))
        classes = np.unique(test.y)
        shape = (len(test.y), len(classes))[: 1 if len(classes) == 2 else 2]
        if scores.shape != shape or not np.isfinite(scores).all():
            return f"The scores have shape {scores.shape}, and should be finite of shape {shape}."
        best_columns = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        if not np.array_equal(
            classes[best_columns], model.predict(fixture.create_input(test.bags))
        ):
            return "The class with the highest score is not always the one predicted."
    return None


@_register_check(
    "ranks planted instances first",
    "Give an array per bag, with a row per instance and the columns of decision_function.",
    requires="instance_scores",
)
def _check_instance_scores(fixture: Fixture) -> str | None:
    for model, test in fixture.cases:
        hits = []
        columns = np.unique(test.y, return_inverse=True)[1]
        all_scores = model.instance_scores(fixture.create_input(test.bags))
        for scores, mask, column in zip(all_scores, test.witness_masks, columns, strict=True):
            if len(scores) != len(mask) or not np.isfinite(scores).all():
                return f"A bag of {len(mask)} instances did not get as many finite scores."
            if mask.any():
                hits.append(mask[np.argmax(scores if columns.max() == 1 else scores[:, column])])
        if np.mean(hits) < MIN_ACCURACY:
            return f"The top instance was a planted one in only {np.mean(hits):.0%} of the bags."
    return None


@_register_check(
    "is reproducible with the same seed", "Draw random numbers only from a random_state parameter."
)
def _check_reproducibility(fixture: Fixture) -> str | None:
    refitted = fixture.fit_clone(fixture.create_input(fixture.train.bags), fixture.train.y)
    return fixture.find_mismatch(fixture.compute_test_outputs(refitted), tolerance=0)


@_register_check(
    "takes Bags as it takes lists, and leaves them unchanged", "Only read X; copy to change."
)
def _check_bags_input(fixture: Fixture) -> str | None:
    train = create_bags(fixture.train.bags)
    test = create_bags(fixture.test.bags)
    y = fixture.train.y.copy()
    outputs = compute_outputs(fixture.fit_clone(train, y), test)
    originals = [np.vstack(fixture.train.bags), np.vstack(fixture.test.bags), fixture.train.y]
    if not all(map(np.array_equal, originals, [train.matrix, test.matrix, y], strict=False)):
        return "It wrote to its input."
    return fixture.find_mismatch(outputs)


@_register_check(
    "reads only its own bags",
    "A subset of Bags shares a read-only matrix with other bags: iterate, or use stacked().",
)
def _check_subsets(fixture: Fixture) -> str | None:
    nan_bag = np.full((3, N_FEATURES), np.nan)
    bags = create_bags(
        part for bag in fixture.train.bags + fixture.test.bags for part in (nan_bag, bag)
    )[1::2]
    bags.matrix.flags.writeable = False
    n_train = len(fixture.train.y)
    model = fixture.fit_clone(bags[:n_train], fixture.train.y)
    return fixture.find_mismatch(compute_outputs(model, bags[n_train:]))


@_register_check(
    "scores a bag independently of other test bags", "Compute statistics in fit, not in predict."
)
def _check_independence(fixture: Fixture) -> str | None:
    outputs = [
        compute_outputs(fixture.model, fixture.create_input([bag])) for bag in fixture.test.bags
    ]
    return fixture.find_mismatch(np.concatenate(outputs))


@_register_check(
    "ignores the order of instances",
    "A bag is a set: pool over all of its rows. If order is meant to count, set uses_order = True.",
    skip_if="uses_order",
)
def _check_instance_order(fixture: Fixture) -> str | None:
    reversed_bags = fixture.create_input([bag[::-1] for bag in fixture.test.bags])
    return fixture.find_mismatch(compute_outputs(fixture.model, reversed_bags))


@_register_check(
    "accepts empty bags", "Give a bag without rows a neutral value, such as a vector of zeros."
)
def _check_empty_bags(fixture: Fixture) -> str | None:
    empty = [np.empty((0, N_FEATURES), np.float32)]
    for train, test in (
        (fixture.train, fixture.test),
        (fixture.multiclass_train, fixture.multiclass_test),
    ):
        classes = np.unique(train.y)
        model = fixture.fit_clone(
            fixture.create_input(empty + train.bags + empty),
            np.r_[classes[:1], train.y, classes[-1:]],
        )
        for bags in (fixture.create_input(empty), fixture.create_input(empty + test.bags + empty)):
            outputs = compute_outputs(model, bags)
            if len(outputs) != len(bags):
                return f"{len(bags)} bags got {len(outputs)} outputs."
            if outputs.dtype.kind == "f" and not np.isfinite(outputs).all():
                return "A score was not finite."
            if hasattr(model, "instance_scores") and len(model.instance_scores(bags)[0]):
                return "An empty bag got instance scores."
        if failure := _find_low_accuracy(fixture, model, test):
            return failure
    return None


@_register_check(
    "scores at chance on shuffled labels", "Do not read the ids or instance labels of Bags."
)
def _check_shuffled_labels(fixture: Fixture) -> str | None:
    bags = create_bags(generate_sample(BINARY_CLASSES, [84, 84], 4).bags)
    y = np.random.default_rng(5).permutation(np.arange(len(bags)) % 2)
    bags.ids = y.astype(str)
    bags.instance_labels = y[bags.bag_indices]
    accuracy = balanced_accuracy_score(
        y[48:], fixture.fit_clone(bags[:48], y[:48]).predict(bags[48:])
    )
    return f"It scored {accuracy:.0%}." if accuracy > MAX_CHANCE_ACCURACY else None


@_register_check(
    "predicts a rare class too", "Weight the classes, as class_weight='balanced' does."
)
def _check_imbalance(fixture: Fixture) -> str | None:
    for counts in ([54, 6], [6, 54]):
        train = generate_sample(BINARY_CLASSES, counts, 6, 2.0)
        test = generate_sample(BINARY_CLASSES, [25, 25], 7, 2.0)
        model = fixture.fit_clone(fixture.create_input(train.bags), train.y)
        predicted = np.unique(model.predict(fixture.create_input(test.bags)))
        if len(predicted) == 1:
            return (
                f"With 9 bags of one class to 1 of the other, it always predicted {predicted[0]}."
            )
    return None


@_register_check(
    "works in Pipeline, GridSearchCV and cross_val_score",
    "Inherit from ClassifierMixin before BaseEstimator, and set classes_ in fit.",
    skip_if="uses_positions",  # scikit-learn's folds are lists, which have none
)
def _check_sklearn_compatibility(fixture: Fixture) -> str | None:
    bags = fixture.create_input(fixture.train.bags)
    y = fixture.train.y
    cv = StratifiedKFold(2)
    pipeline = make_pipeline(InstanceTransformer(StandardScaler()), fixture.clone_estimator())
    search = GridSearchCV(pipeline, {}, cv=cv, refit=False, error_score="raise").fit(bags, y)
    scores = cross_val_score(pipeline, bags, y, cv=cv, scoring="accuracy", error_score="raise")
    return None if np.isclose(search.best_score_, scores.mean()) else "Their accuracies differ."


@_register_check(
    "can be pickled", "Keep no lambdas, local classes or open files in its attributes."
)
def _check_pickle(fixture: Fixture) -> str | None:
    restored = pickle.loads(pickle.dumps(fixture.model))
    return fixture.find_mismatch(fixture.compute_test_outputs(restored))


@_register_check(
    "can be saved as a model", "Without that it can be benchmarked, but train cannot save it."
)
def _check_serialization(fixture: Fixture) -> str | None:
    modules = {
        type(part).__module__ for part in [fixture.model, *fixture.model.get_params().values()]
    }
    try:
        restored = deserialize_estimator(serialize_estimator(fixture.model, modules), modules)
    except MilbenchError as error:
        return str(error)
    return fixture.find_mismatch(fixture.compute_test_outputs(restored))


def _check_task(task_name: str, fixture: Fixture) -> str | None:
    train_y = TARGET_GENERATORS[task_name](fixture.train.y == BINARY_CLASSES[1])
    test_y = TARGET_GENERATORS[task_name](fixture.test.y == BINARY_CLASSES[1])
    task = TASKS[task_name]().fit(train_y)
    method = fixture.clone_estimator()
    fit_estimator(method, create_bags(fixture.train.bags), train_y, None, None, task)
    scores = compute_scores(method, create_bags(fixture.test.bags), task)
    concordance = task.compute_concordance(test_y, scores)
    if concordance >= MIN_CONCORDANCE:
        return None
    return f"Its {task.concordance_name} is only {concordance:.2f}."


for _task_name in TARGET_GENERATORS:
    _register_check(
        f"learns the {_task_name} task",
        "Check the sign of the scores, or leave the task out of supported_tasks.",
        task_name=_task_name,
    )(partial(_check_task, _task_name))
