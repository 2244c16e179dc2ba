"""Find how far an earlier run got, from the JSON that it wrote."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from darkcl.errors import FormatError
from darkcl.formats.files import file_errors
from darkcl.formats.text import MIB

_FRAME_START = b'{\n "frame_id":'
_LONGEST_LINE = MIB


@dataclass
class EarlierRun:
    path: str = ""
    names: list[str] = field(default_factory=list)  # The pictures whose results were written completely.
    size: int = 0  # The length of the file up to the end of the last of those results.

    def remaining(self, names: Sequence[str]) -> list[str]:
        done, rest = Counter(self.names), []
        for name in names:
            if done[name]:
                done[name] -= 1
            else:
                rest.append(name)
        if unknown := next(iter(+done), None):
            raise FormatError(f"cannot resume {self.path}: it has {unknown}, which is not among these pictures")
        return rest


def read_earlier(path: str) -> EarlierRun:
    """Resuming cuts off the unfinished end of the file, so a file that `-out` did not write is refused."""
    earlier, refusal = EarlierRun(path), FormatError(f"cannot resume {path}: it is not as `-out` wrote it")
    with file_errors("read", path):
        if not Path(path).is_file():
            return earlier
        with Path(path).open("rb") as file:
            if file.readline(_LONGEST_LINE).strip(b"\r\n\0") not in (b"[", b""):
                raise refusal
            pending = bytearray()
            while line := file.readline(_LONGEST_LINE):
                pending += line
                if line.startswith(b"}"):
                    try:
                        earlier.names.append(str(json.loads(pending.rstrip(b", \r\n\0"))["filename"]))
                    except (ValueError, KeyError, TypeError, RecursionError):
                        raise refusal from None
                    earlier.size, pending = file.tell() - len(line) + 1, bytearray()
                elif not _may_start_a_frame(pending):
                    raise refusal
    return earlier


def _may_start_a_frame(text: bytearray) -> bool:
    """After a power cut, a file may end in zeros."""
    start = bytes(text[:64]).replace(b"\r", b"").rstrip(b"\0")
    return start.strip() in (b"", b"]") or _FRAME_START.startswith(start[: len(_FRAME_START)])
