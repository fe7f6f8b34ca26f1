"""Resumable, verified download of a dataset's files."""

import logging
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from tqdm import tqdm

from milbench.errors import MilbenchError
from milbench.utils.directories import create_directory_once
from milbench.utils.fingerprint import compute_content_digest

_CHUNK_BYTES = 2**16
_HTML_PREFIXES = (b"<!doctype html", b"<html")
_TIMEOUT_S = 30
_MAX_RETRIES = 3
_MAX_LISTED_URLS = 12
_BACKOFF_FACTOR_S = 2
_RETRY_STATUSES = (408, 429, 500, 502, 503, 504)

log = logging.getLogger(__name__)


def download_files(
    directory: Path,
    base_urls: Sequence[str],
    checksums: Mapping[str, str | None],
    verify: Callable[[Path], None] | None = None,
) -> Path:
    """Download files into `directory`, unless it exists.

    After a failure, the data received so far stays in a hidden sibling directory, and the next
    call resumes from it.

    Parameters
    ----------
    directory : Path
        The destination. An existing directory is never written to.
    base_urls : sequence of str
        The mirrors, which are tried in order for each file.
    checksums : mapping of str to str or None
        The SHA-256 of each file by name, or None if it is unknown.
    verify : callable, optional
        Takes a directory with all the files, and raises MilbenchError to reject them.

    Returns
    -------
    Path
        `directory`.
    """

    def populate_directory(staging: Path) -> None:
        resume_directory = directory.with_name(f".{directory.name}.download")
        resume_directory.mkdir(exist_ok=True)
        for name, sha256 in checksums.items():
            if not (resume_directory / name).exists():
                _download_from_mirrors(base_urls, resume_directory / name, sha256)
        for name in checksums:
            (resume_directory / name).move_into(staging)
        shutil.rmtree(resume_directory)
        if verify is not None:
            verify(staging)

    try:
        return create_directory_once(directory, populate_directory)
    except (MilbenchError, OSError) as error:
        urls = "".join(f"\n  {base_urls[0]}/{name}" for name in list(checksums)[:_MAX_LISTED_URLS])
        if len(checksums) > _MAX_LISTED_URLS:
            urls += f"\n  and {len(checksums) - _MAX_LISTED_URLS:,} more from the same directory"
        raise MilbenchError(
            f"The download failed: {error}\nRun the command again to resume it, set dataset.root "
            f"to a directory that contains the data, or save these files in {directory}:{urls}"
        ) from None


def _download_from_mirrors(base_urls: Sequence[str], path: Path, sha256: str | None) -> None:
    partial_path = path.with_name(f"{path.name}.part")
    errors = []
    for url in (f"{base_url}/{path.name}" for base_url in base_urls):
        log.info("Downloading %s", url)
        try:
            _download_with_resume(url, partial_path)
            _verify_or_delete(partial_path, sha256)
        except (MilbenchError, OSError) as error:  # requests raises subclasses of OSError
            errors.append(f"{url}: {error}")
        else:
            partial_path.rename(path)
            return
    raise MilbenchError("\n".join(errors))


def _download_with_resume(url: str, path: Path) -> None:
    """Complete `path`. An interrupted transfer is resumed for as long as that makes progress."""
    import requests  # slow to import, and rarely needed
    from urllib3 import Retry

    retry = Retry(_MAX_RETRIES, backoff_factor=_BACKOFF_FACTOR_S, status_forcelist=_RETRY_STATUSES)
    path.touch()
    max_size = -1
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
        session.headers["Accept-Encoding"] = "identity"  # so that ranges count the file's bytes
        while (offset := path.stat().st_size) > max_size:
            max_size = offset
            headers = {"Range": f"bytes={offset}-"} if offset else {}
            with session.get(url, headers=headers, stream=True, timeout=_TIMEOUT_S) as response:
                if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    return  # the file is already complete
                response.raise_for_status()
                if response.status_code != HTTPStatus.PARTIAL_CONTENT:
                    offset = 0  # the server sends the whole file
                length = response.headers.get("Content-Length", "")
                total = offset + int(length) if length.isdigit() else None
                with (
                    path.open("ab" if offset else "wb") as file,
                    tqdm(initial=offset, total=total, unit="B", unit_scale=True) as progress,
                    suppress(requests.RequestException),
                ):
                    for chunk in response.iter_content(_CHUNK_BYTES):
                        progress.update(file.write(chunk))
                    return
    raise MilbenchError(f"the transfer was interrupted repeatedly, after {max_size:,} bytes.")


def _verify_or_delete(path: Path, sha256: str | None) -> None:
    """Delete an invalid file, so that the next attempt does not resume from it."""
    with path.open("rb") as file:
        is_html = file.read(256).lstrip().lower().startswith(_HTML_PREFIXES)
    if is_html:
        message = "the response is an HTML page instead of the file."
    elif sha256 is not None and (actual := compute_content_digest(path.open("rb"))) != sha256:
        message = f"wrong checksum (SHA-256 {actual}, expected {sha256})."
    else:
        return
    path.unlink()
    raise MilbenchError(message)
