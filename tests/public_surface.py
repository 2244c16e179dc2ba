"""The public names, arguments and flags, a line each. At a release, add its lines to `released_surface.txt`:

python tests/public_surface.py | LC_ALL=C sort -u -o tests/released_surface.txt - tests/released_surface.txt
"""

import dataclasses
import inspect
from importlib import import_module

import click

MODULES = ("darkcl", "darkcl.blas", "darkcl.darknet", "darkcl.dnn")
_PLAIN = (bool, int, float, str, bytes, tuple, type(None))
_PROTOCOLS = ("__len__", "__iter__", "__getitem__", "__call__")


def parameters(function):
    """Each line stays true when an argument becomes optional, or more are added."""
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) or each.name == "self":
            continue
        if each.kind == each.POSITIONAL_OR_KEYWORD:
            yield f"names argument {position} {each.name}"
        if each.kind != each.POSITIONAL_ONLY:
            yield f"takes {each.name}="
        if each.default is not each.empty:
            yield f"does not need {each.name}"
            if isinstance(each.default, _PLAIN):
                yield f"defaults {each.name} to {each.default!r}"


def _value(title, value):
    yield f"{title} exists"
    if inspect.isfunction(value):
        yield from (f"{title} {line}" for line in parameters(value))
    elif isinstance(value, int | float | str):
        yield f"{title} is {value!r}"
    elif inspect.isclass(value) and value.__module__.startswith("darkcl"):
        if issubclass(value, BaseException):
            yield from (f"{title} is a {base.__name__}" for base in value.__mro__[1:-2])
            return
        fields = [each.name for each in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        yield from (f"{title} has field {position} {name}" for position, name in enumerate(fields))
        for name, member in inspect.getmembers(value):
            is_ours = inspect.isfunction(member) or isinstance(member, property)
            if is_ours and (not name.startswith("_") or name in _PROTOCOLS):
                yield from _value(f"{title}.{name}", member)


def _command(title, command):
    yield f"{title} exists"
    context = click.Context(command)
    for option in command.params:
        for flag in option.opts if isinstance(option, click.Option) else ():
            yield f"{title} takes {flag}{'' if option.is_flag else ' VALUE'}"
            if not option.is_flag and isinstance(option.default, int | float | str):
                yield f"{title} defaults {flag} to {option.default}"
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from _command(f"{title} {name}", command.get_command(context, name))


def surface():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            yield from _value(f"{module.__name__}.{name}", getattr(module, name))
    yield from _command("$ darkcl", import_module("darkcl.cli.main").darkcl)


if __name__ == "__main__":
    print("\n".join(surface()))
