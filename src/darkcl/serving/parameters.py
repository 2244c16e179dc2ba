"""The query parameters of `/v1/detect`. One table both parses them and describes them for OpenAPI."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from darkcl.formats.options import suggestion
from darkcl.formats.text import excerpt
from darkcl.inference.predictor import Tile
from darkcl.serving import limits
from darkcl.serving.limits import Refusal
from darkcl.serving.scheduler import Options


class Parameter(NamedTuple):
    about: str
    schema: dict[str, Any]
    parse: Callable[[str], Any]  # Raises ValueError or KeyError.
    wanted: str


def _fraction(about: str, least: float = 0) -> Parameter:
    def parse(text: str) -> float:
        if not least <= float(text) <= 1:
            raise ValueError
        return float(text)

    return Parameter(about, {"type": "number", "minimum": least, "maximum": 1}, parse, f"a number from {least} to 1")


def _flag(about: str) -> Parameter:
    return Parameter(about, {"type": "boolean"}, _boolean, "true or false")


def _boolean(text: str) -> bool:
    return {"true": True, "false": False}[text.lower()]


def _tile(text: str) -> Tile:
    if not (sides := re.fullmatch(r"([0-9]{1,4})x([0-9]{1,4})", text)):
        return _boolean(text)
    if min(tile := (int(sides[1]), int(sides[2]))) < limits.SMALLEST_TILE:
        raise ValueError
    return tile


_SIDE = "(12[89]|1[3-9][0-9]|[2-9][0-9]{2}|[1-9][0-9]{3})"

PARAMETERS = {
    "thresh": _fraction("Keep what scores above this.", limits.LOWEST_THRESHOLD),
    "nms": _fraction("Drop a box that a better one of its class overlaps by more than this. 0 drops none."),
    "hier": _fraction("In a tree of classes, a box takes the most exact one that is likelier than this."),
    "letterbox": _flag("Keep the picture's proportions. The default is the model's."),
    "exif": _flag("Turn a photo the way that its camera says."),
    "classes": Parameter(
        "Keep only these classes: names or ids, with commas between them.",
        {"type": "string", "minLength": 1},
        lambda text: tuple(each.strip() for each in text.split(",")),
        "names or ids",
    ),
    "agnostic": _flag("Let a box suppress those of other classes too."),
    "tile": Parameter(
        "Also detect in overlapping tiles: true for the network's size, or WIDTHxHEIGHT.",
        {"type": "string", "pattern": f"^(true|false|{_SIDE}x{_SIDE})$"},
        _tile,
        f"true, false, or WIDTHxHEIGHT with sides from {limits.SMALLEST_TILE} to 9999",
    ),
}


def parse_parameters(given: Iterable[tuple[str, str]]) -> tuple[str | None, Options]:
    """The model's name, if there is one, and the options."""
    values: dict[str, Any] = {}
    for name, text in given:
        if name in values:
            raise Refusal(400, f"{name} is given twice")
        if name != "model" and name not in PARAMETERS:
            raise Refusal(400, f"there is no parameter {excerpt(name)}{suggestion(name[:60], ['model', *PARAMETERS])}")
        try:
            values[name] = text if name == "model" else PARAMETERS[name].parse(text)
        except (ValueError, KeyError):
            raise Refusal(400, f"{name} must be {PARAMETERS[name].wanted}, not {excerpt(text)}") from None
    return values.pop("model", None), Options(**values)
