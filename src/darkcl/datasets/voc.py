"""Pascal VOC: an XML file for each picture. Splits are folders, or lists in ImageSets/Main."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, TreeBuilder
from xml.parsers.expat import ErrorString

from darkcl.datasets.dataset import UNSPLIT, Dataset, Sample, in_split_order, split_named
from darkcl.datasets.label_files import names_near
from darkcl.datasets.pixel_boxes import (
    Corners,
    EmptyBoxError,
    NamedBox,
    NamedBoxSplit,
    around,
    around_rotated,
    class_name,
    number,
    picture_size,
    relative,
)
from darkcl.datasets.tree import Tree, files_under, folded, parts_of, start_of
from darkcl.errors import FormatError
from darkcl.formats.data import read_list_lines
from darkcl.formats.labels import Problem
from darkcl.formats.text import MIB, excerpt, read_lines

MOST_BYTES = 8 * MIB


def find_files(folder: Path) -> list[Path]:
    """If any XML file is an annotation, all are taken for one, so that a damaged file is reported."""
    paths = files_under(folder, ".xml", depth=4)
    return paths if any(re.search(rb"<annotation[\s>]", start_of(path)) for path in paths) else []


def read(origin: Path, paths: Sequence[Path], root: Path) -> Dataset:
    """Pictures are looked for only under `root`."""
    # The data set may be further in, as in VOCdevkit/VOC2007.
    homes = sorted(home for home in {path.parent.parent for path in paths} if home.is_relative_to(root))
    root, *others = [home for home in homes if Tree(home).find("ImageSets", [home])] or [root]
    if others:
        raise FormatError(f"{origin} has both {root} and {others[0]}, so name the one to use")
    paths = [path for path in paths if path.is_relative_to(root)]
    dataset, tree = Dataset(origin, {}), Tree(root, confined=True)
    splits = {key: NamedBoxSplit(origin, []) for key in (UNSPLIT, "train", "valid", "test")}
    for key, own in (_listed(paths, tree, splits) or _by_folder(paths, root)).items():
        for path in own:
            _add_file(path, tree, splits[key])
    if not any(split.samples for split in splits.values()):
        first = next((problem for split in splits.values() for problem in split.problems), origin)
        raise FormatError(f"{first}; no picture of the data set can be used")
    used = {box.name for split in splits.values() for boxes in split.boxes.values() for box in boxes}
    stated = list(map(class_name, _stated_names(tree, used)))
    dataset.names = list(dict.fromkeys([*stated, *sorted(used)]))
    dataset.has_class_ids = used <= set(stated)
    for key, split in in_split_order(splits).items():
        split.class_ids = {name: class_id for class_id, name in enumerate(dataset.names)}
        if split.samples or split.problems:
            dataset.splits[key] = split
    return dataset


def _listed(paths: Sequence[Path], tree: Tree, splits: dict[str, NamedBoxSplit]) -> dict[str, list[Path]]:
    folder = tree.find("ImageSets/Main", [tree.root])
    lists = files_under(folder, ".txt", depth=0) if folder and folder.is_dir() else []
    by_split = {key: path for path in lists if (key := split_named(path.stem))}
    if by_split and (both := [path for path in lists if path.stem.lower() == "trainval"]):
        by_split.setdefault("train", both[0])
    # An entry is the path under Annotations, with no suffix.
    by_name = {folded("/".join(path.relative_to(tree.root).with_suffix("").parts[1:])): path for path in paths}
    chosen = defaultdict(list)
    for key, list_file in by_split.items():
        if not (entries := read_list_lines(list_file)) and key == "valid":
            splits[key].problems.append(Problem(str(list_file), "it lists no pictures"))
        for line, name in entries:
            if name.startswith("# "):
                continue
            entry = folded("/".join(parts_of(name)))
            if path := by_name.get(entry) or by_name.get(entry.rpartition(".")[0]):
                chosen[key].append(path)
            elif picture := tree.picture(name, [tree.root / "JPEGImages"]):  # It has no objects.
                splits[key].samples.append(sample := Sample(picture, list_file, line))
                splits[key].boxes[sample] = []
            else:
                what = f"there is no XML file or picture for {excerpt(name)}"
                splits[key].problems.append(Problem(f"{list_file}, line {line}", what))
    return chosen


def _by_folder(paths: Sequence[Path], root: Path) -> dict[str, list[Path]]:
    chosen = defaultdict(list)
    for path in paths:
        chosen[next(filter(None, map(split_named, path.relative_to(root).parent.parts)), UNSPLIT)].append(path)
    return chosen


def _stated_names(tree: Tree, used: set[str]) -> list[str]:
    """CVAT lists them in labelmap.txt, as `name:colour:parts:actions`, and adds a background of its own."""
    if path := tree.find("labelmap.txt", [tree.root]):
        names = [line.rsplit(":", 3)[0] for line in read_lines(path, "label map") if line and line[0] != "#"]
        return [name for name in names if name != "background" or name in used]
    return names_near([tree.root]) or []


def _add_file(path: Path, tree: Tree, split: NamedBoxSplit) -> None:
    try:
        top, lines = _parse(path)
    except FormatError as error:
        where, found, what = str(error).partition(": this ")
        split.problems.append(Problem(where, f"this {what}") if found else Problem(str(path), str(error)))
        return
    if top.tag != "annotation":
        return
    try:
        sample = Sample(_picture(path, _text(top, "filename"), tree), path)
        size = picture_size(sample.picture, _text(top, "size/width"), _text(top, "size/height"))
    except FormatError as error:
        split.problems.append(Problem(str(path), str(error)))
        return
    split.samples.append(sample)
    boxes = split.boxes[sample] = []
    for element in top.findall("object"):  # An object's parts, such as a hand, are not objects.
        try:
            if not (name := class_name(_text(element, "name") or "")):
                raise FormatError("the object has no <name>")
            is_difficult = (_text(element, "difficult") or "").lower() in ("1", "true", "yes")
            boxes.append(NamedBox(name, relative(_corners(element), size), "difficult" if is_difficult else "boxes"))
        except FormatError as error:
            split.problems.append(
                Problem(f"{path}, line {lines[element]}", str(error), isinstance(error, EmptyBoxError))
            )


def _picture(path: Path, stated: str | None, tree: Tree) -> Path:
    """The picture with the XML file's own name comes first, since renaming both leaves <filename> as it was."""
    parts = path.relative_to(tree.root).parent.parts
    twins = [
        tree.root.joinpath(*parts[:index], folder, *parts[index + 1 :])
        for index in reversed(range(len(parts)))
        for folder in ("JPEGImages", "images")
    ]
    names = [stated, path.stem] if stated and Path(stated).stem == path.stem else [path.stem, stated]
    for name in filter(None, names):
        if picture := tree.picture(name, [path.parent, *twins]):
            return picture
    raise FormatError(f"its picture {excerpt(stated or path.stem)} is not in {tree.root}")


def _corners(element: Element) -> Corners:
    if (box := element.find("bndbox")) is not None:
        left, top, right, bottom = (number(_text(box, tag), f"<{tag}>") for tag in ("xmin", "ymin", "xmax", "ymax"))
        attributes = {_text(each, "name"): _text(each, "value") for each in element.findall("attributes/attribute")}
        return around_rotated((left, top, right, bottom), attributes.get("rotation"))
    # Roboflow writes <x1>, <y1>, <x2> and so on, and LabelMe writes <x> and <y> in each <pt>.
    tags = [each for polygon in element.findall("polygon") for each in polygon.iter()]
    xs, ys = ([number(e.text, f"<{e.tag}>") for e in tags if re.fullmatch(rf"{axis}\d*", e.tag)] for axis in "xy")
    if not (xs and ys):
        raise FormatError("the object has no <bndbox> or <polygon>")
    return around(xs, ys)


def _text(element: Element, path: str) -> str | None:
    return (element.findtext(path) or "").strip() or None


def _parse(path: Path) -> tuple[Element, dict[Element, int]]:
    """The top element, with all tags in lower case, and each element's line. Entities are refused."""
    from defusedxml import DefusedXmlException
    from defusedxml.ElementTree import XMLParser

    text = "\n".join(read_lines(path, "Pascal VOC file", MOST_BYTES))
    # XML allows nothing before its declaration, not even blank lines.
    skipped = len(text) - len(text.lstrip("\n"))
    lines: dict[Element, int] = {}

    class Builder(TreeBuilder):
        def start(self, tag: str, attrs: dict[str, str], /) -> Element:
            element = super().start(tag.rpartition("}")[2].lower(), attrs)
            lines[element] = expat.CurrentLineNumber + skipped
            return element

    parser = XMLParser(target=Builder())
    expat = parser.parser
    try:
        parser.feed(text[skipped:])
        return parser.close(), lines
    except ParseError as error:
        line, what = error.position[0], f"is not valid XML: {ErrorString(error.code)}"
    except DefusedXmlException:
        line, what = expat.CurrentLineNumber, "declares an entity, which could read other files or grow without limit"
    raise FormatError(f"{path}, line {line + skipped}: this {what}")
