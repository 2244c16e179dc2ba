"""Decode a long list of small JPEGs in other processes, which hand the pixels over in shared memory.

Threads wait for Python's lock several times for each file, which limits them to about 2,500 files a second however many
cores there are. runtime/workers.py says why this is no library's pool.
"""

import mmap
import os
import pickle
import subprocess
import sys
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
from PIL import Image

from darkcl.errors import DeviceError
from darkcl.threads import Items, map_ahead
from darkcl.vision.images import Pixels, upright_jpeg

_CHUNK = 8  # The files that a process is given at once.
_SHARED_BYTES = 16 << 20  # For one chunk's pixels. Larger pictures take so long to decode that threads do as well.
_SPARE_BLOCKS = 24  # For the pictures that the reader still holds.

# A worker needs little of darkcl, so an empty package stands in for darkcl/__init__.py, which is slow to import.
_PROGRAM = f"""
import sys, types
sys.modules["darkcl"] = types.ModuleType("darkcl")
sys.modules["darkcl"].__path__ = [sys.argv[1]]
from {__name__} import serve
serve(int(sys.argv[2]))
"""

_Process = subprocess.Popen[bytes]
_Place = tuple[int, tuple[int, ...]] | None  # A picture's start among its chunk's pixels, and its shape.


def can_start() -> bool:
    """Only Linux has shared memory that needs no name, and that no small /dev/shm limits."""
    return hasattr(os, "memfd_create") and bool(sys.executable) and not getattr(sys, "frozen", False)


class JpegProcesses:
    """They start at once, and take a moment to be ready. Close this to end them.

    `allocate` gives the blocks of bytes that the pictures are delivered in. One is reused once its pictures are freed.
    """

    def __init__(self, count: int, allocate: Callable[[int], Pixels]) -> None:
        self._ahead, self._allocate = 2 * count, allocate
        self._free_blocks = deque([np.empty(0, np.uint8)] * (self._ahead + _SPARE_BLOCKS))
        self._started: list[_Process] = []
        self._idle: SimpleQueue[tuple[_Process, Pixels]] = SimpleQueue()
        with suppress(OSError):  # If memory or processes are refused, the caller decodes more itself.
            for _ in range(count):
                with os.fdopen(os.memfd_create("darkcl"), "r+b") as file:
                    file.truncate(_SHARED_BYTES)
                    shared = _mapped(file.fileno())
                    self._started.append(process := _start(file.fileno()))
                self._idle.put((process, shared))

    def decode(self, paths: Sequence[Any], exif: bool) -> Items[Pixels | None]:
        """Each file's RGB pixels, in order. None stands for any that the caller must decode, for whatever reason."""
        chunks = (paths[first : first + _CHUNK] for first in range(0, len(paths), _CHUNK))
        with closing(map_ahead(partial(self._decode_chunk, exif), chunks, self._ahead, "darkcl-jpeg")) as decoded:
            for chunk in decoded:
                yield from chunk

    def _decode_chunk(self, exif: bool, paths: Sequence[Any]) -> list[Pixels | None]:
        if not (self._started and self._free_blocks):
            return [None] * len(paths)
        process, shared = self._idle.get()
        try:
            places, used = _ask(process, (list(map(os.fspath, paths)), exif, Image.MAX_IMAGE_PIXELS))
            block = self._copy_of(shared[:used])
        except (OSError, IndexError, DeviceError):  # The process has died, or there is no block to be had.
            return [None] * len(paths)
        finally:
            self._idle.put((process, shared))
        return [place and np.ndarray(place[1], np.uint8, block, place[0]) for place in places]

    def _copy_of(self, pixels: Pixels) -> Pixels:
        if (block := self._free_blocks.pop()).size < pixels.size:
            block = self._allocate(1 << (pixels.size - 1).bit_length())
        # NumPy makes every view refer to this new array, so its end means that the block is free.
        copy = np.frombuffer(block.data, np.uint8, pixels.size)
        weakref.finalize(copy, self._free_blocks.append, block).atexit = False
        copy[:] = pixels
        return copy

    def close(self) -> None:
        for process in self._started:
            process.kill()
        for process in self._started:
            with suppress(OSError), process:  # This closes its pipes, and waits for it.
                pass


def _mapped(memory_file: int) -> Pixels:
    return np.frombuffer(mmap.mmap(memory_file, 0), np.uint8)


def _ask(process: _Process, request: object) -> tuple[list[_Place], int]:
    assert process.stdin and process.stdout
    try:
        process.stdin.write(pickle.dumps(request))
        process.stdin.flush()
        answer: tuple[list[_Place], int] = pickle.load(process.stdout)
    except Exception:  # It may have died halfway through its answer. Later requests to it fail at once.
        process.kill()
        process.wait()
        raise OSError("the process has died") from None
    return answer


def _start(memory_file: int) -> _Process:
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _PROGRAM, str(Path(__file__).parents[1]), str(memory_file)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        pass_fds=[memory_file],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
    )


def serve(memory_file: int) -> None:
    """A worker's main function: decode chunks until stdin closes."""
    shared = _mapped(memory_file)
    os.nice(5)  # The process that feeds the device must never wait for a core.
    with suppress(EOFError):
        while True:
            paths, exif, Image.MAX_IMAGE_PIXELS = pickle.load(sys.stdin.buffer)
            used = 0
            places: list[_Place] = []
            for path in paths:
                pixels = upright_jpeg(path, exif, shared[used:])
                places.append(None if pixels is None else (used, pixels.shape))
                used += 0 if pixels is None else pixels.size
            sys.stdout.buffer.write(pickle.dumps((places, used)))
            sys.stdout.buffer.flush()
