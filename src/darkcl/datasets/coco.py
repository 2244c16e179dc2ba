"""COCO's JSON: a file for each split, which lists `images`, `categories` and `annotations`."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from darkcl.datasets.dataset import UNSPLIT, Dataset, Sample, in_split_order, split_named, validation_only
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
from darkcl.datasets.tree import Tree, files_under, read_bytes, start_of
from darkcl.errors import FormatError
from darkcl.formats.labels import Problem
from darkcl.formats.text import MIB, excerpt

MOST_BYTES = 1024 * MIB  # COCO's own training file has 448 MiB.

Record = dict[str, Any]


def find_files(folder: Path) -> list[Path]:
    """COCO and CVAT keep captions and keypoints beside the boxes, which are in the files named `instances`."""
    found = list(filter(_is_coco, files_under(folder, ".json", depth=2)))
    return [path for path in found if path.name.lower().startswith("instances")] or found


def _is_coco(path: Path) -> bool:
    """The names that tools give are enough, so that a damaged file is reported and not passed over."""
    if re.fullmatch(r"instances_.*|.*\.coco", path.stem.lower()):
        return True
    text = start_of(path)
    return not text.startswith(b"[") and bool(re.search(rb'"(images|annotations)"\s*:\s*\[', text))


def read(origin: Path, paths: Sequence[Path], root: Path, for_scoring: bool) -> Dataset:
    """Pictures are looked for only under `root`."""
    by_split = defaultdict(list)
    for path in paths:
        words = [*path.relative_to(root).parent.parts, *re.split(r"[\W_]+", path.stem)]
        by_split[next(filter(None, map(split_named, reversed(words))), UNSPLIT)].append(path)
    chosen = validation_only(by_split) if for_scoring else in_split_order(by_split)
    dataset, tree, class_ids = Dataset(origin, {}), Tree(root, confined=True), dict[str, int]()
    for key, (path, *others) in chosen.items():
        if others:
            raise FormatError(f"{origin} has both {path} and {others[0]}, so name the one to use")
        dataset.splits[key] = _File(path, tree).read(class_ids)
    dataset.names = list(class_ids)
    return dataset


class _File:
    def __init__(self, path: Path, tree: Tree) -> None:
        self._path, self._tree, self._split = path, tree, NamedBoxSplit(path, [])
        content = read_bytes(path, "COCO file", MOST_BYTES)
        try:
            self._text = content.decode(json.detect_encoding(content))
            top = json.loads(self._text)
        except UnicodeError:
            raise FormatError(f"{path} is not a text file in UTF-8 or UTF-16; save it as UTF-8") from None
        except json.JSONDecodeError as error:
            where = f"{path}, line {error.lineno}, column {error.colno}"
            raise FormatError(f"{where}: this is not valid JSON: {error.msg}") from None
        except (RecursionError, ValueError):
            raise FormatError(f"{path} is nested too deeply, or holds a number that is too long") from None
        self._top = _lower_keys(top) if isinstance(top, dict) else {}
        self._top.setdefault("annotations", [])
        for key in ("images", "categories", "annotations"):
            if not isinstance(self._top.get(key), list):
                raise FormatError(f"{path} is not a COCO file: it has no list of `{key}`")
        self._categories: dict[str, Record] = {}
        self._images: dict[str, tuple[Sample, tuple[float, float]] | None] = {}
        self._used: set[str] = set()
        subset, root = path.stem.split("_", 1)[-1], tree.root
        places = [path.parent, root / subset, root / "images" / subset, path.parent / "images", root / "images", root]
        self._bases = [found for place in dict.fromkeys(places) if (found := tree.find("", [place]))]

    def read(self, class_ids: dict[str, int]) -> NamedBoxSplit:
        """Its classes are added to `class_ids`, in the order of their ids in the file, which may have gaps."""
        self._each("categories", self._add_category)
        self._each("images", self._add_image)
        if not self._split.samples:
            why = f"{self._split.problems[-1]}; nor can any other be used" if self._top["images"] else None
            raise FormatError(why or f"{self._path} lists no pictures")
        self._each("annotations", self._add_annotation)
        parents = {class_name(str(each.get("supercategory"))) for each in self._categories.values()}
        for key, category in sorted(self._categories.items(), key=lambda item: (len(item[0]), item[0])):
            # Roboflow adds a first category, with no boxes, as the parent of the real ones.
            is_parent = category.get("supercategory") == "none" and category["name"] in parents
            if key in self._used or not is_parent:
                class_ids.setdefault(category["name"], len(class_ids))
        self._split.class_ids = class_ids
        return self._split

    def _each(self, key: str, add: Callable[[Record], None]) -> None:
        lines: list[int] | None = None
        for index, record in enumerate(self._top[key]):
            try:
                if not isinstance(record, dict):
                    raise FormatError("it is not an object")
                add(_lower_keys(record))
            except FormatError as error:
                lines = self._lines(key) if lines is None else lines
                where = f"{self._path}, line {lines[index]}" if index < len(lines) else str(self._path)
                self._split.problems.append(
                    Problem(where, f"{key}[{index}]: {error}", isinstance(error, EmptyBoxError))
                )

    def _lines(self, key: str) -> list[int]:
        """The line on which each item of a list starts. The JSON parser does not keep them."""
        text, decoder, gap = self._text, json.JSONDecoder(), re.compile(r"[\s,]*")
        for start in re.finditer(rf'(?i)(?<!\\)"{key}"\s*:\s*\[', text):
            lines, line, counted, end = [], 1, 0, start.end()
            while (skipped := gap.match(text, end)) and text[position := skipped.end()] != "]":
                line, counted = line + text.count("\n", counted, position), position
                lines.append(line)
                end = decoder.raw_decode(text, position)[1]
            if len(lines) == len(self._top[key]):
                return lines
        return []

    def _add_category(self, record: Record) -> None:
        if (key := _id(record, "id")) in self._categories:
            raise FormatError(f"an earlier category has the id {excerpt(key)} too")
        if not isinstance(name := record.get("name"), str | int):
            raise FormatError("`name` is missing")
        self._categories[key] = record | {"name": class_name(str(name))}

    def _add_image(self, record: Record) -> None:
        if (key := _id(record, "id")) in self._images:
            raise FormatError(f"an earlier image has the id {excerpt(key)} too")
        self._images[key] = None  # If it is faulty, its annotations are skipped without a message each.
        if not isinstance(name := record.get("file_name") or record.get("coco_url"), str):
            raise FormatError("`file_name` is missing")
        if not (picture := self._tree.picture(name, self._bases)):
            raise FormatError(f"the picture {excerpt(name)} is not in {self._tree.root}")
        sample, size = Sample(picture, self._path), picture_size(picture, record.get("width"), record.get("height"))
        if sample in self._split.boxes:
            raise FormatError(f"an earlier image is {picture} too")
        self._images[key], self._split.boxes[sample] = (sample, size), []
        self._split.samples.append(sample)

    def _add_annotation(self, record: Record) -> None:
        if (image_id := _id(record, "image_id")) not in self._images:
            raise FormatError(f"no image has the id {excerpt(image_id)}")
        if (category_id := _id(record, "category_id")) not in self._categories:
            raise FormatError(f"no category has the id {excerpt(category_id)}")
        self._used.add(category_id)
        if image := self._images[image_id]:
            (sample, size), name = image, self._categories[category_id]["name"]
            is_crowd = str(record.get("iscrowd")).lower() in ("1", "1.0", "true")
            box = NamedBox(name, relative(_corners(record), size), "crowds" if is_crowd else "boxes")
            self._split.boxes[sample].append(box)


def _lower_keys(record: Record) -> Record:
    return {key.strip().lower(): value for key, value in record.items()}


def _id(record: Record, key: str) -> str:
    """As text, since tools write 7, 7.0 or "7"."""
    if not isinstance(value := record.get(key), int | float | str):
        raise FormatError(f"`{key}` is missing")
    return str(value).strip().removesuffix(".0")


def _corners(record: Record) -> Corners:
    box, polygons = record.get("bbox"), record.get("segmentation")
    if polygons and isinstance(polygons, list) and box in (None, [], [0, 0, 0, 0]):
        polygons = polygons if all(isinstance(each, list) for each in polygons) else [polygons]
        if any(len(each) < 6 or len(each) % 2 for each in polygons):
            raise FormatError("a polygon must have an x and a y for each of three points or more")
        numbers = [number(value, "a polygon's coordinate") for each in polygons for value in each]
        return around(numbers[::2], numbers[1::2])
    if not isinstance(box, list) or len(box) != 4:
        raise FormatError("`bbox` must be four numbers: left, top, width and height")
    left, top, width, height = (number(value, "each value of `bbox`") for value in box)
    # A polygon's bbox is already the box around it.
    attributes = record.get("attributes") if not polygons else None
    rotation = attributes.get("rotation") if isinstance(attributes, dict) else None
    return around_rotated((left, top, left + width, top + height), rotation)
