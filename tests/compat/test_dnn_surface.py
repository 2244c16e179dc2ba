"""`darkcl.cv2.dnn` has all of OpenCV 4's names and ways to call them, and leaves other models to OpenCV."""

import sys

import cv2
import numpy as np
import pytest
from dnn_support import assert_same
from support import DETECTOR, conv, net, random_input, random_picture, section, write_model

import darkcl
from darkcl import cv2 as our_cv2
from darkcl import dnn


@pytest.fixture
def relu_prototxt(tmp_path):
    (path := tmp_path / "relu.prototxt").write_text('input: "x" layer {name: "y" type: "ReLU" bottom: "x" top: "y"}')
    return path


def test_none_and_opencvs_keywords_work_for_every_optional_argument(detector):
    cfg, weights = map(str, detector)
    picture = random_picture(48, 32)

    def calls(dnn):
        dnn.readNet(None, cfg), dnn.readNet(cfg, None, None), dnn.readNetFromDarknet(cfgFile=cfg, darknetModel=None)
        dnn.Model(cfg, None), dnn.readNet(model=weights, config=cfg, framework=None)
        network = dnn.readNet(weights, cfg, None)
        blob = dnn.blobFromImage(picture, None, None, None, None, None, None)
        network.setInput(blob / 255, None, None, None)
        first = network.getLayer(layerName=network.getLayer(layerId=1).name).name
        ends = network.getUnconnectedOutLayersNames()
        seen = [blob, network.forward(None), network.forward(outputName=None), network.forward(None, ends[0])]
        seen += [network.forward(outputBlobs=None), network.forward(ends, None), network.forwardAndRetrieve(ends)]
        seen += [network.getParam(layerName=first, numParam=None), network.getLayerId(None)]
        seen += [dnn.NMSBoxes([[0, 0, 1, 1]], [0.5], 0.1, 0.1, None, None), dnn.NMSBoxes(None, None, 0.1, 0.1)]
        model = dnn.DetectionModel(network=network)
        model.setInputParams(scale=None, size=(48, 32), mean=None, swapRB=None, crop=None)
        model.setInputScale(scale=1 / 255)
        return [*seen, model.detect(frame=picture, confThreshold=None, nmsThreshold=None), model.predict(picture, None)]

    assert_same(calls(dnn), calls(cv2.dnn), rtol=1e-4, atol=1e-4)


def test_every_name_of_opencvs_dnn_is_there():
    names = [name for name in dir(cv2.dnn) if not name.startswith("_")]
    assert [name for name in names if not hasattr(our_cv2.dnn, name) or name not in dir(dnn)] == []
    constants = [name for name in names if isinstance(getattr(cv2.dnn, name), int)]
    assert {name: vars(dnn)[name] for name in constants} == {name: getattr(cv2.dnn, name) for name in constants}
    for name in (name for name in dir(cv2) if name.startswith("dnn_") and name[4:] in names):
        assert getattr(our_cv2, name) is getattr(dnn, name[4:])
    assert our_cv2.dnn_registerLayer is cv2.dnn_registerLayer
    assert not hasattr(dnn, "readNetFromNothing")
    exec("from darkcl.cv2 import *; from darkcl.cv2.dnn import readNet", imported := {})
    assert (imported["imread"], imported["dnn"], imported["readNet"]) == (cv2.imread, dnn, dnn.readNet)


def test_other_frameworks_models_run_on_opencv(relu_prototxt):
    contents, x = np.fromfile(relu_prototxt, np.uint8), random_input(1, 3, 2, 2) - 0.5
    for network in (
        dnn.readNet(relu_prototxt),
        dnn.readNet(str(relu_prototxt), None, None),
        dnn.readNet("caffe", contents[:0], contents),
        dnn.readNet(framework="caffe", bufferModel=contents[:0], bufferConfig=contents),
        dnn.readNetFromCaffe(str(relu_prototxt)),
    ):
        assert isinstance(network, our_cv2.dnn_Net) and type(network) is cv2.dnn.Net
        network.setInput(x)
        assert_same(network.forward(), x.clip(0))
    picture = np.zeros((2, 2, 3), np.uint8)
    picture[1, 0, 2] = 7
    for model in (
        our_cv2.dnn_ClassificationModel(network),
        dnn.ClassificationModel(model=str(relu_prototxt), config=None),
    ):
        assert isinstance(model, dnn.ClassificationModel) and not isinstance(model, dnn.DetectionModel)
        model.setInputSize(2, 2)
        assert model.classify(picture) == (10, 7)
    assert dnn.Net().empty()


def test_a_subclass_with_arguments_of_its_own_is_darkcls(detector):
    class Detector(dnn.DetectionModel):
        def __init__(self, title):
            super().__init__(*detector)

    assert len(Detector("a.onnx").detect(random_picture(), 0)[0]) == 960


def test_without_opencv_its_names_are_absent_and_the_error_says_why(monkeypatch, relu_prototxt):
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert not hasattr(dnn, "readNetFromCaffe") and not hasattr(our_cv2, "imread")
    for call in (lambda: dnn.readNetFromCaffe, lambda: dnn.readNet(relu_prototxt), lambda: dnn.Model(relu_prototxt)):
        with pytest.raises(darkcl.DarkclError, match="pip install 'opencv-python'"):
            call()
    assert {dnn.DNN_TARGET_CPU, dnn.DNN_TARGET_OPENCL} <= set(dnn.getAvailableTargets(dnn.DNN_BACKEND_OPENCV))
    assert dnn.getAvailableTargets(be=dnn.DNN_BACKEND_CUDA) == ()
    picture = random_picture()
    assert_same(dnn.imagesFromBlob(dnn.blobFromImageWithParams(picture)), (picture.astype(np.float32),))


def test_letter_box_gives_a_warning(tmp_path):
    files = write_model(tmp_path, DETECTOR.replace("[net]", "[net]\nletter_box=1"))
    with pytest.warns(darkcl.DarkclWarning, match="letter_box=1 has no effect.*DNN_PMODE_LETTERBOX"):
        dnn.readNet(*files)


def test_silu_is_swish_as_in_opencv(tmp_path):
    files = write_model(tmp_path, net(8, 8) + conv(4, activation="swish"))
    files[0].write_text(files[0].read_text().replace("swish", "silu"))
    network = dnn.readNet(*files)
    network.setInput(random_input(1, 3, 8, 8))
    before, after = network.forward(["conv_0", "swish_1"])
    np.testing.assert_allclose(after, before / (1 + np.exp(-before)), atol=1e-5)


def test_an_activation_across_channels_runs(tmp_path):
    files = write_model(tmp_path, net(8, 8) + conv(4, activation="normalize_channels"))
    network, x = dnn.readNet(*files), random_input(1, 3, 8, 8)
    network.setInput(x)
    assert_same(network.forward(), darkcl.load(*files).forward(x)[0], atol=1e-5)


def test_blobs_with_params_are_opencvs_to_the_bit():
    rng = np.random.default_rng(0)
    for index in range(90):
        given, size = (tuple(rng.integers(10, 70, 2).tolist()) for _ in range(2))
        pictures, rects = [random_picture(*given, seed=seed) for seed in range(2)], rng.integers(0, 60, (5, 4)).tolist()
        options = (0.5, 0.25, 2) if index % 5 else 2, size, (1, 2, 3), bool(index % 2), cv2.CV_32F
        options += int(rng.choice([cv2.dnn.DNN_LAYOUT_NCHW, cv2.dnn.DNN_LAYOUT_NHWC])), index % 3, (114, 20, 30)
        seen = []
        for each in (dnn, cv2.dnn):
            param = each.Image2BlobParams(*options)
            seen.append([each.blobFromImagesWithParams(pictures, param), param.blobRectsToImageRects(rects, given)])
            seen[-1] += [each.blobFromImageWithParams(pictures[0], param=param)]
            seen[-1] += [
                param.blobRectToImageRect(rects[0], given),
                each.imagesFromBlob(seen[-1][0][:, : 1 + index % 3].copy()),
            ]
        assert_same(*seen)


def test_soft_nms_is_opencvs():
    rng = np.random.default_rng(0)
    for _ in range(100):
        count = rng.integers(0, 30)
        boxes, scores = rng.integers(0, 20, (count, 4)).tolist(), rng.random(count).round(1).tolist()
        options = 0.1, 0.25, int(rng.choice([0, 5])), 0.5, int(rng.choice([1, 2]))
        assert_same(*(each.softNMSBoxes(boxes, scores, *options) for each in (dnn, cv2.dnn)), rtol=1e-5)


@pytest.mark.parametrize("eta", [1, 0.9])
def test_suppressing_thousands_of_boxes_is_opencvs(eta):
    rng = np.random.default_rng(0)
    boxes, scores = rng.integers(0, [200, 200, 30, 30], (6000, 4)), rng.random(6000, np.float32)
    assert_same(*(each.NMSBoxes(boxes, scores, 0, 0.5 if eta == 1 else 0.7, eta) for each in (dnn, cv2.dnn)))


CLASSIFIER = net(8, 8) + conv(4, batch_normalize=1) + conv(4) + section("shortcut", from_=-2, activation="linear")
CLASSIFIER += section("route", layers="-1,0") + section("connected", output=5, activation="linear")


@pytest.mark.parametrize("text", [DETECTOR, CLASSIFIER], ids=["detector", "classifier"])
def test_layers_types_shapes_and_weights_are_opencvs(text, tmp_path):
    files, shape = list(map(str, write_model(tmp_path, text))), (1, 3, 32, 48) if text is DETECTOR else (1, 3, 8, 8)
    ours, theirs = dnn.readNet(*files), cv2.dnn.readNet(*files)
    assert ours.getLayerTypes() == theirs.getLayerTypes()
    assert ours.getLayersCount("Convolution") == theirs.getLayersCount(layerType="Convolution")
    assert_same(ours.getLayersShapes(shape), theirs.getLayersShapes(shape))
    assert ours.getMemoryConsumption(shape)[1] == theirs.getMemoryConsumption(netInputShape=shape)[1]
    for name in ours.getLayerNames():
        if ours.getLayer(name).type != "Region":  # OpenCV keeps its anchors as a blob.
            assert_same(ours.getLayer(name).blobs, theirs.getLayer(name).blobs)
    outputs = np.prod(ours.getLayersShapes([shape])[2][1])
    assert ours.getFLOPS(1, shape) == theirs.getFLOPS(1, shape) - outputs  # OpenCV counts the bias too.
    assert ours.getFLOPS(netInputShape=shape) > ours.getFLOPS(layerId=1, netInputShape=shape)
    ours.dumpToFile(tmp_path / "net.dot")
    assert '"conv_0" -> "bn_0"' in (tmp_path / "net.dot").read_text()
