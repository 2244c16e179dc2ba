"""What a video's address names: a local file, a URL or a camera. Nothing here imports PyAV."""

import os
import re
from pathlib import Path, PurePath

from darkcl.formats.text import StrPath

WRITABLE_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".avi", ".webm")
SUFFIXES = {
    *(".3g2", ".3gp", ".asf", ".avi", ".dav", ".divx", ".dv", ".f4v", ".flv", ".m2ts", ".m2v", ".m4v", ".mkv", ".mov"),
    *(".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".nut", ".ogv", ".qt", ".ts", ".vob", ".webm", ".wmv"),
    *(".264", ".265", ".h264", ".h265", ".hevc", ".ivf", ".mjpeg", ".mjpg", ".y4m"),  # Bare video streams.
    *(".ffconcat", ".m3u8", ".mpd", ".sdp"),  # Playlists.
}


def as_video(word: str) -> str | int | None:
    """The video that a command-line word names: its path or URL, or a camera's number. None for anything else."""
    if re.fullmatch(r"[0-9]{1,4}", word) and not os.path.lexists(word):
        return int(word)
    is_video_file = PurePath(word).suffix.lower() in SUFFIXES and not os.path.isdir(word)  # noqa: PTH112
    is_url = "://" in word and not os.path.lexists(word)
    return word if is_video_file or is_url or word.startswith(("/dev/video", "/dev/v4l/")) else None


def display_name(source: StrPath | int) -> str:
    """The source's name for messages and results. A camera's URL often holds a password, which is left out."""
    return f"camera {source}" if isinstance(source, int) else re.sub(r"://[^/]*@", "://", str(source))


def output_name(source: StrPath | int) -> str:
    """A file name for the source's drawn video."""
    if isinstance(source, int):
        return f"camera{source}.mp4"
    path = PurePath("stream" if "://" in str(source) else source)
    return path.name if path.suffix.lower() in WRITABLE_SUFFIXES else f"{path.stem}.mp4"


def input_files(source: StrPath | int) -> list[Path]:
    """The local files that the source reads."""
    return [] if isinstance(source, int) else [Path(source)]
