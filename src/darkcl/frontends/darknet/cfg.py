"""The `.cfg` file: `[section]` headers over `key=value` lines."""

import re

from darkcl.errors import FormatError
from darkcl.formats.options import Options
from darkcl.formats.text import MIB, StrPath, excerpt, read_lines

MOST_SECTIONS = 4096


def read_cfg(path: StrPath) -> list[Options]:
    """The sections in order; the first is `[net]`."""
    return parse_cfg(read_lines(path, "cfg file", limit=2 * MIB), str(path))


def parse_cfg(lines: list[str], origin: str) -> list[Options]:
    sections: list[Options] = []
    for number, whole in enumerate(lines, 1):
        line = re.split(r"[#;]", whole, maxsplit=1)[0].strip()
        if not line:
            continue
        key, equals, value = line.partition("=")
        if line.startswith("[") and line.endswith("]"):
            if len(sections) == MOST_SECTIONS:
                raise FormatError(f"{origin}, line {number}: a cfg may have at most {MOST_SECTIONS} sections")
            sections.append(Options(origin, line[1:-1].strip().lower(), number))
        elif not sections:
            what = "it is an HTML page" if line.startswith("<") else f"line {number} is {excerpt(line)}"
            raise FormatError(f"{origin} is not a Darknet cfg, which starts with [net]: {what}")
        elif equals and not line.startswith("["):
            sections[-1].add(key.strip(), value.strip(), number)
        else:
            raise FormatError(f"{origin}, line {number}: {excerpt(line)} is neither [section] nor key=value")
    if not sections or sections[0].name not in ("net", "network"):
        raise FormatError(f"{origin} is not a Darknet cfg: its first section must be [net]")
    if len(sections) == 1:
        raise FormatError(f"{origin} has no layer after [net]")
    return sections
