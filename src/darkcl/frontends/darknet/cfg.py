"""The `.cfg` file: `[section]` headers over `key=value` lines."""

from darkcl.errors import FormatError, UsageError
from darkcl.formats.options import Options
from darkcl.formats.text import MIB, StrPath, decode_lines, excerpt, read_lines

MOST_SECTIONS = 4096

_COMMENT = "[#;]"


def read_cfg(path: StrPath) -> list[Options]:
    """The sections in order; the first is `[net]`."""
    if str(path).lower().endswith(".onnx"):
        raise UsageError(f"this needs a Darknet .cfg and .weights, which {path} is not")
    return parse_cfg(read_lines(path, "cfg file", 2 * MIB, _COMMENT), str(path))


def decode_cfg(data: bytes, origin: str) -> list[Options]:
    """As `read_cfg`, for a file's contents."""
    return parse_cfg(decode_lines(data, origin, _COMMENT), origin)


def parse_cfg(lines: list[str], origin: str) -> list[Options]:
    sections: list[Options] = []
    warned: set[str] = set()
    for number, whole in enumerate(lines, 1):
        line = whole.partition("#")[0].partition(";")[0].strip()
        if not line:
            continue
        key, equals, value = line.partition("=")
        if line.startswith("[") and line.endswith("]"):
            if len(sections) == MOST_SECTIONS:
                raise FormatError(f"{origin}, line {number}: a cfg may have at most {MOST_SECTIONS} sections")
            sections.append(Options(origin, line[1:-1].strip().lower(), number, warned))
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
