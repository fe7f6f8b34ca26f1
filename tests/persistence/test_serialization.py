import io
import os
import zipfile
from collections import OrderedDict
from pkgutil import resolve_name

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

from milbench import MilbenchError, Scaler
from milbench.persistence import migrations, stored_names
from milbench.persistence.serialization import deserialize_estimator, serialize_estimator

X = np.random.default_rng(0).normal(size=(20, 3))
Y = np.arange(20) % 2

KEYS = st.none() | st.integers() | st.sampled_from(["class", "array", "tuple", "a"])
VALUES = st.recursive(
    KEYS
    | st.booleans()
    | st.floats()
    | st.text()
    | st.floats(width=32).map(np.float32)
    | st.floats().map(np.float64)
    | numpy_strategies.arrays(numpy_strategies.scalar_dtypes(), (2, 3)),
    lambda items: st.lists(items) | st.tuples(items, items) | st.dictionaries(KEYS, items),
    max_leaves=8,
)


class UnregisteredClass:
    pass


def round_trip(value, extra_trusted=()):
    return deserialize_estimator(serialize_estimator(value, extra_trusted), extra_trusted)


def read_member(data, name):
    return zipfile.Path(io.BytesIO(data), name).read_text()


@given(VALUES)
def test_plain_values_keep_their_types_and_content(value):
    actual = round_trip(value)
    assert repr(actual) == repr(value)
    np.testing.assert_equal(actual, value)


def test_shared_array_is_stored_once():
    first, second = round_trip([X, X])
    assert first is second


def test_sklearn_pipeline_keeps_stable_names_and_predictions():
    pipeline = make_pipeline(Scaler(), LogisticRegression()).fit(X, Y)
    data = serialize_estimator(pipeline)
    tree = read_member(data, "estimator.json")
    assert '"class": "scaler"' in tree
    assert "milbench" not in tree
    assert "skops" not in tree
    actual = deserialize_estimator(data).predict_proba(X)
    np.testing.assert_array_equal(actual, pipeline.predict_proba(X))


def test_other_trusted_types_are_stored_with_skops():
    values = [np.dtype("f4"), {1, 2}, OrderedDict(a=1), np.array(["a", None])]
    assert repr(round_trip(values)) == repr(values)


@pytest.mark.parametrize(
    "value",
    [
        FunctionTransformer(os.getcwd),
        DecisionTreeClassifier().fit(X, Y),
        UnregisteredClass(),
        np.array([UnregisteredClass()]),
    ],
)
def test_untrusted_value_is_not_serialized(value):
    with pytest.raises(MilbenchError, match="cannot be stored safely"):
        serialize_estimator(value)


def test_extra_trusted_module_is_required_for_loading_too():
    assert isinstance(round_trip(UnregisteredClass(), [__name__]), UnregisteredClass)
    with pytest.raises(MilbenchError, match="UnregisteredClass, which is no class of milbench"):
        deserialize_estimator(serialize_estimator(UnregisteredClass(), [__name__]))


def test_renamed_attribute_keeps_its_stored_name(monkeypatch):
    scaler = Scaler().fit(X)
    data = serialize_estimator(scaler)
    monkeypatch.setitem(stored_names.STORED_ATTRIBUTES, "scaler", {"scaling_": "renamed_"})
    loaded = deserialize_estimator(data)
    np.testing.assert_array_equal(loaded.renamed_, scaler.scaling_)
    expected = read_member(data, "estimator.json")
    assert read_member(serialize_estimator(loaded), "estimator.json") == expected


@pytest.mark.parametrize(("name", "import_path"), stored_names.STORED_CLASSES.items())
def test_stored_class_is_defined_at_its_import_path(name, import_path):
    if name == "torch_method":
        pytest.importorskip("torch")
    assert stored_names.get_stored_name(resolve_name(import_path)) == name


def test_attribute_tables_name_only_stored_classes():
    names = {
        *stored_names.STORED_ATTRIBUTES,
        *migrations.RENAMED_ATTRIBUTES,
        *migrations.DEFAULT_ATTRIBUTES,
        *migrations.COMPUTED_ATTRIBUTES,
    }
    assert names <= set(stored_names.list_stored_classes())
