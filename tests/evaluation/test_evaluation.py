"""`detector map`, `valid`, `recall` and `calc_anchors`, and `classifier valid`."""

import json
import re
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
from commands import append, command, refusal, succeeds, write_data_set, write_files
from PIL import Image
from support import DETECTOR, conv, native, net, random_picture, section

import darkcl
from darkcl.datasets.dataset import Sample
from darkcl.evaluation import anchors, submissions
from darkcl.evaluation.precision import Tally
from darkcl.formats.labels import Labels, format_labels
from darkcl.frontends.darknet.weights import Header

A, B, C, NOWHERE = ([x, 0.5, 0.1, 0.1] for x in (0.1, 0.3, 0.5, 0.9))


def found_at(*entries):
    """From (class, score, box), best first."""
    classes, scores, boxes = zip(*entries, strict=True)
    return darkcl.Detections(np.array(boxes, np.float32), np.array(scores, np.float32), np.array(classes), [], (9, 9))


def truth_at(*boxes):
    return Labels(np.zeros(len(boxes), np.int64), np.array(boxes, np.float32).reshape(-1, 4))


@pytest.mark.parametrize(("points", "expected"), [(0, (1 + 1 / 2) / 3), (11, (4 + 3 / 2) / 11), (101, 50.5 / 101)])
def test_average_precision_worked_by_hand(points, expected):
    tally = Tally(2)
    # By score: right, the same object again, wrong, right. C is found only as another class.
    tally.add(found_at((0, 0.9, A), (0, 0.8, A), (0, 0.4, B), (1, 0.3, C)), truth_at(A, B, C))
    tally.add(found_at((0, 0.7, A)), truth_at())
    score = tally.score(0.5, points)
    assert [each.average_precision for each in score.classes] == pytest.approx([expected, 0])
    assert score.mean_average_precision == pytest.approx(expected / 2)
    counts = score.counts
    assert (counts.true_positives, counts.false_positives, counts.false_negatives) == (1, 2, 2)
    assert [counts.precision, counts.recall, counts.f1, counts.average_iou] == pytest.approx([1 / 3] * 4)


def test_a_difficult_object_counts_neither_way():
    tally = Tally(1)
    tally.add(found_at((0, 0.9, B), (0, 0.8, A), (0, 0.7, NOWHERE)), truth_at(A), difficult=truth_at(B))
    score = tally.score()
    assert (score.mean_average_precision, score.detections, score.counts.false_positives) == (1, 2, 1)


def inside(found):
    return np.flatnonzero((abs(found.relative - 0.5) < 0.49).all(axis=1))


@pytest.fixture
def model(detector, tmp_path):
    """DATA, CFG and WEIGHTS. The ground truth is what the model itself finds, down to the lowest score."""
    write_data_set(tmp_path)
    for picture in tmp_path.glob("pictures/*.png"):
        found = darkcl.load(*detector).detect(picture, 0.005)
        rows = [(found.class_id[index], found.relative[index]) for index in inside(found)]
        picture.with_suffix(".txt").write_text(format_labels(rows))
    return ["obj.data", *detector]


def mean_of(done):
    return float(re.search(r"\(mAP@\d\.\d\d\) = (\d\.\d{6}), or", done.out)[1])


def test_map_and_its_chart(model, tmp_path):
    write_files(tmp_path, {"obj.names": "_ant\n$\\bee$\ncow\n"})
    done = succeeds("detector", "map", *model, "-dont_show", "-chart", "pr.png", cwd=tmp_path)
    assert mean_of(done) > 0.8
    assert re.fullmatch(r"class_id = 2, name = cow, ap = \d+\.\d\d%   \t \(TP = \d+, FP = \d+\) ", done.lines[4])
    with Image.open(tmp_path / "pr.png") as chart:
        assert (31, 119, 180) in {colour for _, colour in chart.convert("RGB").getcolors(1 << 20)}


def test_map_honours_letter_box(model, tmp_path):
    Image.fromarray(random_picture(30, 50)).save(tmp_path / "pictures/1.png")
    stretched, boxed = (
        succeeds("detector", "map", *model, *flags, cwd=tmp_path).out for flags in ([], ["-letter_box"])
    )
    model[1].write_text(DETECTOR.replace("[net]", "[net]\nletter_box=1"))
    assert succeeds("detector", "map", *model, cwd=tmp_path).out == boxed != stretched


def test_map_reports_each_fault_and_scores_the_rest(model, tmp_path):
    clean = succeeds("detector", "map", *model, cwd=tmp_path)
    write_files(tmp_path, {"bad.png": "<html>", "bad.txt": "0 .5 .5 .1 .1"})
    append(tmp_path / "valid.txt", "gone.png\nbad.png\n")
    write_files(tmp_path, {"pictures/1.txt": "7 .5 .5 .1 .1\n" + (tmp_path / "pictures/1.txt").read_text()})
    done = command("detector", "map", *model, cwd=tmp_path)
    assert (done.code, done.out) == (1, clean.out)
    places = ["valid.txt, line 4", native("pictures/1.txt, line 1"), "valid.txt, line 5"]
    assert [error.split(":")[0] for error in done.errors[:-1]] == places


def test_map_with_a_difficult_list(model, tmp_path):
    def counts():
        return [
            int(each) for each in re.findall(r"_count = (\d+)", succeeds("detector", "map", *model, cwd=tmp_path).out)
        ]

    detections, truths = counts()
    for n in (1, 2, 3):
        lines = (tmp_path / f"pictures/{n}.txt").read_text().splitlines(keepends=True)
        write_files(tmp_path, {f"pictures/{n}.txt": "".join(lines[::2]), f"hard/{n}.txt": "".join(lines[1::2])})
    write_files(tmp_path, {"hard.txt": "hard/1.png\nhard/2.png\nhard/3.png\n"})
    append(tmp_path / "obj.data", "difficult = hard.txt\n")
    hard = sum(len(path.read_text().splitlines()) for path in tmp_path.glob("hard/*"))
    assert counts() == [detections - hard, truths - hard]


@pytest.mark.parametrize(
    ("files", "flags", "message"),
    [
        ({"valid.txt": "\n"}, [], "lists no pictures"),
        ({"valid.txt": "/content/a.jpg\n/content/b.jpg\n"}, [], "nor any other of the list's 2 pictures"),
        ({"valid.txt": "a.png\nb.png\n", "a.png": 1, "b.png": 2}, [], "no picture of valid.txt has a label file"),
        ({f"pictures/{n}.txt": "" for n in (1, 2, 3)}, [], "no labelled box"),
        ({"obj.data": "names = obj.names\n"}, [], "needs a value for valid="),
        ({}, ["-points", 1], "at least 2"),
        ({}, ["-chart", "pr.txt"], "must end in"),
        ({}, ["-chart", "pictures/1.png"], "one of the inputs"),
    ],
)
def test_what_map_cannot_score(files, flags, message, model, tmp_path):
    write_files(tmp_path, files)
    assert message in refusal("detector", "map", *model, *flags, cwd=tmp_path)


@pytest.mark.parametrize(("dialect", "thresholds"), [("alexeyab", (0.001, 0.6)), ("pjreddie", (0.005, 0.45))])
def test_voc_files(dialect, thresholds, model, detector, tmp_path, monkeypatch):
    monkeypatch.setattr(submissions, "_MOST_PENDING_LINES", 10)
    write_files(tmp_path, {"obj.names": "../ant\nbee\nbee\n"})
    succeeds("detector", "valid", *model, "-dialect", dialect, cwd=tmp_path)
    files = sorted((tmp_path / "results").iterdir())
    assert [path.name for path in files] == [f"comp4_det_test_{name}.txt" for name in (".._ant", "bee", "bee_2")]
    found = darkcl.load(*detector, dialect=dialect).detect(tmp_path / "pictures/2.png", *thresholds)
    expected = np.column_stack([found.confidence, (found.xyxy + 1).clip(1, [60, 40, 60, 40])])
    for class_id, path in enumerate(files):
        rows = np.loadtxt(path)
        np.testing.assert_allclose(rows[rows[:, 0] == 2, 1:], expected[found.class_id == class_id], atol=1e-4)


def test_coco_and_imagenet_files(model, detector, tmp_path):
    found = darkcl.load(*detector).detect(tmp_path / "pictures/1.png", 0.001, 0.6)
    corners, data = found.xyxy[0].clip(0, [60, 40, 60, 40]), (tmp_path / "obj.data").read_text()
    write_files(tmp_path, {"obj.data": data + "eval = coco\nresults = out/put\n"})
    succeeds("detector", "valid", *model, "-out", "mine", cwd=tmp_path)
    first = json.loads((tmp_path / "out/put/mine.json").read_text())[0]
    assert (first["image_id"], first["category_id"]) == (1, found.class_id[0] + 1)
    expected = [found.confidence[0], *corners[:2], *corners[2:] - corners[:2]]
    assert [first["score"], *first["bbox"]] == pytest.approx(expected, abs=1e-4)
    write_files(tmp_path, {"obj.data": data + "eval = imagenet\n"})
    succeeds("detector", "valid", *model, cwd=tmp_path)
    row = np.loadtxt(tmp_path / "results/imagenet-detection.txt")[0]
    assert row == pytest.approx([1, found.class_id[0] + 1, found.confidence[0], *corners], abs=1e-4)
    write_files(tmp_path, {"obj.data": data + "eval = kitti\n"})
    assert "line 4: eval='kitti' must be one of" in refusal("detector", "valid", *model, cwd=tmp_path)


@pytest.mark.filterwarnings("ignore:the pictures' names")
@pytest.mark.parametrize(
    ("names", "dialect", "ids"),
    [
        ("000139.jpg 000285.jpg", "alexeyab", [139, 285]),
        ("COCO_val2014_000139.jpg COCO_val2014_000285.jpg", "alexeyab", [139, 285]),
        ("1_7.jpg 2_8.jpg", "alexeyab", [1, 2]),
        ("1_7.jpg 2_8.jpg", "pjreddie", [7, 8]),
        ("2024_7.jpg 2024_8.jpg", "alexeyab", [7, 8]),
        ("dog.jpg 2.jpg", "alexeyab", ["dog", "2"]),
        ("a/1.jpg b/1.jpg", "alexeyab", ["a/1.jpg", "b/1.jpg"]),
    ],
)
def test_no_two_pictures_share_a_coco_id(names, dialect, ids):
    samples = [Sample(Path(name), Path("list"), 1) for name in names.split()]
    assert list(submissions.image_ids(samples, dialect).values()) == ids


@pytest.mark.filterwarnings("ignore:the pictures' names")
def test_ids_hold_no_backslashes_on_windows():
    samples = [Sample(PureWindowsPath(name), Path("list"), 1) for name in ("a\\1.jpg", "b\\1.jpg")]
    assert list(submissions.image_ids(samples, "alexeyab").values()) == ["a/1.jpg", "b/1.jpg"]


def test_recall_counts_boxes_of_any_class(tmp_path):
    # One cell, whose two boxes are half and all of the picture. Both are sure of an object, and of no class.
    head = section("yolo", anchors="16,16, 32,32", num=2, classes=3)
    layers = section("avgpool") + conv(16, 1, activation="linear")
    model = constant_model(tmp_path, net() + layers + head, [0, 0, 0, 0, 5, -30, -30, -30] * 2)
    write_data_set(tmp_path, 2)
    write_files(tmp_path, {"pictures/1.txt": "2 .5 .5 .5 .5\n0 .5 .5 .25 .25", "pictures/2.txt": "1 .5 .5 1 .75"})
    done = succeeds("detector", "recall", "obj.data", *model, cwd=tmp_path)
    assert done.err.splitlines()[-2:] == [
        "    0     1     2\tRPs/Img: 2.00\tIOU: 62.50%\tRecall:50.00%",
        "    1     2     3\tRPs/Img: 2.00\tIOU: 66.67%\tRecall:66.67%",
    ]
    assert done.out == "recall = 66.67% (2 of 3 boxes)\n"


def constant_model(folder, text, biases):
    """Its only convolution gives these values, whatever the picture."""
    weights = Header().pack() + np.array([*biases, *[0, 0, 0] * len(biases)], "<f4").tobytes()
    write_files(folder, {"constant.cfg": text, "constant.weights": weights})
    return ["constant.cfg", "constant.weights"]


# An animal is sure, and is a cat (0.6) or a dog (0.4).
TREE = {"a.tree": "animal -1\ncat 0\ndog 0\n", "obj.names": "animal\ncat\ndog\n"}
TREE_LAYERS, TREE_SCORES = net() + section("avgpool"), np.log([1, 0.6, 0.4])


def test_a_detector_with_a_tree_takes_hier_and_a_map(tmp_path):
    write_data_set(tmp_path, 1)
    write_files(tmp_path, TREE | {"a.map": "2\n"})
    text = TREE_LAYERS + conv(8, 1, activation="linear") + section("region", classes=3, softmax=1, tree="a.tree")
    model = ["obj.data", *constant_model(tmp_path, text, [0, 0, 0, 0, 30, *TREE_SCORES]), "-dialect", "pjreddie"]
    for hier, line in ((0.5, "cat: 100%"), (0.7, "animal: 100%")):
        assert succeeds("detector", "test", *model, "pictures", "-hier", hier, cwd=tmp_path).lines[1:] == [line]
    append(tmp_path / "obj.data", "map = a.map\neval = imagenet\n")
    succeeds("detector", "valid", *model, cwd=tmp_path)
    assert np.loadtxt(tmp_path / "results/imagenet-detection.txt")[:3] == pytest.approx([1, 1, 0.4], abs=1e-5)


def test_a_classifier_with_a_tree_prints_parents_and_is_scored_on_leaves(tmp_path):
    write_files(tmp_path, TREE | {"c.data": "valid=list\nlabels=obj.names\n", "list": "cat.png", "cat.png": 0})
    text = TREE_LAYERS + conv(3, 1, activation="linear") + section("softmax", tree="a.tree")
    model = ["c.data", *constant_model(tmp_path, text, TREE_SCORES)]
    assert succeeds("classifier", "predict", *model, "cat.png", "-t", 2, cwd=tmp_path).lines[1:] == [
        "0, animal: 1.000000, parent: Root ",
        "1, cat: 0.600000, parent: animal ",
    ]
    assert succeeds("classifier", "valid", *model, cwd=tmp_path).lines == ["0: top 1: 1.000000, top 1: 1.000000"]


def test_anchors_find_the_clusters():
    centres = np.array([[10, 20], [60, 30], [100, 200]])
    sizes = np.repeat(centres, 3000, axis=0) * np.random.default_rng(0).uniform(0.95, 1.05, (9000, 2))
    found, mean_iou = anchors.cluster(sizes, 3)
    np.testing.assert_allclose(found, centres, rtol=0.01)
    assert 0.94 < mean_iou < 0.97


def test_calc_anchors(tmp_path):
    labels = {"a.txt": "0 .5 .5 .5 .25\n2 .5 .5 .1 .1\n", "b.txt": "0 .5 .5 .5 .25\n"}
    write_files(tmp_path, {"a.data": "classes=3\ntrain=list\n", "list": "a.jpg\nb.jpg\n", **labels})
    words = ["detector", "calc_anchors", "a.data", "-num_of_clusters"]
    done = succeeds(*words, 2, "-width", 400, "-height", 200, "-show", cwd=tmp_path)
    assert {"anchors =  40, 20, 200, 50", " avg IoU = 100.00 % ", "counters_per_class = 2, 0, 1"} <= set(done.lines)
    assert (tmp_path / "anchors.txt").read_text() == " 40, 20, 200, 50"
    assert (tmp_path / "counters_per_class.txt").read_text() == "counters_per_class = 2, 0, 1"
    done = succeeds(*words, 2, "-width", 13, "-height", 13, cwd=tmp_path)
    assert done.lines[-1] == "anchors = 1.3000,1.3000, 6.5000,3.2500"
    assert "the labels have 2" in refusal(*words, 3, "-width", 13, "-height", 13, cwd=tmp_path)


def test_classifier_valid(classifier, photo, tmp_path):
    labels = ["ant", "bee", "cow"]
    ranked = darkcl.load(*classifier, labels).classify(photo).names
    paths = [f"{n}_{label}.png" for n, label in enumerate([*ranked, ranked[0]])]
    data = "valid = list\nlabels = labels\nnames = names\ntop = 2\n"
    files = {"c.data": data, "list": "\n".join(paths), "labels": "\n".join(labels), "names": "x\ny\nz\n"}
    write_files(tmp_path, files | dict.fromkeys(paths, 0))
    words = ["classifier", "valid", "c.data", *classifier]
    assert succeeds(*words, cwd=tmp_path).lines == [
        "0: top 1: 1.000000, top 2: 1.000000",
        "1: top 1: 0.500000, top 2: 1.000000",
        "2: top 1: 0.333333, top 2: 0.666667",
        "3: top 1: 0.500000, top 2: 0.750000",
    ]
    with Image.open(photo) as image:
        centre = darkcl.load(*classifier, dialect="pjreddie").classify(image.crop((10, 0, 50, 40)))
    first, second, _ = centre.confidence[centre.class_id.argsort()]
    expected = f"{paths[0]}, {labels.index(ranked[0])}, {first:f}, {second:f}, "
    assert succeeds(*words, "-dialect", "pjreddie", cwd=tmp_path).lines[0] == expected
    append(tmp_path / "list", "\nphoto.png")
    done = command(*words, cwd=tmp_path)
    assert (done.code, done.errors[0]) == (1, "list, line 5: the path photo.png holds no class's label")
