"""Each section lowers to ops that compute what it means. The answers here are written out by another route."""

import numpy as np
import pytest
from layer_support import assert_equals, boxes, model_of, noise, output, shares, sigmoid
from support import assert_same_boxes, conv, net, section

from darkcl import DarkclWarning, FormatError
from darkcl.frontends.darknet.weights import Header

X = noise(2, 4, 6, 8)
SAME = section("maxpool", size=1, stride=1)  # Gives later layers the input to refer to.


def correlated(x, weights, stride=1, pad=0, fill=0):
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)], constant_values=fill)
    patches = np.lib.stride_tricks.sliding_window_view(padded, weights.shape[2:], axis=(2, 3))
    return np.einsum("nchwyx,fcyx->nfhw", patches[:, :, ::stride, ::stride], weights)


def per_channel(values):
    return np.reshape(values, (-1, 1, 1))


def blur(x, line, stride, pad):
    return correlated(x, np.eye(x.shape[1])[..., None, None] * np.outer(line, line), stride, pad)


@pytest.mark.parametrize(
    ("dialect", "deviation"), [("alexeyab", lambda v: np.sqrt(v + 1e-5)), ("pjreddie", lambda v: np.sqrt(v) + 1e-6)]
)
def test_convolution_with_each_forks_batch_norm(dialect, deviation):
    (bias, scale, mean), variance, weights = noise(3, 5), np.array([1e-5, 1e-3, 0.5, 1, 2]), noise(5, 4, 3, 3) / 100
    layer = conv(5, stride=2, activation="linear", batch_normalize=1)
    normalized = (correlated(X, weights, 2, 1) - per_channel(mean)) / per_channel(deviation(variance))
    got = output(layer, X, bias, scale, mean, variance, weights, dialect=dialect)
    assert_equals(got, normalized * per_channel(scale) + per_channel(bias))


@pytest.mark.parametrize(("dialect", "border"), [("alexeyab", -1), ("pjreddie", 0)])
def test_xnor_convolves_signs_in_every_picture_of_a_batch(dialect, border):
    bias, weights = noise(5), noise(5, 4, 3, 3)
    binary = np.sign(weights) * abs(weights).mean(axis=(1, 2, 3), keepdims=True)
    got = output(conv(5, activation="linear", xnor=1), X, bias, weights, dialect=dialect)
    assert_equals(got, correlated(np.sign(X), binary, pad=1, fill=border) + per_channel(bias))


def test_bin_output_drops_the_activation_unless_the_layer_is_joined():
    numbers = noise(4), noise(4, 4, 3, 3)
    bare, layer = output(conv(4, activation="linear", xnor=1), X, *numbers), conv(4, 3, 1, "relu", xnor=1, bin_output=1)
    assert_equals(output(layer, X, *numbers), bare)
    assert_equals(output(layer + section("route", layers=-1), X, *numbers), bare.clip(0))


def test_a_shared_convolution_has_the_batch_norm_too():
    numbers = [*noise(3, 4), np.full(4, 2), noise(4, 4, 3, 3)]
    twice = output(conv(4, batch_normalize=1) * 2, X, *numbers * 2)
    assert_equals(output(conv(4, batch_normalize=1) + conv(4, batch_normalize=1, share_index=0), X, *numbers), twice)


def test_dilation_without_padding_shrinks_by_its_reach():
    weights, spread = noise(2, 4, 3, 3), np.zeros((2, 4, 5, 5))
    spread[..., ::2, ::2] = weights
    assert_equals(output(conv(2, activation="linear", dilation=2, pad=0), X, [0, 0], weights), correlated(X, spread))


def test_coordconv_overwrites_three_channels():
    got = output(conv(4, 1, activation="linear", coordconv=1), X, np.zeros(4), np.eye(4))
    assert_equals(got[1, :3, 0, 6], [0.5, -1, 1.25**0.5])
    assert_equals(got[:, 3], X[:, 3])


@pytest.mark.parametrize(("size", "stride", "padding"), [(4, 2, 1), (3, 1, 0), (2, 3, 0), (1, 2, 1)])
def test_deconvolution_adds_up_stamps(size, stride, padding):
    bias, weights = noise(3), noise(4, 3, size, size)
    whole = np.zeros((2, 3, 5 * stride + size, 7 * stride + size))
    for row, column in np.ndindex(6, 8):
        stamp = np.einsum("nc,cfyx->nfyx", X[:, :, row, column], weights)
        whole[..., row * stride : row * stride + size, column * stride : column * stride + size] += stamp
    inner = slice(padding, -padding or None)
    layer = section("deconv", filters=3, size=size, stride=stride, padding=padding, activation="linear")
    assert_equals(output(layer, X, bias, weights), whole[..., inner, inner] + per_channel(bias))


def test_local_has_filters_for_each_place():
    bias, weights = noise(2, 3, 4), noise(3, 4, 2, 4, 3, 3)
    got = output(section("local", filters=2, size=3, stride=2, pad=1, activation="linear"), X, bias, weights)
    for row, column in np.ndindex(3, 4):
        expected = correlated(X, weights[row, column], 2, 1)[..., row, column] + bias[:, row, column]
        assert_equals(got[..., row, column], expected)


@pytest.mark.parametrize("transposed", [False, True])
def test_connected_reads_its_input_in_darknets_order(transposed):
    bias, weights = noise(3), noise(3, 192)
    layer, header = section("connected", output=3, activation="linear"), Header(minor=2 + 1000 * transposed)
    got = output(layer, X, bias, weights.T if transposed else weights, header=header)
    assert_equals(got[..., 0, 0], X.reshape(2, -1) @ weights.T + bias)


def pairs(x):
    return x.reshape(2, 4, 3, 2, 4, 2)


def wide_max(x):
    padded = np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=-np.inf)
    return np.lib.stride_tricks.sliding_window_view(padded, (2, 2), axis=(2, 3)).max(axis=(4, 5))


WITHOUT_WEIGHTS = {
    section("max", size=2, stride=2): pairs(X).max(axis=(3, 5)),
    section("maxpool", size=2, stride=2, antialiasing=1): blur(wide_max(X), [0.25, 0.5, 0.25], 2, 1),
    section("maxpool", size=2, stride=2, antialiasing=2): blur(wide_max(X), [0.5, 0.5], 2, 0),
    section("maxpool", size=2, maxpool_zero_nonmax=1): X * (wide_max(X) == X),
    section("maxpool", maxpool_depth=1, out_channels=3): np.stack([X[:, k::3].max(axis=1) for k in range(3)], axis=1),
    section("local_avg", size=2, stride=2): pairs(X).mean(axis=(3, 5)),
    section("avgpool"): X.mean(axis=(2, 3), keepdims=True),
    section("upsample", stride=2, scale=3): np.kron(X, np.full((2, 2), 3)),
    section("crop", crop_width=5, crop_height=4): 2 * X[..., 1:5, 1:6] - 1,
    section("reorg3d", stride=2): np.concatenate([X[..., y::2, x::2] for y, x in np.ndindex(2, 2)], axis=1),
    section("reorg3d", stride=2) + section("reorg3d", stride=2, reverse=1): X,
    section("reorg", flatten=1): X.transpose(0, 2, 3, 1).reshape(X.shape),
    section("reorg", flatten=1) + section("reorg", flatten=1, reverse=1): X,
    section("reorg", extra=2): np.pad(X.reshape(2, -1), [(0, 0), (0, 2)])[..., None, None],
    section("silence") + section("dropout") + section("contrastive"): X,
    section("logistic"): sigmoid(X),
    section("activation", activation="relu10"): X.clip(-1, 1),
    section("activation", activation="lelu"): 10 * np.tanh(X),
    section("activation", activation="normalize_channels"): X.clip(0) / (X.clip(0).sum(1, keepdims=True) + 1e-4),
    section("iseg", classes=1, ids=3): np.concatenate([sigmoid(X[:, :1]), X[:, 1:]], axis=1),
    section("l2norm"): X / np.linalg.norm(X, axis=1, keepdims=True),
    section("softmax", spatial=1): shares(X, 1),
    section("softmax", groups=4, temperature=2): shares(X.reshape(2, 4, -1) / 2).reshape(2, -1, 1, 1),
    SAME + section("logistic") + section("sam", from_=0): X * sigmoid(X),
    SAME + section("avgpool") + section("scale_channels", from_=0): X * X.mean(axis=(2, 3), keepdims=True),
    SAME + section("logistic") + section("route", layers="0,1", groups=2, group_id=1): np.hstack(
        [X[:, 2:], sigmoid(X[:, 2:])]
    ),
    SAME + section("avgpool") + section("route", layers="1,0") + section("cost"): np.hstack(
        [X.mean(axis=(2, 3)), X.reshape(2, -1)]
    )[..., None, None],
    SAME + section("max", size=2, stride=2) + section("shortcut", from_=0): pairs(X).max((3, 5)) + X[..., ::2, ::2],
    SAME
    + section("route", layers=0, groups=2)
    + section("route", layers=0)
    + section("shortcut", from_=1, alpha=3, beta=2): X * per_channel([5, 5, 1, 1]),
}


@pytest.mark.parametrize("layers", WITHOUT_WEIGHTS, ids=lambda text: " ".join(text.split()))
def test_layers_without_weights(layers):
    assert_equals(output(layers, X), WITHOUT_WEIGHTS[layers])


@pytest.mark.parametrize("name", ["l2norm", "lrn"])
def test_a_norm_of_zero_gives_zero(name):
    keys = {"kappa": 0} if name == "lrn" else {}
    assert not output(section(name, **keys), 0 * X).any()


@pytest.mark.parametrize(
    ("rule", "own", "other"), [("none", -1, 3), ("relu", 0.001 / 3.0011, 3 / 3.0011), ("softmax", 0.017984, 0.981917)]
)
def test_weighted_shortcut(rule, own, other):
    joining = section("shortcut", from_=0, weights_type="per_feature", weights_normalization=rule)
    assert_equals(output(SAME + section("logistic") + joining, X, [-1, 3]), own * sigmoid(X) + other * X)


def test_implicit_values_scale_channels():
    layers = SAME + section("implicit", filters=4) + section("scale_channels", from_=0)
    assert_equals(output(layers, X, [1, 2, 3, 4]), X * per_channel([1, 2, 3, 4]))
    assert_equals(output(section("implicit", filters=2, atoms=3), X, range(6))[1, ..., 0], [[0, 1, 2], [3, 4, 5]])


def test_only_alexeyabs_batchnorm_layer_has_biases():
    bias, scale, mean = noise(3, 4)
    normalized, variance = (X - per_channel(mean)) / 2 * per_channel(scale), np.full(4, 4)
    assert_equals(output(section("batchnorm"), X, bias, scale, mean, variance), normalized + per_channel(bias))
    assert_equals(output(section("batchnorm"), X, scale, mean, variance, dialect="pjreddie"), normalized)
    with pytest.raises(FormatError, match="the other dialect"):
        output(section("batchnorm"), X, scale, mean, variance)


def test_a_layer_that_is_not_loaded_takes_nothing_from_the_file():
    with pytest.warns(DarkclWarning, match="dontload= leaves this layer with untrained values"):
        model = model_of(net() + conv(4, dontload=1) + conv(2, 1), [np.ones(2 + 8)])
    assert [blob.layer for blob in model.native.blobs] == [1, 1]


def test_a_deep_residual_net_is_finite_without_weights():
    block = conv(4, 1, batch_normalize=1) + conv(4, activation="linear") + section("shortcut", from_=-3)
    model = model_of(net(4, 4, 4) + conv(4) + block * 100)
    numbers = [blob.read() for blob in model.native.blobs]
    assert 0 < abs(output(conv(4) + block * 100, X, *numbers)).max() < 1e4


def one_box(*entries):
    """A 2x2 grid with one box, in its lower left cell."""
    x = np.full((1, len(entries), 2, 2), -20, np.float32)
    x[0, :, 1, 0] = entries
    return x


def logit(p):
    return np.log(p / (1 - p))


def test_yolo_boxes():
    layer = section("yolo", classes=2, num=2, mask=1, anchors="9,9, 1,2", scale_x_y=2)
    found = boxes(layer, one_box(logit(0.75), 0, np.log(0.5), 0, logit(0.8), logit(0.25), logit(0.5)))
    assert_same_boxes(found, [[1, 0.4, 0.5, 0.75, 0.25, 1]])


@pytest.mark.parametrize(
    ("point", "x", "y"), [("center", 0.25, 0.75), ("left_top", 0.5, 1.25), ("right_bottom", 0, 0.25)]
)
def test_gaussian_boxes_lose_their_mean_uncertainty(point, x, y):
    entries = 0, logit(0.1), 0, logit(0.2), 0, logit(0.3), 0, logit(0.4), logit(0.8), logit(0.9)
    layer = section("Gaussian_yolo", classes=1, anchors="1,2", yolo_point=point)
    assert_same_boxes(boxes(layer, one_box(*entries)), [[0, 0.8 * 0.9 * 0.75, x, y, 0.5, 1]])


@pytest.mark.parametrize("dialect", ["alexeyab", "pjreddie"])
@pytest.mark.parametrize(
    ("keys", "entries", "scores"),
    [
        ({}, (logit(0.4), 0, np.log(3)), {1: 0.3}),
        ({"classfix": -1}, (logit(0.4), 0, np.log(3)), {}),
        ({"classfix": -1}, (logit(0.6), 0, np.log(3)), {1: 0.45}),
        ({"coords": 6}, (7, 7, logit(0.4), 0, np.log(3)), {1: 0.3}),
        ({"background": 1}, (0, np.log(3), 0), {0: 0.6}),
    ],
)
def test_region_boxes(keys, entries, scores, dialect):
    x = one_box(0, 0, 0, 0, *entries)[..., 1:, :1]
    found = boxes(section("region", classes=2, anchors="1,2", softmax=1, **keys), x, dialect=dialect)
    assert_same_boxes(found, [[class_id, score, 0.5, 0.5, 1, 2] for class_id, score in scores.items()])


@pytest.mark.parametrize(("sqrt", "size"), [(0, [0.5, 0.2]), (1, [0.25, 0.04])])
def test_yolov1_boxes(sqrt, size):
    classes, objectness, places = np.zeros((4, 3)), np.zeros((4, 2)), np.zeros((4, 2, 4))
    classes[2], objectness[2, 1], places[2, 1] = (0.1, 0.2, 0.7), 0.5, (0.2, 0.6, 0.5, 0.2)
    x = np.concatenate([classes, objectness, places], axis=None, dtype=np.float32).reshape(1, -1, 1, 1)
    found = boxes(section("detection", side=2, num=2, classes=3, coords=4, sqrt=sqrt), x)
    assert_same_boxes(found, [[2, 0.35, 0.1, 0.8, *size]])


def test_pjreddies_dialect_letterboxes_but_not_for_yolov1():
    yolov1 = net(1, 1, 6) + section("detection", side=1)
    assert [model_of(text, dialect="pjreddie").letterbox for text in (net() + SAME, yolov1)] == [True, False]
    assert [model_of(net(letter_box=flag) + SAME).letterbox for flag in (0, 1)] == [False, True]
