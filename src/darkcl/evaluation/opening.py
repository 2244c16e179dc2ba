"""Open a data set in any of the forms that users keep one in. A new form goes into `open_dataset`."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from darkcl.errors import FormatError, UsageError
from darkcl.evaluation import dataset
from darkcl.evaluation.dataset import Report, Sample
from darkcl.formats.data import read_data, read_list, read_names
from darkcl.formats.files import StrPath, file_errors
from darkcl.formats.labels import Labels, label_path
from darkcl.formats.options import Options
from darkcl.vision.images import pictures_in

_VALIDATION_FOLDERS = ("val", "valid", "validation")
_FILE_KEYS = ("train", "valid", "test", "names", "labels", "difficult", "map", "leaves")


@dataclass(frozen=True)
class Dataset:
    """The pictures to score a model on, and their ground truth."""

    origin: Path  # The list or folder that the pictures come from.
    samples: list[Sample]
    data: Options | None = None  # The .data file, if there is one.

    def names(self, is_classifier: bool) -> list[str] | None:
        """The data set's own class names, if it has any."""
        if self.data is None or (key := dataset.names_key(self.data, is_classifier)) not in self.data:
            return None
        return read_names(self.data.path(key))

    def boxes(self, samples: list[Sample], classes: int, report: Report) -> dict[Sample, Labels]:
        truth = dataset.boxed(samples, classes, report)
        if not any(truth.values()):
            raise FormatError(f"the pictures of {self.origin} have no labelled box to score against")
        return truth

    def difficult_boxes(self, classes: int, report: Report) -> dict[Sample, Labels]:
        """The boxes that count neither for nor against a detector."""
        return {} if self.data is None else dataset.difficult(self.data, self.samples, classes, report)

    def paths(self) -> Iterator[StrPath]:
        """Every file that belongs to it, so that no output replaces one."""
        yield self.origin
        samples = self.samples
        if self.data is not None:
            yield from data_paths(self.data)
            samples = samples + (dataset.listed(self.data, "difficult") if "difficult" in self.data else [])
        for sample in samples:
            yield from (sample.picture, label_path(sample.picture))


class _FolderSample(Sample):
    @property
    def where(self) -> str:
        return str(self.list_file)  # A folder has no lines.


def open_dataset(path: StrPath) -> Dataset:
    """A .data file's valid= list, a .txt list of pictures, or a folder of labelled pictures."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"a data set is the path of a .data file, a list or a folder, not {type(path).__name__}")
    if os.path.isdir(path):  # noqa: PTH112 (this one never raises)
        return _open_folder(Path(path))
    if Path(path).suffix.lower() not in (".txt", ".list"):
        return listed_in(read_data(path))
    if samples := [Sample(picture, Path(path), line) for line, picture in read_list(path)]:
        return Dataset(Path(path), samples)
    raise FormatError(f"{path} lists no pictures")


def listed_in(data: Options, key: str = "valid") -> Dataset:
    """The pictures of one list of a .data file."""
    return Dataset(data.path(key), dataset.listed(data, key), data)


def data_paths(data: Options) -> Iterator[StrPath]:
    """A .data file, and those of the files that it names which exist."""
    yield data.origin
    for key in _FILE_KEYS:
        try:
            yield data.path(key)
        except FormatError:
            continue


def _open_folder(folder: Path) -> Dataset:
    """A folder that also holds the training pictures gives only its validation split."""
    with file_errors("read the folder", folder):
        data_files = sorted(path for path in folder.glob("*.data") if not path.name.startswith("."))
    if len(data_files) > 1:
        raise FormatError(f"the folder {folder} has {len(data_files)} .data files, so name the one to use")
    if data_files:
        return listed_in(read_data(data_files[0]))
    splits = (parent / name for parent in (folder / "images", folder) for name in _VALIDATION_FOLDERS)
    folder = next(filter(os.path.isdir, splits), folder)
    if samples := [_FolderSample(picture, folder, 0) for picture in _pictures_under(folder, set())]:
        return Dataset(folder, list(samples))
    raise FormatError(f"there are no pictures in the folder {folder}")


def _pictures_under(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Links to folders are followed, each folder once."""
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    yield from pictures_in(folder)
    for inner in sorted(folder.iterdir()):
        if inner.is_dir() and not inner.name.startswith("."):
            yield from _pictures_under(inner, visited)
