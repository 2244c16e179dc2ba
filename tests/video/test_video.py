"""`detector demo` and `detect_video`."""

import io
import json
import random
import re
import signal
import subprocess
import sys
import threading
import warnings
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image
from support import assert_same_boxes, rows_of
from videos import mjpeg, number_of, numbered_picture, read_video, served, unavailable, write_video

import darkcl
from darkcl.network import predictor_of
from darkcl.video.detection import GPU_BATCH, detect_frames
from darkcl.video.frames import DecodedFrame
from darkcl.video.source import VideoSource
from darkcl.video.writer import VideoWriter


@pytest.mark.parametrize(
    ("given", "written", "rate"),
    [
        ("in.mp4", "out.mp4", Fraction(30000, 1001)),
        ("in.mkv", "out.MOV", 30),
        ("12:30 größe.avi", "12:31 größe.avi", Fraction(24000, 1001)),
        ("in.ts", "out.mkv", 50),
        ("in.mp4", "out.webm", 10),
    ],
)
def test_a_file_keeps_every_frame_its_rate_and_its_colours(demo, given, written, rate):
    write_video(given, 30, rate)
    assert demo(given, "-out_filename", written, "-dontdraw_bbox") == 0
    got_rate, times, pictures = read_video(written)
    assert got_rate == rate
    assert cv2.VideoCapture(str(Path(written).absolute())).get(cv2.CAP_PROP_FPS) == pytest.approx(rate)
    with av.open(f"file:{written}") as container:
        assert container.streams.video[0].guessed_rate == rate
    np.testing.assert_allclose(times, np.arange(30) / float(rate), atol=1e-3)
    assert [number_of(each) for each in pictures] == list(range(30))
    np.testing.assert_allclose(pictures[0][6, 6], (220, 30, 30), atol=6)


@pytest.mark.parametrize("written", ["out.mp4", "out.avi"])
@pytest.mark.parametrize(("colours", "span"), [("ITU709", "MPEG"), ("ITU601", "JPEG"), ("ITU709", "JPEG")])
def test_colours_are_kept_however_they_were_stored(demo, colours, span, written):
    frame = av.VideoFrame.from_ndarray(numbered_picture(0))
    frame = frame.reformat(format="yuv420p", dst_colorspace=colours, dst_color_range=span)
    with av.open("in.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, {"crf": "8"}, width=64, height=48)
        stream.codec_context.colorspace, stream.codec_context.color_range = frame.colorspace, frame.color_range
        container.mux([*stream.encode(frame), *stream.encode()])
    assert demo("in.mp4", "-out_filename", written, "-dontdraw_bbox") == 0
    np.testing.assert_allclose(read_video(written)[2][0][6, 6], (220, 30, 30), atol=6)


@pytest.mark.parametrize("size", [(640, 480), (641, 481)])
def test_a_recordings_boxes_look_as_a_pictures_do_and_stay_off_later_frames(tmp_path, size):
    boxes = np.array([[0.4, 0.5, 0.3, 0.4], [0.95, 0.02, 0.2, 0.2]], np.float32)
    found = darkcl.Detections(boxes, np.array([0.9, 0.5], np.float32), np.array([0, 1]), ["cat", "dog"], size)
    source = VideoSource(write_video(tmp_path / "in.mp4", 4, size=size))
    expected = []
    with closing(VideoWriter(str(tmp_path / "out.mp4"), source)) as writer:
        for index, decoded in enumerate(source.frames()):
            writer.write(writer.draw(decoded, None if index else found))
            expected.append(decoded.pixels if index else np.asarray(found.draw(decoded.pixels)))
    first, *_, last = (each[:480, :640].astype(int) for each in read_video(tmp_path / "out.mp4")[2])
    drawn, clean = expected[0][:480, :640], expected[-1][:480, :640]
    marked = (abs(drawn.astype(int) - clean) > 30).any(axis=2)
    assert abs(first - drawn)[marked].mean() < abs(first - clean)[marked].mean() / 2
    assert abs(last - clean)[marked].mean() < 5


def test_a_gpu_takes_frames_in_batches_and_loses_none_before_a_failure(gpu, detector):
    net, pictures = darkcl.load(*detector), [numbered_picture(index) for index in range(6)]

    def frames():
        yield from (DecodedFrame(None, each) for each in pictures)
        raise darkcl.FormatError("cut short")

    job = predictor_of(net).detection(0.6, batch=predictor_of(net).batch_size(GPU_BATCH))
    results = detect_frames(frames(), job)
    assert job.shape.n > 1
    for picture, (frame, _) in zip(pictures, results, strict=False):
        assert_same_boxes(rows_of(frame.found), rows_of(net.detect(picture, 0.6)))
    assert frame.index == 5
    with pytest.raises(darkcl.FormatError):
        next(results)


def test_a_varying_rate_and_an_odd_size(demo):
    times = [0, 40, 80, 400, 420, 440, 1000, 1040]
    write_video("in.mp4", times=times, size=(65, 49))
    assert demo("in.mp4", "-out_filename", "out.mp4") == 0
    _, got, pictures = read_video("out.mp4")
    np.testing.assert_allclose(got, np.array(times) / 1000, atol=0.011)
    assert pictures[0].shape == (50, 66, 3)


def test_ten_bits_wide_pixels_and_a_longer_sound_track(demo, capsys):
    with av.open("in.mkv", "w") as container:
        video = container.add_stream("libx264", 25, width=64, height=48, pix_fmt="yuv420p10le")
        video.codec_context.sample_aspect_ratio = Fraction(4, 3)
        sound = container.add_stream("pcm_s16le", 8000, layout="mono")
        for index in range(5):
            container.mux(video.encode(av.VideoFrame.from_ndarray(numbered_picture(index))))
        container.mux(video.encode())
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 24000), np.int16), layout="mono")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux(sound.encode(silence))
    assert demo("in.mkv", "-out_filename", "out.mp4", "-dontdraw_bbox") == 0
    assert "warning" not in capsys.readouterr().err
    assert [number_of(each) for each in read_video("out.mp4")[2]] == list(range(5))
    with av.open("out.mp4") as container:
        assert container.streams.video[0].sample_aspect_ratio == Fraction(4, 3)


@pytest.mark.filterwarnings("ignore::darkcl.DarkclWarning")  # FFmpeg takes the join for damage.
def test_joined_recordings_of_two_sizes(demo):
    parts = [Path(write_video("in.ts", 10, size=size)).read_bytes() for size in [(64, 48), (96, 64)]]
    Path("in.ts").write_bytes(b"".join(parts))
    assert demo("in.ts", "-out_filename", "out.mp4") == 0
    _, times, pictures = read_video("out.mp4")
    np.testing.assert_allclose(times, np.arange(20) / 25, atol=1e-3)
    assert {each.shape for each in pictures} == {(48, 64, 3)}


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_frames_are_turned_as_a_player_shows_them(demo, degrees, mirrored):
    write_video("in.mp4", 2, turn=(degrees, mirrored))
    assert demo("in.mp4", "-out_filename", "out.mp4", "-dontdraw_bbox") == 0
    expected = np.rot90(numbered_picture(1), degrees // 90)[:, :: -1 if mirrored else 1]
    assert abs(read_video("out.mp4")[2][1].astype(int) - expected).mean() < 3


def test_every_output_has_the_detections_of_its_frame(demo, detector, capsys):
    net = darkcl.load(*detector)
    pictures = read_video(write_video("in.mp4", 5))[2]
    expected = net.detect(pictures, 0.6)
    assert demo("in.mp4", "-json_file_output", "out.json", "-prefix", "f", "-ext_output") == 0
    frames = json.loads(Path("out.json").read_text())
    assert [frame["frame_id"] for frame in frames] == [1, 2, 3, 4, 5]
    blocks = capsys.readouterr().out.split("Objects:\n")[1:]
    for frame, found, block, picture in zip(frames, expected, blocks, pictures, strict=True):
        rows = [[o["class_id"], o["confidence"], *o["relative_coordinates"].values()] for o in frame["objects"]]
        assert_same_boxes(rows, rows_of(found))
        assert len(re.findall(r"^(cat|dog|bird): \d+%\t\(left_x", block, re.M)) == len(found) > 0
        assert re.search(r"^FPS:[\d.]+ \t AVG_FPS:[\d.]+$", block, re.M)
        saved = np.asarray(Image.open(f"f_{frame['frame_id']:08}.jpg"), int)
        assert abs(saved - found.draw(picture)).mean() < abs(saved - picture).mean()


@pytest.mark.parametrize(("name", "options"), [("in.mp4", {"movflags": "faststart"}), ("in.mkv", {}), ("in.avi", {})])
def test_a_cut_off_video_leaves_a_playable_output(demo, name, options, capsys):
    whole = Path(write_video(name, 200, codec="mpeg4", **options)).read_bytes()
    Path(name).write_bytes(whole[: len(whole) * 6 // 10])
    assert demo(name, "-out_filename", "out.mp4", "-json_file_output", "out.json", "-dontdraw_bbox") == 1
    count = int(re.search(r"ends after (\d+) frames: it is cut short", capsys.readouterr().err)[1])
    pictures = read_video("out.mp4")[2]
    assert len(json.loads(Path("out.json").read_text())) == len(pictures) == count > 50
    assert [number_of(each) for each in pictures[:50]] == list(range(50))


def test_damaged_files_give_frames_or_an_error(tmp_path):
    rng, outcomes = random.Random(0), set()
    for name in ("in.mp4", "in.mkv", "in.ts"):
        whole = write_video(tmp_path / name).read_bytes()
        for _ in range(25):
            damaged = bytearray(whole)
            for _ in range(8):
                damaged[rng.randrange(len(whole))] = rng.randrange(256)
            (tmp_path / name).write_bytes(damaged)
            try:
                with warnings.catch_warnings(action="ignore", category=darkcl.DarkclWarning):
                    times = [decoded.time for decoded in VideoSource(tmp_path / name).frames()]
                assert times == sorted(set(times))
                outcomes.add("frames")
            except darkcl.FormatError:
                outcomes.add("error")
    assert outcomes == {"frames", "error"}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send these signals to one process")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_leaves_a_playable_output(arguments, number):
    write_video("in.mp4", 3000)
    flags = ["in.mp4", "-out_filename", "out.mp4", "-json_file_output", "out.json", "-ext_output"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", "darkcl", *arguments, *flags], **pipes) as child:
        assert child.stdout.readline() == b"Objects:\n"
        child.send_signal(number)
        assert b"Traceback" not in child.communicate()[1]
    assert child.returncode == 130
    assert 0 < len(read_video("out.mp4")[2]) == len(json.loads(Path("out.json").read_text())) < 3000


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["gone.mp4"], "cannot open the video gone.mp4: No such file"),
        (["obj.names"], "cannot open the video obj.names: it is not in a known format"),
        (["list.txt"], "list.txt holds no video"),
        (["-c", "99"], "cannot open the video camera 99"),
        (["in.mp4", "-out_filename", "./in.mp4"], "one of the inputs"),
        (["in.mp4", "-out_filename", "out.xyz"], "must end in one of .mp4"),
        (["in.mp4", "-prefix", "gone/f"], "there is no folder gone"),
        (["in.mp4", "-out_filename", "old.json"], "both name old.json"),
    ],
)
def test_mistakes_are_named_and_lose_nothing(demo, more, message, capsys):
    before = Path(write_video("in.mp4", 2)).read_bytes()
    Path("old.json").write_text("[1]")
    Path("list.txt").write_text("in.mp4\n" * 100)
    assert demo(*more, "-json_file_output", "old.json") == 1
    assert message in capsys.readouterr().err
    assert (Path("in.mp4").read_bytes(), Path("old.json").read_text()) == (before, "[1]")


def test_benchmark_repeats_the_first_frame(demo):
    write_video("in.mp4", 7)
    assert demo("in.mp4", "-benchmark", "-json_file_output", "out.json") == 0
    frames = json.loads(Path("out.json").read_text())
    assert [frame["objects"] for frame in frames] == [frames[0]["objects"]] * 7


def test_frames_in_python(detector, tmp_path):
    net = darkcl.load(*detector)
    frames = list(darkcl.detect_video(net, write_video(tmp_path / "in.mp4", 20, 10), 0.6))
    assert [(frame.index, number_of(frame.pixels)) for frame in frames] == [(index, index) for index in range(20)]
    np.testing.assert_allclose([frame.time for frame in frames], np.arange(20) / 10)
    assert_same_boxes(rows_of(frames[7].found), rows_of(net.detect(frames[7].pixels, 0.6)))


def test_classes_agnostic_and_encoded_frames(detector):
    net, picture = darkcl.load(*detector), numbered_picture(3)
    Image.fromarray(picture).save(png := io.BytesIO(), "PNG")
    for options in ({"classes": [1]}, {"agnostic": True}):
        (frame,) = darkcl.detect_video(net, [png.getvalue()], 0.4, **options)
        assert_same_boxes(rows_of(frame.found), rows_of(net.detect(picture, 0.4, **options)))
        assert 0 < len(frame.found) < len(net.detect(picture, 0.4))


def test_frames_from_python_may_share_one_array(detector):
    def capture():
        shared = numbered_picture(0)
        for index in range(20):
            shared[:] = numbered_picture(index)
            yield shared

    frames = list(darkcl.detect_video(darkcl.load(*detector), capture(), 0.9))
    assert [number_of(frame.pixels) for frame in frames] == list(range(20))


@pytest.mark.parametrize("source", [None, numbered_picture(0), [1.5], b"bytes"])
def test_what_is_no_video_is_refused(detector, source):
    with pytest.raises(darkcl.UsageError):
        list(darkcl.detect_video(darkcl.load(*detector), source))


def test_leaving_the_loop_stops_the_threads(detector, tmp_path):
    net, before = darkcl.load(*detector), set(threading.enumerate())
    for frame in darkcl.detect_video(net, write_video(tmp_path / "in.mp4", 100), 0.9):
        if frame.index == 2:
            break
    assert set(threading.enumerate()) <= before


UNFINISHED = """
import atexit, itertools, sys, threading, time
atexit.register(lambda: print([each.name for each in threading.enumerate() if "fill" in each.name]))
import darkcl, numpy
net, (video, stream) = darkcl.load(*sys.argv[1:3]), sys.argv[3:]
sources = [video, stream, itertools.repeat(numpy.zeros((480, 640, 3), "uint8"))]
runs = [darkcl.detect_video(net, source, 0.9) for source in sources]
busy = darkcl.detect_video(net, sources[-1], 0.9)
for run in [*runs, busy]:
    next(run)
threading.Thread(target=lambda: sum(1 for _ in busy), daemon=True).start()
"""


def test_unfinished_runs_end_their_threads_before_python_shuts_down(detector, tmp_path):
    with served(mjpeg(range(3)), unavailable) as url:
        command = [sys.executable, "-c", UNFINISHED, *detector, write_video(tmp_path / "in.mp4", 100), url]
        child = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (child.returncode, child.stdout) == (0, "[]\n"), child.stderr
    assert "Traceback" not in child.stderr


def test_a_title_that_is_not_utf_8_does_not_matter(tmp_path):
    write_video(path := tmp_path / "old.avi", codec="mpeg4")
    data = path.read_bytes()
    assert b"Lavf" in data
    path.write_bytes(data.replace(b"Lavf", b"Caf\xe9"))
    assert len(list(VideoSource(path).frames())) == 12
