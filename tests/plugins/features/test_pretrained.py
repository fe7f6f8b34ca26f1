import json
import os

import numpy as np
import pytest
from PIL import Image
from tiny_network import TILE, picture, save_network

from milbench import Clip, MilbenchError
from milbench.plugins.features import Pretrained, _weights


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return save_network(tmp_path_factory.mktemp("network"))


def test_a_tile_embedding_is_the_class_token_of_the_backbone(network, tmp_path):
    import torch
    from transformers import AutoImageProcessor, ViTForImageClassification

    image = picture(0, (1, 1))
    image.save(tmp_path / "a.png")
    extraction = Pretrained(str(network), TILE).extract(tmp_path / "a.png")
    tiles = [image.crop((x, y, x + w, y + h)) for x, y, w, h in extraction.points.tolist()]
    pixels = AutoImageProcessor.from_pretrained(network)(tiles, return_tensors="pt")
    with torch.no_grad():
        tokens = ViTForImageClassification.from_pretrained(network).vit(**pixels).last_hidden_state
    assert extraction.descriptors.shape == (6, 16)
    np.testing.assert_allclose(extraction.descriptors, tokens[:, 0], atol=1e-5)


TOKEN_SIZES = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "image_size": TILE,
    "patch_size": 8,
    "initializer_range": 0.3,
}
CROPPING_PROCESSOR = {
    "image_processor_type": "BitImageProcessor",
    "size": {"shortest_edge": 48},
    "crop_size": {"height": TILE, "width": TILE},
}
#: Model type: its config, and its expected embedding as a function of the network's output.
ARCHITECTURES = {
    "dinov2": (TOKEN_SIZES, lambda output: output.pooler_output),
    "ijepa": (TOKEN_SIZES, lambda output: output.last_hidden_state.mean(1)),
    "vit_mae": (TOKEN_SIZES, lambda output: output.last_hidden_state.mean(1)),
    "segformer": (
        {"hidden_sizes": [8, 8, 8, 16], "num_attention_heads": [1] * 4, "sr_ratios": [1] * 4}
        | {"depths": [1] * 4, "strides": [2, 2, 2, 1]},
        lambda output: output.last_hidden_state.mean((2, 3)),
    ),
    "convnext": ({"hidden_sizes": [8] * 4, "depths": [1] * 4}, lambda output: output.pooler_output),
}


def save_architecture(directory, model_type, parameters, processor=CROPPING_PROCESSOR):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **parameters)
    model = transformers.AutoModel.from_config(config).eval()
    model.save_pretrained(directory)
    normalization = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (directory / "preprocessor_config.json").write_text(json.dumps(processor | normalization))
    return model


def save_tile(path):
    """Save one tile, and return all of its pixels as a normalised batch."""
    import torch

    tile = picture(0).crop((0, 0, TILE, TILE))
    tile.save(path)
    return torch.tensor(np.array(tile)).permute(2, 0, 1)[None] / 127.5 - 1


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_embedding_equals_the_bare_network_on_the_whole_tile(model_type, tmp_path):
    parameters, pool_output = ARCHITECTURES[model_type]
    processor = CROPPING_PROCESSOR
    if model_type == "convnext":  # it crops within its resize step
        processor = {
            "image_processor_type": "ConvNextImageProcessor",
            "size": {"shortest_edge": 32},
        }
    model = save_architecture(tmp_path, model_type, parameters, processor)
    model.config.mask_ratio = 0.0
    expected = pool_output(model(save_tile(tmp_path / "a.png"))).detach()
    actual = Pretrained(str(tmp_path), TILE).extract(tmp_path / "a.png").descriptors
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_timm_embedding_equals_the_bare_network_on_the_whole_tile(tmp_path):
    timm = pytest.importorskip("timm")
    config = {"input_size": (3, TILE, TILE), "crop_pct": 0.6, "mean": [0.5] * 3, "std": [0.5] * 3}
    model = timm.create_model("test_resnet", num_classes=0, pretrained_cfg_overlay=config).eval()
    timm.models.save_for_hf(model, tmp_path, safe_serialization=True)
    expected = model(save_tile(tmp_path / "a.png")).detach()
    actual = Pretrained(str(tmp_path), TILE).extract(tmp_path / "a.png").descriptors
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_version_1_crops_the_tile_and_takes_token_0(tmp_path):
    model = save_architecture(tmp_path, "ijepa", TOKEN_SIZES)
    from transformers import AutoImageProcessor

    save_tile(tmp_path / "a.png")
    pixels = AutoImageProcessor.from_pretrained(tmp_path)(
        Image.open(tmp_path / "a.png"), return_tensors="pt"
    )
    actual = Pretrained(str(tmp_path), TILE, version=1).extract(tmp_path / "a.png").descriptors
    np.testing.assert_allclose(actual, model(**pixels).last_hidden_state[:, 0].detach(), atol=1e-5)


def test_a_model_without_pooling_or_tokens_is_refused(tmp_path):
    save_architecture(tmp_path, "vitdet", TOKEN_SIZES | {"pretrain_image_size": TILE})
    save_tile(tmp_path / "a.png")
    with pytest.raises(RuntimeError, match="neither a pooled output nor tokens"):
        Pretrained(str(tmp_path), TILE).extract(tmp_path / "a.png")


def test_batched_extraction_matches_extraction_of_each_clip(network, tmp_path):
    (tmp_path / "patches").mkdir()
    for index in range(3):
        picture(index).save(tmp_path / f"{index}.png")
    picture(0).point(lambda _: 255).save(tmp_path / "blank.png")
    feature = Pretrained(str(network), TILE)
    for index, (x, y, w, h) in enumerate(feature.extract(tmp_path / "0.png").points.tolist()):
        picture(0).crop((x, y, x + w, y + h)).save(tmp_path / "patches" / f"{index}.png")
    clips = [Clip(path.name, path) for path in sorted(tmp_path.iterdir())]
    batched = [extraction.descriptors for extraction in feature.extract_many(clips)]
    assert list(map(len, batched)) == [6, 6, 6, 0, 6]
    for clip, descriptors in zip(clips, batched, strict=True):
        np.testing.assert_allclose(descriptors, feature.extract(clip).descriptors, atol=1e-5)
    np.testing.assert_allclose(batched[-1], batched[0], atol=1e-5)


def test_changed_weights_are_detected(tmp_path):
    pinned = Pretrained(str(save_network(tmp_path))).pin_revision()
    assert pinned.revision and pinned.pin_revision() == pinned
    save_network(tmp_path, seed=1)
    assert Pretrained(str(tmp_path)).pin_revision().revision != pinned.revision
    with pytest.raises(MilbenchError, match="has changed"):
        pinned.pin_revision()


def test_missing_packages_or_weights_raise_an_error_with_instructions(network, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(MilbenchError, match=r"hf download nobody/nothing.*model=DIRECTORY"):
        Pretrained("nobody/nothing").pin_revision()
    monkeypatch.setattr(_weights, "find_spec", lambda name: None)
    with pytest.raises(MilbenchError, match="pip install torch transformers"):
        Pretrained().pin_revision()


@pytest.mark.skipif(not os.environ.get("MILBENCH_REQUIRE_DATA"), reason="downloads a model")
def test_the_default_model_finds_the_outlier_tile(tmp_path):
    picture(0, (2, 0)).save(tmp_path / "a.png")
    feature = Pretrained(tile=TILE).pin_revision()
    extraction = feature.extract(tmp_path / "a.png")
    assert len(feature.revision) == 40 and extraction.descriptors.shape == (6, 384)
    distances = np.linalg.norm(
        extraction.descriptors - np.median(extraction.descriptors, axis=0), axis=1
    )
    assert extraction.points[distances.argmax()].tolist() == [2 * TILE, 0, TILE, TILE]
