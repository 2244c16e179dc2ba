"""Answers stay right where a driver's built-ins are wrong, where nothing is infinite, and where sums are truncated."""

import platform
from dataclasses import replace

import numpy as np
import pytest
from faults import Driver, built, reopened, starting_with
from kernel_cases import conv, inputs_for, site, view
from support import assert_same_boxes

from darkcl.device.device import open_device
from darkcl.device.target import Family, Quirk
from darkcl.graph.activations import ACTIVATIONS
from darkcl.graph.expression import Pointwise, operand
from darkcl.kernels.conv.plain import Plain
from darkcl.kernels.pointwise import Elementwise
from darkcl.kernels.source import BUILT_INS
from darkcl.runtime.engine import engine_for
from darkcl.runtime.maths import LARGEST_ERROR, maths_errors, wrong_built_ins
from darkcl.runtime.trial import Trial, WrongResultError


@pytest.fixture
def driver(monkeypatch, tmp_path):
    return Driver(monkeypatch, tmp_path)


def replacing(function, formula):
    """An edit of sources, after which the driver's `function` gives `formula` of x."""
    name = function.upper()
    return lambda source: source.replace(f"#define {name} {function}\n", f"#define {name}(x) ({formula})\n")


@pytest.mark.parametrize("function", BUILT_INS)
def test_a_slightly_wrong_built_in_is_found(driver, function):
    driver.edit = replacing(function, f"{function}(x) * 1.0001f")
    assert [name for name, error in maths_errors(open_device()).items() if error > LARGEST_ERROR] == [function]
    assert max(maths_errors(open_device(), own=True).values()) < 1e-6


def test_boxes_stay_right_where_exp_is_wrong(driver, monkeypatch):
    monkeypatch.setenv("DARKCL_PROFILE", "minimal")
    driver.edit = replacing("exp", "exp((x) * 0.9f)")
    assert_same_boxes(driver.boxes(), driver.right_boxes)
    assert engine_for(open_device()).target.own_maths == {"exp"}
    driver.restart()
    assert_same_boxes(driver.boxes(), driver.right_boxes)
    assert driver.built == []


def test_built_ins_that_do_not_build_are_replaced_and_tried_again_next_time(driver):
    device = reopened(family=Family.PLAIN)
    driver.edit = replacing("log", "missing(x)")
    assert wrong_built_ins(device) == set(BUILT_INS)
    driver.edit = lambda source: source
    assert wrong_built_ins(device) == set()


@pytest.mark.parametrize("family", [Family.CPU, Family.PLAIN], ids=["our exp", "the driver's exp"])
def test_extreme_values_never_need_infinity(family):
    logistic, tanh, mish = (ACTIVATIONS[name](operand(0)) for name in ("logistic", "tanh", "mish"))
    device, case = open_device(), site(Pointwise(logistic + tanh + mish), view(0, (1, 1, 1, 7)))
    launches = Elementwise(1).launches(case, replace(device.target, family=family))
    programs = built(device, launches, replacing("exp", "isinf(exp(x)) ? -0.5f : exp(x)"))
    x = np.array([-1e4, -200, -89, 89, 200, 1e4, 1e30], np.float32)
    trial = Trial(device, case, [x.reshape(1, 1, 1, -1)])
    np.testing.assert_allclose(trial.output(trial.calls(launches, programs)).ravel(), np.where(x > 0, 2 + x, -1), 1e-6)


def rounding_toward_zero(source):
    switch = '{{ const uint mode = {}; __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }}'
    return starting_with(switch.format(0x7F80), source).rstrip().removesuffix("}") + switch.format(0x1F80) + "}"


@pytest.fixture
def x86_pocl():
    if "Portable" not in open_device().target.platform or platform.machine() != "x86_64":
        pytest.skip("this sets the rounding mode of an x86 processor under PoCL")


def test_the_tolerance_follows_the_rounding_mode(x86_pocl):
    deep = conv((1, 1, 2, 4000), 4, 1)

    def verify(device):
        launches, trial = Plain().launches(deep, device.target), Trial(device, deep, inputs_for(deep))
        trial.verify(trial.calls(launches, built(device, launches, rounding_toward_zero)))

    with pytest.raises(WrongResultError):
        verify(reopened())
    verify(reopened(Quirk.ROUNDS_TO_ZERO))


def test_our_own_maths_assumes_no_rounding_mode(x86_pocl, driver):
    nearest = maths_errors(open_device(), own=True)
    driver.edit = rounding_toward_zero
    truncated = maths_errors(open_device(), own=True)
    assert truncated != nearest
    assert max(truncated.values()) < 1e-6
