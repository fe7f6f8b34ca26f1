import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from milbench.bags import Bags
from milbench.errors import MilbenchError
from milbench.methods.model import Model
from milbench.methods.tuning import Tuned
from milbench.numerics.gram import RIDGE_PENALTY
from milbench.numerics.scaler import Scaler
from milbench.persistence.serialization import deserialize_estimator, serialize_estimator
from milbench.plugins.methods.auto import Auto
from milbench.plugins.methods.bow import BoW
from milbench.plugins.methods.covariates import Covariates
from milbench.plugins.methods.dlmil import DLMIL
from milbench.plugins.methods.fisher import Fisher
from milbench.plugins.methods.linear import Linear
from milbench.plugins.methods.migraph import MIGraph
from milbench.plugins.methods.mind import MInD
from milbench.plugins.methods.misvm import MISVM
from milbench.plugins.methods.nsk import NSK
from milbench.plugins.methods.pooling import Pooling
from milbench.plugins.methods.vlad import VLAD
from milbench.tasks.classification import Classification
from milbench.tasks.multilabel import MultilabelClassification
from milbench.tasks.regression import Regression
from milbench.tasks.survival import SurvivalAnalysis

TRAIN = slice(0, 100)
TEST = slice(100, 200)
METHODS = [
    Tuned(Pooling(), {"C": [10, 1]}),
    MInD(),
    NSK(),
    MIGraph(),
    BoW(n_words=8),
    BoW(n_words=8, kernel="linear"),
    Fisher(1, 4),
    VLAD(1, 4),
    DLMIL(n_words=8, n_rounds=5),
    Linear(),
    Auto(["linear", "pooling"]),
]


def create_problem(n_features=4):
    """Return bags, and a target to which a covariate and the instances contribute equally."""
    rng = np.random.default_rng(0)
    age, signal = rng.normal(size=(2, 200))
    instances = rng.normal(size=(200, 5, n_features))
    instances[:, :, :2] += 3 * signal[:, None, None]
    site = rng.choice(["a", "b", "c"], 200)
    covariates = pd.DataFrame({"age": 60 + 10 * age, "site": site})
    covariates.loc[::17, "age"] = np.nan
    return Bags.from_arrays(instances).with_covariates(covariates), age + signal


def encode_with_scikit_learn(covariates):
    numeric = make_pipeline(SimpleImputer(), StandardScaler())
    encoder = make_column_transformer((numeric, ["age"]), (OneHotEncoder(), ["site"]))
    codes = encoder.fit(covariates[TRAIN]).transform(covariates)
    codes[:, 1:] /= np.sqrt(codes[TRAIN, 1:].var(axis=0).sum())
    return codes / np.sqrt(2)


@pytest.mark.parametrize(
    ("task", "peer"),
    [
        (Classification(), SVC(kernel="linear", class_weight="balanced", tol=1e-6)),
        (Regression(), Ridge(RIDGE_PENALTY)),
    ],
)
def test_covariates_alone_match_a_scikit_learn_pipeline(task, peer):
    bags, values = create_problem()
    y = values if task.name == "regression" else values > 0.3
    codes = encode_with_scikit_learn(bags.covariates)
    peer.fit(codes[TRAIN], y[TRAIN])
    expected = getattr(peer, "decision_function", peer.predict)(codes[TEST])
    method = Covariates(C=1).fit(bags[TRAIN], y[TRAIN], task=task)
    np.testing.assert_allclose(method.decision_function(bags[TEST]), expected, atol=0.01)


def test_linear_with_covariates_matches_ridge_on_joined_columns():
    bags, y = create_problem()
    means = np.array([bag.mean(axis=0) for bag in bags])
    features = StandardScaler().fit(means[TRAIN]).transform(means) / np.sqrt(bags.n_features)
    joined = np.hstack([features, encode_with_scikit_learn(bags.covariates)])
    expected = Ridge(RIDGE_PENALTY).fit(joined[TRAIN], y[TRAIN]).predict(joined[TEST])
    method = Linear(C=1).fit(bags[TRAIN], y[TRAIN], task=Regression())
    np.testing.assert_allclose(method.predict(bags[TEST]), expected, atol=1e-3)


@pytest.mark.parametrize("method", METHODS, ids=repr)
def test_covariates_and_instances_together_beat_either_alone(method):
    bags, values = create_problem()
    y = values > 0

    def compute_auc(method, bags):
        method = clone(method).fit(bags[TRAIN], y[TRAIN])
        restored = deserialize_estimator(serialize_estimator(method))
        return roc_auc_score(y[TEST], restored.decision_function(bags[TEST]))

    alone = [compute_auc(Covariates(), bags), compute_auc(method, bags.with_covariates(None))]
    assert compute_auc(method, bags) > max(alone) + 0.03


@pytest.mark.parametrize("method", [Covariates(), Linear(), Pooling()], ids=repr)
@pytest.mark.parametrize("task", [SurvivalAnalysis(), MultilabelClassification(labels=("a", "b"))])
def test_one_covariate_counts_beside_hundreds_of_noise_features(method, task):
    bags, _ = create_problem(n_features=300)
    age = bags.covariates["age"].fillna(60).to_numpy()
    columns = [100 - age, np.ones(200)] if task.name == "survival" else [age > 55, age < 65]
    y = np.column_stack(columns).astype(float)
    model = Model(method, {}, [Scaler()], task.fit(y))
    model.fit(bags[:130], y[:130], None, 0, validation=np.arange(130) >= 100)
    assert task.compute_concordance(y[130:], model.predict_with_scores(bags[130:])[1]) > 0.9


def test_missing_values_and_unseen_categories_get_the_training_mean():
    bags, y = create_problem()
    method = Covariates().fit(bags[TRAIN], y[TRAIN], task=Regression())
    unknown = pd.DataFrame({"site": ["new", None], "age": [np.nan, np.nan]})
    np.testing.assert_allclose(method.predict(bags[:2].with_covariates(unknown)), y[TRAIN].mean())
    with pytest.raises(MilbenchError, match=r"lack covariates of training: .*site"):
        method.predict(bags[:2].with_covariates(unknown[["age"]]))


def test_covariates_without_variance_in_training_have_no_effect():
    bags, y = create_problem()
    covariates = pd.DataFrame({"dose": [0.1] * 100 + [5.0] * 100, "arm": [None] * 199 + ["a"]})
    scores = [
        Linear(C=1).fit(each[TRAIN], y[TRAIN], task=Regression()).predict(each[TEST])
        for each in (bags.with_covariates(covariates), bags.with_covariates(None))
    ]
    np.testing.assert_allclose(*scores, atol=1e-6)


@pytest.mark.parametrize("method", [MISVM(), Auto(["miles"]), BaseEstimator()], ids=repr)
def test_method_without_a_head_rejects_covariates(method):
    bags, values = create_problem()
    y = (values > 0).astype(int)
    with pytest.raises(MilbenchError, match="cannot use covariates"):
        Model(method, {}, [], Classification().fit(y)).fit(bags, y, None, 0)


def test_covariates_method_requires_covariates():
    bags, values = create_problem()
    with pytest.raises(MilbenchError, match="needs covariates"):
        Covariates().fit(bags.with_covariates(None), values > 0)
