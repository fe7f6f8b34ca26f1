"""Decompressing a zipped or gzipped table."""

import gzip
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import IO

from milbench.errors import MilbenchError
from milbench.io.guards import check_read_size, convert_parser_errors

COMPRESSED_SUFFIXES = (".zip", ".gz")
_BLOCK_BYTES = 2**24


def strip_compression_suffix(path: Path) -> Path:
    """Return `path` without a final .zip or .gz."""
    return path.with_suffix("") if path.suffix.lower() in COMPRESSED_SUFFIXES else path


@contextmanager
def decompress_file(path: Path) -> Iterator[Path]:
    """Provide the content of a .gz file, or the only file of a .zip, as a temporary file.

    Parameters
    ----------
    path
        The file. One that is not compressed is provided as it is.

    Yields
    ------
    Path
        A file with the suffix of the content.
    """
    name = strip_compression_suffix(path)
    if name == path:
        yield path
        return
    with tempfile.TemporaryDirectory() as directory:
        with convert_parser_errors(f"a {path.suffix} file"), ExitStack() as stack:
            stream: IO[bytes] | BufferedIOBase
            if path.suffix.lower() == ".gz":
                stream = stack.enter_context(gzip.open(path))
            else:
                archive = stack.enter_context(zipfile.ZipFile(path))
                member = _get_only_member(archive)
                stream = stack.enter_context(archive.open(member))
                name = name if name.suffix else Path(member)
            target = Path(directory, f"table{name.suffix}")
            file = stack.enter_context(target.open("wb"))
            while block := stream.read(_BLOCK_BYTES):
                check_read_size(file.tell())
                file.write(block)
        yield target


def _get_only_member(archive: zipfile.ZipFile) -> str:
    names = [member.filename for member in archive.infolist() if not member.is_dir()]
    names = [name for name in names if not Path(name).name.startswith(".")]
    if len(names) != 1:
        raise MilbenchError(f"A zipped table is one file, but this has {len(names)}. Unpack it.")
    return names[0]
