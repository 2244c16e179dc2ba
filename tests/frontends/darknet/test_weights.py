"""Weights files that are odd, broken, or changed after loading."""

import errno
import struct
import sys
import tempfile
from types import SimpleNamespace

import numpy as np
import pytest
from layer_support import model_of
from support import DETECTOR, conv, net, random_input, write_model

import darkcl
from darkcl import DarkclWarning, FormatError
from darkcl.frontends.darknet import weights as weights_module
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.tools import write_partial
from darkcl.frontends.darknet.weights import WeightsFile


def opened(cfg, weights):
    return DarknetModel(read_cfg(cfg), WeightsFile(weights))


def overwrite(path, start, data):
    with path.open("r+b") as file:
        file.seek(start, 2 * (start < 0))
        file.write(data)


@pytest.mark.parametrize("dialect", ["alexeyab", "pjreddie"])
def test_a_variance_just_below_zero_is_zero(dialect):
    def bias(variance):
        arrays = [0, 0], [1, 1], [1, 1], [variance, 1], [1] * 6
        model = model_of(net() + conv(2, 1, batch_normalize=1), arrays, dialect=dialect)
        return model.native.layers[0].filters.norm.shift().tolist()

    assert bias(-7e-44) == bias(-1e-9) == bias(0)
    with pytest.raises(FormatError, match="impossible values"):
        bias(-0.01)


@pytest.mark.parametrize(
    ("start", "length", "message"),
    [(-99, 99, "ends in zeros"), (20, 2000, "variances of layer 0"), (1 << 20, 1_200_000, "zeros near byte 1048576")],
)
def test_zeros_from_a_broken_download_are_warned_of(start, length, message, tmp_path):
    cfg, weights = write_model(tmp_path, net() + conv(256, batch_normalize=1) + conv(256) + conv(4, 1) + conv(4, 1))
    overwrite(weights, start, bytes(length * (4 if start == 20 else 1)))
    with pytest.warns(DarkclWarning, match=f"model.weights .*{message}, as a broken download"):
        opened(cfg, weights)


def test_pruned_or_constant_layers_are_not_warned_of():
    assert model_of(net() + conv(2), [[0, 0], [0] * 27, [1], [0] * 26]).trained
    assert model_of(net() + conv(2), [[1, 0], [0] * 54]).trained


@pytest.mark.parametrize("minor", [0, 1])
def test_a_long_header_with_an_old_version(minor, detector, tmp_path):
    model = opened(*detector)
    write_partial(model, detector[1], tmp_path / "expected", 2)
    overwrite(detector[1], 0, struct.pack("<5i", 0, minor, 0, 640, 0))
    assert (opened(*detector).checksum(), opened(*detector).weights.header.seen) == (model.checksum(), 640)
    overwrite(tmp_path / "expected", 4, struct.pack("<i", minor))
    write_partial(model, tmp_path / "expected", tmp_path / "got", 2)
    assert (tmp_path / "got").read_bytes()[20:] == (tmp_path / "expected").read_bytes()[20:]


def test_a_short_header_with_a_new_version_is_named(detector):
    data = detector[1].read_bytes()
    detector[1].write_bytes(data[:16] + data[20:])
    with pytest.raises(FormatError, match=r"header of another size than its version, 0\.2, implies"):
        opened(*detector)


def refuse(**_):
    raise OSError(errno.EROFS, "Read-only file system")


@pytest.mark.parametrize("copy", ["small", "large", "not linux", "no temporary folder", "full disk"])
def test_a_model_does_not_depend_on_its_file(copy, detector, monkeypatch):
    expected = opened(*detector).checksum()
    if copy != "small":
        monkeypatch.setattr(weights_module, "_LARGEST_IN_MEMORY", 0)
    if copy == "not linux":
        monkeypatch.setattr(weights_module, "sys", SimpleNamespace(platform="win32"))
    if copy == "no temporary folder":
        monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    if copy == "full disk":
        if sys.platform != "linux":
            pytest.skip("this needs /dev/full")
        monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: open("/dev/full", "w+b"))  # noqa: PTH123, SIM115
    model = opened(*detector)
    for change in (lambda path: overwrite(path, 20, bytes(999)), lambda path: path.write_bytes(b"cut")):
        change(detector[1])
        assert model.checksum() == expected


def test_a_network_first_runs_after_its_weights_are_replaced(detector, tmp_path):
    x = random_input(1, 3, 32, 48)
    expected, network = darkcl.load(*detector).forward(x), darkcl.load(*detector)
    write_model(tmp_path, DETECTOR, "detector", seed=1)
    np.testing.assert_array_equal(network.forward(x)[0], expected[0])


@pytest.mark.parametrize("largest", [0, 1 << 20])
def test_a_file_that_changes_while_it_is_read_is_refused(largest, detector, monkeypatch):
    monkeypatch.setattr(weights_module, "_LARGEST_IN_MEMORY", largest)
    file = WeightsFile(detector[1])
    detector[1].write_bytes(b"cut")
    with pytest.raises(FormatError, match="changed while it was being read"):
        file.detach()
