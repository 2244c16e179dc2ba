"""Pictures with their boxes drawn on them, and the names to save them under."""

import os
import unicodedata
from collections import Counter
from pathlib import Path, PurePath

from darkcl.formats.files import StrPath, replacing
from darkcl.vision.drawing import draw
from darkcl.vision.images import Pixels
from darkcl.vision.results import Detections


def save_drawn(path: StrPath, pixels: Pixels, found: Detections) -> None:
    image = draw(pixels, found)
    with replacing(path) as file:
        image.save(file, "PNG" if Path(path).suffix.lower() == ".png" else "JPEG", quality=90)


def drawn_name(picture: str) -> str:
    """A JPEG or PNG keeps its name. Any other format becomes a JPEG."""
    path = PurePath(picture)
    return path.name if path.suffix.lower() in (".jpg", ".jpeg", ".png") else f"{path.stem}.jpg"


class OutputFolder:
    """Gives each source a file of its own. Where two would share a name, the later gets NAME-2, and so on."""

    def __init__(self, folder: StrPath, keep_existing: bool) -> None:
        self._folder, self._keep_existing = Path(folder), keep_existing
        self._paths: dict[object, Path] = {}
        self._uses: Counter[str] = Counter()

    def path_for(self, source: object, name: str) -> Path:
        """The same source always gets the same path."""
        source = PurePath(source) if isinstance(source, str) else source  # On Windows, either slash may spell it.
        while source not in self._paths:
            wanted = path = self._folder / name
            self._uses[_folded(name)] += 1
            if (number := self._uses[_folded(name)]) > 1:
                path = wanted.with_stem(f"{wanted.stem}-{number}")
                self._uses[_folded(path.name)] += 1
            if self._uses[_folded(path.name)] == 1 and not (self._keep_existing and os.path.lexists(path)):
                self._paths[source] = path
        return self._paths[source]


def _folded(name: str) -> str:
    """On Windows and macOS, names that differ only in case or in how an accent is encoded are one file."""
    return unicodedata.normalize("NFC", name).casefold()
