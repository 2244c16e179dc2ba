"""Inline assembly is offered only the instructions that the processor has, and that fit the driver's vectors."""

from types import SimpleNamespace

import pytest

from darkcl.device import cpu_instructions as module
from darkcl.device.cpu_instructions import cpu_instructions


@pytest.mark.parametrize(
    ("flags", "width", "expected"),
    [
        ("avx2 avx512_vnni avx512_bf16", 16, "avx2 avx512vnni avx512bf16"),
        ("avx2 avx512_vnni avx512_bf16", 8, "avx2"),
        ("avx2 avx_vnni", 8, "avx2 avxvnni"),
        ("avx2 avx_vnni", 4, ""),
        ("sse2", 4, ""),
    ],
)
def test_x86(flags, width, expected, monkeypatch):
    monkeypatch.setattr(module.platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(module, "cpu_flags", lambda: frozenset(flags.split()))
    assert cpu_instructions(width) == set(expected.split())


@pytest.mark.parametrize(
    ("capabilities", "expected"), [(0x887, "neon"), (0x119FFF, "neon fullfp16 dotprod")], ids=["Pi 4", "Pi 5"]
)
def test_arm(capabilities, expected, monkeypatch):
    monkeypatch.setattr(module.platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(module, "sys", SimpleNamespace(platform="linux"))
    monkeypatch.setattr(module.ctypes, "CDLL", lambda name: SimpleNamespace(getauxval=lambda key: capabilities))
    assert cpu_instructions(4) == set(expected.split())
