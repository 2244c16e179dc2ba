"""Whatever is done to a file, its parser gives a result or a DarkclError."""

import os
import random
import re
from collections import Counter

import pytest
from PIL import Image
from support import CLASSIFIER, DETECTOR, conv, net, random_picture, section

from darkcl import DarkclError
from darkcl.evaluation.checking import check
from darkcl.formats.data import read_data, read_list
from darkcl.formats.labels import label_path, read_labels
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import WeightsFile
from darkcl.vision.images import to_pixels

pytestmark = pytest.mark.filterwarnings("ignore::darkcl.DarkclWarning")

ROUNDS = int(os.environ.get("DARKCL_MANGLE_ROUNDS", 300))

VALUES = [
    *("", "0", "1", "2", "-1", "-7", "255", "16384", "1048576", "2147483647", "99999999999999999999", "9" * 400),
    *("0.5", "1e-45", "1e38", "1e999", "nan", "inf", "1,2", ",", "0x10", "1_0", "٣", "²", "x", ".", "..", "/", "~x"),
]

OLD_DETECTOR = (
    net()
    + conv(4, dilation=2, groups=1)
    + section("reorg", stride=2)
    + section("dropout", probability=0.5)
    + conv(14, 1)
    + section("region", anchors="1,1, 2,2", num=2, classes=2, coords=4, softmax=1)
)
CONNECTED = net(8, 8) + conv(4) + section("connected", output=6) + section("softmax", groups=2, temperature=2)


def mangled(data, rng):
    for _ in range(rng.randint(1, 3)):
        at, lines = rng.randrange(len(data) + 1), data.splitlines(keepends=True) or [b""]
        words = [match.span() for match in re.finditer(rb"(?<=[=, ])[^,\s=]+", data)] or [(0, 0)]
        (start, stop), line = rng.choice(words), rng.randrange(len(lines))
        data = rng.choice(
            [
                *[data[:start] + rng.choice(VALUES).encode() + data[stop:]] * 6,
                data[:at],
                data[:at] + rng.randbytes(rng.randint(1, 4)) + data[at + rng.randint(0, 4) :],
                b"".join(lines[:line] + lines[line + 1 :]),
                b"".join([*lines[:line], rng.choice(lines), *lines[line:]]),
            ]
        )
    return data


def outcomes(path, parse):
    """How often `parse` gave a result for a mangled copy of the file, and how often it refused."""
    original, counts = path.read_bytes(), Counter()
    for seed in range(ROUNDS):
        path.write_bytes(mangled(original, random.Random(seed)))
        try:
            parse(path)
            counts["read"] += 1
        except DarkclError:
            counts["refused"] += 1
        except Exception as error:
            error.add_note(f"seed {seed}: {path.read_bytes()[:2000]!r}")
            raise
    return counts


@pytest.mark.parametrize("text", [DETECTOR, CLASSIFIER, OLD_DETECTOR, CONNECTED], ids=["yolo", "soft", "region", "fc"])
def test_cfg(text, tmp_path):
    (tmp_path / "a.cfg").write_text(text)
    assert set(outcomes(tmp_path / "a.cfg", lambda path: DarknetModel(read_cfg(path)))) == {"read", "refused"}


def test_weights(classifier):
    sections = read_cfg(classifier[0])

    def parse(path):
        for blob in DarknetModel(sections, WeightsFile(path)).native.blobs:
            blob.read()

    assert set(outcomes(classifier[1], parse)) == {"read", "refused"}


def test_data(tmp_path, photo):
    (tmp_path / "list.txt").write_text("photo.png\n")
    (tmp_path / "photo.txt").write_text("0 .5 .5 .1 .1\n")
    (tmp_path / "a.names").write_text("a\nb\n")
    (tmp_path / "a.data").write_text("classes = 2\ntrain = list.txt\nvalid = list.txt\nnames = a.names\n")
    assert set(outcomes(tmp_path / "a.data", lambda path: check(read_data(path)))) == {"read", "refused"}


def test_list(tmp_path):
    (tmp_path / "list.txt").write_text("images/a b.jpg\n c.png\nd\\e, f.jpg\n")
    assert outcomes(tmp_path / "list.txt", lambda path: [label_path(each) for _, each in read_list(path)])["read"]


def test_labels(tmp_path):
    def parse(path):
        labels, _ = read_labels(path, 3)
        assert all(0 <= class_id < 3 for class_id in labels.class_id)
        assert (abs(labels.boxes - 0.5) < 0.52).all()
        assert (labels.boxes[:, 2:] > 0).all()

    (tmp_path / "a.txt").write_text(" 0 0.5 0.5 0.2 0.1\n 2 0.25 0.75 0.5 0.5\n")
    assert outcomes(tmp_path / "a.txt", parse)["read"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_pictures(suffix, tmp_path):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "camera maker", 0x011A: 72.0})
    Image.fromarray(random_picture(8, 8)).save(tmp_path / f"a.{suffix}", exif=exif)
    assert outcomes(tmp_path / f"a.{suffix}", to_pixels)["refused"]
