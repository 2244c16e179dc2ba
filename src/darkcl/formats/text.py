"""Text files as people save them: any line ending, UTF-8, UTF-16 or Windows-1252."""

import math
import os
import re
from pathlib import Path

from charset_normalizer import from_bytes

from darkcl.errors import FormatError
from darkcl.formats.files import StrPath as StrPath
from darkcl.formats.files import file_errors as file_errors
from darkcl.formats.files import replacing as replacing
from darkcl.formats.files import same_file as same_file

MIB = 1 << 20

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def decode_lines(data: bytes, origin: StrPath) -> list[str]:
    """The lines of `data`, trimmed, so that line N of the file is item N - 1."""
    # The first encoding that fits, not the likeliest text: a few names in two scripts look like noise to the library.
    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    match = min(matches, key=lambda each: _ENCODINGS.index(each.encoding), default=None)
    if match is None or "\0" in (text := str(match)):
        raise FormatError(f"{origin} is not a text file in UTF-8, UTF-16 or Windows-1252")
    return [line.strip().strip("\ufeff\x1a").strip() for line in re.split(r"\r*\n|\r", text)]


def read_lines(path: StrPath, kind: str, limit: int = 8 * MIB) -> list[str]:
    """The trimmed lines of a file. `kind` names it in errors, as in "cfg file"."""
    with file_errors(f"read the {kind}", path), Path(path).open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise FormatError(f"{path} is larger than {limit // MIB} MiB, the limit for a {kind}")
    return decode_lines(data, f"the {kind} {path}")


def excerpt(text: str) -> str:
    """A user's text, quoted and short enough for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text


def locate(name: str, mentioned_in: StrPath) -> Path:
    """A path written in a file: from the working folder as in Darknet, else from that file's folder or its parent."""
    name = unquoted(name)
    folder = Path(mentioned_in).parent
    spellings = dict.fromkeys([name, name.replace("\\", "/")])
    for base in (Path(), folder, folder / ".."):
        for spelling in spellings:
            if os.path.exists(path := base / os.path.expanduser(spelling)):  # noqa: PTH110, PTH111 (these never raise)
                return path
    tried = " or ".join(dict.fromkeys(str((base / name).absolute()) for base in (Path(), folder)))
    raise FormatError(f"{mentioned_in} names {excerpt(name)}, but there is no {tried}")
