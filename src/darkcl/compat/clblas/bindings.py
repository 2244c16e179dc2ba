"""Generate the C declarations and definitions of clBLAS's functions."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from darkcl.compat.clblas.interface import ENUMS, ROUTINES, Routine, Status

_WAIT_LIST = "cl_uint numEventsInWaitList, const cl_event *eventWaitList"
_QUEUES = f"cl_uint numCommandQueues, cl_command_queue *commandQueues, {_WAIT_LIST}, cl_event *events"

# For each shape of transfer: its first parameters, those of one operand, and its last. Then the arguments that they
# give to transfers.c: the order, the rest of an operand's `struct corner`, and the block's rows and columns.
_COPIES = {
    "SubMatrix": ("order elementSize", "off? ld? rows? columns? row? column?", "rows columns"),
    "Matrix": ("order rows columns elementSize", "off? ld?", ""),
    "Vector": ("count elementSize", "off?", ""),
}
_FILLS = _COPIES | {"Matrix": ("order elementSize", "off? ld?", "rows columns")}
_ARGUMENTS = {
    "SubMatrix": ("order", "off?, ld?, rows?, columns?, row?, column?", "rows, columns"),
    "Matrix": ("order", "off?, ld?, rows, columns, 0, 0", "rows, columns"),
    "Vector": ("clblasColumnMajor", "off?, count, count, 1, 0, 0", "count, 1"),
}
_OPERAND_TYPES = {
    "Write": {"A": "const void *", "B": "cl_mem "},
    "Read": {"A": "cl_mem ", "B": "void *"},
    "Copy": {"A": "cl_mem ", "B": "cl_mem "},
    "Fill": {"A": "cl_mem "},
}


@dataclass(frozen=True)
class Function:
    name: str
    parameters: str
    result: str  # The C expression that it returns.

    @property
    def prototype(self) -> str:
        """Lines break only between parameters."""
        words = [each.replace(" ", "~") for each in f"clblasStatus clblas{self.name}({self.parameters})".split(", ")]
        return textwrap.fill(", ".join(words), 119, subsequent_indent="    ").replace("~", " ")


def _routine(routine: Routine) -> Function:
    def listed(role: str) -> str:
        return ", ".join(each.name for each in routine.having(role)) or "0"

    factors = ", ".join(
        f"{{CREAL({each.name}), CIMAG({each.name})}}" if "Complex" in each.c_type else f"{{{each.name}, 0}}"
        for each in routine.having("factor")
    )
    fields = f"{{{listed('integer')}}}, {{{factors or '{0}'}}}, {{{listed('buffer')}}}, {{{listed('offset')}}}"
    call = f'&(struct call){{"{routine.name}", {fields}, {routine.needs_setup:d}, {routine.event_for_each_queue:d}}}'
    return Function(
        routine.name,
        ", ".join([*(f"{each.c_type} {each.name}" for each in routine.parameters), _QUEUES]),
        f"run_call({call}, numCommandQueues, commandQueues, numEventsInWaitList, eventWaitList, events)",
    )


def _transfer(verb: str, shape: str, waits: bool) -> Function:
    fills = verb == "Fill"
    first, each_operand, last = (_FILLS if fills else _COPIES)[shape]
    order, corner, block = _ARGUMENTS[shape]

    def declared(words: str) -> list[str]:
        # Of all the transfers, only FillSubMatrixAsync takes its corner as ints.
        types = {"order": "clblasOrder"} | ({"rowA": "int", "columnA": "int"} if fills and not waits else {})
        return [f"{types.get(word, 'size_t')} {word}" for word in words.split()]

    parameters, arguments = declared(first), [order, "elementSize"]
    for name, c_type in _OPERAND_TYPES[verb].items():
        parameters += [c_type + name, *declared(each_operand.replace("?", name))]
        memory = f"NULL, {name}" if "cl_mem" in c_type else f"(void *){name}, NULL"
        arguments.append(f"(struct corner){{{memory}, {corner.replace('?', name)}}}")
    parameters += [*declared(last), *["const void *pattern"] * fills, "cl_command_queue queue", _WAIT_LIST]
    ending = f"(struct ordering){{queue, numEventsInWaitList, eventWaitList, {'NULL, 1' if waits else 'event, 0'}}}"
    return Function(
        verb + shape + ("" if waits else "Async"),
        ", ".join(parameters if waits else [*parameters, "cl_event *event"]),
        f"{'fill' if fills else 'copy'}_block({', '.join([*arguments, block, *['pattern'] * fills, ending])})",
    )


def _transfers() -> Iterator[Function]:
    return (_transfer(verb, shape, waits) for verb in _OPERAND_TYPES for shape in _COPIES for waits in (True, False))


def _enum(name: str, values: dict[str, int]) -> str:
    members = ",\n".join(f"    clblas{member} = {value}" for member, value in values.items())
    return f"typedef enum clblas{name}_ {{\n{members}\n}} clblas{name};"


def declarations() -> dict[str, str]:
    """The generated parts of clBLAS.h, by their names in its template."""
    enums = [_enum(name, {member: value for value, member in enumerate(members)}) for name, members in ENUMS.items()]
    return {
        "enums": "\n\n".join([*enums, _enum("Status", {status.name: status.value for status in Status})]),
        "routines": "\n".join(f"{_routine(routine).prototype};" for routine in ROUTINES.values()),
        "transfers": "\n".join(f"{function.prototype};" for function in _transfers()),
    }


def definitions() -> str:
    functions = [*map(_routine, ROUTINES.values()), *_transfers()]
    return "".join(f"{each.prototype} {{\n    return {each.result};\n}}\n" for each in functions)
