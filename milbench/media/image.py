"""Image decoding and tiling."""

import warnings
from collections.abc import Iterator
from math import ceil, isqrt
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from milbench.errors import MilbenchError
from milbench.media.clip import Clip, list_image_files

MAX_PIXELS = 150_000_000
SLIDE_ADVICE = (
    "For whole slides, extract patch features with TRIDENT or CLAM, and pass their directory to "
    "dataset=file."
)
_FORMATS = ("BMP", "JPEG", "PNG", "TIFF", "WEBP")
_TIFF_TILE_WIDTH_TAG = 322
_TIFF_SUB_IMAGES_TAG = 330
# A tile is uniform if fewer than _MIN_FOREGROUND_FRACTION of its values differ from its median by
# more than _MIN_CONTRAST times the image's value range.
_MIN_FOREGROUND_FRACTION = 0.0005
_MIN_CONTRAST = 0.1
_MAX_BLACK_LEVEL = 40
_MIN_WHITE_LEVEL = 200

#: x, y, width and height in pixels, after the EXIF orientation is applied.
type Box = tuple[int, int, int, int]


def read_image(clip: Clip) -> np.ndarray:
    """Decode an image, apply its EXIF orientation and composite it on white.

    Parameters
    ----------
    clip : Clip

    Returns
    -------
    uint8 array of shape (height, width, 3)
    """
    too_large = f"{clip}: is above the limit of {MAX_PIXELS:,} pixels. {SLIDE_ADVICE}"
    with clip.open() as file, warnings.catch_warnings(action="ignore"):
        try:
            with Image.open(file, formats=_FORMATS) as image:
                _require_single_image(image, clip)
                if image.width * image.height > MAX_PIXELS:
                    raise MilbenchError(too_large)
                return _convert_to_rgb(ImageOps.exif_transpose(image), clip)
        except Image.DecompressionBombError:
            raise MilbenchError(too_large) from None
        except MilbenchError, MemoryError:
            raise
        except Image.UnidentifiedImageError:
            raise MilbenchError(f"{clip}: is not a {'/'.join(_FORMATS)} image.") from None
        except Exception as error:  # Pillow's decoders raise many exception types for corrupt data
            raise MilbenchError(f"{clip}: is a damaged image ({error}).") from None


def extract_tiles(clip: Clip, tile_size: int) -> Iterator[tuple[np.ndarray, Box]]:
    """Yield the non-blank tiles of an image, or the non-blank patches of a directory.

    Tiles cover the whole image, and overlap evenly if `tile_size` does not divide its size.

    Parameters
    ----------
    clip : Clip
    tile_size : int
        The tile size in pixels.

    Returns
    -------
    iterator of (array, Box)
    """
    if clip.path.is_dir():
        for path, box in compute_patch_boxes(clip.path, tile_size).items():
            patch = read_image(Clip(path.name, path))
            if not _is_blank(patch, 255, None):
                yield patch, box
        return
    image = read_image(clip)
    value_range = int(image.max()) - int(image.min())
    background = _compute_median_colour(image)
    height = min(image.shape[0], tile_size)
    width = min(image.shape[1], tile_size)
    for y in _compute_tile_offsets(image.shape[0], height):
        for x in _compute_tile_offsets(image.shape[1], width):
            tile = image[y : y + height, x : x + width]
            if not _is_blank(tile, value_range, background):
                yield tile, (x, y, width, height)


def compute_patch_boxes(directory: Path, tile_size: int) -> dict[Path, Box]:
    """Assign the patch files of `directory` to a square grid in row-major order.

    Parameters
    ----------
    directory : Path
    tile_size : int
        The cell size in pixels.

    Returns
    -------
    dict of Path to Box
    """
    paths = list_image_files(directory)
    n_columns = isqrt(len(paths) - 1) + 1
    return {
        path: (index % n_columns * tile_size, index // n_columns * tile_size, tile_size, tile_size)
        for index, path in enumerate(paths)
    }


def _compute_tile_offsets(length: int, tile_size: int) -> list[int]:
    return np.linspace(0, length - tile_size, ceil(length / tile_size)).round().astype(int).tolist()


def _compute_median_colour(pixels: np.ndarray) -> np.ndarray:
    return np.median(pixels[::4, ::4], axis=(0, 1)).astype(np.int16)


def _is_blank(tile: np.ndarray, value_range: int, background: np.ndarray | None) -> bool:
    """Return True if `tile` is uniform and white, black or of the `background` colour."""
    colour = _compute_median_colour(tile)
    min_difference = _MIN_CONTRAST * value_range
    is_background = background is not None and np.abs(colour - background).max() <= min_difference
    if not (is_background or colour.max() <= _MAX_BLACK_LEVEL or colour.min() >= _MIN_WHITE_LEVEL):
        return False
    return bool((np.abs(tile - colour) > min_difference).mean() < _MIN_FOREGROUND_FRACTION)


def _require_single_image(image: Image.Image, clip: Clip) -> None:
    if image.format != "TIFF":
        return
    tags = image.getexif()
    n_pages = getattr(image, "n_frames", 1)
    size = image.size
    if _TIFF_TILE_WIDTH_TAG in tags and (n_pages > 1 or _TIFF_SUB_IMAGES_TAG in tags):
        raise MilbenchError(f"{clip}: is a pyramidal whole-slide file. {SLIDE_ADVICE}")
    if n_pages > 1:
        image.seek(1)
        if image.size == size:  # a second page of another size is a thumbnail
            raise MilbenchError(
                f"{clip}: is a stack of {n_pages} images. Save each page as a separate file, "
                "with one directory per bag."
            )
        image.seek(0)


def _convert_to_rgb(image: Image.Image, clip: Clip) -> np.ndarray:
    if image.mode.startswith(("I", "F")):  # Pillow's conversion would clip these modes at 255
        values = np.asarray(image, np.float32)
        integer_white = 4095 if values.max() < 4096 else 65535
        white = 1 if image.mode == "F" else integer_white
        if not (values.min() >= 0 and values.max() <= white):
            raise MilbenchError(
                f"{clip}: has values outside 0 to {white}. Save it in 8 or 16 bits."
            )
        image = Image.fromarray((values * (255 / white)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))
