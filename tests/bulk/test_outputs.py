"""What `detect` reads and writes besides one picture: CSV, `-save`, class filters and videos."""

import csv
import json
import os
import re
import sys

import av
import pytest
from commands import command, refusal, succeeds, write_files
from PIL import Image
from support import WINDOWS, native
from videos import write_video

import darkcl

KEYS = ["class_id", "name", "confidence", "left", "top", "right", "bottom"]


@pytest.fixture
def detect(detector, tmp_path):
    write_files(tmp_path, {"detector.names": "ant\nbee\ncow\n", "a/1.png": 1, "a/2.png": 2})
    return ["detect", *detector, "-thresh", 0.6]


def rows_in(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def pipe_in(monkeypatch, text):
    reading, writing = os.pipe()
    os.write(writing, text.encode())
    os.close(writing)
    monkeypatch.setattr(sys, "stdin", os.fdopen(reading))


def test_csv_holds_the_records(detect, detector, tmp_path):
    succeeds(*detect, "a", "-out", "r.CSV", "-dialect", "pjreddie", cwd=tmp_path)
    network = darkcl.load(*detector, tmp_path / "detector.names", dialect="pjreddie")
    expected = [
        {"file": native(name)} | {key: str(value) for key, value in record.items()}
        for name in ("a/1.png", "a/2.png")
        for record in network.detect(tmp_path / name, 0.6).to_records()
    ]
    assert rows_in(tmp_path / "r.CSV") == expected != []
    succeeds(*detect[:3], "a", "-thresh", 1, "-out", "none.csv", cwd=tmp_path)
    assert (tmp_path / "none.csv").read_text().split() == [",".join(["file", *KEYS])]
    assert "needs -out FILE.json" in refusal(*detect, "a", "-out", "r.CSV", "-resume", cwd=tmp_path)


def test_names_stay_text_in_csv(detect, tmp_path):
    name = "+a, b é.png" if WINDOWS else "+a,\nb é.png"
    write_files(tmp_path, {"detector.names": '=1+1\n猫, "big"\n@cow\n', name: 1})
    succeeds(*detect[:3], name, "-out", "r.csv", cwd=tmp_path)
    rows = rows_in(tmp_path / "r.csv")
    assert {row["name"] for row in rows} == {"'=1+1", '猫, "big"', "'@cow"}
    assert {row["file"] for row in rows} == {f"'{name}"}


def test_classes_and_agnostic(detect, detector, tmp_path):
    network, counts = darkcl.load(*detector), set()
    for flags, options in (
        ([], {}),
        (["-classes", "cow, 0"], {"classes": [0, 2]}),
        (["-agnostic"], {"agnostic": True}),
    ):
        succeeds(*detect[:3], "a/1.png", *flags, "-out", "r.csv", cwd=tmp_path)
        ids = [int(row["class_id"]) for row in rows_in(tmp_path / "r.csv")]
        assert ids == network.detect(tmp_path / "a/1.png", 0.24, **options).class_id.tolist()
        counts.add(len(ids))
    assert len(counts) == 3
    assert "did you mean cow?" in refusal(*detect, "a", "-classes", "cows", cwd=tmp_path)


def test_save_gives_every_picture_a_file_of_its_own(detect, detector, tmp_path):
    write_files(tmp_path, {"b/1-2.png": 3, "b/1.PNG": 4, "b/1.bmp": 5, "b/1.jpg": 6})
    for _ in range(2):
        succeeds(*detect, "a", "b", "a/1.png", "-save", "out/drawn", cwd=tmp_path)
    names = sorted(path.name for path in tmp_path.glob("out/drawn/*"))
    assert names == ["1-2.jpg", "1-2.png", "1-3.PNG", "1.jpg", "1.png", "2.png"]
    drawn = darkcl.load(*detector, tmp_path / "detector.names").detect(tmp_path / "b/1.PNG", 0.6).draw()
    with Image.open(tmp_path / "out/drawn/1-3.PNG") as saved:
        assert saved.tobytes() == drawn.tobytes()
    assert not (tmp_path / "predictions.jpg").exists()


def test_a_resumed_run_saves_under_the_same_names(detect, tmp_path):
    write_files(tmp_path, {"b/1.png": 3})
    for more in ([], ["b", "-resume"]):
        succeeds(*detect, "a", *more, "-save", "out", "-out", "r.json", cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.glob("out/*")) == ["1-2.png", "1.png", "2.png"]


def test_pictures_that_a_pipe_names_later_are_not_replaced(detect, tmp_path, monkeypatch):
    write_files(tmp_path, {"b/1.png": 3, "predictions.jpg": 4, "scan": (tmp_path / "a/2.png").read_bytes()})
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    pipe_in(monkeypatch, "b/1.png\na/1.png\n")
    succeeds(*detect, "-save", "a", cwd=tmp_path)
    assert len(list(tmp_path.glob("a/*"))) == 4
    pipe_in(monkeypatch, "predictions.jpg\na/1.png\n")
    assert "no boxes are drawn" in succeeds(*detect, cwd=tmp_path).err
    pipe_in(monkeypatch, "a/1.png\nscan\n")
    assert "one of the inputs" in refusal(*detect, "-out", "scan", cwd=tmp_path)
    assert {path: path.read_bytes() for path in before} == before


def test_videos_among_pictures(detect, detector, tmp_path):
    video = write_video(tmp_path / "v.mp4", 3)
    write_files(tmp_path, {"bad.mp4": "not a video"})
    done = command(*detect, "bad.mp4", "v.mp4", "a/1.png", "-out", "r.csv", "-save", "out", cwd=tmp_path)
    assert (done.code, len(done.errors)) == (1, 1)
    assert "v.mp4, frame 2:" in done.lines
    rows, frames = rows_in(tmp_path / "r.csv"), darkcl.detect_video(darkcl.load(*detector), video, 0.6)
    assert list(rows[0]) == ["file", "frame", *KEYS]
    expected = [str(frame.index) for frame in frames for _ in frame.found]
    assert [row["frame"] for row in rows if row["file"] == "v.mp4"] == expected != []
    assert (rows[-1]["file"], rows[-1]["frame"]) == ("a/1.png", "")
    with av.open(tmp_path / "out/v.mp4") as drawn:
        assert len(list(drawn.decode(video=0))) == 3
    succeeds(*detect, "v.mp4", "-out", "r.json", cwd=tmp_path)
    frames = json.loads((tmp_path / "r.json").read_text())
    assert [(frame["filename"], frame["frame_id"]) for frame in frames] == [("v.mp4", n) for n in (1, 2, 3)]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-save .", "one of the inputs"),
        ("-out boxes.mp4", "-save FOLDER"),
        ("-out r.json -resume", "not on videos"),
        ("-save_labels", "not on videos"),
    ],
)
def test_what_a_video_cannot_do(words, message, detect, tmp_path):
    before = write_video(tmp_path / "v.mp4", 2).read_bytes()
    assert message in refusal(*detect, "v.mp4", *words.split(), cwd=tmp_path)
    assert (tmp_path / "v.mp4").read_bytes() == before


def test_tracks_are_printed_written_and_counted(detect, detector, tmp_path):
    video, network = write_video(tmp_path / "v.mp4", 4), darkcl.load(*detector, tmp_path / "detector.names")
    expected = [each for frame in darkcl.detect_video(network, video, 0.6, track=True) for each in frame.found.track_id]
    objects = len(set(expected) - {-1})
    done = succeeds(*detect, "v.mp4", "v.mp4", "-track", "-out", "r.csv", cwd=tmp_path)
    rows = rows_in(tmp_path / "r.csv")
    assert list(rows[0]) == ["file", "frame", *KEYS, "track_id"]
    assert [int(row["track_id"]) for row in rows] == expected * 2
    assert done.out.count("\ttrack_id: ") == 2 * sum(each >= 0 for each in expected) > 0
    assert re.fullmatch(rf"Tracked {2 * objects} objects: \d+ \w+(, \d+ \w+)*", done.lines[-1])
    succeeds(*detect, "v.mp4", "-track", "-out", "r.json", cwd=tmp_path)
    written = [each["track_id"] for frame in json.loads((tmp_path / "r.json").read_text()) for each in frame["objects"]]
    assert sorted(written) == sorted(expected)
    assert "takes no pictures" in refusal(*detect, "v.mp4", "a", "-track", cwd=tmp_path)


@pytest.mark.parametrize(("flags", "tile"), [(["-tile"], True), (["-tile_size", "30x20"], (30, 20))])
def test_tiles(flags, tile, detect, detector, tmp_path):
    succeeds(*detect, "a/1.png", *flags, "-out", "r.csv", cwd=tmp_path)
    tiled, plain = (darkcl.load(*detector).detect(tmp_path / "a/1.png", 0.6, tile=each) for each in (tile, False))
    lefts = [float(row["left"]) for row in rows_in(tmp_path / "r.csv")]
    assert lefts == tiled.xyxy[:, 0].tolist() != plain.xyxy[:, 0].tolist()


def test_a_missing_folder_for_the_results_is_refused_before_any_work(detect, tmp_path):
    assert "there is no folder new" in refusal(*detect, "a", "-save", "drawn", "-out", "new/r.csv", cwd=tmp_path)
    assert not list((tmp_path / "drawn").iterdir())
    succeeds(*detect, "a", "-save", "new", "-out", "new/r.csv", cwd=tmp_path)
