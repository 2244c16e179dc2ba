"""The commands take an ONNX model as one word, or say why they cannot."""

import csv
import json

import pytest
from commands import refusal, succeeds, write_files
from onnx_models import BOXES, PICTURE, answering, padded, segmenter
from PIL import Image

import darkcl


@pytest.fixture
def folder(tmp_path):
    segmenter(tmp_path / "model.onnx")
    Image.fromarray(PICTURE).save(tmp_path / "photo.png")
    return tmp_path


def test_detect_writes_masks(folder):
    assert "ant: 90%" in succeeds("detect", "model.onnx", "photo.png", "-out", "r.json", cwd=folder).out
    succeeds("detect", ".", "photo.png", "-out", "r.csv", cwd=folder)
    objects = {each["name"]: each for each in json.loads((folder / "r.json").read_text())[0]["objects"]}
    assert sum(objects["ant"]["mask"]["counts"][1::2]) == 32 * 8
    rows = list(csv.DictReader((folder / "r.csv").read_text().splitlines()))
    assert {row["name"]: json.loads(row["mask"]) for row in rows} == {k: v["mask"] for k, v in objects.items()}


def test_classify(folder):
    answering(folder / "animals.onnx", {"logits": [0, 9]}, names=["ant", "bee"])
    assert any(
        line.startswith("bee: 0.99") for line in succeeds("classify", "animals.onnx", "photo.png", cwd=folder).lines
    )
    assert "darkcl classify" in refusal("detect", "animals.onnx", "photo.png", cwd=folder)


def test_evaluate(folder):
    labels = "0 0.25 0.5 0.25 0.25\n1 0.90625 0.5 0.1875 0.5\n"
    write_files(folder, {"photo.txt": labels, "valid.txt": "photo.png\n"})
    assert json.loads(succeeds("evaluate", "model.onnx", "valid.txt", "-json", cwd=folder).out)[
        "map50_95"
    ] == pytest.approx(1)


def test_info(folder):
    assert "Task segment, layout yolov8, size 64x64" in succeeds("info", "model.onnx", cwd=folder).lines
    summary = json.loads(succeeds("info", "model.onnx", "-json", cwd=folder).out)
    assert (summary["names"], summary["outputs"][1]["shape"]) == (["ant", "bee"], [1, 2, 16, 16])


def test_bench_and_tune(folder, monkeypatch):
    monkeypatch.setattr("darkcl.performance.benchmarking.median_ms", lambda work: [work(), 1.0][1])
    monkeypatch.setattr("darkcl.runtime.tuning.tuning_file", lambda target: folder / "tuning.json")
    figures = json.loads(succeeds("bench", "model.onnx", "-batch", 2, "-json", cwd=folder).out)
    assert (figures["batch"], figures["width"], figures["detect_ms"]) == (2, 64, 1)
    succeeds("tune", "model.onnx", cwd=folder)
    assert (folder / "tuning.json").exists()


def test_layout_flag(folder):
    answering(folder / "odd.onnx", {"output0": padded(BOXES, 50).T})
    assert "-layout" in refusal("detect", "odd.onnx", "photo.png", cwd=folder)
    assert "0: 90%" in succeeds("detect", "odd.onnx", "photo.png", "-layout", "yolov8", cwd=folder).out


@pytest.mark.parametrize(
    "line",
    [
        "export model.onnx copy.onnx",
        "partial model.onnx part.weights 1",
        "ops model.onnx",
        "speed model.onnx",
        "rnn generate model.onnx",
        "detector train obj.data model.onnx",
    ],
)
def test_darknets_own_commands_refuse_it(folder, line):
    write_files(folder, {"obj.data": "classes = 2\n"})
    assert "Darknet .cfg and .weights" in refusal(*line.split(), cwd=folder)


def test_a_pytorch_file_is_named_as_one(folder):
    write_files(folder, {"best.pt": b"PK\x03\x04" + bytes(99)})
    assert "PyTorch" in refusal("detect", "best.pt", "photo.png", cwd=folder)


def test_a_video_is_saved_with_its_masks(folder):
    pytest.importorskip("av")
    from videos import read_video, write_video

    write_video(folder / "clip.mp4", count=4, size=(128, 64))
    succeeds("detect", "model.onnx", "clip.mp4", "-track", "-save", "drawn", "-out", "r.json", cwd=folder)
    assert {"mask", "track_id"} <= json.loads((folder / "r.json").read_text())[3]["objects"][0].keys()
    frame = read_video(folder / "drawn" / "clip.mp4")[2][3].astype(int)
    redness = frame[..., 0] - frame[..., 1]
    assert redness[28, 32] > redness[35, 32] + 40  # The ant's mask fills the upper half of its box.


def test_the_server_answers_with_masks(folder):
    pytest.importorskip("uvicorn")
    from servers import serving

    with serving({"model": darkcl.load(folder)}) as server:
        _, answer = server.request("POST", "/v1/detect", (folder / "photo.png").read_bytes())
    assert [sum(each["mask"]["counts"][1::2]) for each in answer["detections"]] == [32 * 8, 24 * 32]
