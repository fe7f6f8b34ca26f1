import csv
import hashlib
import io
import zipfile
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loopback import serve_files

from milbench.errors import MilbenchError
from milbench.media.video import Video
from milbench.plugins.datasets import KTH, Weizmann, kth, weizmann

WEIZMANN_FILES = {
    action: [f"{name}.avi" for name, label in weizmann._ACTION_BY_ID.items() if label == action]
    for action in weizmann._BLOB_HASHES
}
KTH_FILES = {
    action: [f"person{number:02}_{action}_d1_uncomp.avi" for number in (1, 2)]
    for action in kth._ARCHIVE_SHA1
}
SEQUENCES = "".join(
    f"{name.removesuffix('_uncomp.avi')}\t\tframes\t11-20, 1-12\r\n"
    for names in KTH_FILES.values()
    for name in names
).encode()


def create_zip(names):
    """Return a zip file in which each member contains its own name."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, f"content of {name}")
    return buffer.getvalue()


def create_archives(names):
    return {f"{action}.zip": create_zip(members) for action, members in names.items()}


def write_layout(root, names, layout):
    files = {}
    if "zips" in layout:
        files |= create_archives(names)
    for action, members in names.items():
        for name in members if layout != "zips" else []:
            files[name if layout == "flat" else f"{action}/{name}"] = f"content of {name}".encode()
    for name, content in (files | {"._person01_boxing_d1_uncomp.avi": b""}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return str(root)


def summarize_data(data):
    def read_clip(clip):
        with clip.open() as file:
            return file.read()

    return [(c.id, read_clip(c)) for c in data.items], list(data.labels), list(data.subjects)


def download_dataset(dataset, module, files, root, monkeypatch):
    with serve_files(files) as server:
        monkeypatch.setattr(module, "BASE_URL", server.url)
        return dataset(str(root)).load()


@pytest.fixture(autouse=True)
def disable_public_urls(monkeypatch):
    for module in (kth, weizmann):
        monkeypatch.setattr(module, "BASE_URL", "invalid-url")


@pytest.mark.parametrize(("dataset", "names"), [(Weizmann, WEIZMANN_FILES), (KTH, KTH_FILES)])
@pytest.mark.parametrize("layout", ["flat", "zips", "directories and zips"])
def test_every_layout_gives_the_same_clips(tmp_path, dataset, names, layout):
    expected = dataset(write_layout(tmp_path / "expected", names, "directories")).load()
    other = dataset(write_layout(tmp_path / "other", names, layout)).load()
    assert (summarize_data(other), other.notes) == (summarize_data(expected), expected.notes)


def test_weizmann_has_90_clips_or_93_with_second_takes(tmp_path):
    root = write_layout(tmp_path, WEIZMANN_FILES, "flat")
    data = Weizmann(root).load()
    assert len(set(zip(data.labels, data.subjects, strict=True))) == len(data.items) == 90
    assert {"lena_run1", "lena_wave2"} <= {clip.id for clip in data.items}
    extended = Weizmann(root, second_takes=True).load()
    assert (data.n_expected, extended.n_expected, len(extended.items)) == (90, 93, 93)


def test_partial_dataset_loads_and_notes_unrecognised_files(tmp_path):
    data = Weizmann(write_layout(tmp_path, {"run": ["Lena_Run.AVI", "cat.avi"]}, "flat")).load()
    assert ([clip.id for clip in data.items], data.n_expected) == (["lena_run1"], 90)
    assert "cat.avi" in data.notes[0]


@pytest.mark.parametrize("dataset", [KTH, Weizmann])
def test_empty_directory_or_corrupt_zip_is_named_in_the_error(tmp_path, dataset):
    with pytest.raises(MilbenchError, match="contains no clip"):
        dataset(str(tmp_path)).load()
    (tmp_path / "run.zip").write_bytes(create_zip(["a.avi"])[:40])
    with pytest.raises(MilbenchError, match=r"run\.zip: is not an intact zip"):
        dataset(str(tmp_path)).load()


def test_weizmann_hashes_match_the_official_files(real_data):
    with real_data("weizmann-official-files.tsv").open() as file:
        official = {
            r["file"]: r["git_blob_sha1"][:16] for r in csv.DictReader(file, delimiter="\t")
        }
    assert official == {
        name: prefix
        for action, prefixes in weizmann._BLOB_HASHES.items()
        for name, prefix in zip(WEIZMANN_FILES[action], prefixes.split(), strict=True)
    }


def test_weizmann_download_is_verified_per_clip(real_data, tmp_path, monkeypatch):
    clip = (real_data("video-samples") / "lena_run1.avi").read_bytes()
    prefix = weizmann._BLOB_HASHES["run"].split()[WEIZMANN_FILES["run"].index("lena_run1.avi")]
    monkeypatch.setattr(weizmann, "_BLOB_HASHES", {"run": prefix})
    monkeypatch.setattr(weizmann, "_ACTION_BY_ID", {"lena_run1": "run"})

    def download_archive(name, content):
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(name, content)
        files = {"run.zip": buffer.getvalue()}
        return download_dataset(Weizmann, weizmann, files, tmp_path / "set", monkeypatch)

    with pytest.raises(MilbenchError, match=r"lena_run1\.avi in run\.zip has the wrong checksum"):
        download_archive("lena_run1.avi", clip[:-1] + bytes([clip[-1] ^ 1]))
    with pytest.raises(MilbenchError, match=r"lena_run1\.avi is missing"):
        download_archive("other.avi", clip)
    assert len(list(Video(download_archive("lena_run1.avi", clip).items[0]))) == 28


def test_intact_kth_archive_with_unknown_hash_is_accepted_with_a_note(tmp_path, monkeypatch):
    files = create_archives(KTH_FILES) | {"00sequences.txt": SEQUENCES}
    known = {a: hashlib.sha1(files[f"{a}.zip"]).hexdigest() for a in KTH_FILES if a != "jogging"}
    monkeypatch.setattr(kth, "_ARCHIVE_SHA1", kth._ARCHIVE_SHA1 | known)
    data = download_dataset(KTH, kth, files, tmp_path / "set", monkeypatch)
    assert (len(data.items), data.n_expected) == (12, 599)
    assert [note.split()[0] for note in data.notes] == ["jogging.zip"]
    assert KTH(str(tmp_path / "set")).load().notes == data.notes


@pytest.mark.parametrize(
    ("archive", "cause"),
    [
        (create_zip(KTH_FILES["boxing"][:1]), "such as person02_boxing_d1"),
        (create_zip(KTH_FILES["boxing"]).replace(b"content", b"CONTENT"), "CRC"),
        (create_zip([*KTH_FILES["boxing"], "../outside"]), "outside"),
    ],
    ids=["incomplete", "damaged", "escaping"],
)
def test_invalid_kth_archive_is_rejected(tmp_path, monkeypatch, archive, cause):
    files = create_archives(KTH_FILES) | {"00sequences.txt": SEQUENCES, "boxing.zip": archive}
    with pytest.raises(MilbenchError, match=cause):
        download_dataset(KTH, kth, files, tmp_path / "set", monkeypatch)
    assert not (tmp_path / "set").exists()


def test_only_official_kth_clips_are_decoded_leniently(tmp_path):
    write_layout(tmp_path, {"boxing": ["person01_boxing_d3.avi", "person01_boxing_d4.avi"]}, "flat")
    write_layout(tmp_path, {"walking": ["person01_walking_d1.avi"]}, "zips")
    assert [clip.lenient for clip in KTH(str(tmp_path)).load().items] == [False, True, True]


def test_subsequences_require_and_follow_the_sequences_file(tmp_path):
    dataset = KTH(write_layout(tmp_path, KTH_FILES, "zips"), subsequences=True)
    with pytest.raises(MilbenchError, match=r"needs .*00sequences\.txt in"):
        dataset.load()
    (tmp_path / "00sequences.txt").write_bytes(SEQUENCES)
    data = dataset.load()
    assert [(clip.id, clip.frames) for clip in data.items[:2]] == [
        ("person01_boxing_d1_1", (10, 20)),
        ("person01_boxing_d1_2", (0, 12)),
    ]
    assert (len(data.items), data.n_expected, data.test.sum()) == (24, 2391, 12)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=3))
def test_frame_ranges_are_parsed_unless_empty_or_zero_based(tmp_path_factory, ranges):
    path = tmp_path_factory.getbasetemp() / "ranges.txt"
    path.write_text("person01_boxing_d1 frames " + ", ".join(f"{a}-{b}" for a, b in ranges))
    if all(1 <= first <= last for first, last in ranges):
        expected = [(first - 1, last) for first, last in ranges]
        assert kth._read_frame_ranges(path) == {"person01_boxing_d1": expected}
    else:
        with pytest.raises(MilbenchError, match="line 1"):
            kth._read_frame_ranges(path)


@pytest.mark.parametrize("field", ["", "3", "3-", "-3", "1-²", "1-2-3", "x", "1-" + "9" * 20])
def test_malformed_frame_range_is_rejected(tmp_path, field):
    path = tmp_path / "ranges.txt"
    path.write_text(f"person01_boxing_d1 frames 1-2,{field}", "utf-8")
    with pytest.raises(MilbenchError, match="line 1"):
        kth._read_frame_ranges(path)


def test_real_weizmann_is_balanced(real_data):
    data = Weizmann(str(real_data("weizmann"))).load()
    assert (set(Counter(data.labels).values()), set(Counter(data.subjects).values())) == ({9}, {10})


def test_real_kth_matches_the_official_ranges_and_split(real_data):
    root = real_data("kth")
    ranges = kth._read_frame_ranges(root / "00sequences.txt")
    assert (len(ranges), sum(map(len, ranges.values()))) == (599, 2391)
    data = KTH(str(root), subsequences=True).load()
    listed = (root / "00sequences.txt").read_text().partition("Test:")[2].splitlines()[0]
    test_subjects = {f"person{n.strip()}" for n in listed.replace("person", "").split(",")}
    assert set(data.subjects[data.test]) == test_subjects
    assert len(set(data.subjects[~data.test])) == 16
    assert len(list(Video(data.items[1]))) == 90  # person01_boxing_d1, frames 96-185
