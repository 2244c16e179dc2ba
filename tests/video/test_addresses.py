"""What an address names, and that no output replaces any of it."""

import random
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from support import WINDOWS, link
from videos import numbered_picture, read_video, write_video

from darkcl.video.addresses import as_video, display_name, input_files, output_name


@pytest.fixture
def inputs(arguments):
    """Every file in the working folder, with its contents."""
    for name in ("in.mkv", "my 100% video.mkv"):
        write_video(name, 3)
    for number in range(1, 4):
        for prefix in ("f", "50%"):
            Image.fromarray(numbered_picture(number)).save(f"{prefix}_{number:08}.jpg")
    link("link.mkv", "in.mkv")
    Path("lists").mkdir()
    Path("lists/a.m3u8").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n../in.mkv\n#EXT-X-ENDLIST\n")
    Path("a.ffconcat").write_text("ffconcat version 1.0\nfile 'in.mkv'\n")
    Path("b.ffconcat").write_text("ffconcat version 1.0\nfile a.ffconcat\n")
    Path("bare.txt").write_text("in.mkv\n")
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize(
    ("source", "flag", "output"),
    [
        ("file://{here}/in.mkv", "-out_filename", "in.mkv"),
        ("file://{here}/in.mkv", "-json_file_output", "link.mkv"),
        ("file://localhost{here}/my%20100%25%20video.mkv", "-out_filename", "my 100% video.mkv"),
        ("file:in.mkv", "-out_filename", "in.mkv"),
        ("in.mkv", "-out_filename", "file:in.mkv"),
        ("in.mkv", "-out_filename", "file://{here}/in.mkv"),
        ("concat:file://{here}/link.mkv|my 100% video.mkv", "-out_filename", "my 100% video.mkv"),
        ("cache:{nested}/in.mkv", "-out_filename", "in.mkv"),
        ("subfile,,start,0,end,0,,:{nested}/in.mkv", "-out_filename", "in.mkv"),
        ("concatf:{nested}/bare.txt", "-out_filename", "in.mkv"),
        ("b.ffconcat", "-out_filename", "in.mkv"),
        ("lists/a.m3u8", "-json_file_output", "in.mkv"),
        ("f_%08d.jpg", "-prefix", "f"),
        ("file://{here}/f_0000%04d.jpg", "-prefix", "lists/../f"),
        ("./50%%_%8d.jpg", "-prefix", "50%"),
        ("f_%08d.jpg", "-json_file_output", "f_00000002.jpg"),
        ("f_00000001.jpg", "-prefix", "f"),
    ],
)
def test_no_output_replaces_an_input(demo, inputs, source, flag, output, capsys):
    here = "/" + Path.cwd().as_posix().lstrip("/")
    nested = f"file:{here[1:]}" if WINDOWS else f"file://{here}"  # FFmpeg itself cannot open file:///C:/.
    status = demo(source.format(here=here, nested=nested), flag, output.format(here=here))
    assert {path: path.read_bytes() for path in inputs} == inputs
    assert status == 1
    assert "is one of the inputs" in capsys.readouterr().err


def test_outputs_that_are_no_inputs_are_replaced(demo, inputs):
    assert demo("f_%08d.jpg", "-prefix", "50%", "-out_filename", Path("in.mkv").absolute().as_uri()) == 0
    assert Path("50%_00000001.jpg").read_bytes() != inputs[Path("50%_00000001.jpg")]
    assert demo(Path("my 100% video.mkv").absolute().as_uri(), "-out_filename", "in.mkv") == 0
    assert len(read_video("in.mkv")[2]) == 3
    assert input_files("f_%d.jpg") == []


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://me:secret@127.0.0.1:554/live", "rtsp://127.0.0.1:554/live"),
        ("rtsp://me:s@e/c#r?et@127.0.0.1/live", "rtsp://127.0.0.1/live"),
        ("rtsp:/me:secret@127.0.0.1/live", "rtsp:/127.0.0.1/live"),
        ("http://127.0.0.1/cgi?user=me&pwd=secret&n=1", "http://127.0.0.1/cgi?user=me&pwd=***&n=1"),
        ("rtsp://127.0.0.1/user=me_password=secret_channel=1", "rtsp://127.0.0.1/user=me_password=***"),
        ("srt://127.0.0.1:9000?passphrase=secret", "srt://127.0.0.1:9000?passphrase=***"),
        ("http://127.0.0.1/clip@2x.mp4", "http://127.0.0.1/clip@2x.mp4"),
        ("file:///clip@2x.mp4", "file:///clip@2x.mp4"),
        pytest.param("/dev/video2", "camera 2", marks=pytest.mark.skipif(WINDOWS, reason="Windows has no /dev")),
    ],
)
def test_passwords_are_left_out_of_names(address, shown):
    assert display_name(address) == shown


def test_which_words_are_videos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("7", "frames.mp4"):
        Path(name).mkdir()
    videos = ["a.MP4", "rtsp://127.0.0.1/live", "/dev/video1", "f_%04d.png"]
    assert list(map(as_video, [*videos, "0"])) == [*videos, 0]
    assert set(map(as_video, ["dog.jpg", "list.txt", "7", "frames.mp4"])) == {None}
    sources = ["a/b.MOV", "b.ts", 1, "rtsp://me:secret@127.0.0.1/a"]
    assert list(map(output_name, sources)) == ["b.MOV", "b.mp4", "camera1.mp4", "stream.mp4"]


def test_any_text_is_an_address(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, pieces = random.Random(0), ["file:", "a", "a/", "%", "%d", "%08d", ":", "|", "@", "[", "*", "é", "x" * 300]
    for _ in range(500):
        word = "".join(rng.choices(pieces, k=rng.randrange(8)))
        assert as_video(word) in (word, None)
        assert input_files(word) == []
        assert len(display_name(word)) <= len(word)


def test_importing_the_workflow_does_not_import_pyav():
    code = "import sys, darkcl.video.pipeline; sys.exit('av' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
