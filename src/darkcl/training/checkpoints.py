"""A checkpoint is a plain Darknet weights file, and a `.state` file beside it with the rest of the run's state."""

import hashlib
import io
import os
import warnings
import zipfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from darkcl.errors import DarkclWarning, FormatError
from darkcl.formats.files import file_errors, replacing
from darkcl.graph.core import Array

FORMAT = 1  # Users keep these files. Optional arrays may be added; any other change needs a new number and a migration.


def state_paths(weights: Path) -> tuple[Path, Path]:
    """The state file, and the name that a new one has until its weights are in place."""
    return weights.with_suffix(".state"), weights.with_suffix(".state-new")


def write_checkpoint(path: Path, weights: bytes, state: Mapping[str, Array] | None = None) -> None:
    """If the process dies at any point, the weights at `path` still have their own state beside them."""
    if state is None:
        write_durably({path: weights})
        return
    packed = io.BytesIO()
    np.savez(packed, allow_pickle=False, format=FORMAT, weights=_digest(weights), **state)
    try:
        write_durably({state_paths(path)[1]: packed.getvalue()})
        write_durably({path: weights})
    except BaseException:
        finish_interrupted_write(path)
        raise
    with file_errors("write", state_paths(path)[0]):
        state_paths(path)[1].replace(state_paths(path)[0])


def finish_interrupted_write(weights: Path) -> None:
    """A leftover new state file becomes the state file if it belongs to the weights, and is deleted otherwise."""
    state, new_state = state_paths(weights)
    with file_errors("write", state):
        if new_state.exists() and weights.exists() and _read(new_state)["weights"] == _digest(weights.read_bytes()):
            new_state.replace(state)
        new_state.unlink(missing_ok=True)


def read_state(weights: Path) -> dict[str, Array] | None:
    """The state that was saved with these weights. Darknet's own checkpoints have none."""
    with file_errors("read", weights):
        digest = _digest(weights.read_bytes())
    found = [path for path in state_paths(weights) if path.exists()]
    for path in found:
        if (state := _read(path))["weights"] == digest:
            return state
    if found:
        warnings.warn(f"{found[0]} belongs to other weights, so momentum starts from zero", DarkclWarning, stacklevel=2)
    return None


def _digest(weights: bytes) -> str:
    return hashlib.sha256(weights).hexdigest()


def write_durably(contents: Mapping[Path, bytes]) -> None:
    """No file is replaced until all are on the disk."""
    with ExitStack() as files:
        for path, content in contents.items():
            file = files.enter_context(replacing(path))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())


def _read(path: Path) -> dict[str, Array]:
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
