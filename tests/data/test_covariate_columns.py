import json

import numpy as np
import pandas as pd
import pytest

from milbench.data.loading import read_input
from milbench.data.validated import validate_data
from milbench.errors import MilbenchError
from milbench.plugins.datasets.file import File


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    columns = {
        "slide_id": [f"s{index}.svs" for index in range(24)],
        "patient": [f"p{index // 2}" for index in range(24)],
        "label": np.repeat(["normal", "tumor"] * 6, 2),
        "age": np.repeat([*rng.integers(40, 50, 11).astype(str), "[Not Available]"], 2),
        "site": np.repeat(["north", "south", "east"], 8),
    }
    return pd.DataFrame(columns)


@pytest.fixture
def directory(tmp_path, table):
    path = tmp_path / "slides"
    path.mkdir()
    for index in range(24):
        np.save(path / f"s{index}.npy", np.random.default_rng(index).normal(size=(3, 2)))
    table.to_csv(path / "labels.csv", index=False)
    return path


def write_instances(path, table):
    instances = table.loc[table.index.repeat(3)].copy()
    instances[["u", "v"]] = np.random.default_rng(0).normal(size=(len(instances), 2))
    instances.to_csv(path, index=False)
    return path


def read_like(data, source, **options):
    return read_input(source, data.feature_names, json.loads(json.dumps(data.schema)), **options)


def test_covariates_are_typed_and_metadata_keeps_the_table(directory, table):
    data = File(str(directory), covariates=["age", "site"], max_instances=2).load()
    np.testing.assert_array_equal(data.covariates["age"], pd.to_numeric(table.age, "coerce"))
    assert data.covariates["site"].tolist() == table.site.tolist()
    assert "Covariates: age (numeric, 2 missing), site (3 categories)." in data.notes
    expected = table.drop(columns="label").replace("[Not Available]", "")
    assert data.metadata.to_dict("list") == expected.to_dict("list")
    data = File(str(directory), covariates="age", categorical="age").load()
    assert data.schema["covariates"] == {"age": "categorical"}


def test_covariate_is_neither_feature_nor_subject_and_keeps_runs_pairable(tmp_path, table):
    path = str(write_instances(tmp_path / "bags.csv", table.drop(columns=["patient", "site"])))
    data = File(path, covariates="age").load()
    assert data.feature_names == ["u", "v"] and data.subjects is None
    plain = File(path, ignore="age").load()
    assert validate_data(data, "file").fingerprint == validate_data(plain, "file").fingerprint


def test_subject_column_stays_the_subject_as_a_covariate(directory, table):
    data = File(str(directory), covariates="patient").load()
    assert data.subjects.tolist() == table.patient.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": "label"}, "label, which is the target"),
        ({"covariates": "months", "time": "months", "event": "dead"}, "which is the target"),
        ({"covariates": "dead", "time": "months", "event": "dead"}, "which is the target"),
        ({"covariates": "days", "time": "months", "event": "dead"}, "days is a copy of the"),
        ({"covariates": "dead"}, "dead is a copy of the target"),
        ({"covariates": "agee"}, "covariates=agee is not a column"),
        ({"covariates": "capped"}, ">89.*dataset.categorical"),
        ({"covariates": "slide_id", "bag": "patient"}, "one value per bag"),
    ],
)
def test_invalid_covariate_stops(directory, table, options, message):
    months = table.index // 2 + 1
    table = table.assign(months=months, days=months * 30.4, dead=table.label == "tumor")
    table.assign(capped=[*range(60, 83), ">89"]).to_csv(directory / "labels.csv", index=False)
    with pytest.raises(MilbenchError, match=message):
        File(str(directory), **options).load()


def test_external_cohort_keeps_the_types_of_the_first(tmp_path, table):
    first = write_instances(tmp_path / "first.csv", table)
    second = write_instances(tmp_path / "second.csv", table.assign(site=7))
    data = File(str(first), covariates=["age", "site"], external=str(second)).load()
    assert data.covariates["site"].tolist() == [*table.site, *["7"] * 24]


def test_input_directory_gives_covariates_labels_and_subjects(directory, table):
    options = {"covariates": ["age", "site"], "label_map": {"tumor": "cancer"}}
    data = File(str(directory), **options).load()
    table.loc[3, "label"] = None
    table[::-1].to_csv(directory / "labels.csv", index=False)
    new = read_like(data, directory)
    assert new.bags.covariates.to_csv(index=False) == data.covariates.to_csv(index=False)
    assert np.flatnonzero(~new.is_labeled).tolist() == [3]
    assert new.labels.tolist() == np.delete(data.labels, 3).tolist()
    assert new.subjects.tolist() == table.patient.tolist()


def test_input_without_covariates_stops_and_label_table_supplies_them(tmp_path, directory, table):
    data = File(str(directory), covariates=["age", "site"]).load()
    table.drop(columns="site").to_csv(directory / "labels.csv", index=False)
    with pytest.raises(MilbenchError, match="lacks the covariates site"):
        read_like(data, directory)
    (directory / "labels.csv").unlink()
    with pytest.raises(MilbenchError, match="needs the covariates age, site"):
        read_like(data, directory)
    clinical = tmp_path / "clinical.csv"
    table.drop(columns="label")[1:].to_csv(clinical, index=False)
    with pytest.raises(MilbenchError, match="no row of covariates for s0"):
        read_like(data, directory, label_table=str(clinical))
    new = read_like(data, directory / "s9.npy", label_table=str(clinical))
    assert new.bags.covariates["site"].tolist() == ["south"] and new.labels is None


def test_input_table_gives_survival_outcomes_and_covariates(tmp_path, table):
    table = table.assign(months=table.index // 2 * 7, censored=table.pop("label") == "tumor")
    path = write_instances(tmp_path / "bags.csv", table)
    data = File(str(path), time="months", censored="censored", covariates="age").load()
    write_instances(tmp_path / "new.csv", table[["slide_id"]])
    table.to_csv(tmp_path / "clinical.csv", index=False)
    for new in (
        read_like(data, path),
        read_like(data, pd.read_csv(path)),
        read_like(data, tmp_path / "new.csv", label_table=str(tmp_path / "clinical.csv")),
    ):
        np.testing.assert_array_equal(new.labels, table[["months"]].assign(event=~table.censored))
        np.testing.assert_array_equal(new.bags.covariates["age"], data.covariates["age"])


def test_model_of_patients_joins_the_files_of_new_patients(directory, table):
    data = File(str(directory), bag="patient", covariates="age").load()
    new = read_like(data, directory)
    assert new.bags.ids.tolist() == table.patient.unique().tolist()
    np.testing.assert_array_equal(new.bags.stacked(), data.items.stacked())
    assert new.labels.tolist() == data.labels.tolist()
    table[1:].to_csv(directory / "labels.csv", index=False)
    with pytest.raises(MilbenchError, match=r"files of each patient, but .* no row for s0"):
        read_like(data, directory)
    (directory / "labels.csv").unlink()
    with pytest.raises(MilbenchError, match="joins the files of each patient"):
        read_like(data, directory)
