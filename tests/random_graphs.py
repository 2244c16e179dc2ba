"""Seeded random ONNX graphs. They mix layers with views, so that every way of laying out a value meets every other."""

import math
import random

import numpy as np
from onnx import shape_inference
from onnx_support import model_of, node, noise


class RandomGraph:
    def __init__(self, seed):
        self.rng, self.seed, self.nodes, self.constants = random.Random(seed), seed, [], {}
        pick = self.rng.choice
        shape = pick([1, 1, 2]), pick([1, 3, 4, 8, 12, 16]), pick([1, 4, 6, 9]), pick([2, 6, 8, 19])
        self.inputs, self.shapes = {"x": noise(*shape, seed=seed)}, {"x": shape}
        for _ in range(self.rng.randint(4, 14)):
            x = pick([*self.shapes][-pick([1, 1, 1, 2, 4]) :])
            steps = _ANY_RANK + _PICTURES * 2 * (len(self.shapes[x]) == 4)
            if 0 < math.prod(self.shapes[x]) < 20_000 and 0 < len(self.shapes[x]) < 6:
                pick(steps)(self, x, self.shapes[x])
        names = [name for name in self.shapes if name != "x"] or [self.add("Relu", "x")]
        outputs = dict.fromkeys([names[-1], *self.rng.sample(names, min(2, len(names)))])
        self.model = shape_inference.infer_shapes(self._model(" ".join(outputs)))

    def _model(self, outputs):
        return model_of(self.nodes, self.inputs, outputs, 22, **self.constants)

    def add(self, operator, *inputs, count=1, **attributes):
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        outputs = [f"v{len(self.nodes)}_{index}" for index in range(count)]
        self.nodes.append(node(operator, " ".join(names), " ".join(outputs), **attributes))
        for each in shape_inference.infer_shapes(self._model(" ".join(outputs)), strict_mode=True).graph.output:
            if each.type.tensor_type.elem_type == 1:
                self.shapes[each.name] = tuple(length.dim_value for length in each.type.tensor_type.shape.dim)
        return outputs[0] if count == 1 else outputs

    def _constant(self, values):
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(values)
        return name

    def weights(self, *shape, fan_in=1):
        return noise(*shape, seed=len(self.constants)) * np.float32(fan_in**-0.5)

    def axis(self, shape):
        return self.rng.randrange(-len(shape), len(shape))


def _conv(g, x, shape):
    pick = g.rng.choice
    groups = pick([1, 1, 1, shape[1], math.gcd(shape[1], 2)])
    filters, sizes = groups * pick([1, 4, 5, 8]), pick([(1, 1), (3, 3), (3, 3), (1, 3), (2, 2)])
    dilations = pick([(1, 1)] * 4 + [(2, 2), (1, 2)])
    pads = [(size - 1) * gap for size, gap in zip(sizes, dilations, strict=True)]
    before = [pick([total // 2, total // 2, total, 0]) for total in pads]
    pads, strides = [*before, *np.subtract(pads, before).tolist()], pick([(1, 1)] * 3 + [(2, 2), (2, 1)])
    weights = g.weights(filters, shape[1] // groups, *sizes, fan_in=shape[1] // groups * math.prod(sizes))
    bias = [g.weights(filters)] * pick([0, 1])
    y = g.add("Conv", x, weights, *bias, group=groups, pads=pads, strides=strides, dilations=dilations)
    pick([_activation, _activation, _batch_norm, _binary, lambda *_: None])(g, y, g.shapes[y])


def _conv_transpose(g, x, shape):
    size, stride, pad, extra = g.rng.choice([(2, 2, 0, 0), (3, 2, 1, 1), (4, 2, 1, 0), (3, 1, 0, 0), (2, 3, 0, 2)])
    groups, gap = g.rng.choice([1, math.gcd(shape[1], 2)]), g.rng.choice([1, 1, 2])
    options = {"strides": [stride] * 2, "pads": [pad] * 4, "output_padding": [extra] * 2, "dilations": [gap] * 2}
    weights = g.weights(shape[1], 3, size, size, fan_in=shape[1])
    g.add("ConvTranspose", x, weights, g.weights(3 * groups), group=groups, **options)


def _pool(g, x, shape):
    pick, size = g.rng.choice, min(g.rng.choice([2, 3]), *shape[2:])
    kind, options = pick([("MaxPool", {}), ("AveragePool", {"count_include_pad": pick([0, 1])})])
    pads = [g.rng.randrange(size) for _ in range(4)] if pick([0, 1]) else [size // 2] * 4
    g.add(kind, x, kernel_shape=[size] * 2, pads=pads, strides=[pick([1, 2])] * 2, ceil_mode=pick([0, 1]), **options)


def _resize(g, x, shape):
    pick = g.rng.choice
    sizes = [*shape[:2], *pick([np.multiply(shape[2:], 2), [pick([3, 7, 10]), pick([5, 11])]])]
    mode, kind = pick(["nearest", "linear", "cubic"]), pick(["asymmetric", "half_pixel", "align_corners"])
    g.add("Resize", x, "_", "_", sizes, mode=mode, coordinate_transformation_mode=kind, nearest_mode="floor")


def _shuffle(g, x, shape):
    n, c, h, w = shape
    halves = g.add("Reshape", x, [n, math.gcd(c, 2), -1, h, w])
    g.add("Reshape", g.add("Transpose", halves, perm=[0, 2, 1, 3, 4]), shape)


def _batch_norm(g, x, shape):
    g.add("BatchNormalization", x, *(g.weights(shape[1]) * k for k in (1, 2, -1)), abs(g.weights(shape[1])) + 0.5)


def _squeeze_and_excite(g, x, shape):
    g.add("Mul", x, g.add("HardSigmoid", g.add("GlobalAveragePool", x)))


def _activation(g, x, shape):
    name = g.rng.choice(["Relu", "LeakyRelu", "Tanh", "Gelu", "HardSwish", "Elu", "Abs", "Erf", "Sigmoid", "Sigmoid"])
    y = g.add(name, x)
    if name == "Sigmoid":
        g.add("Mul", *g.rng.sample([x, y], 2))


def _binary(g, x, shape):
    pick = g.rng.choice
    alike = [name for name, other in g.shapes.items() if other == shape]
    constant = g.weights(*(pick([1, 1, length]) for length in shape[pick([0, 1]) :]))
    operands = [x, pick([pick(alike), pick(alike), constant, np.float32(pick([0.5, 1.3]))])]
    g.add(pick(["Add", "Add", "Sub", "Mul", "Max"]), *operands[:: pick([1, -1])])


def _transpose(g, x, shape):
    g.add("Transpose", x, perm=g.rng.sample(range(len(shape)), len(shape)))


def _reshape(g, x, shape):
    at = g.rng.randrange(len(shape))
    merged = [*shape[:at], -1, *shape[at + 2 :]]
    g.add(
        "Reshape", x, g.rng.choice([merged, [*shape[:at], math.gcd(shape[at], 6), -1, *shape[at + 1 :]], shape[::-1]])
    )


def _slice(g, x, shape):
    axis, step = g.axis(shape), g.rng.choice([1, 1, 2, -1])
    g.add("Slice", x, [g.rng.randrange(shape[axis])], [99 * step], [axis], [step])


def _concat(g, x, shape):
    axis = g.rng.choice([g.axis(shape), 1]) % len(shape)
    if shape[axis] > 1 and g.rng.random() < 0.5:
        parts = g.add("Split", x, [shape[axis] // 2, shape[axis] - shape[axis] // 2], axis=axis, count=2)
        g.add("Concat", *parts[:: g.rng.choice([1, -1])], g.add("Relu", parts[1]), axis=axis)
        return
    rest = shape[:axis], shape[axis + 1 :]
    fitting = [name for name, s in g.shapes.items() if len(s) == len(shape) and (s[:axis], s[axis + 1 :]) == rest]
    g.add("Concat", x, *g.rng.choices([*fitting, *fitting, g.weights(*shape)], k=g.rng.choice([1, 2])), axis=axis)


def _pad(g, x, shape):
    mode = g.rng.choice(["constant", "edge", "reflect"])
    g.add("Pad", x, [g.rng.randrange(min(3, length)) for length in shape * 2], mode=mode)


def _reduce(g, x, shape):
    axes = g.rng.sample(range(len(shape)), g.rng.randint(1, min(3, len(shape))))
    g.add(f"Reduce{g.rng.choice(['Mean', 'Max', 'Min', 'L2'])}", x, sorted(axes), keepdims=g.rng.choice([0, 1, 1]))


def _normalize(g, x, shape):
    if g.rng.random() < 0.5:
        g.add("Softmax", x, axis=g.axis(shape))
    else:
        g.add("LayerNormalization", x, g.weights(shape[-1]), g.weights(shape[-1]), epsilon=0.1)


def _matmul(g, x, shape):
    if len(shape) > 1 and g.rng.random() < 0.4:
        other = g.add("Transpose", g.add("Tanh", x), perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2])
        g.add("MatMul", *([x, other] if shape[-2] < 50 else [other, x]))
    else:
        filters = g.rng.choice([3, 8, 16])
        g.add("Add", g.add("MatMul", x, g.weights(shape[-1], filters, fan_in=shape[-1])), g.weights(filters))


def _select(g, x, shape):
    axis = g.axis(shape)
    if g.rng.random() < 0.5:
        g.add("Gather", x, np.array(g.rng.choices(range(-shape[axis], shape[axis]), k=3)), axis=axis)
    else:
        _, places = g.add("TopK", x, [g.rng.randint(1, shape[axis])], axis=axis, count=2)
        g.add("GatherElements", x, places, axis=axis)


_PICTURES = [_conv, _conv, _conv, _conv_transpose, _pool, _resize, _shuffle, _batch_norm, _squeeze_and_excite]
_ANY_RANK = [_activation, _binary, _binary, _transpose, _reshape, _slice, _concat, _concat, _pad, _reduce]
_ANY_RANK += [_normalize, _matmul, _select]
