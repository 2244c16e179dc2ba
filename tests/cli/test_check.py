"""`darkcl check`."""

import re

import pytest
from commands import append, command, rotated_exif, succeeds, write_data_set, write_files
from PIL import Image
from support import native, random_picture


@pytest.fixture
def folder(tmp_path):
    write_data_set(tmp_path)
    return tmp_path


def problems(done):
    return [line for line in done.lines if ": error: " in line or ": warning: " in line]


def row(done, title):
    return re.search(rf"{re.escape(title)} +(.*)", done.out)[1].split()


def test_a_sound_set_from_any_folder(folder, detector):
    write_files(folder, {"pictures/1.txt": "", "pictures/2.txt": "1 .5 .5 .1 .1\n"})
    done = succeeds("check", folder / "obj.data", detector[0], cwd=folder / "pictures")
    assert [row(done, title) for title in ("ant", "bee", "(pictures)", "no box)")] == [["1"], ["2"], ["3"], ["1"]]
    assert done.lines[-1] == "0 errors, 0 warnings."


def test_each_problem_is_reported_once_with_its_file_and_line(folder):
    Image.fromarray(random_picture()).save(folder / "turned.jpg", exif=rotated_exif())
    train = "gone.png cut.png bare.png turned.jpg pictures/../pictures/1.png gone.png cut.png turned.png"
    write_files(folder, {"train.txt": train.replace(" ", "\r\n"), "bare.png": 1, "turned.png": 1})
    write_files(folder, {"cut.png": (folder / "bare.png").read_bytes()[:999], "cut.txt": "", "turned.txt": ""})
    append(folder / "pictures/1.txt", "3 .5 .5 .1 .1\n0 30 20 8 8\n0 .5 .5 0 .1\n0 .5 .5 .1 .2\n")
    append(folder / "obj.data", "train = train.txt\n")
    done = command("check", "obj.data", cwd=folder)
    expected = [
        "train.txt, line 1: error: the picture gone.png is missing",
        "train.txt, line 2: error: cannot read the picture cut.png",
        "train.txt, line 3: error: the label file bare.txt is missing",
        "train.txt, line 4: warning: turned.jpg is rotated",
        "train.txt, line 7: warning: cut.png is listed twice: see train.txt, line 2",
        "train.txt, line 8: warning: turned.png shares the label file turned.txt",
        "valid.txt, line 1: warning: pictures/1.png is in both lists: see train.txt, line 5",
        "1.txt, line 4: error: the class id is 3",
        "1.txt, line 5: error: the box 30 20 8 8 looks like pixel coordinates",
        "1.txt, line 6: error: the box 0.5 0.5 0 0.1 is empty",
        "1.txt, line 7: warning: the box repeats line 1",
    ]
    assert [done.out.count(native(each)) for each in expected] == [1] * len(expected)
    assert (done.code, done.lines[-1]) == (1, "6 errors, 5 warnings, 1 rotated photo.")


def test_counts_that_disagree(folder, detector):
    write_files(folder, {"obj.data": "classes = 4\nvalid = valid.txt\nnames = obj.names\n", "obj.names": "ant\nbee"})
    assert problems(command("check", "obj.data", "detector.cfg", cwd=folder)) == [
        "obj.data, line 1: error: the numbers of classes disagree: detector.cfg has 3, classes= has 4, obj.names has 2"
    ]


def test_a_missing_file_does_not_end_the_check(folder):
    append(folder / "obj.data", "train = gone.txt\n")
    (folder / "obj.names").unlink()
    append(folder / "pictures/2.txt", "9 .5 .5 .1 .1\n")
    places = [line.split(":")[0] for line in problems(command("check", "obj.data", cwd=folder))]
    assert places == ["obj.data, line 3", "obj.data, line 4", native("pictures/2.txt, line 4")]


def test_one_list_for_both_uses_and_a_class_with_no_box_are_warnings(folder):
    write_files(folder, {"obj.data": "train=valid.txt\nvalid=valid.txt\nnames=obj.names", "obj.names": "a\nb\nc\n[b]d"})
    done = succeeds("check", "obj.data", cwd=folder)
    assert [line.split("warning: ")[1] for line in problems(done)] == [
        "valid= and train= are one list, so every picture is in both",
        "train= has no example of 1 of the 4 classes: [b]d",
        "valid= has no example of 1 of the 4 classes: [b]d",
    ]
    assert row(done, "   [b]d") == ["0", "0"]


def test_a_classifiers_set(tmp_path):
    pictures = dict.fromkeys(["ant/1.png", "2_bee.png", "3_bee.png", "4.png"], 0)
    files = {"c.data": "train = list\nlabels = labels\n", "labels": "ant\nbee\n", "list": "\n".join(pictures)}
    write_files(tmp_path, pictures | files)
    done = command("check", "c.data", cwd=tmp_path)
    assert problems(done) == ["list, line 4: error: the path 4.png holds no class's label"]
    assert (row(done, " ant"), row(done, " bee")) == (["1"], ["2"])


def test_a_damaged_jpeg_is_a_warning_and_a_missing_end_marker_is_nothing(folder):
    Image.fromarray(random_picture(128, 128)).save(folder / "a.jpg")
    data = (folder / "a.jpg").read_bytes()
    write_files(folder, {"a.jpg": data[:-2], "b.jpg": data[:2000] + data[2500:], "a.txt": "", "b.txt": ""})
    append(folder / "valid.txt", "\na.jpg\nb.jpg\n")
    (problem,) = problems(succeeds("check", "obj.data", cwd=folder))
    assert "warning: b.jpg is damaged" in problem
