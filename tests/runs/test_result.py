import numpy as np

from milbench import Bags, Data, Method, benchmark
from milbench.persistence.run import read_run


class FirstFeature(Method):
    def _fit(self, bags, y, groups):
        self.fitted_ = True

    def _instance_scores(self, bags):
        return bags.stacked()[:, 0]

    def _scores(self, bags):
        return np.array([bag[:, 0].max() for bag in bags])


def test_the_instance_auc_is_of_the_main_test_set(tmp_path):
    """The witnesses have the highest value, except in the external cohort."""
    parts, labels = np.repeat(["train", "test", "external"], 4), np.array(["no", "yes"] * 6)
    is_witness = np.ravel([[label == "yes", False] for label in labels])
    lift = np.where(np.repeat(parts, 2) == "external", -9, 9) * is_witness
    matrix = np.random.default_rng(0).normal(lift)[:, None]
    bags = Bags(matrix, np.arange(0, 25, 2), instance_labels=np.where(is_witness, "yes", ""))
    data = Data(bags, labels, positive="yes", splits=[{part: parts == part for part in parts}])
    results, _ = benchmark(data, FirstFeature(), n_jobs=1, output_dir=tmp_path)
    run = read_run(next(tmp_path.glob("runs/*")))
    assert results["instance_auc"].item() == 1
    assert [part.result["instance_auc"] for part in run.split_by_test_set()] == [1, None]
