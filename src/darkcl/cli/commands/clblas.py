"""`clblas`."""

import click

from darkcl.cli.grammar import Command
from darkcl.cli.terminal import tell
from darkcl.compat.clblas.building import build_clblas


@click.command(cls=Command)
@click.argument("folder")
def clblas(folder: str) -> None:
    """Build a C library that replaces clBLAS, in FOLDER/lib and FOLDER/include."""
    tell(f"Built {build_clblas(folder)}")
