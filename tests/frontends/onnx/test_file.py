"""A bad ONNX file gets an error that names the cause."""

import contextlib
import pickle
import random
import subprocess
import sys

import onnx
import pytest
from onnx_support import assert_matches, by_numpy, model_of, node, noise
from support import WINDOWS

from darkcl import DarkclError, FormatError, UsageError
from darkcl.frontends.onnx.file import OnnxFile

X = {"x": noise(1, 3, 8, 8)}
NODES = [
    *(node("Conv", "x w", "a", pads=[1] * 4, strides=[2, 2]), node("MaxPool", "a", "b", kernel_shape=[2, 2])),
    *(node("Reshape", "b shape", "c"), node("Softmax", "c", "y", axis=1)),
]
MODEL = model_of(NODES, X, w=noise(2, 3, 3, 3), shape=[1, 2, -1])


def opened(model):
    return OnnxFile(model.SerializeToString())


def test_all_that_is_unsupported_is_named_at_once():
    nodes = [node("Det", "x", "a"), node("my.domain.Thing", "a", "b"), node("Resize", "b", "c", mode="area")]
    nodes += [node("Relu", "c", "d", slope=2), node("Cast", "d", "y", to=onnx.TensorProto.STRING)]
    with pytest.raises(FormatError) as caught:
        opened(model_of(nodes, X))
    for part in ("Det", "my.domain.Thing", "Resize with mode='area'", "Relu with the attribute 'slope'", "type string"):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (MODEL.SerializeToString()[:300], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS pointer"),
        (b"PK\x03\x04" + bytes(40), r"PyTorch \.pt file"),
        (b"\n<!DOCTYPE html>", "web page"),
        (model_of([node("Relu", "absent", "y")], X).SerializeToString(), "never defines"),
        (model_of([node("Relu", "y", "a"), node("Relu", "a", "y")], X).SerializeToString(), "cycle"),
    ],
    ids=["empty", "cut", "lfs", "pt", "html", "undefined", "cycle"],
)
def test_other_files_are_named_for_what_they_are(data, message, tmp_path):
    (tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(FormatError, match=f"model.onnx.*{message}"):
        OnnxFile(tmp_path / "model.onnx")


def test_external_data_is_read_only_from_the_models_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    path, model = folder / "model.onnx", onnx.load_from_string(MODEL.SerializeToString())
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=100)
    file = pickle.loads(pickle.dumps(OnnxFile(path)))
    assert file.checksum() == opened(MODEL).checksum()
    with pytest.raises(FormatError, match="opened by its path"):
        OnnxFile(path.read_bytes())
    (tmp_path / "weights.bin").write_bytes(data := (folder / "weights.bin").read_bytes())
    (folder / "weights.bin").write_bytes(data[:-4])
    outside = ["../weights.bin", str(tmp_path / "weights.bin")]
    if not WINDOWS:  # A symbolic link needs a privilege there.
        (folder / "link.bin").symlink_to(tmp_path / "weights.bin")
        outside.append("link.bin")
    messages = dict.fromkeys(outside, "outside the model's folder")
    for location, message in (messages | {"weights.bin": "cut short", "absent.bin": "absent.bin"}).items():
        model.graph.initializer[0].external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(FormatError, match=message):
            OnnxFile(path)


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Expand", "x huge", "y")],
        [node("Tile", "x huge", "y")],
        [node("Resize", "x _ _ huge", "y")],
        [node("ConstantOfShape", "huge", "y")],
        [node("Concat", "huge huge", "pads", axis=0), node("Pad", "x pads", "y")],
        [node("ReduceProd", "huge", "end", keepdims=0), node("Range", "one end one", "y")],
    ],
    ids=lambda nodes: nodes[-1].op_type,
)
def test_a_huge_shape_is_refused_before_it_is_allocated(nodes):
    x = {"x": noise(1, 1, 1, 1)}
    with pytest.raises(UsageError, match="over the limit"):
        opened(model_of(nodes, x, huge=[1, 1, 1 << 20, 1 << 20], one=1)).lower({"x": x["x"].shape})


def test_nodes_may_be_in_any_order():
    shuffled = model_of(NODES[::-1], X, w=noise(2, 3, 3, 3), shape=[1, 2, -1])
    assert_matches(by_numpy(shuffled, X), by_numpy(MODEL, X))


def test_a_mangled_file_gives_only_our_own_errors():
    rng, whole = random.Random(0), MODEL.SerializeToString()
    for _ in range(1500):
        data = bytearray(whole)
        for _ in range(rng.choice([1, 1, 3])):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 7, 127, 255, rng.randrange(256)])
        with contextlib.suppress(DarkclError):
            file = OnnxFile(bytes(data))
            file.lower({each.name: X["x"].shape for each in file.inputs})


def test_opening_a_file_does_not_import_the_onnx_package(tmp_path):
    """That takes longer than all the rest of a warm start. The package must still work afterwards."""
    onnx.save(MODEL, tmp_path / "m.onnx")
    script = (
        "import sys; from darkcl.frontends.onnx.file import OnnxFile as F; F('m.onnx'); print('onnx' in sys.modules)"
    )
    script += "; import onnx; print(len(onnx.load('m.onnx').graph.node))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).split() == [b"False", b"4"]
