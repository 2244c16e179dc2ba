"""Unpack a zip within stated limits."""

import shutil
import stat
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from darkcl.datasets.tree import parts_of
from darkcl.errors import FormatError
from darkcl.formats.files import file_errors
from darkcl.formats.text import MIB, excerpt

MOST_FILES = 1_000_000
MOST_BYTES = 64 << 30
MOST_GROWTH = 100  # How many times its own size a zip may unpack to. Photos hardly grow, and labels about tenfold.
ANY_GROWTH_UP_TO = 256 * MIB

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800  # Bits of an entry's flags.


def unpack(archive: Path, folder: Path) -> None:
    """Nothing is written unless every entry is acceptable. zipfile reads no more of an entry than its stated size."""
    try:
        with file_errors("unpack", archive), zipfile.ZipFile(archive) as file:
            _check_size(archive, file.infolist(), shutil.disk_usage(folder).free)
            for entry, path in [(entry, folder / _path_of(archive, entry)) for entry in file.infolist()]:
                if entry.filename.endswith(("/", "\\")):
                    path.mkdir(parents=True, exist_ok=True)
                    continue
                path.parent.mkdir(parents=True, exist_ok=True)
                with file.open(entry) as packed, path.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
        raise FormatError(f"cannot unpack {archive}: it is damaged, or is not a zip ({error})") from None


def _check_size(archive: Path, entries: list[zipfile.ZipInfo], free: int) -> None:
    if len(entries) > MOST_FILES:
        raise FormatError(f"{archive} holds {len(entries)} files, and the limit is {MOST_FILES}; unpack it yourself")
    size = sum(entry.file_size for entry in entries)
    limit = min(MOST_BYTES, max(ANY_GROWTH_UP_TO, MOST_GROWTH * archive.stat().st_size))
    unpacks = f"{archive} unpacks to {size // MIB} MiB"
    if size > limit:
        raise FormatError(f"{unpacks}, and the limit for a zip of its size is {limit // MIB} MiB; unpack it yourself")
    if size > free:
        raise FormatError(f"{unpacks}, but the temporary folder has only {free // MIB} MiB free; unpack it yourself")


def _path_of(archive: Path, entry: zipfile.ZipInfo) -> Path:
    name = entry.filename
    if not entry.flag_bits & _UTF8_NAME:  # macOS writes UTF-8 without saying so.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    parts, holds = parts_of(name), f"{archive} holds {excerpt(name)}"
    # Windows ignores the dots and spaces that end a name, and starts afresh at a drive letter.
    if name.startswith(("/", "\\")) or any(not part.strip(". ") or PureWindowsPath(part).drive for part in parts):
        raise FormatError(f"{holds}, which would be outside its folder")
    if stat.S_ISLNK(entry.external_attr >> 16):
        raise FormatError(f"{holds}, which is a link and could lead outside its folder")
    if entry.flag_bits & _ENCRYPTED:
        raise FormatError(f"{holds}, which needs a password; unpack it yourself")
    # zipfile does not limit the memory that the other methods take.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise FormatError(f"{holds}, which is compressed by another method than Deflate; unpack it yourself")
    return Path(*parts)
