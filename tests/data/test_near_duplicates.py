"""Rounded, partial and edited copies stay in one fold, and distinct items are not grouped."""

from functools import partial

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from video_files import write_video

from milbench import Bags, Clip, Data, MilbenchError
from milbench.data.validated import validate_data
from milbench.evaluation.protocols import KFold, Split
from milbench.evaluation.splitting import create_folds
from milbench.features.cache import FeatureCache
from milbench.features.duplicate_clips import find_duplicate_clips
from milbench.features.thumbnails import Thumbnail
from milbench.plugins.datasets import Images, Videos

COPY_FUNCTIONS = {
    "half precision": lambda bag, rng: bag.astype(np.float16),
    "two decimals": lambda bag, rng: rng.permutation(bag).round(2),
    "rounded subsample": lambda bag, rng: rng.permutation(bag)[: len(bag) // 3].round(3),
    "one decimal": lambda bag, rng: bag.round(1),
    "three digits": lambda bag, rng: np.char.mod("%.3g", bag).astype(float),
    "bfloat16": lambda bag, rng: ((np.float32(bag).view(np.uint32) + 2**15) >> 16 << 16).view("f"),
    "two decimals in half precision": lambda bag, rng: bag.round(2).astype(np.float16),
    "arithmetic error": lambda bag, rng: bag + rng.normal(0, 1e-6, bag.shape),
}
DISTINCT_BAG_GENERATORS = {
    "one feature": lambda rng: rng.normal(size=(100, 20, 1)),
    "one instance": lambda rng: np.exp(2 * rng.normal(size=(200, 1, 8))),
    "small counts": lambda rng: rng.poisson(1, (100, 6, 6)),
    "fingerprints": lambda rng: rng.random((100, 5, 64)) < 0.1,
    "one pool": lambda rng: rng.normal(size=(300, 8))[rng.integers(300, size=(100, 10))],
    "one blank patch": lambda rng: rng.normal(size=(20, 4, 8)) * [[0], [1], [1], [1]],
    "one template": lambda rng: (
        rng.normal(size=(8, 10)) + rng.normal(0, 0.002, (60, 8, 10))
    ).round(3),
    "discrete subsets": lambda rng: [
        np.eye(12)[rng.permutation(np.arange(60) % 12)[:size]] for size in range(3, 60)
    ],
    "subsets of a pool": lambda rng: [
        np.sin(np.outer(rng.permutation(40)[:size], range(8))) for size in [*range(3, 20)] * 3
    ],
    "index and weak signal": lambda rng: [
        np.column_stack([range(9), np.full(9, signal)]) for signal in (0, 0.31, 0.12)
    ],
    "similar bags": lambda rng: (
        rng.normal(size=(10, 1, 8)).repeat(4, 0) + rng.normal(0, 0.05, (40, 9, 8))
    ),
}


def validate_arrays(arrays, **fields):
    return validate_data(
        Data(Bags.from_arrays(arrays), np.arange(len(arrays)) % 2, **fields), "mine"
    )


@pytest.mark.parametrize("kind", COPY_FUNCTIONS)
@pytest.mark.parametrize(("n_bags", "size"), [(40, 12), (6, 2000)])
def test_near_duplicate_is_in_the_fold_of_its_original(kind, n_bags, size):
    rng = np.random.default_rng(size)
    bags = list(rng.normal(size=(n_bags, size, 10)))
    data = validate_arrays(bags + [COPY_FUNCTIONS[kind](bag, rng) for bag in bags])
    assert data.first_duplicates.tolist() == [*range(n_bags)] * 2
    folds, notes = create_folds(data, KFold(3), 0)
    assert not any(set(fold.train % n_bags) & set(fold.test % n_bags) for fold in folds)
    assert f"{n_bags} of 0" in notes[0]


@pytest.mark.parametrize("kind", DISTINCT_BAG_GENERATORS)
@pytest.mark.parametrize("seed", range(3))
def test_distinct_bags_are_not_grouped(kind, seed):
    arrays = DISTINCT_BAG_GENERATORS[kind](np.random.default_rng(seed))
    assert validate_arrays(arrays).first_duplicates.tolist() == [*range(len(arrays))]


def test_instance_common_to_all_bags_does_not_hide_duplicates():
    bags = np.random.default_rng(0).normal(size=(40, 12, 10))
    bags[:, 0] = 0
    assert validate_arrays([*bags, *bags[:, :8]]).first_duplicates.tolist() == [*range(40)] * 2


def test_split_between_copies_raises_unless_near_copies_is_false():
    bags = np.random.default_rng(0).normal(size=(10, 20, 5))
    arrays = [*bags, *bags.round(3)]
    with pytest.raises(MilbenchError, match=r"dataset\.near_copies=false"):
        create_folds(validate_arrays(arrays, test=np.arange(20) > 14), Split(), 0)
    data = validate_arrays(arrays, test=np.arange(20) > 14, near_copies=False)
    assert len(create_folds(data, Split(), 0)[0]) == 1


@pytest.mark.parametrize(
    ("rows", "is_copy"),
    [([2, 1, 0, 3, 3], True), ([0, 1, 2, 2, 3], False), ([0, 1, 2, 3, 4], False)],
)
def test_instances_must_match_one_for_one(rows, is_copy):
    instances = np.random.default_rng(0).normal(size=(5, 6))
    instances[2:] = instances[2] + [[0], [0.01], [0.02]]
    arrays = [instances[[0, 1, 2, 3, 3]], instances[rows].round(3)]
    assert validate_arrays(arrays).first_duplicates.tolist() == [0, 0 if is_copy else 1]


def test_overlapping_subsamples_of_one_bag_are_grouped():
    rng = np.random.default_rng(0)
    bags = rng.normal(size=(5, 40, 8))
    subsamples = [rng.permutation(bag)[:30] for _ in range(6) for bag in bags]
    assert validate_arrays([*bags, *subsamples]).first_duplicates.tolist() == [*range(5)] * 7


def validate_clips(dataset, cache_directory):
    match_clips = partial(find_duplicate_clips, cache=FeatureCache(cache_directory), n_jobs=1)
    return validate_data(dataset.load(), "clips", match_clips)


def create_texture(rng):
    return 128 + 400 * gaussian_filter(rng.normal(size=(64, 64)), 4)


def test_re_encoded_clips_are_grouped_and_clips_of_one_background_are_not(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    background = create_texture(rng)
    for index in range(10):
        frames = np.tile(background.clip(0, 200).astype(np.uint8), (20, 1, 1))
        for frame, (y, x) in zip(
            frames, np.linspace(*rng.integers(54, size=(2, 2)), 20, dtype=int), strict=True
        ):
            frame[y : y + 10, x : x + 10] = 255
        for suffix in [".avi", ".mp4"] if index < 3 else [".avi"]:
            write_video(tmp_path / f"clips/{index % 2}/{index}{suffix}", frames)
    (tmp_path / "clips/0/broken.avi").write_text("no video")

    def map_duplicates(**options):
        data = validate_clips(Videos(str(tmp_path / "clips"), **options), tmp_path / "cache")
        return {
            a: b for a, b in zip(data.ids, data.ids[data.first_duplicates], strict=True) if a != b
        }

    expected = {f"{n % 2}/{n}.mp4": f"{n % 2}/{n}.avi" for n in range(3)}
    assert map_duplicates() == expected and not map_duplicates(near_copies=False)
    (tmp_path / "clips/0/broken.avi").unlink()
    monkeypatch.setattr(Thumbnail, "extract_many", None)  # all thumbnails are cached
    assert map_duplicates() == expected


def test_resized_and_recompressed_image_is_a_duplicate(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(10):
        directory = tmp_path / "scans" / str(index % 2)
        directory.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(create_texture(rng).clip(0, 255).astype(np.uint8))
        image.save(directory / f"{index}.png")
        image.resize((96, 96)).save(directory / f"{index}.jpg", quality=50)
    data = validate_clips(Images(str(tmp_path / "scans")), tmp_path / "cache")
    assert data.first_duplicates.tolist() == np.repeat(range(0, 20, 2), 2).tolist()


def test_mirrored_and_trimmed_clips_are_grouped_and_other_motions_are_not(tmp_path):
    rng = np.random.default_rng(0)
    background = create_texture(rng).clip(0, 200).astype(np.uint8)
    for index in range(4):
        frames = np.tile(background, (60, 1, 1))
        path = gaussian_filter(rng.uniform(-20, 74, (60, 2)), (2, 0)).clip(0, 54).astype(int)
        for frame, (y, x) in zip(frames, path, strict=True):
            frame[y : y + 10, x : x + 10] = 255
        variants = [frames, frames[:, :, ::-1], frames[23:], frames[7:32, ::-1]]
        for variant, edited in enumerate(variants):
            suffix = ".mp4" if variant else ".avi"
            write_video(tmp_path / f"clips/{index // 2}/{index}_{variant}{suffix}", edited)
    data = validate_clips(Videos(str(tmp_path / "clips")), tmp_path / "cache")
    assert data.first_duplicates.tolist() == np.repeat(range(0, 16, 4), 4).tolist()


def find_duplicate_images(images, directory):
    clips = [Clip(str(index), directory / f"{index}.jpg") for index in range(len(images))]
    for clip, image in zip(clips, images, strict=True):
        image.save(clip.path, quality=70)
    return find_duplicate_clips(clips, FeatureCache(directory / "cache"), 1).tolist()


@pytest.mark.parametrize("size", [(96, 96), (128, 96)])
def test_mirrored_and_rotated_images_are_grouped(size, tmp_path):
    rng = np.random.default_rng(0)
    images = []
    for _ in range(5):
        image = Image.fromarray(create_texture(rng).clip(30, 225).astype(np.uint8)).resize(size)
        images += [image, *map(image.transpose, Image.Transpose)]
        images += [image.rotate(25), image.rotate(-50, expand=True)]
    assert find_duplicate_images(images, tmp_path) == np.repeat(range(0, 50, 10), 10).tolist()


@pytest.mark.parametrize("n_images", [12, 40])
def test_images_of_two_templates_with_independent_noise_are_not_grouped(n_images, tmp_path):
    rng = np.random.default_rng(0)
    templates = np.array([create_texture(rng), create_texture(rng)] * (n_images // 2))
    pixels = (templates + rng.normal(0, 10, templates.shape)).clip(0, 255).astype(np.uint8)
    assert find_duplicate_images([*map(Image.fromarray, pixels)], tmp_path) == [*range(n_images)]
