"""Folders that no file describes: pictures with YOLO label files, or a folder of pictures for each class."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from darkcl.datasets.dataset import UNSPLIT, Dataset, Report, Sample, Split, in_split_order, split_named
from darkcl.datasets.label_files import LabelFileSplit, find_label_file, names_near
from darkcl.datasets.tree import Tree, children, pictures_under
from darkcl.errors import FormatError
from darkcl.formats.labels import Problem, label_path

SplitPictures = dict[str, tuple[Path, list[Path]]]  # Each split's folder, and the pictures under it.

_NOT_CLASSES = ("train", "val", "test", "images")


@dataclass
class ClassFolderSplit(Split):
    folders: dict[Sample, str] = field(default_factory=dict)

    def classes(self, samples: Sequence[Sample], names: Sequence[str], report: Report) -> dict[Sample, int]:
        class_ids = {name: class_id for class_id, name in enumerate(names)}
        return {sample: class_ids[self.folders[sample]] for sample in samples}


def read(root: Path, is_classifier: bool | None) -> Dataset:
    if not (pictures := _pictures_by_split(root)):
        raise FormatError(f"there are no pictures in the folder {root}")
    tree, every = Tree(root), (picture for _, own in pictures.values() for picture in own)
    labelled = None if is_classifier else next((picture for picture in every if find_label_file(picture, tree)), None)
    if not labelled and (dataset := _class_folders(root, pictures) or _class_named_like_a_split(root, pictures)):
        return dataset
    splits = {key: LabelFileSplit(at, [Sample(each, at) for each in own]) for key, (at, own) in pictures.items()}
    names = names_near([root, *((labelled.parent, label_path(labelled).parent) if labelled else ())])
    return Dataset(root, dict(splits), names, bool(is_classifier))


def _pictures_by_split(root: Path) -> SplitPictures:
    inner, found = children(root)[0], SplitPictures()
    for folders in [*(children(each)[0] for each in inner if each.name.lower() == "images"), inner]:
        for folder in folders:
            if (key := split_named(folder.name)) and (own := pictures_under(folder)):
                if key in found:
                    raise FormatError(f"{root} has both {found[key][0]} and {folder}, so name the one to use")
                found[key] = folder, own
        if found:
            return in_split_order(found)
    return {UNSPLIT: (root, own)} if (own := pictures_under(root)) else {}


def _class_named_like_a_split(root: Path, pictures: SplitPictures) -> Dataset | None:
    """Beside `bus` and `car`, a folder of pictures named `train` is a class. Beside `test1`, it is a split."""
    others = (each for each in children(root)[0] if not each.name.lower().startswith(_NOT_CLASSES))
    if len(pictures) == 1 and UNSPLIT not in pictures and any(map(pictures_under, others)):
        return _class_folders(root, {UNSPLIT: (root, pictures_under(root))})
    return None


def _class_folders(root: Path, pictures: SplitPictures) -> Dataset | None:
    """None if the pictures are not sorted into folders. A classifier's classes may then be in their names."""
    dataset, names = Dataset(root, {}, is_classifier=True, has_class_ids=False), set[str]()
    for key, (folder, own) in pictures.items():
        split = ClassFolderSplit(folder, [Sample(picture, folder) for picture in own if picture.parent != folder])
        split.folders = {sample: sample.picture.relative_to(folder).parts[0] for sample in split.samples}
        if loose := [picture for picture in own if picture.parent == folder]:
            more = f" and {len(loose) - 1} more are" if len(loose) > 1 else " is"
            what = f"{loose[0].name}{more} in no class's folder, and so left out"
            split.problems.append(Problem(str(folder), what, is_warning=True))
        if split.samples:  # Test pictures often come without their classes.
            dataset.splits[key] = split
            names.update(split.folders.values())
    dataset.names = sorted(names)
    return dataset if {name.lower() for name in names} - {"images", "jpegimages"} else None
