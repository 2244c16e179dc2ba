"""The `.weights` file: a short header, then bare float32 in layer order."""

import mmap
import os
import shutil
import struct
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from darkcl.errors import FormatError
from darkcl.formats.files import StrPath, file_errors
from darkcl.formats.text import MIB

_LARGEST_IN_MEMORY = 16 * MIB
_SHORT_HEADER, _LONG_HEADER = struct.Struct("<iiiI"), struct.Struct("<iiiQ")

_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    b"<!doctype": "an HTML page; the download went wrong",
    b"<html": "an HTML page; the download went wrong",
    b"<?xml": "an XML page; the download went wrong",
    b"pk\x03\x04": "a zip archive, such as a PyTorch .pt file",
    b"\x80\x02": "a Python pickle, such as a PyTorch .pt file",
    b"\x80\x04": "a Python pickle, such as a PyTorch .pt file",
    b"\x89hdf": "an HDF5 file, such as a Keras model",
    b"\x1f\x8b": "a gzip archive",
    b"\xff\xd8\xff": "a JPEG picture",
    b"\x89png": "a PNG picture",
    b"[net": "a cfg file",
}


@dataclass(frozen=True)
class Header:
    major: int = 0
    minor: int = 2
    revision: int = 5
    seen: int = 0

    @property
    def layout(self) -> struct.Struct:
        """From version 0.2, `seen` has 64 bits."""
        return _LONG_HEADER if self.major * 10 + self.minor >= 2 and not self.transposed else _SHORT_HEADER

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def transposed(self) -> bool:
        """Whether `[connected]` weights are stored inputs first."""
        return self.major > 1000 or self.minor > 1000

    def pack(self) -> bytes:
        return self.layout.pack(self.major, self.minor, self.revision, self.seen)

    @classmethod
    def parse(cls, start: bytes) -> "Header":
        padded = start.ljust(20, b"\0")
        return cls(*cls(*struct.unpack_from("<iii", padded)).layout.unpack_from(padded))


class WeightsFile:
    """Reads one array at a time, so that a large model is not held on the host as well as on the device.

    It reads the user's file until `detach` is called. A pickled one carries all its bytes.
    """

    def __init__(self, source: StrPath | bytes) -> None:
        self.path = None if isinstance(source, bytes) else Path(source).absolute()
        self.origin = "the weights buffer" if isinstance(source, bytes) else str(source)
        self._data: bytes | _OpenFile | _TemporaryCopy = source if isinstance(source, bytes) else _OpenFile(source)
        self.size, self._start = len(self._data), self._data[0:256]
        for signature, what in _OTHER_FORMATS.items():
            if self._start.removeprefix(b"\xef\xbb\xbf").lstrip().lower().startswith(signature):
                raise FormatError(f"{self.origin} is not Darknet weights: it is {what}")
        self.header = Header.parse(self._start)
        self._header_size = self.header.size if self.size >= 12 else _LONG_HEADER.size

    def holds(self, count: int) -> bool:
        """Whether the file's length is right for exactly `count` numbers."""
        # A long header may have an old version: early PyTorch converters wrote 0, and the forks disagree on transposed
        # files. Its last four bytes are then the high half of `seen`.
        may_be_long = self.header.transposed or self._start[16:20] == bytes(4)
        return self.size - 4 * count in (self.header.size, _LONG_HEADER.size if may_be_long else None)

    def require(self, count: int, cfg: str, shorter: Iterable[int] = ()) -> int:
        """Refuse a file that holds neither `count` numbers nor one of the `shorter` counts. Returns what it holds."""
        for each in (count, *shorter):
            if self.holds(each):
                self._header_size = self.size - 4 * each
                return each
        expected = self._header_size + 4 * count
        cause = "is cut short or belongs" if self.size < expected else "belongs"
        version = f"{self.header.major}.{self.header.minor}"
        header = f"has a header of another size than its version, {version}, implies, or "
        raise FormatError(
            f"{self.origin} has {self.size} bytes, but {cfg} needs {expected}: "
            f"the file {header * (abs(self.size - expected) == 4)}{cause} to another cfg"
        )

    def read(self, start: int, count: int) -> NDArray[np.float32]:
        first = self._header_size + 4 * start
        return np.frombuffer(self._data[first : first + 4 * count], "<f4")

    def detach(self) -> None:
        """Take a private copy, so that the user's file may be replaced, cut or deleted.

        A large file is copied to a temporary file with no name or, if that cannot be written, to memory.
        """
        if not isinstance(original := self._data, _OpenFile):
            return
        if self.size > _LARGEST_IN_MEMORY:
            with suppress(OSError):
                self._data = _TemporaryCopy(original)
        if self._data is original:
            self._data = original[0 : self.size]
        original.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_data": self._data[0 : self.size]}


class _OpenFile:
    """The user's file, sliced like bytes. It fails if the file changes."""

    def __init__(self, path: StrPath) -> None:
        self._path, self._lock = path, threading.Lock()
        with file_errors("read the weights file", path):
            self._file = Path(path).open("rb")  # noqa: SIM115
            self.close = weakref.finalize(self, self._file.close)
            self._size, self._opened_as = self._file.seek(0, os.SEEK_END), self._stamp()

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        with self._lock, file_errors("read the weights file", self._path):
            self._file.seek(span.start)
            data = self._file.read(span.stop - span.start)
            self._require_unchanged()
        return data

    def copy_to(self, output: BinaryIO) -> None:
        with self._lock:
            self._file.seek(0)
            if sys.platform == "linux":  # Three times as fast, since the data stays in the kernel.
                done = 0
                while sent := os.sendfile(output.fileno(), self._file.fileno(), done, self._size - done):
                    done += sent
            else:
                shutil.copyfileobj(self._file, output, MIB)
                output.flush()
            self._require_unchanged()

    def _require_unchanged(self) -> None:
        if self._stamp() != self._opened_as:
            raise FormatError(f"{self._path} changed while it was being read; try again")

    def _stamp(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns


class _TemporaryCopy:
    """A file that the system removes when the process ends, however it ends. It is sliced like bytes."""

    def __init__(self, original: _OpenFile) -> None:
        self._file: BinaryIO = tempfile.TemporaryFile(prefix="darkcl-")  # noqa: SIM115
        weakref.finalize(self, _close_quietly, self._file)
        original.copy_to(self._file)

    def __getitem__(self, span: slice) -> bytes:
        # A mapping has no file position for threads or forks to share, and closing it gives its pages back.
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            return mapped[span]


def _close_quietly(file: BinaryIO) -> None:
    with suppress(OSError):  # On a full disk, closing fails to flush.
        file.close()
