"""`detector test` on a list file, and `-resume`."""

import json
import random

import pytest
from commands import command, refusal, succeeds, write_data_set, write_files
from support import DETECTOR, write_model

import darkcl
from darkcl.writers.resume import read_earlier

TEST = "detector", "test", "obj.data", "model.cfg", "model.weights", "-thresh", 0.75, "-out", "o.json"


@pytest.fixture
def whole(tmp_path):
    """The JSON of a run that nothing stopped."""
    write_data_set(tmp_path, 4)
    write_model(tmp_path, DETECTOR)
    write_files(
        tmp_path, {"größe }.png": 5, "list.txt": "pictures/1.png\ngröße }.png\npictures/1.png\npictures/2.png\n"}
    )
    succeeds(*TEST, "list.txt", cwd=tmp_path)
    return (tmp_path / "o.json").read_bytes()


def test_a_file_that_is_cut_anywhere_keeps_its_whole_frames(tmp_path, whole):
    names, path = [frame["filename"] for frame in json.loads(whole)], tmp_path / "o.json"
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size] + b"\0" * (size % 3))
        assert read_earlier(str(path)).names == names[: whole[:size].count(b"\n}")]


@pytest.mark.parametrize("share", [0, 0.01, 0.3, 0.7, 1])
def test_a_resumed_run_writes_the_same_bytes_and_repeats_no_work(tmp_path, whole, share):
    (tmp_path / "o.json").write_bytes(kept := whole[: round(len(whole) * share)])
    done = succeeds(*TEST, "list.txt", "-resume", cwd=tmp_path)
    assert (tmp_path / "o.json").read_bytes() == whole
    assert done.out.count("Predicted") == 4 - kept.count(b"\n}")


def test_pictures_that_were_unreadable_or_are_new_are_added(tmp_path, whole):
    write_files(tmp_path, {"pictures/2.png": b"?"})
    assert command(*TEST, "pictures", cwd=tmp_path).code == 1
    assert command(*TEST, "pictures", "-resume", cwd=tmp_path).code == 1
    write_files(tmp_path, {"pictures/2.png": 2, "pictures/0.png": 0})
    succeeds(*TEST, "pictures", "-resume", cwd=tmp_path)
    frames = json.loads((tmp_path / "o.json").read_text())
    assert [(frame["frame_id"], frame["filename"][-5]) for frame in frames] == list(enumerate("13402", 1))


def test_another_jobs_file_is_refused_and_kept(tmp_path, whole):
    assert "which is not among these pictures" in refusal(*TEST, "pictures", "-resume", cwd=tmp_path)
    assert (tmp_path / "o.json").read_bytes() == whole
    for other in (json.dumps(json.loads(whole), indent=indent) for indent in (None, 0, 1, 2)):
        (tmp_path / "o.json").write_text(other)
        assert "not as `-out` wrote it" in refusal(*TEST, "list.txt", "-resume", cwd=tmp_path)
        assert (tmp_path / "o.json").read_text() == other
    assert "needs -out" in refusal(*TEST[:-2], "list.txt", "-resume", cwd=tmp_path)


def test_a_damaged_file_is_refused_or_gives_a_start_that_is_json(tmp_path, whole):
    rng, path, outcomes = random.Random(0), tmp_path / "o.json", set()
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.choice(b'{}[]",\n\0\xff 1')
        path.write_bytes(damaged)
        try:
            earlier = read_earlier(str(path))
        except darkcl.FormatError:
            outcomes.add("refused")
        else:
            assert len(json.loads(damaged[: earlier.size] + b"]")) == len(earlier.names) >= 3
            outcomes.add("read")
    assert outcomes == {"refused", "read"}


def test_a_list_is_one_txt_file_by_itself(tmp_path, whole):
    write_files(tmp_path, {"empty.txt": ""})
    assert refusal(*TEST, "empty.txt", cwd=tmp_path) == "empty.txt lists no pictures"
    assert "not a picture" in refusal(*TEST, "pictures/1.png", "pictures/1.txt", cwd=tmp_path)
    assert "one of the inputs" in refusal(*TEST[:-1], "list.txt", "list.txt", cwd=tmp_path)
