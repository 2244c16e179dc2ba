"""Training's kernels give NumPy's answer on awkward shapes, twice alike, and touch nothing else."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from absent_devices import RDNA
from kernel_cases import inputs_for, site, view
from support import needs_nvidia

from darkcl.device.device import open_device
from darkcl.device.target import Family, Quirk
from darkcl.diagnosis.training_cases import training_cases
from darkcl.graph.autodiff.iou import KINDS
from darkcl.graph.autodiff.losses import DenseLoss, RegionLoss, YoloLoss
from darkcl.graph.core import Shape
from darkcl.graph.ops.batch_norm import AffineGradient, Moments, Normalize, NormalizeGradient, pair
from darkcl.graph.ops.training import Dropout, Interleave, LargestTap, LiveConv, PoolGradient, WeightGradient
from darkcl.graph.ops.window import Window
from darkcl.kernels.launch import dense
from darkcl.kernels.registry import variants
from darkcl.runtime.trial import Trial, small_case


def weight_gradient(x, filters, size=3, stride=1, dilation=1, groups=1, offset=0):
    padding = size // 2 * 2 * dilation
    window = Window((size, size), (stride, stride), (padding, padding), dilation)
    return site(
        WeightGradient(window, groups),
        view(0, x, offset),
        view(1, window.output(Shape(*x))._replace(c=filters), offset),
    )


def live(x, filters):
    order = dense(2, Shape(filters, 3, 3, x[3]), "int32")
    return site(LiveConv(Window((3, 3), padding=(2, 2))), view(0, x), dense(1, Shape(3, 3, x[3], filters)), order)


def normalizing(op, shape, count):
    two = pair(shape[3])
    return site(op, *[view(0, shape, 8), dense(1, two), dense(2, two), view(3, shape), dense(4, two)][:count])


_POOL, _X = Window((3, 3), (2, 2), (2, 2)), (3, 9, 13, 24)

WEIGHT_CASES = {
    "ragged": weight_gradient((3, 5, 9, 19), 37, offset=8),
    "ragged, stride 2, dilated": weight_gradient((2, 7, 6, 19), 37, stride=2, dilation=2),
    "1x1 on single pixels": weight_gradient((70, 1, 1, 19), 37, 1),
}
CASES = {
    **{f"weight gradient, {name}": each for name, each in WEIGHT_CASES.items()},
    "weight gradient, depthwise": weight_gradient((2, 7, 6, 24), 24, 5, 2, groups=24),
    "weight gradient, grouped": weight_gradient((2, 4, 5, 6), 9, groups=3),
    "moments": normalizing(Moments(), _X, 1),
    "batch norm": normalizing(Normalize("leaky", 1e-5), _X, 3),
    "affine gradient": normalizing(AffineGradient("leaky", 1e-5), _X, 4),
    "bias gradient": normalizing(AffineGradient("linear", 0.0), _X, 4),
    "batch norm gradient": normalizing(NormalizeGradient("leaky", 1e-5), _X, 5),
    "largest tap": site(LargestTap(_POOL), view(0, _X)),
    "maxpool gradient": site(PoolGradient(_POOL, "max", (9, 13)), view(0, (3, 5, 7, 24)), view(1, (3, 5, 7, 24))),
    "mean pool gradient": site(PoolGradient(_POOL, "mean", (9, 13)), view(0, (3, 5, 7, 24))),
    "interleave": site(Interleave((2, 3), (9, 19)), view(0, (2, 5, 7, 6 * 24))),
    "dropout": site(Dropout(0.3, 5), view(0, _X), dense(1, Shape(_X[0], 1, 1, 1))),
}


@cache
def built(source):
    return open_device().build(source.text)


def check(case, offers, target):
    assert offers
    for variant, launches in offers:
        print(variant)  # Shown if it fails.
        trial = Trial(open_device(), case, inputs_for(case))
        programs = {each.source.digest: built(each.source) for each in launches}
        # A CPU's kernels have no bounds check, so a GPU must not pad their launch to whole work-groups.
        calls = trial.calls(launches, programs, single_items=target.family == Family.CPU, parts=2)
        np.testing.assert_array_equal(trial.verify(calls), trial.output(calls))
        small_case(case, variant, target)


def posing_as(family):
    target = open_device().target
    if Quirk.LOOPS_CUT_SHORT in target.quirks and family == Family.CPU:
        pytest.skip("a CPU's kernels loop over whole rows, which this driver cuts short")
    return replace(target, family=family)


def in_half(case):
    """Whatever has a value for each pixel of the batch."""

    def narrowed(each):
        return replace(each, dtype="float16") if each.shape.n == case.inputs[0].shape.n else each

    output = case.output if isinstance(case.op, WeightGradient) else narrowed(case.output)
    return replace(case, inputs=tuple(map(narrowed, case.inputs)), output=output)


@pytest.mark.parametrize("family", [Family.CPU, Family.GPU])
@pytest.mark.parametrize("name", CASES)
def test_the_best_variant(name, family):
    target = posing_as(family)
    check(CASES[name], list(variants(CASES[name], target))[:1], target)


@pytest.mark.parametrize("name", list(WEIGHT_CASES)[1:])
def test_the_baseline_weight_gradient(name):
    target = posing_as(Family.PLAIN)
    check(WEIGHT_CASES[name], list(variants(WEIGHT_CASES[name], target)), target)


@pytest.mark.parametrize("name", ["weight gradient, ragged", "batch norm gradient"])
def test_halves(name):
    target, case = posing_as(Family.GPU), in_half(CASES[name])
    check(case, list(variants(case, target))[:1], target)


@pytest.mark.parametrize(("shape", "padding", "units"), [((8, 15, 18, 68), 2, 1), ((6, 20, 26, 64), 0, 200)])
def test_winograds_weight_gradient(shape, padding, units):
    window, target = Window((3, 3), padding=(padding, padding)), replace(posing_as(Family.GPU), compute_units=units)
    case = site(WeightGradient(window), view(0, shape, 3), view(1, window.output(Shape(*shape))._replace(c=72)))
    best = next(variants(case, target))
    assert best[1][-1].source.name == "winograd_taps"
    check(case, [best], target)


@pytest.mark.parametrize(("memory", "offered"), [(1 << 30, False), (8 << 30, True)])
def test_winograds_weight_gradient_needs_room_for_its_sums(memory, offered):
    """They take 144 MiB here, twice over, though the transformed tiles take only 18 MiB."""
    case, target = weight_gradient((8, 13, 13, 1024), 1024), replace(RDNA, memory=memory)
    assert any(launches[-1].source.name == "winograd_taps" for _, launches in variants(case, target)) == offered


def test_winograds_weights_are_transformed_on_the_device():
    target, case = open_device().target, live((2, 9, 10, 36), 44)
    offers = [each for each in variants(case, target) if each[1][0].source.name == "repack_winograd"]
    if not offers:
        pytest.skip("this device has no Winograd kernels")
    check(case, offers[:1], target)


@needs_nvidia
@pytest.mark.parametrize(("generation", "half"), [(75, True), (90, True), (90, False)])
@pytest.mark.parametrize("name", WEIGHT_CASES)
def test_every_weight_gradient_on_nvidia(name, generation, half):
    target = replace(open_device().target, ptx=min(generation, open_device().target.ptx))
    case = in_half(WEIGHT_CASES[name]) if half else WEIGHT_CASES[name]
    check(case, list(variants(case, target))[:8], target)


def random_options(kind, rng):
    def either(*values):
        return values[rng.integers(len(values))]

    if kind is RegionLoss:
        flags = {name: either(False, True) for name in ("bias_match", "rescore", "focal_loss")}
        return flags | {"classfix": either(-1, 0, 1, 2), "thresh": 0.3, "object_scale": 5.0, "class_scale": 0.5}
    return {
        **{"iou_loss": either(*KINDS), "iou_thresh_kind": either(*KINDS[1:]), "iou_thresh": either(1.0, 0.2)},
        **{"objectness_smooth": either(False, True), "label_smooth_eps": either(0.0, 0.1), "ignore_thresh": 0.3},
        **{
            "truth_thresh": either(1.0, 0.4),
            "class_weights": either((), (1.0, 2.5, 4.0)),
            "max_delta": either(1e38, 2.0),
        },
        **{"scale_x_y": 1.1, "obj_normalizer": 0.4, "cls_normalizer": 0.5, "uc_normalizer": 0.7},
    }


@pytest.mark.parametrize("name", ["yolo loss", "Gaussian yolo loss", "region loss"])
def test_the_losses_options(name):
    target, case, rng = open_device().target, training_cases()[name], np.random.default_rng(0)
    for turn in range(16):
        options = random_options(type(case.op), rng)
        if isinstance(case.op, YoloLoss):
            options |= {"to_centre": (0.0, 0.5, -0.5)[turn % 3]} if case.op.gaussian else {"focal_loss": turn % 3 == 0}
        changed = replace(case, op=replace(case.op, **options))
        print(changed.op)
        check(changed, list(variants(changed, target)), target)


def test_the_dense_loss():
    target, case = open_device().target, training_cases()["dense yolo loss"]
    check(case, list(variants(case, target)), target)


def test_the_dense_loss_gives_a_truth_to_the_cells_around_it():
    """Each prediction is its anchor in the middle of its cell. The truth is the first anchor, between two cells."""
    op = DenseLoss(((0.5, 0.5), (0.01, 0.01)), (0, 1), 2)
    out = op.evaluate(np.zeros((1, 4, 4, 14), np.float32), np.array([[[[0.5, 0.375, 0.5, 0.5, 1]]]], np.float32))
    expected = np.tile([0, 0, 0, 0, -0.5, 0, 0], (4, 4, 2, 1))
    for column, way in ((1, 1), (2, -1)):
        expected[1, column, 0] = way * op.BOX_LIMIT, 0, 0, 0, 0.6 - 0.5, -0.5, 0.5
    np.testing.assert_allclose(out[0, ..., :14].reshape(expected.shape), expected, atol=1e-6)
