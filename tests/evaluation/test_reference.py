"""Real models score on real data sets as they do in real Darknet."""

import json
import re

import numpy as np
import pytest
from commands import succeeds
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import REFERENCE, model_files, needs_reference, reference_json

pytestmark = needs_reference

SUMMARY = reference_json("expected/map/summary.json")
FLAGS = {
    "iou50": [],
    "iou75": ["-iou_thresh", 0.75],
    "iou50_points11": ["-points", 11],
    "iou50_points101": ["-points", 101],
}


def form_of(printed):
    """The lines with their measured figures taken out."""
    measured = r"(detections_count|ap|[TF][PN]|precision|recall|score|IoU|\)) = [\d.]+(, or [\d.]+)?"
    return [re.sub(measured, r"\1", line).rstrip() for line in printed.strip().splitlines()]


@pytest.mark.parametrize(
    ("name", "case"), [(name, case) for name in SUMMARY for case in FLAGS if case in SUMMARY[name]]
)
def test_map(name, case, tmp_path):
    (data,) = (REFERENCE / SUMMARY[name]["dataset"]).parent.glob("*.data")
    done = succeeds("detector", "map", data, *model_files(name)[:2], *FLAGS[case], cwd=tmp_path)
    assert float(re.search(r"\) = (\S+), or", done.out)[1]) == pytest.approx(SUMMARY[name][case], abs=0.005)
    assert form_of(done.out) == form_of((REFERENCE / f"expected/map/{name}_{case}.txt").read_text())


def coco_truth(folder):
    """The label files in COCO's form, with COCO's own numbers for the classes."""
    gaps = {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}
    categories, images, boxes = sorted(set(range(1, 91)) - gaps), [], []
    for path in sorted(folder.glob("data/*.jpg")):
        images.append({"id": int(path.stem)})
        with Image.open(path) as image:
            rows = np.loadtxt(path.with_suffix(".txt"), ndmin=2) * [1, *image.size, *image.size]
        for class_id, x, y, w, h in rows:
            box = {"category_id": categories[int(class_id)], "bbox": [x - w / 2, y - h / 2, w, h], "area": w * h}
            boxes.append({"id": len(boxes) + 1, "image_id": int(path.stem), "iscrowd": 0, **box})
    return {"info": {}, "images": images, "annotations": boxes, "categories": [{"id": each} for each in categories]}


def test_pycocotools_scores_the_coco_file(tmp_path):
    folder, (cfg, weights, names) = REFERENCE / "datasets/coco-val-subset", model_files("yolo-fastest-1.1")
    (tmp_path / "coco.data").write_text(f"valid = {folder / 'valid.txt'}\nnames = {names}\neval = coco\n")
    (tmp_path / "truth.json").write_text(json.dumps(coco_truth(folder)))
    succeeds("detector", "valid", "coco.data", cfg, weights, cwd=tmp_path)
    truth = COCO(tmp_path / "truth.json")
    scorer = COCOeval(truth, truth.loadRes(str(tmp_path / "results/coco_results.json")), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    # COCO's mean is over the 45 classes that are present. `valid` also suppresses less than `map` does.
    assert scorer.stats[1] == pytest.approx(SUMMARY["yolo-fastest-1.1"]["iou50_points101"] * 80 / 45, abs=0.02)


def test_the_reference_data_set_is_sound(tmp_path):
    done = succeeds("check", REFERENCE / "datasets/bccd/bccd.data", model_files("bccd-v4tiny")[0], cwd=tmp_path)
    assert re.search(r"\(all classes\) +2804 +1137", done.out)
    assert done.lines[-1] == "0 errors, 0 warnings."
