"""Every command takes a model's folder, and those that run one take its input size."""

import json

import onnx
import pytest
from commands import refusal, succeeds, write_data_set, write_files
from support import DETECTOR, write_model

import darkcl


@pytest.fixture
def folder(tmp_path):
    write_data_set(tmp_path, 1)
    write_files(tmp_path, {"run/classes.names": "ant\nbee\ncow\n"})
    write_model(tmp_path / "run", DETECTOR, "m")
    return tmp_path


def lines_of(words, folder):
    return [line for line in succeeds(*words.split(), cwd=folder).lines if "Predicted in" not in line]


@pytest.mark.parametrize(
    ("words", "files"),
    [
        ("detect {} pictures", "run/m.cfg run/m.weights -names obj.names"),
        ("detector test obj.data {} pictures", "run/m.cfg run/m.weights"),
        ("detector map obj.data {}", "run/m.cfg run/m.weights"),
        ("evaluate {} pictures", "run/m.cfg run/m.weights -names obj.names"),
        ("info {}", "run/m.cfg"),
        ("ops {}", "run/m.cfg"),
    ],
)
def test_a_folder_stands_for_its_files(words, files, folder):
    assert lines_of(words.format("run"), folder) == lines_of(words.format(files), folder) != []


def test_a_folder_with_several_weights_or_names_needs_them_named(folder):
    expected = lines_of("detect run pictures", folder)
    write_files(folder, {"run/other.weights": b"", "run/other.names": ""})
    assert "2 .weights files" in refusal("detect", "run", "pictures", cwd=folder)
    assert lines_of("detect run run/m.weights pictures -names obj.names", folder) == expected


def test_a_new_file_after_a_folder_is_the_output_and_an_old_one_is_not(folder):
    succeeds("partial", "run", "m.conv.1", 1, cwd=folder)
    assert (folder / "m.conv.1").stat().st_size == 20 + 4 * 8 * (27 + 4)
    assert "Missing argument" in refusal("partial", "run", "m.conv.1", 1, cwd=folder)


@pytest.mark.parametrize(("flags", "size"), [("-size 32", (32, 32)), ("-size 64x16", (64, 16)), ("-height 8", (48, 8))])
def test_the_input_size(flags, size, folder):
    succeeds("export", "run", "m.onnx", *flags.split(), cwd=folder)
    (images,) = onnx.load(folder / "m.onnx").graph.input
    assert tuple(each.dim_value for each in images.type.tensor_type.shape.dim[:1:-1]) == size


def test_detect_runs_at_the_given_size(folder):
    succeeds("detect", "run", "pictures", "-width", 32, "-out", "r.json", cwd=folder)
    (frame,) = json.loads((folder / "r.json").read_text())
    resized, own = (darkcl.load(folder / "run", size=size) for size in ((32, 32), None))
    picture = folder / "pictures/1.png"
    assert len(frame["objects"]) == len(resized.detect(picture, 0.24)) != len(own.detect(picture, 0.24))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-size 0", "not a size"),
        ("-size 640x", "not a size"),
        ("-size 99999", "not a size"),
        ("-size 32 -width 64", "either -size"),
        ("-size 50x32", "nearest sizes that work"),
    ],
)
def test_a_wrong_size(flags, message, folder):
    assert message in refusal("detect", "run", "pictures", *flags.split(), cwd=folder)
