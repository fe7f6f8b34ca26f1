"""The text files of Laptev's stipdet.

A line that starts with `#` names the video of the rows after it, unless it is a header. A row is

    version 2    type y-norm x-norm t-norm y x t sigma2 tau2 HOG(72) HOF(90)
    version 1    type x y t sigma2 tau2 confidence HOG(72) HOF(90)
"""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np

from milbench.errors import MilbenchError
from milbench.media.clip import VIDEO_SUFFIXES

N_VALUES = 162
_POINT_COLUMNS = {9 + N_VALUES: [5, 4, 6, 7, 8], 7 + N_VALUES: [1, 2, 3, 4, 5]}  # by row length
_HEADER = re.compile(rb"#\s*(point-type|STIP-format|$)")
_NAME = re.compile(rb'#\s*(?:source: "([^"]*)"|(.*))')


@dataclass(frozen=True)
class Section:
    """The rows of one video in a stipdet file.

    Parameters
    ----------
    name : str
        The video's file name without its suffix.
    directory : str
        The name of the video's directory if the file records it, otherwise that of `path`.
    path : Path
    line : int
        The number of the first line.
    start, stop : int
        The half-open byte range.
    signature : (int, int)
        The size and modification time of `path` when it was indexed.
    """

    name: str
    directory: str
    path: Path
    line: int
    start: int
    stop: int
    signature: tuple[int, int]

    def __str__(self) -> str:
        return f"{self.path}, line {self.line}"

    def is_stale(self) -> bool:
        """Return whether the file has changed since it was indexed."""
        return not self.path.exists() or _get_file_signature(self.path) != self.signature

    def read(self) -> bytes:
        """Return the section's bytes."""
        with self.path.open("rb") as file:
            file.seek(self.start)
            return file.read(self.stop - self.start)

    def parse(self) -> tuple[np.ndarray, np.ndarray]:
        """Parse the section's rows.

        Returns
        -------
        descriptors : array of shape (n, 162)
        points : array of shape (n, 5)
        """
        rows = []
        first_length = None
        for line_number, line in enumerate(self.read().split(b"\n"), self.line):
            fields = line.split()
            if not fields or line.startswith(b"#"):
                continue
            location = f"{self.path}, line {line_number}"
            rows.append(_parse_row(fields, location))
            first_length = first_length or len(fields)
            if len(fields) != first_length:  # a truncated version 2 row can parse as version 1
                raise MilbenchError(
                    f"{location}: has {len(fields)} values, but the first row has {first_length}."
                )
        table = np.array(rows, np.float32).reshape(-1, 5 + N_VALUES)
        return table[:, 5:], table[:, :5]


def find_sections(path: Path) -> list[Section]:
    """Index a stipdet file. A file with one video is also listed under its own stem.

    Parameters
    ----------
    path : Path

    Returns
    -------
    list of Section
    """
    starts: list[tuple[str, int, int]] = []
    offset = 0
    has_unnamed_rows = False
    signature = _get_file_signature(path)
    with path.open("rb") as file:
        for line_number, line in enumerate(file, 1):
            match = _NAME.match(line)
            if match is None:
                has_unnamed_rows = has_unnamed_rows or (not starts and bool(line.strip()))
            elif not _HEADER.match(line):
                starts.append(
                    (os.fsdecode(match[1] or match[2] or b"").strip(), line_number, offset)
                )
            offset += len(line)
    if has_unnamed_rows or not starts:
        starts.insert(0, (path.stem, 1, 0))
    sections = []
    stops = [start for _, _, start in starts[1:]] + [offset]
    for (name, line_number, start), stop in zip(starts, stops, strict=True):
        video = PurePosixPath(name.replace("\\", "/"))
        directory = video.parent.name or path.parent.name
        sections.append(
            Section(
                strip_video_suffix(video.name), directory, path, line_number, start, stop, signature
            )
        )
    stem = strip_video_suffix(path.stem)
    if len(sections) == 1 and sections[0].name != stem:
        sections.append(replace(sections[0], name=stem))
    return sections


def strip_video_suffix(file_name: str) -> str:
    """Remove the suffix of `file_name` if it is a video suffix.

    Parameters
    ----------
    file_name : str

    Returns
    -------
    str
    """
    stem, suffix = os.path.splitext(file_name)
    return stem if suffix.lower() in VIDEO_SUFFIXES else file_name


def _get_file_signature(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _parse_row(fields: list[bytes], location: str) -> np.ndarray:
    """Parse one row into x, y, t, sigma2, tau2 and the descriptor."""
    if len(fields) not in _POINT_COLUMNS:
        raise MilbenchError(
            f"{location}: has {len(fields)} values, but a stipdet row with HOG and HOF has 171 "
            "(169 in version 1). The file is truncated, or was not written with -dscr hoghof."
        )
    try:
        values = np.array(list(map(float, fields)))
    except ValueError as error:
        raise MilbenchError(f"{location}: has a value that is not a number ({error}).") from None
    if not np.abs(values).max() <= np.finfo(np.float32).max:
        raise MilbenchError(f"{location}: has a value that is NaN or too large.")
    return np.concatenate([values[_POINT_COLUMNS[len(fields)]], values[-N_VALUES:]])
