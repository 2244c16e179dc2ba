"""A cfg that cannot run is refused with its line and the cause. One that runs oddly is warned of."""

import random
import warnings
from contextlib import suppress
from functools import cache

import numpy as np
import pytest
from layer_support import model_of, noise, outputs_in_turn
from support import DETECTOR, conv, net, section

from darkcl import DarkclError, DarkclWarning, FormatError
from darkcl.frontends.darknet.lowering import ALIASES, LOWERINGS

FIRST = net() + conv(4)  # Its section starts on line 5, and the next on line 11.

REFUSED = {
    FIRST + section("yolo", classes=3, num=2): r"line 6: filters=4 should be filters=16: the \[yolo\] on line 11",
    FIRST + section("region", classes=1): "line 6: filters=4 should be filters=6",
    FIRST + section("Gaussian_yolo", classes=1): r"should be filters=10: .* \(1 classes \+ 9\)",
    net() + section("connected", output=9) + section("detection", side=2): "line 6: output=9 should be output=24",
    net() + section("yolo"): r"line 5: \[yolo\] needs 25 channels",
    FIRST + section("yolo", num=2, mask=2): "line 13: mask= counts anchors from 0 to 1",
    FIRST + section("yolo", anchors="1,two"): "line 12: anchors= holds 'two'",
    FIRST + section("yolo", anchors="1 2,x"): "line 12: anchors= holds 'x'",
    net(width=10**9) + conv(4): "line 2: width=1000000000 is past the limit: it must be at most 16384",
    net(width=0) + conv(4): "line 2: width=0 is past the limit",
    net(width=-416) + conv(4): "line 2: width=-416 is past the limit",
    net(16384, 16384, 8) + conv(4): "line 2: width x height x channels is 2147483648",
    net(16384, 16384) + conv(8): r"line 5: layer 0 \[convolutional\] gives 16384x16384x8 values; the limit",
    net(1, 1)
    + conv(4)
    + section("route", layers="-1,-1") * 20: r"layer 19 \[route\] gives 2097152 channels; the limit",
    net(inputs=7) + conv(4): "line 5: inputs=7 disagrees with width x height x channels, which is 3072",
    section("net", width=8) + conv(4): "needs a value for height=",
    DETECTOR.replace("width=48", "width=50"): r"joins layer 12 \(26x16x8\) and layer 1 .* work: 48x32 and 52x32",
    net(2, 2) + conv(4, 5, pad=0): "its 2x2x3 input is too small",
    net(2, 2) + section("local", size=3): "its 2x2x3 input is too small",
    FIRST + section("route", layers=5): "line 12: layers=5 must name layers before this one",
    FIRST + section("shortcut", from_=-2): "line 12: from=-2 must name layers before this one",
    FIRST + section("sam", from_="0,0"): r"line 12: from= in \[sam\] takes one layer",
    FIRST + conv(8) + section("sam", from_=0): "needs a 32x32x4 input to scale layer 0",
    FIRST + conv(6, groups=4): "groups=4 must divide both the 4 channels and the 6 filters",
    FIRST + conv(4, share_index=0): "names layer 0, which is not a convolution with 4 filters of 3x3x4",
    FIRST + conv(8, numload=4): "line 17: numload= is not supported",
    FIRST + section("shortcut", from_=0, weights_type="each"): "must be one of none, per_feature",
    FIRST + section("shortcut", from_="0,0", alpha=2): "alpha= and beta= need one layer",
    FIRST + section("maxpool", stride=2, maxpool_zero_nonmax=1): "needs an output of the input's size",
    FIRST + section("crop", crop_width=40): "it cuts 40x1 out of a 32x32x4 input",
    FIRST + section("reorg", stride=4): "stride=4 needs a multiple of 16 channels",
    FIRST + section("softmax", groups=2, spatial=1): "only one of groups=, spatial= and tree=",
    FIRST + section("softmax", tree="absent.tree"): "names 'absent.tree', but there is no",
    FIRST + section("crnn", stride=2): r"line 11: \[crnn\] must keep its input's size",
    FIRST + section("conv_lstm", output=6, bottleneck=1): "filters=4 should be filters=6",
    FIRST + section("maxpol"): r"line 11: the section '\[maxpol\]' is not supported \(did you mean maxpool\?\)",
}

WARNED = {
    FIRST + conv(4, strid=2): r"line 17: \[convolutional\] has no key 'strid'; it is ignored \(did you mean stride\?\)",
    FIRST + conv(4, activation="silu") * 3: "line 16: activation=silu runs as relu",
    FIRST + conv(4, activation="sigmoid") * 3: r"line 16: .* is unknown, so it is relu.*\(did you mean logistic\?\)",
    FIRST + conv(4, dilate=1) * 3: "line 17: .* has no key 'dilate'",
    FIRST + conv(4, activation=""): "line 16: activation= has no value, so it is logistic",
    FIRST + conv(4, binary=1): "binary=1 runs on the weights as they are stored",
    FIRST + conv(4, xnor=1, groups=2): "with xnor=1 there is one group",
    net() + conv(6) + section("yolo", classes=1, nms_kind="soft"): "nms_kind= takes default, greedynms",
    net() + conv(6) + section("yolo", classes=1, anchors=3): "num=1 needs 2 numbers in anchors=, not 1",
    net() + conv(6) + section("yolo", classes=1, anchors="1 0,14"): "lacks a comma in '1 0', which is read as '10'",
    net() + conv(6) + section("yolo", classes=1, mask=1, anchors="1,2,3,4"): "mask= goes past num=1",
}


@pytest.mark.filterwarnings("ignore::darkcl.DarkclWarning")
@pytest.mark.parametrize("text", REFUSED, ids=REFUSED.values())
def test_refused(text):
    with pytest.raises(FormatError, match=REFUSED[text]):
        model_of(text)


@pytest.mark.parametrize("text", WARNED, ids=WARNED.values())
def test_warned_of_once(text):
    with pytest.warns(DarkclWarning, match=WARNED[text]) as caught:
        model = model_of(text)
        model.lower_layers(model.input_shape._replace(n=2))
    assert len(caught) == 1


def test_silu_is_darknets_relu_with_advice():
    x = noise(1, 3, 4, 4)
    with pytest.warns(DarkclWarning, match="For SiLU, write swish"):
        (y,) = outputs_in_turn(section("activation", activation="SiLU"), [x])
    np.testing.assert_allclose(y, x.clip(0), atol=1e-6)


def listing(count, item="0"):
    return ",".join([item] * count)


WIDE = net(1, 1) + conv(1 << 20, 1)
TOO_LARGE = {
    "layers= lists 100000 numbers": FIRST + section("route", layers=listing(100_000)),
    "layers= lists 1025 layers": FIRST + section("route", layers=listing(1025)),
    "from= lists 60000 layers": FIRST + section("shortcut", from_=listing(60_000)),
    "list too many layers": FIRST + section("route", layers=listing(1000)) * 900,
    "mask= lists 2000 anchors": net() + conv(12000) + section("yolo", classes=1, mask=listing(2000)),
    "anchors= lists 500000 numbers": net() + conv(6) + section("yolo", classes=1, anchors=listing(500_000, "8")),
    "too many keys": FIRST + "".join(f"key{number}=1\n" for number in range(100_000)),
    "at most 4096 sections": FIRST + section("empty") * 5000,
    "brings the weights to": WIDE + conv(1 << 20, 1),
    "layers so far read": WIDE + section("empty") * 20,
    "so far read 268435457": net(16384, 16384, 1) + section("softmax") + section("l2norm"),
    "size=63 times": WIDE + section("normalization", size=63),
}


@pytest.mark.parametrize("message", TOO_LARGE)
def test_past_a_limit(message):
    with pytest.raises(FormatError, match=f"line [0-9]+: .*{message}"):
        model_of(TOO_LARGE[message])


def test_warnings_have_a_limit():
    with pytest.warns(DarkclWarning) as caught:
        model_of(FIRST + "".join(section("empty", **{f"key{number}": 1}) for number in range(200)))
    assert len(caught) == 50
    assert str(caught[-1].message).endswith("further warnings about this file are not shown")


@cache
def keys_of(name):
    """Those that the section reads, in whichever of a few settings it can run."""
    keys, probe = set(), section(name, layers=-1, from_=-1, classes=1, ids=5, side=1)
    for channels in (6, 10):
        with suppress(DarkclError):
            keys |= model_of(net(1, 1, channels) + section("empty") + probe).sections[-1]._asked
    return sorted(keys - {"activation", "tree", "dontload", "numload"})


def random_section(rng, name):
    keys = rng.sample(keys_of(name), rng.randrange(12))
    values = {key: rng.choice([0, 1, 1, 1, 1, 2, 2, 3, 4, -1]) for key in keys if rng.random() < 0.6}
    activation = rng.choice(["leaky", "normalize_channels_softmax_maxval"])
    return section(name, **{"layers": -1, "from": -1, "classes": 1, "activation": activation, **values})


@pytest.mark.parametrize("name", [*LOWERINGS, *ALIASES])
def test_random_keys_give_a_finite_result_or_our_error(name):
    rng = random.Random(name)
    warnings.simplefilter("ignore", DarkclWarning)
    for _ in range(40):
        x = noise(2, rng.choice([1, 4, 6, 10]), rng.choice([1, 4, 5]), rng.choice([1, 4, 6]))
        layers, dialect = section("empty") + random_section(rng, name), rng.choice(["alexeyab", "pjreddie"])
        try:
            blobs = model_of(net(*x.shape[:0:-1]) + layers, dialect=dialect).native.blobs
        except DarkclError:
            continue
        outputs = outputs_in_turn(layers, [x, x], *(blob.read() for blob in blobs), dialect=dialect)
        assert np.isfinite(outputs).all(), layers
