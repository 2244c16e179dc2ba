"""`darkcl.darknet` serves scripts written for any past darknet.py."""

import ctypes
import random
import weakref

import numpy as np
import pytest
from PIL import Image
from support import assert_same_boxes, random_picture, rows_of

import darkcl
from darkcl import darknet

NAMES = ["cat", "größe", "bird"]
SIZE = 60, 24

PAST_NAMES = """
    BOX DETECTION DETECTIONPtr DETNUMPAIR DETNUMPAIRPtr FloatPtr IMAGE IntPtr METADATA add_skipped_class altNames
    array_to_image bbox2points byref c_array c_void_p cast class_colors classify clear_skipped_classes
    copy_image_from_bytes ct decode_detection del_skipped_class detect detect_image do_nms_obj do_nms_sort draw_boxes
    free_batch_detections free_detections free_image free_network_ptr free_ptrs get_network_boxes hasGPU init_cpu
    letterbox_image letterbox_img lib load_image load_img load_meta load_net load_net_custom load_network make_boxes
    make_image make_network_boxes make_probs math metaMain netMain network_detect network_dimensions network_height
    network_predict network_predict_batch network_predict_custom network_width non_max_suppression_fast np num_boxes os
    performBatchDetect performDetect predict predict_image predict_image_letterbox print_detections random
    remove_negatives remove_negatives_faster reset_rnn rgbgr_image sample set_gpu set_output_stream set_verbose
    show_version_info version_short version_string
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "obj.names").write_text("\n".join(NAMES), encoding="utf-8")
    (tmp_path / "obj.data").write_text("classes = 3\nnames = obj.names\n")
    Image.fromarray(random_picture(*SIZE)).save("pic.png")
    yield
    darknet.netMain = darknet.metaMain = darknet.altNames = None


def as_rows(found):
    return [[NAMES.index(name.decode()), score, *np.divide(box, SIZE * 2)] for name, score, box in found]


def test_a_star_import_gives_every_past_name():
    exec("from darkcl.darknet import *", imported := {})
    assert sorted(set(PAST_NAMES.split()) - set(imported)) == []


@pytest.mark.parametrize("loader", ["load_net", "load_net_custom"])
def test_detect_follows_the_fork_whose_loader_was_used(detector, loader):
    net, meta = getattr(darknet, loader)(*map(bytes, detector), 0), darknet.load_meta(b"obj.data")
    found = darknet.detect(net, meta, b"pic.png", thresh=0.6, nms=0)
    assert len(found) > 3 and found == sorted(found, key=lambda each: -each[1])
    expected = darkcl.load(*detector).detect("pic.png", 0.6, 0, letterbox=loader == "load_net")
    assert_same_boxes(as_rows(found), rows_of(expected), 2e-4)

    count = ctypes.c_int()
    detections = darknet.get_network_boxes(net, *SIZE, 0.6, 0.5, None, 0, count, loader == "load_net")
    (darknet.do_nms_obj if loader == "load_net" else darknet.do_nms_sort)(detections, count.value, 3, 0.1)
    suppressed = darknet.remove_negatives(detections, meta.names[:3], count.value)
    assert sorted(darknet.detect(net, meta, "pic.png", 0.6, nms=0.1)) == sorted(suppressed) != sorted(found)


def test_the_calls_of_2017(detector):
    net, pixels = darknet.load_net(*detector), random_picture(*SIZE).transpose(2, 0, 1) / 255
    image = darknet.IMAGE(*SIZE, 3, darknet.c_array(darknet.c_float, pixels.ravel()))
    boxes, probs, count = darknet.make_boxes(net), darknet.make_probs(net), darknet.num_boxes(net)
    darknet.network_detect(net, image, 0.6, 0.5, 0.45, boxes, probs)
    rows = [
        [k, probs[j][k], boxes[j].x / 60, boxes[j].y / 24, boxes[j].w / 60, boxes[j].h / 24]
        for j in range(count)
        for k in range(3)
        if probs[j][k]
    ]
    darknet.free_ptrs(darknet.cast(probs, darknet.POINTER(darknet.c_void_p)), count)
    assert_same_boxes(rows, rows_of(darkcl.load(*detector).detect("pic.png", 0.6, letterbox=True)), 2e-4)
    every_box = darknet.get_network_boxes(net, *SIZE, 0.6, 0.5, None, 0)
    assert len(every_box) == len(darknet.make_network_boxes(net)) == count == 960


def test_classify(classifier):
    net, image = darknet.load_net(*classifier), darknet.load_img("pic.png")
    best = darkcl.load(*classifier).classify("pic.png", 1000, letterbox=True)
    names = [b"%d" % index for index in range(len(best.class_id))]
    meta = darknet.METADATA(len(names), darknet.c_array(ctypes.c_char_p, names))
    ranked = darknet.classify(net, meta, image)
    assert [int(name) for name, _ in ranked] == list(best.class_id)
    np.testing.assert_allclose([score for _, score in ranked], best.confidence, atol=1e-5)
    assert darknet.detect(net, meta, image) == ranked
    assert max(darknet.predict(net, image)) == ranked[0][1]


def test_perform_detect_and_the_keywords_of_2019(detector):
    paths = {"configPath": detector[0], "weightPath": detector[1], "metaPath": "obj.data"}
    with pytest.raises(ValueError, match="does not exist"):
        darknet.performDetect("gone.png", **paths)
    assert darknet.performDetect(initOnly=True, **paths) is None
    assert darknet.altNames == NAMES and darknet.lib.network_width(darknet.netMain) == 48
    image, values = darknet.array_to_image(random_picture(*SIZE))
    assert values[1] == image.data[1] == np.float32(random_picture(*SIZE)[0, 1, 0]) / 255
    found = darknet.detect_image(net=darknet.netMain, meta=darknet.metaMain, im=image, thresh=0.6, debug=False)
    assert found[0][0] in NAMES and found == darknet.performDetect("pic.png", 0.6, showImage=False, **paths)
    shown = darknet.performDetect("pic.png", 0.6, makeImageOnly=True, **paths)
    assert shown["detections"] == found and shown["caption"].count("%") == len(found)
    assert (shown["image"] != random_picture(*SIZE)).any()


def test_perform_batch_detect(detector, tmp_path):
    (tmp_path / "data").mkdir()
    Image.fromarray(random_picture(48, 32)).save("data/person.jpg")
    boxes, scores, classes = darknet.performBatchDetect(0.6, *detector, "obj.data", nms=0, batch_size=2)
    expected = darkcl.load(*detector).detect("data/person.jpg", 0.6, 0)
    best = int(np.argmax(scores[1]))
    assert (scores[1][best], classes[1][best]) == (pytest.approx(expected.confidence[0], 1e-4), expected.class_id[0])
    assert len(boxes) == 2 and boxes[0] == boxes[1]


@pytest.mark.parametrize("data", ["obj.data", "obj.names", None])
def test_hank_ais_calls(detector, data):
    network = darknet.load_network(detector[0], data, detector[1])  # In that fork it returns the network alone.
    w, h, c = (ctypes.c_int() for _ in range(3))
    darknet.network_dimensions(network, w, ctypes.byref(h), ctypes.pointer(c))
    assert darknet.network_dimensions(network) == (w.value, h.value, c.value) == (48, 32, 3)
    image = darknet.load_image(b"pic.png", 48, 32, 3)
    found = darknet.detect_image(network, NAMES, image)
    darknet.add_skipped_class(network, NAMES.index(skipped := found[0][0]))
    assert darknet.detect_image(network, NAMES, image) == [each for each in found if each[0] != skipped]
    darknet.del_skipped_class(network, NAMES.index(skipped))
    darknet.add_skipped_class(network, 99)
    assert darknet.detect_image(network, NAMES, image) == found
    darknet.add_skipped_class(network, NAMES.index(skipped))
    darknet.clear_skipped_classes(network)
    assert darknet.detect_image(network, NAMES, image) == found
    assert darknet.load_image(b"pic.png", 0, 0, 1).c == 1


def test_the_version_goes_to_the_output_stream(capsys, tmp_path):
    darknet.set_verbose(True)
    for stream in (b"out.log", None):
        darknet.set_output_stream(stream)
        darknet.show_version_info()
    assert darknet.version_short().decode() in (printed := capsys.readouterr().out)
    assert (tmp_path / "out.log").read_text() == printed


def test_an_image_keeps_the_array_that_it_points_to():
    """As darknet_images.py's prepare_batch needs, which returns the IMAGE alone."""
    array = np.ones(12, np.float32)
    image, alive = darknet.IMAGE(2, 2, 3, array.ctypes.data_as(darknet.POINTER(darknet.c_float))), weakref.ref(array)
    del array
    assert alive() is not None and image.data[11] == 1


def test_the_small_helpers():
    random.seed(0)
    assert {darknet.sample([0, 3, 1, 0]) for _ in range(50)} == {1, 2}
    inner, outer, apart = ("a", "90", (10, 10, 4, 4)), ("b", "50", (10, 10, 10, 10)), ("a", "70", (40, 5, 4, 4))
    assert darknet.non_max_suppression_fast([inner, outer, apart], 0.5) == [outer, apart]
    assert darknet.non_max_suppression_fast([], 0.5) == []
