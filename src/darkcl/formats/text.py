"""Text files as people save them: any line ending, UTF-8, UTF-16 or Windows-1252."""

import codecs
import math
import os
import re
import warnings
from pathlib import Path
from unicodedata import normalize

from darkcl.errors import DarkclWarning, FormatError
from darkcl.formats.files import StrPath as StrPath
from darkcl.formats.files import file_errors as file_errors
from darkcl.formats.files import replacing as replacing
from darkcl.formats.files import same_file as same_file

MIB = 1 << 20

_BLOCK = 1 << 16
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def decode_lines(data: bytes, origin: StrPath, comment: str = "") -> list[str]:
    """The lines of `data`, trimmed, so that line N of the file is item N - 1.

    `comment` is a pattern that starts a comment. Comments are removed, and may be in any encoding.
    """
    from charset_normalizer import from_bytes  # An ONNX model starts sooner without it.

    to_line_end = rf"{comment}[^\r\n]*"
    if comment and not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = re.sub(to_line_end.encode(), b" ", data.removeprefix(codecs.BOM_UTF8))
    # Take the first encoding that fits. The library's own ranking mistakes a few names in two scripts for noise.
    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    match = min(matches, key=lambda each: _ENCODINGS.index(each.encoding), default=None)
    if match is None or "\0" in (text := str(match)):
        raise FormatError(f"{origin} is not a text file in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    if match.encoding == "cp1252":
        sample = next(line for line in text.split("\n") if not line.isascii()).strip()
        reading = f"it was read as Windows-1252, which gives {excerpt(sample)}"
        warnings.warn(f"{origin} is not UTF-8, so {reading}; if that is wrong, save it as UTF-8", DarkclWarning, 2)
    text = re.sub(to_line_end, " ", text) if comment else text
    return [line.strip().strip("\ufeff\x1a").strip() for line in re.split(r"\r*\n|\r", text)]


def read_lines(path: StrPath, kind: str, limit: int = 8 * MIB, comment: str = "") -> list[str]:
    """The trimmed lines of a file. `kind` names it in errors, as in "cfg file"."""
    blocks: list[bytes] = []
    with file_errors(f"read the {kind}", path), Path(path).open("rb") as file:
        # In blocks, since read(limit) would allocate all of `limit`. A pipe's size is not known beforehand.
        size = os.fstat(file.fileno()).st_size
        while size <= limit and (block := file.read(_BLOCK)):
            blocks.append(block)
            size = (len(blocks) - 1) * _BLOCK + len(block)
    if size > limit:
        raise FormatError(f"{path} is larger than {limit // MIB} MiB, the limit for a {kind}")
    return decode_lines(b"".join(blocks), f"the {kind} {path}", comment)


def excerpt(text: str) -> str:
    """A user's text, quoted and short enough for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text


def locate(name: str, mentioned_in: StrPath) -> Path:
    """Find a path that a file mentions: from the working folder as in Darknet, or the file's folder or its parent."""
    name = unquoted(name)
    folder, spellings = Path(mentioned_in).parent, [name, name.replace("\\", "/")]
    if not name.isascii():  # macOS splits accents from their letters, and the locale may not be UTF-8.
        forms = [normalize(form, each) for each in spellings for form in ("NFC", "NFD")]
        spellings += [os.fsdecode(each.encode(errors="replace")) for each in (*spellings, *forms)]
    places = [(base, spelling) for base in (Path(), folder, folder / "..") for spelling in spellings]
    # CVAT starts every path with data/, which stands for the folder of its zip.
    places += [(folder, spelling.removeprefix("./").removeprefix("data/")) for spelling in spellings]
    for base, spelling in dict.fromkeys(places):
        if os.path.exists(path := base / os.path.expanduser(spelling)):  # noqa: PTH110, PTH111 (these never raise)
            return path
    tried = " or ".join(dict.fromkeys(str((base / name).absolute()) for base in (Path(), folder)))
    raise FormatError(f"{mentioned_in} names {excerpt(name)}, but there is no {tried}")
