"""Directories of bag files with their labels and splits, in the layouts that researchers have."""

import gzip
import shlex
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from PIL import Image
from scipy import sparse
from scipy.io import savemat

from milbench.data.loading import read_input, read_provenance
from milbench.errors import MilbenchError, OverrideRequiredError
from milbench.io.formats import read_source
from milbench.media.decoder import Decoder
from milbench.plugins.datasets import File, Images, Videos

NAMES = [f"s{index:02}" for index in range(12)]
LABELS = ["normal", "tumour"] * 6
BAGS = [np.random.default_rng(i).normal(size=(3 + i % 4, 5)).astype("f4") for i in range(12)]
TABLE = pd.DataFrame({"slide_id": NAMES, "label": LABELS})
CSV = TABLE.to_csv(index=False)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_parent(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return Path(name)


def write_text(name, text):
    create_parent(name).write_text(text)


def save_bags(directory="bags", names=NAMES, bags=BAGS):
    for name, bag in zip(names, bags, strict=True):
        np.save(create_parent(f"{directory}/{name}.npy"), bag)


def save_hdf5(directory, names=NAMES, bags=BAGS, **attributes):
    for name, bag in zip(names, bags, strict=False):
        with h5py.File(create_parent(f"{directory}/{name}.h5"), "w") as file:
            file.create_dataset("features", data=bag).attrs.update(attributes)


def assert_expected_bags(data):
    assert data.labels.tolist() == LABELS
    np.testing.assert_allclose(data.items.matrix, np.vstack(BAGS), atol=1e-6)


def load_after_override(dataset_class, expected_key, **parameters):
    """Expect a stop, and load again with the override that it offers."""
    with pytest.raises(OverrideRequiredError) as caught:
        dataset_class(**parameters).load()
    (override,) = OverridesParser.create().parse_overrides(caught.value.overrides)
    assert override.key_or_group == f"dataset.{expected_key}"
    assert shlex.quote(caught.value.overrides[0]) in str(caught.value)
    return dataset_class(**parameters | {expected_key: override.value()}).load()


def get_part_indices(data):
    return [{part: np.flatnonzero(mask).tolist() for part, mask in s.items()} for s in data.splits]


@pytest.mark.parametrize("name", ["clinical.csv.zip", "clinical.tsv.gz"])
def test_compressed_table_is_found_and_read(name):
    save_bags()
    TABLE.to_csv(f"bags/{name}", sep="\t" if "tsv" in name else ",", index=False)
    assert_expected_bags(File("bags").load())


def test_invalid_archives_are_named():
    save_bags()
    with zipfile.ZipFile("two.zip", "w") as archive:
        archive.writestr("a.csv", CSV)
        archive.writestr("b.csv", CSV)
    Path("cut.csv.gz").write_bytes(gzip.compress(CSV.encode())[:-12])
    with pytest.raises(MilbenchError, match=r"two\.zip: .* has 2"):
        File("bags", label_table="two.zip").load()
    with pytest.raises(MilbenchError, match=r"cut\.csv\.gz: This is damaged"):
        File("bags", label_table="cut.csv.gz").load()


@pytest.mark.parametrize(
    "header", ["0,1", "#Sample,Status\n#Its id,Its status\n#STRING,STRING\n#1,1\nSAMPLE_ID,STATUS"]
)
def test_header_of_pandas_or_cbioportal_is_not_a_row(header):
    save_bags()
    write_text("bags/clinical.txt", CSV.replace("slide_id,label", header))
    assert_expected_bags(File("bags").load())


def test_camelyon_reference_loads_without_a_header():
    save_bags()
    extra = ["None,None", "IDC,Macro", "None,None", "ILC,Micro"] * 3
    write_text(
        "bags/reference.csv", "\n".join(map(",".join, zip(NAMES, LABELS, extra, strict=True)))
    )
    data = File("bags").load()
    assert_expected_bags(data)
    assert data.subjects is None


@pytest.mark.parametrize("column", ["ID", "case_id", "Barcode"])
@pytest.mark.parametrize("prefix", ["TCGA-AB-100", "P"])
def test_labels_by_patient_apply_to_each_slide(column, prefix):
    patients = [f"{prefix}{index}" for index in range(6)]
    save_bags(names=[f"{patient}-01Z-DX{n}" for patient in patients for n in (1, 2)])
    pd.DataFrame({column: patients, "status": LABELS[:6]}).to_csv("bags/clinical.csv", index=False)
    data = File("bags").load()
    assert data.subjects.tolist() == np.repeat(patients, 2).tolist()
    assert data.labels.tolist() == np.repeat(LABELS[:6], 2).tolist()
    joined = File("bags", bag=column).load()
    assert joined.items.ids.tolist() == patients
    np.testing.assert_array_equal(joined.items[1], np.vstack(BAGS[2:4]))


def test_patient_bags_join_slides_although_patient_numbers_name_files():
    save_bags(names=range(12))
    table = pd.DataFrame({"slide": range(12), "patient": [*range(6)] * 2, "label": LABELS})
    table.to_csv("bags/labels.csv", index=False)
    data = File("bags", bag="patient").load()
    assert data.labels.tolist() == LABELS[:6]
    np.testing.assert_array_equal(data.items[1], np.vstack([BAGS[1], BAGS[7]]))


def test_patient_bag_cannot_span_split_directories():
    save_bags("bags/train", NAMES[:6], BAGS[:6])
    save_bags("bags/test", NAMES[6:], BAGS[6:])
    TABLE.assign(patient=list("abcdef") * 2).to_csv("bags/labels.csv", index=False)
    with pytest.raises(MilbenchError, match="Bag a has files in both train and test"):
        File("bags", bag="patient").load()


@pytest.mark.parametrize("rows", ["s12,normal\ns13,other\n", ",normal\n,tumour\n"])
def test_rows_without_a_file_stop_and_are_then_counted(rows):
    save_bags()
    write_text("bags/labels.csv", CSV + rows)
    data = load_after_override(File, "skip_absent", path="bags")
    assert_expected_bags(data)
    assert any(note.startswith("Left out 2 rows without a file") for note in data.notes)


def test_rows_without_a_picture_stop_and_are_then_counted():
    for name in NAMES[:10]:
        Image.new("RGB", (8, 8)).save(f"{name}.png")
    TABLE.assign(slide_id=[f"{name}.png" for name in NAMES]).to_csv("list.csv", index=False)
    data = load_after_override(Images, "skip_absent", path="list.csv")
    assert data.labels.tolist() == LABELS[:10]
    assert any(note.startswith("Left out 2 rows without a file") for note in data.notes)


def test_class_directories_give_labels_although_file_names_recur():
    for label in ("normal", "tumour"):
        save_bags(f"bags/{label}", NAMES[:6], BAGS[label == "tumour" :: 2])
    data = File("bags").load()
    assert data.labels.tolist() == sorted(LABELS)
    np.testing.assert_array_equal(data.items.matrix, np.vstack(BAGS[::2] + BAGS[1::2]))


def test_table_beside_the_features_has_priority_over_subdirectories():
    save_bags("features/batch1", NAMES[:6], BAGS[:6])
    save_bags("features/batch2", NAMES[6:], BAGS[6:])
    write_text("clinical.csv", CSV)
    assert_expected_bags(File("features").load())


def test_table_above_an_arbitrary_directory_is_not_used():
    save_bags("my_features")
    write_text("labels.csv", CSV)
    with pytest.raises(MilbenchError, match="needs one table"):
        File("my_features").load()


def test_one_of_several_tables_needs_a_named_label():
    save_bags()
    TABLE.rename(columns={"label": "site"}).to_csv("bags/slides.csv", index=False)
    write_text("bags/clinical.csv", "patient,status\na,low\n")
    with pytest.raises(MilbenchError, match=r"No column of slides\.csv"):
        File("bags").load()
    assert_expected_bags(File("bags", label="site").load())


@pytest.mark.parametrize("pattern", ["{}.csv", "cam16_{}_labels.csv"])
def test_table_for_each_part_gives_labels_and_split(pattern):
    save_bags()
    parts = {"train": range(6), "validation": range(6, 8), "test": range(8, 12)}
    for part, rows in parts.items():
        TABLE.iloc[rows].to_csv(f"bags/{pattern.format(part)}", index=False)
    data = load_after_override(File, "splits", path="bags")
    assert_expected_bags(data)
    assert get_part_indices(data) == [{part: list(rows) for part, rows in parts.items()}]


def test_label_tables_may_be_the_parts_with_an_unconventional_header():
    save_bags()
    table = TABLE.set_axis(["name", "status"], axis=1)
    table[:8].to_csv("train.csv", index=False)
    table[8:].to_csv("test.csv", index=False)
    data = File("bags", label_table=["train.csv", "test.csv"], label="status").load()
    assert_expected_bags(data)
    assert get_part_indices(data) == [{"train": [*range(8)], "test": [*range(8, 12)]}]


def test_split_table_named_like_a_test_list_is_read_as_a_table():
    save_bags()
    write_text("bags/labels.csv", CSV)
    parts = ["train"] * 6 + ["unused"] * 2 + ["test"] * 4
    write_text("test_split.txt", "\n".join(map("{}.svs\t{}".format, NAMES, parts, strict=True)))
    data = File("bags", splits="test_split.txt").load()
    assert get_part_indices(data) == [{"train": [*range(6)], "test": [*range(8, 12)]}]


@pytest.mark.parametrize("names", [("{}", "{}_label"), ("{}_slide_id", "label_{}")])
def test_ids_and_labels_side_by_side_give_labels_and_split(names):
    save_bags()
    parts = {"train": TABLE[:8], "test": TABLE[8:].reset_index(drop=True)}
    tables = [
        rows.set_axis([n.format(part) for n in names], axis=1) for part, rows in parts.items()
    ]
    pd.concat(tables, axis=1).to_csv("fold0.csv")
    data = File("bags", splits="fold0.csv").load()
    assert_expected_bags(data)
    assert get_part_indices(data) == [{"train": [*range(8)], "test": [*range(8, 12)]}]


@pytest.mark.parametrize(
    "pattern", ["ucf-i3d-{}-10crop.list", "Anomaly_{}.txt", "{}", "x_{}list.lst"]
)
def test_lists_are_paired_whatever_their_prefix_and_suffix(pattern):
    save_bags()
    write_text("bags/labels.csv", CSV)
    for part, names in {"train": NAMES[:6], "test": NAMES[8:]}.items():
        write_text(f"splits/{pattern.format(part)}", "".join(f"/data/{n}.npy\n" for n in names))
    for splits in ("splits", f"splits/{pattern.format('test')}"):
        data = File("bags", splits=splits).load()
        assert get_part_indices(data) == [{"train": [*range(6)], "test": [*range(8, 12)]}]


@pytest.mark.parametrize(("name", "header"), [("test_ids.txt", ""), ("holdout.csv", "slide_id\n")])
def test_list_of_test_bags_alone_trains_on_the_others(name, header):
    save_bags()
    write_text("bags/labels.csv", CSV)
    write_text(name, header + "\n".join(NAMES[8:]))
    data = File("bags", splits=name).load()
    assert get_part_indices(data) == [{"train": [*range(8)], "test": [*range(8, 12)]}]


def test_test_list_without_a_partner_is_rejected_beside_a_training_list():
    save_bags()
    write_text("bags/labels.csv", CSV)
    for name in ("a_train", "a_test", "b_test"):
        write_text(f"splits/{name}.txt", "s00\n")
    with pytest.raises(MilbenchError, match=r"b_test\.txt: This is no split"):
        File("bags", splits="splits").load()


def test_column_called_train_is_a_split_only_if_declared():
    save_bags()
    TABLE.assign(train=[1] * 8 + [0] * 4).to_csv("bags/labels.csv", index=False)
    data = File("bags").load()
    assert data.splits is None
    assert data.schema["roles"] == ["bag", "target", "ignored"]
    assert any("dataset.fold=train" in note for note in data.notes)
    declared = File("bags", fold="train").load()
    assert get_part_indices(declared) == [{"train": [*range(8)], "test": [*range(8, 12)]}]


@pytest.mark.parametrize(("suffix", "delimiter"), [(".txt", " "), (".csv", ","), (".tsv", "\t")])
def test_text_file_per_bag(suffix, delimiter):
    write_text("bags/clinical.csv", CSV)
    write_text("bags/README.txt", "Features of 12 slides\n")
    for name, bag in zip(NAMES, BAGS, strict=True):
        np.savetxt(f"bags/{name}{suffix}", bag, delimiter=delimiter)
    assert_expected_bags(File("bags").load())


def test_ids_labels_and_coordinates_of_a_text_bag_are_not_features():
    write_text("bags/labels.csv", CSV)
    for index, bag in enumerate(BAGS):
        frame = pd.DataFrame(bag, columns=list("abcde"))
        frame.assign(tile="t.png", x=1, y=2, label=index % 2).to_csv(f"bags/{NAMES[index]}.csv")
    data = File("bags").load()
    assert_expected_bags(data)
    assert (data.items.positions == [1, 2]).all()
    pd.DataFrame(BAGS[3], columns=list("bacde")).to_csv("bags/s03.csv")
    with pytest.raises(MilbenchError, match=r"s03\.csv: Its columns differ"):
        File("bags").load()


def test_trident_output_asks_for_one_of_two_encoders():
    write_text("job/labels.csv", CSV)
    save_hdf5("job/20x_256px_0px_overlap/features_conch_v15")
    for name, bag in zip(NAMES, BAGS, strict=True):
        path = create_parent(f"job/20x_256px_0px_overlap/patches/{name}_patches.h5")
        with h5py.File(path, "w") as file:
            file["coords"] = np.ones((len(bag), 2))
    assert File("job").load().items.positions is not None
    save_hdf5("job/20x_256px_0px_overlap/features_uni_v1", bags=[-bag for bag in BAGS])
    assert_expected_bags(load_after_override(File, "path", path="job"))


def test_table_of_stems_asks_for_one_of_two_directories():
    write_text("job/labels.csv", CSV)
    save_bags("job/features/conch")
    save_bags("job/features/uni", bags=[-bag for bag in BAGS])
    assert_expected_bags(load_after_override(File, "path", path="job"))


@pytest.mark.parametrize("convert", [np.array, np.asfortranarray, lambda bag: bag.astype(">f8")])
def test_numpy_array_in_a_pt_file(convert):
    torch = pytest.importorskip("torch")
    write_text("bags/labels.csv", CSV)
    for name, bag in zip(NAMES, BAGS, strict=True):
        torch.save(convert(bag), f"bags/{name}.pt")
    assert_expected_bags(File("bags").load())
    torch.save(np.array([[1, "a"]], object), "bags/s03.pt")
    with pytest.raises(MilbenchError, match=r"s03\.pt: A bag is a 2-D array of real numbers"):
        File("bags").load()


def test_one_vector_per_slide_is_one_instance():
    write_text("bags/labels.csv", CSV)
    save_hdf5("bags", bags=[bag[0] for bag in BAGS])
    np.testing.assert_array_equal(File("bags").load().items.matrix, [bag[0] for bag in BAGS])


@pytest.mark.parametrize("axis", [0, 1])
def test_crops_are_averaged(axis):
    write_text("bags/labels.csv", CSV)
    save_bags(bags=[np.stack([bag - 1, bag, bag + 1], axis) for bag in BAGS])
    data = File("bags").load()
    assert_expected_bags(data)
    assert any(f"Averaged the crops, which are axis {axis}" in note for note in data.notes)


def test_clip_of_one_snippet_is_not_taken_for_a_batch():
    save_bags(names="ab", bags=[np.ones((1, 10, 2)), np.ones((3, 10, 2))])
    assert np.diff(read_input(Path("bags"), ["f1", "f2"], None).bags.offsets).tolist() == [1, 3]


@pytest.mark.parametrize("convert", [np.array, sparse.csr_matrix])
def test_anndata_is_read_and_aligned_by_gene_name(convert):
    anndata = pytest.importorskip("anndata")
    sizes = list(map(len, BAGS))
    cells = anndata.AnnData(convert(np.vstack(BAGS)))
    cells.var_names = list("abcde")
    cells.obs["donor"] = np.repeat(NAMES, sizes)
    cells.obs["disease"] = np.repeat(LABELS, sizes)
    cells.obs["n_counts"] = np.arange(sum(sizes)) / 2
    cells.write_h5ad("cells.h5ad")
    cells[:, ::-1].copy().write_h5ad("reversed.h5ad")
    data = File("cells.h5ad", bag="donor", label="disease").load()
    assert_expected_bags(data)
    bags = read_input(Path("reversed.h5ad"), data.feature_names, data.schema).bags
    assert bags.ids.tolist() == NAMES
    np.testing.assert_array_equal(bags.matrix, data.items.matrix)


def test_animated_gif_is_a_clip_with_its_frames_and_rate():
    frames = [Image.new("L", (32, 32), 40 * index) for index in range(5)]
    for name in ("sit/a", "wave/b"):
        path = create_parent(f"clips/{name}.gif")
        frames[0].save(path, save_all=True, append_images=frames[1:], duration=80)
    data = Videos("clips").load()
    assert data.labels.tolist() == ["sit", "wave"]
    assert [interval for _, interval in Decoder(data.items[0])] == pytest.approx([0.08] * 5)
    for name in ("sit/a", "wave/b"):
        Path(f"clips/{name}.mp4").touch()
    assert [clip.id for clip in Videos("clips").load().items] == ["sit/a.mp4", "wave/b.mp4"]


def test_miml_files_have_a_column_per_label():
    cells = np.empty((3, 1), object)
    cells[:, 0] = BAGS[:3]
    names = np.array([["sea"], ["trees"]], object)
    savemat("scene.mat", {"bags": cells, "targets": [[1, -1, 1], [-1, -1, 1]], "class_name": names})
    write_text("x_features.txt", "bag_id, [features]\n3,0.5,1\n1,2,3\n3,4,5\n")
    write_text("x_bag_labels.txt", "bag_id, [labels]\n1,1\n2\n3,1,2\n")
    write_text("x_class_names.txt", "1\tsea\n2\ttrees")
    for name, sizes in {"scene.mat": [3, 4, 5], "x_features.txt": [1, 0, 2]}.items():
        source = read_source(Path(name))
        assert source.table.names == ["bag", "sea", "trees"]
        assert [c.to_pylist() for c in source.table.columns] == [[1, 2, 3], [1, 0, 1], [0, 0, 1]]
        assert source.sizes.tolist() == sizes


TRIDENT = {"encoder": "uni_v1", "patch_size_level0": 512}
STAMP = {"extractor": "uni_v1", "unit": "um", "tile_size_um": 256.0}


@pytest.mark.parametrize(("attributes", "unit", "size"), [(TRIDENT, "px", 512), (STAMP, "um", 256)])
def test_provenance_comes_from_hdf5_attributes(attributes, unit, size):
    write_text("bags/labels.csv", CSV)
    save_hdf5("bags", **attributes)
    expected = {"encoder": "uni_v1", "coordinate_unit": unit, "patch_size": size}
    assert File("bags").load().provenance == expected
    assert read_provenance(Path("bags/s00.h5")) == expected
    assert read_provenance(Path("bags/labels.csv")) == {}


@pytest.mark.parametrize(("other", "key"), [({"encoder": "conch"}, "encoder"), (STAMP, "unit")])
def test_mixed_encoders_or_units_stop(other, key):
    for directory, attributes in {"bags": TRIDENT, "external": other}.items():
        write_text(f"{directory}/labels.csv", CSV)
        save_hdf5(directory, **attributes)
    with pytest.raises(MilbenchError, match=f"{key} of dataset.external"):
        File("bags", external="external").load()
    save_hdf5("bags", NAMES[:1], **other)
    with pytest.raises(MilbenchError, match=rf"differ in their .*{key}: .*s00\.h5 and"):
        File("bags").load()
