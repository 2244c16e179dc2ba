"""Tell a data set's format, and read it. A new format goes into `_read_file` and `_read_folder`."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from darkcl.datasets import archive, coco, darknet, folders, ultralytics, voc
from darkcl.datasets.dataset import Dataset, split_named
from darkcl.datasets.tree import Tree, children, start_of
from darkcl.errors import FormatError, UsageError
from darkcl.formats.files import StrPath, file_errors
from darkcl.vision.images import READABLE_SUFFIXES

_ANNOTATIONS = (".json", ".xml")
_LISTS = (".txt", ".list")
_OTHER_ARCHIVES = (".tar", ".gz", ".tgz", ".7z", ".rar")
_OTHER_THAN_DATA = (*ultralytics.SUFFIXES, *_ANNOTATIONS, *_LISTS, *_OTHER_ARCHIVES, ".zip")


@contextmanager
def open_dataset(path: StrPath, for_scoring: bool = False, is_classifier: bool | None = None) -> Iterator[Dataset]:
    """A data set from its file, its folder or a zip. A zip is unpacked into a temporary folder until the block ends.

    Args:
        for_scoring: Splits other than `Dataset.validation` may be left unread.
        is_classifier: What kind of model it is for, if that is known. Darknet's files may suit either.
    """
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"a data set is the path of a file, a folder or a zip, not {type(path).__name__}")
    path = Path(path)
    if os.path.isdir(path):  # noqa: PTH112 (this one never raises)
        yield _read_folder(path, Tree(path), for_scoring, is_classifier)
    elif not path.suffix and not os.path.exists(path):  # noqa: PTH110
        raise FormatError(f"cannot read the data set {path}: there is no such folder or file")
    elif path.suffix.lower() != ".zip":
        yield _read_file(path, Tree(path.parent), for_scoring, is_classifier)
    else:
        with file_errors("make a temporary folder for", path):
            temporary = tempfile.TemporaryDirectory(prefix="darkcl-", ignore_cleanup_errors=True)
        with temporary:
            # One level down, since label files are also looked for beside a picture's folder.
            (folder := Path(temporary.name, "unpacked")).mkdir()
            try:
                archive.unpack(path, folder)
                dataset = _read_folder(folder, Tree(folder, confined=True), for_scoring, is_classifier)
                dataset.unpacked = folder, path
                yield dataset
            except FormatError as error:
                raise type(error)(str(error).replace(str(folder), str(path))) from None


def data_file_of(path: StrPath) -> StrPath | None:
    """The path itself if it is read as a `.data` file, or the `.data` file of a folder."""
    if os.path.isdir(path):  # noqa: PTH112 (this one never raises)
        found = _description_in(_unwrapped(Path(path)))
        return found if found and found.suffix.lower() == ".data" else None
    return None if Path(path).suffix.lower() in _OTHER_THAN_DATA else path


def _read_file(path: Path, tree: Tree, for_scoring: bool, is_classifier: bool | None) -> Dataset:
    suffix = path.suffix.lower()
    if suffix in ultralytics.SUFFIXES:
        return ultralytics.read(path, tree, for_scoring)
    if suffix in _ANNOTATIONS:
        root = _root_of(path.parent)
        path = path if path.is_relative_to(root) else path.absolute()
        return coco.read(path, [path], root, for_scoring) if suffix == ".json" else voc.read(path, [path], root)
    if suffix in _LISTS:
        return darknet.read_picture_list(path)
    if suffix in _OTHER_ARCHIVES:
        raise FormatError(f"{path} is not a zip, which is the only kind of archive that is read; unpack it first")
    return darknet.read(path, tree, for_scoring, is_classifier)


def _root_of(folder: Path) -> Path:
    """Annotations that have a folder of their own have their pictures beside it."""
    named = folder if folder.name else folder.absolute()
    return named.parent if named.name.lower() in ("annotations", "labels") else folder


def _read_folder(given: Path, tree: Tree, for_scoring: bool, is_classifier: bool | None) -> Dataset:
    folder = _unwrapped(given)
    if path := _description_in(folder):
        return _read_file(path, tree, for_scoring, is_classifier)
    # Read as a plain folder, a project that holds data sets would mix their splits and lose their names.
    inner = children(folder)[0]
    has_own = any(split_named(each.name) or each.name.lower() in ("labels", "annotations") for each in inner)
    if not has_own and (below := list(filter(None, map(_description_in, inner)))):
        if len(below) > 1:
            raise FormatError(f"{folder} has both {below[0]} and {below[1]}, so name the one to use")
        return _read_file(below[0], tree, for_scoring, is_classifier)
    if not is_classifier:
        root = _root_of(folder)
        folder = folder if folder.is_relative_to(root) else folder.absolute()
        if paths := coco.find_files(folder):
            return coco.read(folder, paths, root, for_scoring)
        if paths := voc.find_files(folder):
            return voc.read(folder, paths, root)
        if (path := tree.find("annotations.xml", [folder])) and b"<annotations" in start_of(path):
            raise FormatError(f"{path} is in CVAT's own format; export the data set as COCO, YOLO or Pascal VOC")
    return folders.read(folder, is_classifier)


def _unwrapped(folder: Path) -> Path:
    """Zipping a folder puts it inside another. A lone folder of pictures stays, since it may be a class or a split."""
    for _ in range(8):
        inner, files = children(folder)
        if len(inner) != 1 or split_named(inner[0].name) or any(map(_is_part_of_a_dataset, files)):
            break
        below, held = children(inner[0])
        if not below and not any(path.suffix.lower() in (".txt", ".xml", ".json") for path in held):
            break
        folder = inner[0]
    return folder


def _is_part_of_a_dataset(file: Path) -> bool:
    suffixes = {*READABLE_SUFFIXES, *ultralytics.SUFFIXES, *_ANNOTATIONS, *_LISTS, ".data", ".names", ".labels"}
    return file.suffix.lower() in suffixes and not file.name.lower().startswith(("readme", "licen"))


def _description_in(folder: Path) -> Path | None:
    """The folder's .data file, or else its data.yaml."""
    files = children(folder)[1]
    yaml_files = [path for path in files if path.suffix.lower() in ultralytics.SUFFIXES]
    found = (
        [path for path in files if path.suffix.lower() == ".data"]
        or [path for path in yaml_files if path.stem.lower() == "data"]
        or list(filter(ultralytics.is_description, yaml_files))
    )
    if len(found) > 1:
        raise FormatError(f"the folder {folder} has {len(found)} {found[0].suffix} files, so name the one to use")
    return found[0] if found else None
