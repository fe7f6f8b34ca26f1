import hashlib
import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from loopback import serve_files

from milbench.errors import MilbenchError
from milbench.plugins.datasets import tcga

torch = pytest.importorskip("torch")

PURITY = {"label_table": "purity.csv", "label": "purity", "task": "regression"}


@pytest.mark.parametrize(
    ("dataset", "options", "shape", "subject_count"),
    [
        (tcga.TCGAKidney, {}, (905,), 866),
        (tcga.TCGAKidney, PURITY, (638,), 613),
        (tcga.TCGABreast, {}, (875,), 837),
        (tcga.TCGABreast, {"label": "TP53_mut"}, (937,), 897),
        (tcga.TCGAGlioma, {}, (907, 2), 492),
    ],
)
def test_sizes_match_the_published_tables(real_data, dataset, options, shape, subject_count):
    data = dataset(root=str(real_data(dataset.cohort.name)), **options).load()
    assert (data.labels.shape, len(set(data.subjects))) == (shape, subject_count)
    assert data.splits is None and data.folds is None


@pytest.mark.parametrize(
    ("dataset", "subject_count"), [(tcga.TCGAKIRC, 334), (tcga.TCGAKIRP, 257), (tcga.TCGABRCA, 897)]
)
def test_survival_folds_test_each_patient_once(real_data, dataset, subject_count):
    data = dataset(root=str(real_data(dataset.cohort.name))).load()
    tested = [set(data.subjects[split["test"]]) for split in data.splits]
    assert len(tested) == 5 and sum(map(len, tested)) == len(set().union(*tested)) == subject_count
    for subjects, split in zip(tested, data.splits, strict=True):
        assert subjects.isdisjoint(data.subjects[split["train"]])
    assert data.labels[:, 1].mean() < 0.4  # most patients are censored


def compute_directory_digest(files):
    lines = sorted(f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in files.items())
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def test_download_resumes_and_is_verified(tmp_path, monkeypatch):
    slides = [f"TCGA-AA-000{index}-01" for index in range(5)]
    columns = {"slide_id": [f"{name}.svs" for name in slides], "survival_months": range(5)}
    table = pd.DataFrame(columns | {"censorship": [0, 0, 1, 0, 1]}).to_csv(index=False).encode()
    features = {}
    for index in 0, 2, 3, 4:
        buffer = io.BytesIO()
        torch.save(torch.tensor(np.random.default_rng(index).random((3, 2))), buffer)
        features[f"{slides[index]}.pt"] = buffer.getvalue()
    splits = {"splits_0.csv": b"train,val\n"}
    cohort = replace(
        tcga.TCGAGlioma.cohort,
        table="table.csv",
        table_url="tables",
        table_sha256=hashlib.sha256(table).hexdigest(),
        features_digest=compute_directory_digest(features),
        splits={"splits/survival": ("folds", 1, compute_directory_digest(splits))},
        absent_rows=0b10,
        ignored=(),
    )
    monkeypatch.setattr(tcga.TCGAGlioma, "cohort", cohort)
    files = {f"{tcga._FEATURES}/{name}": data for name, data in features.items()}
    files["tables/table.csv"] = table
    dataset = tcga.TCGAGlioma(root=str(tmp_path / "cohort"))
    with serve_files(files) as server:
        monkeypatch.setattr(tcga, "BASE_URL", server.url)
        with pytest.raises(MilbenchError, match="download failed"):
            dataset.load()
        files["folds/splits_0.csv"] = splits["splits_0.csv"]
        assert dataset.load().labels.tolist() == [[0, 1], [2, 0], [3, 1], [4, 0]]
        assert len(server.requested_paths) == 7  # only the split file is requested twice
    (tmp_path / "cohort" / "features" / f"{slides[0]}.pt").write_bytes(b"")
    with pytest.raises(MilbenchError, match="differ from the published"):
        dataset.load()


def test_other_features_of_the_same_slides_take_all_options(real_data, tmp_path):
    options = {
        "root": str(real_data("tcga_breast")),
        "label": "TP53_mut",
        "filter": {"oncotree_code": "IDC"},
        "covariates": ["age", "site"],
    }
    data = tcga.TCGABreast(**options).load()
    for name, bag in zip(data.items.ids, data.items, strict=True):
        np.save(tmp_path / f"{name}.npy", bag[:4, :3])
    other = tcga.TCGABreast(path=str(tmp_path), **options).load()
    assert (data.items.n_features, other.items.n_features) == (192, 3)
    assert other.metadata["slide_id"].tolist() == [f"{name}.svs" for name in data.items.ids]
    assert other.schema["covariates"] == {"age": "numeric", "site": "categorical"}
    pd.testing.assert_frame_equal(other.covariates, data.covariates)
