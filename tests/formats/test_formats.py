"""cfg, weights, `.data`, names, lists and labels, as people really save them."""

import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from commands import write_files
from support import CLASSIFIER, conv, net, run_command

from darkcl import DarkclWarning, FormatError
from darkcl.formats.data import read_data, read_list, read_names
from darkcl.formats.labels import PathClasses, label_path, read_labels
from darkcl.formats.text import MIB, decode_lines
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import Header, WeightsFile

SAVED_AS = {
    "plain": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "doubled cr": lambda text: text.replace("\n", "\r\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "blanks": lambda text: ("  " + text.replace("\n", " \t\n") + "\n\n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def file_of(content, name="file"):
    write_files(Path(), {name: content})
    return Path(name)


@pytest.mark.filterwarnings("ignore:.*is not UTF-8")
@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_every_kind_of_text_file_reads_the_same_however_it_is_saved(save):
    sections = read_cfg(file_of(save("# für Müller\n" + net(8, 4) + conv(5))))
    assert [(each.name, each.line) for each in sections] == [("net", 2), ("convolutional", 6)]
    assert (sections[0].integer("width"), sections[1].text("activation")) == (8, "leaky")
    data = read_data(file_of(save("classes = 2\nnames = mes données/é.names\n")))
    assert (data.integer("classes"), data.text("names")) == (2, "mes données/é.names")
    assert read_names(file_of(save("Fußgänger\ntraffic light\n"))) == ["Fußgänger", "traffic light"]
    assert read_list(file_of(save("a b.jpg\n\nseñal.jpg\n"))) == [(1, Path("a b.jpg")), (3, Path("señal.jpg"))]
    labels, problems = read_labels(file_of(save("1 0.5 .25 1 5e-1\n0\t0.5\t0.5\t0.5\t0.5\n")), 2)
    assert (labels.class_id.tolist(), labels.boxes[0].tolist(), problems) == ([1, 0], [0.5, 0.25, 1, 0.5], [])


@pytest.mark.filterwarnings("ignore:.*is not UTF-8")
def test_short_lists_of_names_in_any_script_are_not_garbled():
    words = ["cat", "Straße", "señal", "naïve", "猫", "кошка", "قطة", "€5", "???", "å", "ø", "data/img_001.jpg"]
    rng = np.random.default_rng(0)
    for _ in range(300):
        lines = rng.choice(words, rng.integers(1, 5)).tolist()
        text = "\n".join(lines)
        for encoding in ("utf-8", "utf-16", "cp1252"):
            if text.encode(encoding, "ignore").decode(encoding) == text:
                assert decode_lines(text.encode(encoding), "names") == lines


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "first section must be"),
        ("<!DOCTYPE html>\n<html>", "it is an HTML page"),
        ("classes = 3\n", "is not a Darknet cfg.*line 1"),
        (net(), "no layer"),
        (net().replace("width", "Width") + conv(1), r"needs a value for width= \(line 2 has 'Width'\)"),
        (net() + "[convolutional\n", "line 5.*neither"),
        (net() + "[convolutional]\nfilters 3\n", "line 6.*neither"),
        (net() + conv("3,5"), "line 6: filters=3,5 must be one number"),
        (net() + conv(2.5), "line 6: filters=2.5 must be a whole number"),
        (net() + conv("many"), "line 6.*'many', which is not a number"),
        (net() + "[convolutoinal]\n", "line 5.*did you mean convolutional"),
        (Header().pack() + bytes(64), "not a text file"),
        (b"#" * (2 * MIB + 1), "larger than 2 MiB"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_cfg_is_refused_with_its_cause(content, message):
    with pytest.raises(FormatError, match=message):
        DarknetModel(read_cfg(file_of(content)))


def test_the_first_of_a_repeated_key_wins_and_a_comment_is_dropped():
    with pytest.warns(DarkclWarning, match="line 2: 'width' is set again on line 3"):
        sections = read_cfg(file_of("[net]\nwidth = 8 # small\nwidth=16\nheight=4; low\n[avgpool]\n"))
    assert (sections[0].integer("width"), sections[0].integer("height")) == (8, 4)
    with pytest.warns(DarkclWarning, match="line 1: 'names' is set again on line 2"):
        assert read_data(file_of("names = c#/a.names # ours\nnames = b\n")).text("names") == "c#/a.names"


def test_a_data_file_may_have_capitals_and_quotes():
    data = read_data(file_of("Classes = \"3\"\nEVAL = 'coco'\n"))
    assert (data.integer("classes"), data.text("eval")) == (3, "coco")


def test_an_unread_key_is_a_warning_with_its_line():
    with pytest.warns(DarkclWarning, match=r"line 11: .* no key 'batch_normalise'.*did you mean batch_normalize"):
        DarknetModel(read_cfg(file_of(net() + conv(4, batch_normalise=1))))


def test_paths_are_tried_from_the_working_folder_and_then_from_the_files():
    write_files(Path(), {"a.txt": "", "set/a.txt": "", "set/my lists/b.txt": ""})
    data = read_data(file_of('one = a.txt\ntwo = "my lists\\b.txt"\nthree = c.txt\n', "set/obj.data"))
    assert (data.path("one"), data.path("two")) == (Path("a.txt"), Path("set/my lists/b.txt"))
    with pytest.raises(FormatError) as caught:
        data.path("three")
    assert f"{Path.cwd() / 'c.txt'} or {Path.cwd() / 'set/c.txt'}" in str(caught.value)


@pytest.mark.parametrize(
    ("start", "seen"), [(struct.pack("<4i", 0, 1, 0, 7), 7), (struct.pack("<3iq", 0, 2, 0, 1 << 40), 1 << 40)]
)
def test_both_sizes_of_weights_header(start, seen):
    weights = WeightsFile(file_of(start + struct.pack("<3f", 1, 2, 3)))
    weights.require(3, "a.cfg")
    assert (weights.header.seen, weights.header.pack(), weights.read(1, 2).tolist()) == (seen, start, [2, 3])


@pytest.mark.parametrize("layout", ["<4i", "<3iq"])
def test_a_transposed_file_may_have_either_header(layout):
    weights = WeightsFile(file_of(struct.pack(layout, 1001, 0, 0, 7) + struct.pack("<3f", 1, 2, 3)))
    weights.require(3, "a.cfg")
    assert (weights.header.transposed, weights.read(0, 3).tolist()) == (True, [1, 2, 3])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has 0 bytes, but a.cfg needs 1024"),
        (Header().pack() + bytes(500), "has 520 bytes, but a.cfg needs 1024"),
        (Header().pack() + bytes(2000), "has 2020 bytes, but a.cfg needs 1024"),
        (b"\n<!DOCTYPE html><html>", "an HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        (b"PK\x03\x04" + bytes(1020), r"PyTorch \.pt"),
        (b"\x80\x02\x8a\x0a", r"PyTorch \.pt"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_weights_are_refused_as_what_they_are(content, message):
    with pytest.raises(FormatError, match=message):
        DarknetModel(read_cfg(file_of(CLASSIFIER, "a.cfg")), WeightsFile(file_of(content)))


@pytest.mark.parametrize(
    ("picture", "label"),
    [
        ("images/raw_images.jpg.x.jpg", "images/raw_images.jpg.x.txt"),
        ("images/raw_images.jpg", "labels/raw_images.txt"),
        ("my_images/images/val2017/a.JPG", "my_images/labels/val2017/a.txt"),
        ("images/VOC/JPEGImages/a.jpg", "images/VOC/labels/a.txt"),
        ("images/set/raw/a.jpg", "labels/set/raw/a.txt"),
        ("set/photos/a.png", "set/labels/a.txt"),
        ("set/a.png", "set/labels/a.txt"),
    ],
)
def test_labels_are_found_beside_the_picture_or_in_a_labels_folder(picture, label):
    file_of("", label)
    assert label_path(Path(picture)).absolute() == Path(label).absolute()
    beside = file_of("", Path(picture).with_suffix(".txt"))
    assert label_path(Path(picture)) == beside


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("3 .5 .5 .1 .1", "class id is 3, but the 3 classes are numbered 0 to 2"),
        ("-1 .5 .5 .1 .1", "class id is -1"),
        ("0.5 .5 .5 .1 .1", "class id is 0.5"),
        ("dog .5 .5 .1 .1", "'dog' is not a number"),
        ("0 nan .5 .1 .1", "'nan' is not a number"),
        ("0 120 80 30 40", "pixel coordinates"),
        ("0 .5 .5 0 .1", "is empty"),
        ("0 .5 .5 .1 -.1", "is empty"),
        ("0 1.2 .5 .1 .1", "outside the picture"),
        ("0 0,5 0,5 0,1 0,1", "a point for decimals"),
        ("0,.5,.5,.1,.1", "spaces between"),
        ("0 .5 .5 .1", "has 4"),
        ("0 .5 .5 .1 .1 .9", "a confidence"),
        ("0 .1 .1 .5 .1 .5 .5", "a polygon"),
    ],
)
def test_a_bad_label_is_left_out_and_named_by_its_line(line, message):
    labels, (problem,) = read_labels(file_of(f"2.0 .5 .5 1.000001 1\n\n{line}\n"), 3)
    assert labels.class_id.tolist() == [2]
    assert problem.where == "file, line 3"
    assert message in problem.what


@pytest.mark.parametrize(
    ("path", "label"),
    [
        ("train/12_dog.png", "dog"),
        ("/data/catalog/dog_1.png", "dog"),
        ("cats_and_dogs/dog/1.png", "dog"),
        ("dogs/small/1.png", "dog"),
        ("hotdog3.png", "hotdog"),
        ("dog_location.png", "dog"),
        ("x_c10.png", "c10"),
        ("c1/c10_1.png", "c1"),
    ],
)
def test_a_classifiers_truth_is_the_nearest_label_in_the_path(path, label):
    labels = ["cat", "dog", "hotdog", "c1", "c10"]
    assert labels[PathClasses(labels).of(Path(path))] == label


@pytest.mark.parametrize(("path", "message"), [("cat_dog.png", "two labels"), ("bird.png", "no class")])
def test_a_path_that_tells_no_one_class_is_refused(path, message):
    with pytest.raises(FormatError, match=message):
        PathClasses(["cat", "dog"]).of(Path(path))


@pytest.mark.parametrize("read", [read_names, read_list])
def test_a_file_that_is_not_utf8_says_how_it_was_read(read):
    with pytest.warns(DarkclWarning, match="file is not UTF-8, so it was read as Windows-1252, which gives 'Ô²ÅÌ'"):
        read(file_of("cat\n圆盘\n".encode("gbk")))


@pytest.mark.parametrize(
    "comment", ["日本語、テスト".encode("shift_jis"), "für".encode("cp1252"), bytes(range(14, 256)), b"\0"]
)
@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
def test_what_a_comment_holds_never_matters(comment, start):
    def commented(text):
        return file_of(start + b"#" + comment + b"\r" + text.encode().replace(b"\n", b" #" + comment + b"\n"))

    sections = read_cfg(commented("[net]\n[softmax]\ntree=é\n"))
    assert (sections[1].line, sections[1].text("tree")) == (3, "é")
    assert read_data(commented("names=é#1\n")).text("names") == "é#1"
    assert read_labels(commented("1 .5 .5 .5 .5\n"), 2)[0].class_id.tolist() == [1]


def test_cvats_data_prefix_stands_for_the_unpacked_folder():
    write_files(
        Path(),
        {"zip/train.txt": "data/obj_train_data/a.jpg\nother/a.jpg", "zip/obj_train_data/a.jpg": "", "zip/a.jpg": ""},
    )
    listed = read_list(read_data(file_of("train = data/train.txt", "zip/obj.data")).path("train"))
    assert listed == [(1, Path("zip/obj_train_data/a.jpg")), (2, Path("other/a.jpg"))]


def test_a_short_list_needs_little_memory():
    tracemalloc.start()
    try:
        assert read_list(file_of("a.jpg")) == [(1, Path("a.jpg"))]
        assert tracemalloc.get_traced_memory()[1] < 16 * MIB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("listed", "stored"), [("\xf1.jpg", "n\u0303.jpg"), ("n\u0303.jpg", "\xf1.jpg")])
def test_an_accent_may_be_composed_or_not(listed, stored):
    picture = file_of("", stored)
    assert read_list(file_of(listed.encode()))[0][1].samefile(picture)


def test_a_listed_name_is_found_in_an_ascii_locale():
    write_files(Path(), {"ñ.jpg": 1, "ñ.txt": "0 .5 .5 .5 .5", "list": "ñ.jpg".encode(), "names": "a"})
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = run_command("check", file_of("train=list\nnames=names"), cwd=".", env=ascii_locale)
    assert done.stdout.endswith("0 errors, 0 warnings.\n")
