"""The variants that `darkcl tune` found fastest on a device, kept in a small JSON file."""

import json
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from darkcl.device import cache
from darkcl.device.target import Target
from darkcl.errors import DarkclWarning, FormatError
from darkcl.graph.activations import NAME_OF, is_rectifier
from darkcl.graph.ops.conv import Conv
from darkcl.kernels.launch import Site, Variant

# Users keep these files. A change to `describe`, or to a variant's name or fields, needs a new number and a migration.
FORMAT = 1

Tuned = Callable[[Site[Any]], str | None]


def describe(site: Site[Any]) -> str | None:
    """The work, without what does not change the best variant. Only convolutions have choices worth keeping."""
    if not isinstance(site.op, Conv):
        return None
    op, (x, weights, *_), window = site.op, site.inputs, site.op.window
    sizes = {"input": x.shape, "weights": weights.shape, "stride": window.stride, "padding": window.padding}
    words = [f"{name}={'x'.join(map(str, lengths))}" for name, lengths in sizes.items()]
    activation = "rectifier" if is_rectifier(op.activation) else NAME_OF.get(op.activation, "formula")
    words += [f"dilation={window.dilation}", f"activation={activation}", f"types={x.dtype},{site.output.dtype}"]
    extras = {"planar": x.planar, "residual": len(site.inputs) > 3, "upsampled": op.upsample > 1, "pooled": op.pool > 1}
    return " ".join([*words, *(name for name, present in extras.items() if present)])


def stored_name(variant: Variant[Any]) -> str:
    """What a tuning file calls this variant."""
    return repr(variant)


def tuning_file(target: Target) -> Path:
    """The driver's version is no part of the name: a choice is still checked when a new driver builds it."""
    return cache.cache_folder() / "tuning" / f"{cache.digest(target.platform, target.name, target.profile)}.json"


def read_choices(target: Target) -> dict[str, str]:
    path = tuning_file(target)
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] != FORMAT:
            raise FormatError(f"{path} has format {stored['format']!r}, and this darkcl reads format {FORMAT}")
        return {work: str(variant) for work, variant in stored["choices"].items()}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise FormatError(f"cannot read the tuning results in {path}: {error}") from None


def stored_choices(target: Target) -> Tuned:
    try:
        choices = read_choices(target)
    except FormatError as error:
        warnings.warn(f"{error}; the default kernels are used", DarkclWarning, stacklevel=2)
        choices = {}
    return lambda site: choices.get(describe(site) or "") if choices else None


def store_choices(target: Target, choices: Mapping[str, str]) -> None:
    """Add to what other networks' searches have found."""
    stored = {"format": FORMAT, "device": target.name, "choices": read_choices(target) | dict(choices)}
    cache.write_atomically(tuning_file(target), json.dumps(stored, indent=1).encode())
