"""The location and read options of a bag's source file."""

import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath, PureWindowsPath
from typing import IO

from milbench.errors import MilbenchError
from milbench.utils.fingerprint import compute_content_digest, compute_digest

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4"}
    | {".mpeg", ".mpg", ".mts", ".ogv", ".webm", ".wmv"}
)
IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
MAX_FILE_BYTES = 64 * 10**9
MAX_MEMBER_BYTES = 10**9  # zip members are decompressed in memory, because decoders seek backwards

# Metadata files and directories that file managers and storage devices create.
_SYSTEM_FILE_NAMES = frozenset({"__macosx", "@eadir", "$recycle.bin", "desktop.ini", "thumbs.db"})
# zipfile raises RuntimeError for an encrypted member or an unknown compression.
_READ_ERRORS = (OSError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Clip:
    """The source of one bag: a file, a member of a zip file, or a directory.

    Parameters
    ----------
    id : str
        The bag id.
    path : Path
        A file, or a directory of video frames or image patches.
    member : str or None
        The member name, if `path` is a zip file.
    frames : (int, int) or None
        The 0-based, half-open range of video frames to keep.
    size : int or None
        The length in pixels to which a frame's shorter side is resized. None disables resizing.
    fps : float or None
        The frame rate to resample to. None disables resampling.
    lenient : bool
        Whether to accept the readable part of a damaged video.
    """

    id: str
    path: Path
    member: str | None = None
    frames: tuple[int, int] | None = None
    size: int | None = None
    fps: float | None = None
    lenient: bool = False

    def __str__(self) -> str:
        return str(self.path) if self.member is None else f"{self.member} in {self.path}"

    @cached_property
    def digest(self) -> str:
        """The digest of the file content and the frame range, independent of the file name."""
        return compute_digest(compute_content_digest(self.open()), self.frames)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the content for reading.

        Returns
        -------
        context manager of a binary file
            For a directory, the content is the concatenated digests of its files.
        """
        try:
            file = self._open()
        except _READ_ERRORS as error:
            cause = getattr(error, "strerror", None) or error
            raise MilbenchError(f"{self}: cannot be read ({cause}).") from None
        with file:
            yield file

    def _open(self) -> IO[bytes]:
        if self.path.is_dir():
            files = sorted(list_visible_files(self.path), key=_get_natural_sort_key)
            return io.BytesIO("".join(compute_content_digest(f.open("rb")) for f in files).encode())
        if self.member is None:
            self._check_size(MAX_FILE_BYTES, self.path.stat().st_size)
            return self.path.open("rb")
        with zipfile.ZipFile(self.path) as archive:
            self._check_size(MAX_MEMBER_BYTES, archive.getinfo(self.member).file_size)
            return io.BytesIO(archive.read(self.member))

    def _check_size(self, limit: int, n_bytes: int) -> None:
        if n_bytes > limit:
            raise MilbenchError(
                f"{self}: the size {n_bytes / 1e9:.1f} GB is above the limit of {limit / 1e9:g} GB."
            )


def as_clip(clip: Clip | str | os.PathLike[str]) -> Clip:
    """Convert a path to a Clip.

    Parameters
    ----------
    clip : Clip or path-like

    Returns
    -------
    Clip
    """
    return clip if isinstance(clip, Clip) else Clip(Path(clip).stem, Path(clip))


def is_video(path: PurePath) -> bool:
    """Test whether the suffix of `path` is a video suffix, ignoring case.

    Parameters
    ----------
    path : PurePath

    Returns
    -------
    bool
    """
    return path.suffix.lower() in VIDEO_SUFFIXES


def is_image(path: PurePath) -> bool:
    """Test whether the suffix of `path` is an image suffix, ignoring case.

    Parameters
    ----------
    path : PurePath

    Returns
    -------
    bool
    """
    return path.suffix.lower() in IMAGE_SUFFIXES


def list_image_files(directory: Path) -> list[Path]:
    """List the image files under `directory` recursively.

    Parameters
    ----------
    directory : Path

    Returns
    -------
    list of Path
        In natural sort order: 2 precedes 10.
    """
    files = list(filter(is_image, list_visible_files(directory)))
    if not files:
        raise MilbenchError(f"{directory}: contains no image files.")
    return sorted(files, key=_get_natural_sort_key)


def _get_natural_sort_key(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix())


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_FILE_NAMES


def list_visible_files(directory: Path) -> list[Path]:
    """List files recursively, following symlinks and skipping hidden and system files.

    Parameters
    ----------
    directory : Path

    Returns
    -------
    list of Path
        Sorted by name.
    """

    def walk_directory(parent: Path, ancestors: frozenset[str]) -> Iterator[Path]:
        real_path = os.path.realpath(parent)
        if real_path in ancestors:  # a symlink cycle
            return
        for name in sorted(os.listdir(parent)):
            if _is_hidden(name):
                continue
            path = parent / name
            if path.is_dir():
                yield from walk_directory(path, ancestors | {real_path})
            else:
                yield path

    try:
        return list(walk_directory(directory, frozenset()))
    except OSError as error:
        raise MilbenchError(f"{error.filename}: cannot be listed ({error.strerror}).") from None


def list_video_members(archive: Path) -> list[str]:
    """List the video files in a zip archive.

    Parameters
    ----------
    archive : Path
        Rejected if a member's path is absolute or contains `..`.

    Returns
    -------
    list of str
        Sorted member names.
    """
    try:
        with zipfile.ZipFile(archive) as file:
            paths = {name: PureWindowsPath(name) for name in file.namelist()}  # splits at / and \
    except _READ_ERRORS as error:
        raise MilbenchError(f"{archive}: is not an intact zip file ({error}).") from None
    for name, path in paths.items():
        if path.anchor or ".." in path.parts:
            raise MilbenchError(f"{archive}: member {name!r} has a path outside the archive.")
    return sorted(
        name
        for name, path in paths.items()
        if is_video(path) and not any(map(_is_hidden, path.parts))
    )
