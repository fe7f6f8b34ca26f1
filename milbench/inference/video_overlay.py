"""A clip's interest points drawn on its frames, as a GIF and a contact sheet."""

from itertools import islice
from math import ceil
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont

from milbench.inference.explanation import format_title
from milbench.media.clip import Clip
from milbench.media.video import Video
from milbench.utils.storage import open_atomic

FRAME_SIZE = 320  # pixels, like the next two
TITLE_HEIGHT = 22
SHEET_PADDING = 4
LABEL_FONT_SIZE = 20
SHEET_COLUMNS = 4
MAX_KEY_FRAMES = 8
MAX_GIF_FRAMES = 300
MAX_POINTS_PER_FRAME = 40
MIN_LABELED_WEIGHT = 0.7
MIN_WEIGHT_COLOR = np.array([70, 150, 255])
MAX_WEIGHT_COLOR = np.array([255, 70, 0])


def draw_video_overlay(clip: Clip, ranking: pd.DataFrame, gif_path: Path, sheet_path: Path) -> None:
    """Write a GIF around the top-ranked point, and a contact sheet of the top points' frames.

    Parameters
    ----------
    clip : Clip
    ranking : DataFrame
        The clip's ranked instances, with `x`, `y`, `t`, `sigma2` and `tau2`.
    gif_path, sheet_path : Path
    """
    title = format_title(ranking)
    key_indices = _select_key_frames(ranking)
    gif_start = max(0, key_indices[0] - MAX_GIF_FRAMES // 2)
    gif_indices = range(gif_start, gif_start + MAX_GIF_FRAMES)
    video = Video(Clip(clip.id, clip.path), colour=True)
    images = {
        index: _draw_frame(frame, ranking, index, title)
        for index, frame in enumerate(islice(video, max(gif_indices[-1], *key_indices) + 1))
        if index in gif_indices or index in key_indices
    }
    # Median cut, the default, merges the thin coloured rings into the background.
    first, *rest = (
        image.quantize(method=Image.Quantize.FASTOCTREE)
        for index, image in images.items()
        if index in gif_indices
    )
    with open_atomic(gif_path) as file:
        first.save(file, "GIF", save_all=True, append_images=rest, duration=80, loop=0)
    key_frames = [image for index, image in images.items() if index in key_indices]
    with open_atomic(sheet_path) as file:
        _create_contact_sheet(key_frames).save(file, "PNG")


def _select_key_frames(ranking: pd.DataFrame) -> list[int]:
    """Return the non-adjacent frame indices of the top points, in order of rank."""
    indices: list[int] = []
    for index in ranking["t"].round().astype(int):
        if len(indices) < MAX_KEY_FRAMES and all(abs(index - other) > 1 for other in indices):
            indices.append(index)
    return indices


def _draw_frame(frame: np.ndarray, ranking: pd.DataFrame, index: int, title: str) -> Image.Image:
    """Draw a ring for each point: its radius shows the scale, its colour and width the weight."""
    zoom = FRAME_SIZE / max(frame.shape[:2])
    width = round(frame.shape[1] * zoom)
    height = round(frame.shape[0] * zoom)
    # Drawn at twice the size and reduced below, for anti-aliasing.
    image = Image.fromarray(frame).resize((2 * width, 2 * height), reducing_gap=1)
    draw = ImageDraw.Draw(image)
    visible = ranking[(ranking["t"] - index).abs() <= np.sqrt(ranking["tau2"]).clip(lower=1)]
    label = None
    for point in visible[:MAX_POINTS_PER_FRAME][::-1].itertuples():  # the top point last
        x = 2 * zoom * (point.x + 0.5)
        y = 2 * zoom * (point.y + 0.5)
        radius = max(4 * zoom * np.sqrt(point.sigma2), 6)
        color = MIN_WEIGHT_COLOR + (MAX_WEIGHT_COLOR - MIN_WEIGHT_COLOR) * np.sqrt(point.weight)
        line_width = round(1.4 + 5 * point.weight)
        draw.circle((x, y), radius, outline=tuple(map(int, color)), width=line_width)
        if getattr(point, "selected", False):
            draw.circle((x, y), 5, fill="yellow", outline="black")
        if getattr(point, "word", -1) >= 0 and point.weight > MIN_LABELED_WEIGHT:
            label = ((x + radius, max(y - radius, LABEL_FONT_SIZE)), f"w{point.word}")
    if label:  # only the top point's, because more would overlap
        draw.text(
            *label, font_size=LABEL_FONT_SIZE, anchor="lm", stroke_width=2, stroke_fill="black"
        )
    canvas = Image.new("RGB", (width, height + TITLE_HEIGHT), (30, 30, 30))
    canvas.paste(image.reduce(2), (0, TITLE_HEIGHT))
    draw = ImageDraw.Draw(canvas)
    font = ImageFont.load_default(13)
    draw.text((6, TITLE_HEIGHT / 2), title, font=font, anchor="lm")
    draw.text((width - 6, TITLE_HEIGHT / 2), f"frame {index}", font=font, anchor="rm")
    return canvas


def _create_contact_sheet(images: list[Image.Image]) -> Image.Image:
    cell_width = images[0].width + SHEET_PADDING
    cell_height = images[0].height + SHEET_PADDING
    n_columns = min(len(images), SHEET_COLUMNS)
    n_rows = ceil(len(images) / n_columns)
    size = (n_columns * cell_width - SHEET_PADDING, n_rows * cell_height - SHEET_PADDING)
    sheet = Image.new("RGB", size, "white")
    for index, image in enumerate(images):
        sheet.paste(image, (index % n_columns * cell_width, index // n_columns * cell_height))
    return sheet
