from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from milbench.errors import MilbenchError
from milbench.media.clip import Clip
from milbench.plugins.features import Stipdet

HEADER = "# point-type y-norm x-norm t-norm y x t sigma2 tau2 dscr-hog(72) dscr-hof(90)"


def format_row(t=9, value=0.25, version=2, separator=" "):
    """Format a point at x = 30, y = 20, with sigma2 = 8 and tau2 = 2."""
    prefix = [5, 0.1, 0.2, 0.3, 20, 30, t, 8, 2] if version == 2 else [4, 30, 20, t, 8, 2, 1e-7]
    return separator.join(map(str, [*prefix, *[value] * 162, ""]))


def write_lines(path, *lines, end="\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(line + end for line in lines).encode())


def extract_times(root, clip):
    return Stipdet(str(root)).extract(clip).points[:, 2].tolist()


def test_a_real_file_matches_numpy_loadtxt(real_data):
    directory = real_data("stipdet")
    extraction = Stipdet(str(directory)).extract(directory / "walk-simple.avi")
    table = np.loadtxt(directory / "walk-simple.txt", np.float32)
    assert extraction.descriptors.shape == (239, 162)
    np.testing.assert_array_equal(extraction.descriptors, table[:, 9:])
    np.testing.assert_array_equal(extraction.points, table[:, [5, 4, 6, 7, 8]])


@given(
    videos=st.dictionaries(
        st.text("abé 1_", min_size=1).filter(lambda name: name == name.strip()),
        st.lists(st.tuples(st.integers(0, 10**5), st.floats(0, 1, width=32)), max_size=3),
        min_size=1,
        max_size=4,
    ),
    version=st.sampled_from([1, 2]),
    separator=st.sampled_from([" ", "\t"]),
    end=st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_a_file_of_many_videos_round_trips(tmp_path_factory, videos, version, separator, end):
    path = tmp_path_factory.mktemp("many") / "all.txt"
    lines = [HEADER]
    for name, points in videos.items():
        lines += [f"# {name}", *(format_row(t, value, version, separator) for t, value in points)]
    write_lines(path, *lines, end=end)
    for name, points in videos.items():
        extraction = Stipdet(str(path)).extract(f"{name}.avi")
        assert extraction.points.tolist() == [[30, 20, t, 8, 2] for t, _ in points]
        assert extraction.descriptors.tolist() == [[value] * 162 for _, value in points]
        assert extraction.descriptors.shape == (len(points), 162)


@given(index=st.integers(0, 170), junk=st.binary(max_size=12))
def test_a_corrupt_field_raises_an_error_with_its_line(tmp_path_factory, index, junk):
    path = tmp_path_factory.mktemp("corrupt") / "a.txt"
    fields = format_row().encode().split()
    fields[index] += b"?" + junk  # no number contains a question mark
    path.write_bytes(
        b"\n".join([HEADER.encode(), b"# a", format_row().encode(), b" ".join(fields)])
    )
    with pytest.raises(MilbenchError, match=r"a\.txt, line 4: "):
        Stipdet(str(path)).extract("a.avi")


@pytest.mark.parametrize("n_fields", [1, 168, 169, 170])
def test_a_truncated_row_is_rejected_even_at_the_length_of_version_1(tmp_path, n_fields):
    write_lines(tmp_path / "a.txt", format_row(), " ".join(format_row().split()[:n_fields]))
    with pytest.raises(MilbenchError, match=rf"a\.txt, line 2: has {n_fields} values"):
        extract_times(tmp_path, "a.avi")


@pytest.mark.parametrize(
    ("file_name", "heading"),
    [
        ("a.1.txt", [HEADER]),
        ("deep/a.1.avi.TXT", []),
        ("a.1.txt", [HEADER, "# temporary"]),
        ("other.txt", ["# C:\\clips\\a.1.AVI"]),
        ("other.txt", ["# STIP-format-1.0", '# source: "x/a.1.avi" frame-width:160', HEADER]),
    ],
)
def test_a_clip_is_found_by_the_name_of_the_file_or_of_its_section(tmp_path, file_name, heading):
    write_lines(tmp_path / file_name, *heading, format_row(7))
    write_lines(tmp_path / "README.txt", "Features for the clips")
    assert extract_times(tmp_path, "clips/a.1.mp4") == [7]
    assert extract_times(tmp_path, Clip("id", Path("clips.zip"), "a.1.avi")) == [7]


def test_only_points_in_the_frame_range_are_kept(tmp_path):
    write_lines(tmp_path / "a.txt", *map(format_row, [9, 10, 19, 20]))
    assert extract_times(tmp_path, Clip("a-2", Path("a.avi"), frames=(10, 20))) == [10, 19]


def test_duplicate_names_are_resolved_by_directory_or_rejected(tmp_path):
    root = tmp_path / "features"
    clips = tmp_path / "clips"
    for action in "walk", "run":
        write_lines(clips / action / "01.avi")
    write_lines(root / "walk/01.txt", format_row(1))
    with pytest.raises(MilbenchError, match=r"run/01\.avi: there is no file 01\.txt"):
        extract_times(root, clips / "run/01.avi")
    write_lines(root / "run/01.txt", format_row(2))
    assert [extract_times(root, clips / action / "01.avi") for action in ("walk", "run")] == [
        [1],
        [2],
    ]
    with pytest.raises(MilbenchError, match=r"both in .*run/01\.txt.* and in .*walk/01\.txt"):
        extract_times(root, "elsewhere/01.avi")


def test_the_cache_input_changes_only_with_the_rows_of_that_clip(tmp_path):
    def read_cache_inputs():
        clips = (Clip(name, Path(f"{name}.avi")) for name in "ab")
        return [Stipdet(str(tmp_path)).open_input(clip).read() for clip in clips]

    write_lines(tmp_path / "all.txt", "# a", format_row(1), "# b", format_row(2))
    before = read_cache_inputs()
    write_lines(tmp_path / "all.txt", "# a", format_row(1), format_row(100), "# b", format_row(2))
    assert [old == new for old, new in zip(before, read_cache_inputs(), strict=True)] == [
        False,
        True,
    ]
    assert extract_times(tmp_path, "a.avi") == [1, 100]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (" ".join(format_row().split()[:50]), "has 50 values"),
        (format_row(value="0,5"), "not a number"),
        (format_row(value="nan"), "NaN"),
        (format_row(value="1e99"), "too large"),
    ],
    ids=["truncated", "comma", "nan", "overflow"],
)
def test_an_invalid_row_raises_an_error_with_file_and_line(tmp_path, line, cause):
    write_lines(tmp_path / "all.txt", HEADER, "# a", format_row(), "# b", format_row(), line)
    with pytest.raises(MilbenchError, match=rf"all\.txt, line 6: .*{cause}"):
        extract_times(tmp_path, "b.avi")


def test_a_missing_root_raises_an_error(tmp_path):
    with pytest.raises(MilbenchError, match=r"needs feature\.root"):
        Stipdet().extract("a.avi")
    with pytest.raises(MilbenchError, match="absent does not exist"):
        extract_times(tmp_path / "absent", "a.avi")
