import io
import zipfile

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from loopback import serve_files
from video_files import create_ramp_frames, write_video

from milbench.errors import MilbenchError
from milbench.media import clip as clip_module
from milbench.media.clip import Clip, list_video_members
from milbench.media.truncation import _FRAME_CHUNKS, count_missing_bytes
from milbench.media.video import Video

NOISE = list(np.random.default_rng(0).integers(0, 256, (40, 48, 64), np.uint8))
CONTAINER_OPTIONS = {
    "a.avi": None,
    "a.mkv": None,
    "a.webm": None,
    "index last.mp4": None,
    "index first.mp4": {"movflags": "faststart"},
}


@pytest.fixture(scope="module")
def intact_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("whole")
    return {
        name: write_video(directory / name, NOISE, options=options).read_bytes()
        for name, options in CONTAINER_OPTIONS.items()
    }


def get_error_message(path, **options):
    with pytest.raises(MilbenchError) as error:
        list(Video(Clip("clip", path, **options)))
    assert str(path) in str(error.value)
    return str(error.value).replace(str(path), "")


def corrupt_file(path, indices, header=False):
    """Overwrite the second half of these frames' data, or their chunk headers."""
    data = bytearray(path.read_bytes())
    with av.open(str(path)) as container:
        packets = [(packet.pos, packet.size) for packet in container.demux()]
    for position, size in (packets[index] for index in indices):
        start = position - 8 if header else position + size // 2
        stop = position if header else position + size
        data[start:stop] = bytes(stop - start)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "is empty"), (b"<html>Not found</html>", "not a video"), (bytes(9999), "not a video")],
)
def test_non_video_content_raises_an_error(tmp_path, content, cause):
    (tmp_path / "a.mp4").write_bytes(content)
    assert cause in get_error_message(tmp_path / "a.mp4")
    video = Video(Clip("a", tmp_path / "a.mp4", lenient=True))
    assert (list(video), video.n_damaged) == ([], 1)


def test_a_missing_file_and_a_range_past_the_end_raise_errors(tmp_path):
    assert "No such file" in get_error_message(tmp_path / "a.mp4")
    assert "no frames from 9" in get_error_message(
        write_video(tmp_path / "a.mp4", create_ramp_frames(5)), frames=(9, 12)
    )


def test_an_audio_only_file_is_rejected(tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])
    assert "no video stream" in get_error_message(tmp_path / "a.mp4")


@pytest.mark.parametrize("name", CONTAINER_OPTIONS)
@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.97])
def test_a_truncated_file_is_rejected(tmp_path, intact_files, name, fraction):
    (tmp_path / name).write_bytes(intact_files[name][: int(fraction * len(intact_files[name]))])
    assert "truncated" in get_error_message(tmp_path / name)


@pytest.mark.parametrize("name", CONTAINER_OPTIONS)
def test_trailing_bytes_are_not_reported_as_truncation(intact_files, name):
    assert (
        count_missing_bytes(io.BytesIO(intact_files[name] + b"a trailer that some phones append"))
        == 0
    )


def test_a_lenient_clip_yields_its_readable_frames(tmp_path, intact_files):
    (tmp_path / "a.avi").write_bytes(intact_files["a.avi"][: len(intact_files["a.avi"]) // 2])
    video = Video(Clip("a", tmp_path / "a.avi", lenient=True))
    assert 15 <= len(list(video)) <= 21
    assert video.n_damaged >= 1


@pytest.mark.parametrize(("header", "n_frames"), [(False, 40), (True, 38)])
def test_a_few_concealed_or_lost_frames_are_counted(tmp_path, header, n_frames):
    video = Video(Clip("a", corrupt_file(write_video(tmp_path / "a.avi", NOISE), [5, 20], header)))
    assert (len(list(video)), video.n_damaged) == (n_frames, 2)


def test_heavy_damage_is_rejected(tmp_path):
    path = corrupt_file(write_video(tmp_path / "a.avi", NOISE), range(10, 30))
    assert "damaged in 20 of its 40 frames" in get_error_message(path)


def test_playlists_are_rejected_without_opening_their_entries(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    segment = write_video(tmp_path / "other.ts", create_ramp_frames(5))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.ts\n")
    assert "not a video" in get_error_message(tmp_path / "list.mp4")
    with serve_files({"other.ts": segment.read_bytes()}) as server:
        lines = "#EXTM3U", "#EXT-X-TARGETDURATION:1", "#EXTINF:1,", f"{server.url}/other.ts"
        (tmp_path / "list.m3u8").write_text("\n".join([*lines, "#EXT-X-ENDLIST"]))
        assert "not a video" in get_error_message(tmp_path / "list.m3u8")
    assert server.requested_paths == []


def test_oversized_frames_are_rejected(tmp_path):
    path = write_video(tmp_path / "a.avi", create_ramp_frames(2), codec="rawvideo")
    data = bytearray(path.read_bytes())
    offset = data.index(b"strf") + 12
    data[offset : offset + 8] = (12_000).to_bytes(4, "little") * 2
    path.write_bytes(data)
    assert "67,108,864 pixels" in get_error_message(path)
    assert "working size" in get_error_message(
        write_video(tmp_path / "b.mp4", create_ramp_frames(1)), size=9000
    )


def test_oversized_files_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(clip_module, "MAX_FILE_BYTES", 100)
    monkeypatch.setattr(clip_module, "MAX_MEMBER_BYTES", 100)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(write_video(tmp_path / "a.avi", create_ramp_frames(2)), "a.avi")
    assert "above the limit" in get_error_message(tmp_path / "a.avi")
    assert "above the limit" in get_error_message(tmp_path / "a.zip", member="a.avi")


@pytest.mark.parametrize("name", ["../a.avi", "/a.avi", "in/../../a.txt", "..\\a.avi", "C:/a.avi"])
def test_an_archive_with_a_path_outside_is_rejected(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(name, b"")
    with pytest.raises(MilbenchError, match="outside the archive"):
        list_video_members(tmp_path / "a.zip")


@given(
    st.sampled_from([b"RIFF", b"\x1a\x45\xdf\xa3", b"\0\0\0\1mdat", b""]), st.binary(max_size=64)
)
def test_bytes_without_a_frame_chunk_are_never_reported_as_truncated(start, rest):
    content = start + rest
    has_frame_chunk = any(name in content for name in _FRAME_CHUNKS)
    assert count_missing_bytes(io.BytesIO(content)) == 0 or has_frame_chunk


@pytest.mark.parametrize("container", ["avi", "mp4", "matroska"])
@pytest.mark.parametrize("n_missing", [0, 1, 999])
def test_the_missing_byte_count_is_exact(container, n_missing):
    size = 1000
    headers = {
        "avi": b"RIFF\0\0\0\0AVI LIST" + size.to_bytes(4, "little"),
        "mp4": b"\0\0\0\x08ftyp" + (8 + size).to_bytes(4) + b"mdat",
        "matroska": b"\x1a\x45\xdf\xa3\x80\x18\x53\x80\x67\x01" + size.to_bytes(7),
    }
    content = headers[container] + bytes(size - n_missing)
    assert count_missing_bytes(io.BytesIO(content)) == n_missing


@pytest.mark.parametrize("name", CONTAINER_OPTIONS)
def test_corrupt_headers_never_drop_frames_unreported(tmp_path, intact_files, name):
    rng = np.random.default_rng(0)
    path = tmp_path / name
    n_accepted = 0
    for _ in range(10):
        data = np.frombuffer(intact_files[name], np.uint8).copy()
        data[rng.integers(-1000, 1000, 8)] = rng.integers(0, 256, 8)  # headers are at both ends
        path.write_bytes(data)
        video = Video(Clip("a", path, size=24, fps=25))
        try:
            shapes = {frame.shape for frame in video}
        except MilbenchError as error:
            assert str(path) in str(error)
            continue
        assert len(shapes) == 1
        n_decoded = len(video.times) - 1
        assert n_decoded == len(NOISE) or video.n_damaged > 0
        n_accepted += 1
    assert n_accepted > 0
