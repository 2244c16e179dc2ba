"""A cfg as plain data that can be changed and written."""

from collections.abc import Sequence
from typing import NamedTuple

from darkcl.formats.options import Options
from darkcl.frontends.darknet.cfg import parse_cfg
from darkcl.frontends.darknet.model import DarknetModel


class Section(NamedTuple):
    name: str
    keys: dict[str, object]

    def changed(self, **keys: object) -> "Section":
        return Section(self.name, self.keys | keys)

    def without(self, keys: str) -> "Section":
        return Section(self.name, {key: value for key, value in self.keys.items() if key not in keys.split()})


def sections_of(parsed: Sequence[Options]) -> list[Section]:
    return [Section(name, dict(keys)) for name, keys in (each.content() for each in parsed)]


def cfg_text(sections: Sequence[Section]) -> str:
    return "\n".join(
        f"[{name}]\n" + "".join(f"{key}={value}\n" for key, value in keys.items()) for name, keys in sections
    )


def model_of(sections: Sequence[Section], origin: str) -> DarknetModel:
    """It has no weights."""
    return DarknetModel(parse_cfg(cfg_text(sections).splitlines(), origin))
