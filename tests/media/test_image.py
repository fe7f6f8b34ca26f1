import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from video_files import create_ramp_frames, decode_frame_indices

from milbench import Clip, MilbenchError
from milbench.media import image
from milbench.media.image import extract_tiles, read_image
from milbench.media.video import Video

GREY = np.random.default_rng(0).integers(0, 256, (20, 30), np.uint8)
RGB = np.dstack([GREY, GREY[::-1], GREY[:, ::-1]])


def save_image(path, pixels, **options):
    pillow_image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    pillow_image.save(path, **options)
    return Clip(path.name, path)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("white", [255, 4095, 65535])
def test_grey_images_of_any_bit_depth_decode_to_the_same_values(tmp_path, suffix, white):
    pixels = (GREY * (white / 255)).round().astype(np.uint8 if white == 255 else np.uint16)
    assert np.array_equal(
        read_image(save_image(tmp_path / f"a{suffix}", pixels)), np.dstack([GREY] * 3)
    )


def test_transparent_pixels_become_white(tmp_path):
    alpha = np.where(GREY > 128, 255, 0).astype(np.uint8)
    decoded = read_image(save_image(tmp_path / "a.png", np.dstack([RGB, alpha])))
    assert np.array_equal(decoded, np.where(alpha[..., None], RGB, 255))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_rotation_in_the_metadata_is_applied(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    clip = save_image(tmp_path / f"a{suffix}", np.rot90(RGB), exif=exif)
    assert np.array_equal(read_image(clip), RGB)


@given(st.integers(5, 60), st.integers(5, 60), st.integers(8, 40))
def test_tiles_cover_the_image(tmp_path_factory, height, width, side):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    covered = np.zeros((height, width), bool)
    clip = save_image(tmp_path_factory.mktemp("tiles") / "a.png", pixels)
    for tile, (x, y, w, h) in extract_tiles(clip, side):
        assert np.array_equal(tile, pixels[y : y + h, x : x + w])
        assert (h, w) == (min(side, height), min(side, width))
        covered[y : y + h, x : x + w] = True
    assert covered.all()


@pytest.mark.parametrize("background", [5, 100, 245])
def test_blank_tiles_are_skipped_but_not_a_small_object_or_another_colour(tmp_path, background):
    pixels = background + np.random.default_rng(0).integers(-3, 4, (100, 200))
    pixels[60:63, 110:113] = 170
    pixels[:50, :50] = 170
    clip = save_image(tmp_path / "a.png", pixels.astype(np.uint8))
    assert [box for _, box in extract_tiles(clip, 50)] == [(0, 0, 50, 50), (100, 50, 50, 50)]


def test_errors_name_the_file_and_the_cause(tmp_path, monkeypatch):
    content = save_image(tmp_path / "whole.jpg", RGB).path.read_bytes()
    (tmp_path / "truncated.jpg").write_bytes(content[:-150])
    (tmp_path / "page.png").write_text("<html>")
    page = Image.fromarray(RGB)
    save_image(tmp_path / "stack.tif", RGB, save_all=True, append_images=[page])
    levels = {"save_all": True, "append_images": [page.reduce(2)], "tiffinfo": {321: (16, 16)}}
    slide = save_image(tmp_path / "slide.tif", RGB, **levels).path
    # Pillow writes no tiles, so tag 321 is renumbered to 322, the width of a tile.
    slide.write_bytes(slide.read_bytes().replace(b"\x41\x01\x03\x00", b"\x42\x01\x03\x00"))
    causes = {
        "truncated.jpg": "damaged",
        "page.png": "not a .*PNG",
        "stack.tif": "stack",
        "slide.tif": "TRIDENT",
    }
    for name, cause in causes.items():
        with pytest.raises(MilbenchError, match=f"{name}: .*{cause}"):
            read_image(Clip(name, tmp_path / name))
    monkeypatch.setattr(image, "MAX_PIXELS", 500)
    with pytest.raises(MilbenchError, match="above the limit"):
        read_image(Clip("whole", tmp_path / "whole.jpg"))


def test_a_directory_of_frames_is_read_in_natural_sort_order(tmp_path):
    for index, frame in enumerate(create_ramp_frames(12)):
        save_image(tmp_path / f"frame{index}.png", frame)
    clip = Clip("a", tmp_path, size=24, fps=10)
    video = Video(clip)
    assert decode_frame_indices(video) == list(range(12))
    assert video.times[-1] == pytest.approx(1.2)
    before = clip.digest
    save_image(tmp_path / "frame3.png", create_ramp_frames(1)[0])
    assert Clip("a", tmp_path).digest != before
