"""A small image model with random weights, and images with an optional marked tile."""

import numpy as np
import pytest
from PIL import Image

TILE = 32


def save_network(directory, seed=0):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.ViTConfig(
        **sizes, num_hidden_layers=1, image_size=16, patch_size=8, initializer_range=0.3
    )
    transformers.ViTForImageClassification(config).save_pretrained(directory)
    (directory / "preprocessor_config.json").write_text(
        '{"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}'
    )
    return directory


def picture(seed, mark=None):
    """Draw 3 x 2 noisy striped tiles; the tile at `mark` (column, row) is red."""
    pixels = np.random.default_rng(seed).integers(60, 80, (2 * TILE, 3 * TILE, 3), np.uint8)
    pixels[np.arange(2 * TILE) % 16 < 8] += 120
    if mark:
        x, y = TILE * np.array(mark)
        pixels[y : y + TILE, x : x + TILE, 0] = 255
        pixels[y : y + TILE, x : x + TILE, 1:] //= 3
    return Image.fromarray(pixels)
