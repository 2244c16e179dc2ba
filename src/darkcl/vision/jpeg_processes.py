"""Decode a long list of small JPEGs in other processes, which hand the pixels over in shared memory.

Threads wait for Python's lock several times for each file, which limits them to about 2,500 files a second however many
cores there are. runtime/workers.py says why no library's pool is used.
"""

import mmap
import os
import pickle
import socket
import struct
import subprocess
import sys
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
from PIL import Image

from darkcl.errors import DeviceError
from darkcl.threads import Items, map_ahead
from darkcl.vision.images import Pixels, upright_jpeg

_CHUNK = 8  # The files that a worker is given at once.
_SHARED_BYTES = 16 << 20  # For one chunk's pixels. Larger pictures take so long to decode that threads do as well.
_SPARE_BLOCKS = 24  # For the pictures that the reader still holds.
_SECONDS_TO_ANSWER = 30  # A worker may have been stopped, or `sys.executable` may not be Python at all.

# A worker needs little of darkcl, so an empty package stands in for darkcl/__init__.py, which is slow to import.
_PROGRAM = f"""
import sys, types
sys.modules["darkcl"] = types.ModuleType("darkcl")
sys.modules["darkcl"].__path__ = [sys.argv[1]]
from {__name__} import serve
serve(int(sys.argv[2]))
"""

_Place = tuple[int, tuple[int, ...]] | None  # A picture's start among its chunk's pixels, and its shape.


def can_start() -> bool:
    """Only Linux has shared memory that needs no name, and that no small /dev/shm limits."""
    return hasattr(os, "memfd_create") and bool(sys.executable) and not getattr(sys, "frozen", False)


class JpegProcesses:
    """`count` workers, which start at once and take a moment to be ready. Close this to end them.

    `allocate` gives the blocks of bytes that the pictures are delivered in.
    """

    def __init__(self, count: int, allocate: Callable[[int], Pixels]) -> None:
        self._chunks_ahead = 2 * count
        self._blocks = _Blocks(self._chunks_ahead + _SPARE_BLOCKS, allocate)
        self._workers: list[_Worker] = []
        self._idle: SimpleQueue[_Worker] = SimpleQueue()
        with ExitStack() as on_error:
            on_error.callback(self.close)
            with suppress(OSError):  # If memory or processes are refused, the caller decodes more itself.
                for _ in range(count):
                    self._workers.append(worker := _Worker())
                    self._idle.put(worker)
            on_error.pop_all()

    def decode(self, paths: Sequence[Any], exif: bool) -> Items[Pixels | None]:
        """Each file's RGB pixels, in order. None stands for any that the caller must decode, for whatever reason."""
        chunks = (paths[first : first + _CHUNK] for first in range(0, len(paths), _CHUNK))
        work = partial(self._decode_chunk, exif)
        with closing(map_ahead(work, chunks, self._chunks_ahead, "darkcl-jpeg")) as decoded:
            for chunk in decoded:
                yield from chunk

    def _decode_chunk(self, exif: bool, paths: Sequence[Any]) -> list[Pixels | None]:
        if not (self._workers and self._blocks.free):
            return [None] * len(paths)
        worker = self._idle.get()
        try:
            places, pixels = worker.decode(paths, exif)
            copy = self._blocks.copy_of(pixels)
        except (OSError, UnicodeError, MemoryError, DeviceError):
            return [None] * len(paths)
        finally:
            # A dead worker fails at once, so it would take most chunks. The last stays, or `get` would never return.
            if worker.alive or not any(each.alive for each in self._workers):
                self._idle.put(worker)
        return [place and np.ndarray(place[1], np.uint8, copy, place[0]) for place in places]

    def close(self) -> None:
        for worker in self._workers:  # All are killed before any is waited for, so that they end side by side.
            worker.kill()
        for worker in self._workers:
            worker.close()
        self._blocks.close()


class _Blocks:
    """A limited number of blocks of bytes, which grow on demand. One is reused once all its pictures are freed."""

    def __init__(self, count: int, allocate: Callable[[int], Pixels]) -> None:
        self.free, self._allocate = deque([np.empty(0, np.uint8)] * count), allocate

    def copy_of(self, pixels: Pixels) -> Pixels:
        try:
            block = self.free.pop()
        except IndexError:
            raise MemoryError("every block is in use") from None
        if block.size < pixels.size:
            block = self._allocate(1 << (pixels.size - 1).bit_length())
        # Every view of `copy` keeps it alive, so the block is free when `copy` is. A slice of `block` would not do.
        copy = np.frombuffer(block.data, np.uint8, pixels.size)
        weakref.finalize(copy, lambda: self.free.append(block)).atexit = False
        copy[:] = pixels
        return copy

    def close(self) -> None:
        """From now on no block is kept for reuse, so a picture that lives on holds only its own."""
        self.free = deque(maxlen=0)


class _Worker:
    """It is reached through a socket, since a pipe has no timeout, and raises SIGPIPE once its reader has died."""

    def __init__(self) -> None:
        self.alive = True
        with ExitStack() as on_error, os.fdopen(os.memfd_create("darkcl"), "r+b") as memory:
            memory.truncate(_SHARED_BYTES)
            self._shared = _mapped(memory.fileno())
            self._socket, theirs = socket.socketpair()
            on_error.enter_context(self._socket)
            with theirs:
                for each in (self._socket, theirs):
                    each.setblocking(True)  # The program may have set a default timeout.
                # Unlike `settimeout`, this costs no extra system calls, and starts afresh after Ctrl-Z.
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", _SECONDS_TO_ANSWER, 0))
                self._process = _start(memory.fileno(), theirs.fileno())
            on_error.pop_all()

    def decode(self, paths: Sequence[Any], exif: bool) -> tuple[list[_Place], Pixels]:
        """Each picture's place, and the pixels of them all, which the next call overwrites."""
        request = pickle.dumps((list(map(os.fsencode, paths)), exif, Image.MAX_IMAGE_PIXELS))
        try:
            with self._socket.makefile("rb") as answer:  # This also keeps the socket open if another thread closes it.
                self._socket.sendall(request, socket.MSG_NOSIGNAL)
                places, used = pickle.load(answer)
        except Exception:  # It may have died halfway through its answer.
            self.kill()
            self.close()
            raise OSError("the worker did not answer") from None
        return places, self._shared[:used]

    def kill(self) -> None:
        self.alive = False
        self._process.kill()

    def close(self) -> None:
        """Call `kill` first."""
        self._socket.close()
        self._process.wait()


def _mapped(memory_file: int) -> Pixels:
    return np.frombuffer(mmap.mmap(memory_file, 0), np.uint8)


def _start(memory_file: int, connection: int) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _PROGRAM, str(Path(__file__).parents[1]), str(memory_file)],
        stdin=connection,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[memory_file],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
    )


def serve(memory_file: int) -> None:
    """A worker's main function. Its stdin is a socket, on which it answers requests until that closes."""
    shared = _mapped(memory_file)
    os.nice(5)  # The process that feeds the device must never wait for a core.
    with suppress(EOFError), open(sys.stdin.fileno(), "wb", closefd=False) as answers:
        while True:
            paths, exif, Image.MAX_IMAGE_PIXELS = pickle.load(sys.stdin.buffer)
            used = 0
            places: list[_Place] = []
            for path in paths:
                pixels = upright_jpeg(os.fsdecode(path), exif, shared[used:])
                places.append(None if pixels is None else (used, pixels.shape))
                used += 0 if pixels is None else pixels.size
            answers.write(pickle.dumps((places, used)))
            answers.flush()
