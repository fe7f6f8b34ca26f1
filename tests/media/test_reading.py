import shutil
import zipfile
from fractions import Fraction

import av
import numpy as np
import pytest
from video_files import create_ramp_frames, decode_frame_indices, write_video

from milbench.media.clip import Clip, is_video, list_visible_files
from milbench.media.video import Video


def read_frames(path, **options):
    return list(Video(Clip("clip", path, **options)))


def draw_spot(height=48, width=64):
    image = np.zeros((height, width), np.uint8)
    image[8:16, 40:56] = 255
    return image


def compute_centroid(image):
    return np.argwhere(image > 127).mean(axis=0)[::-1]


@pytest.mark.parametrize(
    ("name", "shape"),
    [("lena_run1.avi", (28, 144, 180)), ("person25_boxing_d4_uncomp.avi", (460, 120, 160))],
)
def test_official_files_decode_to_their_true_length(real_data, name, shape):
    video = Video(Clip(name, real_data("video-samples") / name))
    assert np.shape(list(video)) == shape
    assert (video.n_frames, video.n_damaged) == (shape[0], 0)


@pytest.mark.parametrize(
    "suffix", [".avi", ".MP4", ".mov", ".mkv", ".webm", ".mpg", ".wmv", ".mts"]
)
@pytest.mark.parametrize("fps", [None, 25])
def test_every_frame_is_yielded_once_and_in_order(tmp_path, suffix, fps):
    path = write_video(tmp_path / "é 动作" / f"a b%d:c{suffix}", create_ramp_frames(30))
    frames = read_frames(path, fps=fps)
    assert decode_frame_indices(frames) == list(range(30))
    assert all(frame.flags.c_contiguous and frame.flags.writeable for frame in frames)


def test_reordered_frames_in_avi_keep_their_times(tmp_path):
    path = write_video(tmp_path / "a.avi", create_ramp_frames(30), codec="libx264")
    assert decode_frame_indices(read_frames(path, fps=25)) == list(range(30))


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuvj420p", "yuv444p", "yuv420p10le"])
@pytest.mark.parametrize("size", [None, 24])
def test_grey_spans_the_full_range_in_any_pixel_format(tmp_path, pix_fmt, size):
    levels = [0, 40, 128, 220, 255]
    frames = [np.full((48, 70), level, np.uint8) for level in levels]
    path = write_video(tmp_path / "a.mp4", frames, pix_fmt=pix_fmt)
    assert [frame.mean() for frame in read_frames(path, size=size)] == pytest.approx(levels, abs=2)


def test_colour_is_rgb_and_grey_is_its_luma(tmp_path):
    path = write_video(tmp_path / "a.mp4", [np.full((48, 64, 3), (200, 90, 30), np.uint8)])
    (frame,) = Video(Clip("a", path), colour=True)
    assert frame.mean(axis=(0, 1)) == pytest.approx([200, 90, 30], abs=4)
    assert read_frames(path)[0].mean() == pytest.approx(
        0.299 * 200 + 0.587 * 90 + 0.114 * 30, abs=2
    )


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation_metadata_is_applied(tmp_path, turns, mirrored):
    path = write_video(
        tmp_path / "a.mov",
        [draw_spot()],
        prepare=lambda s: s.set_display_rotation(90 * turns, mirrored),
    )
    expected = np.rot90(draw_spot(), turns)[:, :: -1 if mirrored else 1]
    assert np.array_equal(read_frames(path)[0] > 127, expected > 127)


@pytest.mark.parametrize("turns", [0, 1])
def test_points_map_back_to_the_files_pixels_and_frames(tmp_path, turns):
    frames = [draw_spot() * (t == 26) for t in range(40)]
    path = write_video(
        tmp_path / "a.mp4", frames, 50, prepare=lambda s: s.set_display_rotation(90 * turns)
    )
    video = Video(Clip("a", path, frames=(10, 40), size=24, fps=25))
    resized = np.array(list(video))
    assert resized.shape == (15, *np.rot90(draw_spot(), turns)[::2, ::2].shape)
    t = resized.sum(axis=(1, 2)).argmax()
    (point,) = video.convert_to_source_coordinates(
        np.array([[*compute_centroid(resized[t]), t, 4, 2]])
    )
    assert point == pytest.approx([*compute_centroid(np.rot90(draw_spot(), turns)), 26, 16, 8])


def test_wide_pixels_become_square_at_a_working_size(tmp_path):
    def set_wide_pixels(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    path = write_video(tmp_path / "a.mp4", create_ramp_frames(1), prepare=set_wide_pixels)
    (frame,) = read_frames(path, size=48)
    assert frame.shape == (48, 96)


@pytest.mark.parametrize("fps", [10, 24, 30, 60])
def test_resampling_selects_the_nearest_frames(tmp_path, fps):
    indices = decode_frame_indices(
        read_frames(write_video(tmp_path / "a.mp4", create_ramp_frames(fps), fps), fps=25)
    )
    assert len(indices) == 25
    assert np.abs(indices - np.minimum(np.arange(25) * fps / 25, fps - 1)).max() <= 0.5


@pytest.mark.parametrize("suffix", [".avi", ".mkv", ".mp4"])
def test_timestamp_gaps_are_not_counted_as_damage(tmp_path, suffix):
    path = write_video(tmp_path / f"a{suffix}", create_ramp_frames(5), timestamps=[0, 1, 2, 7, 8])
    video = Video(Clip("a", path))
    assert (decode_frame_indices(video), video.n_damaged) == ([0, 1, 2, 3, 4], 0)
    assert decode_frame_indices(read_frames(path, fps=25)) == [0, 1, 2, 2, 2, 3, 3, 3, 4]


def test_frames_hidden_by_an_edit_list_are_not_counted_as_damage(tmp_path):
    path = write_video(tmp_path / "a.mp4", create_ramp_frames(30), timestamps=range(-20, 10))
    video = Video(Clip("a", path))
    assert decode_frame_indices(video) == list(range(20, 30))
    assert video.n_damaged == 0


def test_a_corrupt_timestamp_does_not_stretch_the_clip(tmp_path):
    path = write_video(
        tmp_path / "a.mkv", create_ramp_frames(4), timestamps=[0, 1, 10**6, 10**6 + 1]
    )
    assert len(read_frames(path, fps=25)) == 3 + 2 * 25


def test_a_clip_shorter_than_one_output_frame_yields_one_frame(tmp_path):
    assert (
        len(read_frames(write_video(tmp_path / "a.mp4", create_ramp_frames(1), 240), fps=25)) == 1
    )


@pytest.mark.parametrize("declared", [0, 500])
def test_an_avi_header_with_zero_or_excess_frames_is_ignored(tmp_path, declared):
    data = bytearray(write_video(tmp_path / "a.avi", create_ramp_frames(20)).read_bytes())
    offset = data.index(b"strh") + 40
    assert int.from_bytes(data[offset : offset + 4], "little") == 20
    data[offset : offset + 4] = declared.to_bytes(4, "little")
    (tmp_path / "a.avi").write_bytes(data)
    assert decode_frame_indices(read_frames(tmp_path / "a.avi")) == list(range(20))


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {"frag_duration": "200000"}), ("a.webm", {"live": "1"})]
)
def test_files_written_while_recording_are_read_to_their_end(tmp_path, name, options):
    path = write_video(tmp_path / name, create_ramp_frames(30), options=options)
    assert decode_frame_indices(read_frames(path)) == list(range(30))


def test_a_change_of_frame_size_keeps_the_first_size(tmp_path):
    parts = create_ramp_frames(20)[:10], create_ramp_frames(20, 96, 128)[10:]
    data = b"".join(write_video(tmp_path / "part.ts", part).read_bytes() for part in parts)
    (tmp_path / "a.mts").write_bytes(data)
    with av.open(str(tmp_path / "a.mts")) as container:
        assert {frame.width for frame in container.decode()} == {64, 128}
    frames = read_frames(tmp_path / "a.mts", fps=25)
    assert (np.shape(frames), decode_frame_indices(frames)) == ((20, 48, 64), list(range(20)))


def test_a_frame_range_is_read_from_a_zip_member(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(write_video(tmp_path / "a.avi", create_ramp_frames(20)), "in/a.avi")
    frames = read_frames(tmp_path / "a.zip", member="in/a.avi", frames=(17, 25))
    assert decode_frame_indices(frames) == [17, 18, 19]


def test_a_directory_lists_its_videos_and_no_hidden_files(tmp_path):
    expected = ["a/b/1.MOV", "a/2.webm", "linked/3.mp4"]
    ignored = [
        "a/._2.webm",
        ".DS_Store",
        "a/Thumbs.db",
        "__MACOSX/a/4.mp4",
        ".trash/5.mp4",
        "a.txt",
    ]
    root = tmp_path / ".hidden parent"
    for name in expected + ignored:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / "linked").symlink_to(shutil.move(root / "linked", tmp_path / "elsewhere"))
    (root / "a" / "loop").symlink_to(root)
    assert list(filter(is_video, list_visible_files(root))) == sorted(
        root / name for name in expected
    )


def test_tags_that_are_not_utf8_are_accepted(tmp_path):
    path = write_video(
        tmp_path / "a.avi", create_ramp_frames(5), prepare=lambda s: s.metadata.update(title="cafe")
    )
    assert b"cafe" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"cafe", "café".encode("latin-1")))
    assert decode_frame_indices(read_frames(path)) == [0, 1, 2, 3, 4]
