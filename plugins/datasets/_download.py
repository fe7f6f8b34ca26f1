"""Downloading the files of a published dataset, and verifying them on every use."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from milbench.errors import MilbenchError
from milbench.io.download import download_files
from milbench.utils.fingerprint import compute_content_digest


def fetch_files(directory: Path, base_urls: Sequence[str], checksums: Mapping[str, str]) -> None:
    """Download files unless `directory` exists, and verify them.

    Parameters
    ----------
    directory : Path
    base_urls : sequence of str
        The mirrors, in order of preference.
    checksums : mapping of str to str
        The SHA-256 of each file, by name.
    """
    download_files(directory, base_urls, checksums)
    hint = f"To download the dataset, remove {directory} or set dataset.root to a new directory."
    for name, sha256 in checksums.items():
        path = directory / name
        if not path.is_file():
            raise MilbenchError(f"{path} does not exist. {hint}")
        if compute_content_digest(path.open("rb")) != sha256:
            raise MilbenchError(
                f"{path} differs from the published file, whose SHA-256 is {sha256}. {hint} "
                "To read a modified version, use dataset=file."
            )
