"""Every format gives the same boxes, however its files were saved."""

import json
import random
import re
import warnings

import pytest
from commands import command, succeeds
from exports import EXPECTED, EXPORTS, NAMES, coco, contents, voc, written, yolo, zipped

import darkcl
from darkcl.datasets.opening import open_dataset

CLEAN = NAMES, EXPECTED, []
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "capital keys": lambda text: re.sub(r'</?\w+>|"\w+":|(?m:^\w+(:(?= |$)| =))', lambda key: key[0].upper(), text),
}


def state(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in [folder, *folder.rglob("*")]}


@pytest.mark.parametrize("export", EXPORTS)
def test_a_folder_or_a_zip_gives_the_same_boxes_and_is_not_written_to(export, tmp_path):
    before = state(folder := written(tmp_path / "outer/mine", EXPORTS[export]))
    for path in (folder, folder.parent, zipped(folder), zipped(folder.parent, "más/")):
        assert contents(path) == CLEAN
    assert state(folder) == before


@pytest.mark.parametrize("export", EXPORTS)
def test_files_as_people_save_them(export, tmp_path):
    for how, save in SAVED.items():
        files = {name: save(text) if isinstance(text, str) else text for name, text in EXPORTS[export].items()}
        assert contents(written(tmp_path / how, files)) == CLEAN, how


@pytest.mark.parametrize("export", sorted(EXPORTS.keys() - {"cvat-darknet"}))
def test_file_names_in_another_case(export, tmp_path):
    assert contents(written(tmp_path, {name.upper(): each for name, each in EXPORTS[export].items()})) == CLEAN


@pytest.mark.parametrize(
    ("export", "file"),
    [
        ("ultralytics", "set.yaml"),
        ("coco", "annotations/instances_valid2017.json"),
        ("roboflow-coco", "valid/_annotations.coco.json"),
    ],
)
def test_a_data_set_named_by_its_file(export, file, tmp_path, monkeypatch):
    path = written(tmp_path, EXPORTS[export]) / file
    monkeypatch.chdir(path.parent)
    for spelling in (path, path.name):
        assert list(contents(spelling)[1].values())[-1] == EXPECTED["valid"]


@pytest.mark.parametrize("export", ["ultralytics", "cvat-voc", "roboflow-coco"])
def test_a_data_set_inside_a_project(export, tmp_path):
    written(tmp_path, {"runs/chart.png": 1, "requirements.txt": ""})
    written(tmp_path / "first", EXPORTS[export])
    assert contents(tmp_path) == CLEAN


@pytest.mark.parametrize("export", ["ultralytics", "cvat-voc", "roboflow-coco"])
def test_two_data_sets_are_not_mixed(export, tmp_path):
    written(tmp_path / "first", EXPORTS[export])
    with pytest.raises(darkcl.FormatError, match="name the one to use"):
        contents(written(tmp_path / "second", EXPORTS[export]).parent)


def test_training_pictures_do_not_stand_in_for_a_lost_validation_split(detector, tmp_path):
    text = "train: ../train/images\nval: ../gone/images\nnames: [a, b, c]\nroboflow: {version: 1}"
    roboflow = written(tmp_path / "roboflow", EXPORTS["roboflow-polygons"] | {"data.yaml": text})
    assert "line 2: warning: there is no '../gone/images'" in succeeds("check", roboflow, cwd=tmp_path).out
    emptied = written(tmp_path / "coco", EXPORTS["roboflow-coco"] | {"valid/_annotations.coco.json": ""})
    for folder in (
        roboflow,
        emptied,
        written(tmp_path / "voc", EXPORTS["cvat-voc"] | {"ImageSets/Main/valid.txt": ""}),
    ):
        with pytest.raises(darkcl.FormatError, match=r"there is no|not valid JSON|no labelled box"):
            darkcl.evaluate(darkcl.load(*detector), folder)


def test_every_format_gives_the_same_scores_and_counts(detector, tmp_path):
    network, scores, tables = darkcl.load(*detector, ["Vaca_Añil", "ant", "honeybee"]), [], set()
    for export, files in EXPORTS.items():
        scores.append(darkcl.evaluate(network, path := zipped(written(tmp_path / export, files))).to_dict())
        tables.add(succeeds("check", path, cwd=tmp_path).out.partition("Boxes per class")[2].rpartition("\n\n")[0])
    assert all(each == scores[0] for each in scores)
    assert {name: each["labelled"] for name, each in scores[0]["per_class"].items()} == dict.fromkeys(network.names, 1)
    assert len(tables) == 1
    assert re.search(r"vaca añil +1 +1", tables.pop())


def test_crowd_and_difficult_boxes_are_kept_apart(tmp_path):
    first, *rest = EXPECTED["valid"]["3"]
    crowded = {"a.json": coco("valid").replace('"iscrowd": 0', '"iscrowd": 1', 1)}
    hard = {"3.xml": EXPORTS["cvat-voc"]["Annotations/3.xml"].replace("<difficult>0", "<difficult>1", 1)}
    for kind, files in (("crowds", crowded), ("difficult", hard)):
        folder = written(tmp_path / kind, files | {"3.png": 3, "4.png": 4})
        assert [contents(folder, each)[1]["all"]["3"] for each in (kind, "boxes")] == [[first], rest]


def test_a_folder_for_each_class(tmp_path):
    files = {"train/dog/1.png": 1, "train/cat/old/dog.png": 2, "val/dog/3.png": 3, "test/4.png": 4}
    with open_dataset(zipped(written(tmp_path / "pets", files), "pets/")) as dataset:
        assert (dataset.is_classifier, dataset.names) == (True, ["cat", "dog"])
        found = {key: split.classes(split.samples, dataset.names, print) for key, split in dataset.splits.items()}
        picture = dataset.validation.samples[0].picture
    assert {key: list(each.values()) for key, each in found.items()} == {"train": [0, 1], "valid": [1]}
    assert not picture.exists()


@pytest.mark.parametrize(
    ("folders", "names", "split"),
    [
        (["bus", "train"], ["bus", "train"], "all"),
        (["invalid", "valid"], ["invalid", "valid"], "all"),
        (["test1", "train"], None, "train"),
    ],
)
def test_a_class_may_have_the_name_of_a_split(folders, names, split, tmp_path):
    with open_dataset(written(tmp_path, {f"{folder}/1.png": 1 for folder in folders}), is_classifier=True) as dataset:
        assert (dataset.names, list(dataset.splits)) == (names, [split])


def test_two_folders_for_one_split_are_refused(tmp_path):
    with pytest.raises(darkcl.FormatError, match=r"has both .*val and .*valid, so"):
        contents(written(tmp_path, {"val/dog/1.png": 1, "valid/dog/2.png": 2}))


def test_yaml_is_never_run_and_its_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "val: images/valid\nnames: [no, 007, null]\ndownload: !!python/object/apply:os.mkdir [ran]\n"
    assert contents(written(tmp_path, EXPORTS["colab-yaml"] | {"data.yaml": text}))[0] == ["no", "007", "null"]
    with pytest.raises(darkcl.FormatError, match=r"line 1: there is no 'gone' .* never runs `download`"):
        contents(written(tmp_path, {"data.yaml": text.replace("images/valid", "gone")}))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("export", "file", "old", "new", "message"),
    [
        ("ultralytics", "labels/valid/3.txt", "\n0 ", "\n3 ", "the class id is 3"),
        ("ultralytics", "set.yaml", "[images/train]", "images/gone", "there is no 'images/gone'"),
        ("ultralytics", "set.yaml", "  0:", "  5:", "numbered 0 to 2, but none is 0"),
        ("ultralytics", "set.yaml", "  1:", "\t1:", "not valid YAML"),
        ("roboflow-polygons", "data.yaml", "nc: 3", "nc: 4", "`nc` is 4, but there are 3 names"),
        ("roboflow-coco", "valid/_annotations.coco.json", '{\n   "image_id": 4', '{"image_id": 9', "no image has"),
        ("roboflow-coco", "valid/_annotations.coco.json", '"iscrowd":', "iscrowd:", "not valid JSON"),
        ("cvat-voc", "Annotations/3.xml", "<object>\n<name>ant</name>", "<object>", "has no <name>"),
        ("cvat-voc", "Annotations/3.xml", "</size>", "</sighs>", "not valid XML: mismatched tag"),
    ],
)
def test_faults_are_named_by_file_and_line(export, file, old, new, message, tmp_path):
    text = EXPORTS[export][file]
    line = text[: text.index(old) + old.startswith("\n")].count("\n") + 1
    zipped(written(tmp_path / "set", EXPORTS[export] | {file: text.replace(old, new, 1)}))
    done = command("check", "set.zip", cwd=tmp_path)
    assert done.code == 1
    assert re.search(rf"set\.zip.{file.replace('/', '.')}, line {line}\b.*{message}", done.out + done.err)


@pytest.mark.parametrize("box", [[5, 5, -1, 5], [900, 5, 5, 5], [1, 2, 3], [1, 2, "3,5", 4], [1, 2, 3, float("nan")]])
def test_a_bad_box_is_left_out(box, tmp_path):
    document = json.loads(coco("valid"))
    document["annotations"][2]["bbox"] = box
    _, splits, (error,) = contents(written(tmp_path, {"a.json": json.dumps(document), "3.png": 3, "4.png": 4}))
    assert splits["all"] == EXPECTED["valid"] | {"4": []}
    assert "a.json, line 1: annotations[2]: " in error


@pytest.mark.parametrize(
    "labels",
    [
        {"4.xml": voc("4.png", [(0, 5, 5, 5, 5), (2, 7, 1, 19, 30)])},
        {"4.txt": yolo([(0, 5, 5, 5, 9), (2, 7, 1, 19, 30)])},
        {"3.png": 3, "a.json": coco("valid").replace("12,\n    9", "0,\n    9")},
    ],
)
def test_a_stray_click_is_left_out_with_a_warning(labels, tmp_path):
    assert contents(written(tmp_path, labels | {"4.png": 4}))[1]["all"]["4"] == EXPECTED["valid"]["4"]
    assert re.search(r"line \d+: warning: .* is empty, and so is left out", succeeds("check", ".", cwd=tmp_path).out)


def test_cvats_rotated_boxes_become_the_boxes_around_them(tmp_path):
    turned = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes></object>"
    xml = voc("4.png", [(0, 20, 15, 40, 25)]).replace("</object>", turned)
    document = json.loads(coco("valid"))
    document["annotations"][2] |= {"category_id": 1, "bbox": [20, 15, 20, 10], "attributes": {"rotation": 270.0}}
    for name, text in {"4.xml": xml, "a.json": json.dumps(document)}.items():
        folder = written(tmp_path / name[0], {name: text, "3.png": 3, "4.png": 4})
        assert contents(folder)[1]["all"]["4"] == [("ant", 25, 10, 35, 30)]


@pytest.mark.parametrize(
    ("export", "file"), [("cvat-voc", "Annotations/4.xml"), ("roboflow-coco", "valid/_annotations.coco.json")]
)
def test_a_class_is_the_same_however_one_file_spells_it(export, file, tmp_path):
    text = EXPORTS[export][file].replace("\\u00f1", "ñ")
    assert contents(written(tmp_path, EXPORTS[export] | {file: text.replace("a añ", "a\xa0an\u0303")})) == CLEAN
    written(tmp_path, {file: text.replace("vaca", "Vaca")})
    assert "differ only in letter case" in succeeds("check", ".", cwd=tmp_path).out


def test_a_picture_that_two_folders_have_is_not_guessed(tmp_path):
    with pytest.raises(darkcl.FormatError, match=r"may be .*1.png or .*1.png"):
        contents(written(tmp_path, {"xml/1.xml": voc("1.png", []), "a/1.png": 1, "b/1.png": 2}))


@pytest.mark.parametrize(
    ("export", "file"),
    [
        ("cvat-yaml", "data.yaml"),
        ("cvat-yaml", "valid.txt"),
        ("roboflow-polygons", "valid/labels/3.txt"),
        ("roboflow-coco", "valid/_annotations.coco.json"),
        ("cvat-coco-polygons", "annotations/instances_valid.json"),
        ("cvat-voc", "Annotations/3.xml"),
        ("cvat-voc", "ImageSets/Main/valid.txt"),
    ],
)
def test_mangled_files_give_sound_boxes_or_a_clear_error(export, file, tmp_path):
    rng, outcomes, folder = random.Random(file), set(), written(tmp_path, EXPORTS[export])
    words = [
        "",
        "-1",
        "1e999",
        "9" * 400,
        "null",
        "[]",
        "{}",
        "[[1]]",
        '""',
        '"\\u0000"',
        '"\\ud800"',
        "*a",
        "..",
        "\0",
    ]
    for _ in range(80):
        tokens = re.findall(r'"[^"]*"|[\w.]+|\s+|.', EXPORTS[export][file])
        for _ in range(rng.randint(1, 2)):
            tokens[rng.randrange(len(tokens))] = rng.choice(rng.choice([words, tokens]))
        written(folder, {file: "".join(tokens)})
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", darkcl.DarkclWarning)
                _, splits, errors = contents(folder)
        except darkcl.FormatError:
            outcomes.add("faulty")
            continue
        outcomes.add("faulty" if errors else "read")
        for _, left, top, right, bottom in (box for own in splits.values() for boxes in own.values() for box in boxes):
            assert -200 < left <= right < 200 and -200 < top <= bottom < 200
    assert outcomes == {"read", "faulty"}
