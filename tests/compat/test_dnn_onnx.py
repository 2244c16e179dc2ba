"""ONNX files through `darkcl.dnn` give what the installed OpenCV gives."""

import sys

import cv2
import numpy as np
import onnx
import pytest
from dnn_support import assert_same
from onnx_support import model_of, node, noise
from support import REFERENCE, random_picture

import darkcl
from darkcl import dnn

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}
X = noise(1, 3, 4, 6)


def saved(folder, nodes, inputs, outputs="y", **options):
    """OpenCV needs each output's shape."""
    model = onnx.shape_inference.infer_shapes(model_of(nodes, inputs, outputs, opset=13, **options))
    onnx.save(model, folder / "net.onnx")
    return str(folder / "net.onnx")


def convolution(**attributes):
    return node("Conv", "x w b", "c", **attributes), {"w": noise(4, 3, 1, 1), "b": noise(4)}


@pytest.fixture
def branches(tmp_path):
    """Its outputs are in neither running nor alphabetical order, and one of them is also read by a node."""
    conv, weights = convolution(name="conv")
    nodes = [conv, node("Relu", "c", "z"), node("Add", "z c", "a", name="add"), node("Sigmoid", "c", "m", name="s")]
    return saved(tmp_path, nodes, {"x": X}, "z a m", **weights)


def test_layers_and_every_way_to_call_forward_are_opencvs(branches):
    def calls(dnn):
        net = dnn.readNetFromONNX(branches)
        names, ends = net.getLayerNames(), net.getUnconnectedOutLayersNames()
        seen = [names, ends, net.getUnconnectedOutLayers(), [net.getLayer(name).type for name in names]]
        seen += [net.getLayersShapes(X.shape), net.getLayer("onnx_node!conv").blobs]
        net.setInput(X, "x", 0.5, (1, 2, 3))
        values = [net.forward()]
        net.setInput(X)  # OpenCV would apply that mean and scale again at each forward.
        values += [net.forward("a"), net.forward(ends), net.forward(["z"]), net.forward("onnx_node!s")]
        net.setInput(noise(2, 3, 5, 5))  # Not the size that the file states.
        return seen, [*values, net.forward(["z", "a"]), net.forwardAndRetrieve(["m"])]

    (ours, our_values), (theirs, their_values) = calls(dnn), calls(cv2.dnn)
    assert_same(ours, theirs)
    assert_same(our_values, their_values, **TOLERANCE)


def test_paths_and_buffers_run_without_opencv(branches, monkeypatch, tmp_path):
    theirs, contents = cv2.dnn.readNet(branches), np.fromfile(branches, np.uint8)
    theirs.setInput(X)
    contents.tofile(tmp_path / "net.bin")
    monkeypatch.setitem(sys.modules, "cv2", None)
    for net in (
        dnn.readNet(branches, None, None),
        dnn.readNet(tmp_path / "net.bin", framework="ONNX"),
        dnn.readNet("onnx", contents),
        dnn.readNet(framework="onnx", bufferModel=contents.tobytes()),
        dnn.readNetFromONNX(onnxFile=tmp_path / "net.onnx"),
        dnn.readNetFromONNX(bytearray(contents)),
        dnn.readNetFromONNX(buffer=contents),
    ):
        net.setInput(X)
        assert_same(net.forward(), theirs.forward(), **TOLERANCE)


def test_named_inputs_and_outputs_of_any_type_and_rank_are_float32_matrices(tmp_path):
    nodes = [node("ArgMax", "p", "best", axis=1, keepdims=0), node("Greater", "p q", "over")]
    nodes += [node("ReduceSum", "q", "total", keepdims=0), node("Relu", "v", "vector")]
    inputs = {"p": noise(2, 3), "q": noise(2, 3, seed=1), "v": noise(5)}
    path, seen = saved(tmp_path, nodes, inputs, "best over total vector"), []
    for net in (dnn.readNet(path), cv2.dnn.readNet(path)):
        net.setInput(inputs["q"].astype(np.float64), "q")
        net.setInput(inputs["v"][:, None], "v")
        net.setInput(inputs["p"])
        seen.append(net.forward(net.getUnconnectedOutLayersNames()))
    assert_same(*seen, **TOLERANCE)


def test_an_integer_input_takes_only_whole_numbers(tmp_path):
    net = dnn.readNet(saved(tmp_path, [node("Cast", "x", "y", to=1)], {"x": np.zeros((1, 2), np.uint8)}))
    net.setInput(np.float32([[3, 255]]))
    assert_same(net.forward(), np.float32([[3, 255]]))
    net.setInput(np.float32([[3, 0.5]]))
    with pytest.raises(darkcl.DarkclError, match=r"as uint8, which cannot hold 0\.5"):
        net.forward()


def test_the_model_classes_are_opencvs(tmp_path):
    conv, weights = convolution()
    path, picture = saved(tmp_path, [conv], {"x": X}, "c", **weights), random_picture(30, 20)

    def calls(dnn):
        classifier = dnn.ClassificationModel(dnn.readNet(path))
        classifier.setInputParams(1 / 255, (5, 7), (9, 8, 7), True)
        points = dnn.KeypointsModel(path)
        seen = [dnn.Model(path).predict(picture), classifier.classify(picture)]
        seen += [dnn.SegmentationModel(path).segment(picture)]
        return [*seen, points.estimate(picture, -1e6), points.estimate(picture, 1e6)]

    assert type(dnn.SegmentationModel(path)) is dnn.SegmentationModel
    assert_same(calls(dnn), calls(cv2.dnn), **TOLERANCE)


def test_opencvs_text_models_take_our_net(tmp_path):
    path = saved(tmp_path, [node("ReduceMax", "x", "y", axes=[0, 1], keepdims=0)], {"x": noise(1, 3, 32, 32)})
    picture = np.zeros((32, 32, 3), np.uint8)
    picture[8:20, 4:28] = 1

    def found(model):
        model.setInputSize(32, 32), model.setBinaryThreshold(0.3), model.setUnclipRatio(2)
        return model.detect(picture)

    expected = found(cv2.dnn.TextDetectionModel_DB(path))
    assert len(expected[0]) == 1
    for net in (dnn.readNet(path), dnn.readNet("onnx", np.fromfile(path, np.uint8)), path):
        model = darkcl.cv2.dnn_TextDetectionModel_DB(net)
        assert type(model) is cv2.dnn.TextDetectionModel_DB and isinstance(model, dnn.TextDetectionModel_DB)
        assert_same(found(model), expected)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda net: net.forward(), "the input 'x' has no value"),
        (lambda net: net.forward("c"), "no layer 'c'.*its outputs are y"),
        (lambda net: net.setInput(X, "images"), "no input 'images', only 'x'"),
        (lambda net: net.setInput(X[0]), r"in a shape like .*, not \(3, 4, 6\)"),
        (lambda net: net.setInput(None), "an array of numbers"),
        (lambda net: dnn.Model(net).predict(random_picture()), "call setInputSize"),
        (lambda net: dnn.DetectionModel(net).detect(random_picture()), "use darkcl.load"),
        (lambda net: dnn.readNet("gone.onnx"), "cannot read the ONNX file gone.onnx"),
        (lambda net: dnn.readNetFromONNX(b""), "is empty"),
    ],
)
def test_mistakes_are_named(tmp_path, mistake, message):
    with pytest.raises(darkcl.DarkclError, match=message):
        mistake(dnn.readNet(saved(tmp_path, [node("Relu", "x", "y")], {"x": X}, dynamic=True)))


@pytest.mark.skipif(not (REFERENCE / "onnx").is_dir(), reason="needs the reference models")
def test_a_real_model_is_opencvs():
    picture, seen = cv2.imread(str(REFERENCE / "images" / "person.jpg")), []
    for each in (dnn, cv2.dnn):
        model = each.Model(str(REFERENCE / "onnx" / "ultraface-rfb-320.onnx"))
        model.setInputParams(1 / 128, (320, 240), (127, 127, 127), True)
        seen.append(model.predict(picture))
    assert_same(*seen, **TOLERANCE)
