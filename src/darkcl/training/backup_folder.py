"""The `backup=` folder: which checkpoints are due, and keeping other runs' checkpoints from being overwritten."""

import filecmp
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import count
from pathlib import Path

from darkcl.device.target import MIB
from darkcl.errors import DarkclWarning, FormatError, UsageError
from darkcl.formats.files import file_errors
from darkcl.formats.options import Options
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import Header
from darkcl.graph.core import Array
from darkcl.training.checkpoints import finish_interrupted_write, state_paths, write_checkpoint
from darkcl.training.locks import locked

_STATE_TO_WEIGHTS = 3  # A state file is at most this many times as large: momentum, Adam's squares and the average.


class BackupFolder:
    """A run's checkpoints are named after its cfg, so runs of cfgs with different names can share a folder.

    Checkpoints that the run does not continue from are "foreign". They are moved to a subfolder, never overwritten.
    """

    def __init__(self, data: Options, model: DarknetModel, iterations: int) -> None:
        self.folder = Path(data.text("backup", "backup").replace("\\", "/")).expanduser()
        self.checkpoint_bytes = (1 + _STATE_TO_WEIGHTS) * 4 * model.native.parameter_count
        self.is_resumed = False  # Whether the run continues the one whose checkpoints are here.
        self._stem, self._iterations = Path(model.origin).stem, iterations
        self._last_every = data.integer("savelast", 100)
        self._numbered_every = data.integer("saveweights", 1000 if iterations < 10000 else 10000)
        self._foreign: list[Path] = []  # The checkpoints that this run does not continue from.
        self._earlier_final: Path | None = None  # The new name for the final weights of a run that is being extended.

    def path(self, suffix: object) -> Path:
        return self.folder / f"{self._stem}_{suffix}.weights"

    def existing(self) -> list[Path]:
        """The weights files that have this run's names."""
        pattern = re.compile(rf"{re.escape(self._stem)}_(\d+|last|final|best|ema)\.weights", re.IGNORECASE)
        suffixes = {match[1].lower() for path in self.folder.iterdir() if (match := pattern.fullmatch(path.name))}
        return [path for path in map(self.path, sorted(suffixes)) if path.is_file()]

    def due(self, iteration: int, stopping: bool) -> list[object]:
        """The suffixes of the checkpoints to save after this iteration."""
        is_final = iteration == self._iterations
        wanted = {
            "last": iteration % self._last_every == 0 or stopping or is_final,
            iteration: iteration % self._numbered_every == 0,
            "final": is_final,
        }
        return [suffix for suffix, is_due in wanted.items() if is_due]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Check that checkpoints can be written, and refuse any other run with the same names meanwhile."""
        self._require_room()
        busy = f"another run is writing {self.path('*')}. Wait for it, or give this one another backup= folder."
        with locked(self.folder / f".{self._stem}.lock") as is_ours:
            if not is_ours:
                raise UsageError(busy)
            for new_state in list(self.folder.glob("*.state-new")):
                if new_state.stem.rpartition("_")[0] == self._stem:
                    finish_interrupted_write(new_state.with_suffix(".weights"))
            yield

    def start_from(self, checkpoint: Path | None, batch: int) -> None:
        """Sort the existing checkpoints into this run's and others. A run that starts at iteration 0 gives None."""
        with file_errors("read the backup folder", self.folder):
            existing = self.existing()
            self.is_resumed = bool(checkpoint and any(_same_bytes(checkpoint, each) for each in existing))
            if checkpoint and self.is_resumed:
                self._foreign = [each for each in existing if self._is_foreign(each, checkpoint, batch)]
                if (final := self.path("final")) in existing and final not in self._foreign:
                    self._earlier_final = self.path(_seen(final) // batch)
            elif existing:
                self._foreign = existing
                warnings.warn(
                    f"this new run will replace {existing[-1]}, so at its first save the earlier run's checkpoints "
                    f"move to {self._subfolder}. To resume that run instead, give one of them as WEIGHTS.",
                    DarkclWarning,
                    2,
                )

    def _is_foreign(self, path: Path, checkpoint: Path, batch: int) -> bool:
        """Whether a run that resumes from `checkpoint` must move this file away before it writes that name."""
        suffix, start = path.stem.rpartition("_")[2], _seen(checkpoint)
        if suffix == "best":  # Only a better score replaces it, but another network's weights cannot be scored.
            return path.stat().st_size != checkpoint.stat().st_size
        if suffix == "last":
            return not _same_bytes(path, checkpoint)
        if _seen(path) > start:
            return True
        if suffix == "final":  # It will be renamed for its iteration, unless other weights have that name.
            renamed = self.path(_seen(path) // batch)
            return renamed.exists() and not _same_bytes(path, renamed)
        # With a larger batch= than before, the run counts again through iterations that already have checkpoints.
        return suffix.isdecimal() and int(suffix) > start // batch

    def save(self, suffix: object, weights: bytes, state: Mapping[str, Array] | None = None) -> Path:
        path = self.path(suffix)
        with file_errors("write", path):
            # A run that is resumed from an old checkpoint may just write the later ones again, byte for byte.
            if path in self._foreign and self.is_resumed and (not path.exists() or path.read_bytes() == weights):
                self._foreign.remove(path)
            elif self._foreign and (path in self._foreign or not self.is_resumed):
                self._move_foreign_checkpoints()
            if suffix == "final" and self._earlier_final and path.exists() and not self._earlier_final.exists():
                _move(path, self._earlier_final)
        write_checkpoint(path, weights, state)
        return path

    def _move_foreign_checkpoints(self) -> None:
        self._subfolder.mkdir(exist_ok=True)
        for path in self._foreign:
            _move(path, self._subfolder / path.name)
        self._foreign = []  # Only now, because a save follows any error above.
        if self.is_resumed:
            warnings.warn(
                f"checkpoints that this run could overwrite have moved to {self._subfolder}", DarkclWarning, 2
            )

    @cached_property
    def _subfolder(self) -> Path:
        """Where the foreign checkpoints go."""
        return next(path for n in count(1) if not (path := self.folder / f"{self._stem}_run{n}").exists())

    def _require_room(self) -> None:
        """Fail now, not after hours of training."""
        with file_errors("write to the backup folder", self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
            free = shutil.disk_usage(self.folder).free
        if free < (needed := 2 * self.checkpoint_bytes):
            raise FormatError(
                f"the backup folder {self.folder} has {free / MIB:.1f} MiB free, and needs {needed / MIB:.1f}"
            )
        if in_the_way := [path for path in map(self.path, ("last", "final", "best")) if path.is_dir()]:
            raise FormatError(f"cannot write {in_the_way[0]}: it is a folder")


def _same_bytes(a: Path, b: Path) -> bool:
    filecmp.clear_cache()  # It would trust a file whose size and time are unchanged.
    return filecmp.cmp(a, b, shallow=False)


def _seen(weights: Path) -> int:
    with weights.open("rb") as file:
        return Header.parse(file.read(Header().size)).seen


def _move(weights: Path, to: Path) -> None:
    """With its state file. Either may be absent."""
    for old, new in ((weights, to), (state_paths(weights)[0], state_paths(to)[0])):
        with suppress(FileNotFoundError):
            old.replace(new)
