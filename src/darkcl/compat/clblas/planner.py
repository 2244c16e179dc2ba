"""The process that answers the library: it checks a call, and gives the kernels and launches that compute it."""

import logging
import socket
import sys
from contextlib import suppress
from functools import cache

import numpy as np

from darkcl.blas.launches import Factor, Offset, Prepared, Scratch, Slot, Value, prepare
from darkcl.blas.steps import steps_of
from darkcl.compat.clblas import messages
from darkcl.compat.clblas.arguments import Arguments, RefusedError, refuse
from darkcl.compat.clblas.interface import Status
from darkcl.compat.clblas.messages import Argument, Kind, Request
from darkcl.compat.clblas.operations import OPERATIONS
from darkcl.device.device import OutOfMemoryError, build_options, open_device
from darkcl.device.discovery import find_devices
from darkcl.errors import DeviceError
from darkcl.runtime.engine import Engine, engine_for

log = logging.getLogger("darkcl")


def serve() -> None:
    """Answer on the socket that is the standard input, until the library closes it."""
    logging.basicConfig(format="darkcl: %(message)s")
    with socket.socket(fileno=sys.stdin.fileno()) as connection, suppress(ConnectionError):
        connection.sendall(messages.GREETING)
        requests = connection.makefile("rb")
        while request := messages.read_request(requests):
            connection.sendall(answer(request))


def answer(request: Request) -> bytes:
    try:
        return _plan(request)
    except RefusedError as error:
        status, reason = error.status, str(error)
    except OutOfMemoryError as error:
        status, reason = Status.OutOfResources, str(error)
    except DeviceError as error:
        status, reason = Status.BuildProgramFailure, str(error)
    log.warning("clblas%s: %s", request.call.routine.name, reason)
    return messages.refusal(status)


@cache
def _engine_for(names: tuple[str, ...]) -> Engine:
    """Kernels are checked on our own context of the caller's device, or of one just like it."""
    for index, found in enumerate(find_devices()):
        if (found.target.platform, found.target.name, found.target.driver) == names:
            return engine_for(open_device(index))
    log.warning("`darkcl devices` does not list the program's device: %s", ", ".join(names))
    refuse("InvalidDevice")


def _plan(request: Request) -> bytes:
    given = Arguments(request.call)
    routine, operands, *fixed = OPERATIONS[request.call.routine.family](given)
    engine = _engine_for(request.device)
    if given.real_dtype == "float64" and not engine.target.doubles:
        refuse("InvalidDevice")
    alpha, beta = (theirs if own is None else own for own, theirs in zip(fixed, request.call.factors, strict=True))
    prepared = prepare(engine, steps_of(routine, operands, alpha == 0, beta == 1))

    scratch: dict[str, int] = {}
    for each in (value for launch in prepared for value in launch.arguments if isinstance(value, Scratch)):
        scratch[each.name] = max(each.bytes, scratch.get(each.name, 0))
    launches = [
        messages.launch(_id(each), *part, [_argument(value, fixed, list(scratch)) for value in each.arguments])
        for each in prepared
        for part in each.parts
    ]
    device, options = engine.device, " ".join(build_options(engine.target))
    programs = [
        messages.program(number, each.source.name, options, each.source.text, device.binary(each.program))
        for number, each in {_id(each): each for each in prepared}.items()
        if number not in request.loaded
    ]
    return messages.plan(launches, programs, given.needs, list(scratch.values()), device.watched)


def _id(launch: Prepared) -> int:
    return int(launch.source.digest[:16], 16)


def _argument(value: Value, fixed_factors: list[int | None], scratch: list[str]) -> Argument:
    match value:
        case Slot(slot):
            return Argument(Kind.BUFFER, slot)
        case Scratch(name):
            return Argument(Kind.SCRATCH, scratch.index(name))
        case Offset(slot, extra):
            return Argument(Kind.OFFSET, slot, value=np.int64(extra).tobytes())
        case Factor(index, dtype) if fixed_factors[index] is None:
            return Argument(Kind.DOUBLES if np.finfo(dtype).bits == 64 else Kind.FLOATS, index, dtype.itemsize)
        case Factor(index, dtype):
            return _argument(dtype.type(fixed_factors[index]), fixed_factors, scratch)
    return Argument(Kind.CONSTANT, size=value.itemsize, value=value.tobytes())
