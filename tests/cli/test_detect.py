"""Detecting and classifying from the command line, and what ordinary mistakes lead to."""

import json
import os
import re
import subprocess
import sys
import tracemalloc
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from commands import command, refusal, rotated_exif, succeeds, write_data_set, write_files
from PIL import Image
from support import DETECTOR, WINDOWS, assert_same_boxes, native, random_picture, rows_of, run_command

import darkcl
from darkcl.cli.darknet_lines import detection_lines
from darkcl.cli.sources import sources_of
from darkcl.cli.verbs import CLASSIFIER_VERBS, DETECTOR_VERBS, LEFT_OUT, RNN_VERBS, VERBS
from darkcl.ranks.group import SINGLE_PROCESS

GROUPS = {"": VERBS, "detector": DETECTOR_VERBS, "classifier": CLASSIFIER_VERBS, "rnn": RNN_VERBS}
ON_OTHER_PAGES = ("serve", "doctor", "tune", "export", "demo")

TIMING = re.compile(r"(.+): Predicted in \d+\.\d{6} milli-seconds\.")


@pytest.fixture
def test(detector, tmp_path):
    """`detector test`, up to its pictures."""
    write_data_set(tmp_path)
    return ["detector", "test", "obj.data", *detector]


def pictures_timed(output):
    return TIMING.findall(output.replace("Enter Image Path: ", ""))


def test_detections_are_printed_written_and_drawn(test, detector, photo, tmp_path):
    done = succeeds(*test, "-ext_output", "photo.png", "-dont_show", "-out", "out.json", cwd=tmp_path)
    found = darkcl.load(*detector).detect(photo)
    assert pictures_timed(done.lines[0]) == ["photo.png"]
    line = r"(ant|bee|cow): \d+%\t\(left_x: (.{4})   top_y: .{4}   width: .{4}   height: .{4}\)"
    lefts = [int(re.fullmatch(line, each)[2]) for each in done.lines[1:]]
    assert lefts == sorted(found.xyxy[:, 0].round()) != []
    (frame,) = json.loads((tmp_path / "out.json").read_text())
    assert (frame["frame_id"], frame["filename"]) == (1, "photo.png")
    rows = [[each["class_id"], each["confidence"], *each["relative_coordinates"].values()] for each in frame["objects"]]
    assert_same_boxes(rows, rows_of(found), 1e-6)
    assert to_size(tmp_path / "predictions.jpg") == (60, 40)


def to_size(path):
    with Image.open(path) as image:
        return image.size


def test_each_forks_order_of_lines():
    left, middle, right = [0.2, 0.5, 0.1, 0.1], [0.5, 0.5, 0.1, 0.1], [0.8, 0.5, 0.1, 0.1]
    boxes, scores = np.array([middle, left, right, middle], np.float32), np.array([0.9, 0.8, 0.7, 0.6], np.float32)
    found = darkcl.Detections(boxes, scores, np.array([1, 0, 2, 0]), ["b", "a", "c", "a"], (10, 10))
    assert list(detection_lines(found, False)) == ["a: 80%", "b: 90%", "a: 60%", "c: 70%"]
    assert list(detection_lines(found, False, "pjreddie")) == ["c: 70%", "a: 60%", "b: 90%", "a: 80%"]


def test_pjreddies_lines_threshold_and_out(test, detector, photo, tmp_path):
    done = succeeds(*test, "photo.png", "-out", "drawn", "-dialect", "pjreddie", cwd=tmp_path)
    assert re.fullmatch(r"photo.png: Predicted in \d+\.\d{6} seconds\.", done.lines[0])
    assert len(done.lines) - 1 == len(darkcl.load(*detector, dialect="pjreddie").detect(photo, 0.5))
    assert [path.name for path in tmp_path.glob("*.jpg")] == ["drawn.jpg"]


def test_a_bad_picture_is_named_and_the_rest_still_run(test, tmp_path):
    write_files(tmp_path, {"pictures/2.png": "<html>", "pictures/._1.png": "a Mac's litter"})
    done = command(*test, "gone.png", "pictures", "-out", "out.json", cwd=tmp_path)
    assert done.code == 1
    assert [error.split(":")[0].split()[-1] for error in done.errors] == ["gone.png", native("pictures/2.png")]
    frames = json.loads((tmp_path / "out.json").read_text())
    expected = [native("pictures/1.png"), native("pictures/3.png")]
    assert [frame["filename"] for frame in frames] == pictures_timed(done.out) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_windows_list_on_stdin(test, encoding, tmp_path):
    write_files(tmp_path, {"my pictures/é.png": 1})
    done = run_command(*test, cwd=tmp_path, stdin='pictures/1.png \r\n\r\n"my pictures\\é.png"'.encode(encoding))
    assert (done.returncode, pictures_timed(done.stdout)) == (0, ["pictures/1.png", native("my pictures/é.png")])


def test_a_list_on_stdin_takes_memory_by_its_size(tmp_path, monkeypatch):
    write_files(tmp_path, {"list.txt": "a.png\nb.png\n"})
    with (tmp_path / "list.txt").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        tracemalloc.start()
        try:
            assert sources_of([], SINGLE_PROCESS).items == ["a.png", "b.png"]
            assert tracemalloc.get_traced_memory()[1] < 16 << 20
        finally:
            tracemalloc.stop()


def test_no_picture_and_no_stdin(test, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    assert "name a picture" in refusal(*test, cwd=tmp_path)


def started(*arguments, cwd, **streams):
    env = {**os.environ, "TERM": "xterm"}
    return subprocess.Popen([sys.executable, "-m", "darkcl", *map(str, arguments)], cwd=cwd, env=env, **streams)


def test_a_program_that_waits_for_each_answer_gets_it(test, tmp_path):
    with started(*test, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        child.stdin.write(b"pictures/1.png\n")
        said = b""
        while said.count(b"Enter Image Path: ") < 2 and (more := child.stdout.read(1 << 16)):
            said += more
        assert pictures_timed(said.decode()) == ["pictures/1.png"]
        assert (tmp_path / "predictions.jpg").exists()
        child.stdin.close()
        assert child.wait() == 0


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="this needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar_and_stdout_does_not(test, tmp_path):
    screen, terminal = os.openpty()
    with (tmp_path / "out").open("w") as out, started(*test, "pictures", cwd=tmp_path, stdout=out, stderr=terminal):
        os.close(terminal)
        shown = b""
        with suppress(OSError), os.fdopen(screen, "rb", 0) as reader:
            while more := reader.read(1 << 16):
                shown += more
    assert re.search(rb"Pictures .*\d/3", shown)
    assert len(pictures_timed(printed := (tmp_path / "out").read_text())) == 3
    assert "\x1b" not in printed


def test_users_text_stays_text(test, tmp_path):
    name = "a 'b' [red].png" if WINDOWS else 'a "b" \\ [red].png'
    write_files(tmp_path, {name: 1, "obj.names": '"\\\x1b[2J\n' * 3})
    done = succeeds(*test, name, "-out", "out.json", cwd=tmp_path)
    (frame,) = json.loads((tmp_path / "out.json").read_text())
    assert (frame["filename"], frame["objects"][0]["name"]) == (name, '"\\\x1b[2J')
    assert "\x1b" not in done.out


def test_save_labels_keeps_ground_truth(test, detector, photo, tmp_path):
    truth = (tmp_path / "pictures/1.txt").read_text()
    assert "1.txt already exists" in refusal(*test, "pictures/1.png", photo, "-save_labels", cwd=tmp_path)
    assert (tmp_path / "pictures/1.txt").read_text() == truth
    best = {tuple(row[2:]): row for row in rows_of(darkcl.load(*detector).detect(photo))[::-1]}
    assert_same_boxes(
        np.insert(np.loadtxt(tmp_path / "photo.txt"), 1, 0, 1), [[r[0], 0, *r[2:]] for r in best.values()]
    )
    succeeds(*test, photo, "-save_labels", cwd=tmp_path)
    succeeds(*test, "pictures/1.png", "-save_labels", "-overwrite_labels", cwd=tmp_path)
    assert (tmp_path / "pictures/1.txt").read_text() != truth


def test_no_output_replaces_an_input(test, photo, tmp_path):
    write_files(tmp_path, {"predictions.jpg": 1})
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    assert "one of the inputs" in refusal(*test, photo, "-out", "obj.names", cwd=tmp_path)
    assert "-out names a JSON file" in refusal(*test, "-out", photo, cwd=tmp_path)
    assert "no boxes are drawn" in succeeds(*test, "predictions.jpg", photo, cwd=tmp_path).err
    assert {path: path.read_bytes() for path in before} == before
    assert pictures_timed(succeeds(*test, ".", cwd=tmp_path).out) == ["photo.png"]


def test_exif_rotation_and_its_switch(test, tmp_path):
    Image.fromarray(random_picture()).save(tmp_path / "turned.jpg", exif=rotated_exif())
    for flags, size in (([], (40, 60)), (["-no_exif"], (60, 40))):
        succeeds(*test, "turned.jpg", *flags, cwd=tmp_path)
        assert to_size(tmp_path / "predictions.jpg") == size


def test_the_cfgs_letter_box_is_honoured_and_its_batch_is_not(test, detector, photo, tmp_path):
    Image.fromarray(random_picture(30, 50)).save(photo)
    stretched, boxed = (succeeds(*test, photo, *flags, cwd=tmp_path).lines[1:] for flags in ([], ["-letter_box"]))
    detector[0].write_text(DETECTOR.replace("[net]", "[net]\nbatch=64\nsubdivisions=8\nletter_box=1"))
    assert succeeds(*test, photo, cwd=tmp_path).lines[1:] == boxed != stretched


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("classes=3", "classes=4", r"line \d+: filters=16 should be filters=18.* 2 masks x \(4 classes \+ 5\)"),
        ("width=48", "width=41600000", "line 2: width=41600000 .* at most 16384"),
        ("width=48", "width=50", r"layer 13 \[route\].*26x16.*25x16.*nearest sizes that work: 48x32 and 52x32"),
        ("filters=8", "filters=8\ndontload=1", r"has \d+ bytes, but .* needs \d+"),
    ],
)
def test_a_wrong_cfg(old, new, message, test, detector, photo, tmp_path):
    detector[0].write_text(DETECTOR.replace(old, new))
    assert re.search(message, refusal(*test, photo, cwd=tmp_path))


def test_the_wrong_number_of_names(test, photo, tmp_path):
    write_files(tmp_path, {"obj.names": "ant\nbee\n"})
    assert re.search(r"obj.names has 2 names, but .*detector.cfg has 3 classes", refusal(*test, photo, cwd=tmp_path))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("detect a.cfg b c -tresh .9", "no flag -tresh (did you mean -thresh?)"),
        ("detect a.cfg b c --thresh .9", "did you mean -thresh?"),
        ("detect a.cfg b c -thresh 25", "25 is not a number from 0 to 1"),
        ("detect a.cfg b c -thresh 0,5", "0,5 is not a number from 0 to 1"),
        ("detect a.cfg b c -thresh nan", "nan is not a number from 0 to 1"),
        ("-thresh .1 detect a.cfg b c -thresh .2", "-thresh is given twice"),
        ("detect a.cfg b c -thresh", "-thresh"),
        ("detect a.cfg b c", "a.cfg: No such file"),
        ("detector test a b c -benchmark_layers", "darkcl bench"),
        ("detector tset", "did you mean test?"),
        ("detecter test", "did you mean detector?"),
        ("detector map a", "Missing argument 'CFG'"),
        ("-i 0 detector draw a b -map", "`detector draw` is not part of darkcl"),
    ],
)
def test_a_wrong_command_line(words, message, tmp_path):
    assert message in refusal(*words.split(), cwd=tmp_path)


def test_every_verb_that_is_left_out_says_so(tmp_path):
    for group, verbs in LEFT_OUT.items():
        for verb in verbs:
            words = [verb] if group == "darkcl" else [group, verb]
            assert f"`{' '.join(words)}` is not part of darkcl" in refusal(*words, "a.cfg", cwd=tmp_path)


def test_the_wrong_kind_of_model(detector, classifier, photo, tmp_path):
    assert "darkcl classify" in refusal("detect", *classifier, photo, cwd=tmp_path)
    assert "is a detector" in refusal("classify", *detector, photo, cwd=tmp_path)


def test_classifiers_lines(classifier, photo, tmp_path):
    write_files(tmp_path, {"c.data": "labels = c.list\ntop = 2\n", "c.list": "ant\nbee\ncow\n"})
    predict, names = ["classifier", "predict", "c.data", *classifier, "photo.png"], ["ant", "bee", "cow"]
    expected = [f"{name}: {score:f}" for name, score in darkcl.load(*classifier, names).classify(photo)]
    done = succeeds(*predict, cwd=tmp_path)
    assert (pictures_timed(done.out), done.lines[1:]) == (["photo.png"], expected[:2])
    assert succeeds(*predict, "-t", 1, cwd=tmp_path).lines[1:] == expected[:1]
    assert succeeds("classify", *classifier, photo, "-names", "c.list", cwd=tmp_path).lines[1:] == expected
    done = succeeds(*predict, "-dialect", "pjreddie", cwd=tmp_path)
    best = darkcl.load(*classifier, names, dialect="pjreddie").classify(photo, 2)
    assert done.lines == [f"{score * 100:5.2f}%: {name}" for name, score in best]
    assert re.search(r"photo.png: Predicted in [\d.]+ seconds\.", done.err)


def test_devices(detector, photo, tmp_path):
    (chosen,) = [row for row in json.loads(succeeds("devices", "-json", cwd=tmp_path).out) if row["default"]]
    assert chosen["name"] == darkcl.load(*detector).device
    assert re.search(rf"{chosen['index']} +\* +{re.escape(chosen['name'])}", succeeds("devices", cwd=tmp_path).out)
    assert "99" in refusal("-i", 99, "detect", *detector, photo, cwd=tmp_path)


def test_info(detector, tmp_path):
    described = json.loads(succeeds("info", detector[0], "-json", cwd=tmp_path).out)
    assert described["weights_bytes"] == detector[1].stat().st_size
    first = {"type": "convolutional", "c": 8, "h": 16, "w": 24, "outputs": 3072, "bflops": 3072 * 27 * 2 / 1e9}
    assert described["layers"][0] == first
    assert re.search(r"0 +convolutional +24 x 16 x 8", succeeds("info", detector[0], cwd=tmp_path).out)


def test_bench(detector, tmp_path):
    result = json.loads(succeeds("bench", *detector, "-json", cwd=tmp_path).out)
    assert (result["batch"], result["width"], result["height"]) == (1, 48, 32)
    assert min(result["forward_ms"], result["detect_ms"]) > 0


@pytest.mark.parametrize("group", GROUPS)
def test_a_groups_help_lists_its_commands(group, tmp_path):
    listed = re.findall(r"^  (\w+)  +\w", succeeds(*group.split(), "--help", cwd=tmp_path).out, re.MULTILINE)
    assert listed == sorted([*GROUPS[group], *(other for other in GROUPS if other and not group)])


@pytest.mark.parametrize(
    "words", [f"{group} {verb}".strip() for group in GROUPS for verb in GROUPS[group] if verb not in ON_OTHER_PAGES]
)
def test_every_command_and_flag_is_in_the_manual(words, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/commands.md").read_text()
    flags = re.findall(r"^  (-\w+)", succeeds(*words.split(), "--help", cwd=tmp_path).out, re.MULTILINE)
    assert [each for each in [words, *flags] if not re.search(rf"{each}\b", manual)] == []


def test_version(tmp_path):
    assert succeeds("--version", cwd=tmp_path).out == f"darkcl {darkcl.__version__}\n"


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("can't start new thread")])
def test_a_lack_of_memory_is_one_line(error, tmp_path, monkeypatch):
    monkeypatch.setattr("darkcl.cli.commands.devices.find_devices", Mock(side_effect=error))
    assert "out of memory" in refusal("devices", cwd=tmp_path)
