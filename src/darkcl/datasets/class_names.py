"""Match a data set's classes to a model's."""

import re
import warnings
from collections.abc import Callable, Collection, Sequence

from darkcl.datasets.dataset import Dataset
from darkcl.datasets.tree import folded
from darkcl.errors import DarkclWarning, FormatError
from darkcl.formats.text import excerpt

# Darknet's list of COCO's classes keeps Pascal VOC's words for these.
_SYNONYMS = {"motorbike": "motorcycle", "aeroplane": "airplane", "sofa": "couch", "tvmonitor": "tv"}


def match_classes(
    dataset: Dataset, used: Collection[int], own: Sequence[str], model: str
) -> tuple[Sequence[str], dict[int, int]]:
    """The name to show for each of the model's classes, and the model's class id for each of the data set's.

    Classes are matched by name. If that fails, and both have as many classes, they are matched by id.

    Args:
        used: The data set's classes that have labels. Only these must be among the model's.
        own: The model's class names.
        model: What to call the model in messages.
    """
    same_ids = {class_id: class_id for class_id in range(len(own))}
    if (given := dataset.names) is None or (given[: len(own)] == list(own) and max(used, default=0) < len(own)):
        return own, same_ids
    by_name = _by_name(given, own)
    if by_name.keys() >= set(used):
        return own, by_name
    # A classifier's list may have spare names, as Darknet's own ImageNet list does.
    has_spares = dataset.is_classifier and dataset.has_class_ids and max(used) < len(own) < len(given)
    counts = f"the data set has {len(given)} class names, but {model} has {len(own)} classes"
    if _are_numbers(own):
        if len(given) != len(own) and not has_spares:
            raise FormatError(f"{counts} and has no class names to match them by; give it a names file")
        if not dataset.has_class_ids:
            _warn(f"{model} has no class names, so its classes are taken to be the data set's in alphabetical order")
        return given[: len(own)], same_ids
    unknown = [excerpt(given[class_id]) for class_id in sorted(used) if class_id not in by_name]
    lacks = f"no class {', '.join(unknown[:5])}" + f" or {len(unknown) - 5} others" * (len(unknown) > 5)
    if (len(given) == len(own) or has_spares) and dataset.has_class_ids and by_name.items() <= same_ids.items():
        if not _are_numbers(given):
            _warn(f"{model} has {lacks}, so the data set's classes are matched to its own by id")
        return own, same_ids
    known = ", ".join(map(excerpt, own[:5])) + ", ..." * (len(own) > 5)
    fault = f"{counts}, and {lacks}" if len(given) != len(own) else f"{model} has {lacks}, which the data set has"
    raise FormatError(f"{fault}. Its classes are {known}; rename the classes of either so that they agree")


def _by_name(given: Sequence[str], own: Sequence[str]) -> dict[int, int]:
    """The closest spelling wins, so that a model may have both `a` and `A`."""
    matches: dict[int, int] = {}
    spellings: list[Callable[[str], str]] = [str, _plain, lambda name: _SYNONYMS.get(_plain(name), _plain(name))]
    for spell in spellings:
        ids = {spell(name): class_id for class_id, name in reversed(list(enumerate(own)))}
        for class_id, name in enumerate(given):
            if (word := spell(name)) in ids:
                # Two classes may share a name, as ImageNet's two cranes do.
                is_same = class_id < len(own) and spell(own[class_id]) == word
                matches.setdefault(class_id, class_id if is_same else ids[word])
    return matches


def _plain(name: str) -> str:
    """Without case, or separators between words."""
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", "", folded(name))


def _are_numbers(names: Sequence[str]) -> bool:
    return all(name in (str(i), f"class{i}", f"class_{i}") for i, name in enumerate(names))


def _warn(message: str) -> None:
    warnings.warn(message, DarkclWarning, stacklevel=6)
