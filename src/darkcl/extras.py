"""The packages that only some features need."""

from importlib.util import find_spec

from darkcl.errors import DarkclError


def require(module: str, purpose: str, install: str) -> None:
    """Call it before importing `module`. `install` is what to give pip."""
    if find_spec(module) is None:
        raise DarkclError(f"{purpose} needs the package {module}. Install it with: pip install '{install}'")
