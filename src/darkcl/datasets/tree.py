"""Finding a data set's files, by paths that were written on another computer."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from unicodedata import normalize

from darkcl.errors import FormatError
from darkcl.formats.files import file_errors
from darkcl.formats.text import MIB, excerpt
from darkcl.vision.images import READABLE_SUFFIXES, pictures_in


def folded(name: str) -> str:
    """The same for names that Windows or macOS takes for the same."""
    return normalize("NFC", name).casefold()


def parts_of(name: str) -> list[str]:
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]


def children(folder: Path) -> tuple[list[Path], list[Path]]:
    """The folders and the files in a folder, sorted, without the hidden ones."""
    with file_errors("read the folder", folder), os.scandir(folder) as entries:
        seen = sorted((e for e in entries if e.name[0] != "." and e.name != "__MACOSX"), key=lambda e: e.name)
        return [folder / e.name for e in seen if e.is_dir()], [folder / e.name for e in seen if e.is_file()]


def walk(folder: Path, depth: int = 32) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder down to `depth`, with its files. Links to folders are followed, each folder once."""
    visited, waiting = set(), [(folder, depth)]
    while waiting:
        folder, depth = waiting.pop()
        if (real := os.path.realpath(folder)) not in visited:
            visited.add(real)
            inner, files = children(folder)
            yield folder, files
            waiting += [(each, depth - 1) for each in reversed(inner) if depth]


def files_under(folder: Path, suffix: str, depth: int) -> list[Path]:
    return [path for _, files in walk(folder, depth) for path in files if path.suffix.lower() == suffix]


def pictures_under(folder: Path) -> list[Path]:
    return [picture for each, _ in walk(folder) for picture in pictures_in(each)]


def read_bytes(path: Path, kind: str, limit: int) -> bytes:
    with file_errors(f"read the {kind}", path):
        if path.stat().st_size > limit:
            raise FormatError(f"{path} is larger than {limit // MIB} MiB, the limit for a {kind}")
        if not path.is_file():
            raise FormatError(f"{path} is not a regular file")
        return path.read_bytes()


def start_of(path: Path) -> bytes:
    """Enough of a text file to tell its format: in lower case, and without the zeros of UTF-16."""
    with file_errors("read", path), path.open("rb") as file:
        return file.read(1 << 16).replace(b"\0", b"").lower().lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")


class Tree:
    """The files under one folder. If it is `confined`, as an unpacked zip is, no path leads out of it."""

    def __init__(self, root: Path, confined: bool = False) -> None:
        self.root, self.confined = root, confined
        self._listings: dict[Path, dict[str, Path]] = {}

    def find(self, name: str, bases: Iterable[Path]) -> Path | None:
        """What `name` leads to from the first base that has it, with either kind of slash and in any letter case."""
        name = name.replace("\\", "/")
        paths = [base / (name if self.confined else os.path.expanduser(name)) for base in bases]  # noqa: PTH111
        paths = list(filter(self._is_allowed, paths))
        exact = next(filter(os.path.exists, paths), None)
        return exact or next(filter(None, map(self._in_any_case, paths)), None)

    def find_moved(self, name: str, bases: Sequence[Path], kept: int = 1) -> Path | None:
        """As `find`, for a path from another computer. Its first parts are dropped in turn, down to `kept` of them."""
        parts = parts_of(name)[-32:]
        tails = ("/".join(parts[start:]) for start in range(len(parts) - kept + 1) if ".." not in parts[start:])
        return self.find(name, bases) or next(filter(None, (self.find(tail, bases) for tail in tails)), None)

    def picture(self, name: str, bases: Sequence[Path]) -> Path | None:
        """The picture that an annotation names: from one of `bases`, or else the only one of that name anywhere."""
        if (found := self.find_moved(name, bases)) and os.path.isfile(found):  # noqa: PTH113 (this one never raises)
            return found
        if not (parts := [folded(part) for part in parts_of(name)]):
            return None
        matches = self._pictures.get(parts[-1], [])
        # A name without a suffix, or one that several folders have, is settled by the nearest base.
        near = next(filter(None, ([path for path in matches if path.parent == base] for base in bases)), matches)
        if len(near) > 1:
            raise FormatError(f"the picture {excerpt(name)} may be {near[0]} or {near[1]}")
        return near[0] if near else None

    @cached_property
    def _pictures(self) -> dict[str, list[Path]]:
        """By name, with and without the suffix."""
        index = defaultdict(list)
        for folder, files in walk(self.root):
            # Pascal VOC's masks have the names of its photos.
            if not folder.name.lower().startswith(("segmentationclass", "segmentationobject")):
                for path in files:
                    if path.suffix.lower() in READABLE_SUFFIXES:
                        index[folded(path.name)].append(path)
                        index[folded(path.stem)].append(path)
        return index

    def _is_allowed(self, path: Path) -> bool:
        return not self.confined or Path(os.path.abspath(path)).is_relative_to(os.path.abspath(self.root))  # noqa: PTH100

    def _in_any_case(self, path: Path) -> Path | None:
        found: Path | None = Path(path.anchor)
        for part in path.parts[bool(path.anchor) :]:
            if found is None:
                break
            found = found / part if os.path.exists(found / part) else self._listing(found).get(folded(part))  # noqa: PTH110
        return found

    def _listing(self, folder: Path) -> dict[str, Path]:
        if folder not in self._listings:
            try:
                self._listings[folder] = {folded(path.name): path for path in sorted(folder.iterdir())}
            except OSError:
                self._listings[folder] = {}
        return self._listings[folder]
