"""Each layout is recognised and decoded. The models are tiny graphs that give known outputs."""

import json
import pickle
import random
import warnings
from contextlib import suppress

import numpy as np
import pytest
from onnx_models import (
    BOXES,
    EXPECTED,
    PICTURE,
    answering,
    node,
    padded,
    prototypes,
    save,
    segmenter,
    ultralytics,
    value,
)
from PIL import Image
from support import assert_same_boxes, random_picture, rows_of

import darkcl
from darkcl.errors import DarkclWarning, FormatError, UsageError
from darkcl.frontends.onnx.model import OnnxModel
from darkcl.inference.upload import Uploader
from darkcl.network import predictor_of
from darkcl.vision.rotated import suppress_rotated


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def assert_ant_and_bee(found, boxes=EXPECTED):
    assert found.class_id.tolist() == [0, 1]
    np.testing.assert_allclose(found.confidence, [0.9, 0.6], atol=1e-4)
    np.testing.assert_allclose(found.xyxy, boxes, atol=1e-3)


def corners(boxes):
    return np.hstack([boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2])


FINAL = np.hstack([corners(BOXES[::2]), [[0.9, 0], [0.6, 1]]])
STRETCHED = [[16, 28, 48, 36], [104, 24, 136, 40]]  # A DETR's boxes are not clipped.


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((1, 3, 64, 64), "float32"),
        ((2, 3, 64, 64), "float16"),
        (("n", 3, "h", "w"), "float32"),
        ((1, 64, 64, 3), "uint8"),
    ],
)
def test_yolov8_takes_lists_whatever_its_input(path, shape, dtype):
    answering(path, {"output0": padded(BOXES).T}, shape, dtype=dtype, **ultralytics("detect", imgsz=[64, 64]))
    net = pickle.loads(pickle.dumps(darkcl.load(path.parent)))
    assert (net.task, net.names, net.size) == ("detect", ["ant", "bee"], (64, 64))
    results = [net.detect(PICTURE), *net.detect([PICTURE] * 3)]
    assert len(results) == 4
    for found in results:
        assert_ant_and_bee(found)
        assert (found.masks, found.keypoints, found.corners, found[0].mask) == (None,) * 4


def test_only_an_open_size_can_be_changed(path):
    answering(path, {"output0": padded(BOXES).T}, (1, 3, "h", "w"), **ultralytics("detect"))
    assert darkcl.load(path).size == (640, 640)
    assert_ant_and_bee(darkcl.load(path, size=(64, 64)).detect(PICTURE))
    with pytest.raises(UsageError, match="exported for the size 64x64, so it cannot take 96x96"):
        darkcl.load(segmenter(path), size=(96, 96))


def test_a_batch_size_that_only_seems_open_is_1(path):
    then = (
        [node("Reshape", ["rows", "shape"], ["output0"])],
        {"shape": np.array([1, 6, -1])},
        [value("output0", [1, 6, 84])],
    )
    answering(path, {"rows": padded(BOXES).T}, ("n", 3, 64, 64), then=then)
    assert OnnxModel(path).nearest_batch(4) == 1
    assert OnnxModel(segmenter(path, ("n", 3, 64, 64))).nearest_batch(4) == 4


def joined(path, classes, extras=0, last=(), more=None):
    """A YOLOv8 without metadata, at 96x96. The nodes in `last` make "extras" out of "raw"."""
    answers = {"boxes": np.zeros((4, 189)), "logits": np.zeros((classes, 189)), "raw": np.zeros((extras or 1, 189))}
    parts = ["boxes", "scores", *["extras"] * bool(extras)]
    nodes = [node("Sigmoid", ["logits"], ["scores"]), *last, node("Concat", parts, ["output0"], axis=1)]
    outputs = [value("output0", [1, 4 + classes + extras, 189])]
    outputs += [value(name, [1, *each.shape]) for name, each in (more or {}).items()]
    then = nodes, {"shape": np.array([1, -1, 189])}, outputs
    model = OnnxModel(answering(path, answers | (more or {}), (1, 3, 96, 96), then=then))
    return model.task, model.classes


def test_without_metadata_the_operators_tell_yolov8s_task(path):
    reshaped = [node("Reshape", ["raw", "shape"], ["extras"])]
    assert joined(path, 1) == ("detect", 1)
    assert joined(path, 1, 51, reshaped) == ("pose", 1)
    assert joined(path, 52) == ("detect", 52)  # This and the next have as many channels as COCO's poses.
    assert joined(path, 20, 32, reshaped, {"output1": np.zeros((32, 24, 24))}) == ("segment", 20)
    assert joined(path, 15, 1, [node("Cos", ["raw"], ["extras"])]) == ("obb", 15)
    assert joined(path, 1, 63, reshaped) == (None, 0)  # Nothing tells how many keypoints there are.


def test_a_transposed_yolov8_may_have_fewer_boxes_than_channels(path):
    assert_ant_and_bee(darkcl.load(answering(path, {"output0": BOXES}, **ultralytics("detect"))).detect(PICTURE))


def test_a_division_of_boxes_does_not_tell_the_number_of_classes(path):
    then = [node("Div", ["doubled", "two"], ["output0"])], {"two": np.float32(2)}, [value("output0", [1, 1, 6])]
    answering(path, {"doubled": [[0, 40, 20, 60, 1.8, 32]]}, then=then)
    assert darkcl.load(path, layout="yolo26").detect(PICTURE).class_id.tolist() == [16]


def test_landmarks_are_not_reported_as_confidences(path):
    face = [16, 32, 16, 8, 0.9, *range(10, 20), 1]  # YOLOv5-face's outputs look like those of 11 classes.
    net = darkcl.load(answering(path, {"output": padded([face], 3 * 84)}))
    with pytest.raises(UsageError, match=r"gives a confidence of 17\.1"):
        net.detect(PICTURE)


def test_yolov5_multiplies_by_objectness(path):
    rows = np.insert(BOXES * [1, 1, 1, 1, 2, 2], 4, 0.5, axis=1)
    net = darkcl.load(answering(path, {"output": padded(rows, 3 * 84)}, stride=32, names=["ant", "bee"]))
    assert_ant_and_bee(net.detect(PICTURE))


def test_yolox_counts_from_cells_and_from_the_top_left(path):
    rows = np.zeros((84, 7))
    rows[8 * 2 + 1] = 1, 0, np.log(2), 0, 1, 0.9, 0
    rows[64 + 4 + 3] = 0.75, 0, 0, 0, 0.6, 0, 1
    constants = {
        "values": np.float32(rows)[None],
        "nothing": np.zeros((7, 3, 1, 1), np.float32),
        "shape": np.array([1, 1, 7]),
    }
    nodes = [
        node("Conv", ["images", "nothing"], ["map"], strides=[64, 64]),
        node("Reshape", ["map", "shape"], ["zeros"]),
        node("Add", ["zeros", "values"], ["output"]),
    ]
    save(path, nodes, [value("images", [1, 3, 64, 64])], [value("output", [1, 84, 7])], constants)
    assert_ant_and_bee(darkcl.load(path).detect(PICTURE))


def test_end_to_end_boxes_are_not_suppressed(path):
    rows = padded([*FINAL, [*FINAL[0, :4], 0.3, 0], [0, 0, 9, 9, 0.9, 2]], 300)  # The last has no class.
    net = darkcl.load(answering(path, {"output0": rows}, **ultralytics("detect", end2end=True)))
    assert net.detect(PICTURE).names == ["ant", "bee", "ant"]
    assert_ant_and_bee(net.detect(PICTURE, agnostic=True))


def test_built_in_nms_with_masks(path):
    rows = np.hstack([corners(BOXES), [[0.9, 0, 1, 0], [0.8, 0, 0, 0], [0.6, 1, 0, 1]]])
    nodes = [
        node("NonMaxSuppression", ["boxes", "scores", "most", "overlap"], ["selected"]),
        node("Gather", ["selected", "two"], ["kept"], axis=1),
        node("Shape", ["images"], ["input shape"], start=2, end=3),  # Ultralytics' NMS reads the input's size too.
        node("Gather", ["rows", "kept"], ["few"], axis=1),
        node("Concat", ["before", "input shape", "after"], ["pads"], axis=0),
        node("Pad", ["few", "pads"], ["output0"]),
    ]
    constants = {"most": np.array([9]), "overlap": np.float32([0.7]), "two": np.array(2)}
    constants |= {"before": np.zeros(4, int), "after": np.zeros(1, int)}
    then = nodes, constants, [value("output0", [1, "boxes", 8]), value("output1", [1, 2, 16, 16])]
    answers = {"rows": rows, "boxes": rows[:, :4], "scores": rows[None, :, 4], "output1": prototypes()}
    net = darkcl.load(answering(path, answers, then=then, **ultralytics("segment", args={"nms": True})))
    for found in net.detect([PICTURE] * 2):
        assert_ant_and_bee(found)
        assert found.masks.sum(axis=(1, 2)).tolist() == [32 * 8, 24 * 32]


@pytest.mark.parametrize("batch", [1, 2])
def test_masks(path, batch):
    expected = np.zeros((2, 64, 128), bool)
    expected[0, 24:32, 16:48] = expected[1, 16:48, 104:] = True
    net = darkcl.load(segmenter(path, (batch, 3, 64, 64)))
    found = net.detect([PICTURE] * 2)[1]
    assert (net.task, "masks" in vars(found)) == ("segment", False)
    assert_ant_and_bee(found)
    for got in (found.masks, pickle.loads(pickle.dumps(found)).masks, found[::-1].masks[::-1], [e.mask for e in found]):
        np.testing.assert_array_equal(got, expected, strict=True)
    assert len(pickle.dumps(found)) < expected.size / 4
    assert net.detect(PICTURE, 0.95).masks.shape == (0, 64, 128)
    for record, mask in zip(json.loads(json.dumps(found.to_records())), expected, strict=True):
        counts = record["mask"]["counts"]
        np.testing.assert_array_equal(np.repeat(np.arange(len(counts)) % 2, counts).reshape(128, 64).T, mask)
    drawn = np.asarray(found.draw(PICTURE, labels=False)).any(axis=2)
    assert (drawn[28, 30], drawn[36, 30]) == (True, False)
    pytest.importorskip("supervision")
    np.testing.assert_array_equal(found.to_supervision().mask, expected)


@pytest.mark.parametrize("end_to_end", [False, True])
@pytest.mark.parametrize("numbers", [2, 3])
def test_keypoints(path, end_to_end, numbers):
    points = np.array([[16, 32, 0.9], [70, 20, 0.1]])[:, :numbers].ravel()
    rows = padded([[*box, *points] for box in (FINAL if end_to_end else BOXES)])
    metadata = ultralytics("pose", kpt_shape=[2, numbers], end2end=end_to_end)
    net = darkcl.load(answering(path, {"output0": rows if end_to_end else rows.T}, **metadata))
    found = pickle.loads(pickle.dumps(net.detect(PICTURE)))
    expected = [[32, 32, 0.9], [128, 8, 0.1]] if numbers == 3 else [[32, 32, 1], [128, 8, 1]]
    assert_ant_and_bee(found)
    for got in (found.keypoints[1], found[1:].keypoints[0], found[1].keypoints, found.to_records()[1]["keypoints"]):
        np.testing.assert_allclose(got, expected, atol=1e-4)
    drawn = np.asarray(found.draw(PICTURE, labels=False)).any(axis=2)
    assert (net.task, drawn[32, 32], drawn[8, 127]) == ("pose", True, numbers == 2)
    assert net.detect(PICTURE, 0.95).keypoints.shape == (0, 2, 3)


@pytest.mark.parametrize("end_to_end", [False, True])
def test_rotated_boxes(path, end_to_end):
    # Two boxes that cross, whose upright boxes are the same, and a copy of the first.
    turn = np.arctan2(3, 4)
    rows = padded([[32, 32, 20, 5, 0.9, 0, turn], [32, 32, 20, 5, 0.8, 0, -turn], [32, 32, 20, 5, 0.7, 0, turn]])
    net = darkcl.load(
        answering(path, {"output0": rows if end_to_end else rows.T}, **ultralytics("obb", end2end=end_to_end))
    )
    found = net.detect(PICTURE)
    assert (net.task, len(found)) == ("obb", 2 + end_to_end)
    np.testing.assert_allclose(found[0].corners, [[77, 48], [83, 40], [51, 16], [45, 24]], atol=1e-3)
    np.testing.assert_allclose(found.xyxy[:2], [[45, 16, 83, 48]] * 2, atol=1e-3)
    assert found.to_records()[1]["corners"] == found.corners[1].tolist()
    drawn = np.asarray(found[:1].draw(PICTURE, labels=False)).any(axis=2)
    assert (drawn[40, 83], drawn[16, 83]) == (True, False)
    assert net.detect(PICTURE, 0.95).corners.shape == (0, 4, 2)
    pytest.importorskip("supervision")
    np.testing.assert_array_equal(found.to_supervision().data["xyxyxyxy"], found.corners)


def test_rotated_nms_measures_probiou():
    # Equal squares of side 12, which are 6 apart, have the Bhattacharyya distance 6**2 / (8 * 12).
    boxes, overlap = np.float32([[0, 0, 12, 12, 0.3], [6, 0, 12, 12, 1]]), 1 - np.sqrt(1 - np.exp(-0.375))
    scores, classes = np.float32([0.5, 0.9]), np.zeros(2, int)
    assert suppress_rotated(boxes, scores, classes, overlap - 1e-3).tolist() == [1]
    assert suppress_rotated(boxes, scores, classes, overlap + 1e-3).tolist() == [1, 0]
    assert suppress_rotated(boxes, scores, np.arange(2), 0.1).tolist() == [1, 0]


def logit(p):
    return np.log(p / (1 - p))


@pytest.mark.parametrize("layout", ["detr", "rt-detr", "rf-detr", "rt-detr-ultralytics", "rt-detr-ultralytics-topk"])
def test_detrs_stretch_the_picture(path, layout):
    boxes, scores = BOXES[::2, :4] / 64, np.array([[0.9, 0.05], [0.1, 0.6]])
    if layout == "detr":
        answering(path, {"logits": np.log(np.c_[scores, 1 - scores.sum(1)]), "pred_boxes": boxes}, name="pixel_values")
    elif layout == "rt-detr":
        (path.parent / "config.json").write_text('{"model_type": "rt_detr", "id2label": {"1": "bee", "0": "ant"}}')
        answering(path, {"logits": logit(scores), "pred_boxes": boxes}, name="pixel_values")
        assert darkcl.load(path).names == ["ant", "bee"]
    elif layout == "rf-detr":
        answering(path, {"dets": boxes, "labels": logit(scores)}, name="input")
    else:
        rows = np.c_[boxes, FINAL[:, 4:]] if "topk" in layout else np.c_[boxes, scores, [0, 0]]
        answering(path, {"output0": rows}, **ultralytics("detect", head="RTDETRDecoder", names=["ant", "bee", "cow"]))
    assert OnnxModel(path).layout == layout
    assert_ant_and_bee(darkcl.load(path).detect(PICTURE), STRETCHED)


def test_a_detector_with_cocos_ids_gets_its_names(path):
    names = OnnxModel(answering(path, {"dets": np.zeros((9, 4)), "labels": np.zeros((9, 91))})).names
    assert [names[i] for i in (1, 13, 18, 72, 90)] == ["person", "stop sign", "dog", "tv", "toothbrush"]


def test_a_classifiers_scores_get_one_softmax(path):
    net = darkcl.load(answering(path, {"logits": np.log([0.2, 0.7, 0.1]) + 3}))
    np.testing.assert_allclose(net.classify(PICTURE).confidence, [0.7, 0.2, 0.1], atol=1e-5)
    then = [node("Softmax", ["logits"], ["output0"])], {}, [value("output0", [1, 2])]
    net = darkcl.load(answering(path, {"logits": np.log([0.3, 0.7])}, then=then, **ultralytics("classify")))
    assert (net.task, net.classify([PICTURE] * 2)[1][0]) == ("classify", ("bee", pytest.approx(0.7)))


def prepared(net, picture):
    """The network's input."""
    predictor = predictor_of(net)
    job, runner = (predictor.classification if net.task == "classify" else predictor.detection)(), predictor.runner
    uploader = Uploader(runner, job.shape, runner.device.allocate(4 * job.shape.size))
    uploader.send(runner, [picture], job.fits([picture]))
    runner.device.read(uploader.into, values := np.empty((3, 64, 64), np.float32))
    return values.transpose(1, 2, 0)


@pytest.mark.parametrize(("size", "resized", "top"), [((151, 92), (64, 39), 12), ((900, 333), (64, 24), 20)])
def test_letterboxes_are_opencvs_to_the_byte(path, size, resized, top):
    cv2, picture = pytest.importorskip("cv2"), random_picture(*size)
    expected = np.full((64, 64, 3), 114)
    expected[top : top + resized[1]] = cv2.resize(picture, resized)
    np.testing.assert_allclose(255 * prepared(darkcl.load(segmenter(path)), picture), expected, atol=1e-3)
    expected[:] = 114
    expected[: resized[1] - 1] = cv2.resize(picture, (64, resized[1] - 1))[..., ::-1]
    yolox = darkcl.load(answering(path, {"output": np.zeros((84, 7))}), layout="yolox-decoded")
    np.testing.assert_array_equal(prepared(yolox, picture), expected)


def test_classifiers_see_pillows_centre_crop(path):
    picture, mean, deviation = (
        random_picture(500, 292),
        np.array([0.485, 0.456, 0.406]),
        np.array([0.229, 0.224, 0.225]),
    )
    answering(path, {"logits": np.zeros(3)}, name="pixel_values")
    expected = np.asarray(Image.fromarray(picture).resize((125, 73), Image.BILINEAR))[4:68, 30:94]
    # Pillow also rounds between its two passes.
    np.testing.assert_allclose(255 * (prepared(darkcl.load(path), picture) * deviation + mean), expected, atol=1.01)
    processor = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "size": {"height": 64, "width": 64}}
    (path.parent / "preprocessor_config.json").write_text(json.dumps(processor))
    for each in (picture, picture[:20, :30]):
        expected = np.asarray(Image.fromarray(each).resize((64, 64), Image.BILINEAR))
        np.testing.assert_allclose(127.5 * (prepared(darkcl.load(path), each) + 1), expected, atol=1.01)


def test_our_own_exports_give_the_same_answers(path, detector, classifier):
    net, picture = darkcl.load(*detector, ["ant", "bee", "cow"]), random_picture()
    copy, expected = darkcl.load(darkcl.export(net, path)), net.detect(picture, 0.4)
    assert (copy.task, copy.names, len(expected) > 3) == ("detect", net.names, True)
    assert_same_boxes(rows_of(copy.detect(picture, 0.4)), rows_of(expected))
    net = darkcl.load(*classifier)
    copy = darkcl.load(darkcl.export(net, path))
    np.testing.assert_allclose(copy.classify(picture).confidence, net.classify(picture).confidence, atol=1e-5)


def test_an_unrecognised_layout_can_be_named(path):
    net = darkcl.load(answering(path, {"output0": padded(BOXES, 50).T}))
    assert (net.task, net.forward(np.zeros((2, 3, 64, 64)))[0].shape) == (None, (2, 6, 50))
    for call in (net.detect, net.classify):
        with pytest.raises(UsageError, match=r"not recognised: its outputs are 'output0' \[1, 6, 50\].*layout="):
            call(PICTURE)
    assert_ant_and_bee(darkcl.load(path, layout="yolov8").detect(PICTURE))
    with pytest.raises(UsageError, match="does not have the layout deim"):
        darkcl.load(path, layout="deim")
    with pytest.raises(UsageError, match="there is no layout 'yolo8'"):
        darkcl.load(path, layout="yolo8")
    with pytest.raises(FormatError, match=r"has 3 names, but .* has 2 classes"):
        darkcl.load(path, names=["a", "b", "c"], layout="yolov8")


def test_forward_takes_a_dict_of_any_types(path):
    inputs = [value("a", ["n"], "int64"), value("b", ["n"], "bool")]
    net = darkcl.load(
        save(path, [node("Where", ["b", "a", "c"], ["y"])], inputs, [value("y", ["n"], "int64")], {"c": np.array(7)})
    )
    np.testing.assert_array_equal(net.forward({"a": [1, 2], "b": [False, True]})[0], np.array([7, 2]), strict=True)
    with pytest.raises(UsageError, match="takes a dict of 'a', 'b'"):
        net.forward([1, 2])
    with pytest.raises(UsageError, match="'a' has the type int64"):
        net.forward({"a": [1.5], "b": [True]})


@pytest.mark.parametrize("names", ["[str(1 + 1), 'bee']", "{0: 'ant', 5: 'bee'}", "[" * 5000, "{[]: 1}", "7", ""])
def test_metadata_is_never_evaluated(path, names):
    answering(path, {"output0": padded(BOXES).T}, **ultralytics("detect", names=names, imgsz=names, args=names))
    with pytest.warns(DarkclWarning, match="class names"):
        assert darkcl.load(path).names == ["0", "1"]


def test_mangled_metadata_gives_a_model_or_a_clear_error(path):
    rng = random.Random(0)
    texts = [
        "",
        "0",
        "-1",
        "1e999",
        "True",
        "None",
        "[]",
        "{}",
        "[0, 0]",
        "[1, 9]",
        "[2, 3]",
        "[99999, 1]",
        "'\\d'",
        "\0",
    ]
    texts += ["pose", "obb", "segment", "classify", "{'nms': True}", "{0: 'a'}", "[['a']]", "9" * 5000]
    keys = ["task", "names", "imgsz", "kpt_shape", "args", "batch", "end2end", "head", "letterbox", "format_version"]
    opened = 0
    for _ in range(150):
        metadata = ultralytics("detect") | {key: rng.choice(texts) for key in rng.sample(keys, 4)}
        answering(path, {"output0": np.zeros((12, 84))}, ("n", 3, "h", "w"), **metadata)
        with warnings.catch_warnings(action="ignore", category=DarkclWarning), suppress(FormatError):
            model = OnnxModel(path)
            assert bool(model.lower(model.input_shape).heads) == (model.task is not None)
            opened += 1
    assert opened > 100


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_each_picture_of_a_gpus_batch_has_its_own_prototypes(path, gpu, precision):
    nodes = [node("Sub", ["float", "grey"], ["brightness"]), node("Mul", ["brightness", "ones"], ["output1"])]
    outputs = [value("output0", ["n", 8, 84]), value("output1", ["n", 2, 16, 16])]
    then = nodes, {"grey": np.float32(0.5), "ones": np.ones((1, 2, 16, 16), np.float32)}, outputs
    answering(path, {"output0": padded([[32, 32, 8, 8, 0.9, 0, 1, 1]]).T}, ("n", 3, 64, 64), then=then)
    results = darkcl.load(path, precision=precision).detect([np.full((64, 64, 3), v, np.uint8) for v in (0, 255, 0)])
    assert [found.masks.sum() for found in results] == [0, 64, 0]
