"""Every source keeps to the plain OpenCL C that all compilers take, and is built in the one way that all accept."""

import re
import warnings
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import pytest
from absent_devices import TARGETS, offered
from faults import built

import darkcl
from darkcl.device.device import BuildError, open_device
from darkcl.kernels.source import BUILT_INS

EVERYWHERE = {
    "an array initialiser": r"\]\s*=\s*\{",
    "an OpenCL 1.0 atomic": r"\batom_\w+",
    "an atomic that could add floats": r"\batomic_(cmpxchg|xchg)",
    "inline or noinline": r"\b(no)?inline\b",
    "a long long literal": r"\b(0x[\da-f]+|\d+)u?ll\b",
    "a double literal": r"(?<![\w.])(\d+\.\d*|\.\d+|\d+(?=e))(e[+-]?\d+)?(?![\w.])",
    "an id that is not cast": r"(?<!int\))get_(global|local)_id",
    "a group's number, which is wrong in a split launch": r"get_(group_id|num_groups|global_size)",
    "an include": r"#\s*include",
    "an extension that no target reports": r"OPENCL\s+EXTENSION\s+(?!cl_khr_fp(16|64)|cl_arm_integer_dot_product_int8)",
    "infinity or NaN": r"\b(INFINITY|HUGE_VALF?|NAN|isnan|isinf|isfinite)\b",
    "a built-in that is not probed": r"\b(tanh|pow[rn]?|(exp|log)(2|10|m1|1p)|rsqrt|sin|cos|erf|floor|mul24)\s*\(",
    "a built-in that our own cannot replace": rf"\b({'|'.join(BUILT_INS)})\s*\(",
}
IN_BASELINES = {
    "an optional type": r"\b(u?long|double|half|image[123]d_t|sampler_t)\d*\b|\bprintf\b",
    "an extension": r"OPENCL\s+EXTENSION",
    "local memory or a barrier": r"\b(__)?local\b|\bbarrier\b",
    "a load that only a condition keeps in bounds": r"\?\s*LOAD(_ONE)?\([^:]*:\s*(0\.0f|SPLAT\(0)",
}


def without_comments(source):
    return re.sub(r"//.*", "", source)


@cache
def every_source():
    offers = [offer for target in TARGETS.values() for _, offers in offered(target, nets=False) for offer in offers]
    return {launch.source for _, launches in offers for launch in launches}


@cache
def distinct_lines(baselines):
    """Sources share nearly all their lines, so each is looked at once."""
    if baselines:
        chosen = {each.source for _, offers in offered(TARGETS["minimal"], nets=False) for each in offers[-1][1]}
    lines = {line for source in (chosen if baselines else every_source()) for line in source.text.splitlines()}
    return without_comments("\n".join(sorted(lines)))


@pytest.mark.parametrize("rule", [*EVERYWHERE, *IN_BASELINES])
def test_no_source_has(rule):
    pattern = re.compile((EVERYWHERE | IN_BASELINES)[rule])
    assert [line for line in distinct_lines(rule in IN_BASELINES).splitlines() if pattern.search(line)] == []


def test_comments_are_no_part_of_a_source():
    lines = set(re.sub(r'".*"', '""', "\n".join(source.text for source in every_source())).splitlines())
    assert [line for line in lines if "//" in line] == []


def test_each_program_is_one_kernel():
    assert {len(re.findall(r"^(?:__)?kernel\b", source.text, re.MULTILINE)) for source in every_source()} == {1}


@pytest.mark.parametrize("name", ["oland", "vc4", "minimal"])
def test_a_device_without_atomics_is_given_none(name):
    mentioning = {
        launch.source.digest: launch
        for _, offers in offered(TARGETS[name], nets=False)
        for _, launches in offers
        for launch in launches
        if "atomic_" in without_comments(launch.source.text)
    }
    programs = built(open_device(), list(mentioning.values()), lambda source: source.replace("atomic_", "missing_"))
    assert bool(programs) == (name != "vc4")  # The Pi's decoder does not even mention them.


def test_a_cpus_kernels_call_no_built_in_that_pocl_may_not_inline():
    device = open_device()
    if "Portable Computing Language" not in device.target.platform:
        pytest.skip("this needs PoCL")
    names = ["fabs", *map("".join, product(("vload", "vstore", "convert_int", "convert_float"), ("2", "4", "8", "16")))]
    hidden = "".join(f"#undef {name}\n#define {name} {name}_is_called\n" for name in names)
    target = TARGETS["avx-512"]
    if device.target.vector_width < target.vector_width:  # This processor's assembly cannot take such wide vectors.
        target = replace(target, instructions=frozenset())
    best = [launch for _, offers in offered(target, nets=False) for launch in offers[0][1]]
    by_kernel = {launch.source.name: launch for launch in best if "_type half" not in launch.source.text}
    assert {"blocked", "separable", "stem", "resize", "augment", "yolo_loss", "reduction"} <= by_kernel.keys()
    assert built(device, list(by_kernel.values()), lambda source: hidden + source)


def test_a_failed_build_gives_its_log():
    with pytest.raises(BuildError, match="atom_unknown"):
        open_device().build("kernel void broken(global int *y) { *y = atom_unknown; }")


def test_a_build_log_is_no_warning():
    with warnings.catch_warnings(action="error"):
        assert open_device().build("#warning chatter\nkernel void chatty(global int *y) { *y = 1; }")


def test_no_sub_buffer_is_made():
    package = Path(darkcl.__file__).parent / "device"
    assert not [path for path in package.glob("*.py") if re.search(r"get_sub_region|handle\[", path.read_text())]
