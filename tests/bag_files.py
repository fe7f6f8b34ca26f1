"""A small set of bags, for writing to files in many ways and reading back."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from milbench.errors import MilbenchError, OverrideRequiredError
from milbench.plugins.datasets import File
from milbench.utils.parameters import validate_parameters

SIZES = [3, 1, 4, 2, 5, 3, 2, 4, 3, 2, 4, 3]
FEATURES = ["width", "height", "mass"]
BAG_INDICES = np.repeat(np.arange(len(SIZES)), SIZES)
MATRIX = np.random.default_rng(0).normal(size=(len(BAG_INDICES), 3)).round(3)
IDS = [f"b{index + 1}" for index in range(len(SIZES))]
IS_POSITIVE = np.arange(len(SIZES)) % 3 == 0
ROWS = np.arange(len(BAG_INDICES))
POSITIVE_ROWS = IS_POSITIVE[BAG_INDICES]
#: The first instance of each positive bag.
IS_WITNESS = POSITIVE_ROWS & (np.diff(BAG_INDICES, prepend=-1) > 0)


def create_frame(**more):
    table = pd.DataFrame(
        {"bag": np.array(IDS)[BAG_INDICES], "label": IS_POSITIVE[BAG_INDICES].astype(int)}
    )
    return table.assign(**dict(zip(FEATURES, MATRIX.T, strict=True))).assign(**more)


def save_file(directory, content, name="bags.csv"):
    """Write text as it is, or a data frame as CSV, and return the path as text."""
    text = content if isinstance(content, str) else content.to_csv(index=False)
    (directory / name).write_text(text, encoding="utf-8", newline="")
    return str(directory / name)


def load_content(directory, content, name="bags.csv", **options):
    return File(save_file(directory, content, name), **options).load()


def parse_overrides(overrides):
    """Parse each override as Hydra does, into validated parameters of `File`."""
    parsed = OverridesParser.create().parse_overrides(overrides)
    parameters = [{each.key_or_group.removeprefix("dataset."): each.value()} for each in parsed]
    return [validate_parameters(File, each, "dataset") for each in parameters]


def parse_suggestions(path, match, **options):
    """Load `path`, expect an error, and parse each override in its message as a shell would."""
    with pytest.raises(MilbenchError, match=match) as raised:
        File(path, **options).load()
    overrides = re.findall(r"'dataset\.\w+=[^']+'|dataset\.\w+=[\w-]+", str(raised.value))
    return parse_overrides(shlex.split(" ".join(overrides)))


def get_required_options(path, match, **options):
    """Load `path`, expect an OverrideRequiredError, and return its overrides as parameters."""
    with pytest.raises(OverrideRequiredError, match=match) as raised:
        File(path, **options).load()
    parameters = parse_overrides(raised.value.overrides)
    return {name: value for each in parameters for name, value in each.items()}


def assert_instances(bags, matrix=MATRIX):
    assert bags.sizes.tolist() == SIZES
    np.testing.assert_array_equal(bags.stacked(), matrix.astype(np.float32))


def assert_bags(data):
    assert_instances(data.items)
    assert (data.labels == data.positive).tolist() == IS_POSITIVE.tolist()
