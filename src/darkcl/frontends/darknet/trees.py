"""YOLO9000's files: the tree of classes, and maps that pick some of its nodes."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path

from darkcl.errors import FormatError
from darkcl.formats.text import StrPath, excerpt, read_lines

MOST_LEVELS = 256

_NODE = re.compile(r"(\S+)(?:\s+(-?[0-9]{1,9}))?")
_INDEX = re.compile(r"[0-9]{1,9}")


@dataclass(frozen=True)
class Tree:
    """A node is a class. It comes after its parent, which is -1 for a root, and next to its siblings."""

    names: tuple[str, ...]
    parents: tuple[int, ...]
    path: Path | None = field(default=None, compare=False)

    @cached_property
    def siblings(self) -> list[tuple[int, int]]:
        """The `(start, length)` of each run of nodes that share a parent."""
        runs = [list(run) for _, run in groupby(range(len(self.parents)), self.parents.__getitem__)]
        return [(run[0], len(run)) for run in runs]

    @cached_property
    def leaves(self) -> frozenset[int]:
        return frozenset(range(len(self.parents))).difference(self.parents)


def read_tree(path: StrPath) -> Tree:
    """One `name parent` line for each class."""
    names: list[str] = []
    parents: list[int] = []
    levels: dict[int, int] = {-1: 0}
    with_children: set[int] = set()
    for number, line in enumerate(read_lines(path, "tree file"), 1):
        if not line:
            continue
        where = f"{path}, line {number}"
        if not (match := _NODE.fullmatch(line)):
            raise FormatError(f"{where}: a tree's line is a name and its parent's number, not {excerpt(line)}")
        node, parent = len(parents), int(match[2] or -1)
        if parent not in levels:
            raise FormatError(f"{where}: the parent must be -1 or an earlier class, counted from 0, not {parent}")
        if parent in with_children and parent != parents[-1]:
            raise FormatError(f"{where}: the classes whose parent is {parent} must be on consecutive lines")
        if levels[parent] == MOST_LEVELS:
            raise FormatError(f"{where}: a tree may have at most {MOST_LEVELS} levels")
        names.append(match[1])
        parents.append(parent)
        levels[node] = levels[parent] + 1
        with_children.add(parent)
    return Tree(tuple(names), tuple(parents), Path(path).absolute())


def read_map(path: StrPath, classes: int) -> tuple[int, ...]:
    """One of a tree's `classes` on each line, by its number."""
    nodes = []
    for number, line in enumerate(read_lines(path, "map file"), 1):
        if not line:
            continue
        if not _INDEX.fullmatch(line) or int(line) >= classes:
            raise FormatError(f"{path}, line {number}: {excerpt(line)} is not a class from 0 to {classes - 1}")
        nodes.append(int(line))
    if not nodes:
        raise FormatError(f"the map file {path} is empty")
    return tuple(nodes)


def read_nodes(path: StrPath, tree: Tree) -> frozenset[int]:
    """The classes of `tree` that a file names, one on each line."""
    listed = set(read_lines(path, "leaves file"))
    if not (nodes := frozenset(node for node, name in enumerate(tree.names) if name in listed)):
        raise FormatError(f"{path} names no class of the tree")
    return nodes
