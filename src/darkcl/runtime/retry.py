"""The one loop that repeats work after the device has refused it."""

from collections.abc import Callable
from typing import TypeVar

from darkcl.device.device import LaunchError
from darkcl.runtime.engine import Engine

T = TypeVar("T")


def with_retries(
    engine: Engine,
    work: Callable[[], T],
    drop_plans: Callable[[], object],
    remedy: Callable[[Exception], bool] = lambda error: False,
) -> T:
    """`work()`, which must make any plans that it lacks. After a refused launch, it runs again with other kernels.

    `remedy` sees any other error, and returns True if it has removed the cause, so that the work should run again.
    """
    while True:
        try:
            return work()
        except LaunchError as error:
            engine.reject(error)
        except Exception as error:
            if not remedy(error):
                raise
        drop_plans()
