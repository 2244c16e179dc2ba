"""`darkcl.evaluate` and `darkcl evaluate`."""

import json
import shutil

import numpy as np
import pytest
from commands import append, command, refusal, succeeds, write_data_set, write_files
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import REFERENCE, conv, model_files, needs_reference, net, section

import darkcl
from darkcl.evaluation.coco_metrics import CocoTally
from darkcl.formats.labels import Labels, format_labels
from darkcl.frontends.darknet.weights import Header

NAMES = ["ant", "bee", "cow"]
A, B, C, NOWHERE = ([x, 0.5, 0.1, 0.1] for x in (0.1, 0.3, 0.5, 0.9))


def detections(class_ids, scores, boxes):
    arrays = np.array(boxes, np.float32).reshape(-1, 4), np.array(scores, np.float32), np.array(class_ids, np.int64)
    return darkcl.Detections(*arrays, [str(each) for each in class_ids], (640, 480))


def labels(class_ids, boxes):
    return Labels(np.array(class_ids, np.int64), np.array(boxes, np.float32).reshape(-1, 4))


def by_pycocotools(pictures, classes):
    """mAP@0.5, mAP@0.5:0.95 and each labelled class's AP@0.5:0.95, for pairs of detections and labels."""
    boxes, results = [], []
    for image_id, (found, truth, *excused) in enumerate(pictures):
        for rows, class_ids, relative, scores, is_crowd in (
            (boxes, truth.class_id, truth.boxes, np.ones(len(truth)), 0),
            *((boxes, crowds.class_id, crowds.boxes, np.ones(len(crowds)), 1) for crowds in excused[1:]),
            (results, found.class_id, found.relative, found.confidence, 0),
        ):
            in_pixels = (relative.astype(float) * (found.image_size * 2)).tolist()
            for class_id, (x, y, w, h), score in zip(class_ids.tolist(), in_pixels, scores.tolist(), strict=True):
                box = {"bbox": [x - w / 2, y - h / 2, w, h], "area": w * h, "iscrowd": is_crowd, "score": score}
                rows.append({"id": len(rows) + 1, "image_id": image_id, "category_id": class_id, **box})
    coco = COCO()
    images, categories = ([{"id": each} for each in range(count)] for count in (len(pictures), classes))
    coco.dataset = {"info": {}, "images": images, "annotations": boxes, "categories": categories}
    coco.createIndex()
    scorer = COCOeval(coco, coco.loadRes(results), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    per_class = scorer.eval["precision"][..., 0, -1].mean(axis=(0, 1))
    return [scorer.stats[1], scorer.stats[0], *per_class[per_class >= 0]]


def figures(scores):
    return [scores.map50, scores.map50_95, *(each.ap50_95 for each in scores.per_class.values())]


def random_pictures(seed):
    """Crowded boxes, tied scores, wrong classes, empty pictures, an unlabelled class and too many detections."""
    rng, pictures = np.random.default_rng(seed), []
    for count in [0, 1, *rng.integers(0, 12, 4)]:
        truth = labels(rng.integers(0, 3, count), rng.uniform([0.4, 0.4, 0.2, 0.2], [0.6, 0.6, 0.4, 0.4], (count, 4)))
        copied = rng.integers(0, max(1, count), rng.choice([0, 10, 30, 400]) if count else 0)
        boxes = [*(truth.boxes[copied] + rng.normal(0, 0.02, (len(copied), 4))), *rng.uniform(0.1, 0.6, (3, 4))]
        ids = np.where(rng.random(len(copied)) < 0.8, truth.class_id[copied], rng.integers(0, 4, len(copied)))
        scores = rng.uniform(0.01, 1, len(boxes)).round(2)
        pictures.append((detections([*ids, *rng.integers(0, 4, 3)], scores, boxes), truth))
    return pictures


def tallied(pictures, thresh=None):
    tally = CocoTally([*NAMES, "doe"])
    for each in pictures:
        tally.add(*each)
    return tally.scores(thresh)


@pytest.mark.parametrize("seed", range(12))
def test_random_cases_score_as_in_pycocotools(seed):
    pictures = random_pictures(seed)
    assert figures(tallied(pictures)) == pytest.approx(by_pycocotools(pictures, 4), abs=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_crowds_score_as_in_pycocotools(seed):
    rng, plain = np.random.default_rng(seed), random_pictures(seed)
    crowds = [labels(rng.integers(0, 4, 2), rng.uniform(0.3, 0.7, (2, 4))) for _ in plain]
    pictures = [(*each, labels([], []), own) for each, own in zip(plain, crowds, strict=True)]
    assert figures(tallied(pictures)) == pytest.approx(by_pycocotools(pictures, 4), abs=1e-9)
    assert tallied(pictures, 0).precision > tallied(plain, 0).precision


@pytest.mark.parametrize("seed", range(3))
def test_no_threshold_beats_the_best_and_the_confusion_matrix_adds_up(seed):
    pictures = random_pictures(seed)
    scores = tallied(pictures)
    assert scores.f1 == scores.best_f1 == pytest.approx(scores.f1_curve.max())
    matrix = scores.confusion
    for each in scores.per_class.values():
        hits, row, column = matrix[each.class_id, each.class_id], matrix[each.class_id], matrix[:, each.class_id]
        assert (each.labelled, each.recall, each.precision) == (
            row.sum(),
            hits / row.sum(),
            hits / max(1, column.sum()),
        )


def test_counts_worked_by_hand():
    # A is found twice. B is taken for a cow, and only faintly for a bee. C is missed.
    found = detections([0, 2, 0, 0, 1], [0.9, 0.8, 0.7, 0.6, 0.1], [A, B, A, NOWHERE, B])
    scores = tallied([(found, labels([0, 1, 1], [A, B, C]))], thresh=0.5)
    assert scores.confusion.tolist() == [[1, 0, 0, 0, 0], [0, 0, 1, 0, 1], [0] * 5, [0] * 5, [2, 0, 0, 0, 0]]
    assert [scores.precision, scores.recall, scores.f1] == pytest.approx([1 / 4, 1 / 3, 2 / 7])
    assert [scores.best_thresh, scores.best_f1, scores.map50] == pytest.approx([0.85, 1 / 2, (1 + 51 / 101) / 2])
    assert list(scores.per_class) == ["ant", "bee"]


def test_a_difficult_box_counts_neither_way_and_nothing_found_scores_zero():
    scores = tallied([(detections([0, 0, 0], [0.9, 0.8, 0.7], [B, B, A]), labels([0], [A]), labels([0], [B]))])
    assert (scores.map50_95, scores.precision, scores.confusion.sum()) == (1, 1, 1)
    scores = tallied([(detections([], [], []), labels([0], [A]))])
    assert (scores.map50, scores.best_f1, scores.confusion[0, -1]) == (0, 0, 1)


@needs_reference
@pytest.mark.parametrize(("name", "folder"), [("yolo-fastest-1.1", "coco-val-subset"), ("bccd-v4tiny", "bccd")])
def test_real_models_score_as_in_pycocotools(name, folder):
    network, folder = darkcl.load(*model_files(name)), REFERENCE / "datasets" / folder
    paths = [folder / line for line in (folder / "valid.txt").read_text().split()]
    rows = [np.loadtxt(path.with_suffix(".txt"), ndmin=2) for path in paths]
    pictures = list(zip(network.detect(paths, 0.005), [labels(r[:, 0], r[:, 1:]) for r in rows], strict=True))
    scores = darkcl.evaluate(network, next(folder.glob("*.data")))
    assert figures(scores) == pytest.approx(by_pycocotools(pictures, len(network.names)), abs=0.002)
    assert scores.map50 > 0.45


@pytest.fixture
def network(detector, tmp_path):
    """The ground truth of obj.data is what this network finds best in each class."""
    write_data_set(tmp_path)
    network = darkcl.load(*detector, NAMES)
    for picture in tmp_path.glob("pictures/*.png"):
        found = network.detect(picture, 0.005)
        found = found[(abs(found.relative - 0.5) < 0.49).all(axis=1)]
        rows = [(i, box) for i in range(3) for box in found.relative[found.class_id == i][: 3 + i]]
        picture.with_suffix(".txt").write_text(format_labels(rows))
    return network


def test_every_form_of_a_data_set_gives_the_same_scores(network, tmp_path):
    for path in tmp_path.glob("pictures/*"):
        write_files(
            tmp_path, {f"split/{'labels' if path.suffix == '.txt' else 'images'}/val/{path.name}": path.read_bytes()}
        )
    write_files(tmp_path, {"split/images/train/9.png": 9})
    steps = []
    expected = darkcl.evaluate(network, tmp_path / "obj.data", on_progress=lambda *step: steps.append(step))
    assert steps == [(1, 3), (2, 3), (3, 3)]
    assert 0 < expected.map50 < 1
    for form in ("valid.txt", "pictures", "split", "."):
        assert darkcl.evaluate(network, tmp_path / form).to_dict() == expected.to_dict()
    assert f"mAP@0.5 = {expected.map50:.4f}" in repr(expected)


def test_classes_are_matched_by_name_or_else_by_id(network, detector, tmp_path):
    data = tmp_path / "obj.data"
    expected = darkcl.evaluate(network, data).per_class
    assert list(darkcl.evaluate(darkcl.load(*detector), data).per_class) == NAMES
    for path in tmp_path.glob("pictures/*.txt"):
        path.write_text("".join(f"0{line[1:]}\n" for line in path.read_text().splitlines() if line[0] == "2"))
    write_files(tmp_path, {"obj.names": "cow\n"})
    assert darkcl.evaluate(network, data).map50 == expected["cow"].ap50 > 0
    write_files(tmp_path, {"obj.names": "cow\nyak\n"})
    assert darkcl.evaluate(network, data).map50 == expected["cow"].ap50  # No box is of a yak.
    write_files(tmp_path, {"obj.names": "yak\ncow\n"})
    with pytest.raises(darkcl.FormatError, match=r"2 class names, but .* 3 classes, and no class 'yak'"):
        darkcl.evaluate(network, data)
    write_files(tmp_path, {"obj.names": "emu\nbee\ncow\n"})
    with pytest.warns(darkcl.DarkclWarning, match="no class 'emu', so .* by id"):
        darkcl.evaluate(network, data)


def test_faults_are_reported_and_the_rest_is_scored(network, detector, tmp_path):
    clean = darkcl.evaluate(network, tmp_path / "obj.data").to_dict()
    append(tmp_path / "valid.txt", "gone.png\n")
    with pytest.warns(darkcl.DarkclWarning, match="line 4: the picture gone.png is missing"):
        assert darkcl.evaluate(network, tmp_path / "obj.data").to_dict() == clean
    done = command("evaluate", *detector, "obj.data", "-json", cwd=tmp_path)
    assert (done.code, json.loads(done.out)) == (1, clean)
    with pytest.warns(darkcl.DarkclWarning, match="5 boxes of one class, but only 2"):
        darkcl.evaluate(network, tmp_path / "pictures", max_detections=2)


@pytest.mark.parametrize("wrong", [{"thresh": 25}, {"min_score": "0"}, {"top": 0}, {"on_progress": 1}, {"data": 3}])
def test_wrong_arguments(wrong, network, tmp_path):
    with pytest.raises(darkcl.UsageError):
        darkcl.evaluate(network, **{"data": tmp_path / "obj.data"} | wrong)


def test_the_table_and_the_plots(network, detector, tmp_path):
    write_files(tmp_path, {"obj.names": "_ant\x1b[2J\n$\\bee$\n$\\bee$\n"})
    done = succeeds("evaluate", *detector, "obj.data", "-plots", "new/plots", cwd=tmp_path)
    assert [line.split("  ")[0] for line in done.lines[:5]] == [
        "Class",
        r"_ant\x1b[2J",
        r"$\bee$",
        r"$\bee$ (2)",
        "(all)",
    ]
    for name in ("precision_recall", "f1", "confusion"):
        with Image.open(tmp_path / f"new/plots/{name}.png") as chart:
            assert np.asarray(chart.convert("HSV"))[..., 1].max() > 100
    for suffix in ("png", "txt"):
        shutil.copy(tmp_path / f"pictures/1.{suffix}", tmp_path / f"pictures/f1.{suffix}")
    assert "one of the inputs" in refusal("evaluate", *detector, "pictures", "-plots", "pictures", cwd=tmp_path)


def test_a_classifier_on_a_folder_for_each_class(classifier, photo, tmp_path):
    network = darkcl.load(*classifier, NAMES)
    first, second, third = (best := network.classify(photo)).names
    write_files(tmp_path, {f"set/{name}/{n}.png": 0 for n, name in enumerate([first, first, second, third])})
    scores = darkcl.evaluate(network, tmp_path / "set", top=2)
    assert (scores.top1, scores.topk, scores.k, scores.pictures) == (0.5, 0.75, 2, 4)
    assert scores.confusion[best.class_id, best.class_id[0]].tolist() == [2, 1, 1]
    assert (scores.per_class[first].precision, scores.per_class[first].recall) == (0.5, 1)
    with pytest.warns(darkcl.DarkclWarning, match="has no class names, so .* in alphabetical order"):
        assert darkcl.evaluate(darkcl.load(*classifier), tmp_path / "set", top=2).to_dict() == scores.to_dict()
    assert "has no class names" in refusal("evaluate", *classifier, f"set/{first}", cwd=tmp_path)
    write_files(tmp_path, {"classifier.names": "\n".join(NAMES)})
    done = succeeds("evaluate", *classifier, "set", "-top", 2, "-plots", ".", cwd=tmp_path)
    assert done.lines[-1] == "Top 1 = 0.5000 and top 2 = 0.7500, on 4 pictures."
    assert (tmp_path / "confusion.png").exists()


def test_only_the_leaves_of_a_class_tree_are_ranked(tmp_path):
    text = net() + section("avgpool") + conv(3, 1, activation="linear") + section("softmax", tree="a.tree")
    weights = Header().pack() + np.array([*np.log([1, 0.6, 0.4]), *[0] * 9], "<f4").tobytes()
    files = {"m.cfg": text, "m.weights": weights, "m.names": "animal\ncat\ndog", "a.tree": "animal -1\ncat 0\ndog 0"}
    write_files(tmp_path, files | {"set/cat/1.png": 1})
    assert darkcl.evaluate(darkcl.load(tmp_path), tmp_path / "set").top1 == 1


def test_tiles_are_scored(network, detector, tmp_path):
    tiled, plain = (darkcl.evaluate(network, tmp_path / "obj.data", tile=each).to_dict() for each in ((40, 40), False))
    done = succeeds("evaluate", *detector, "obj.data", "-tile_size", 40, "-json", cwd=tmp_path)
    assert json.loads(done.out) == tiled != plain
