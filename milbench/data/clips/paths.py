"""Finding the file or directory that a cell of a table names."""

import os
from collections.abc import Callable
from pathlib import Path
from unicodedata import normalize

from milbench.errors import MilbenchError


class PathResolver:
    """Resolves the cells of a table to existing files and directories.

    Parameters
    ----------
    root
        The directory at which relative paths start.
    is_media
        Selects the files that a name without a suffix may refer to.
    """

    def __init__(self, root: Path, is_media: Callable[[Path], bool]) -> None:
        self.root = root
        self.is_media = is_media
        self._files_by_stem: dict[Path, dict[str, list[Path]]] = {}

    def resolve(self, text: str) -> Path | None:
        """Return the path that `text` names, or None if it does not exist."""
        # Windows writes backslashes, and macOS writes an accent apart from its letter.
        name = text.strip().replace("\\", "/")
        forms = [
            self.root / each for each in (name, normalize("NFC", name), normalize("NFD", name))
        ]
        for path in forms if name else []:
            matches = [path] if os.path.exists(path) else self._find_by_stem(path)
            if len(matches) > 1:
                raise MilbenchError(f"{text} may be {matches[0]} or {matches[1]}. Add its suffix.")
            if matches:
                return matches[0]
        return None

    def _find_by_stem(self, path: Path) -> list[Path]:
        if path.parent not in self._files_by_stem:
            stems = self._files_by_stem[path.parent] = {}
            files = sorted(path.parent.iterdir()) if os.path.isdir(path.parent) else []
            for file in filter(self.is_media, files):
                stems.setdefault(file.stem, []).append(file)
        return self._files_by_stem[path.parent].get(path.name, [])


def get_clip_id(path: Path, root: Path) -> str:
    """Return `path` with forward slashes, relative to `root` if it is inside it."""
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
