"""The same code gives the same answers on OpenCV 4's `cv2.dnn` and on `darkcl.dnn`."""

import subprocess
import sys

import cv2
import numpy as np
import onnxruntime
import pytest
from dnn_support import assert_same
from support import (
    DETECTOR,
    REFERENCE,
    conv,
    model_files,
    needs_reference,
    net,
    random_input,
    random_picture,
    section,
    write_model,
)

import darkcl
from darkcl import dnn
from darkcl.cli.main import main
from darkcl.network import predictor_of

MODELS = sorted(path.name for path in REFERENCE.glob("models/*/"))

# Both run in FP32 with one batch-norm epsilon, so only the order of their sums differs.
TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}

BRANCHES = (
    net(16, 16)
    + conv(8, batch_normalize=1)
    + conv(8, activation="logistic")
    + section("sam", from_=-2)
    + section("shortcut", from_=-3, activation="leaky")
    + section("dropout")
    + section("reorg", stride=2)
    + section("connected", output=8, activation="leaky")
    + section("softmax")
    + section("cost")
)
CROP = net(16, 16) + conv(8) + section("crop", crop_width=16, crop_height=16)
SLICES = net(16, 16) + conv(8) + conv(8) + conv(8) + section("route", layers="0,1", groups=2, group_id=1) + conv(8)


def tutorial(dnn, cfg, weights, picture, size):
    """What the usual scripts do."""
    net = dnn.readNetFromDarknet(str(cfg), str(weights))
    net.setPreferableBackend(dnn.DNN_BACKEND_OPENCV)
    net.setPreferableTarget(dnn.DNN_TARGET_CPU)
    names = net.getLayerNames()
    ends = [names[index - 1] for index in net.getUnconnectedOutLayers()]
    net.setInput(dnn.blobFromImage(picture, 1 / 255, size, swapRB=True, crop=False))
    outputs = net.forward(ends)
    seen = [names, [net.getLayer(name).type for name in names], net.getUnconnectedOutLayersNames(), outputs]
    ticks, timings = net.getPerfProfile()
    seen += [ticks > 0, timings.shape]
    if net.getLayer(net.getLayerId(ends[-1])).type != "Region":
        model = dnn.ClassificationModel(str(weights), str(cfg))
        model.setInputSize(*size).setInputScale(1 / 255).setInputSwapRB(True).setInputCrop(True)
        return [*seen, model.classify(picture), model.setEnableSoftmaxPostProcessing(True).classify(picture)]
    rows = np.vstack(outputs)
    boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]]) * (picture.shape[1::-1] * 2)
    seen.append(dnn.NMSBoxes(boxes.tolist(), rows[:, 5:].max(axis=1).tolist(), 0.3, 0.4))
    model = dnn.DetectionModel(net)
    model.setInputParams(size=size, scale=1 / 255, swapRB=True)
    seen += [model.detect(picture, 0.3, 0.4), model.detect(picture), model.detect(picture, 1.5, 0.4)]
    return [*seen, model.setNmsAcrossClasses(True).detect(picture, confThreshold=0.3, nmsThreshold=0.4)]


@needs_reference
@pytest.mark.parametrize("name", MODELS)
def test_reference_models(name):
    cfg, weights, _ = model_files(name)
    smear = min(REFERENCE.glob("datasets/bccd/**/*.jpg"))
    picture = cv2.imread(str(smear if name.startswith("bccd") else REFERENCE / "images/person.jpg"))
    size = darkcl.load(cfg, weights).size
    assert_same(*(tutorial(each, cfg, weights, picture, size) for each in (dnn, cv2.dnn)), **TOLERANCE)


@needs_reference
@pytest.mark.parametrize("name", MODELS)
def test_onnx_runtime_gives_darkcls_rows(name, tmp_path):
    from darkcl.frontends.darknet.taps import Output, Rows, Tapped
    from darkcl.inference.forward import forward

    cfg, weights, _ = model_files(name)
    main(["export", str(cfg), str(weights), str(tmp_path / "net.onnx")])
    ours = darkcl.load(cfg, weights)
    x = dnn.blobFromImage(cv2.imread(str(REFERENCE / "images/dog.jpg")), 1 / 255, ours.size, swapRB=True)
    (got,) = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, {"images": x})
    runner = predictor_of(ours).runner
    layers = runner.model.native.layers
    taps = tuple(Rows(index) for index, layer in enumerate(layers) if layer.head) or (Output(len(layers) - 1),)
    expected = np.concatenate([each.ravel() for each in forward(runner, x, Tapped(runner.model, taps))])
    np.testing.assert_allclose(got.ravel(), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("size", [(48, 32), (20, 64)])
def test_a_detector_at_any_size(detector, size):
    assert_same(*(tutorial(each, *detector, random_picture(), size) for each in (dnn, cv2.dnn)), **TOLERANCE)


@pytest.mark.parametrize("text", [DETECTOR, BRANCHES, CROP], ids=["detector", "branches", "crop"])
def test_every_layer_can_be_read_by_name(text, tmp_path):
    files = list(map(str, write_model(tmp_path, text)))
    ours, theirs = dnn.readNet(*files), cv2.dnn.readNet(*files)
    assert_same(ours.getLayerNames(), theirs.getLayerNames())
    assert_same(ours.getUnconnectedOutLayers(), theirs.getUnconnectedOutLayers())
    theirs.enableFusion(False)
    x = random_input(2, 3, *darkcl.load(*files).size[::-1])
    given = x, "data", 0.5, (0.1, 0.2, 0.3)
    ours.setInput(*given)
    for name, got in zip(ours.getLayerNames(), ours.forward(ours.getLayerNames()), strict=True):
        theirs.setInput(*given)  # OpenCV would scale its input again at each call.
        assert_same(got, theirs.forward(name), **TOLERANCE)


def test_a_route_of_several_slices_has_opencvs_names_and_darknets_values(tmp_path):
    files = list(map(str, write_model(tmp_path, SLICES)))
    net = dnn.readNet(*files)
    assert net.getLayerNames() == cv2.dnn.readNet(*files).getLayerNames()
    net.setInput(random_input(1, 3, 16, 16))
    first, second, sliced, joined = net.forward(["leaky_1", "leaky_2", "slice_4", "concat_5"])
    assert_same([sliced, joined], [second[:, 4:], np.hstack([first[:, 4:], second[:, 4:]])])


def test_a_connected_layer_can_be_read_before_its_batch_norm(tmp_path):
    """OpenCV reads such a layer's weights in the wrong order, so it cannot judge."""
    files = write_model(tmp_path, net(4, 4) + section("connected", output=8, batch_normalize=1, activation="linear"))
    ours, x = dnn.readNet(*files), random_input(2, 3, 4, 4)
    ours.setInput(x)
    weights = np.fromfile(files[1], "<f4", offset=20)[8 : 8 + 8 * 48].reshape(8, 48)
    expected = x.reshape(2, 48) @ weights.T, darkcl.load(*files).forward(x)[0]
    assert_same(ours.forward(["fullyConnected_0", "bn_0"]), expected, **TOLERANCE)


def test_a_softmax_keeps_its_inputs_shape(tmp_path):
    ours = dnn.readNet(*write_model(tmp_path, net(16, 16) + conv(8) + section("softmax") + section("cost")))
    ours.setInput(random_input(2, 3, 4, 6))
    assert [each.shape for each in ours.forward(["softmax_1", "identity_2"])] == [(2, 8, 4, 6)] * 2


def test_files_and_buffers_give_one_model(detector):
    cfg, weights = detector
    text, numbers = cfg.read_bytes(), weights.read_bytes()
    outputs = []
    for each in (
        dnn.readNetFromDarknet(cfg, weights),
        dnn.readNetFromDarknet(np.frombuffer(text, np.uint8), bytearray(numbers)),
        dnn.readNetFromDarknet(bufferCfg=text.replace(b"\n", b"\r\n"), bufferModel=numbers),
        dnn.readNet(weights, cfg),
        dnn.readNet(cfg, weights, "darknet"),
        dnn.readNet("darknet", numbers, text),
        dnn.readNet(framework="Darknet", bufferModel=numbers, bufferConfig=text),
    ):
        each.setInput(random_input(1, 3, 32, 48))
        outputs.append(each.forward())
    assert_same(outputs[1:], outputs[:1] * 6)
    assert outputs[0].shape == (768, 8)


def test_blobs_are_opencvs_to_the_bit():
    rng = np.random.default_rng(0)
    cases = [((64, 48), (32, 24)), ((65, 48), (24, 24)), ((640, 480), (416, 416)), ((9, 9), None)]
    cases += [(rng.integers(1, 90, 2), tuple(rng.integers(1, 90, 2).tolist())) for _ in range(200)]
    for index, (given, size) in enumerate(cases):
        pictures = [random_picture(*given, seed=seed)[..., : 1 if index % 5 == 4 else 3].copy() for seed in range(2)]
        for crop in (False, True):
            arguments = 1 / 255, size, (104, 117, 123) if index % 3 else 0, bool(index % 2), crop
            assert_same(dnn.blobFromImages(pictures, *arguments), cv2.dnn.blobFromImages(pictures, *arguments))
            floats = pictures[0].astype(np.float32)
            assert_same(dnn.blobFromImage(floats, *arguments), cv2.dnn.blobFromImage(floats, *arguments), atol=1e-5)
    assert_same(*(each.blobFromImage(random_picture(), size=(9, 7), ddepth=cv2.CV_8U) for each in (dnn, cv2.dnn)))


def test_a_umat_is_taken_for_its_array(detector):
    picture, network = random_picture(), dnn.readNet(*detector)
    blob = dnn.blobFromImage(cv2.UMat(picture), 1 / 255, (32, 32))
    assert_same(blob, cv2.dnn.blobFromImage(picture, 1 / 255, (32, 32)))
    model = dnn.DetectionModel(network).setInputScale(1 / 255)
    assert_same(model.detect(cv2.UMat(picture), 0.2), found := model.detect(picture, 0.2))
    assert len(found[0])


def test_suppression_is_opencvs():
    rng = np.random.default_rng(0)
    for _ in range(300):
        count = rng.integers(0, 40)
        boxes = (rng.integers(0, 20, (count, 4)) * rng.choice([1, 0.37])).tolist()
        scores, classes = rng.random(count).round(1).tolist(), rng.integers(0, 3, count).tolist()
        limits = 0.3, rng.choice([0, 0.25, 0.5, 0.9]), rng.choice([1, 0.9]), int(rng.choice([0, 10]))
        assert_same(dnn.NMSBoxes(boxes, scores, *limits), cv2.dnn.NMSBoxes(boxes, scores, *limits))
        whole = (np.array(boxes, int) + 1).tolist()  # In OpenCV, empty boxes suppress each other across classes.
        assert_same(*(each.NMSBoxesBatched(whole, scores, classes, *limits) for each in (dnn, cv2.dnn)))


@pytest.mark.parametrize("target", [name for name in dnn.__all__ if name.startswith("DNN_TARGET")])
def test_the_fp16_targets_choose_fp16(detector, target):
    net = dnn.readNet(*detector)
    dnn.DetectionModel(net).setPreferableTarget(getattr(dnn, target))
    assert net._precision == ("fp16" if target.endswith("FP16") else "fp32")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda net: net.forward(), "call setInput before forward"),
        (lambda net: net.forward("yolo_82"), "no layer 'yolo_82'.*its outputs are yolo_9, yolo_15"),
        (lambda net: net.setInput(random_picture()), r"shape \(batch, 3, height, width\)"),
        (lambda net: (net.setInput(random_input(1, 3, 30, 30)), net.forward()), "nearest sizes that work"),
        (lambda net: dnn.DetectionModel(net).detect(None), "cv2.imread gives that"),
        (lambda net: dnn.ClassificationModel(net).classify(random_picture()), "is a detector"),
        (lambda net: dnn.blobFromImage(random_picture(), size=(10**6, 1)), "size must be"),
        (lambda net: dnn.NMSBoxes([[0, 0, 1, 1]], [0.5, 0.5], 0.1, 0.1), "2 scores"),
        (lambda net: dnn.readNet("gone.weights", "gone.cfg"), "cannot read the cfg file gone.cfg"),
        (lambda net: dnn.readNetFromDarknet(DETECTOR.encode(), b""), "the weights buffer has 0 bytes"),
    ],
)
def test_mistakes_are_named(detector, mistake, message):
    with pytest.raises(darkcl.DarkclError, match=message):
        mistake(dnn.readNet(*detector))


def test_darkcls_cv2_is_opencv_with_another_dnn():
    from darkcl import cv2 as ours

    assert (ours.dnn, ours.dnn_DetectionModel) == (dnn, dnn.DetectionModel)
    assert (ours.imread, ours.__version__) == (cv2.imread, cv2.__version__)
    assert cv2.dnn is not dnn


def test_nothing_needs_opencv_or_loads_before_its_use(detector):
    script = """if True:
        import sys
        sys.modules["cv2"] = None
        import darkcl, numpy
        print(sorted({"av", "onnx", "pooch", "rich", "darkcl.compat"} & set(sys.modules)))
        boxes = darkcl.dnn.DetectionModel(*sys.argv[1:]).detect(numpy.zeros((40, 60, 3), "u1"), 0, 0)[2]
        print(boxes.shape, darkcl.darknet.make_image(4, 4, 3).w)
    """
    done = subprocess.run([sys.executable, "-c", script, *detector], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[]", "(960, 4) 4"], done.stderr
