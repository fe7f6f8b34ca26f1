"""Finding the clips of a published dataset by file name, in any directory layout."""

from collections.abc import Callable
from pathlib import Path, PureWindowsPath

from milbench.errors import MilbenchError
from milbench.media.clip import Clip, is_video, list_video_members, list_visible_files

#: Maps a lower-case file stem to a clip id, or to None if the file is not part of the dataset.
type IdParser = Callable[[str], str | None]


def list_archive_clips(archive: Path, parse_id: IdParser) -> dict[str, Clip]:
    """List the dataset's clips in a zip file.

    Parameters
    ----------
    archive : Path
    parse_id : IdParser

    Returns
    -------
    dict of str to Clip
        The clips by id.
    """
    clips = {}
    for member in list_video_members(archive):
        if clip_id := parse_id(PureWindowsPath(member).stem.lower()):
            clips[clip_id] = Clip(clip_id, archive, member)
    return clips


def find_clips(directory: Path, parse_id: IdParser, example: str) -> tuple[list[Clip], list[str]]:
    """Find the dataset's clips in a directory tree. Extracted files override zip members.

    Parameters
    ----------
    directory : Path
    parse_id : IdParser
    example : str
        A valid file name, for the error raised if there are no clips.

    Returns
    -------
    clips : list of Clip
        Sorted by id.
    notes : list of str
        A note on the skipped video files, if there are any.
    """
    paths = list_visible_files(directory)
    clips: dict[str, Clip] = {}
    skipped = []
    for path in filter(is_video, paths):
        clip_id = parse_id(path.stem.lower())
        if clip_id and clip_id not in clips:
            clips[clip_id] = Clip(clip_id, path)
        else:
            skipped.append(path.relative_to(directory))
    for path in paths:
        if path.suffix.lower() == ".zip":
            clips = list_archive_clips(path, parse_id) | clips
    if not clips:
        raise MilbenchError(
            f"{directory} contains no clip with a name like {example}, extracted or in a zip file. "
            "Set dataset.root to the directory of the clips, or to a new one to download them."
        )
    notes = []
    if skipped:
        notes.append(
            f"Skipped {len(skipped)} video file(s) with a duplicate or unrecognised name, "
            f"such as {skipped[0]}."
        )
    return [clips[clip_id] for clip_id in sorted(clips)], notes
