"""No command writes over a file that it reads."""

import subprocess
import sys

import numpy as np
import pytest
from commands import command, write_data_set, write_files
from support import DETECTOR, conv, net, section, write_model

from darkcl.frontends.darknet.weights import Header

MODEL = "m.cfg m.weights"
DATA = "classes=3\nnames=obj.names\nvalid=valid.txt\n"
TREE = {
    "t.cfg": net()
    + section("avgpool")
    + conv(8, 1, activation="linear")
    + section("region", classes=3, softmax=1, tree="a.tree"),
    "t.weights": Header().pack() + np.ones(32, "<f4").tobytes(),
    "a.tree": "animal -1\ncat 0\ndog 0\n",
}
ANCHORS = "detector calc_anchors obj.data -width 64 -height 64 -num_of_clusters 1"
IMAGENET = {"obj.data": DATA + "eval=imagenet\nresults=.\n"}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def folder(tmp_path):
    write_data_set(tmp_path, 2)
    write_model(tmp_path, DETECTOR, "m")
    return tmp_path


@pytest.mark.parametrize(
    ("words", "files"),
    [
        (f"detect {MODEL} pictures -out m.names", {"m.names": "a\nb\nc\n"}),
        (f"detect {MODEL} pictures -out cfg/coco.data", {"cfg/coco.data": DATA}),
        (f"detect {MODEL} pictures -out obj.names", {"cfg/coco.data": DATA}),
        (f"detect obj.data {MODEL} pictures -out obj.data", {}),
        ("detect . pictures -out obj.names", {}),
        (f"detect {MODEL} pictures -save pictures/../pictures", {}),
        (f"detect {MODEL} 1.png pictures/1.png -save pictures", {"1.png": 1}),
        (f"detect {MODEL} a.txt -save_labels -overwrite_labels -save out", {"a.txt": "a.png\n", "a.png": 1}),
        (f"detect {MODEL} c.png -names c.txt -save_labels -overwrite_labels", {"c.txt": "a\nb\nc\n", "c.png": 1}),
        (f"detect {MODEL} predictions.jpg pictures", {"predictions.jpg": "a damaged picture"}),
        (f"detect {MODEL} pictures -names n.jpg -dialect pjreddie -out n", {"n.jpg": "a\nb\nc\n"}),
        ("detect t.cfg t.weights pictures -out a.tree", TREE),
        (f"export {MODEL} m.names", {"m.names": "a\nb\nc\n"}),
        ("partial t.cfg t.weights a.tree 2", TREE),
        ("average t.cfg a.tree t.weights t.weights", TREE),
        (f"detector valid obj.data {MODEL} -out pictures/1", IMAGENET),
        (f"detector valid obj.data {MODEL} -out t", {"obj.data": IMAGENET["obj.data"] + "train=t.txt", "t.txt": "a"}),
        ("detector valid obj.data m.cfg w.txt -out w", IMAGENET),
        ("detector map obj.data m.cfg w.svg -chart w.svg", {}),
        (ANCHORS, {"obj.data": "classes=3\ntrain=anchors.txt", "anchors.txt": "pictures/1.png"}),
        (ANCHORS, {"obj.data": "classes=3\ntrain=list", "list": "anchors.png", "anchors.txt": "0 .5 .5 .1 .1"}),
    ],
)
def test_an_input_is_named_and_kept(words, files, folder):
    write_files(folder, files | dict.fromkeys(["w.txt", "w.svg"], (folder / "m.weights").read_bytes()))
    before = contents(folder)
    done = command(*words.split(), cwd=folder)
    assert {path: path.read_bytes() for path in before} == before
    assert "is one of the inputs" in done.err


def test_a_list_that_is_redirected_to_stdin_is_kept(folder):
    before = contents(folder)
    with (folder / "valid.txt").open() as stdin:
        words = [sys.executable, "-m", "darkcl", "detect", *MODEL.split(), "-out", "valid.txt"]
        done = subprocess.run(words, cwd=folder, stdin=stdin, capture_output=True, text=True)
    assert contents(folder) == before
    assert (done.returncode, "is one of the inputs" in done.stderr) == (1, True)
