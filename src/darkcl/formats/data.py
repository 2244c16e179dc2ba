"""The `.data` file, and the lists of class names and pictures that it points to."""

from pathlib import Path

from darkcl.errors import FormatError
from darkcl.formats.options import Options
from darkcl.formats.text import MIB, StrPath, excerpt, locate, read_lines, unquoted


def read_data(path: StrPath) -> Options:
    options = Options(str(path))
    # A path may hold # or ;, so a comment starts only at the line's start or after a blank.
    for number, line in enumerate(read_lines(path, ".data file", limit=MIB, comment=r"(?<!\S)[#;]"), 1):
        key, equals, value = line.partition("=")
        if equals:
            options.add(key.strip().lower(), unquoted(value.strip()), number)
        elif line:
            raise FormatError(f"{path}, line {number}: a .data file holds key=value lines, not {excerpt(line)}")
    return options


def read_names(path: StrPath) -> list[str]:
    """One class name a line. Blank lines are not classes."""
    return [line for line in read_lines(path, "names file") if line]


def read_list(path: StrPath) -> list[tuple[int, Path]]:
    """The pictures of a list file, each with its line number. One that cannot be found keeps its path as written."""
    return [(number, _listed(name, path)) for number, name in read_list_lines(path)]


def read_list_lines(path: StrPath) -> list[tuple[int, str]]:
    lines = read_lines(path, "list file", limit=512 * MIB)
    return [(number, unquoted(line)) for number, line in enumerate(lines, 1) if line]


def _listed(name: str, list_path: StrPath) -> Path:
    try:
        return locate(name, list_path)
    except FormatError:
        return Path(name)
