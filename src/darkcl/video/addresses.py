"""What a video's address names: local files, a URL or a camera. Nothing here imports PyAV."""

import glob
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from os.path import lexists, realpath
from pathlib import Path, PurePath
from urllib.parse import unquote

from darkcl.formats.files import StrPath

WRITABLE_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".avi", ".webm")
SUFFIXES = {
    *WRITABLE_SUFFIXES,
    *(".3g2", ".3gp", ".asf", ".dav", ".divx", ".dv", ".f4v", ".flv", ".m2ts", ".m2v", ".mpeg", ".mpg", ".mts"),
    *(".mxf", ".nut", ".ogv", ".qt", ".ts", ".vob", ".wmv"),
    *(".264", ".265", ".h264", ".h265", ".hevc", ".ivf", ".mjpeg", ".mjpg", ".y4m"),  # Bare video streams.
    *(".ffconcat", ".m3u8"),  # Playlists.
}

_PATTERN = re.compile(r"((?:[^%]|%%)*)%(\d{0,3})d(.*)", re.DOTALL)  # As in frame_%08d.jpg. %% stands for %.
_USER_AND_PASSWORD = re.compile(r"(?<=\w\w)(?<!file)(:/+)(?:[^/:]*:.*|[^/]*)@", re.DOTALL)
_SECRET_PARAMETER = re.compile(r"((?:pass\w*?|pwd|pas|psw|secret|token|key|auth|sig\w*?)=)[^&]+", re.IGNORECASE)


def as_video(word: str) -> str | int | None:
    """The video that a command-line word names: its path or URL, or a camera's number. None for anything else."""
    if re.fullmatch(r"[0-9]{1,4}", word) and not lexists(word):
        return int(word)
    is_video_file = PurePath(word).suffix.lower() in SUFFIXES and not os.path.isdir(word)  # noqa: PTH112 (Path.is_dir can raise)
    is_url_or_pattern = ("://" in word or _PATTERN.match(word)) and not lexists(word)
    return word if is_video_file or is_url_or_pattern or word.startswith(("/dev/video", "/dev/v4l/")) else None


def camera_number(source: StrPath | int) -> int | None:
    """None if the source is no camera. A link to a camera, as in /dev/v4l/by-id, is followed."""
    if isinstance(source, int):
        return source
    device = re.fullmatch(r"/dev/video(\d+)", realpath(source)) if str(source).startswith("/dev/") else None
    return int(device[1]) if device else None


def local_path(address: StrPath) -> str | None:
    """The path that a path or a file: URL stands for. None for any other URL."""
    text = os.fspath(address)
    url = re.fullmatch(r"file:(?://(?:localhost)?(?=/))?(?:/(?=[a-z]:))?(.*)", text, re.IGNORECASE | re.DOTALL)
    if url and not lexists(text):
        # FFmpeg's own file: URLs are not percent-encoded, but those from other programs are.
        return url[1] if any(matching_files(url[1])) else unquote(url[1])
    return None if "://" in text else text


def is_local(source: StrPath | int) -> bool:
    """Whether the source is a file on this computer, and so neither a camera nor a stream."""
    return not isinstance(source, int) and camera_number(source) is None and local_path(source) is not None


def display_name(source: StrPath | int) -> str:
    """The source's name for messages and results. A camera's URL often holds a password, which is left out."""
    if (camera := camera_number(source)) is not None:
        return f"camera {camera}"
    if lexists(name := str(source)):
        return name
    name = _USER_AND_PASSWORD.sub(r"\1", name)
    return _SECRET_PARAMETER.sub(r"\1***", name) if ":/" in name else name


def output_name(source: StrPath | int) -> str:
    """A file name for the source's drawn video."""
    if isinstance(source, int):
        return f"camera{source}.mp4"
    path = PurePath(local_path(source) or "stream")
    return path.name if path.suffix.lower() in WRITABLE_SUFFIXES else f"{path.stem}.mp4"


def input_files(source: StrPath | int) -> list[Path]:
    """The existing local files that the source may read, with a pattern's pictures and a playlist's entries."""
    if isinstance(source, int):
        return []
    found: dict[str, Path] = {}
    pending = list(_possible_paths(os.fspath(source)))
    while pending:
        for path in matching_files(pending.pop()):
            if realpath(path) not in found:
                found[realpath(path)] = path
                for entry in _playlist_entries(path, is_bare_list="concatf:" in str(source) and len(found) == 1):
                    pending += [str(path.parent / entry), *_possible_paths(entry)]
    return list(found.values())


def _possible_paths(address: str) -> Iterator[str]:
    """FFmpeg nests protocols, as in cache:concat:a.ts|file:b.ts, so a path may begin after any colon or bar."""
    if (path := local_path(address)) is not None:
        yield path
    if path is None or not lexists(path):
        for part in address.split("|"):
            yield from (part[start.end() :] for start in re.finditer("^|:", part))
            if re.search(r"\b(pipe|fd):", part):
                yield "/dev/stdin"


def matching_files(path: str) -> Iterator[Path]:
    """The file of this name, and those that it names as a pattern such as frame_%08d.jpg."""
    if os.path.isfile(path):  # noqa: PTH113 (Path.is_file can raise)
        yield Path(path)
    if pattern := _PATTERN.match(path):
        before, width, after = (part.replace("%%", "%") for part in pattern.groups())
        for file in map(Path, glob.iglob(f"{glob.escape(before)}[0-9]*{glob.escape(after)}")):  # noqa: PTH207
            # FFmpeg pads the number with zeros to the given width, and no further.
            digits = str(file)[len(str(Path(f"{before}0"))) - 1 : len(str(file)) - len(after)]
            if digits.isdecimal() and digits == str(int(digits)).zfill(int(width or 0)):
                yield file


def _playlist_entries(path: Path, is_bare_list: bool) -> list[str]:
    """The addresses in an HLS playlist or an ffconcat script, or a list given to the concatf: protocol."""
    with suppress(OSError, ValueError), path.open("rb") as file:
        start = file.read(8)
        if start == b"ffconcat":
            lines = [shlex.split(os.fsdecode(line)) for line in file if line.lstrip().startswith(b"file")]
            return [words[1] for words in lines if words[0] == "file" and words[1:]]
        if start.startswith(b"#EXTM3U") or is_bare_list:
            text = os.fsdecode(start + file.read())
            return re.findall(r'URI="(.*?)"', text) + [line.strip() for line in text.splitlines() if line[:1] != "#"]
    return []
