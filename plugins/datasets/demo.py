"""The default dataset: synthetic clips that are rendered locally."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from milbench.data.dataset import Data, Dataset
from milbench.errors import MilbenchError
from milbench.media.clip import Clip
from milbench.utils.directories import create_directory_once
from milbench.utils.fingerprint import compute_content_digest, compute_digest
from milbench.utils.parameters import Count

from . import _stick_figures

_N_FRAMES = 40
_FPS = 25
_CHECKSUM_FILE = "clips.sha256"


@dataclass
class Demo(Dataset):
    """Synthetic clips in which each subject, a stick figure, performs six actions once.

    Subjects differ in height, tempo, gray levels and background. The clips are rendered into the
    user's cache directory on first use, and then read like any other video.

    Parameters
    ----------
    n_subjects : int
        The number of figures.
    """

    n_subjects: Count = 6

    def load(self) -> Data:
        """Render the clips unless the cache has an intact copy, and return them."""
        source_digest = _hash_files([Path(__file__), Path(_stick_figures.__file__)])
        directory = user_cache_path("milbench") / "demo" / f"{self.n_subjects}-{source_digest[:16]}"
        try:
            create_directory_once(directory, self._render_clips, _is_intact)
        except OSError as error:
            raise MilbenchError(f"Cannot write the demo's clips to {directory}: {error}.") from None
        clips = [Clip(path.stem, path) for path in sorted(directory.glob("*.avi"))]
        subjects, actions = np.array([clip.id.split("_") for clip in clips]).T
        return Data(clips, actions, subjects, synthetic=True)

    def _render_clips(self, directory: Path) -> None:
        for subject in range(1, self.n_subjects + 1):
            for action in _stick_figures.ACTIONS:
                frames = _stick_figures.render_frames(action, subject, _N_FRAMES)
                _write_video(directory / f"figure{subject:02}_{action}.avi", frames)
        (directory / _CHECKSUM_FILE).write_text(_hash_files(directory.glob("*.avi")))


def _write_video(path: Path, frames: Iterable[np.ndarray]) -> None:
    import av  # slow to import, and not needed once the clips are cached

    # Lossless, and without the encoder's version, so that the output is reproducible.
    with path.open("wb") as file, av.open(file, "w", "avi", {"fflags": "+bitexact"}) as container:
        stream = container.add_stream("ffv1", _FPS, {"flags": "+bitexact"})
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.width = _stick_figures.WIDTH
        codec.height = _stick_figures.HEIGHT
        codec.pix_fmt = "gray"
        codec.thread_count = 1
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode())


def _hash_files(paths: Iterable[Path]) -> str:
    return compute_digest({path.name: compute_content_digest(path.open("rb")) for path in paths})


def _is_intact(directory: Path) -> bool:
    try:
        expected = (directory / _CHECKSUM_FILE).read_bytes()
        return _hash_files(directory.glob("*.avi")).encode() == expected
    except FileNotFoundError:
        return False
