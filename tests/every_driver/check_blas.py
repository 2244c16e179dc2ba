"""The BLAS sweeps on other drivers and under each profile.

Most take float32 alone, unless DARKCL_TEST_EVERY_TYPE is set: all five types take many minutes.
"""

import os
import runpy
from pathlib import Path

import pytest

from darkcl.device.profiles import PROFILES

_drivers = runpy.run_path(str(Path(__file__).with_name("check_drivers.py")))
Driver, SWEEP = _drivers["Driver"], _drivers["TESTS"] / "blas"

SOME = "sweep" if os.environ.get("DARKCL_TEST_EVERY_TYPE") else "sweep and float32"


@pytest.mark.parametrize(
    ("name", "which"),
    [("oclgrind", SOME), ("rusticl", f"test_blas or loops or {SOME}"), ("debian", f"not test_blas and {SOME}")],
)
def test_blas_on_a_driver(name, which, tmp_path):
    Driver(name, tmp_path).pytest(SWEEP, "-k", which)


@pytest.mark.parametrize("profile", PROFILES)
def test_blas_under_a_profile(profile, tmp_path, monkeypatch):
    monkeypatch.setenv("DARKCL_PROFILE", profile)
    Driver("wheel", tmp_path).pytest(SWEEP, "-k", SOME)
