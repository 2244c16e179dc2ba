"""The `.weights` file: a short header, then bare float32 in layer order."""

import io
import os
import struct
import threading
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from darkcl.errors import FormatError
from darkcl.formats.text import StrPath, file_errors

_IMPOSTORS = {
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
    def _layout(self) -> struct.Struct:
        return struct.Struct("<iiiQ" if self.major * 10 + self.minor >= 2 and not self.transposed else "<iiiI")

    @property
    def size(self) -> int:
        return self._layout.size

    @property
    def transposed(self) -> bool:
        """Whether `[connected]` weights are stored inputs first."""
        return self.major > 1000 or self.minor > 1000

    def pack(self) -> bytes:
        return self._layout.pack(self.major, self.minor, self.revision, self.seen)

    @classmethod
    def parse(cls, start: bytes) -> "Header":
        padded = start.ljust(20, b"\0")
        return cls(*cls(*struct.unpack_from("<iii", padded))._layout.unpack_from(padded))


class WeightsFile:
    """Reads one array at a time, so that a model is never held on the host as well as on the device."""

    def __init__(self, source: StrPath | bytes) -> None:
        self.origin = "the weights buffer" if isinstance(source, bytes) else str(source)
        self._lock = threading.Lock()
        with file_errors("read the weights file", self.origin):
            self._file: BinaryIO = io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")  # noqa: SIM115
            self.close = weakref.finalize(self, self._file.close)
            start = self._file.read(256)
            self.size = self._file.seek(0, os.SEEK_END)
        self._opened_as = self._stamp()
        for signature, what in _IMPOSTORS.items():
            if start.removeprefix(b"\xef\xbb\xbf").lstrip().lower().startswith(signature):
                raise FormatError(f"{self.origin} is not Darknet weights: it is {what}")
        self.header = Header.parse(start)
        self._first_number = self.header.size

    def require(self, count: int, cfg: str) -> None:
        """Refuse a file that does not hold exactly the `count` numbers that the cfg describes."""
        # The forks disagree on whether a transposed file has the long header, so its length decides.
        if self.size < 12 or (self.header.transposed and self.size == Header().size + 4 * count):
            self._first_number = Header().size
        expected = self._first_number + 4 * count
        if self.size != expected:
            cause = "is cut short or belongs" if self.size < expected else "belongs"
            raise FormatError(
                f"{self.origin} has {self.size} bytes, but {cfg} needs {expected}: the file {cause} to another cfg"
            )

    def read(self, start: int, count: int) -> NDArray[np.float32]:
        with self._lock, file_errors("read the weights file", self.origin):
            self._file.seek(self._first_number + 4 * start)
            data = self._file.read(4 * count)
            if len(data) != 4 * count or self._stamp() != self._opened_as:
                raise FormatError(f"{self.origin} was rewritten after it was loaded; load it again")
        return np.frombuffer(data, "<f4")

    def _stamp(self) -> tuple[int, int] | None:
        if isinstance(self._file, io.BytesIO):
            return None
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns
