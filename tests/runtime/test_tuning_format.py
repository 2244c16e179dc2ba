"""Tuning files keep their meaning from one version to the next.

The files in tuning_format_1/ were written by the last release that used format 1.
"""

import json
import threading
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import pytest
from absent_devices import HOPPER, TARGETS
from kernel_cases import CASES, MERGED_CASES, in_half

from darkcl.errors import FormatError
from darkcl.graph.activations import ACTIVATIONS, named
from darkcl.graph.ops.conv import Conv
from darkcl.kernels.conv.plain import Plain
from darkcl.kernels.registry import variants
from darkcl.runtime import tuning
from darkcl.runtime.engine import ranked

RELEASED = Path(__file__).parent / "tuning_format_1"
DEVICES = {"cpu": TARGETS["avx-512"], "gpu": TARGETS["iris"], "nvidia": HOPPER, "pi": TARGETS["vc4"]}

# Never edit these names: users' files hold them.
_TILED = "item_m=8, item_n=8, {}tile_k=8, tile_m=64, tile_n=128"
_ANY_GPU = {
    "plain()",
    f"tiled({_TILED.format('')})",
    f"tiled({_TILED.format('splits=2, ')})",
    f"winograd(product=tiled({_TILED.format('')}), tile=2, width=2)",
    "depthwise(pixels=4, width=4)",
    "stem(pixels=4, vectors=4, width=4)",
}
NAMES = {
    "cpu": {
        "plain()",
        "blocked(pixels=6, vectors=4, width=16)",
        "blocked(pixels=8, vectors=1, width=16)",
        "winograd(product=blocked(pixels=8, vectors=1, width=16), tile=4, width=16)",
        "winograd(product=blocked(pixels=8, vectors=2, width=16), tile=4, width=16)",
        "depthwise(pixels=4, width=16)",
        "stem(pixels=4, vectors=2, width=16)",
        "stem(pixels=8, vectors=1, width=16)",
    },
    "gpu": {*_ANY_GPU, f"tiled(half_terms=True, {_TILED.format('')})"},
    "nvidia": {
        *_ANY_GPU,
        "mma(stages=3, tile_k=32, tile_m=128, tile_n=128, warp_m=64, warp_n=64)",
        "wgmma(stages=3, tile_k=64, tile_m=128, tile_n=128, warp_m=16, warp_n=128)",
        "wgmma(lag=1, stages=4, tile_k=64, tile_m=128, tile_n=256, warp_m=16, warp_n=256)",
        "tensor_stem()",
    },
    "pi": {"plain()", "videocore(vectors=1)"},
}


@cache
def convolutions():
    sites = [site for site in (CASES | MERGED_CASES).values() if isinstance(site.op, Conv)]
    return [*sites, *filter(None, map(in_half, sites))]


def with_activation(name):
    return replace(site := CASES["conv 3x3"], op=replace(site.op, activation=named(name)))


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "tuning_file", lambda target: tmp_path / "device.json")
    return tmp_path / "device.json"


@pytest.mark.parametrize("upgraded", [False, True])
@pytest.mark.parametrize("device", DEVICES)
def test_every_choice_of_format_1_is_still_tried_first(path, device, upgraded):
    target, released = DEVICES[device], (RELEASED / f"{device}.json").read_bytes()
    path.write_bytes(released)
    if upgraded:
        tuning.store_choices(target, {})
    tuned, used = tuning.stored_choices(target), {}
    for site in reversed([*convolutions(), *map(with_activation, ACTIVATIONS)]):
        if tuned(site) and tuning.stored_name(next(ranked(site, target, tuned(site)))[0].variant) == tuned(site):
            used[tuning.describe(site)] = tuned(site)
    assert used == tuning.read_choices(target)
    assert used.keys() == {work for work in json.loads(released)["choices"] if "relu10" not in work}
    assert set(used.values()) == NAMES[device]
    assert json.loads(path.read_bytes())["format"] == (2 if upgraded else 1)


def test_relu10_keeps_its_choice(path):
    choices = json.loads((RELEASED / "cpu.json").read_bytes())["choices"]
    path.write_text(json.dumps({"format": 1, "choices": {k: v for k, v in choices.items() if "relu10" in k}}))
    assert tuning.stored_choices(DEVICES["cpu"])(with_activation("relu10")) == "blocked(pixels=8, vectors=1, width=16)"


@pytest.mark.parametrize("target", DEVICES.values(), ids=DEVICES)
def test_every_convolution_variant_has_a_stored_name_of_its_own(target):
    offered = {variant for site in convolutions() for variant, _ in variants(site, target)}
    assert [kind for kind in set(map(type, offered)) if "stored_as" not in vars(kind)] == []
    assert len(set(map(tuning.stored_name, offered))) == len(offered)


def test_a_stored_name_survives_refactoring():
    @dataclass(frozen=True)
    class Before(Plain):
        rows: int = 0
        columns: int = 0

    @dataclass(frozen=True)
    class After(Plain):
        added: bool = False
        columns: int = 0
        height: int = field(default=0, metadata={"stored_as": "rows"})

    name = "plain(columns=3, rows=2)"
    assert tuning.stored_name(Before(rows=2, columns=3)) == tuning.stored_name(After(height=2, columns=3)) == name
    assert tuning.stored_name(After(height=2, columns=3, added=True)) != name


def test_writing_keeps_choices_that_are_not_understood(path):
    path.write_text(json.dumps({"format": 1, "choices": {"a": "Plain(splits=2)", "b": "no variant("}}))
    tuning.store_choices(HOPPER, {"c": "from_a_later_version(size=1)"})
    tuning.store_choices(HOPPER, {})
    assert tuning.read_choices(HOPPER) == {
        "a": "plain(splits=2)",
        "b": "no variant(",
        "c": "from_a_later_version(size=1)",
    }


def test_a_newer_format_is_never_written_over(path):
    path.write_text(newer := json.dumps({"format": 3, "choices": {"a": "b"}}))
    with pytest.raises(FormatError, match="has format 3"):
        tuning.store_choices(HOPPER, {"c": "plain()"})
    assert path.read_text() == newer


def test_two_writers_at_once_both_keep_their_results(path, monkeypatch):
    other, read = threading.Thread(target=tuning.store_choices, args=(HOPPER, {"b": "B"})), tuning.read_choices

    def read_and_let_the_other_write(target):
        choices = read(target)
        if other.ident is None:
            other.start()
            other.join(0.2)
        return choices

    monkeypatch.setattr(tuning, "read_choices", read_and_let_the_other_write)
    tuning.store_choices(HOPPER, {"a": "A"})
    other.join()
    assert read(HOPPER) == {"a": "A", "b": "B"}
