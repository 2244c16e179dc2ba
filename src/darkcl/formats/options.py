"""`key=value` lines, with their line numbers for messages, and a record of which keys were read."""

import math
import re
import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path

from darkcl.errors import DarkclWarning, FormatError
from darkcl.formats.text import excerpt, locate

LARGEST_INTEGER = 2**31 - 1
MOST_KEYS = 1024  # In one section.
LONGEST_LIST = 65536  # Numbers in one value.
MOST_WARNINGS = 50  # For one file.

NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")


def suggestion(word: str, known: Iterable[str]) -> str:
    """ " (did you mean X?)" if a known word is near, else nothing."""
    close = get_close_matches(word.lower()[:80], sorted(known), n=1, cutoff=0.7)
    return f" (did you mean {close[0]}?)" if close else ""


@dataclass
class Options:
    """One cfg section, or a whole `.data` file."""

    origin: str
    name: str = ""
    line: int = 0
    warned: set[str] = field(default_factory=set)  # The warnings given so far. A file's sections share one set.
    _entries: dict[str, tuple[str, int]] = field(default_factory=dict)
    _asked: set[str] = field(default_factory=set)

    def add(self, key: str, value: str, line: int) -> None:
        if key in self._entries:
            self.warn(f"{excerpt(key)} is set again on line {line}; the first value is used", key)
        elif len(self._entries) == MOST_KEYS:
            raise FormatError(f"{self.origin}, line {line}: there are too many keys; the limit is {MOST_KEYS}")
        else:
            self._entries[key] = (value, line)

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def content(self) -> tuple[str, list[tuple[str, str]]]:
        """Its name, keys and values, whatever their order and line numbers."""
        return self.name, sorted((key, value) for key, (value, _) in self._entries.items())

    def without(self, keys: Collection[str]) -> "Options":
        return replace(self, _entries={key: entry for key, entry in self._entries.items() if key not in keys})

    def substitute(self, key: str, old: str, new: str) -> None:
        """Give `key` the value `new`, if it has the value `old`."""
        if key in self._entries and self._entries[key][0] == old:
            self._entries[key] = new, self._entries[key][1]

    def where(self, key: str = "") -> str:
        line = self._entries[key][1] if key in self._entries else self.line
        return f"{self.origin}, line {line}" if line else self.origin

    def error(self, message: str, key: str = "") -> FormatError:
        return FormatError(f"{self.where(key)}: {message}")

    def warn(self, message: str, key: str = "") -> None:
        """Each message is given once for a file, at the first line that it applies to."""
        if message not in self.warned and len(self.warned) < MOST_WARNINGS:
            self.warned.add(message)
            message += "; further warnings about this file are not shown" * (len(self.warned) == MOST_WARNINGS)
            warnings.warn(f"{self.where(key)}: {message}", DarkclWarning, stacklevel=2)

    def accept(self, keys: str) -> None:
        """Mark keys, separated by spaces, that Darknet reads but that do not change this result."""
        self._asked.update(keys.split())

    def warn_unread(self) -> None:
        for key in self._entries:
            if key not in self._asked and len(self.warned) < MOST_WARNINGS:
                self.warn(f"[{self.name}] has no key {excerpt(key)}; it is ignored{suggestion(key, self._asked)}", key)

    def text(self, key: str, default: str | None = None) -> str:
        """The value of `key`. With no default, the key is required."""
        self._asked.add(key)
        if key in self._entries and (value := self._entries[key][0]):
            return value
        if default is None:
            owner = f"[{self.name}]" if self.name else "this file"
            raise self.error(f"{owner} needs a value for {key}={self._misspelling(key)}", key)
        if key in self._entries and self.name:
            self.warn(f"{key}= has no value, so it is {default or 'ignored'}, as in Darknet", key)
        return default

    def _misspelling(self, key: str) -> str:
        unread = {each.lower()[:80]: each for each in self._entries if each not in self._asked}
        close = [unread[each] for each in get_close_matches(key, unread, n=1, cutoff=0.8)]
        return f" (line {self._entries[close[0]][1]} has {excerpt(close[0])})" if close else ""

    def choice(self, key: str, default: str, allowed: Collection[str]) -> str:
        value = self.text(key, default)
        if value not in allowed:
            raise self.error(f"{key}={excerpt(value)} must be one of {', '.join(allowed)}", key)
        return value

    def path(self, key: str) -> Path:
        return locate(self.text(key), self.origin)

    def numbers(self, key: str, default: list[float] | None = None) -> list[float]:
        self._asked.add(key)
        if default is not None and key not in self:
            return default
        items = [item.strip() for item in self.text(key).rstrip(", \t").split(",")]
        if len(items) > LONGEST_LIST:
            raise self.error(f"{key}= lists {len(items)} numbers; the limit is {LONGEST_LIST}", key)
        for item in items:
            if not NUMBER.fullmatch(item) or not math.isfinite(float(item)) or abs(float(item)) > 3e38:
                raise self.error(f"{key}= holds {excerpt(item)}, which is not a number", key)
        return [float(item) for item in items]

    def number(self, key: str, default: float | None = None) -> float:
        values = self.numbers(key, None if default is None else [default])
        if len(values) != 1:
            raise self.error(f"{key}={self.text(key)[:60]} must be one number, with a point for decimals", key)
        return values[0]

    def integers(self, key: str, default: list[int] | None = None) -> list[int]:
        values = self.numbers(key, None if default is None else [float(value) for value in default])
        return [self._whole(key, value, -LARGEST_INTEGER, LARGEST_INTEGER) for value in values]

    def integer(self, key: str, default: int | None = None, least: int = 1, most: int = LARGEST_INTEGER) -> int:
        value = self.number(key, default)
        return self._whole(key, value, least, most) if key in self else int(value)

    def flag(self, key: str) -> bool:
        return self.integer(key, 0, least=-LARGEST_INTEGER) != 0

    def _whole(self, key: str, value: float, least: int, most: int) -> int:
        if value != int(value):
            raise self.error(f"{key}={value:g} must be a whole number", key)
        if not least <= value <= most:
            limit = f"at least {least}" if value < least else f"at most {most}"
            raise self.error(f"{key}={int(value)} is past the limit: it must be {limit}", key)
        return int(value)
