"""Heat maps of instance weights: tiles over their image, and a slide's patches."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from PIL import Image
from scipy.spatial import KDTree

from milbench.inference.explanation import format_title
from milbench.media.clip import Clip
from milbench.media.image import compute_patch_boxes, read_image
from milbench.utils.figures import save_png

MAX_IMAGE_SIZE = 1400  # pixels
N_NUMBERED_TILES = 3
UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


def draw_slide_heat_map(ranking: pd.DataFrame, path: Path, patch_size: float | None = None) -> None:
    """Draw each patch of a slide at its coordinates, coloured by its weight.

    Parameters
    ----------
    ranking : DataFrame
        One bag's ranked instances, with `x` and `y`.
    path : Path
        The PNG file to write.
    patch_size : float, optional
        The side of a patch, in the unit of the coordinates. The default is the grid's step.
    """
    origins = ranking[["x", "y"]].to_numpy(float)
    patch_size = patch_size or _estimate_grid_step(origins)
    width, height = np.ptp(origins, axis=0) + patch_size
    figure, (axes,) = _create_figure(ranking, height / width, n_panels=1)
    _draw_weights(axes, origins[:, None] + UNIT_SQUARE * patch_size, ranking["weight"], "viridis")
    axes.autoscale()
    axes.set(aspect="equal", xlabel="x", ylabel="y")
    axes.invert_yaxis()
    save_png(figure, path)


def draw_image_heat_map(clip: Clip, ranking: pd.DataFrame, path: Path) -> None:
    """Draw an image with its top tiles outlined, beside a copy coloured by tile weight.

    Parameters
    ----------
    clip : Clip
        An image, or a directory of patches.
    ranking : DataFrame
        Its ranked instances, with `x`, `y`, `width` and `height`.
    path : Path
        The PNG file to write.
    """
    origins = ranking[["x", "y"]].to_numpy(float)
    sizes = ranking[["width", "height"]].to_numpy(float)
    outlines = origins[:, None] + UNIT_SQUARE * sizes[:, None]
    if clip.path.is_dir():
        image, (width, height) = _create_mosaic(clip.path, int(sizes[0, 0]))
    else:
        image = Image.fromarray(read_image(clip))
        width, height = image.size
        image.thumbnail((MAX_IMAGE_SIZE, MAX_IMAGE_SIZE))
    figure, (left, right) = _create_figure(ranking, height / width, n_panels=2)
    for axes, background in ((left, image), (right, image.convert("L").convert("RGB"))):
        axes.imshow(background, extent=(0, width, height, 0))
        axes.set(xticks=[], yticks=[])
    _draw_weights(right, outlines, ranking["weight"], "YlOrRd", translucent=True)
    label_box = {"facecolor": "black", "pad": 1.5}
    for rank, outline in enumerate(outlines[:N_NUMBERED_TILES], start=1):
        left.fill(*outline.T, fill=False, edgecolor="black", linewidth=1.5)
        x, y = outline[0]
        left.text(x, y, str(rank), color="white", va="top", size=9, bbox=label_box)
    save_png(figure, path)


def find_patch_files(directory: Path, ranking: pd.DataFrame) -> list[str]:
    """Return the file of each ranked patch, relative to `directory`.

    Parameters
    ----------
    directory : Path
    ranking : DataFrame

    Returns
    -------
    list of str
    """
    boxes = compute_patch_boxes(directory, int(ranking["width"].iloc[0]))
    files = {box[:2]: path.relative_to(directory).as_posix() for path, box in boxes.items()}
    return [files[origin] for origin in zip(ranking["x"], ranking["y"], strict=True)]


def _estimate_grid_step(origins: np.ndarray) -> float:
    origins = np.unique(origins, axis=0)
    if len(origins) == 1:
        return 1.0
    return float(np.median(KDTree(origins).query(origins, 2, p=np.inf)[0][:, 1]))


def _create_figure(
    ranking: pd.DataFrame, aspect_ratio: float, n_panels: int
) -> tuple[Figure, list[Axes]]:
    panel_width = 7 if n_panels == 1 else 5
    size = (n_panels * panel_width + 1.2, panel_width * np.clip(aspect_ratio, 0.3, 1.5) + 0.6)
    figure = Figure(figsize=size, layout="compressed")
    figure.suptitle(f"{ranking['bag'].iloc[0]}, {format_title(ranking)}", parse_math=False)
    return figure, list(figure.subplots(1, n_panels, squeeze=False)[0])


def _draw_weights(
    axes: Axes, outlines: np.ndarray, weights: pd.Series, colormap: str, translucent: bool = False
) -> None:
    colors = colormaps[colormap](weights.to_numpy())
    if translucent:
        colors[:, 3] = 0.7 * np.sqrt(weights)
    # In reverse, so that the highest weights are drawn on top.
    polygons = PolyCollection(list(outlines[::-1]), facecolors=colors[::-1], antialiased=False)
    axes.add_collection(polygons)
    label = "evidence (0: the median instance, 1: the best)"
    axes.figure.colorbar(ScalarMappable(cmap=colormap), ax=axes, label=label)


def _create_mosaic(directory: Path, patch_size: int) -> tuple[Image.Image, tuple[int, int]]:
    """Return the downscaled patches on their grid, and the grid's size at full scale."""
    boxes = compute_patch_boxes(directory, patch_size)
    n_columns = max(box[0] for box in boxes.values()) // patch_size + 1
    n_rows = max(box[1] for box in boxes.values()) // patch_size + 1
    cell_size = max(MAX_IMAGE_SIZE // n_columns, 1)
    mosaic = Image.new("RGB", (n_columns * cell_size, n_rows * cell_size), "white")
    for path, (x, y, _, _) in boxes.items():
        patch = Image.fromarray(read_image(Clip(path.name, path))).resize((cell_size, cell_size))
        mosaic.paste(patch, (x // patch_size * cell_size, y // patch_size * cell_size))
    return mosaic, (n_columns * patch_size, n_rows * patch_size)
