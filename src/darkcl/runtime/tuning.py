"""The variants that `darkcl tune` found fastest on a device."""

from collections.abc import Callable
from typing import Any

from darkcl.device.target import Target
from darkcl.kernels.launch import Site


def stored_choices(target: Target) -> Callable[[Site[Any]], str | None]:
    return lambda site: None
