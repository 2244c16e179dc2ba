"""Why a plan's run must be repeated.

`Plan.overflow` holds two ints. Kernels set the first when a value is too large for FP16. A chain that times out sets
both, so the host reads only the first after each run. One int would not do: the garbage that a time-out leaves can
overflow in a later kernel.
"""

import numpy as np

from darkcl.device.device import Device, LaunchError
from darkcl.kernels.chain.op import TIMED_OUT, Chain
from darkcl.runtime.plan import Plan


def flagged_error(device: Device, plan: Plan) -> Exception:
    """The error to raise when a run has set the first flag.

    OverflowError makes the runner switch to FP32. LaunchError makes the engine stop choosing chains, so that their
    layers run one by one, still in FP16.
    """
    if chain := next((stage for stage in plan.stages if isinstance(stage.step.site.op, Chain)), None):
        device.read(plan.overflow, flags := np.empty(2, np.int32))
        if flags[1]:
            return LaunchError(TIMED_OUT, chain.choice)
    return OverflowError()
