import runpy
from pathlib import Path

import numpy as np
import pytest
from command_line import TINY_RUN, query_store, read_results, run_cli

from milbench import load_model
from milbench.plugins.datasets import Planted

pytest.importorskip("torch")

run_doc_examples = runpy.run_path(str(Path(__file__).with_name("test_plugins.py")))[
    "run_doc_examples"
]

METHOD_WITH_MODULE = """
import numpy as np
import torch
from milbench import Method

class Holder(Method):
    def _fit(self, bags, y, groups):
        self.network_ = torch.nn.Linear(2, 2)

    def _scores(self, bags):
        return np.zeros(len(bags))
"""


def test_network_example_runs_and_predicts(monkeypatch):
    run_doc_examples("deep.md", monkeypatch)
    assert len(Path("my_plugins/top.py").read_text().splitlines()) < 30
    assert read_results()[0]["accuracy"] > 0.8
    assert any("validation_loss" in key for (key,) in query_store("SELECT key FROM latest_metrics"))
    data = Planted().load()
    predictions = load_model("top.model").predict(data.items)
    assert np.mean(predictions["predicted"] == data.labels) > 0.8
    np.testing.assert_allclose(predictions.filter(like="score_").sum(axis=1), 1)


def test_train_says_how_to_save_a_module(add_plugin):
    add_plugin("method", "holder", METHOD_WITH_MODULE, "_target_: holder.Holder")
    outcome = run_cli("train", "method=holder", "model=holder.model", *TINY_RUN[:2])
    assert outcome.code and "TorchMethod" in outcome.err and "Traceback" not in outcome.err
    assert not Path("holder.model").exists()
