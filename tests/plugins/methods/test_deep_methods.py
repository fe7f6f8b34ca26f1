"""Each network against torchmil's with the same weights, or against its equations."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from slides import slides

from milbench import MilbenchError
from milbench.plugins import methods
from milbench.tasks.classification import Classification
from milbench.tasks.multilabel import MultilabelClassification
from milbench.tasks.regression import Regression
from milbench.tasks.survival import SurvivalAnalysis

torch = pytest.importorskip("torch")

from milbench.methods.deep.batch import Batch  # noqa: E402

NAMES = ["ABMIL", "Attention", "CLAM", "DSMIL", "DTFD", "MINet", "NNMIL", "TransMIL"]
SIZES = torch.tensor([7, 1, 30, 3, 8, 2])
BATCH = Batch(torch.repeat_interleave(SIZES), SIZES, host_sizes=SIZES.numpy())
X = torch.randn(int(SIZES.sum()), 6, generator=torch.Generator().manual_seed(0)) * 2
BAGS = X.split(SIZES.tolist())
Y = torch.arange(6) % 3
cross_entropy = torch.nn.functional.cross_entropy


@pytest.fixture
def torchmil_models():
    return pytest.importorskip("torchmil.models")


def create_network(name, n_classes, **parameters):
    """With weights large enough that attention is far from even."""
    torch.manual_seed(0)
    module = getattr(methods, name)(**parameters)._network(6, n_classes).eval()
    for weights in module.requires_grad_(False).parameters():
        weights *= 2
    return module


def assert_agrees(logits, reference_model):
    expected = torch.cat(
        [reference_model.eval().predict(bag[None], return_inst_pred=False) for bag in BAGS]
    )
    torch.testing.assert_close(logits[:, 0], expected, atol=1e-3, rtol=1e-3)


def pool_by_attention(attend, h):
    energy = (attend.V(h).tanh() * attend.U(h).sigmoid()) @ attend.w.weight[0]
    return energy.softmax(0) @ h, energy


@pytest.mark.parametrize(("name", "reference_model"), [("ABMIL", "ABMIL"), ("CLAM", "CLAM_SB")])
def test_gated_attention_agrees_with_torchmil(torchmil_models, name, reference_model):
    actual_model = create_network(name, 1)
    reference = getattr(torchmil_models, reference_model)(
        (6,), gated=True, feat_ext=actual_model.embed
    )
    pool = reference.pool
    attend = actual_model.attend
    pool.fc1 = attend.V
    pool.fc_gated = attend.U
    pool.fc2 = attend.w
    reference.classifier = actual_model.classify
    assert_agrees(actual_model(X, BATCH, *[None] if name == "CLAM" else [])[0], reference)


def test_dsmil_agrees_with_torchmil(torchmil_models):
    actual_model = create_network("DSMIL", 1)
    reference = torchmil_models.DSMIL((6,))
    reference.q_nn = actual_model.query
    reference.inst_classifier = actual_model.score
    reference.bag_classifier = actual_model.classify[0]
    assert_agrees(actual_model(X, BATCH, None)[0], reference)


def test_transmil_agrees_with_torchmil(torchmil_models):
    actual_model = create_network("TransMIL", 1, width=16, n_landmarks=1)
    reference = torchmil_models.TransMIL((6,), 16, n_heads=8, feat_ext=actual_model.embed)
    reference.cls_token = actual_model.class_token
    reference.norm, reference.classifier = actual_model.classify
    for name, conv in zip(("proj", "proj1", "proj2"), actual_model.pyramid, strict=True):
        getattr(reference.pos_layer, name).load_state_dict(conv.state_dict())
    for reference_layer, layer in zip(
        reference.layers, (actual_model.first, actual_model.second), strict=True
    ):
        reference_layer.norm1 = layer.norm
        reference_layer.att_module.qkv_nn = layer.qkv
        reference_layer.att_module.out_proj = layer.out
        reference_layer.att_module.n_landmarks = layer.n_landmarks = 4
    is_long = SIZES >= 3  # with the class token, more tokens than landmarks
    expected = torch.cat([reference.eval()(bag[None]) for bag in BAGS])
    torch.testing.assert_close(
        actual_model(X, BATCH)[is_long, 0], expected[is_long], atol=1e-3, rtol=1e-3
    )


def test_transmil_gives_a_short_bag_exact_attention():
    layer = methods.TransMIL(width=16, n_epochs=1).fit(BAGS, Y)._network(6, 2).first.eval()
    exact = torch.nn.MultiheadAttention(16, 8, bias=False, batch_first=True)
    exact.in_proj_weight = layer.qkv.weight
    exact.out_proj = layer.out[0]
    tokens = torch.randn(3, 64, 16)
    h = layer.norm(tokens)
    torch.testing.assert_close(layer(tokens), tokens + exact(h, h, h)[0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("subtyping", [False, True])
def test_clam_has_the_papers_loss(subtyping):
    def compute_smooth_svm_loss(margins, label):
        logits = torch.stack([torch.zeros_like(margins), margins], dim=1)
        return (logits + 1 - torch.eye(2)[label]).logsumexp(1) - logits[:, label]

    net = create_network("CLAM", 3, subtyping=subtyping)
    for bag, y, actual in zip(BAGS, Y, net(X, BATCH, Y)[2], strict=True):
        h = net.embed(bag)
        z, energy = pool_by_attention(net.attend, h)
        k = min(8, len(bag) // 2)
        margins = net.cluster(h)
        top = margins[energy.topk(k).indices]
        bottom = margins[(-energy).topk(k).indices]
        parts = [
            torch.cat(
                [compute_smooth_svm_loss(top[:, y], 1), compute_smooth_svm_loss(bottom[:, y], 0)]
            ).mean()
        ]
        parts += [
            compute_smooth_svm_loss(top[:, c], 0).mean() for c in range(3) if subtyping and c != y
        ]
        clustering = sum(parts) / len(parts) if k else 0
        torch.testing.assert_close(
            actual, 0.7 * cross_entropy(net.classify(z), y) + 0.3 * clustering
        )


def test_dsmil_has_a_critical_instance_for_each_class():
    net = create_network("DSMIL", 3)
    for bag, actual in zip(BAGS, net(X, BATCH, None)[0], strict=True):
        c_m, m = net.score(bag).max(0)
        q = net.query(bag)
        b = (q @ q[m].T / 128**0.5).softmax(0).T @ bag
        c_b = sum(
            classify(pooled_features)
            for classify, pooled_features in zip(net.classify, b, strict=True)
        )
        torch.testing.assert_close(actual, (c_m + c_b) / 2)


def test_dtfd_computes_its_two_tiers():
    net = create_network("DTFD", 3)
    logits, contributions, losses = net(X, BATCH, Y)
    torch.testing.assert_close(BATCH.sum(contributions), logits)
    for bag, y, actual, loss in zip(BAGS, Y, logits, losses, strict=True):
        h = net.embed(bag)
        order = pool_by_attention(net.attend_1, h)[1].argsort(descending=True)
        z = torch.stack(
            [pool_by_attention(net.attend_1, h[order[i::5]])[0] for i in range(min(5, len(h)))]
        )
        torch.testing.assert_close(actual, net.classify_2(pool_by_attention(net.attend_2, z)[0]))
        tier_1 = cross_entropy(net.classify_1(z), y.repeat(len(z)))
        torch.testing.assert_close(loss, tier_1 + cross_entropy(actual, y))


@pytest.mark.parametrize(("pooling", "pool"), [("max", torch.amax), ("mean", torch.mean)])
def test_minet_pools_its_embedding(pooling, pool):
    net = create_network("MINet", 3, pooling=pooling)
    expected = torch.stack([net.classify(pool(net.embed(bag), 0)) for bag in BAGS])
    torch.testing.assert_close(net(X, BATCH)[0], expected, atol=1e-4, rtol=1e-4)


def test_attention_takes_the_asinh_and_its_instance_scores_add_up():
    net = create_network("Attention", 3)
    logits, contributions = net(X, BATCH)
    expected = [
        net.classify(pool_by_attention(net.attend, net.embed(bag.asinh()))[0]) for bag in BAGS
    ]
    for actual in (logits, BATCH.sum(contributions)):
        torch.testing.assert_close(actual, torch.stack(expected), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("rate", [0.1, 0.25, 0.9])
def test_dropout_drops_at_its_rate_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    values = create_network("ABMIL", 1, dropout=rate).embed[2].train()(torch.ones(999, 101))
    assert values.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert (values == 0).float().mean().item() == pytest.approx(rate, abs=0.005)


def test_nnmil_averages_over_subsets_that_cover_the_features():
    net = create_network("NNMIL", 3, width=4)
    net.classify.reset_parameters()
    assert net.subsets.shape == (3, 4)
    assert net.subsets.unique().tolist() == list(range(6))
    for bag, actual in zip(BAGS, net(X, BATCH)[0], strict=True):
        logits = []
        for subset in net.subsets:
            masked_bag = bag * torch.isin(torch.arange(6), subset)
            energy = pool_by_attention(net.attend, masked_bag)[1]
            logits.append(net.classify(energy.softmax(0) @ bag))
        torch.testing.assert_close(actual, torch.stack(logits).mean(dim=0))


def test_nnmil_trains_attention_on_a_new_subset_in_each_step():
    net = create_network("NNMIL", 1, width=4).train().requires_grad_()
    net.classify.reset_parameters()
    subsets = set()
    for _ in range(5):
        (gradient,) = torch.autograd.grad(net(X, BATCH)[0].sum(), net.attend.V.weight)
        subsets.add(tuple(np.flatnonzero(gradient.any(dim=0))))
    assert len(subsets) > 1
    assert {len(subset) for subset in subsets} == {4}


def create_cohort(task, n_bags, seed=0):
    """Return bags of 4 features, and targets that depend on the means of the first two."""
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(n_bags, 4))
    bags = [mean + 0.3 * rng.normal(size=(rng.integers(3, 9), 4)) for mean in means]
    times = rng.exponential(np.exp(-3 * means[:, 0]))
    targets = {
        "classification": (means[:, 0] > 0).astype(int),
        "regression": 60 + 10 * means[:, 0],
        "survival": np.column_stack([times, rng.random(n_bags) < 0.6]),
        "multilabel": np.where(rng.random((n_bags, 2)) < 0.2, np.nan, means[:, :2] > 0),
    }
    return bags, targets[task.name]


TASKS = [Regression(), SurvivalAnalysis(), MultilabelClassification(labels=("a", "b"))]


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)
@pytest.mark.parametrize("name", NAMES)
def test_each_network_learns_each_task(name, task):
    bags, y = create_cohort(task, 100)
    test_bags, test_y = create_cohort(task, 60, seed=1)
    method = getattr(methods, name)(n_epochs=10)
    method.set_params(learning_rate=5 * method.learning_rate).fit(bags, y, task=task)
    assert method.task_.compute_concordance(test_y, method.decision_function(test_bags)) > 0.75


class HostTransferCounter(torch.overrides.TorchFunctionMode):
    """Counts the calls that would copy between the host and a GPU, or wait for one."""

    NAMES = frozenset(
        {"__bool__", "__float__", "__index__", "__int__", "item", "numpy", "tolist"}
        | {"as_tensor", "cpu", "new_tensor", "tensor", "to"}
        | {"bincount", "masked_select", "nonzero", "one_hot", "unique"}
    )
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if name in ("__getitem__", "__setitem__"):
            keys = args[1] if isinstance(args[1], tuple) else [args[1]]
            self.count += any(
                isinstance(key, np.ndarray | list) or getattr(key, "dtype", None) is torch.bool
                for key in keys
            )
        elif name == "repeat_interleave":
            self.count += "output_size" not in (kwargs or {})
        elif name != "to" or not isinstance(args[-1], torch.dtype):
            self.count += name in self.NAMES
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("task", [Classification(), *TASKS], ids=lambda task: task.name)
@pytest.mark.parametrize("name", NAMES)
def test_host_transfers_do_not_depend_on_the_number_of_steps(name, task):
    bags, y = create_cohort(task, 48)
    counts = []
    for batch_size in (48, 48, 16):  # the first fit includes PyTorch's lazy imports
        method = getattr(methods, name)(n_epochs=2, n_sampled=6, patience=None, device="cpu")
        with HostTransferCounter() as counter:
            method.set_params(batch_size=batch_size).fit(bags, y, task=task)
        counts.append(counter.count)
    assert counts[1] == counts[2] > 0


@pytest.mark.parametrize("name", NAMES)
def test_no_tensor_is_left_on_the_default_device(name):
    """On a GPU such a tensor would be on the CPU. Here it is on `meta`, which fails likewise."""

    class Method(getattr(methods, name)):
        def _network(self, *sizes):
            with torch.device("cpu"):
                return super()._network(*sizes)

    bags, y = slides(10, 60, 4)
    with torch.device("meta"):
        method = Method(n_epochs=2, n_sampled=50, device="cpu").fit(bags, y)
        assert np.isfinite(method.instance_scores(bags[:1])[0]).all()


@pytest.mark.parametrize("name", ["ABMIL", "MINet"])
def test_rare_witnesses_are_found_with_sampling(name):
    bags, y = slides(60, 400)
    test_bags, test_y = slides(30, 400, seed=1)
    method = getattr(methods, name)(n_sampled=100, n_epochs=50).fit(bags, y)
    assert method.score(test_bags, test_y) >= 0.95
    assert (
        roc_auc_score(test_bags.instance_labels, np.concatenate(method.instance_scores(test_bags)))
        > 0.95
    )


@pytest.mark.parametrize("model", ["CLAM_SB", "DSMIL", "DTFDMIL", "SmABMIL", "PatchGCN"])
def test_torchmil_models_learn(torchmil_models, model):
    (bags, y), (test_bags, test_y) = (slides(24, 16, 8, 0.3, seed) for seed in (0, 1))
    method = methods.TorchMIL(model=model, n_epochs=4, learning_rate=2e-3, patience=None).fit(
        bags, y
    )
    assert roc_auc_score(test_y, method.decision_function(test_bags)) > 0.9


def record_torchmil_input(monkeypatch, model, name, positions):
    """Return the argument `name` that the torchmil model gets for a bag with these positions."""
    from milbench.plugins.methods import torchmil

    network = methods.TorchMIL(model=model)._network(6, 2)
    inputs = {}

    def record_arguments(function, arguments):
        inputs.update(arguments)
        return torch.zeros(1)

    monkeypatch.setattr(torchmil, "_call_with_accepted_arguments", record_arguments)
    network(torch.zeros(len(positions), 6), None, torch.tensor(positions, dtype=torch.float32))
    return inputs[name][0]


@pytest.mark.parametrize("n_patches", [1, 2, 40])
def test_torchmil_gets_the_adjacency_of_its_own_datasets(
    torchmil_models, monkeypatch, tmp_path, n_patches
):
    from torchmil.datasets import ProcessedMILDataset

    grid = np.argwhere(np.random.default_rng(0).random((9, 9)) < 0.7)
    cells = np.vstack([grid[:39], [30, 30]])[:n_patches]  # the last has no neighbour
    arrays = {"features": np.zeros((n_patches, 6)), "labels": np.zeros(1), "coords": cells}
    for name, array in arrays.items():
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "bag.npy", array)
    paths = {f"{name}_path": str(tmp_path / name) for name in arrays}
    expected = ProcessedMILDataset(**paths, bag_keys=["X", "Y", "adj"])[0]["adj"].to_dense()
    actual = record_torchmil_input(monkeypatch, "PatchGCN", "adj", 224 * cells + 70001)
    torch.testing.assert_close(actual, expected.float())


@pytest.mark.parametrize("offset", [0, 0.5, 0.3, 1])
def test_torchmil_gets_a_grid_cell_for_each_patch(torchmil_models, monkeypatch, offset):
    grid = np.argwhere(np.ones((6, 6)))
    positions = np.vstack([grid, grid + np.array([7.5, 0]), grid[:4] + offset])
    cells = record_torchmil_input(monkeypatch, "SETMIL", "coords", 256 * positions).numpy()
    assert len(np.unique(cells, axis=0)) == len(positions)
    np.testing.assert_array_equal(cells[:36], grid)
    np.testing.assert_array_equal(cells[36:72], grid + np.array([8, 0]))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"model": "abmil"}, "Did you mean ABMIL"),
        ({"options": {"wdth": 3}}, "are invalid for ABMIL.*wdth"),
        ({"model": "VAEABMIL"}, "needs an autoencoder"),
        ({"model": "PatchGCN"}, "needs the position"),
    ],
)
def test_torchmil_rejects_invalid_parameters(torchmil_models, parameters, message):
    with pytest.raises(MilbenchError, match=message):
        methods.TorchMIL(**parameters).fit([bag.numpy() for bag in BAGS], Y.numpy())
