from pathlib import Path

import numpy as np
import pytest
from video_files import create_ramp_frames, write_video

from milbench.errors import MilbenchError
from milbench.media.video import Video
from milbench.plugins.datasets import Videos

NAMES = ["sit down/ann_1.MP4", "sit down/bo_1.mov", "wave/ann_1.webm", "wave/late/zoë_2.mkv"]
LABELS = ["sit down", "sit down", "wave", "wave"]
SUBJECTS = ["ann", "bo", "ann", "zoë"]
ROWS = list(zip(NAMES, LABELS, SUBJECTS, strict=True))


def create_files(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


@pytest.fixture
def root(tmp_path):
    return create_files(
        tmp_path / "my clips", [*NAMES, ".DS_Store", "wave/._a.mp4", "wave/Thumbs.db"]
    )


def write_table(path, header, row="{0},{1},{2}", rows=ROWS):
    path.write_text("\n".join([*filter(None, [header]), *(row.format(*r) for r in rows)]), "utf-8")
    return str(path)


def summarize_data(data):
    subjects = None if data.subjects is None else list(data.subjects)
    return [clip.id for clip in data.items], list(data.labels), subjects


def test_directories_are_classes_and_missing_subjects_are_noted(root):
    data = Videos(str(root)).load()
    assert summarize_data(data) == (NAMES, LABELS, None)
    assert "stratified" in " ".join(data.notes)
    assert "Left out" not in " ".join(data.notes)


@pytest.mark.parametrize("pattern", ["^[^_]+", r"(\w+)_\d", r"/(\w+)_\d\."])
def test_subjects_come_from_a_pattern(root, pattern):
    assert summarize_data(Videos(str(root), subject_pattern=pattern).load()) == (
        NAMES,
        LABELS,
        SUBJECTS,
    )


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("path,label,subject", "{0},{1},{2}"),
        ("", "{0},{1},{2}"),
        ("file,diagnosis,patient_id", "{0},{1},{2}"),
        ("\ufeffPerson;Clip;Action;Recording", "{2};7; {1} ;./{0}"),
    ],
)
def test_table_in_the_root_is_found_and_read(root, header, row):
    write_table(root / "clips.csv", header, row, ROWS[::-1])
    write_table(root / "people.csv", "name,age", "{2},30")
    assert summarize_data(Videos(str(root)).load()) == (NAMES, LABELS, SUBJECTS)


def test_table_elsewhere_with_another_systems_paths_and_its_own_names(root, tmp_path):
    rows = [(name.replace("/", "\\").replace("ë", "e\u0308"), *rest) for name, *rest in ROWS]
    path = write_table(tmp_path / "list.csv", "file,gesture,who", rows=rows)
    data = Videos(str(root), path, label="gesture", subject="who").load()
    assert summarize_data(data) == (NAMES, LABELS, SUBJECTS)
    with pytest.raises(MilbenchError, match=r"dataset\.label"):
        Videos(str(root), path).load()


def test_table_alone_is_enough(root):
    data = Videos(path=write_table(root / "list.txt", "path,label", "{0},{1}")).load()
    assert [clip.path for clip in data.items] == [root / name for name in NAMES]


def test_files_that_are_left_out_are_noted(root):
    create_files(root, ["wave/raw.braw"])
    assert "raw.braw" in " ".join(Videos(str(root)).load().notes)
    write_table(root / "clips.csv", "path,label,subject", rows=ROWS[1:])
    assert NAMES[0] in " ".join(Videos(str(root)).load().notes)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ([("a.mp4", "x", "y"), ("b.mp4", "x", "y")], r"(?s)row 6: .*a\.mp4.*row 7: .*b\.mp4"),
        ([(f"./{NAMES[0]}", "wave", "bo")], "Rows 2 and 6 both list"),
        ([("more.mp4", "wave", "Ann")], "Ann and ann differ only in case"),
        ([("more.mp4", "wave", "")], "Row 6 has a missing value in column subject"),
    ],
)
def test_invalid_table_raises_an_error(root, extra, message):
    write_table(
        create_files(root, ["more.mp4"]) / "clips.csv", "path,label,subject", rows=ROWS + extra
    )
    with pytest.raises(MilbenchError, match=message):
        Videos(str(root)).load()


def test_few_groups_may_be_treatments(root):
    write_table(root / "clips.csv", "path,label,group")
    with pytest.raises(MilbenchError, match=r"dataset\.subject=group"):
        Videos(str(root)).load()
    assert summarize_data(Videos(str(root), subject="group").load()) == (NAMES, LABELS, SUBJECTS)


def test_two_tables_need_a_choice(root):
    for name in ("train.csv", "test.csv"):
        write_table(root / name, "path,label,subject")
    with pytest.raises(MilbenchError, match=r"Choose one with dataset\.path"):
        Videos(str(root)).load()


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ([], {}, "No such file"),
        (["a/notes.txt"], {}, "no video files"),
        (["a/1.mp4", "2.mp4"], {}, r"have no class, such as 2\.mp4"),
        (["train/1.mp4", "test/2.mp4"], {}, "have no class"),
        (["train/a/1.mp4", "test/a/2.mp4", "more/a/3.mp4"], {}, r"more/a/3\.mp4 lies outside"),
        (["a/p1.mp4", "a/x.mp4"], {"subject_pattern": r"^p\d"}, r"1 of 2 clips, such as a/x\.mp4"),
        (["a/1.mp4"], {"subject_pattern": "*_"}, "not a regular expression"),
        (["a/1.mp4"], {"subject": "^p"}, "subject_pattern"),
    ],
)
def test_invalid_directory_raises_an_error(tmp_path, names, options, message):
    with pytest.raises(MilbenchError, match=message):
        Videos(str(create_files(tmp_path / "clips", names)), **options).load()


@pytest.mark.parametrize(
    ("names", "line"),
    [
        (["sip (0).mp4", "talk 1.mp4"], "{name} {label}"),
        (["clip_0.avi", "clip.1.avi"], "{stem} {label}"),
        (["c 0/1.jpg", "c 1/1.jpg"], "{directory} 1 {label}"),
    ],
)
def test_list_has_a_path_and_a_label_on_each_line(tmp_path, names, line):
    paths = [Path(name) for name in names]
    lines = [
        line.format(name=path, stem=path.stem, directory=path.parent, label=label)
        for label, path in enumerate(paths)
    ]
    (create_files(tmp_path, names) / "list.txt").write_text("\n".join(lines))
    expected = sorted((name.removesuffix("/1.jpg"), str(i)) for i, name in enumerate(names))
    for dataset in (Videos(path=str(tmp_path / "list.txt")), Videos(str(tmp_path))):
        ids, labels, subjects = summarize_data(dataset.load())
        assert (list(zip(ids, labels, strict=True)), subjects) == (expected, None)


def test_directory_of_frames_is_a_clip(tmp_path):
    create_files(
        tmp_path, [f"{clip}/img_{i}.jpg" for clip in ("sit/01", "wave/01") for i in range(3)]
    )
    assert summarize_data(Videos(str(tmp_path)).load()) == (
        ["sit/01", "wave/01"],
        ["sit", "wave"],
        None,
    )


@pytest.mark.parametrize("group", ["cam {}", "10{}"])
def test_column_that_groups_clips_is_the_subject_under_any_name(tmp_path, group):
    rows = [(f"{i:02}.mp4", "ab"[i % 2], group.format(i // 3), i % 7) for i in range(24)]
    create_files(tmp_path, [row[0] for row in rows])
    write_table(tmp_path / "clips.csv", "path,label,source,seconds", "{0},{1},{2},{3}.5", rows)
    assert Videos(str(tmp_path)).load().subjects.tolist() == [row[2] for row in rows]
    assert Videos(str(tmp_path), ignore="source").load().subjects is None
    write_table(tmp_path / "clips.csv", "path,label,source,day", "{0},{1},{2},{3}", rows)
    with pytest.raises(MilbenchError, match=r"source \(8 groups\), day \(7 groups\)"):
        Videos(str(tmp_path)).load()


@pytest.mark.parametrize(("people", "options"), [("uvwxyz", {}), ("xy", {"subject": "folder"})])
def test_directories_inside_the_classes_are_subjects(tmp_path, people, options):
    create_files(tmp_path, [f"{label}/{person}/1.mp4" for label in "ab" for person in people])
    assert Videos(str(tmp_path), **options).load().subjects.tolist() == [*people, *people]
    assert Videos(str(tmp_path), ignore="folder").load().subjects is None


def test_name_prefix_is_the_subject_unless_it_repeats_the_directory(tmp_path):
    pairs = [(action, person) for action in "abcdefg" for person in "uvwxyz"]
    people = create_files(tmp_path / "people", [f"{a}/{p}_{a}.mp4" for a, p in pairs])
    assert set(Videos(str(people)).load().subjects) == set("uvwxyz")
    actions = create_files(tmp_path / "actions", [f"{a}/{a}_{p}.mp4" for a, p in pairs])
    assert Videos(str(actions)).load().subjects is None


def test_mixed_cameras_come_to_one_size_and_rate(tmp_path):
    write_video(tmp_path / "a" / "small.webm", create_ramp_frames(15, 48, 64), 15)
    write_video(tmp_path / "b" / "large.MOV", create_ramp_frames(60, 240, 320), 60)
    data = Videos(str(tmp_path)).load()
    assert {np.shape(list(Video(clip))) for clip in data.items} == {(25, 144, 192)}
    assert "144 pixels and 25 frames" in " ".join(data.notes)
