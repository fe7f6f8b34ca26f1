"""Detection of truncated video files, which FFmpeg decodes without an error.

Declared frame counts are unreliable: intact files can declare too many frames or none. AVI, MP4 and
Matroska files are sequences of length-prefixed chunks, so the chunk lengths are checked instead.
"""

import os
from typing import IO

_FRAME_CHUNKS = (b"LIST", b"mdat", b"moof", b"moov", b"\x18\x53\x80\x67")
_MAX_CHUNKS = 100_000


def count_missing_bytes(file: IO[bytes]) -> int:
    """Count the bytes by which a chunk of frame data extends past the end of `file`.

    Parameters
    ----------
    file : seekable binary file

    Returns
    -------
    int
        0 if no truncation is detected.
    """
    n_bytes = file.seek(0, os.SEEK_END)
    file.seek(0)
    parsers = {b"RIFF": _parse_riff_header, b"\x1a\x45\xdf\xa3": _parse_matroska_header}
    parse_header = parsers.get(file.read(4), _parse_mp4_header)
    position = 0
    for _ in range(_MAX_CHUNKS):
        file.seek(position)
        name, length = parse_header(file.read(16).ljust(16, b"\0"))
        position += length
        if not length or position >= n_bytes:
            return max(position - n_bytes, 0) if name in _FRAME_CHUNKS else 0
    return 0


# Each parser returns the chunk type and the offset to the next chunk, or 0 for an unknown length.


def _parse_riff_header(header: bytes) -> tuple[bytes, int]:
    name = header[:4]
    length = int.from_bytes(header[4:8], "little")
    if name == b"RIFF":
        return name, 12  # descend into the chunk: its trailing index is not needed for decoding
    return name, 0 if length in (0, 2**32 - 1) else 8 + length + length % 2


def _parse_mp4_header(header: bytes) -> tuple[bytes, int]:
    length = int.from_bytes(header[:4])
    return header[4:8], int.from_bytes(header[8:]) if length == 1 else length


def _parse_matroska_header(header: bytes) -> tuple[bytes, int]:
    width = 9 - header[4].bit_length()
    unknown_length = 2 ** (7 * width) - 1
    length = int.from_bytes(header[4 : 4 + width]) & unknown_length
    return header[:4], 0 if length == unknown_length or width > 8 else 4 + width + length
