"""How OpenCV's Python bindings read arguments."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from darkcl.graph.core import Array

F = TypeVar("F", bound=Callable[..., Any])


def none_as_default(function: F) -> F:
    """OpenCV takes None for any optional argument, which is what argparse gives for a flag that was left out."""
    parameters = inspect.signature(function).parameters
    defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
    by_position = dict(enumerate(defaults.get(name) for name in parameters))

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(
            *(by_position.get(position) if value is None else value for position, value in enumerate(args)),
            **{name: defaults.get(name) if value is None else value for name, value in kwargs.items()},
        )

    return cast(F, call)


def as_array(values: Any) -> Array:
    """Scripts for OpenCV's OpenCL target may keep their pictures in a `cv2.UMat`."""
    return np.asarray(values.get() if type(values).__name__ == "UMat" else values)


def int_vector(values: Any) -> NDArray[np.int32] | tuple[()]:
    """A std::vector<int> as the bindings return it: an array, or an empty tuple."""
    return np.array(values, np.int32) if len(values) else ()
