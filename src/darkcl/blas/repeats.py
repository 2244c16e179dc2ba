"""Skip the argument checks when a product is repeated on the same pyopencl arrays: they cost more than a launch."""

import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from darkcl.blas.dispatch import Dispatcher
from darkcl.kernels.blas.ops import BlasOp
from darkcl.kernels.launch import OUTPUT

_PLAIN_NUMBERS = (float, int)


@dataclass(frozen=True)
class Repeat:
    """A product that has run. It is stored on its output array, and refers to its inputs only weakly."""

    options: Hashable
    left: weakref.ref[Any]
    right: weakref.ref[Any]
    dispatcher: Dispatcher
    op: BlasOp
    offsets: dict[int | str, Any]
    number: Callable[[float], object]


def repeated(options: Hashable, left: Any, right: Any, output: Any, alpha: Any, beta: Any) -> bool:
    """If this call matches the product that last wrote `output`, run that again and return True."""
    last: Repeat | None = getattr(output, "darkcl_repeat", None)
    if last is None or last.left() is not left or last.right() is not right or left is None or right is None:
        return False
    if type(alpha) not in _PLAIN_NUMBERS or type(beta) not in _PLAIN_NUMBERS or not alpha or last.options != options:
        return False
    memory = output.base_data
    values: dict[int | str, Any] = {0: left.base_data, 1: right.base_data, 2: memory, OUTPUT: memory, **last.offsets}
    values["alpha"], values["beta"] = last.number(alpha), last.number(beta)
    last.dispatcher.run(last.op, values, (left, right, output))
    return True
