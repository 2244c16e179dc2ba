"""Ultralytics' `data.yaml`.

It is parsed only as far as YAML's nodes. So no tag or `download` key is ever run, no alias is expanded, each value
keeps its line, and a class named `no` or `007` stays text.
"""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from darkcl.datasets.dataset import Dataset, Sample, Split, in_split_order, split_named, validation_only
from darkcl.datasets.label_files import LabelFileSplit, listed_from
from darkcl.datasets.tree import Tree, parts_of, pictures_under, read_bytes, start_of
from darkcl.errors import FormatError
from darkcl.formats.labels import Problem
from darkcl.formats.text import MIB, excerpt
from darkcl.vision.images import READABLE_SUFFIXES

if TYPE_CHECKING:
    from yaml import Node

SUFFIXES = (".yaml", ".yml")
MOST_BYTES = MIB
MOST_SOURCES = 1000  # Folders and lists in one split.


def is_description(path: Path) -> bool:
    """Whether a YAML file describes a data set, as opposed to a model or a training run."""
    text = start_of(path)
    keys = rb"names|nc", rb"train|val|valid|validation|test"
    return all(re.search(rb"(?m)(^|[{,\r])\s*[\"']?(%s)[\"']?\s*:" % each, text) for each in keys)


def read(path: Path, tree: Tree, for_scoring: bool) -> Dataset:
    file = _Description(path, tree)
    keys = {split: key for key in file.nodes if (split := split_named(key))}
    if not keys:
        raise FormatError(f"{path} has no `train`, `val` or `test` key, so it does not describe a data set")
    dataset = Dataset(path, {}, file.names())
    for split, key in (validation_only(keys) if for_scoring else in_split_order(keys)).items():
        try:
            dataset.splits[split] = file.split(key)
        except FormatError as error:
            # Roboflow names all three folders whether or not it made them.
            is_optional = split == "test" or (split == "valid" and "roboflow" in file.nodes)
            where = file.where(file.nodes[key])
            dataset.problems.append(Problem(where, str(error).removeprefix(f"{where}: "), is_optional))
    if not dataset.splits:
        raise FormatError(str(dataset.problems[0]))
    return dataset


class _Description:
    def __init__(self, path: Path, tree: Tree) -> None:
        import yaml

        self._path, self._tree = path, tree
        try:
            top = yaml.compose(read_bytes(path, "data.yaml file", MOST_BYTES), yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise FormatError(f"{path}, line {line}: this is not valid YAML: {error.problem}") from None
        except (yaml.YAMLError, ValueError, OverflowError):
            raise FormatError(f"{path} is not a text file in UTF-8 or UTF-16; save it as UTF-8") from None
        except RecursionError:
            raise FormatError(f"{path} is nested too deeply") from None
        if not isinstance(top, yaml.MappingNode):
            raise FormatError(f"{path} does not describe a data set: it has no keys such as `val` and `names`")
        self.nodes: dict[str, Node] = {
            self._text(key).lower(): value
            for key, value in top.value
            if value.value and not value.tag.endswith(":null")
        }

    def where(self, node: "Node") -> str:
        return f"{self._path}, line {node.start_mark.line + 1}"

    def names(self) -> list[str] | None:
        import yaml

        if (node := self.nodes.get("names")) is None:
            return None
        if isinstance(node, yaml.MappingNode):
            by_id = {self._number(key): self._text(value) for key, value in node.value}
            if (gap := min(set(range(len(node.value) + 1)) - by_id.keys())) < len(node.value):
                raise self._error(node, f"the classes must be numbered 0 to {len(node.value) - 1}, but none is {gap}")
            names = [by_id[class_id] for class_id in range(len(by_id))]
        elif isinstance(node, yaml.SequenceNode):
            names = [self._text(each) for each in node.value]
        else:
            raise self._error(node, "`names` must be a list such as [cat, dog], or lines such as `0: cat`")
        if "nc" in self.nodes and (count := self._number(self.nodes["nc"])) != len(names):
            raise self._error(self.nodes["nc"], f"`nc` is {count}, but there are {len(names)} names")
        return names

    def split(self, key: str) -> Split:
        sources = self._items(node := self.nodes[key])
        if len(sources) > MOST_SOURCES:
            raise self._error(node, f"`{key}` has {len(sources)} entries, and the limit is {MOST_SOURCES}")
        paths = list(dict.fromkeys(map(self._locate, sources)))
        if not (samples := [sample for path in paths for sample in self._samples(path)]):
            raise self._error(node, f"there are no pictures in {paths[0]}")
        points, numbers = 0, 0
        if shape := self.nodes.get("kpt_shape"):
            if len(self._items(shape)) != 2:
                raise self._error(shape, "`kpt_shape` must be two numbers, such as [17, 3]")
            points, numbers = map(self._number, self._items(shape))
        return LabelFileSplit(paths[0], samples, keypoint_numbers=points * numbers)

    def _samples(self, path: Path) -> list[Sample]:
        if path.is_dir():
            return [Sample(picture, path) for picture in pictures_under(path)]
        if path.suffix.lower() in READABLE_SUFFIXES:
            return [Sample(path, self._path)]
        return listed_from(path, self._tree, [path.parent, *self._roots()])

    def _roots(self) -> list[Path]:
        """Ultralytics takes `path` from its own `datasets` folder, and it is often that of another computer."""
        folder = self._path.parent
        if "path" not in self.nodes:
            return [folder]
        name = self._text(self.nodes["path"])
        stated = self._tree.find(name, [folder]), self._tree.find_moved(name, [folder, folder / "datasets"])
        elsewhere = self._tree.find(name, [folder / "..", folder / "../datasets", Path(), Path("datasets")])
        return list(dict.fromkeys(filter(None, [*stated, folder, elsewhere])))

    def _locate(self, node: "Node") -> Path:
        name, roots = self._text(node), self._roots()
        # Roboflow writes ../valid/images for a folder that is beside the file.
        beside = self._tree.find(name[3:], roots) if name.startswith("../") and "roboflow" in self.nodes else None
        parts = parts_of(name)
        # A moved path must keep the folder that names the split, or it would find every split's pictures.
        kept = next((len(parts) - i for i, part in reversed(list(enumerate(parts))) if split_named(part)), 1)
        if found := beside or self._tree.find_moved(name, roots, kept):
            return found
        advice = "; darkcl never runs `download`, so fetch the data set first" * ("download" in self.nodes)
        raise self._error(node, f"there is no {excerpt(name)} in {' or '.join(map(str, roots))}{advice}")

    def _items(self, node: "Node") -> list["Node"]:
        return list(node.value) if getattr(node, "id", "") == "sequence" else [node]

    def _text(self, node: "Node") -> str:
        if not isinstance(node.value, str):
            raise self._error(node, "a single value belongs here")
        return node.value.strip()

    def _number(self, node: "Node") -> int:
        if not re.fullmatch(r"[0-9]{1,9}", text := self._text(node)):
            raise self._error(node, f"a whole number belongs here, not {excerpt(text)}")
        return int(text)

    def _error(self, node: "Node", message: str) -> FormatError:
        return FormatError(f"{self.where(node)}: {message}")
