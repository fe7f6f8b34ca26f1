"""A damaged file gives a MilbenchError, or leaves the undamaged bags unchanged."""

import io
import os
import random

import numpy as np
import pytest
from bag_files import BAG_INDICES, FEATURES, IS_WITNESS, create_frame
from bag_formats import ARRAYS, FLAT_ARFF, RELATIONAL_ARFF, SVM

from milbench.data.loading import read_input
from milbench.errors import MilbenchError
from milbench.plugins.datasets import File

ROUND_COUNT = int(os.environ.get("MILBENCH_FUZZ_ROUNDS", 60))
FRAGMENTS = [bytes([byte]) for byte in b",;\t \n\r\"'\\#%@?{}:-+.e019\0\xff"] + [
    text.encode() for text in ["", "nan", "inf", "1e999", "9" * 30, "label", "bag", "é", "٣", "²"]
]


def serialize(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


FULL = create_frame(subject=BAG_INDICES // 2, fold=BAG_INDICES % 2, witness=IS_WITNESS)
C45 = create_frame()[["bag", *FEATURES, "label"]]
TEXT_FILES = {
    "full.csv": FULL.to_csv(index=False).encode(),
    "german.csv": b"Title\n" + create_frame().to_csv(sep=";", decimal=",").encode(),
    "c45.data": C45.to_csv(index=False, header=False).encode(),
    "flat.arff": FLAT_ARFF.encode(),
    "relational.arff": RELATIONAL_ARFF.encode(),
    "sparse.svm": SVM.encode(),
}
FILES = TEXT_FILES | {
    "typed.parquet": serialize(FULL.to_parquet),
    "one.npy": serialize(lambda file: np.save(file, ARRAYS[0])),
}


def get_feature_names(name):
    return ["f1", "f2", "f3"] if name.endswith((".data", ".svm", ".npy")) else FEATURES


def corrupt_bytes(content, rng):
    for _ in range(rng.choice([1, 1, 2, 5])):
        start = rng.randrange(len(content) + 1)
        stop = start + rng.choice([0, 0, 1, 1, 3, 20, len(content)])
        replacement = rng.choice([*FRAGMENTS, content[start:stop] * 2])
        content = content[:start] + replacement + content[stop:]
    return content


def read_or_reject(path):
    """Return the bags of both entry points, except where one raises an error naming the file."""
    results = []
    for read in (
        lambda: File(str(path)).load().items,
        lambda: read_input(path, get_feature_names(path.name), None).bags,
    ):
        try:
            results.append(read())
        except MilbenchError as error:
            assert path.name in str(error)
    return results


@pytest.mark.parametrize("name", FILES)
def test_arbitrary_damage_raises_only_milbench_errors(tmp_path, name):
    rng = random.Random(name)
    for _ in range(ROUND_COUNT):
        (tmp_path / name).write_bytes(corrupt_bytes(FILES[name], rng))
        for bags in read_or_reject(tmp_path / name):
            assert np.isfinite(bags.matrix).all()


@pytest.mark.parametrize("name", TEXT_FILES)
def test_damage_to_the_last_bag_leaves_other_bags_unchanged(tmp_path, name):
    rng = random.Random(name)
    *lines, last_line = TEXT_FILES[name].splitlines(keepends=True)
    accepted_count = 0
    for _ in range(ROUND_COUNT):
        (tmp_path / name).write_bytes(b"".join(lines) + corrupt_bytes(last_line, rng))
        for bags in read_or_reject(tmp_path / name):
            accepted_count += 1
            bags_by_id = {i.removeprefix("b"): bag for i, bag in zip(bags.ids, bags, strict=True)}
            for number, expected in enumerate(ARRAYS[:-1], start=1):
                # A damaged id may add the last row to another bag, and a .svm index a feature.
                actual = bags_by_id[str(number)][: len(expected), :3]
                np.testing.assert_array_equal(actual, expected.astype(np.float32))
    assert 0 < accepted_count < 2 * ROUND_COUNT


@pytest.mark.parametrize("name", TEXT_FILES)
@pytest.mark.parametrize("garbage", [b"0.x1", b"1e999", b"nan", b"\xff"])
def test_invalid_feature_value_is_always_rejected(tmp_path, name, garbage):
    for value in ARRAYS[4][:, 1]:
        cell = str(value).replace(".", "," if name == "german.csv" else ".").encode()
        assert cell in TEXT_FILES[name]
        (tmp_path / name).write_bytes(TEXT_FILES[name].replace(cell, garbage, 1))
        assert read_or_reject(tmp_path / name) == []
