"""Darknet's `.cfg` and `.weights` files."""

from typing import Literal

Dialect = Literal["alexeyab", "pjreddie"]
