"""The backup folder. A checkpoint is plain Darknet weights, with all else that a run needs in a file beside them."""

import hashlib
import io
import os
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from darkcl.device.target import MIB
from darkcl.errors import DarkclWarning, FormatError
from darkcl.formats.options import Options
from darkcl.formats.text import file_errors, replacing
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.graph.core import Array

FORMAT = 1  # Users keep these files. A change to their arrays needs a new number, and a way to read the old ones.

_STATE_TO_WEIGHTS = 3  # At most: velocities, Adam's squares and an average.


class Backups:
    def __init__(self, data: Options, model: DarknetModel, iterations: int, writes: bool = True) -> None:
        """A rank that never `writes` only follows what is due."""
        self._writes = writes
        self.folder = Path(data.text("backup", "backup").replace("\\", "/")).expanduser()
        self._stem, self._iterations = Path(model.origin).stem, iterations
        self._last_every = data.integer("savelast", 100)
        self._numbered_every = data.integer("saveweights", 1000 if iterations < 10000 else 10000)
        if writes:
            self._require_room(4 * model.native.parameter_count)

    def path(self, suffix: object) -> Path:
        return self.folder / f"{self._stem}_{suffix}.weights"

    def earlier_run(self) -> Path | None:
        return next(filter(Path.exists, map(self.path, ("last", "final"))), None)

    def due(self, iteration: int, stopping: bool) -> list[object]:
        """The suffixes of the checkpoints to save after this iteration."""
        is_final = iteration == self._iterations
        wanted = {
            "last": iteration % self._last_every == 0 or stopping or is_final,
            iteration: iteration % self._numbered_every == 0,
            "final": is_final,
        }
        return [suffix for suffix, is_due in wanted.items() if is_due]

    def _require_room(self, weights_bytes: int) -> None:
        """Fail now, not after hours of training."""
        with file_errors("write to the backup folder", self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
            free = shutil.disk_usage(self.folder).free
        if free < (needed := 2 * (1 + _STATE_TO_WEIGHTS) * weights_bytes):
            raise FormatError(
                f"the backup folder {self.folder} has {free / MIB:.1f} MiB free, and needs {needed / MIB:.1f}"
            )
        if in_the_way := [path for path in map(self.path, ("last", "final", "best")) if path.is_dir()]:
            raise FormatError(f"cannot write {in_the_way[0]}: it is a folder")

    def save(self, suffix: object, weights: bytes, state: Mapping[str, Array] | None = None) -> Path:
        """Wherever this is cut short, the weights that are there still have their own state beside them."""
        path = self.path(suffix)
        if not self._writes:
            return path
        if state is None:
            _write(path, weights)
            return path
        settled, pending = _state_paths(path)
        packed = io.BytesIO()
        np.savez(packed, allow_pickle=False, format=FORMAT, weights=_digest(weights), **state)
        _write(pending, packed.getvalue())
        try:
            _write(path, weights)
        except FormatError:
            pending.unlink(missing_ok=True)
            raise
        with file_errors("write", settled):
            pending.replace(settled)
        return path


def _state_paths(weights: Path) -> tuple[Path, Path]:
    return weights.with_suffix(".state"), weights.with_suffix(".state-new")


def _digest(weights: bytes) -> str:
    return hashlib.sha256(weights).hexdigest()


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def state_beside(weights: Path) -> dict[str, Array] | None:
    """None if these weights have none, as Darknet's do not."""
    with file_errors("read", weights):
        digest = _digest(weights.read_bytes())
    found = [path for path in _state_paths(weights) if path.exists()]
    for path in found:
        if (state := _read_state(path))["weights"] == digest:
            return state
    if found:
        warnings.warn(f"{found[0]} belongs to other weights, so momentum starts from zero", DarkclWarning, stacklevel=2)
    return None


def _read_state(path: Path) -> dict[str, Array]:
    remedy = "Move it away to go on from the weights alone."
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
            state = dict(stored)
        version, _ = int(state["format"]), state["weights"]
    except (OSError, ValueError, KeyError, EOFError, NotImplementedError, zipfile.BadZipFile) as error:
        raise FormatError(f"cannot read the training state {path}: {error}. {remedy}") from None
    if version != FORMAT:
        raise FormatError(f"{path} has format {version}, and this darkcl reads format {FORMAT}. {remedy}")
    return state
