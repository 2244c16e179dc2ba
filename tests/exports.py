"""One small data set, laid out as each labelling tool exports it."""

import json
import zipfile

from commands import write_files
from support import random_picture

from darkcl.datasets.opening import open_dataset

NAMES = ["ant", "honey bee", "vaca añil"]
HEIGHT, WIDTH = random_picture().shape[:2]
# By split and picture: class, left, top, right and bottom.
BOXES = {
    "train": {"1": [(0, 2, 3, 20, 15), (2, 10, 8, 30, 28)], "2": []},
    "valid": {"3": [(1, 0, 0, 12, 9), (0, 5, 6, 25, 26)], "4": [(2, 7, 1, 19, 30)]},
}
PICTURES = [(split, stem, boxes) for split, own in BOXES.items() for stem, boxes in own.items()]
EXPECTED = {
    split: {stem: [(NAMES[i], *corners) for i, *corners in boxes] for stem, boxes in own.items()}
    for split, own in BOXES.items()
}


def yolo(boxes, polygons=False):
    lines = []
    for class_id, *corners in boxes:
        left, top, right, bottom = (value / side for value, side in zip(corners, [WIDTH, HEIGHT] * 2, strict=True))
        x, y = (left + right) / 2, (top + bottom) / 2
        numbers = [left, y, x, top, right, y, x, bottom] if polygons else [x, y, right - left, bottom - top]
        lines.append(" ".join(map(str, [class_id, *numbers])) + "\n")
    return "".join(lines)


def coco(split, file_name="{}.png", ids=(1, 7, 90), parent=False, polygons=False):
    categories = [{"id": i, "name": name, "supercategory": "set"} for i, name in zip(ids, NAMES, strict=True)][::-1]
    categories += [{"id": 0, "name": "set", "supercategory": "none"}] * parent
    images = [{"id": int(s), "file_name": file_name.format(s), "width": WIDTH, "height": HEIGHT} for s in BOXES[split]]
    annotations = [
        {"image_id": int(stem), "category_id": ids[i], "iscrowd": 0}
        | ({"segmentation": [[a, b, c, b, c, d]]} if polygons else {"bbox": [a, b, c - a, d - b]})
        for stem, boxes in BOXES[split].items()
        for i, a, b, c, d in boxes
    ]
    return json.dumps({"images": images, "categories": categories, "annotations": annotations}, indent=1)


def voc(file_name, boxes, size=(WIDTH, HEIGHT)):
    objects = "".join(
        f"<object>\n<name>{NAMES[i]}</name><difficult>0</difficult>\n"
        f"<bndbox><xmin>{a}</xmin><ymin>{b}</ymin><xmax>{c}</xmax><ymax>{d}</ymax></bndbox>\n</object>\n"
        for i, a, b, c, d in boxes
    )
    return (
        f'<?xml version="1.0"?>\n<annotation>\n<filename>{file_name}</filename>\n'
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size>\n{objects}</annotation>\n"
    )


def each_picture(picture, label=None, write=yolo):
    files = {picture.format(split, stem): int(stem) for split, stem, _ in PICTURES}
    return files | {label.format(split, stem): write(boxes) for split, stem, boxes in PICTURES if label}


def lists(name, line):
    return {name.format(split): "".join(line.format(split, s) + "\n" for s in own) for split, own in BOXES.items()}


_LINES = "".join(f"{name}\n" for name in NAMES)
_NUMBERED = "names:\n" + "".join(f"  {i}: {name}\n" for i, name in enumerate(NAMES))
_ULTRALYTICS = each_picture("images/{}/{}.png", "labels/{}/{}.txt")

EXPORTS = {
    "cvat-darknet": each_picture("obj_{}_data/{}.png", "obj_{}_data/{}.txt")
    | lists("{}.txt", "data/obj_{}_data/{}.png")
    | {"obj.names": _LINES}
    | {"obj.data": "classes = 3\ntrain = data/train.txt\nvalid = data/valid.txt\nnames = data/obj.names\n"},
    "roboflow-darknet": each_picture("{}/{}.png", "{}/{}.txt") | {f"{s}/_darknet.labels": _LINES for s in BOXES},
    "label-studio-yolo": _ULTRALYTICS | {"classes.txt": _LINES, "notes.json": '{"categories": []}'},
    "ultralytics": _ULTRALYTICS
    | {"set.yaml": f"path: ../datasets/set\ntrain: [images/train]\nval: images/valid\ntest:\n{_NUMBERED}"},
    "colab-yaml": _ULTRALYTICS
    | {"data.yaml": f"train: /content/set/images/train\nval: C:\\set\\images\\valid\n{_NUMBERED}"},
    "cvat-yaml": _ULTRALYTICS
    | lists("{}.txt", "data/images/{}/{}.png")
    | {"data.yaml": f"path: .\nTrain: train.txt\nValidation: valid.txt\n{_NUMBERED}"},
    "roboflow-polygons": each_picture("{}/images/{}.png", "{}/labels/{}.txt", lambda boxes: yolo(boxes, True))
    | {"data.yaml": f"train: ../train/images\nval: ../valid/images\nnc: 3\nnames: {NAMES}\n"},
    "pose": each_picture("images/{}/{}.png", "labels/{}/{}.txt", lambda b: yolo(b).replace("\n", " .9 .9 0 0\n"))
    | {"data.yaml": f"train: images/train\nval: images/valid\nkpt_shape: [2, 2]\n{_NUMBERED}"},
    "coco": each_picture("{}2017/{}.png")
    | {f"annotations/instances_{split}2017.json": coco(split) for split in BOXES}
    | {"annotations/captions_valid2017.json": '{"images": []}'},
    "cvat-coco-polygons": each_picture("images/{}/{}.png")
    | {f"annotations/instances_{split}.json": coco(split, polygons=True) for split in BOXES},
    "roboflow-coco": each_picture("{}/{}.png")
    | {f"{split}/_annotations.coco.json": coco(split, ids=(1, 2, 3), parent=True) for split in BOXES},
    "label-studio-coco": each_picture("{}/images/{}.png")
    | {f"{split}/result.json": coco(split, "..\\..\\media\\upload\\1\\{}.png", (0, 1, 2)) for split in BOXES},
    "cvat-voc": each_picture("JPEGImages/{1}.png")
    | each_picture("SegmentationClass/{1}.png")
    | {f"Annotations/{stem}.xml": voc(f"{stem}.png", boxes) for _, stem, boxes in PICTURES if boxes}
    | lists("ImageSets/Main/{}.txt", "{1}")
    | {"labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\n" + _LINES.replace("\n", ":1,2,3::\n")},
    "labelimg-renamed": each_picture("{}/{}.png", "{}/{}.xml", lambda boxes: voc("1.png", boxes, size=(0, 0))),
}


def written(folder, files):
    write_files(folder, files)
    return folder


def zipped(folder, prefix=""):
    with zipfile.ZipFile(path := folder.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        for each in sorted(folder.rglob("*")):
            archive.write(each, prefix + each.relative_to(folder).as_posix())
    return path


def contents(path, kind="boxes"):
    """The names, the boxes in the form of EXPECTED, and the errors."""
    problems, splits = [], {}
    with open_dataset(path) as dataset:
        report, names = dataset.reporting(problems.append), dataset.names
        for problem in dataset.problems:
            report(problem)
        for key, split in dataset.splits.items():
            truth = split.annotations(split.usable(report), len(names or NAMES), report)
            splits[key] = {s.picture.stem: _in_pixels(getattr(each, kind), names or NAMES) for s, each in truth.items()}
    return names, splits, [str(problem) for problem in problems if not problem.is_warning]


def _in_pixels(labels, names):
    boxes = (labels.boxes.astype(float) * ([WIDTH, HEIGHT] * 2)).tolist()
    return [
        (names[i], *(round(value, 3) for value in (x - w / 2, y - h / 2, x + w / 2, y + h / 2)))
        for i, (x, y, w, h) in zip(labels.class_id, boxes, strict=True)
    ]
